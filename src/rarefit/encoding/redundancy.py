"""Terms that other terms already determine."""

from typing import Any

import numpy as np

# A term is redundant when earlier ones leave less than this share of its variance. Rounding in the
# Gram matrix is near 1e-15, and cells written to seven digits leave about 1e-14.
TOLERANCE = 1e-11


def find_redundant(matrix: Any) -> dict[int, list[int]]:
    """Each column that is a constant plus a combination of earlier columns -> those columns.

    A Cholesky factorisation that skips the dependent columns, so that of two copies the first stays.
    """
    gram = matrix.T @ matrix
    gram = gram if isinstance(gram, np.ndarray) else gram.toarray()
    sums = np.asarray(matrix.sum(axis=0)).ravel()
    floor = TOLERANCE * gram.diagonal()
    gram = gram - np.outer(sums, sums / matrix.shape[0])
    factor = np.zeros_like(gram)
    for j in range(len(gram)):
        remainder = gram[j, j:] - factor[:j, j] @ factor[:j, j:]
        if remainder[0] > floor[j]:
            factor[j, j:] = remainder / np.sqrt(remainder[0])
    kept, redundant = np.flatnonzero(factor.diagonal()), np.flatnonzero(factor.diagonal() == 0)
    if not len(redundant):
        return {}
    weights = np.linalg.solve(factor[np.ix_(kept, kept)], factor[np.ix_(kept, redundant)])
    return {int(j): kept[np.abs(w) > 1e-4].tolist() for j, w in zip(redundant, weights.T, strict=True)}
