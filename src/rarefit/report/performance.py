"""How well it does on one split: all labels or classes at a glance, then each one in a drawer."""

import pandas as pd

from rarefit.metrics.names import KEY_METRICS, METRICS
from rarefit.metrics.observed import MACRO
from rarefit.report import charts
from rarefit.report.facts import Facts
from rarefit.report.findings import performance_finding
from rarefit.report.gallery import Gallery
from rarefit.report.html import Cell, Element, Paragraph, SideBySide, Table, TableRow
from rarefit.report.label import LabelView, metric_table
from rarefit.report.lookup import MOST_DRAWERS, MOST_OPEN, SplitResults
from rarefit.text import count

_MOST_CLASSES_BESIDE = 10  # A larger confusion matrix takes the page's whole width.


def performance_blocks(facts: Facts, results: SplitResults, gallery: Gallery) -> list[Element]:
    finding = Paragraph(performance_finding(facts, results), "finding")
    if results.overall != MACRO:
        return [finding, *LabelView(facts, results, gallery, results.overall).blocks()]
    # Cross-validated curves stay beside a test set's only because thresholds should be chosen on them.
    is_drawn = results.split == "test" or "test" not in facts.measured or facts.has_thresholds
    measurable = [
        label for label in results.validated if is_drawn and results.curve("roc", label) is not None
    ]
    commonest = sorted(measurable, key=lambda label: -results.counts[label].positives)[:MOST_DRAWERS]
    drawers = [
        LabelView(facts, results, gallery, label).drawer(
            anchor=f"{results.split}-{number}", is_open=number == 0 or len(measurable) <= MOST_OPEN
        )
        for number, label in enumerate(label for label in measurable if label in commonest)
    ]
    blocks = (
        []
        if results.measured.confusion is None
        else _classes(results.measured.confusion, facts, results, gallery)
    )
    blocks += [_overview(facts, results, {drawer.title: drawer.anchor for drawer in drawers}), *drawers]
    if len(drawers) < len(measurable):
        blocks.append(
            Paragraph(f"Only the {MOST_DRAWERS} commonest are drawn; metrics.csv has them all.", "aside")
        )
    return [finding, *blocks]


def _overview(facts: Facts, results: SplitResults, anchors: dict[str, str]) -> Table:
    metrics = [each for each in KEY_METRICS if any(results.has(label, each) for label in results.counts)]
    rows: list[TableRow] = [["Average (macro)", "", *(results.cell(MACRO, each) for each in metrics)]]
    for label, counts in results.counts.items():
        name = Cell(label, "" if counts.in_macro else "not in the average", anchors.get(label, ""))
        rows.append([name, count(counts.positives), *(results.cell(label, each) for each in metrics)])
    header = [facts.noun.capitalize(), "Positives", *(METRICS[metric].name for metric in metrics)]
    caption = "Small figures are 95% intervals; a dash means that there is no estimate."
    caption += " Choose a name to see its curves." if anchors else ""
    return Table(f"Each {facts.noun}", header, rows, caption)


def _classes(confusion: pd.DataFrame, facts: Facts, results: SplitResults, gallery: Gallery) -> list[Element]:
    figure = gallery.draw(
        f"confusion {results.split}",
        charts.confusion(confusion),
        title="Confusion matrix",
        caption="Right answers lie on the diagonal. Darker cells hold more of their true class."
        + facts.counting(results.split),
        alt=f"Counts by true and predicted class. Accuracy is {results.text(MACRO, 'accuracy')}.",
    )
    tables = [
        metric_table("All classes", results, MACRO, ["accuracy", "balanced_accuracy", "log_loss", "auroc"])
    ]
    errors = confusion.stack().loc[lambda cells: [true != predicted for true, predicted in cells.index]]
    if mistakes := [[*map(str, pair), count(n)] for pair, n in errors[errors > 0].nlargest(5).items()]:
        tables.append(Table("Commonest mistakes", ["True class", "Taken for", "Cases"], mistakes, n_text=2))
    pair: list[Element] = [SideBySide(tables), figure]
    return [SideBySide(pair)] if len(confusion) <= _MOST_CLASSES_BESIDE else pair
