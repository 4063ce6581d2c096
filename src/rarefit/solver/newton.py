"""Newton's method for small convex problems: calibration lines, temperatures and odds ratios."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit.losses import sigmoid, softplus

_MAX_STEPS = 100
_MAX_HALVINGS = 60


class Local(NamedTuple):
    """Losses at a point. Leading axes run over problems. The Hessian is computed only when it is needed."""

    loss: NDArray
    gradient: NDArray
    hessian: Callable[[], NDArray]


def minimise(evaluate: Callable[[NDArray], Local], theta: NDArray, tolerance: float = 1e-9) -> NDArray:
    """Step from `theta`, halving steps that raise the loss, until they promise less than `tolerance`.

    Under separation the coefficients diverge, so it stops with large, finite values.
    """
    here, promised, stale = evaluate(theta), np.zeros(()), True
    for _ in range(_MAX_STEPS):
        if stale:  # The small ridge allows for redundant columns.
            hessian = here.hessian()
            hessian = hessian + 1e-12 * (1 + hessian) * np.eye(theta.shape[-1])
        step = -np.linalg.solve(hessian, here.gradient[..., None])[..., 0]
        before, promised = promised, -np.vecdot(here.gradient, step)
        # While each step promises a small fraction of the last, the Hessian has hardly changed.
        stale = bool((promised > np.maximum(before / 100, tolerance / 1000)).any())
        if (promised < (tolerance if stale else tolerance / 1000)).all():
            return theta + step
        for _ in range(_MAX_HALVINGS):
            ahead = evaluate(theta + step)
            if not (worse := ~(ahead.loss <= here.loss * (1 + 1e-13))).any():
                break
            step = np.where(worse[..., None], step / 2, step)
        theta, here = theta + step, ahead
    return theta


def fit_line(y: NDArray, logit: NDArray, weights: NDArray | None, slope_sd: float) -> tuple[NDArray, NDArray]:
    """The intercept and slope of highest likelihood for P(y) = sigmoid(intercept + slope * logit).

    Rows run along the last axis, and NaN in `y` is unknown. The slope has a N(1, slope_sd²) prior,
    and is never negative. A `slope_sd` of 0 holds it at 1. So do constant logits, and labels of one kind,
    whose risks are moved to half a row's worth of the other kind.
    """
    known = ~np.isnan(y)
    weights = known * (1.0 if weights is None else weights)
    y, total = np.where(known, y, 0.0), weights.sum(axis=-1) + 1e-300
    events, half_a_row = np.vecdot(weights, y), total / np.maximum(known.sum(axis=-1), 1) / 2
    sides = np.stack([events, np.vecdot(weights, 1 - y)])
    base = np.subtract(*np.log(np.where(sides > 0, sides, half_a_row)))
    centre = np.vecdot(weights, logit) / total
    x = logit - centre[..., None]
    free = (sides > 0).all(axis=0) & (np.vecdot(weights * x, x) > 1e-20 * total) & (slope_sd > 0)
    precision = np.where(free, slope_sd**-2 if slope_sd else 0.0, 1.0)
    # The likelihood depends on y only through these two sums.
    observed = np.stack([total * sigmoid(base), np.vecdot(weights * y, x) * free], axis=-1)

    def evaluate(theta: NDArray) -> Local:
        margin, excess = theta[..., :1] + theta[..., 1:] * x, theta[..., 1] - 1
        risk = sigmoid(margin)
        expected = weights * risk
        loss = np.vecdot(weights, softplus(margin)) - np.vecdot(observed, theta) + precision * excess**2 / 2
        gradient = np.stack([expected.sum(axis=-1), np.vecdot(expected, x) * free + precision * excess], -1)

        def hessian() -> NDArray:
            variance = expected * (1 - risk)
            mixed, square = np.vecdot(variance, x) * free, np.vecdot(variance * x, x) * free + precision
            return np.stack([variance.sum(axis=-1), mixed, mixed, square], -1).reshape(*mixed.shape, 2, 2)

        return Local(loss + total, gradient - observed, hessian)

    level, slope = np.moveaxis(minimise(evaluate, np.stack([base, 1.0 - free], axis=-1)), -1, 0)
    return np.where(slope < 0, base, level - slope * centre), np.maximum(slope, 0)
