"""Risk along a column that has a spline, with every other column at its average."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rarefit.encoding import NumberColumn
from rarefit.explain.layout import Layout, gather
from rarefit.losses import sigmoid
from rarefit.metrics.intervals import Z
from rarefit.solver.backend import dense
from rarefit.validation.results import ClassModel, LabelModels

POINTS, BINS = 61, 30
CURVE_COLUMNS = ["label", "column", "value", "risk", "low", "high"]
SPREAD_COLUMNS = ["column", "start", "end", "rows"]

ErrorsByLabel = Mapping[str, Callable[[np.ndarray], np.ndarray]]


def spread_table(layout: Layout, parts: Sequence[Any], columns: Sequence[NumberColumn]) -> pd.DataFrame:
    """`Explanation.spread`. It spans the 1st to the 99th percentile, so that no outlier sets the scale."""
    rows: list[tuple] = []
    for column in columns:
        encoded = dense(gather(parts, layout.columns[column.name][: len(column.terms)]))
        known = encoded[encoded[:, 1] == 0, 0] if column.marks_missing else encoded[:, 0]
        values = known * column.scale + column.centre
        counts, edges = _histogram(np.sort(values), column.knots)
        rows += zip([column.name] * len(counts), edges[:-1], edges[1:], counts, strict=True)
    return pd.DataFrame(rows, columns=SPREAD_COLUMNS)


def curve_table(
    layout: Layout,
    columns: Sequence[NumberColumn],
    spread: pd.DataFrame,
    average: np.ndarray,
    model: LabelModels | ClassModel,
    names: Sequence[str],
    errors: ErrorsByLabel,
) -> pd.DataFrame:
    """`Explanation.curves`. A label in `errors` gets a pointwise 95% band."""
    splined = layout.splined(model.coef)
    rows: list[tuple] = []
    for column, (_, bins) in zip(columns, spread.groupby("column", sort=False), strict=True):
        start, end = max(bins["start"].min(), column.low), min(bins["end"].max(), column.high)
        values = np.linspace(start, end, POINTS)
        X = np.tile(average, (POINTS, 1))
        X[:, layout.columns[column.name]] = _encoded(column, values)
        risk, low, high = _risks(X, model, names, errors)
        shown = range(len(names)) if isinstance(model, ClassModel) else np.flatnonzero(splined[column.name])
        for k in map(int, shown):
            rows += zip(
                [names[k]] * POINTS, [column.name] * POINTS, values, risk[k], low[k], high[k], strict=True
            )
    return pd.DataFrame(rows, columns=CURVE_COLUMNS)


def _histogram(ordered: np.ndarray, knots: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Bins are a whole number of the values' own steps wide, or rounded values would look like a comb."""
    tail = len(ordered) // 100
    low, high = min(ordered[tail], knots[0]), max(ordered[-1 - tail], knots[-1])
    gaps = np.diff(ordered)
    step = min(np.median(gaps[gaps > 0]), (high - low) / 5)
    width = step * np.ceil((high - low) / BINS / step)
    edges = np.arange(low - step / 2, high + width, width)
    return np.diff(np.searchsorted(ordered, edges)), edges


def _encoded(column: NumberColumn, values: np.ndarray) -> np.ndarray:
    not_missing = np.zeros((len(values), int(column.marks_missing)))
    return np.column_stack([(values - column.centre) / column.scale, not_missing, column.curves(values)])


def _risks(
    X: np.ndarray, model: LabelModels | ClassModel, names: Sequence[str], errors: ErrorsByLabel
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (labels or classes, rows) risks, and the two ends of their bands."""
    logits = model.coef @ X.T + model.intercept[:, None]
    margin = np.full((len(names), len(X)), np.nan)
    if isinstance(model, ClassModel):
        return model.decoder.probabilities(logits.T).T, margin, margin
    for k, name in enumerate(names):
        if name in errors and model.curved[k]:
            margin[k] = Z * model.slope[k] * errors[name](np.column_stack([np.ones(len(X)), X]))
    return sigmoid(logits), sigmoid(logits - margin), sigmoid(logits + margin)
