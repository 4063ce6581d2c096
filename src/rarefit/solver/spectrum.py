"""The columns' covariance, as the preconditioner that all problems share.

A problem's Hessian is roughly its summed curvature times the covariance, plus its penalty. One
eigendecomposition inverts that for every problem and penalty. Wide data keeps only the leading
directions and a variance for each column, so no columns-by-columns matrix is made.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_NARROW = 200
_WIDEST_EXACT = 2048
_LEADING = 96


@dataclass(frozen=True)
class Spectrum:
    directions: NDArray  # (rank, columns), orthonormal
    variances: NDArray  # (rank,)
    remainder: NDArray | None  # (columns,): the variance outside the directions, unless they span all

    def solve(self, vectors: NDArray, curvature: NDArray, l2: NDArray) -> NDArray:
        """Each row of `vectors` times the inverse of curvature · covariance + l2; both are (rows, 1)."""
        along = vectors @ self.directions.T
        solved = along / (curvature * self.variances + l2)
        if self.remainder is None:
            return solved @ self.directions
        across = (vectors - along @ self.directions) / (curvature * self.remainder + l2)
        return across + (solved - across @ self.directions.T) @ self.directions

    def matrix(self) -> NDArray:
        covariance = (self.directions.T * self.variances) @ self.directions
        if self.remainder is not None:
            covariance += np.diag(self.remainder * (1 - (self.directions**2).sum(axis=0)))
        return covariance


def estimate_spectrum(
    covariance: Callable[[int, NDArray | None], NDArray],
    variance: NDArray,
    n_rows: int,
    entries: int,
    n_fits: int,
    dtype: np.dtype,
) -> Spectrum:
    """`covariance(stride, probes)` samples the rows: a preconditioner need only be near."""
    width = len(variance)
    floor = 10 * np.finfo(dtype).eps * (variance.max(initial=0) or 1)
    worth_it = width <= min(_WIDEST_EXACT, n_rows) and entries * n_fits >= 1500 * width**2
    if width <= _NARROW or worth_it:
        sampled = covariance(max(1, n_rows // max(16 * width, 8000)), None)
        # A rare level may be missing from the sample, but its variance is known.
        sampled[np.diag_indices(width)] += np.maximum(variance / 2 - sampled.diagonal(), 0)
        variances, directions = np.linalg.eigh(sampled)
        return Spectrum(directions.T.astype(dtype), np.maximum(variances, floor).astype(dtype), None)

    rank = int(np.clip(entries // width // 4, 4, _LEADING))
    stride = max(1, entries // width // 2000)
    probes = covariance(stride, np.random.default_rng(0).standard_normal((rank, width)))
    basis = np.linalg.qr(probes.T)[0].T
    image = covariance(stride, basis)
    # Nyström's approximation, image.T @ inverse(basis @ image.T) @ image, and then its eigenvectors.
    values, vectors = np.linalg.eigh(basis @ image.T)
    root = (vectors / np.sqrt(np.maximum(values, floor))).T @ image
    variances, vectors = np.linalg.eigh(root @ root.T)
    real = variances > 100 * floor
    directions = (vectors[:, real] / np.sqrt(variances[real])).T @ root
    outside = np.maximum(1 - (directions**2).sum(axis=0), 1e-3)
    remainder = np.maximum(variance - (root**2).sum(axis=0), 0.02 * variance * outside) / outside
    return Spectrum(
        directions.astype(dtype), variances[real].astype(dtype), (remainder + floor).astype(dtype)
    )
