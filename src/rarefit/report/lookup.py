"""Finding one label's estimates and curves in a run's long tables, and the words that sections share."""

import math
from typing import Any

import pandas as pd

from rarefit.metrics.measure import Measured
from rarefit.metrics.names import METRICS
from rarefit.metrics.observed import MACRO
from rarefit.report.html import Cell
from rarefit.text import count, interval, with_interval

MOST_DRAWERS = 50  # Labels that get curves and tables of their own. The CSV files have them all.
MOST_OPEN = 4  # With more drawers than this, they start closed.


STRATEGIES = {
    "softmax": "one multinomial (softmax) model",
    "ovr": "one model for each class against the rest",
    "ovo": "one model for each pair of classes",
    "ordinal": "one model for each cut between the ordered classes",
    "exhaustive": "one model for each way to split the classes in two",
    "dense": "a dense random error-correcting code",
    "sparse": "a sparse random error-correcting code",
    "custom": "an output code given by the authors",
}


def in_quotes(name: object) -> str:
    """A name such as 4 or "never" would otherwise read as part of the sentence."""
    return f"“{name}”"


def first_of(shown: int, total: int, words: str) -> str:
    """ ": the 16 strongest of 40", to follow a title; nothing if all are shown."""
    return f": the {shown} {words} of {count(total)}" if shown < total else ""


class MetricLookup:
    """The rows of a table in the form of metrics.csv, by label and metric."""

    def __init__(self, table: pd.DataFrame) -> None:
        rows = table[["label", "metric", "value", "low", "high"]].itertuples(index=False)
        self._bounds = {(label, metric): (value, low, high) for label, metric, value, low, high in rows}

    def bounds(self, label: str, metric: str) -> tuple[float, float, float]:
        return self._bounds.get((label, metric), (math.nan, math.nan, math.nan))

    def value(self, label: str, metric: str) -> float:
        return self.bounds(label, metric)[0]

    def has(self, label: str, metric: str) -> bool:
        return not math.isnan(self.value(label, metric))

    def cell(self, label: str, metric: str) -> Cell:
        (value, low, high), style = self.bounds(label, metric), METRICS[metric].style
        return Cell(style(value), interval(low, high, style))

    def text(self, label: str, metric: str) -> str:
        return with_interval(*self.bounds(label, metric), METRICS[metric].style)


class SplitResults(MetricLookup):
    """One split. `counts` has each label's row of that table; `overall` is the only label, or `macro`."""

    def __init__(self, measured: Measured) -> None:
        super().__init__(measured.metrics)
        self.measured, self.split = measured, measured.split
        self.counts: dict[str, Any] = {row.label: row for row in measured.counts.itertuples()}
        self.overall = MACRO if len(self.counts) > 1 else next(iter(self.counts))
        self.validated = [label for label, row in self.counts.items() if row.in_macro]
        names = ("roc", "precision_recall", "calibration", "spread", "grid")
        self._curves = {name: by_label(getattr(measured, name)) for name in names}

    def curve(self, name: str, label: str) -> pd.DataFrame | None:
        return self._curves[name].get(label)

    def ranked(self, metric: str) -> pd.DataFrame:
        """The metric's rows for the labels that could be validated, highest first."""
        rows = [(label, *self.bounds(label, metric)) for label in self.validated if self.has(label, metric)]
        table = pd.DataFrame(rows, columns=["label", "value", "low", "high"])
        return table.sort_values("value", ascending=False, kind="stable")


def by_label(table: pd.DataFrame, column: str = "label") -> dict[str, pd.DataFrame]:
    return dict(iter(table.groupby(column, sort=False))) if len(table) else {}


def mean_importance(importance: pd.DataFrame) -> pd.DataFrame:
    """Each column's share, averaged over the labels that have a signal, largest first."""
    used = importance[importance["share"] > 0]
    shares = used.groupby("column", sort=False)["share"].sum() / used["label"].nunique()
    return shares.sort_values(ascending=False, kind="stable").reset_index()
