"""The columns' covariance, as the preconditioner that all problems share.

A problem's Hessian is roughly its summed curvature times the covariance, plus its penalty.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import get_lapack_funcs

Covariance = Callable[[int, NDArray | None], NDArray]
"""(stride, probes) -> the covariance over every stride-th row, or probes times it."""

ALWAYS_FACTORED = 256
_WIDEST_FACTORED = 2100
_RATIO_STEP = 3.0
_ROWS_FOR_EACH_COLUMN = 6  # In the sample that estimates the covariance.
_MOST_DIRECTIONS = 192


class Factored:
    """Cholesky factors of covariance + ratio·I, where ratio is a problem's penalty over its curvature.

    Ratios are rounded to powers of 3, so that problems share factors. A whole penalty path then needs less
    work than one eigendecomposition, and columns of very different scales do no harm.
    """

    def __init__(self, covariance: Covariance, variance: NDArray, n_rows: int, dtype: np.dtype) -> None:
        width = len(variance)
        self.matrix = covariance(max(1, n_rows // max(_ROWS_FOR_EACH_COLUMN * width, 4000)), None)
        # A rare level may be missing from the sample, but its variance is known.
        np.fill_diagonal(self.matrix, np.maximum(self.matrix.diagonal(), variance / 2) + (variance == 0))
        self._typical = float(np.exp(np.log(self.matrix.diagonal()).mean()))
        self._factor = lru_cache(max(12, 2**25 // width**2))(partial(_cholesky, self.matrix.astype(dtype)))
        self._back_substitute = get_lapack_funcs("potrs", dtype=dtype)

    def least_unexplained(self) -> float:
        """The smallest share of a column's variance that the columns before it leave unexplained."""
        return float(np.min(self._factor(0).diagonal() ** 2 / self.matrix.diagonal()))

    def solve(self, vectors: NDArray, curvature: NDArray, l2: NDArray) -> NDArray:
        """Each row of `vectors` times the inverse of its curvature · covariance + l2."""
        ratio = np.minimum(l2 / curvature, 1e30)
        with np.errstate(divide="ignore"):
            rounded = _RATIO_STEP ** np.round(np.log(ratio) / np.log(_RATIO_STEP))
        solved = np.empty_like(vectors)
        for own in np.unique(rounded):
            at = rounded == own
            solved[at] = self._back_substitute(self._factor(own), vectors[at].T, lower=True)[0].T
        solved *= ((self._typical + rounded) / (self._typical + ratio) / curvature)[:, None]
        return solved


class LowRank:
    """For wide data: the `rank` leading directions, and each column's variance outside them."""

    def __init__(
        self,
        covariance: Covariance,
        variance: NDArray,
        rank: int,
        entries: int,
        dtype: np.dtype,
        crowding: float,
    ) -> None:
        width = len(variance)
        floor, stride = 10 * np.finfo(dtype).eps * (variance.max() or 1), max(1, entries // width // 4000)
        directions, variances, remainder = np.zeros((0, width)), np.zeros(0), variance + (variance == 0)
        if rank:
            probes = covariance(stride, np.random.default_rng(0).standard_normal((rank, width)))
            basis = _directions(probes, 0)[0]
            image = covariance(stride, basis)
            # Nyström's approximation of the covariance is root.T @ root.
            values, vectors = np.linalg.eigh(basis @ image.T)
            root = (vectors / np.sqrt(np.maximum(values, floor))).T @ image
            directions, variances = _directions(root, floor)
            outside = np.maximum(1 - (directions**2).sum(axis=0), 1e-3)
            remainder = np.maximum((variance - (root**2).sum(axis=0)) / outside, 0.02 * variance) + floor
        self._directions, self._variances = directions.astype(dtype), variances.astype(dtype)
        self._remainder = (remainder * crowding).astype(dtype)

    def solve(self, vectors: NDArray, curvature: NDArray, l2: NDArray) -> NDArray:
        curvature, l2 = curvature[:, None].astype(vectors.dtype), l2[:, None].astype(vectors.dtype)
        if not len(self._directions):
            return vectors / (curvature * self._remainder + l2)
        along = vectors @ self._directions.T
        across = (vectors - along @ self._directions) / (curvature * self._remainder + l2)
        along = along / (curvature * self._variances + l2) - across @ self._directions.T
        return across + along @ self._directions

    @property
    def matrix(self) -> NDArray:
        return (self._directions.T * self._variances) @ self._directions + np.diag(self._remainder)


def choose_preconditioner(
    covariance: Covariance, variance: NDArray, n_rows: int, entries: int, n_fits: int, dtype: np.dtype
) -> Factored | LowRank:
    """Factors, unless they would cost more than the passes that they save."""
    width = len(variance)
    affordable = width <= min(_WIDEST_FACTORED, n_rows) and entries * n_fits >= width**3 / 100
    affordable |= width <= ALWAYS_FACTORED
    worth_testing = width > 96 and not (affordable and n_fits > 8)
    diagonal = worth_testing and _uncorrelated(covariance, variance, n_rows, entries)
    if affordable and not diagonal:
        return Factored(covariance, variance, n_rows, dtype)
    rank = 0 if diagonal else int(np.clip(entries // width // 8, 2, min(16 * n_fits, _MOST_DIRECTIONS)))
    # With more entries in a row than there are rows, the variance is crowded into fewer directions.
    return LowRank(covariance, variance, rank, entries, dtype, crowding=1 + entries / n_rows**2)


def _uncorrelated(covariance: Covariance, variance: NDArray, n_rows: int, entries: int) -> bool:
    """Whether no direction stands out from what chance gives, after a few steps of the power method."""
    stride, width = max(1, entries // len(variance) // 1000), len(variance)
    unit = np.divide(1, np.sqrt(variance), out=np.zeros(width), where=variance > 0)
    probes = np.random.default_rng(0).standard_normal((2, width))
    for _ in range(3):
        probes /= np.linalg.norm(probes, axis=1, keepdims=True) + 1e-300
        probes = covariance(stride, probes * unit) * unit
    chance = (1 + np.sqrt(width * stride / n_rows)) ** 2  # The Marchenko-Pastur edge.
    return bool(np.linalg.norm(probes, axis=1).max() < 1.1 * chance)


def _cholesky(matrix: NDArray, ratio: float) -> NDArray:
    """Redundant columns make the matrix singular, so its diagonal is raised just above the rounding."""
    factorise, ridge = get_lapack_funcs("potrf", [matrix]), 100 * float(np.finfo(matrix.dtype).eps)
    while True:
        raised = matrix.copy()
        raised[np.diag_indices(len(matrix))] = matrix.diagonal() * (1 + ridge) + ratio
        factor, failed = factorise(raised.T, lower=True, overwrite_a=True, clean=False)
        if not failed or ridge > len(matrix):
            return factor
        ridge *= 30


def _directions(rows: NDArray, floor: float) -> tuple[NDArray, NDArray]:
    """The eigenvectors, as rows, and the eigenvalues of rows.T @ rows, without forming it."""
    values, vectors = np.linalg.eigh(rows @ rows.T)
    real = values > max(100 * floor, 1e-14 * values.max(initial=0))
    return (vectors[:, real] / np.sqrt(values[real])).T @ rows, values[real]
