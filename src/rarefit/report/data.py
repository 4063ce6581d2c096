"""What the sheet holds: its labels, which of them occur together, and its gaps."""

import pandas as pd

from rarefit.report import charts
from rarefit.report.facts import Facts
from rarefit.report.gallery import Gallery
from rarefit.report.html import Cell, Element, Figure, Paragraph, SideBySide, Table, TableRow
from rarefit.report.lookup import first_of, in_quotes
from rarefit.report.summary import data_sentence
from rarefit.text import count, counted, decimal, percent

_MOST_BARS, _MOST_CROSSED, _MOST_GAPS = 50, 30, 100


def label_blocks(facts: Facts, gallery: Gallery) -> list[Element]:
    table = label_table(facts)
    return [table] if len(facts.labels) == 1 else [SideBySide([label_chart(facts, gallery), table])]


def label_table(facts: Facts) -> Table:
    weighs = facts.task != "multiclass" and facts.kind in ("train", "audit")
    rows = [
        [
            row.label,
            f"{count(row.positives)} of {count(row.rows)}",
            f"{count(row.positive_patients)} of {count(row.patients)}",
            percent(row.prevalence),
            *([f"{decimal(row.w_pos)} : {decimal(row.w_neg)}"] if weighs else []),
        ]
        for row in facts.labels.sort_values("positives", ascending=False, kind="stable").itertuples()
    ]
    header = [facts.noun.capitalize(), "Positive rows", "Positive patients", "Prevalence"]
    caption = "An unknown label is left out, never counted as negative."
    if facts.weighted:
        caption += " The prevalence is weighted for sampling or follow-up, and the counts are not."
    if weighs:
        header.append("Class weights")
        caption += (
            " Class weights (positive : negative) would make the positives count as much as the negatives."
        )
    return Table(
        "Labels of the training rows" if facts.kind == "train" else f"Labels in {facts.sample.name}",
        header,
        rows,
        caption,
        compact=True,
    )


def label_chart(facts: Facts, gallery: Gallery) -> Figure:
    shown = facts.labels.nlargest(_MOST_BARS, "positives")
    return gallery.draw(
        "label counts",
        charts.label_counts(shown),
        title=f"Positives of each {facts.noun}{first_of(len(shown), len(facts.labels), 'commonest')}",
        caption="On the right: positive rows, and prevalence.",
        alt=data_sentence(facts),
    )


def cooccurrence_blocks(facts: Facts, together: pd.DataFrame, gallery: Gallery) -> list[Element]:
    if facts.task != "multilabel" or len(together) < 2:
        return []
    pairs = together.stack().loc[lambda cells: [first < second for first, second in cells.index]]
    rows = [[*pair, count(n)] for pair, n in pairs[pairs > 0].nlargest(8).items()]
    if not rows:
        return [Paragraph("No row has two labels.")]
    finding = f"The commonest pair is {rows[0][0]} with {rows[0][1]}, in {counted(pairs.max(), 'row')}."
    shown = facts.labels.nlargest(_MOST_CROSSED, "positives")["label"]
    figure = gallery.draw(
        "labels together",
        charts.cooccurrence(together.loc[shown, shown]),
        title=f"Rows with both labels{first_of(len(shown), len(together), 'commonest')}",
        caption="The diagonal holds each label’s positives. Darker cells hold more of their row’s.",
        alt=finding,
    )
    return [
        Paragraph(finding, "finding"),
        figure,
        Table("Commonest pairs", ["Label", "With", "Rows"], rows, n_text=2, compact=True),
    ]


def missing_blocks(missing: pd.DataFrame) -> list[Element]:
    gaps = missing[missing["missing"] > 0]
    if gaps.empty:
        return [Paragraph("No value is missing.")] if len(missing) else []
    shown = gaps.nlargest(_MOST_GAPS, "missing").itertuples()
    rows: list[TableRow] = [
        [row.column, count(row.missing), Cell(percent(row.share), bar=row.share)] for row in shown
    ]
    title = f"Columns with gaps{first_of(len(rows), len(gaps), 'emptiest')}"
    emptiest = gaps.loc[gaps["missing"].idxmax()]
    finding = (
        f"The emptiest column is {in_quotes(emptiest['column'])}, with {percent(emptiest['share'])} missing."
    )
    return [
        Paragraph(finding, "finding"),
        Table(title, ["Column", "Rows missing", "Share"], rows, compact=True),
    ]
