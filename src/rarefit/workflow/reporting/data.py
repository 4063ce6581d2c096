"""What the sheet holds, and what the checks found in it."""

from collections.abc import Sequence

import pandas as pd

from rarefit.notes import Note
from rarefit.report import plot_cooccurrence, plot_label_counts
from rarefit.report.gallery import Gallery, rows_size
from rarefit.report.numbers import count, percent, significant
from rarefit.report.page import Block, Cell, Drawer, Figure, Table, Text
from rarefit.workflow.reporting.facts import Study
from rarefit.workflow.reporting.summary import data_sentence
from rarefit.workflow.reporting.wording import counted

_MOST_BARS = 50
_MOST_CROSSED = 30
_MOST_NOTES = 200
_MOST_OPEN_NOTES = 12
_LABEL_COLUMNS = {
    "rows": ("Rows known", count),
    "positives": ("Positive rows", count),
    "patients": ("Patients", count),
    "positive_patients": ("Positive patients", count),
    "prevalence": ("Prevalence", percent),
    "w_pos": ("Weight of a positive", significant),
    "w_neg": ("Weight of a negative", significant),
}


def label_table(study: Study) -> Table:
    rows = [
        [str(row["label"]), *(style(row[column]) for column, (_, style) in _LABEL_COLUMNS.items())]
        for row in study.labels.to_dict("records")
    ]
    header = [study.noun.capitalize(), *(name for name, _ in _LABEL_COLUMNS.values())]
    caption = "An unknown label is left out, never counted as negative. The weights are those that would "
    caption += "give positives and negatives the same total weight, if weighting is used."
    return Table(f"Counts in {study.cohort.name}", header, rows, caption)


def label_chart(study: Study, gallery: Gallery, width: int) -> Figure:
    most = _MOST_BARS
    shown = study.labels.nlargest(most, "positives")
    title = f"Positives of each {study.noun}" if len(study.labels) <= most else f"The {most} commonest"
    size, alt = rows_size(shown, width), data_sentence(study)
    caption = "On the right, positive rows and their share of the rows where the answer is known."
    return gallery.draw("label counts", plot_label_counts, shown, size, title=title, caption=caption, alt=alt)


def cooccurrence_blocks(study: Study, together: pd.DataFrame, gallery: Gallery) -> list[Block]:
    if study.task != "multilabel" or len(together) < 2:
        return []
    commonest = study.labels.nlargest(_MOST_CROSSED, "positives")["label"]
    shown = together.loc[commonest, commonest]
    pairs = together.stack().loc[lambda cells: [first < second for first, second in cells.index]]
    rows = [[*pair, count(n)] for pair, n in pairs[pairs > 0].nlargest(10).items()]
    if not rows:
        return [Text("No row has two labels.")]
    figure = gallery.draw(
        "labels together",
        plot_cooccurrence,
        shown,
        (min(max(44 * len(shown), 240), 880), max(24 * len(shown), 160)),
        title="Rows with both labels" + f", for the {len(shown)} commonest" * (len(shown) < len(together)),
        caption="The diagonal holds each label’s positives. Darker cells hold more of their row’s.",
        alt=f"The commonest pair is {rows[0][0]} with {rows[0][1]}, in {rows[0][2]} rows.",
    )
    return [figure, Table("Commonest pairs", ["Label", "With", "Rows"], rows, n_text=2)]


def missing_blocks(missing: pd.DataFrame) -> list[Block]:
    gaps = missing[missing["missing"] > 0].sort_values("missing", ascending=False, kind="stable")
    if gaps.empty:
        return [Text("No value is missing.")]
    rows = [
        [row.column, count(row.missing), Cell(percent(row.share), bar=row.share)] for row in gaps.itertuples()
    ]
    return [Table(f"{counted(len(rows), 'column')} with gaps", ["Column", "Rows missing", "Share"], rows)]


def check_blocks(notes: Sequence[Note]) -> list[Block]:
    """Warnings, then notes, in the wording that quotes no cell or id."""
    blocks: list[Block] = []
    for severity in ("warning", "note"):
        found = [note for note in dict.fromkeys(notes) if note.severity == severity]
        rows: list[list[str | Cell]] = [
            [Cell(note.check.capitalize(), note.subject), note.shareable] for note in found[:_MOST_NOTES]
        ]
        caption = f"These are the first {_MOST_NOTES}; checks.csv has them all." * (len(found) > _MOST_NOTES)
        if found:
            table = Table("", ["Check", "What was found, and what was done"], rows, caption, n_text=2)
            is_open = severity == "warning" or len(found) <= _MOST_OPEN_NOTES
            blocks.append(Drawer(counted(len(found), severity), [table], open=is_open))
    return blocks or [Text("No check found anything to report.")]
