"""What to distrust: the gravest warnings for the first screen, and every check further down."""

from collections.abc import Iterator, Sequence

from rarefit.notes import Note
from rarefit.report.page import Block, Card, Cell, Drawer, Row, Table, Text
from rarefit.text import counted, listed
from rarefit.workflow.measuring.outcomes import MACRO
from rarefit.workflow.reporting.facts import Facts, Training
from rarefit.workflow.reporting.lookup import Results
from rarefit.workflow.reporting.wording import first_of

_MOST_WARNINGS, _MOST_CAUTIONS = 3, 5  # On the first screen.
_MOST_NOTES, _MOST_OPEN_NOTES = 200, 12
_ENOUGH_POSITIVES = 100
# These make the headline numbers mislead, so they come first.
_GRAVEST = (
    *("leakage", "other_findings", "no_signal", "reversed_scores", "calibration"),
    *("optimistic_threshold", "not_converged", "not_validated"),
)


def distrust_card(facts: Facts, results: Results | None = None, training: Training | None = None) -> Card:
    """The first warning of each of a few checks, then what limits `results` although nothing went wrong."""
    by_check: dict[str, list[Note]] = {}
    for note in _of_severity(facts.notes, "warning"):
        by_check.setdefault(note.check, []).append(note)
    checks = sorted(by_check, key=lambda check: check not in _GRAVEST)
    sentences = [
        first.shareable + (f" ({len(rest)} more like this.)" if rest else "")
        for first, *rest in map(by_check.__getitem__, checks[:_MOST_WARNINGS])
    ]
    if others := checks[_MOST_WARNINGS:]:
        sentences.append(f"Further warnings, under Checks: {listed(map(_in_words, others))}.")
    if results:
        sentences += _limits(facts, results, training)
    return Card(
        "What to distrust", sentences[:_MOST_CAUTIONS] or ["No check raised a warning."], bool(sentences)
    )


def check_blocks(notes: Sequence[Note]) -> list[Block]:
    blocks: list[Block] = []
    for severity in ("warning", "note"):
        if found := _of_severity(notes, severity):
            rows = [_check_row(note) for note in found[:_MOST_NOTES]]
            table = Table("", ["Check", "What was found, and what was done"], rows, n_text=2)
            title = counted(len(found), severity) + first_of(len(rows), len(found), "first")
            blocks.append(
                Drawer(title, [table], open=severity == "warning" or len(found) <= _MOST_OPEN_NOTES)
            )
    return blocks or [Text("No check found anything to report.")]


def _check_row(note: Note) -> Row:
    """A note with a summary is about particular rows, and its subject may be one of their files."""
    return [Cell(_in_words(note.check).capitalize(), "" if note.summary else note.subject), note.shareable]


def _of_severity(notes: Sequence[Note], severity: str) -> list[Note]:
    return [note for note in dict.fromkeys(notes) if note.severity == severity]


def _in_words(check: str) -> str:
    return check.replace("_", " ")


def _limits(facts: Facts, results: Results, training: Training | None) -> Iterator[str]:
    if not all(counts.probabilities for counts in results.counts.values()):
        yield "Scores outside 0 to 1 rank the cases, but are not risks."
    if facts.messages("yes_or_no_scores"):
        yield "Scores of just 0 and 1 are decisions, not risks: read sensitivity and specificity."
    if training is None:
        yield "If the model was trained or tuned on any of these patients, the results are too good."
    elif training.test:
        yield "Unless the test set comes from another hospital or period, expect less there."
    elif training.fold_column:
        yield f"Each value of {training.fold_column} was held out in turn. Subgroups shows how they differ."
    else:
        yield "All results come from this one data set. Expect less at another hospital."
    if facts.group is None:
        yield "Each row was taken for a different patient. If patients repeat, the results are too good."
    if few := sum(counts.positive_patients < _ENOUGH_POSITIVES for counts in results.counts.values()):
        which = f" for {counted(few, facts.noun)}" if results.overall == MACRO else ""
        yield f"Estimates{which} rest on fewer than {_ENOUGH_POSITIVES} positive patients: see the intervals."
    if facts.has_thresholds and facts.threshold_rule == "prevalence":
        yield "The threshold is a placeholder. Choose one from what a miss and a false alarm cost."
