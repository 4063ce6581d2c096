"""The maximum-likelihood fit and its covariance: model-based, sandwich or cluster-robust.

A binary label is the case of two classes. Coefficients are (classes - 1, columns), each row against
class 0, and are flattened in that order in every matrix. `X` holds a column of ones, then scaled columns.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from rarefit.solver.backend import dense
from rarefit.solver.newton import Local, minimise

Matrix = Any  # An array, or a SciPy CSR array.

ROW_BLOCK = 4096
# Under separation Newton's method runs on until the information in the diverging direction is near TOLERANCE.
# A direction with less than FLAT has a standard error above 3,000, which no data support.
TOLERANCE, FLAT = 1e-9, 1e-7


@dataclass(frozen=True)
class Sample:
    """The rows behind one fit: class indices `y`, weights of mean 1 or None, and patients or None."""

    X: Matrix
    y: np.ndarray
    n_classes: int = 2
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    @property
    def n_patients(self) -> int:
        return len(self.y) if self.groups is None else int(np.count_nonzero(np.bincount(self.groups)))

    @property
    def clustered(self) -> bool:
        return self.n_patients < len(self.y)


class Likelihood:
    """The weighted log-likelihood of a sample and its derivatives at `coef`."""

    def __init__(self, sample: Sample, coef: np.ndarray) -> None:
        self.sample, self.coef = sample, coef
        self.spans = [slice(start, start + coef.shape[1]) for start in range(0, coef.size, coef.shape[1])]
        self._weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
        logits = np.vstack([np.zeros(len(sample.y)), coef @ sample.X.T])
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        total = odds.sum(axis=0)
        self._risk = odds[1:] / total
        self._residual = self._weights * ((sample.y == np.arange(1, sample.n_classes)[:, None]) - self._risk)
        self.value = self._weights @ (logits[sample.y, np.arange(len(total))] - np.log(total))

    def gradient(self) -> np.ndarray:
        return (self._residual @ self.sample.X).ravel()

    def information(self) -> np.ndarray:
        X, risk, width = self.sample.X, self._risk, self.coef.shape[1]
        several = len(risk) > 1
        result = -_gram(X, np.sqrt(self._weights) * risk) if several else np.empty((width, width))
        for own, spread in zip(self.spans, np.sqrt(self._weights * risk * (1 - risk)), strict=True):
            result[own, own] = _gram(X, spread[None])
        return result

    def score_covariance(self) -> np.ndarray:
        """The sandwich's meat: HC0, times G / (G - 1) over G patients where they repeat."""
        sample = self.sample
        if sample.groups is None or not sample.clustered:
            return _gram(sample.X, self._residual)
        where = (sample.groups, np.arange(len(sample.y)))
        totals = _side_by_side([sparse.csr_array((row, where)) @ sample.X for row in self._residual])
        adjustment = sample.n_patients / (sample.n_patients - 1) if sample.n_patients > 1 else np.nan
        return adjustment * dense(totals.T @ totals)


@dataclass(frozen=True)
class Uncertainty:
    """The covariance to report, the model-based one, and the directions that the data leave open."""

    covariance: np.ndarray
    model_based: np.ndarray
    flat: np.ndarray

    def standard_errors(self, contrasts: np.ndarray) -> np.ndarray:
        """Of each row of `contrasts` times the coefficients; NaN where that has no finite estimate."""
        variance = np.maximum((contrasts * (contrasts @ self.covariance)).sum(axis=1), 0)
        return np.where(self.is_open(contrasts), np.nan, np.sqrt(variance))

    def is_open(self, contrasts: np.ndarray) -> np.ndarray:
        return ((contrasts @ self.flat) ** 2).sum(axis=1) > 1e-8 * (contrasts**2).sum(axis=1)


def maximise(sample: Sample) -> Likelihood:
    start = np.zeros((sample.n_classes - 1, sample.X.shape[1]))
    sizes = np.log(np.bincount(sample.y, sample.weights, sample.n_classes) + 0.5)
    start[:, 0] = sizes[1:] - sizes[0]

    def evaluate(theta: np.ndarray) -> Local:
        point = Likelihood(sample, theta.reshape(start.shape))
        return Local(-point.value, -point.gradient(), point.information)

    return Likelihood(sample, minimise(evaluate, start.ravel(), TOLERANCE).reshape(start.shape))


def uncertainties(point: Likelihood) -> list[Uncertainty]:
    """One for each row of the coefficients."""
    whole = _uncertainty(point)
    return [
        Uncertainty(whole.covariance[own, own], whole.model_based[own, own], whole.flat[own])
        for own in point.spans
    ]


def joint_test(point: Likelihood, columns: np.ndarray) -> tuple[float, int, float]:
    """Wald's chi-square that these columns have no effect, its degrees of freedom and its p-value.

    They are NaN where a coefficient has no finite estimate.
    """
    from scipy.special import chdtrc

    own, whole = np.concatenate([columns + span.start for span in point.spans]), _uncertainty(point)
    coef = np.where(whole.is_open(np.eye(point.coef.size)[own]), np.nan, point.coef.ravel()[own])
    statistic = float(coef @ np.linalg.pinv(np.nan_to_num(whole.covariance[np.ix_(own, own)])) @ coef)
    return statistic, len(own), float(chdtrc(len(own), statistic))


def ratio_test(sample: Sample, columns: np.ndarray) -> tuple[float, float, float]:
    """The likelihood-ratio chi-square that these columns add nothing, its degrees of freedom and its p-value.

    With weights or repeated patients the ratio is a weighted sum of chi-squares. Rao and Scott's
    second-order correction then matches its mean and variance, so the degrees of freedom need not be whole.
    """
    from scipy.special import chdtrc

    full, rest = maximise(sample), np.setdiff1d(np.arange(sample.X.shape[1]), columns)
    statistic = max(2 * (full.value - maximise(replace(sample, X=sample.X[:, rest])).value), 0)
    own, whole = np.concatenate([columns + span.start for span in full.spans]), _uncertainty(full)
    model_based, robust = (each[np.ix_(own, own)] for each in (whole.model_based, whole.covariance))
    # In a direction without a finite estimate, the design is taken to have no effect.
    effects = np.eye(len(own)) + np.linalg.pinv(model_based, 1e-10) @ (robust - model_based)
    scale = np.trace(effects @ effects) / np.trace(effects)
    statistic, freedom = statistic / scale, np.trace(effects) / scale
    return statistic, freedom, float(chdtrc(freedom, statistic))


def _uncertainty(point: Likelihood) -> Uncertainty:
    """It is robust where rows were weighted or patients repeat."""
    sizes, axes = np.linalg.eigh(point.information())
    firm = sizes > FLAT
    bread = (axes[:, firm] / sizes[firm]) @ axes[:, firm].T
    needs_sandwich = point.sample.weights is not None or point.sample.clustered
    covariance = bread @ point.score_covariance() @ bread if needs_sandwich else bread
    return Uncertainty(covariance, bread, axes[:, ~firm])


def _gram(X: Matrix, factors: np.ndarray) -> np.ndarray:
    """A' A, where A holds a copy of X for each row of `factors` (k, n), scaled by it, side by side."""
    step = X.shape[0] if sparse.issparse(X) else ROW_BLOCK
    total = np.zeros((len(factors) * X.shape[1],) * 2)
    for start in range(0, X.shape[0], step):
        rows = slice(start, start + step)
        scaled = _side_by_side([X[rows] * factor[rows, None] for factor in factors])
        total += dense(scaled.T @ scaled)
    return total


def _side_by_side(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    return sparse.hstack(parts, format="csr") if sparse.issparse(parts[0]) else np.hstack(parts)
