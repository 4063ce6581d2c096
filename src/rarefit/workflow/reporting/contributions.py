"""The charts of `explain`: what moved one case's risk."""

import pandas as pd

from rarefit.report import plot_contributions
from rarefit.report.gallery import Gallery, rows_size
from rarefit.report.numbers import decimal, percent
from rarefit.report.page import Block, Card, Columns, Figure, Page, Section
from rarefit.workflow.reporting.wording import counted

_MOST_COLUMNS = 12


def contribution_figures(table: pd.DataFrame) -> dict[str, str]:
    """A chart for each case and label, and report.html to hold them, as text by path.

    `table` has `case`, `label`, `column`, `value`, `contribution`, `logit` and `risk`, with the
    baseline as the first row of each chart.
    """
    gallery = Gallery()
    charts: list[Block] = [_chart(rows, gallery) for _, rows in table.groupby(["case", "label"], sort=False)]
    reading = (
        "Each bar is one column’s part of the log odds. With the baseline, the bars add up to the case’s "
        "log odds, which give its risk. They show what the model used, not what caused the outcome."
    )
    cards = [Card("How to read them", [reading])]
    lead = (
        f"Charts for {counted(table['case'].nunique(), 'case')}. The table beside this page has every case."
    )
    sections = [Section("Cases", [Columns(charts)])]
    page = Page("Explanation", "What moved each risk", lead, [], cards, None, sections, holds_rows=True)
    return {"report.html": page.html(), **gallery.files}


def _chart(rows: pd.DataFrame, gallery: Gallery) -> Figure:
    baseline, parts = rows.iloc[0], rows.iloc[1:]
    parts = parts.sort_values("contribution", key=abs, ascending=False, kind="stable")
    shown, rest = parts.head(_MOST_COLUMNS), parts.iloc[_MOST_COLUMNS:]
    if len(rest):
        pooled = {
            "column": counted(len(rest), "other column"),
            "value": "",
            "contribution": rest["contribution"].sum(),
        }
        shown = pd.concat([shown, pd.DataFrame([pooled])])
    sums = f"The baseline, {decimal(baseline['contribution'], 2)}, and the bars make {decimal(baseline['logit'], 2)}."
    title = f"{baseline['case']}: risk of {baseline['label']} {percent(baseline['risk'])}"
    alt = "; ".join(f"{row.column} {decimal(row.contribution, 2)}" for row in shown.head(5).itertuples())
    name, size = f"contributions {baseline['case']} {baseline['label']}", rows_size(shown, width=250)
    return gallery.draw(
        name, plot_contributions, shown, size, title=title, caption=sums, alt=f"Largest parts: {alt}."
    )
