"""Risk along a column that bends, with every other column at its average."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from rarefit.features import Features, Number, Spline
from rarefit.losses import sigmoid
from rarefit.metrics.intervals import Z
from rarefit.model import Model

POINTS, BINS = 61, 30
CURVE_COLUMNS = ["label", "column", "value", "risk", "low", "high"]
SPREAD_COLUMNS = ["column", "start", "end", "rows"]

Errors = Mapping[int, Callable[[np.ndarray], np.ndarray]]
"""By label: the standard errors of logits, from rows that hold a 1 and then the encoded terms."""


def curve_tables(
    model: Model, features: Features, average: np.ndarray, errors: Errors
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`Explanation.curves` and `Explanation.spread`. A label in `errors` gets a pointwise 95% band."""
    bent, baseline = model.layout.bent(model.coef), model.coef @ average + model.intercept
    numbers = {block.name: block for block in model.blocks if isinstance(block, Number)}
    curves: list[tuple] = []
    spread: list[tuple] = []
    for block in model.blocks:
        if isinstance(block, Spline) and block.name in bent:
            number, values = numbers[block.name], features.values[block.name]
            counts, edges = _histogram(np.sort(values[~np.isnan(values)]), block.knots)
            spread += zip([block.name] * len(counts), edges[:-1], edges[1:], counts, strict=True)
            grid = np.linspace(max(edges[0], number.low), min(edges[-1], number.high), POINTS)
            own = model.layout.columns[block.name]
            terms = np.hstack(Features((number, block), {block.name: grid}).parts)
            logits = baseline + (terms - average[own]) @ model.coef[:, own].T
            risk = model.outcome.risks(model.outcome.scores(logits))
            for k in (
                range(risk.shape[1])
                if model.task == "multiclass"
                else np.flatnonzero(bent[block.name]).tolist()
            ):
                margin = np.full(POINTS, np.nan)
                if k in errors:
                    X = np.tile(np.r_[1, average], (POINTS, 1))
                    X[:, 1:][:, own] = terms
                    margin = Z * errors[k](X)
                low, high = (
                    sigmoid(logits[:, min(k, len(baseline) - 1)] + side * margin) for side in (-1, 1)
                )
                curves += zip(
                    [model.names[k]] * POINTS, [block.name] * POINTS, grid, risk[:, k], low, high, strict=True
                )
    return pd.DataFrame(curves, columns=CURVE_COLUMNS), pd.DataFrame(spread, columns=SPREAD_COLUMNS)


def _histogram(ordered: np.ndarray, knots: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """From the 1st to the 99th percentile, so that no outlier sets the scale.

    Bins are a whole number of the values' own steps wide, or rounded values would fill them unevenly.
    """
    tail = len(ordered) // 100
    low, high = min(ordered[tail], knots[0]), max(ordered[-1 - tail], knots[-1])
    gaps = np.diff(ordered)
    step = min(np.median(gaps[gaps > 0]), (high - low) / 5)
    width = step * np.ceil((high - low) / BINS / step)
    edges = np.arange(low - step / 2, high + width, width)
    return np.diff(np.searchsorted(ordered, edges)), edges
