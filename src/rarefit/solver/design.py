"""The design: all that a solver sees of the data.

Coefficients are (problems, outputs, width), for scaled columns and then the intercept. Dense,
sparse, memory-mapped, torch and Dask data differ only in their blocks and shards.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit.notes import RarefitError
from rarefit.solver import passes
from rarefit.solver.backend import Backend
from rarefit.solver.objectives import Logistic, Objective, Softmax
from rarefit.solver.preconditioners import Preconditioner, choose_preconditioner
from rarefit.solver.problems import Problems, Targets, balancing_weights
from rarefit.solver.shards import Shards, open_shards
from rarefit.solver.source import choose_shift

_CELLS_WORTH_COMPILING = 2 * 10**4


@contextmanager
def open_design(
    parts: Sequence[Any], targets: Targets, standardize: bool = False, device: str = "auto"
) -> Iterator["Design"]:
    """The design of matrices that stand side by side. `standardize` scales the columns that are not 0/1."""
    parts = [part for part in parts if part.shape[1]] or list(parts)
    backend = Backend.choose(parts, device)
    shift = choose_shift(parts, targets, backend)
    with open_shards(parts, shift, backend, targets) as shards:
        entries = sum(part.size for part in parts)
        yield Design(shards, targets, backend, shift, standardize, entries)


class Design:
    def __init__(
        self,
        shards: Shards,
        targets: Targets,
        backend: Backend,
        shift: NDArray,
        standardize: bool,
        entries: int,
    ) -> None:
        self._shards, self._shift = shards, shift
        self.targets, self.dtype, self.entries = targets, backend.dtype, entries
        self.n_rows, self.width = len(targets.cell), len(shift) + 1
        shape = (len(targets.signs), len(targets.subsets))
        self.n_targets = 1 if targets.softmax else shape[0]
        compiled = backend.device is None and self.n_rows * shape[0] * shape[1] >= _CELLS_WORTH_COMPILING
        self.objective: Objective = Softmax(shape[0], compiled) if targets.softmax else Logistic(compiled)
        self.size = self.width * self.objective.n_outputs

        sums, squares, other, self._sides = self._sum(passes.survey, shape, self.width, standardize)
        if not np.isfinite(squares).all():
            column = np.isfinite(squares).argmin()
            raise RarefitError(f"Input X contains NaN, infinity or a value too large, in column {column}.")
        weights = np.ones(self.n_rows) if targets.weight is None else targets.weight[targets.used()]
        # A weight above 1 stands for repeated rows; smaller ones only rescale the loss.
        self.total_weight, self.row_weight = weights.sum(), min(1.0, weights.mean())

        mean, squares = sums[:-1] / self.total_weight, squares[:-1] / self.total_weight
        variance = squares - mean**2
        varies = variance > 8 * np.finfo(self.dtype).eps * squares
        scaled = standardize & varies & ((other[:-1] > 0) | (shift != 0))
        # A constant column gets a factor of 0, and so a coefficient of exactly 0.
        factor = varies / np.sqrt(np.where(scaled, variance, 1))
        self._factor, self.mean, self.variance = np.append(factor, 1), mean * factor, variance * factor**2

    @cached_property
    def preconditioner(self) -> Preconditioner:
        n_fits = self.n_targets * self.objective.n_outputs * len(self.targets.subsets)
        return choose_preconditioner(
            self._covariance, self.variance, self.n_rows, self.entries, n_fits, self.dtype
        )

    def evaluate(self, problems: Problems, theta: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Each problem's summed loss, its summed curvature by output, and its gradient."""
        loss, curvature, gradient = self._sum(
            passes.evaluate, self.objective, problems, self._raw(theta), True
        )
        return loss, curvature, gradient * self._factor

    def loss(self, problems: Problems, theta: NDArray) -> NDArray:
        return self._sum(passes.evaluate, self.objective, problems, self._raw(theta), False)[0]

    def hessians(self, problems: Problems, theta: NDArray, columns: NDArray | None = None) -> NDArray:
        """The losses' Hessians, (problems, size, size), or only their entries for some `columns`."""
        factor = self._factor if columns is None else self._factor[columns]
        grams = self._sum(passes.hessians, self.objective, problems, self._raw(theta), columns)[0]
        return self.objective.assemble(grams * np.outer(factor, factor))

    def margins(self, subset: int, theta: NDArray, read: Callable[[NDArray], Any] = np.asarray) -> list[Any]:
        """For each block, the rows of `subset` and read(their (rows, problems * outputs) margins)."""
        coef = self._raw(theta).reshape(-1, self.width)
        return [block for shard in self._shards.map(passes.margins_of, subset, coef, read) for block in shard]

    def in_data_units(self, theta: NDArray) -> tuple[NDArray, NDArray]:
        """One fit's coefficients and intercepts, for the columns as they were given."""
        flat = (theta * self._factor).reshape(-1, self.width)
        intercept = flat[:, -1] - flat[:, :-1] @ self._shift
        return flat[:, :-1], intercept - intercept.mean() * self.targets.softmax

    def sides(self, problems: Problems) -> NDArray:
        """Each problem's total weight on its positives and negatives, or on each class."""
        if self.targets.softmax:
            return self._sides[0][:, problems.subset].T
        return (self._sides[:, problems.target, problems.subset] * [problems.w_pos, problems.w_neg]).T

    def balanced(self, problems: Problems) -> Problems:
        """Unweighted binary problems, with both sides given the same weight."""
        return Problems(problems.target, problems.subset, *balancing_weights(self.sides(problems)).T)

    def _covariance(self, stride: int, probes: NDArray | None) -> NDArray:
        """The scaled columns' covariance over every `stride`-th row, or `probes` times it."""
        factor = self._factor[:-1]
        padded = None if probes is None else np.pad(probes * factor, ((0, 0), (0, 1))).astype(self.dtype)
        moments, sums = self._sum(passes.second_moments, stride, padded)
        mean = sums[:-1] / sums[-1] * factor
        if probes is None:
            return moments[:-1, :-1] * np.outer(factor / sums[-1], factor) - np.outer(mean, mean)
        return moments[:, :-1] * (factor / sums[-1]) - np.outer(probes @ mean, mean)

    def _raw(self, theta: NDArray) -> NDArray:
        return (theta * self._factor).astype(self.dtype, copy=False)

    def _sum(self, job: Callable[..., Any], *args: Any) -> list[NDArray]:
        return [reduce(np.add, terms) for terms in zip(*self._shards.map(job, *args), strict=True)]
