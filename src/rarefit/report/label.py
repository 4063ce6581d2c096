"""One label's results: its metrics, curves, flags and threshold slider."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, compress, pairwise
from typing import Any

import numpy as np
import pandas as pd

from rarefit.metrics.names import METRICS
from rarefit.metrics.observed import MACRO
from rarefit.metrics.scoring import SLOPE_PATIENTS
from rarefit.report import charts
from rarefit.report.facts import Facts
from rarefit.report.gallery import Gallery
from rarefit.report.html import Cell, Drawer, Element, Figure, Paragraph, SideBySide, Slider, Table, TableRow
from rarefit.report.lookup import SplitResults
from rarefit.report.style import Chart
from rarefit.text import count, counted, percent, significant

_RANKING = ["auroc", "average_precision", "brier", "log_loss"]
_CALIBRATION = [
    "observed_risk",
    "mean_risk",
    "observed_over_expected",
    "calibration_intercept",
    "calibration_slope",
]
_RATES = ["sensitivity", "specificity", "ppv", "npv"]
_FLAGS = ["threshold", *_RATES, "f1"]


def metric_table(
    title: str, results: SplitResults, label: str, metrics: list[str], caption: str = ""
) -> Table:
    known = [metric for metric in metrics if results.has(label, metric)]
    rows = [[Cell(METRICS[each].name, METRICS[each].meaning), results.cell(label, each)] for each in known]
    return Table(title, ["Measure", "Estimate, 95% interval"], rows, caption)


@dataclass(frozen=True)
class LabelView:
    facts: Facts
    results: SplitResults
    gallery: Gallery
    label: str

    def drawer(self, anchor: str, is_open: bool) -> Drawer:
        notes = [note for note in self.results.measured.notes if note.subject == self.label]
        warnings = [Paragraph(note.shareable, "warning") for note in notes if note.severity == "warning"]
        detail = f"{counted(self._counts.positives, 'positive')} · AUROC {self._text('auroc')}"
        return Drawer(self.label, [*warnings, *self.blocks()], detail, anchor, is_open)

    def blocks(self) -> Iterator[Element]:
        tables = [
            metric_table(
                "Ranking and risks", self.results, self.label, _RANKING + _CALIBRATION, self._caveat()
            ),
            metric_table(
                "When it is the prediction" if self._is_class else "Flags", self.results, self.label, _FLAGS
            ),
        ]
        yield SideBySide(
            [table for table in tables if table.rows] or [Paragraph("Nothing could be measured.")]
        )
        if (grid := self.results.curve("grid", self.label)) is None:
            return
        figures = [self._roc(), self._precision_recall()]
        if self.results.curve("calibration", self.label) is not None:
            figures += (
                [self._calibration()] if self._is_class else [self._calibration(), self._decision(grid)]
            )
        yield SideBySide(figures, narrow=True)
        if not self._is_class and per_thousand(self._counts):
            yield flag_columns(self.facts, self._counts, self.results.split)
        # If the final model is constant, the folds' flags in the table belong to no threshold of its own.
        if self._is_class or per_thousand(self._counts) or not self.results.has(self.label, "sensitivity"):
            yield self._slider(grid)

    @property
    def _counts(self) -> Any:
        return self.results.counts[self.label]

    @property
    def _is_class(self) -> bool:
        return self.facts.task == "multiclass"

    def _curve(self, name: str) -> Any:
        return self.results.curve(name, self.label)

    def _value(self, metric: str) -> float:
        return self.results.value(self.label, metric)

    def _text(self, metric: str) -> str:
        return self.results.text(self.label, metric)

    def _caveat(self) -> str:
        if self.results.split != "cv":
            return ""
        caveat = "In cross-validation, observed / expected is always near 1, so judge the risks by the curve."
        if self._counts.positive_patients < SLOPE_PATIENTS:
            caveat += (
                f" No slope is given with fewer than {SLOPE_PATIENTS} positive patients: it would be "
                "mostly noise."
            )
        notes = (note for note in self.results.measured.notes if note.subject == self.label)
        return " ".join([caveat, *(note.message for note in notes if note.check == "instability")])

    def _roc(self) -> Figure:
        dot = ", and the dot marks the flags in use" if self.results.has(self.label, "sensitivity") else ""
        return self._draw(
            charts.roc(self._curve("roc"), (1 - self._value("specificity"), self._value("sensitivity"))),
            title="ROC curve",
            caption="Each threshold trades positives found against false alarms; top left is best. "
            f"The dashed line is chance{dot}.",
            alt=f"The area under it is {self._text('auroc')}.",
        )

    def _precision_recall(self) -> Figure:
        point = self._value("sensitivity"), self._value("ppv")
        return self._draw(
            charts.precision_recall(self._curve("precision_recall"), self._counts.assumed_prevalence, point),
            title="Precision-recall curve",
            caption="What finding more positives costs in wrong flags. The dashed line is chance.",
            alt=f"Average precision is {self._text('average_precision')}.",
        )

    def _calibration(self) -> Figure:
        return self._draw(
            charts.calibration(self._curve("calibration"), self._curve("spread")),
            title="Calibration",
            caption="Right risks follow the dashed line; below it, they are too high. The band is a 95% "
            "interval. The strip shows where the risks of positives (orange) and negatives (grey) lie."
            + (
                " Each site’s risks were first moved to its own baseline."
                if self.results.measured.by_site
                else ""
            ),
            alt=f"Observed over expected is {self._text('observed_over_expected')}.",
        )

    def _decision(self, grid: pd.DataFrame) -> Figure:
        better = grid["threshold"][grid["net_benefit"] > grid["treat_all"].clip(lower=0)]
        span = f"between {percent(better.min())} and {percent(better.max())}" if len(better) else "nowhere"
        return self._draw(
            charts.decision_curve(grid),
            title="Decision curve",
            caption="Positives found, less false alarms weighed by the odds of the threshold. The model "
            "helps where it is above both flagging everyone (dashed) and flagging no one (zero).",
            alt=f"The thresholds at which the model beats both lie {span}.",
        )

    def _draw(self, chart: Chart, title: str, caption: str, alt: str) -> Figure:
        name = f"{title.removesuffix(' curve')} {self.results.split}"
        name += f" {self.label}" if self.results.overall == MACRO else ""
        title += f" for {self.label}"
        return self.gallery.draw(name, chart, title=title, caption=caption, alt=f"{title}. {alt}")

    def _slider(self, grid: pd.DataFrame) -> Slider:
        """At the label's own threshold it shows the very numbers of the tables above it."""
        counts, rows = self._counts, list(grid.itertuples())
        own = counts.assumed_prevalence if math.isnan(counts.threshold) else counts.threshold
        start = int((grid["threshold"] - own).abs().argmin())
        positions = [
            _position(f"{row.threshold:.6g}", row, [getattr(row, m) for m in _RATES]) for row in rows
        ]
        if per_thousand(counts):
            positions[start] = _position(significant(own), counts, [self._value(metric) for metric in _RATES])
            # A round neighbour that reads the same would give one threshold two answers.
            twin = [
                k != start and significant(row.threshold) == significant(own) for k, row in enumerate(rows)
            ]
            positions, start = list(compress(positions, np.logical_not(twin))), start - sum(twin[:start])
        caption = (
            "If you choose a threshold by these numbers, expect it to do a little worse on new patients."
        )
        if self._is_class:
            caption += (
                " Here the class is set against all the others. The table above uses no threshold: it counts "
                "the cases in which this class is the prediction."
            )
        elif self.results.split == "cv" and self.facts.rule.name != "fixed":
            caption += (
                " In cross-validation each fold had a threshold of its own, set without its rows. The slider "
                "starts from those flags, and adds or removes flags as you move it."
            )
        return Slider(self.label, self.facts.unit, positions, start, caption)


def _position(threshold: str, counts: Any, rates: list[float]) -> list[str | int]:
    """The page formats no number, so that it cannot round one differently from the tables."""
    crowd, flagged = _crowd(counts), counts.found_per_1000 + counts.false_alarms_per_1000
    words = [_few(crowd[0] + crowd[2], flagged), _few(crowd[1], counts.missed_per_1000)]
    cells = (counts.tp, counts.fn, counts.fp, counts.tn)
    return [threshold, *map(percent, rates), *map(count, cells), *words, *crowd]


def _few(rounded: int, exact: float) -> str:
    return "fewer than 1" if not rounded and exact > 1e-6 else count(rounded)


_FEWEST_IN_A_THOUSAND = 5  # With fewer positives, rounding would hide how many are missed.


def per_thousand(counts: Any) -> list[int]:
    """Found, missed, false alarms and cleared, rounded so that they sum to 1,000; empty without flags."""
    return [] if math.isnan(counts.found_per_1000 + counts.threshold) else _crowd(counts)


def _crowd(counts: Any) -> list[int]:
    shares = (getattr(counts, f"{kind}_per_1000") for kind in ("found", "missed", "false_alarms", "cleared"))
    ends = (math.floor(total + 0.5) for total in accumulate(shares, initial=0))
    return [end - start for start, end in pairwise(ends)]


def thousand_sentence(facts: Facts, counts: Any) -> str:
    found, missed, false_alarms, _ = per_thousand(counts)
    assumed = facts.population.get(counts.label)
    where = f" at a prevalence of {percent(assumed)}" if assumed else ""
    flagged = f"Of 1,000 {facts.unit}s{where}, the model flags {count(found + false_alarms)}: "
    flagged += f"{found} rightly and {false_alarms} wrongly."
    if found + missed >= _FEWEST_IN_A_THOUSAND:
        return f"{flagged} It misses {missed} of the {found + missed} who are positive."
    positives = counts.found_per_1000 + counts.missed_per_1000
    rare = f"{count(100 * counts.missed_per_1000)} of the {count(100 * positives)}"
    return f"{flagged} Among 100,000 it would miss {rare} who are positive."


def flag_columns(facts: Facts, counts: Any, split: str) -> SideBySide:
    """The flags in words, beside their confusion matrix."""
    threshold = f"The threshold, {significant(counts.threshold)}, was {facts.threshold_origin}."
    text = f"{thousand_sentence(facts, counts)} {threshold}"
    if 0 < counts.implied_cost < math.inf:
        text += (
            f" To act at that risk is to count one miss as {significant(counts.implied_cost, 2)} false "
            "alarms."
        )
    rows: list[TableRow] = [
        ["Positive", Cell(count(counts.tp), "found"), Cell(count(counts.fn), "missed")],
        ["Negative", Cell(count(counts.fp), "false alarms"), Cell(count(counts.tn), "rightly left alone")],
    ]
    caption = facts.counting(split)
    if n_unflagged := counts.rows - (counts.tp + counts.fn + counts.fp + counts.tn):
        caption += (
            f" These counts omit {counted(n_unflagged, 'row')} of folds whose model gave everyone the "
            "same risk, and so had no threshold."
        )
    confusion = Table("Confusion matrix", ["Truth", "Flagged", "Not flagged"], rows, caption.strip())
    return SideBySide([Paragraph(text, title="What the flags mean"), confusion])
