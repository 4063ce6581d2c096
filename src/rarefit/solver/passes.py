"""The losses, and the passes over a shard's blocks that sum them, on a thread, a GPU or a Dask worker.

Margins are (problems * outputs, rows), with one output for a binary problem and one for each class
under softmax. Losses are weighted sums over rows. Each has a compiled twin in `kernels`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarefit.solver.backend import NARROW, Backend, backward, forward, gram, with_ones
from rarefit.solver.blocks import RowBlock
from rarefit.solver.problems import Problems

_CELLS_AT_ONCE = 2**18


@dataclass
class Objective:
    """The log loss of binary problems, which have one output, or of softmax."""

    n_outputs: int
    softmax: bool
    compiled: bool

    def sweep(
        self, margins: Any, intercepts: Any, block: RowBlock, problems: Problems, second: bool = False
    ) -> tuple[NDArray, Any]:
        """The loss, intercept's gradient and summed curvature, as (3, problems * outputs), and the residuals.

        With `second`, the residuals give way to each row's curvature, or under softmax to its risks.
        """
        if self.compiled:
            from rarefit.solver.kernels import sweep

            return sweep(self.softmax, margins, intercepts, block.signs, block.weights, problems, second)
        formula = _softmax if self.softmax else _logistic
        losses, residuals, curvatures, seconds = formula(margins + intercepts[:, None], block, problems)
        xp = block.backend.xp
        sums = xp.stack([xp.sum(values, axis=-1) for values in (losses, residuals, curvatures)])
        derivatives = xp.reshape(seconds if second else residuals, margins.shape)
        return block.backend.get(sums).reshape(3, -1), derivatives

    def assemble(self, grams: NDArray) -> NDArray:
        """Hessians, from the `hessians` pass."""
        if not self.softmax:
            return grams[:, 0]
        n, width, classes = len(grams), grams.shape[-1], np.arange(self.n_outputs)
        first, second = np.triu_indices(self.n_outputs, 1)
        tiles = np.zeros((n, self.n_outputs, self.n_outputs, width, width))
        tiles[:, first, second] = tiles[:, second, first] = -grams
        # Moving every class alike changes nothing, so each row of tiles sums to zero.
        tiles[:, classes, classes] = -tiles.sum(axis=2)
        return tiles.transpose(0, 1, 3, 2, 4).reshape(n, self.n_outputs * width, -1)


def _logistic(margins: Any, block: RowBlock, problems: Problems) -> tuple[Any, ...]:
    """weight · ln(1 + exp(-sign · margin)), and its derivatives."""
    xp, put = block.backend.xp, block.backend.put
    signs = xp.astype(block.signs[problems.target], margins.dtype)
    sides = xp.where(signs > 0, put(problems.w_pos)[:, None], put(problems.w_neg)[:, None])
    weights, against = block.weights[problems.subset] * sides * xp.abs(signs), -signs * margins
    odds = xp.exp(-xp.abs(margins))
    losses = weights * (xp.log1p(odds) + (against + xp.abs(against)) / 2)
    weights /= 1 + odds
    curvatures = weights * odds / (1 + odds)
    return losses, -signs * weights * xp.where(against > 0, 1.0, odds), curvatures, curvatures


def _softmax(margins: Any, block: RowBlock, problems: Problems) -> tuple[Any, ...]:
    """weight · (ln Σ_k exp(margin_k) - the true class's margin), and its derivatives."""
    xp = block.backend.xp
    weights, truth = block.weights[problems.subset][:, None], xp.astype(block.signs > 0, margins.dtype)
    shifted = xp.reshape(margins, (len(problems), -1, margins.shape[1]))
    shifted -= xp.max(shifted, axis=1, keepdims=True)
    risks = xp.exp(shifted)
    total = xp.sum(risks, axis=1, keepdims=True)
    risks /= total
    losses = weights * truth * (xp.log(total) - shifted)
    return losses, weights * (risks - truth), weights * risks * (1 - risks), risks


def survey(
    blocks: list[RowBlock], shape: tuple[int, int], width: int, find_binary: bool
) -> tuple[NDArray, ...]:
    """Weighted sums of the columns and their squares, a sum that is 0 for columns of only 0 and 1, and
    the weight on each side of every (target, subset)."""
    (sums, squares, other), sides = np.zeros((3, width)), np.zeros((2, *shape))
    for block in blocks:
        xp, get, X = block.backend.xp, block.backend.get, block.features()
        weight = block.backend.put(block.weight)
        # Squaring a few rows at a time keeps the squares in cache.
        height = max(_CELLS_AT_ONCE // 4 // max(width, 1), 8) if isinstance(X, np.ndarray) else X.shape[0]
        for start in range(0, X.shape[0], height):
            strip, own = X[start : start + height], weight[start : start + height]
            with np.errstate(invalid="ignore", over="ignore"):
                squared = strip.power(2) if sparse.issparse(strip) else strip * strip
                sums += get(own @ strip)
                squares += get(own @ squared)
                if find_binary:
                    squared -= strip
                    other += get(own @ abs(squared))
        touched = np.ix_(block.touched_targets, block.touched_subsets)
        for side, rows in zip(sides, (block.signs > 0, block.signs < 0), strict=True):
            totals = get(xp.astype(rows, xp.float64) @ xp.astype(block.weights, xp.float64).T)
            side[touched] += totals[:, block.subset_row[block.touched_subsets]]
    return sums, squares, other, sides


def second_moments(blocks: list[RowBlock], stride: int, probes: NDArray | None) -> tuple[Any, ...]:
    """Over every `stride`-th row: Xᵀ W X, or `probes` times it; then wᵀ X and Σ w."""
    moments: Any = 0.0
    sums, total = np.zeros(()), 0.0
    for block in blocks:
        put, get = block.backend.put, block.backend.get
        X, weight = block.features()[::stride], put(block.weight[::stride])
        product = gram(X, weight**0.5) if probes is None else backward(X, forward(X, put(probes)) * weight)
        moments += get(product)  # In place, since fresh memory for so large a matrix costs more than the sum.
        sums, total = sums + get(weight @ X), total + float(weight.sum())
    return moments, sums, total


def evaluate(
    blocks: list[RowBlock], objective: Objective, problems: Problems, coef: NDArray, with_gradient: bool
) -> tuple[NDArray, NDArray]:
    """The sweeps' sums, (3, problems, outputs), and the columns' gradient."""
    sums = np.zeros((3, *coef.shape[:2]))
    gradient = np.zeros_like(coef[..., :-1]) if with_gradient else np.zeros(0)
    for block, X, at, own, margins, intercepts in _margins(blocks, problems, coef):
        block_sums, residuals = objective.sweep(margins, intercepts, block, own)
        sums[:, at] += block_sums.reshape(3, len(own), -1)
        if with_gradient:
            gradient[at] += block.backend.get(backward(X, residuals)).reshape(len(own), coef.shape[1], -1)
    return sums, gradient


def hessians(
    blocks: list[RowBlock], objective: Objective, problems: Problems, coef: NDArray, columns: NDArray | None
) -> tuple[NDArray]:
    """Xᵀ diag(c) X for each problem's curvatures c: under softmax, weight · p_j · p_k for each pair."""
    width = coef.shape[2] if columns is None else len(columns) + 1
    first, second = np.triu_indices(coef.shape[1], 1)
    grams = np.zeros((len(coef), max(1, len(first)), width, width))
    for block, X, at, own, margins, intercepts in _margins(blocks, problems, coef):
        backend, xp = block.backend, block.backend.xp
        curvatures = objective.sweep(margins, intercepts, block, own, second=True)[1]
        if objective.softmax:
            risks = xp.reshape(curvatures, (len(own), -1, X.shape[0]))
            risks *= xp.sqrt(block.weights[own.subset])[:, None]
            curvatures = xp.reshape(risks[:, first] * risks[:, second], (-1, X.shape[0]))
        X = with_ones(X if columns is None else X[:, columns], backend)
        grams[at] += _grams(X, curvatures, backend).reshape(len(own), -1, width, width)
    return (grams,)


def _grams(X: Any, curvatures: Any, backend: Backend) -> NDArray:
    if len(curvatures) * 4 < X.shape[1] or X.shape[1] > NARROW or sparse.issparse(X):
        return np.stack([backend.get(gram(X, root)) for root in backend.xp.sqrt(curvatures)])
    # With many problems, the columns' products are made once and serve them all.
    first, second = np.triu_indices(X.shape[1])
    place, height = np.empty((X.shape[1],) * 2, dtype=np.intp), max(64, _CELLS_AT_ONCE // len(first))
    place[first, second] = place[second, first] = np.arange(len(first))
    strips = (slice(start, start + height) for start in range(0, len(X), height))
    packed = sum(curvatures[:, rows] @ (X.T[first, rows] * X.T[second, rows]).T for rows in strips)
    return backend.get(packed).take(place, axis=1)


def largest_margins(blocks: list[RowBlock], problems: Problems, coef: NDArray) -> NDArray:
    """Each problem's largest absolute margin, over the rows that it uses."""
    largest = np.zeros(len(coef))
    for block, _, at, own, margins, intercepts in _margins(blocks, problems, coef):
        get = block.backend.get
        used = get(block.weights[own.subset] != 0) & get(block.signs[own.target] != 0)
        sizes = get(abs(margins + intercepts[:, None])).reshape(len(own), coef.shape[1], -1)
        largest[at] = np.maximum(largest[at], (sizes * used[:, None]).max(axis=(1, 2)))
    return largest


def margins_of(
    blocks: list[RowBlock], subset: int, coef: NDArray, read: Callable[[NDArray], Any]
) -> list[Any]:
    """For each block, its rows that lie in `subset`, and read(their (rows, len(coef)) margins)."""
    found = []
    for block in blocks:
        if block.touched_subsets[subset]:
            put, get = block.backend.put, block.backend.get
            inside = get(block.weights[block.subset_row[subset]]) != 0
            margins = get(block.features() @ put(coef[:, :-1]).T)[inside] + coef[:, -1]
            found.append((block.rows[inside], read(margins)))
    return found


def _margins(blocks: list[RowBlock], problems: Problems, coef: NDArray) -> Iterator[tuple[Any, ...]]:
    """Each block's margins, for the problems that touch it, so few at a time that they stay in cache."""
    for block in blocks:
        at, own = block.touched_by(problems)
        if not len(at):
            continue
        X = block.features()
        at_once = max(_CELLS_AT_ONCE // len(block.rows), min(coef.shape[2], 256)) // coef.shape[1] + 1
        for start in range(0, len(at), at_once):
            some = slice(start, start + at_once)
            where = some if len(at) == len(problems) else at[some]
            flat = block.backend.put(coef[where].reshape(-1, coef.shape[2]))
            yield block, X, where, own[some], forward(X, flat[:, :-1]), flat[:, -1]
