"""Step rules: from what is known at a point, each proposes the next point to try.

A rule keeps one slot of memory for each problem in a batch, which lasts along the penalty path.
Points are flat: (problems, outputs * width).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rarefit.losses import log_softmax, sigmoid
from rarefit.solver.design import LARGEST_HESSIAN, Design
from rarefit.solver.problems import Problems
from rarefit.solver.shards import memory_budget

_HISTORY = 8
_SMALL = 100  # coefficients; up to here every problem has room for a Hessian of its own
_FEWEST_ENTERING = 32


class Losses(Protocol):
    """All that `Descent` and `QuasiNewton` ask of a design. `theta` is (problems, outputs, width), with
    the intercept last; several outputs mean softmax."""

    dtype: np.dtype  # of the losses
    hessian_cost: float  # in calls of `evaluate`; if infinite, the last two methods are never called

    @property
    def size(self) -> int:
        """outputs * width."""

    def sides(self, problems: Problems) -> NDArray:
        """(problems, classes): the total weight of each class."""

    def evaluate(self, problems: Problems, theta: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The summed loss (problems,), summed curvature (problems, outputs) and gradient (like `theta`)."""

    def precondition(self, vectors: NDArray, point: "Point") -> NDArray:
        """(problems, any number, size) vectors times a cheap inverse of each Hessian + diag(l2)."""

    def hessians(self, problems: Problems, theta: NDArray) -> NDArray:
        """(problems, size, size), exact."""

    def largest_margins(self, problems: Problems, theta: NDArray) -> NDArray:
        """(problems,): the largest absolute margin of a row that the problem uses."""


@dataclass(frozen=True)
class Point:
    """Some problems' state. `gradient` is the loss's alone; `l1` and `l2` are 0 for intercepts."""

    slots: NDArray
    theta: NDArray
    gradient: NDArray
    curvature: NDArray  # (problems, outputs)
    l1: NDArray
    l2: NDArray

    @property
    def slope(self) -> NDArray:
        """The gradient of the objective's smooth part."""
        return self.gradient + self.l2 * self.theta

    @property
    def subgradient(self) -> NDArray:
        """The objective's shortest subgradient, which is 0 at the minimum."""
        if not self.l1.any():
            return self.slope
        return self.slope + np.where(
            self.theta == 0, np.clip(-self.gradient, -self.l1, self.l1), self.l1 * np.sign(self.theta)
        )


class QuasiNewton:
    """L-BFGS over the design's preconditioner, or over a problem's own Hessian once it has one."""

    def __init__(self, design: Losses, problems: Problems) -> None:
        n_slots, size = len(problems), design.size
        self._design = design
        # A long history is bound by memory speed, and only steers: single precision will do.
        dtype = design.dtype if size <= 4 * _SMALL else np.float32
        self._steps, self._changes = np.zeros((2, n_slots, _HISTORY, size), dtype=dtype)
        self._order = np.zeros((n_slots, _HISTORY), dtype=np.intp)  # higher for newer steps
        self._l2 = np.zeros((n_slots, size))
        self._hessians, self._inverses = np.empty((2, 0, size, size))
        self._place = np.full(n_slots, -1)  # among the Hessians
        self._stale = np.zeros(n_slots, dtype=bool)

    @staticmethod
    def slot_bytes(size: int) -> int:
        return 8 * size * (5 * _HISTORY + (2 * size if size <= _SMALL else 0))

    def propose(self, point: Point) -> NDArray:
        """The minimum of the rule's model of each objective."""
        self._adopt_penalty(point)
        return point.theta - self._inverse_times(point.slope, point)

    def learn(self, slots: NDArray, step: NDArray, change: NDArray) -> None:
        """Remember that `step` changed the loss's gradient by `change`."""
        change = change + self._l2[slots] * step
        convex = np.vecdot(step, change) > 0
        slots, step, change = slots[convex], step[convex], change[convex]
        oldest, length = self._order[slots].argmin(axis=1), np.sqrt(np.vecdot(step, change))[:, None]
        self._steps[slots, oldest], self._changes[slots, oldest] = step / length, change / length
        self._order[slots, oldest] = self._order[slots].max(axis=1) + 1

    def refresh(self, slots: NDArray, hessians: Callable[[NDArray], NDArray]) -> None:
        """Start again from the losses' exact `hessians(slots)`, as far as there is room for them."""
        size, taken = self._design.size, self._place.max() + 1
        if not taken:
            room = len(self._place) if size <= _SMALL else memory_budget() // (48 * size**2)
            self._hessians, self._inverses = np.empty((2, min(room, len(self._place)), size, size))
        new = slots[self._place[slots] < 0][: len(self._hessians) - taken]
        self._place[new] = taken + np.arange(len(new))
        for some in in_groups(slots[self._place[slots] >= 0], size):
            self._hessians[self._place[some]], self._stale[some] = hessians(some), True
            self._steps[some] = self._changes[some] = self._order[some] = 0

    def _adopt_penalty(self, point: Point) -> None:
        moved = (point.l2 != self._l2[point.slots]).any(axis=1)
        if moved.any():
            slots = point.slots[moved]
            rise = (point.l2[moved] - self._l2[slots]).astype(self._steps.dtype)
            self._changes[slots] += rise[:, None] * self._steps[slots]
            self._l2[slots], self._stale[slots] = point.l2[moved], self._place[slots] >= 0
        for some in in_groups(point.slots[self._stale[point.slots]], self._design.size):
            places, self._stale[some] = self._place[some], False
            matrices = with_ridge(self._hessians[places], self._l2[some], self._design.dtype)
            self._inverses[places] = np.linalg.inv(matrices)

    def _inverse_times(self, slope: NDArray, point: Point) -> NDArray:
        """The two-loop recursion as matrix products (Byrd, Nocedal and Schnabel 1994)."""
        slots = slice(None) if len(point.slots) == len(self._order) else point.slots
        steps, changes, order = self._steps[slots], self._changes[slots], self._order[slots]
        overlap = (steps @ changes.mT).astype(float)
        curvature = overlap.diagonal(axis1=1, axis2=2)
        usable = curvature > 1e-6
        reciprocal = usable / np.where(usable, curvature, 1)
        overlap = overlap * reciprocal[:, :, None] * (order[:, :, None] < order[:, None])
        inverse = (_unit_triangular_inverse(overlap) * reciprocal[:, None]).astype(steps.dtype)

        vector = slope.astype(steps.dtype)[:, :, None]
        alpha = inverse @ (steps @ vector)
        newest = (np.arange(len(order)), order.argmax(axis=1))
        pair = np.stack([(vector - changes.mT @ alpha)[:, :, 0], changes[newest]], axis=1)
        solved = self._precondition(pair, point)
        # Near separation the preconditioner is off by a factor, which the newest step has measured.
        modelled = np.vecdot(pair[:, 1], solved[:, 1])
        factor = np.divide(
            curvature[newest], modelled, out=np.ones(len(order)), where=usable[newest] & (modelled > 0)
        )
        vector = (solved[:, 0] * np.sqrt(factor)[:, None]).astype(steps.dtype)[:, :, None]
        beta = inverse.mT @ (curvature.astype(steps.dtype)[:, :, None] * alpha - changes @ vector)
        return (vector + steps.mT @ beta)[:, :, 0]

    def _precondition(self, vectors: NDArray, point: Point) -> NDArray:
        places = self._place[point.slots]
        if (exact := places >= 0).all():
            return vectors @ self._inverses[places]
        solved = self._design.precondition(vectors, point)
        if exact.any():
            solved[exact] = vectors[exact] @ self._inverses[places[exact]]
        return solved


def _unit_triangular_inverse(strict: NDArray) -> NDArray:
    """The inverse of I + N, where N is strictly triangular in some order, is (I - N)(I + N²)(I + N⁴)...

    For thousands of small matrices this is several times as fast as LAPACK.
    """
    inverse = np.eye(strict.shape[-1]) - strict
    for _ in range((strict.shape[-1] - 1).bit_length() - 1):
        strict = strict @ strict
        inverse += inverse @ strict
    return inverse


class Proximal:
    """For l1 penalties: coordinate descent on a quadratic model, which gives exact zeros.

    The model is a dense BFGS matrix, started from the shared covariance. On data too wide for that, it is
    exact, over a working set of columns. The methods are those of `QuasiNewton`.
    """

    def __init__(self, design: Design, problems: Problems) -> None:
        from rarefit.solver import kernels

        self._design, self._problems, self._kernels = design, problems, kernels
        # A dense model is also too large if it has more entries than the data.
        self._wide = design.size > LARGEST_HESSIAN or design.width > max(300, np.sqrt(design.entries / 2))
        self._hessians = np.zeros((0 if self._wide else len(problems), design.size, design.size))
        self._started = np.zeros(len(problems), dtype=bool)

    @staticmethod
    def slot_bytes(size: int) -> int:
        return 8 * size * (16 + (size if size <= LARGEST_HESSIAN else 0))

    def propose(self, point: Point) -> NDArray:
        target, subgradient = point.theta.copy(), point.subgradient
        model = (point.slope, target, point.l1, point.l2)
        if not self._wide:
            self._start(point)
            return self._minimum(self._hessians, point.slots, model)
        width, problems = self._design.width, self._problems[point.slots]
        for k, theta in enumerate(point.theta.reshape(len(target), 1, -1, width)):
            problem, violation = problems[k : k + 1], np.abs(subgradient[k]).reshape(-1, width)
            if self._design.is_sparse:
                self._descend_sparse(problem, violation, [row[k].reshape(-1, width) for row in model])
                continue
            columns = np.sort(_working_set(theta[0], violation)[: 2 * LARGEST_HESSIAN // len(violation)])
            own = (np.arange(0, theta.size, width)[:, None] + np.append(columns, width - 1)).ravel()
            hessian = with_ridge(self._design.hessians(problem, theta, columns), 0, self._design.dtype)
            target[k, own] = self._minimum(
                hessian, np.zeros(1, int), tuple(row[None, k, own] for row in model)
            )
        return target

    def learn(self, slots: NDArray, step: NDArray, change: NDArray) -> None:
        if not self._wide:
            self._kernels.update_hessians(self._hessians, slots, step, change)

    def refresh(self, slots: NDArray, hessians: Callable[[NDArray], NDArray]) -> None:
        for some in in_groups(slots, self._design.size):
            self._hessians[some] = with_ridge(hessians(some), 0, self._design.dtype)

    def _start(self, point: Point) -> None:
        new = ~self._started[point.slots]
        if new.any():
            mean = np.append(self._design.mean, 1)
            moments = np.pad(self._design.preconditioner.matrix, (0, 1)) + np.outer(mean, mean)
            for slot, curvature in zip(point.slots[new], point.curvature[new], strict=True):
                self._hessians[slot], self._started[slot] = np.kron(np.diag(curvature), moments), True

    def _descend_sparse(self, problem: Problems, violation: NDArray, model: list[NDArray]) -> None:
        """Works on the columns themselves, which are far smaller than their Hessian, one class at a time."""
        X, theta, targets = self._design.sparse_columns, model[1], self._design.targets
        # With unsigned indices, compiled code skips the check for negative ones.
        arrays = (X.data, *(index.view(f"u{index.itemsize}") for index in (X.indices, X.indptr)))
        margins, weight = X @ theta[:, :-1].T + theta[:, -1], targets.of_problem(problem)[1][targets.used()]
        risks, moved = (
            np.exp(log_softmax(margins)) if targets.softmax else sigmoid(margins),
            np.zeros(len(weight)),
        )
        for k, risk in enumerate(risks.T):
            columns, before = np.sort(_working_set(theta[[k]], violation[[k]])), theta[k].copy()
            rows = weight * risk * (1 - risk), -weight * risk * moved
            self._kernels.descend_sparse(arrays, columns, *rows, tuple(row[k] for row in model))
            if targets.softmax:
                moved += risk * (X @ (theta[k] - before)[:-1] + (theta[k] - before)[-1])

    def _minimum(self, hessians: NDArray, slots: NDArray, models: tuple[NDArray, ...]) -> NDArray:
        """Coordinate descent is slow between correlated columns, so Newton steps finish its work there.
        Without a penalty, one such step is exact."""
        unsolved = np.ones(len(slots), dtype=bool)
        for _ in range(20):
            self._kernels.descend_coordinates(hessians, slots, models, unsolved)
            for k in np.flatnonzero(unsolved | (models[2][:, 0] == 0)):
                unsolved[k] = _newton_step(
                    hessians[slots[k]], tuple(row[k] for row in models), self._design.dtype
                )
            if not unsolved.any():
                break
        return models[1]


def _newton_step(hessian: NDArray, model: tuple[NDArray, ...], dtype: np.dtype) -> bool:
    """Moves the nonzero coefficients, in place. Returns whether one reached 0, which ends the step early."""
    slope, theta, l1, l2 = model
    free = np.flatnonzero((theta != 0) | (l1 == 0))
    matrix = with_ridge(hessian[np.ix_(free, free)], l2[free], dtype)
    step = -np.linalg.solve(matrix, (slope + l1 * np.sign(theta))[free])
    crossing = (l1[free] > 0) & (theta[free] * (theta[free] + step) < 0)
    if crossing.any():
        share = np.divide(-theta[free], step, out=np.ones(len(free)), where=crossing)
        step *= share.min()
        step[share.argmin()] = -theta[free[share.argmin()]]
    theta[free] += step
    slope += step @ hessian[free]
    slope[free] += step * l2[free]
    return bool(crossing.any())


def _working_set(theta: NDArray, violation: NDArray) -> NDArray:
    """The columns in use, and as many again that violate the optimality conditions; the worst first."""
    violation, used = violation[:, :-1].max(axis=0), (theta[:, :-1] != 0).any(axis=0)
    waiting = np.flatnonzero(~used & (violation > 0))
    entering = waiting[np.argsort(-violation[waiting])[: max(_FEWEST_ENTERING, used.sum())]]
    columns = np.r_[used.nonzero()[0], entering]
    return columns[np.argsort(-violation[columns])]


def in_groups(slots: NDArray, size: int) -> list[NDArray]:
    """So few slots at a time that copies of their Hessians stay small."""
    step = 2**22 // size**2 + 1
    return [slots[start : start + step] for start in range(0, len(slots), step)]


def with_ridge(hessians: NDArray, l2: NDArray | float, dtype: np.dtype) -> NDArray:
    """Adds the penalty in place, and raises the diagonal just above its rounding, for redundant columns."""
    diagonal = np.einsum("...ii->...i", hessians)
    diagonal[:] = np.where(
        diagonal + l2 > 1e-200, (diagonal + l2) * (1 + 200 * float(np.finfo(dtype).eps)), 1
    )
    return hessians
