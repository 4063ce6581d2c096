"""One sweep over a shard's blocks. The same code runs on a thread, a GPU or a Dask worker."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarefit.solver.backend import Backend, backward, forward, gram, pair_products
from rarefit.solver.blocks import Block
from rarefit.solver.objectives import Objective
from rarefit.solver.problems import Problems
from rarefit.solver.source import NARROW

_CELLS_AT_ONCE = 2**18


def survey(blocks: list[Block], shape: tuple[int, int], width: int, find_binary: bool) -> tuple[NDArray, ...]:
    """Weighted sums of the columns and their squares, whether a column holds more than 0 and 1, and
    the weight on each side of every (target, subset)."""
    sums, squares, other, sides = np.zeros(width), np.zeros(width), np.zeros(width), np.zeros((2, *shape))
    for block in blocks:
        xp, get, X = block.backend.xp, block.backend.get, block.quickest()
        weight, own = block.backend.put(block.weight), slice(X.shape[1])
        with np.errstate(invalid="ignore", over="ignore"):
            squared = X * X
            sums[own] += get(weight @ X)
            squares[own] += get(weight @ squared)
            if find_binary:
                squared -= X
                other[own] += get(weight @ abs(squared))
        touched = np.ix_(block.touched_targets, block.touched_subsets)
        for side, rows in zip(sides, (block.signs > 0, block.signs < 0), strict=True):
            side[touched] += get(xp.astype(rows, xp.float64) @ xp.astype(block.weights, xp.float64).T)
    return sums, squares, other, sides


def second_moments(blocks: list[Block], stride: int, probes: NDArray | None) -> tuple[Any, ...]:
    """Over every `stride`-th row: Xᵀ W X, or `probes` times it; then wᵀ X."""
    moments: Any = 0.0
    sums: Any = 0.0
    for block in blocks:
        put, get = block.backend.put, block.backend.get
        X, weight = block.features(stride), block.weight[::stride]
        if probes is None:
            moments += get(gram(X, put(np.sqrt(weight))))
        else:
            moments += get(backward(X, forward(X, put(probes)) * put(weight), X.shape[1]))
        sums += get(put(weight) @ X)
    return moments, sums


def evaluate(
    blocks: list[Block], objective: Objective, problems: Problems, coef: NDArray, with_gradient: bool
) -> tuple[NDArray, ...]:
    """Loss (problems,), summed curvature (problems, outputs) and gradient (like `coef`)."""
    loss, curvature = np.zeros(len(coef)), np.zeros(coef.shape[:2])
    gradient = np.zeros_like(coef) if with_gradient else np.zeros(0)
    for block, X, at, own, margins in _margins(blocks, problems, coef):
        block_loss, residuals, block_curvature = objective.sweep(margins, block, own)
        loss[at] += block_loss
        if with_gradient:
            curvature[at] += block_curvature.reshape(len(own), -1)
            gradient[at] += block.backend.get(backward(X, residuals, coef.shape[2])).reshape(
                len(own), *coef.shape[1:]
            )
    return loss, curvature, gradient


def hessians(
    blocks: list[Block], objective: Objective, problems: Problems, coef: NDArray, columns: NDArray | None
) -> tuple[NDArray]:
    """Xᵀ diag(c) X for each row c of each problem's `objective.curvatures`."""
    width = coef.shape[2] if columns is None else len(columns)
    first, second = np.triu_indices(width)
    n_pairs = max(1, coef.shape[1] * (coef.shape[1] - 1) // 2)
    packed = np.zeros((len(coef), n_pairs, len(first)))
    for block, X, at, own, margins in _margins(blocks, problems, coef):
        curvatures = objective.curvatures(margins, block, own)
        X = X if X.shape[1] == coef.shape[2] else block.features()
        grams = _packed_grams(
            X if columns is None else X[:, columns], curvatures, (first, second), block.backend
        )
        packed[at] += grams.reshape(len(own), n_pairs, -1)
    place = np.empty((width, width), dtype=np.intp)
    place[first, second] = place[second, first] = np.arange(len(first))
    return (packed.take(place, axis=2),)


def _packed_grams(X: Any, curvatures: Any, upper: tuple[NDArray, NDArray], backend: Backend) -> NDArray:
    if len(curvatures) * 4 < X.shape[1] or X.shape[1] > NARROW or sparse.issparse(X):
        return np.stack([backend.get(gram(X, root))[upper] for root in backend.xp.sqrt(curvatures)])
    # With many problems, the columns' products are made once and serve them all.
    height = max(64, _CELLS_AT_ONCE // len(upper[0]))
    strips = (slice(start, start + height) for start in range(0, len(X), height))
    return backend.get(sum(curvatures[:, rows] @ pair_products(X[rows].T, 0, backend).T for rows in strips))


def margins_of(blocks: list[Block], subset: int, coef: NDArray, read: Callable[[NDArray], Any]) -> list[Any]:
    """For each block, its rows that lie in `subset`, and read(their (rows, len(coef)) margins)."""
    found = []
    for block in blocks:
        if block.touched_subsets[subset]:
            put, get = block.backend.put, block.backend.get
            inside = get(block.weights[block.touched_subsets[:subset].sum()]) != 0
            found.append((block.rows[inside], read(get(block.features() @ put(coef).T)[inside])))
    return found


def _margins(blocks: list[Block], problems: Problems, coef: NDArray) -> Any:
    """Each block's margins, for the problems that touch it, so few at a time that they stay in cache."""
    for block in blocks:
        at, own = block.touched_by(problems)
        if not len(at):
            continue
        X = block.quickest()
        at_once = max(_CELLS_AT_ONCE // len(block.rows), min(coef.shape[2], 256)) // coef.shape[1] + 1
        for start in range(0, len(at), at_once):
            some = slice(start, start + at_once)
            where = some if len(at) == len(problems) else at[some]
            flat = block.backend.put(coef[where].reshape(-1, coef.shape[2]))
            yield block, X, where, own[some], forward(X, flat)
