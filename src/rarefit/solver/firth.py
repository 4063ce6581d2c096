"""Firth's logistic regression, whose estimates stay finite under separation.

It maximises sum_i w_i loglik_i + 0.5 log det I, with I = X' diag(w p (1 - p)) X and the intercept
among the columns (Heinze and Schemper 2002). The penalty does not depend on how the columns are
scaled or mixed, so the work is done on whitened columns, and redundant directions simply drop out.
"""

from dataclasses import dataclass, replace

import numpy as np

from rarefit.losses import sigmoid

MAX_STEPS = 200
# A step that promises less log-likelihood than this moves no estimate by 2e-6 standard errors.
TOLERANCE = 1e-12
# The penalty's curvature comes from rows of high leverage; the others only slow each step down.
INFLUENTIAL_ROWS = 256
ROW_BLOCK = 2048


@dataclass(frozen=True)
class _Point:
    """The penalised log-likelihood around whitened coefficients `theta`."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    inverse_curvature: np.ndarray
    most_leverage: float

    def steps(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cheapest step that raises `direction @ theta` by 1, and Newton's step that holds it."""
        outward = self.inverse_curvature @ direction
        outward /= direction @ outward
        return outward, self.inverse_curvature @ (self.gradient - (self.gradient @ outward) * direction)

    def reached_from(self, previous: "_Point") -> "_Point":
        """With the curvature corrected by what a short step showed (one BFGS update).

        It is estimated from some rows only. With many terms it is then too high, and steps fall short.
        """
        step, change = self.theta - previous.theta, previous.gradient - self.gradient
        if not 0 < step @ change < 0.1:
            return self
        projection = np.eye(len(step)) - np.outer(step, change) / (step @ change)
        inverse = projection @ self.inverse_curvature @ projection.T + np.outer(step, step) / (step @ change)
        return replace(self, inverse_curvature=inverse)


class FirthFit:
    """The fit of 0/1 `y` (n,) on dense `X` (n, d). `estimate` holds the intercept, then d coefficients.

    Weights are relative: rows of weight 0 sit out, and the others are scaled to mean 1.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> None:
        weights = np.ones(len(y)) if weights is None else weights
        used = weights > 0
        X, self._y = X if used.all() else X[used], y[used].astype(float)
        self._weights = weights[used] / weights[used].mean()
        self._columns, self._basis = _whiten(X)
        # Curvature is greatest at zero. From the base rate of a rare label, the first steps overshoot.
        self._peak, self.converged = self._climb(self._evaluate(np.zeros(len(self._columns))))
        if self._peak.most_leverage > 0.2:
            self._retry_past_outliers(X)
        self.estimate = self._basis @ self._peak.theta

    def corrected_intercept(self) -> float:
        """The intercept at which risks average to the observed rate; Firth's own pulls them towards 1/2."""
        logits, events = self._peak.theta @ self._columns, self._weights @ self._y
        if not 0 < self._y.mean() < 1:
            return float(self.estimate[0])
        shift = 0.0
        for _ in range(MAX_STEPS):
            risk = sigmoid(logits + shift)
            step = (events - self._weights @ risk) / (self._weights @ (risk * (1 - risk)))
            shift += np.clip(step, -1, 1)
            if abs(step) < 1e-8:
                break
        return float(self.estimate[0] + shift)

    def profile_limit(self, contrast: np.ndarray, z: float) -> float:
        """Where `contrast @ estimate` has the signed root `z` of the penalised likelihood ratio.

        z = -1.96 and 1.96 give the ends of a 95% interval; NaN where the search fails. Each step refits
        the other coefficients and, once they are near their best, moves the contrast by Newton's rule,
        or bisects where that would leave the bracket.
        """
        direction = np.sign(z) * contrast @ self._basis
        outward = self._peak.inverse_curvature @ direction
        point = self._move(self._peak, abs(z) * outward / np.sqrt(direction @ outward))
        inside, outside = 0.0, np.inf
        for _ in range(MAX_STEPS):
            outward, refit = point.steps(direction)
            gain = point.gradient @ refit / 2
            root = np.sqrt(2 * max(self._peak.value - point.value - gain, 1e-2))
            miss = abs(z) - root
            if gain > np.clip(abs(miss) / 10, 1e-6, 0.01):
                point = self._move(point, refit, at_least=point.value)
                continue
            distance = direction @ (point.theta - self._peak.theta)
            inside, outside = (distance, outside) if miss > 0 else (inside, distance)
            target = distance + min(miss * root / max(-point.gradient @ outward, TOLERANCE), distance)
            if not inside <= target <= outside:
                target = (inside + outside) / 2
            # What the last move leaves is of second order: about 1e-6 standard errors.
            if (gain < 1e-6 and abs(miss) < 2e-3) or outside - inside < 1e-6 * distance:
                return float(contrast @ self.estimate + np.sign(z) * target)
            point = self._move(point, refit + (target - distance) * outward)
        return np.nan

    def _retry_past_outliers(self, X: np.ndarray) -> None:
        """The penalty rewards keeping a far outlier's risk near 1/2, which makes a false peak.

        So climb again, from the fit in which outliers are pulled in, and keep the higher peak.
        """
        low, high = np.quantile(X, [0.1, 0.9], axis=0, method="nearest")
        reach = np.where(high > low, 3 * (high - low), np.inf)
        tamed = np.clip(X, low - reach, high + reach)
        if not np.array_equal(tamed, X):
            estimate = FirthFit(tamed, self._y, self._weights).estimate
            theta = self._columns @ (X @ estimate[1:] + estimate[0]) / len(X)
            peak, converged = self._climb(self._move(self._peak, theta - self._peak.theta))
            if peak.value > self._peak.value:
                self._peak, self.converged = peak, converged

    def _climb(self, point: _Point) -> tuple[_Point, bool]:
        for _ in range(MAX_STEPS):
            step = point.inverse_curvature @ point.gradient
            if point.gradient @ step < TOLERANCE:
                return replace(point, theta=point.theta + step), True
            point = self._move(point, step, at_least=point.value)
        return point, False

    def _move(self, point: _Point, step: np.ndarray, at_least: float = -np.inf) -> _Point:
        """Take the step, halving it until the objective is defined and, up to rounding, high enough."""
        for halvings in range(40):
            try:
                trial = self._evaluate(point.theta + step / 2**halvings)
            except np.linalg.LinAlgError:  # So many risks reached 0 or 1 that I is singular.
                continue
            if trial.value >= at_least - 1e-9 * (1 + abs(at_least)):
                return trial.reached_from(point)
        return point

    def _evaluate(self, theta: np.ndarray) -> _Point:
        logits = theta @ self._columns
        odds = np.exp(-np.abs(logits))  # Of the less likely outcome, which keeps the tails accurate.
        variance = odds / (1 + odds) ** 2
        risk = sigmoid(logits)
        loss = self._weights @ (np.log1p(odds) + np.maximum(logits * (1 - 2 * self._y), 0))

        spread = np.sqrt(self._weights * variance)
        blocks = [slice(start, start + ROW_BLOCK) for start in range(0, len(logits), ROW_BLOCK)]
        information = sum(_gram(self._columns[:, rows] * spread[rows]) for rows in blocks)
        factor = np.linalg.cholesky(information)
        whitener = np.linalg.inv(factor)
        leverage = spread**2 * np.concatenate([_norms(whitener @ self._columns[:, rows]) for rows in blocks])

        gradient = self._columns @ (self._weights * (self._y - risk) + leverage * (0.5 - risk))
        top = np.argpartition(leverage, -min(INFLUENTIAL_ROWS, len(leverage)))[-INFLUENTIAL_ROWS:]
        curvature = _relative_curvature(whitener @ self._columns[:, top], spread[top], risk[top])
        sizes, axes = np.linalg.eigh(curvature)
        # The objective is not concave everywhere: where it is flat or bends upwards, still go uphill.
        inverse = _gram(whitener.T @ axes / np.sqrt(np.maximum(np.abs(sizes), 0.02)))
        return _Point(theta, np.log(np.diag(factor)).sum() - loss, gradient, inverse, leverage.max())


def firth_predictor(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, float, bool]:
    """Firth's coefficients (d,), the intercept corrected for prediction, and whether the fit converged."""
    fit = FirthFit(X, y, weights)
    return fit.estimate[1:], fit.corrected_intercept(), fit.converged


def _whiten(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Uncorrelated columns (rank, n), the first all ones, and the basis (1 + d, rank) that undoes them."""
    mean = X.mean(axis=0, dtype=float)
    centred = (X - mean).T
    scale = np.where(np.ptp(X, axis=0) > 0, np.sqrt(_norms(centred.T) / len(X)), np.inf)
    sizes, axes = np.linalg.eigh(_gram(centred) / np.outer(scale, scale) / len(X))
    kept = sizes > 1e-11 * len(sizes)
    mixing = axes[:, kept] / np.sqrt(sizes[kept]) / scale[:, None]
    basis = np.block([[1, -mean @ mixing], [np.zeros((len(mean), 1)), mixing]])
    return np.vstack([np.ones(len(X)), mixing.T @ centred]), basis


def _relative_curvature(columns: np.ndarray, spread: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """Minus the objective's Hessian, in coordinates where the information is the identity."""
    hat = _gram((columns * spread).T)
    skewed = columns * (1 - 2 * risk)
    peaked = columns * np.diag(hat) * (1 - 6 * risk * (1 - risk))
    return np.eye(len(columns)) + (skewed @ hat**2 @ skewed.T - peaked @ columns.T) / 2


def _gram(matrix: np.ndarray) -> np.ndarray:
    return matrix @ matrix.T


def _norms(matrix: np.ndarray) -> np.ndarray:
    """The squared length of each column."""
    return np.einsum("ij,ij->j", matrix, matrix)
