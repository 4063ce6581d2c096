"""Firth's logistic regression, whose estimates stay finite under separation.

It maximises sum_i w_i loglik_i + 0.5 log det I, with I = X' diag(w p (1 - p)) X and the intercept
among the columns (Heinze and Schemper 2002). The penalty does not depend on how the columns are
scaled or mixed, so the work is done on whitened columns, and redundant directions simply drop out.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from rarefit.losses import sigmoid
from rarefit.solver.newton import fit_line

MAX_STEPS = 200
# A step that promises less log-likelihood than this moves no estimate by 2e-6 standard errors.
TOLERANCE = 1e-12
# Down to here single precision will do. After one more step, the error is about 1% of a standard error.
ROUGH = 1e-3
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
        if not 0 < (product := step @ change) < 0.1:
            return self
        image = self.inverse_curvature @ change
        pair = np.stack([step, step * (1 + change @ image / product) / 2 - image])
        return replace(self, inverse_curvature=self.inverse_curvature + pair.T @ (pair[::-1] / product))


class FirthFit:
    """The fit of 0/1 `y` (n,) on dense `X` (n, d). `estimate` holds the intercept, then d coefficients.

    Weights are relative: rows of weight 0 sit out, and the others are scaled to mean 1.
    """

    def __init__(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None, rough: bool = False
    ) -> None:
        weights = np.ones(len(y)) if weights is None else weights
        used = weights > 0
        X, self._y = X if used.all() else X[used], y[used].astype(float)
        self._weights = weights[used] / weights[used].mean()
        self._columns, self._basis = _whiten(X)
        self._single = self._columns.astype(np.float32)
        # Curvature is greatest at zero. From the base rate of a rare label, the first steps overshoot.
        self._peak, self.converged = self._climb(np.zeros(len(self._columns)), ROUGH)
        self._retry_past_outliers(X)
        if not rough:
            self._peak, self.converged = self._climb(self._peak.theta, TOLERANCE)
        self.estimate = self._basis @ self._peak.theta

    def corrected_intercept(self) -> float:
        """The intercept at which risks average to the observed rate; Firth's own pulls them towards 1/2."""
        if not 0 < self._y.mean() < 1:
            return float(self.estimate[0])
        shift, _ = fit_line(self._y, self._peak.theta @ self._columns, self._weights, slope_sd=0)
        return float(self.estimate[0] + shift)

    def profile_limit(self, contrast: np.ndarray, z: float) -> float:
        """Where `contrast @ estimate` has the signed root `z` of the penalised likelihood ratio.

        z = -1.96 and 1.96 give the ends of a 95% interval; NaN where the search fails. Each step refits
        the other coefficients and, once they are near their best, moves the contrast by Newton's rule,
        or bisects where that would leave the bracket.
        """
        direction = np.sign(z) * contrast @ self._basis
        outward = self._peak.inverse_curvature @ direction
        floor = self._peak.value - 2 * z**2  # Far below the limit, the other coefficients are hard to refit.
        point = self._move(self._peak, abs(z) * outward / np.sqrt(direction @ outward), floor)
        inside, outside = 0.0, np.inf
        for _ in range(MAX_STEPS):
            if point is None:
                break
            outward, refit = point.steps(direction)
            gain = point.gradient @ refit / 2
            root = np.sqrt(2 * max(self._peak.value - point.value - gain, 1e-2))
            miss, distance = abs(z) - root, direction @ (point.theta - self._peak.theta)
            if gain > 0.1 or (gain > ROUGH / 2 and abs(miss) < 0.01):
                point = self._move(point, refit, at_least=point.value)
                continue
            if gain < min(abs(miss) / 10, 0.01):  # The sign of `miss` is then certain.
                inside, outside = (distance, outside) if miss > 0 else (inside, distance)
            target = distance + min(miss * root / max(-point.gradient @ outward, TOLERANCE), distance)
            if not inside <= target <= outside:
                target = (inside + min(outside, 1.5 * max(inside, distance))) / 2
            # What the last move leaves is of second order: about 1e-4 standard errors.
            if abs(miss) < 0.01 or outside - inside < 1e-4 * distance:
                return float(contrast @ self.estimate + np.sign(z) * target)
            point = self._move(point, refit + (target - distance) * outward, floor)
        return np.nan

    def _retry_past_outliers(self, X: np.ndarray) -> None:
        """The penalty rewards keeping a far outlier's risk near 1/2, which makes a false peak.

        So where outliers hold most of a column's information, climb again from the fit in which they are
        clipped, and keep the higher peak.
        """
        low, middle, high = np.sort(X, axis=0)[np.array([1, 5, 9]) * len(X) // 10]
        reach = np.where(high > low, 3 * (high - low), np.inf)
        clipped, risk = np.clip(X, low - reach, high + reach), sigmoid(self._peak.theta @ self._columns)
        whole, usual = (self._weights * risk * (1 - risk) @ (own - middle) ** 2 for own in (X, clipped))
        if (whole > 4 * usual).any():
            estimate = FirthFit(clipped, self._y, self._weights, rough=True).estimate
            theta = self._columns @ (X @ estimate[1:] + estimate[0]) / len(X)
            peak, converged = self._climb(theta, ROUGH)
            if peak.value > self._peak.value:
                self._peak, self.converged = peak, converged

    def _climb(self, start: np.ndarray, tolerance: float) -> tuple[_Point, bool]:
        exact = tolerance < ROUGH
        while (point := self._evaluate(start, exact)) is None:
            start = start / 2
        for _ in range(MAX_STEPS):
            step = point.inverse_curvature @ point.gradient
            if point.gradient @ step < tolerance:
                return replace(point, theta=point.theta + step), True
            if (higher := self._move(point, step, point.value, exact)) is None:
                break
            point = higher
        return point, False

    def _move(self, point: _Point, step: np.ndarray, at_least: float, exact: bool = False) -> _Point | None:
        """Take the step, halving it until the objective is defined and, up to rounding, high enough."""
        at_least -= 1e-9 * (1 + abs(at_least)) + (0 if exact else ROUGH / 10)
        # The curvature hardly changes while no logit moves far.
        known = point.inverse_curvature if np.abs(step @ self._columns).max() < 0.7 else None
        for halvings in range(40):
            if trial := self._evaluate(point.theta + step / 2**halvings, exact, at_least, known):
                return trial.reached_from(point)
        return None

    def _evaluate(
        self, theta: np.ndarray, exact: bool, at_least: float = -np.inf, known: np.ndarray | None = None
    ) -> _Point | None:
        """None if the objective is below `at_least`, or so many risks reached 0 or 1 that I is singular."""
        logits, columns = theta @ self._columns, self._columns if exact else self._single
        odds = np.exp(-np.abs(logits))  # Of the less likely outcome, which keeps the tails accurate.
        spread, risk = (np.sqrt(self._weights * odds) / (1 + odds)).astype(columns.dtype), sigmoid(logits)
        loss = self._weights @ (np.log1p(odds) + np.maximum(logits * (1 - 2 * self._y), 0))

        blocks = [slice(start, start + ROW_BLOCK) for start in range(0, len(logits), ROW_BLOCK)]
        information: Any = sum(_gram(columns[:, rows] * spread[rows]) for rows in blocks)
        whitener = _inverse_root(information)
        condition = np.inf if whitener is None else information.diagonal() @ _norms(whitener) / len(theta)
        if not exact and not condition < 30:
            return self._evaluate(theta, True, at_least, known)  # Single precision is not enough here.
        if whitener is None or not whitener.diagonal().max() < 1e30:
            return None
        if (value := -np.log(whitener.diagonal(), dtype=float).sum() - loss) < at_least:
            return None
        leverage = spread**2 * np.concatenate([_norms(whitener @ columns[:, rows]) for rows in blocks])
        gradient = self._columns @ (self._weights * (self._y - risk) + leverage * (0.5 - risk))
        if known is None:
            top = np.argpartition(leverage, -min(INFLUENTIAL_ROWS, len(leverage)))[-INFLUENTIAL_ROWS:]
            root = _inverse_curvature_root(
                whitener @ columns[:, top], spread[top], risk[top].astype(spread.dtype)
            )
            known = _gram(whitener.T @ root.T).astype(float)
        return _Point(theta, value, gradient, known)


def _inverse_root(matrix: np.ndarray) -> np.ndarray | None:
    """The inverse of the Cholesky factor, or None if the matrix is not positive definite."""
    factorise, invert = get_lapack_funcs(["potrf", "trtri"], [matrix])
    factor, failed = factorise(matrix.T, lower=True)
    return None if failed else invert(factor, lower=True, overwrite_c=True)[0]


def firth_predictor(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None, rough: bool = False
) -> tuple[np.ndarray, float, bool]:
    """Firth's coefficients (d,), the intercept corrected for prediction, and whether the fit converged."""
    fit = FirthFit(X, y, weights, rough)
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


def _inverse_curvature_root(columns: np.ndarray, spread: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """`_inverse_root` of minus the objective's Hessian, in coordinates where the information is the identity.

    The objective is not concave everywhere. Where it is flat or bends upwards, damping keeps steps uphill.
    """
    hat, skewed = _gram((columns * spread).T), columns * (1 - 2 * risk)
    # The penalty's convex part is a graph Laplacian over pairs of rows. Only pairs of these rows count.
    laplacian = np.diag(_norms(hat)) - hat**2
    curvature = (
        _gram(columns * np.sqrt(hat.diagonal() * risk * (1 - risk))) - skewed @ laplacian @ skewed.T / 2
    )
    identity, damping = np.eye(len(columns), dtype=columns.dtype), 0.0
    while (root := _inverse_root(curvature + (1 + damping) * identity)) is None or _norms(root).max() > 10:
        damping = 2 * damping + 0.1
    return root


def _gram(matrix: np.ndarray) -> np.ndarray:
    return matrix @ matrix.T


def _norms(matrix: np.ndarray) -> np.ndarray:
    """The squared length of each column."""
    return np.einsum("ij,ij->j", matrix, matrix)
