"""The first screen: what was trained on what, what carries it, how well it does and what to distrust."""

from collections.abc import Iterator, Sequence

import pandas as pd

from rarefit.metrics.names import METRICS
from rarefit.metrics.observed import MACRO
from rarefit.model import Classes
from rarefit.notes import Note, worst_first
from rarefit.report import charts
from rarefit.report.facts import Facts, Training
from rarefit.report.findings import headline_metric, headline_sentence, range_sentence, ranking_metric
from rarefit.report.gallery import Gallery
from rarefit.report.html import Card, Cell, Crowd, Drawer, Element, Paragraph, Table, TableRow, Tile
from rarefit.report.label import per_thousand, thousand_sentence
from rarefit.report.lookup import STRATEGIES, SplitResults, first_of, in_quotes, mean_importance
from rarefit.text import count, counted, listed, percent

_MOST_PICTURED = 14
_TILES = {
    "binary": {
        "auroc": "Ranking (AUROC)",
        "sensitivity": "Positives found (sensitivity)",
        "specificity": "Negatives cleared (specificity)",
        "ppv": "Flags that are right (PPV)",
    },
    "multilabel": {"auroc": "Mean AUROC", "average_precision": "Mean average precision"},
    "multiclass": {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy"},
}


def tiles(facts: Facts, results: SplitResults) -> list[Tile]:
    names = _TILES[facts.task if results.overall == MACRO else "binary"]
    if facts.task == "multilabel" and 0 < len(results.validated) < len(results.counts):
        names = names | {"auroc": f"Mean AUROC, {len(results.validated)} of {len(results.counts)} labels"}
    known = [metric for metric in names if results.has(results.overall, metric)]
    cells = {names[metric]: results.cell(results.overall, metric) for metric in known}
    return [Tile(name, cell.text, cell.detail and f"95% CI {cell.detail}") for name, cell in cells.items()]


def picture(facts: Facts, results: SplitResults, gallery: Gallery) -> Element | None:
    """A thousand patients for one label; for several, the best and the worst."""
    if results.overall != MACRO:
        crowd = results.has(results.overall, "sensitivity") and per_thousand(results.counts[results.overall])
        return Crowd(f"Of 1,000 {facts.unit}s", crowd) if crowd else None
    metric = ranking_metric(facts)
    ranked, (name, style, *_), half = results.ranked(metric), METRICS[metric], _MOST_PICTURED // 2
    if ranked.empty:
        return None
    shown = ranked if len(ranked) <= _MOST_PICTURED else pd.concat([ranked.head(half), ranked.tail(half)])
    return gallery.draw(
        f"{name} by {facts.noun}",
        charts.metric(shown, metric=name, style=style),
        title=f"{name} of each {facts.noun}"
        if shown is ranked
        else f"{name}: the {half} best and {half} worst",
        caption="Lines are 95% intervals." + (" The dashed line is chance." if metric == "auroc" else ""),
        alt=range_sentence(facts, results),
    )


def data_sentence(facts: Facts) -> str:
    """How common the labels are."""
    labels = facts.labels.sort_values("positives", kind="stable").to_dict("records")
    rarest, commonest = labels[0], labels[-1]
    noun = "training row" if "test" in facts.samples else "row"
    if len(labels) == 1 and facts.weighted:
        return (
            f"Of {counted(rarest['rows'], noun)} with a known outcome, {count(rarest['positives'])} are "
            f"positive for {facts.subject}. Weighted, the prevalence is {percent(rarest['prevalence'])}."
        )
    if len(labels) == 1:
        return (
            f"Positive means that {rarest['label']} is {facts.positive or 'present'}, as it is in "
            f"{count(rarest['positives'])} of {counted(rarest['rows'], noun)} "
            f"({percent(rarest['prevalence'])})."
        )
    most, least = (
        f"{in_quotes(row['label'])} ({counted(row['positives'], noun)}, {percent(row['prevalence'])})"
        for row in (commonest, rarest)
    )
    sentence = f"The commonest of the {counted(len(labels), facts.noun)} is {most} and the rarest is {least}."
    return f"{sentence} The shares are weighted." if facts.weighted else sentence


def trained_card(facts: Facts, training: Training) -> Card:
    outcome = training.fitted.model.outcome
    strategy = f", as {STRATEGIES[outcome.strategy]}" if isinstance(outcome, Classes) else ""
    assumed = "the prevalence in these rows"
    if facts.population:
        others = f", and otherwise {assumed}" if len(facts.population) < len(facts.labels) else ""
        assumed = f"a prevalence of {facts.restated}{others}"
    sentence = f"Logistic regression on {training.inputs}{strategy}. {data_sentence(facts)}"
    return Card("What was trained", [f"{sentence} Its risks assume {assumed}."])


def features_card(training: Training) -> Card:
    importance = mean_importance(training.explanation.importance)
    if importance.empty:
        sentence = "No column matters: the model gives every row the same risk."
    elif not training.columns:
        sentence = "The model uses the embeddings alone, and no column of the sheet."
    else:
        top = importance.head(4)
        opening = "Chiefly" if top["share"].sum() > 0.5 else "Many columns contribute, led by"
        shares = listed(f"{in_quotes(row.column)} ({row.share:.0%})" for row in top.itertuples())
        sentence = (
            f"{opening} {shares}. Each percentage is a column’s share of the model’s importance. It "
            "shows association, not cause."
        )
    return Card("What carries it", [sentence])


def performance_card(
    facts: Facts, results: SplitResults, cross_validated: Sequence[SplitResults] = ()
) -> Card:
    """The `cross_validated` result is set beside a test set's."""
    metric, overall, first = headline_metric(facts), results.overall, headline_sentence(facts, results)
    if not results.has(overall, metric):
        return Card("How well it does", [first])
    for other in cross_validated:
        first += f" Cross-validation gave {percent(other.value(other.overall, metric))}."
    if overall == MACRO:
        return Card("How well it does", [first, range_sentence(facts, results)])
    counts = results.counts[overall]
    return Card(
        "How well it does", [first, thousand_sentence(facts, counts)] if per_thousand(counts) else [first]
    )


_MOST_WARNINGS, _MOST_CAUTIONS = 3, 5  # On the first screen.
_MOST_NOTES, _MOST_OPEN_NOTES = 200, 12
_ENOUGH_POSITIVES = 100
_CHECKS = {  # Those whose names do not read well in a sentence.
    "follow_up": "follow-up time",
    "no_signal": "lack of signal",
    "not_a_number": "text among numbers",
    "not_converged": "convergence",
    "not_measured": "labels that could not be measured",
    "not_updated": "labels that were not updated",
    "not_validated": "labels that could not be validated",
    "out_of_range": "values out of range",
    "redundant": "redundant columns",
    "zeros": "suspicious zeros",
}
# These make the headline numbers mislead, so they come first.
_GRAVEST = (
    *("leakage", "other_findings", "no_signal", "reversed_scores", "calibration"),
    *("optimistic_threshold", "not_converged", "not_validated"),
)


def distrust_card(
    facts: Facts, results: SplitResults | None = None, training: Training | None = None
) -> Card:
    """The worst warning of each of a few checks, then what limits `results` although nothing went wrong."""
    sentences, kinds = [], list(_warnings_by_check(facts.notes).items())
    for _, (worst, *rest) in kinds[:_MOST_WARNINGS]:
        sentences.append(worst.shareable + (f" (Checks lists {len(rest)} more like this.)" if rest else ""))
    if others := [_in_words(check) for check, _ in kinds[_MOST_WARNINGS:]]:
        sentences.append(f"Checks has further warnings, on {listed(others)}.")
    if results:
        sentences += _limits(facts, results, training)
    return Card(
        "What to distrust", sentences[:_MOST_CAUTIONS] or ["No check raised a warning."], bool(sentences)
    )


def check_blocks(notes: Sequence[Note]) -> list[Element]:
    blocks: list[Element] = [Paragraph(_checks_finding(notes), "finding")]
    warnings = [note for alike in _warnings_by_check(notes).values() for note in alike]
    for severity, found in (("warning", warnings), ("note", _of_severity(notes, "note"))):
        if found:
            rows = [_check_row(note) for note in found[:_MOST_NOTES]]
            table = Table("", ["Check", "What was found, and what was done"], rows, n_text=2)
            title = counted(len(found), severity) + first_of(len(rows), len(found), "first")
            blocks.append(
                Drawer(title, [table], open=severity == "warning" or len(found) <= _MOST_OPEN_NOTES)
            )
    return blocks


def _checks_finding(notes: Sequence[Note]) -> str:
    by_check = _warnings_by_check(notes)
    remark = " The notes record what was assumed or done." if _of_severity(notes, "note") else ""
    if not by_check:
        return f"No check raised a warning.{remark}"
    warnings = counted(sum(map(len, by_check.values())), "warning")
    return (
        f"The checks raised {warnings}, on {listed(map(_in_words, by_check))}. A warning means that a result "
        f"may be wrong, so read each before you rely on this report.{remark}"
    )


def _warnings_by_check(notes: Sequence[Note]) -> dict[str, list[Note]]:
    """The gravest check first, and within each its worst finding."""
    by_check = worst_first(_of_severity(notes, "warning"))
    return {check: by_check[check] for check in (*_GRAVEST, *by_check) if check in by_check}


def _check_row(note: Note) -> TableRow:
    """A note with a summary is about particular rows, and its subject may be one of their files."""
    return [Cell(_in_words(note.check).capitalize(), "" if note.summary else note.subject), note.shareable]


def _of_severity(notes: Sequence[Note], severity: str) -> list[Note]:
    return [note for note in dict.fromkeys(notes) if note.severity == severity]


def _in_words(check: str) -> str:
    return _CHECKS.get(check, check.replace("_", " "))


def _limits(facts: Facts, results: SplitResults, training: Training | None) -> Iterator[str]:
    if not all(counts.probabilities for counts in results.counts.values()):
        yield "Scores outside 0 to 1 rank the cases, but are not risks."
    if facts.messages("yes_or_no_scores"):
        yield "Scores of just 0 and 1 are decisions, not risks: read sensitivity and specificity."
    if training is None:
        yield "If the model was trained or tuned on any of these patients, the results are too good."
    elif "test" in facts.samples:
        yield (
            "Expect worse results at another hospital or in a later period, unless the test set came "
            "from one."
        )
    elif training.fold_column:
        yield f"Each value of {training.fold_column} was held out in turn. See Subgroups for how they differ."
    else:
        yield "All results come from this one data set. Expect worse ones at another hospital."
    if facts.group is None:
        yield "Each row was taken for a different patient. If patients repeat, the results are too good."
    if few := sum(counts.positive_patients < _ENOUGH_POSITIVES for counts in results.counts.values()):
        which = f" for {counted(few, facts.noun)}" if results.overall == MACRO else ""
        yield (
            f"Estimates{which} rest on fewer than {_ENOUGH_POSITIVES} positive patients, so they are "
            "uncertain."
        )
    if facts.has_thresholds and facts.threshold_rule == "prevalence":
        yield "The threshold is a placeholder. Set --threshold by what a miss and a false alarm cost."
