"""The logistic line through logits: P(y) = sigmoid(intercept + slope * logit)."""

import numpy as np

from rarefit.losses import sigmoid

_MAX_STEPS = 100
_TOLERANCE = 1e-5  # On a step's change of any logit; Newton's next step would be about its square.


def fit_recalibration(
    y: np.ndarray, logit: np.ndarray, slope_sd: float | None = None, weights: np.ndarray | None = None
) -> tuple[float, float]:
    """The (intercept, slope) of highest likelihood for known 0/1 labels `y`.

    With `slope_sd`, the slope has a N(1, slope_sd²) prior and is never negative. Constant logits
    keep slope 1, and so do labels of one kind, whose risks are moved to half a row's worth of the other.
    """
    y, logit = np.asarray(y, dtype=float), np.asarray(logit, dtype=float)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=float)
    if not (weights @ y > 0 and weights @ (1 - y) > 0) or np.ptp(logit) == 0:
        return fit_intercept(y, logit, weights), 1.0
    centre = np.average(logit, weights=weights)
    terms = np.stack([np.ones(len(y)), logit - centre])
    precision = np.array([0.0, slope_sd**-2 if slope_sd else 0.0])
    start = np.array([_log_odds(y, weights), 0.0])
    level, slope = _newton(y, terms, 0.0, weights, start, precision)
    if slope_sd and slope < 0:
        return float(start[0]), 0.0
    return float(level - slope * centre), float(slope)


def fit_intercept(y: np.ndarray, logit: np.ndarray, weights: np.ndarray) -> float:
    """The shift of `logit` that makes the expected count the observed one."""
    log_odds = _log_odds(y, weights)
    share = np.full(len(y), sigmoid(np.array(log_odds)))  # The likelihood sees only the total of y.
    start = np.array([log_odds - np.average(logit, weights=weights)])
    return float(_newton(share, np.ones((1, len(y))), logit, weights, start, np.zeros(1))[0])


def _log_odds(y: np.ndarray, weights: np.ndarray) -> float:
    half_a_row = weights.mean() / 2
    return float(np.log((weights @ y or half_a_row) / (weights @ (1 - y) or half_a_row)))


def _newton(
    y: np.ndarray,
    terms: np.ndarray,
    offset: np.ndarray | float,
    weights: np.ndarray,
    coef: np.ndarray,
    precision: np.ndarray,
) -> np.ndarray:
    """Minimise the summed log loss of offset + coef @ terms, plus Σ precision·(coef - 1)²/2."""
    weighted, reach = terms * weights, np.abs(terms).max(axis=1)

    def derivatives(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        risk = sigmoid(offset + coef @ terms)
        gradient = weighted @ (risk - y) + precision * (coef - 1)
        return gradient, (weighted * (risk * (1 - risk))) @ terms.T + np.diag(precision + 1e-12)

    gradient, hessian = derivatives(coef)
    for _ in range(_MAX_STEPS):
        step = -np.linalg.solve(hessian, gradient)
        if np.abs(step) @ reach < _TOLERANCE:
            return coef + step
        # Halve a step that lands far up the other side. Slopes tell that without taking logarithms.
        descent = -(gradient @ step)
        while (ahead := derivatives(coef + step))[0] @ step > descent / 2 > 0:
            step, descent = step / 2, descent / 2
        coef, (gradient, hessian) = coef + step, ahead
    return coef
