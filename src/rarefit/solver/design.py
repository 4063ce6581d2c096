"""The design: all that a solver sees of the data.

Coefficients are (problems, outputs, width), for scaled columns and then the intercept. Dense,
sparse, memory-mapped, torch and Dask data differ only in their blocks and shards.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from rarefit.notes import RarefitError
from rarefit.solver import passes
from rarefit.solver.backend import Backend, all_sparse, dense, gram, is_dask
from rarefit.solver.blocks import Matrices, choose_shift
from rarefit.solver.preconditioners import ALWAYS_FACTORED, Factored, LowRank, choose_preconditioner
from rarefit.solver.problems import Problems, Targets, balancing_weights
from rarefit.solver.shards import Threads, make_shards, memory_budget

LARGEST_HESSIAN = 1400  # coefficients of one problem
_CELLS_WORTH_COMPILING = 2 * 10**4


@contextmanager
def open_design(
    parts: Sequence[Any], targets: Targets, standardize: bool = False, device: str = "auto"
) -> Iterator["Design"]:
    """The design of matrices that stand side by side. `standardize` scales the columns that are not 0/1."""
    parts = [part for part in parts if part.shape[1]] or list(parts)
    backend = Backend.choose(parts, device)
    with Threads.open() as threads, backend.without_autocast():
        source = Matrices(parts, choose_shift(_sample(parts, targets, 15)), backend)
        yield Design(source, targets, threads, standardize)


class Design:
    def __init__(self, source: Matrices, targets: Targets, threads: Threads, standardize: bool) -> None:
        self._source, self.threads = source, threads
        self._shards = make_shards(source, targets, threads)
        self.targets, self.dtype = targets, source.backend.dtype
        self.n_rows, self.width = len(targets.cell), len(source.shift) + 1
        self.entries, self.is_sparse = sum(part.size for part in source.parts), all_sparse(source.parts)
        shape = (len(targets.signs), len(targets.subsets))
        self.n_targets, n_outputs = (1, shape[0]) if targets.softmax else (shape[0], 1)
        large = self.n_rows * shape[0] * shape[1] >= _CELLS_WORTH_COMPILING
        self.objective = passes.Objective(n_outputs, targets.softmax, large and not source.backend.device)
        self.size, self._n_fits = self.width * n_outputs, shape[0] * shape[1]
        self.hessian_cost = self._hessian_cost()

        sums, squares, other, self._sides = self._sum(passes.survey, shape, self.width - 1, standardize)
        if not np.isfinite(squares).all():
            column = np.isfinite(squares).argmin()
            raise RarefitError(f"Input X contains NaN, infinity or a value too large, in column {column}.")
        weights = np.ones(self.n_rows) if targets.weight is None else targets.weight[targets.used()]
        # A weight above 1 stands for repeated rows; smaller ones only rescale the loss.
        self.total_weight, self.row_weight = weights.sum(), min(1.0, weights.mean())

        mean, squares = sums / self.total_weight, squares / self.total_weight
        variance = squares - mean**2
        varies = variance > 8 * np.finfo(self.dtype).eps * squares
        scaled = standardize & varies & ((other > 0) | (source.shift != 0))
        # A constant column gets a factor of 0, and so a coefficient of exactly 0.
        factor = varies / np.sqrt(np.where(scaled, variance, 1))
        self._factor, self.mean, self.variance = np.append(factor, 1), mean * factor, variance * factor**2

    def use_float64(self) -> None:
        """For data on which float32 turns out not to be enough."""
        self.dtype = np.dtype(np.float64)
        self._source = replace(self._source, backend=replace(self._source.backend, dtype=self.dtype))
        self._shards = make_shards(self._source, self.targets, self.threads)
        vars(self).pop("preconditioner", None)

    @cached_property
    def preconditioner(self) -> Factored | LowRank:
        return choose_preconditioner(
            self._covariance, self.variance, self.n_rows, self.entries, self._n_fits, self.dtype
        )

    @cached_property
    def nearly_singular(self) -> bool:
        """Whether a column all but repeats others. It is asked only of narrow data."""
        own = self.preconditioner if self.width <= ALWAYS_FACTORED else None
        return isinstance(own, Factored) and own.least_unexplained() < 1e-3

    def precondition(self, vectors: NDArray, point: Any) -> NDArray:
        """As `Losses` describes it. The Hessian is taken to be the summed curvature times the covariance."""
        flat, mean = vectors.reshape(-1, self.width).astype(self.dtype), self.mean.astype(self.dtype)
        curvature = np.repeat(point.curvature, vectors.shape[1], axis=0).ravel()
        l2 = np.repeat(point.l2[:, 0], len(flat) // len(vectors))
        # Centring makes the intercept independent of the columns.
        flat[:, :-1] = self.preconditioner.solve(flat[:, :-1] - flat[:, -1:] * mean, curvature, l2)
        flat[:, -1] = flat[:, -1] / curvature - flat[:, :-1] @ mean
        return flat.reshape(vectors.shape)

    def _hessian_cost(self) -> float:
        """In passes, from rough counts of multiplications. It depends on no label, so that no problem's
        steps depend on another's."""
        if self.size > LARGEST_HESSIAN:
            return np.inf
        overhead, n_outputs = 5e6, self.objective.n_outputs
        n_problems = self.n_targets * (len(self.targets.subsets) // 2 + 1)
        one_pass = self.n_rows * (4 * self.width + n_problems * n_outputs * (self.width + 24))
        hessians = n_problems * (0.3 * self.n_rows * self.size**2 / min(n_outputs, 2) + self.size**3)
        hessians += self.n_rows * self.width * min(30 * n_problems, 6 * self.width)  # weighting the rows
        # After many passes only a few slow problems are left, and a pass costs each of them far more.
        return min(1 + (2 * overhead + hessians) / (overhead + one_pass), 64)

    def evaluate(self, problems: Problems, theta: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Each problem's summed loss, its summed curvature by output, and its gradient."""
        sums, gradient = self._sum(passes.evaluate, self.objective, problems, self._raw(theta), True)
        return sums[0].sum(axis=1), sums[2], np.dstack([gradient, sums[1]]) * self._factor

    def loss(self, problems: Problems, theta: NDArray) -> NDArray:
        return self._sum(passes.evaluate, self.objective, problems, self._raw(theta), False)[0][0].sum(axis=1)

    def hessians(self, problems: Problems, theta: NDArray, columns: NDArray | None = None) -> NDArray:
        """The losses' Hessians, (problems, size, size), or their entries for `columns` and the intercept."""
        factor = self._factor if columns is None else self._factor[np.append(columns, -1)]
        grams = self._sum(passes.hessians, self.objective, problems, self._raw(theta), columns)[0]
        return self.objective.assemble(grams * np.outer(factor, factor))

    def largest_margins(self, problems: Problems, theta: NDArray) -> NDArray:
        return np.max(self._shards.map(passes.largest_margins, problems, self._raw(theta)), axis=0)

    def margins(self, subset: int, theta: NDArray, read: Callable[[NDArray], Any] = np.asarray) -> list[Any]:
        """For each block, the rows of `subset` and read(their (rows, problems * outputs) margins)."""
        coef = self._raw(theta).reshape(-1, self.width)
        return [block for shard in self._shards.map(passes.margins_of, subset, coef, read) for block in shard]

    def in_data_units(self, theta: NDArray) -> tuple[NDArray, NDArray]:
        """One fit's coefficients and intercepts, for the columns as they were given."""
        flat = (theta * self._factor).reshape(-1, self.width)
        intercept = flat[:, -1] - flat[:, :-1] @ self._source.shift
        return flat[:, :-1], intercept - intercept.mean() * self.targets.softmax

    def sides(self, problems: Problems) -> NDArray:
        """Each problem's total weight on its positives and negatives, or on each class."""
        if self.targets.softmax:
            return self._sides[0][:, problems.subset].T
        return (self._sides[:, problems.target, problems.subset] * [problems.w_pos, problems.w_neg]).T

    def balanced(self, problems: Problems) -> Problems:
        """Unweighted binary problems, with both sides given the same weight."""
        return Problems(problems.target, problems.subset, *balancing_weights(self.sides(problems)).T)

    @cached_property
    def bulk_variance(self) -> NDArray:
        """Each column's variance as its typical rows show it, whatever its outliers. 0 if few rows vary."""
        sample = _sample(self._source.parts, self.targets, int(np.clip(2e6 / self.width, 32, 200)))
        sample = np.sort(sample, axis=0)
        squares = np.sort((sample - sample[len(sample) // 2]) ** 2, axis=0)
        n_varying = np.count_nonzero(squares, axis=0)
        # Three quarters of normal values lie within √1.3 standard deviations.
        typical = squares[-1 - n_varying // 4, np.arange(self.width - 1)] / 1.3
        return typical * n_varying / len(sample) * self._factor[:-1] ** 2

    @cached_property
    def sparse_columns(self) -> sparse.csc_array:
        """Sparse data's scaled columns, over the rows in use."""
        columns = self._source.read(self.targets.used()).tocsc().astype(float, copy=False)
        columns.data *= np.repeat(self._factor[:-1], np.diff(columns.indptr))
        return columns

    def row_space(self) -> "tuple[Design, Callable[[NDArray], NDArray]] | None":
        """A design with no more columns than rows, and the function that turns its coefficients into these.

        A ridge solution is a combination of the rows, so any features with the same inner products give the
        same fit. None where those products would take long, or round the typical column away.
        """
        used, parts = self.targets.used(), self._source.parts
        local = not (self.is_sparse or any(map(is_dask, parts)) or self._source.backend.device)
        small = 2 * len(used) <= self.width and len(used) <= 500 + 400 * np.sqrt(self._n_fits)
        precise = 0 < self.variance.sum() < 1e8 * np.median(self.variance)
        if not (local and small and precise and self.entries * self.dtype.itemsize <= memory_budget()):
            return None
        X, factor = self._source.read(used), self._factor[:-1]
        strips = [slice(start, start + 1024) for start in range(0, len(factor), 1024)]
        shares = [strips[k :: self.threads.count] for k in range(self.threads.count)]
        products = sum(self.threads.each(lambda own: sum(gram(X[:, s].T, factor[s]) for s in own), shares))
        triangle, order, rank, _ = linalg.lapack.dpstrf(products, lower=True)
        triangle, order = np.tril(triangle[:, :rank]), order - 1
        features = np.zeros((self.n_rows, rank))
        features[used[order]] = triangle

        def to_columns(theta: NDArray) -> NDArray:
            flat, dual = theta.reshape(-1, rank + 1), np.zeros((theta[..., 0].size, len(used)))
            dual[:, order[:rank]] = linalg.solve_triangular(triangle[:rank].T, flat[:, :-1].T).T
            coef = np.hstack([dual @ X[:, strip] for strip in strips]) * factor
            return np.column_stack([coef, flat[:, -1]]).reshape(*theta.shape[:-1], self.width)

        source = Matrices([features], np.zeros(rank), Backend(features.dtype))
        return Design(source, self.targets, self.threads, standardize=False), to_columns

    def _covariance(self, stride: int, probes: NDArray | None) -> NDArray:
        """The scaled columns' covariance over every `stride`-th row, or `probes` times it."""
        factor = self._factor[:-1]
        scaled_probes = None if probes is None else (probes * factor).astype(self.dtype)
        moments, sums, total = self._sum(passes.second_moments, stride, scaled_probes)
        mean = sums / total * factor
        covariance = moments * (factor / total)
        if probes is None:
            covariance *= factor[:, None]
        covariance -= np.outer(mean if probes is None else probes @ mean, mean)
        return covariance

    def _raw(self, theta: NDArray) -> NDArray:
        return (theta * self._factor).astype(self.dtype, copy=False)

    def _sum(self, job: Callable[..., Any], *args: Any) -> list[NDArray]:
        return [reduce(np.add, terms) for terms in zip(*self._shards.map(job, *args), strict=True)]


def _sample(parts: list[Any], targets: Targets, n_rows: int) -> NDArray:
    """Up to `n_rows` evenly spaced rows."""
    used = targets.used()
    rows = used[:: -(-len(used) // n_rows)]
    return np.concatenate([np.asarray(dense(part[rows])) for part in parts], axis=1, dtype=float)
