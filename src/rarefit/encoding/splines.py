"""Restricted cubic splines, in the basis of Harrell's Regression Modeling Strategies."""

from collections.abc import Sequence

import numpy as np

QUANTILES = (0.05, 0.35, 0.65, 0.95)
FEWEST_VALUES = 10


def place_knots(ordered: np.ndarray) -> tuple[float, ...]:
    """Four knots for sorted values, or none where they take too few distinct values to show a curve."""
    distinct = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
    if len(distinct) < FEWEST_VALUES:
        return ()
    knots = np.quantile(ordered, QUANTILES)
    if (np.diff(knots) <= 0).any():  # Many rows share one value, such as a detection limit.
        tied = knots[1:][np.diff(knots) <= 0]
        knots = np.quantile(ordered[~np.isin(ordered, tied)], QUANTILES)
    if (np.diff(knots) <= 0).any():
        knots = np.quantile(distinct, QUANTILES)
    return tuple(knots.tolist())


def spline_basis(x: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    """The terms that bend the line `x`: (n,) -> (n, k - 2). Their sum is linear beyond the outer knots.

    With knots t_1..t_k and c(u) = max(u, 0)³, term j is
    [c(x - t_j) - c(x - t_k-1) (t_k - t_j) / (t_k - t_k-1) + c(x - t_k) (t_k-1 - t_j) / (t_k - t_k-1)]
    divided by (t_k - t_1)².
    """
    t = np.asarray(knots)[:, None]
    width, last_gap = t[-1] - t[0], t[-1] - t[-2]
    # Past the last knot the cubes cancel, and would take the precision with them: extend the line.
    past = np.maximum(np.minimum(x, t[-1]) - t[:-1], 0) / width
    cubes = past * past * past
    inside = width * (cubes[:-1] - cubes[-1] * (t[-1] - t[:-2]) / last_gap)
    slope = 3 * ((t[-1] - t[:-2]) / width) * ((t[-2] - t[:-2]) / width)
    return (inside + slope * np.maximum(x - t[-1], 0)).T
