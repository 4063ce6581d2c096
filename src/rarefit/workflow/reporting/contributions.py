"""The charts of `explain`: what moved one case's risk."""

import pandas as pd

from rarefit.report import plot_contributions
from rarefit.report.gallery import Gallery, rows_size
from rarefit.report.page import Block, Card, Columns, Figure, Page, Section
from rarefit.text import counted, decimal, listed, percent

_MOST_COLUMNS = 12


def contribution_figures(table: pd.DataFrame, of_classes: bool = False) -> dict[str, str]:
    """A chart for each case and label, and report.html to hold them, as text by path.

    `table` has `case`, `label`, `column`, `value`, `contribution`, `logit` and `risk`, with the
    baseline as the first row of each chart.
    """
    gallery = Gallery()
    charts: list[Block] = [_chart(rows, gallery) for _, rows in table.groupby(["case", "label"], sort=False)]
    total = "of one class against the others on average; its risk depends on every class’s"
    reading = (
        "Each bar is one column’s part of the log odds, beside an average case. With the baseline, the bars "
        f"add up to the case’s log odds, {total if of_classes else 'which give its risk'}. They show what "
        "the model used, not what caused the outcome."
    )
    cards = [Card("How to read them", [reading])]
    lead = f"Charts for {counted(table['case'].nunique(), 'case')}; contributions.csv has every case."
    sections = [Section("Cases", [Columns(charts)])]
    page = Page("Explanation", "What moved each risk", lead, [], cards, None, sections, holds_rows=True)
    return {"report.html": page.html(), **gallery.files}


def _chart(rows: pd.DataFrame, gallery: Gallery) -> Figure:
    first, shown = rows.iloc[0], _largest(rows.iloc[1:])
    baseline, logit = decimal(first["contribution"], 2), decimal(first["logit"], 2)
    parts = (f"{row.column} {decimal(row.contribution, 2)}" for row in shown.itertuples())
    return gallery.draw(
        f"contributions {first['case']} {first['label']}",
        plot_contributions,
        shown,
        rows_size(shown, width=250),
        title=f"{first['case']}: {percent(first['risk'])} risk of {first['label']}",
        caption=f"The baseline, {baseline}, and the bars add up to log odds of {logit}.",
        alt=f"The largest parts are {listed(parts)}.",
    )


def _largest(parts: pd.DataFrame) -> pd.DataFrame:
    """The largest first, and the rest as one, so that the bars still add up."""
    parts = parts.sort_values("contribution", key=abs, ascending=False, kind="stable")
    if len(parts) <= _MOST_COLUMNS + 1:
        return parts
    rest = parts["contribution"].iloc[_MOST_COLUMNS:]
    pooled = {"column": counted(len(rest), "other column"), "value": "", "contribution": rest.sum()}
    return pd.concat([parts.head(_MOST_COLUMNS), pd.DataFrame([pooled])])
