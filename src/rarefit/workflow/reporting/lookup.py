"""Finding one label's estimates and curves in a run's long tables."""

import math
from typing import Any

import pandas as pd

from rarefit.report.page import Cell
from rarefit.text import interval, with_interval
from rarefit.workflow.measuring import MACRO, Measured
from rarefit.workflow.reporting.wording import METRICS


class Estimates:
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


class Results(Estimates):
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
