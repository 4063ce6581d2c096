"""How well it does on one split: an overview, then each label's numbers, curves and threshold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rarefit.report import (
    plot_calibration,
    plot_confusion,
    plot_decision_curve,
    plot_precision_recall,
    plot_roc,
)
from rarefit.report.gallery import Gallery
from rarefit.report.numbers import count, percent, significant
from rarefit.report.page import Block, Cell, Columns, Drawer, Figure, Slider, Table, Text
from rarefit.workflow.reporting.facts import Study
from rarefit.workflow.reporting.lookup import MACRO, Results
from rarefit.workflow.reporting.wording import METRICS, counted, threshold_words

MOST_OPEN = 4  # With more labels than this, all but the first start closed.
_MOST_DRAWN = 50
_CURVE_SIZE = (400, 230)
_OVERVIEW = ("auroc", "average_precision", "observed_over_expected", "sensitivity", "specificity", "ppv")
_INTERVALS = "Small figures are 95% intervals. A dash is a value that cannot be estimated."


def performance_blocks(study: Study, results: Results, gallery: Gallery) -> list[Block]:
    views = [
        _LabelView(study, results, gallery, label, f"{results.measured.split}-{number}")
        for number, label in enumerate(results.counts, 1)
    ]
    if len(views) == 1:
        return list(views[0].blocks())
    measurable = [view for view in views if results.curve("roc", view.label) is not None]
    drawn = sorted(measurable, key=lambda view: -view.counts.positives)[:_MOST_DRAWN]
    shown = [view for view in measurable if view in drawn]
    blocks = [*_class_blocks(results, gallery), _overview(study, results, shown)]
    blocks += [view.drawer(is_open=len(views) <= MOST_OPEN or view is shown[0]) for view in shown]
    if len(shown) < len(measurable):
        blocks.append(Text(f"Only the {_MOST_DRAWN} commonest are drawn; metrics.csv has them all.", "aside"))
    return blocks


def per_thousand(counts: Any) -> list[int]:
    """Found, missed, false alarms and cleared, rounded so that they sum to 1,000; empty without flags."""
    shares = [
        counts.found_per_1000,
        counts.missed_per_1000,
        counts.false_alarms_per_1000,
        counts.cleared_per_1000,
    ]
    ends = np.floor(np.cumsum([0, *shares]) + 0.5)
    return [] if np.isnan(ends[-1]) else np.diff(ends).astype(int).tolist()


def thousand_sentence(study: Study, counts: Any) -> str:
    found, missed, false_alarms, _ = per_thousand(counts)
    assumed = study.population.get(counts.label)
    where = f" at a prevalence of {percent(assumed)}" if assumed else ""
    return (
        f"Of 1,000 {study.unit}s{where}, {found + false_alarms} are flagged: {found} rightly and "
        f"{false_alarms} as false alarms. Of the {found + missed} who are positive, "
        f"{missed} {'is' if missed == 1 else 'are'} missed."
    )


def _overview(study: Study, results: Results, shown: list["_LabelView"]) -> Table:
    anchors = {view.label: view.anchor for view in shown}
    metrics = [metric for metric in _OVERVIEW if any(results.has(label, metric) for label in results.counts)]
    rows: list[list[str | Cell]] = [["Average (macro)", "", *(results.cell(MACRO, each) for each in metrics)]]
    for label, counts in results.counts.items():
        name = Cell(label, "" if counts.in_macro else "not in the average", anchors.get(label, ""))
        rows.append([name, count(counts.positives), *(results.cell(label, each) for each in metrics)])
    header = [study.noun.capitalize(), "Positives", *(METRICS[metric][0] for metric in metrics)]
    return Table(f"Each {study.noun}", header, rows, f"{_INTERVALS} Choose a name to see its curves.")


def _metric_table(title: str, results: Results, label: str, metrics: list[str]) -> Table:
    rows = [
        [Cell(METRICS[metric][0], METRICS[metric][2]), results.cell(label, metric)]
        for metric in metrics
        if results.has(label, metric)
    ]
    return Table(title, ["Measure", "Estimate, 95% interval"], rows)


def _class_blocks(results: Results, gallery: Gallery) -> list[Block]:
    if (confusion := results.measured.confusion) is None:
        return []
    errors = confusion.stack().loc[lambda cells: [true != predicted for true, predicted in cells.index]]
    commonest = [(*map(str, pair), count(n)) for pair, n in errors[errors > 0].nlargest(6).items()]
    side = min(max(26 * len(confusion), 280), 820)
    figure = gallery.draw(
        f"confusion {results.measured.split}",
        plot_confusion,
        confusion,
        (1.2 * side, 0.85 * side),
        title="Confusion matrix",
        caption="Right answers lie on the diagonal. Darker cells hold more of their true class.",
        alt=f"Counts by true and predicted class. Accuracy is {results.text(MACRO, 'accuracy')}.",
    )
    whole = _metric_table(
        "All classes", results, MACRO, ["accuracy", "balanced_accuracy", "log_loss", "auroc"]
    )
    mistakes = Table("Commonest mistakes", ["True class", "Taken for", "Cases"], commonest, n_text=2)
    return [Columns([whole, mistakes] if commonest else [whole]), figure]


@dataclass(eq=False)
class _LabelView:
    """One label, or one class against the rest."""

    study: Study
    results: Results
    gallery: Gallery
    label: str
    anchor: str

    @property
    def counts(self) -> Any:
        return self.results.counts[self.label]

    def drawer(self, is_open: bool) -> Drawer:
        detail = f"{counted(self.counts.positives, 'positive')} · AUROC {self._text('auroc')}"
        return Drawer(self.label, [*self._warnings(), *self.blocks()], detail, self.anchor, is_open)

    def blocks(self) -> Iterator[Block]:
        risks = ["auroc", "average_precision", "brier", "log_loss", "observed_over_expected"]
        risks += ["calibration_intercept", "calibration_slope"]
        flags = ["threshold", "sensitivity", "specificity", "ppv", "npv", "f1"]
        tables = [
            _metric_table(title, self.results, self.label, metrics)
            for title, metrics in (("Ranking and risks", risks), ("Flags", flags))
        ]
        yield Columns([table for table in tables if table.rows] or [Text("Nothing could be measured.")])
        if (grid := self.results.curve("grid", self.label)) is None:
            return
        yield Columns(list(self._figures(grid)))
        if self.study.task != "multiclass" and per_thousand(self.counts):
            yield Columns([self._threshold_text(), self._confusion()])
        yield self._slider(grid)

    def _warnings(self) -> list[Block]:
        notes = [note for note in self.results.measured.notes if note.subject == self.label]
        return [Text(note.shareable, "warning") for note in notes if note.severity == "warning"]

    def _text(self, metric: str) -> str:
        return self.results.text(self.label, metric)

    def _figures(self, grid: pd.DataFrame) -> Iterator[Figure]:
        sensitivity, specificity, ppv = (
            self.results.value(self.label, metric) for metric in ("sensitivity", "specificity", "ppv")
        )
        dot = "" if math.isnan(sensitivity) else " The dot marks the flags in use."
        yield self._draw(
            "roc",
            plot_roc,
            point=(1 - specificity, sensitivity),
            title="ROC curve",
            caption=f"Each threshold trades positives found against false alarms. Top left is best.{dot}",
            alt=f"The area under it is {self._text('auroc')}.",
        )
        yield self._draw(
            "precision_recall",
            plot_precision_recall,
            prevalence=self.study.population.get(self.label, self.counts.prevalence),
            point=(sensitivity, ppv),
            title="Precision-recall curve",
            caption="What finding more positives costs in wrong flags. The dashed line is chance.",
            alt=f"Average precision is {self._text('average_precision')}.",
        )
        if self.results.curve("calibration", self.label) is not None:
            yield from self._risk_figures(grid)

    def _risk_figures(self, grid: pd.DataFrame) -> Iterator[Figure]:
        yield self._draw(
            "calibration",
            plot_calibration,
            spread=self.results.curve("spread", self.label),
            title="Calibration",
            caption="Right risks follow the dashed line; below it, they are too high. The band is a 95% "
            "interval. The strip underneath shows where the risks lie.",
            alt=f"Observed over expected is {self._text('observed_over_expected')}.",
        )
        if self.study.task != "multiclass":
            better = grid["threshold"][grid["net_benefit"] > grid["treat_all"].clip(lower=0)]
            span = (
                f"between {percent(better.min())} and {percent(better.max())}" if len(better) else "nowhere"
            )
            yield self._draw(
                "grid",
                plot_decision_curve,
                title="Decision curve",
                caption="Positives found, less false alarms weighed by the odds of the threshold. The model "
                "helps where it is above both flagging everyone (dashed) and flagging no one.",
                alt=f"The thresholds at which the model beats both lie {span}.",
            )

    def _draw(self, curve: str, plot: Any, title: str, alt: str, **options: Any) -> Figure:
        name = f"{title} {self.results.measured.split} {self.label if len(self.results.counts) > 1 else ''}"
        table, alt = self.results.curve(curve, self.label), f"{title} for {self.label}. {alt}"
        return self.gallery.draw(name, plot, table, _CURVE_SIZE, title=title, alt=alt, reuse=True, **options)

    def _threshold_text(self) -> Text:
        counts = self.counts
        text = f"The threshold, {significant(counts.threshold)}, was {threshold_words(self.study.threshold_rule)}."
        if 0 < counts.implied_cost < math.inf:
            text += f" Acting at that risk treats one miss as worth {significant(counts.implied_cost, 2)} false alarms."
        return Text(f"{thousand_sentence(self.study, counts)} {text}", title="What the flags mean")

    def _confusion(self) -> Table:
        counts = self.counts
        rows: list[list[str | Cell]] = [
            ["Positive", Cell(count(counts.tp), "found"), Cell(count(counts.fn), "missed")],
            [
                "Negative",
                Cell(count(counts.fp), "false alarms"),
                Cell(count(counts.tn), "rightly left alone"),
            ],
        ]
        return Table("Confusion matrix", ["Truth", "Flagged", "Not flagged"], rows)

    def _slider(self, grid: pd.DataFrame) -> Slider:
        own = self.counts.prevalence if math.isnan(self.counts.threshold) else self.counts.threshold
        start = int(np.argmin(np.abs(grid["threshold"].to_numpy() - own)))
        steps = zip(*(grid[name].tolist() for name in ("threshold", "tp", "fn", "fp", "tn")), strict=True)
        caption = "A threshold picked here is picked on these same rows, so expect a little less on new ones."
        if self.study.task == "multiclass":
            caption += " The class is taken against all the others."
        elif self.results.measured.split == "cv":
            caption += " The counts can differ from those above, where each fold had its own threshold."
        return Slider(self.label, list(steps), start, self.study.population.get(self.label), caption)
