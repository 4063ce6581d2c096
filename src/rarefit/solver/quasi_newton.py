"""The step rule for smooth objectives."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.design import Design
from rarefit.solver.problems import Problems
from rarefit.solver.shards import memory_budget
from rarefit.solver.steps import Point, in_groups

_HISTORY = 8
_SMALL = 100  # coefficients; up to here every problem has room for a Hessian of its own


class QuasiNewton:
    """L-BFGS over the shared preconditioner, or over a problem's own Hessian once it has one."""

    def __init__(self, design: Design, problems: Problems) -> None:
        n_slots, size = len(problems), design.size
        self._design = design
        # A long history is bound by memory speed, and only steers: single precision will do.
        dtype = design.dtype if size <= 4 * _SMALL else np.float32
        self._steps, self._changes = np.zeros((2, n_slots, _HISTORY, size), dtype=dtype)
        self._born = np.zeros((n_slots, _HISTORY), dtype=np.intp)
        self._l2 = np.zeros((n_slots, size))
        self._hessians, self._inverses = np.empty((2, 0, size, size))
        self._place = np.full(n_slots, -1)  # among the Hessians
        self._stale = np.zeros(n_slots, dtype=bool)

    @staticmethod
    def slot_bytes(size: int) -> int:
        return 8 * size * (5 * _HISTORY + (2 * size if size <= _SMALL else 0))

    def aim(self, point: Point) -> NDArray:
        self._adopt_penalty(point)
        return point.theta - self._inverse_times(point.slope, point)

    def learn(self, slots: NDArray, step: NDArray, change: NDArray) -> None:
        change = change + self._l2[slots] * step
        convex = np.vecdot(step, change) > 0
        slots, oldest = slots[convex], self._born[slots[convex]].argmin(axis=1)
        length = np.sqrt(np.vecdot(step, change)[convex, None])
        self._steps[slots, oldest], self._changes[slots, oldest] = (
            step[convex] / length,
            change[convex] / length,
        )
        self._born[slots, oldest] = self._born[slots].max(axis=1) + 1

    def refresh(self, slots: NDArray, hessians: Callable[[NDArray], NDArray]) -> None:
        size, taken = self._design.size, self._place.max() + 1
        if not taken:
            room = len(self._place) if size <= _SMALL else memory_budget() // (48 * size**2)
            self._hessians, self._inverses = np.empty((2, min(room, len(self._place)), size, size))
        new = slots[self._place[slots] < 0][: len(self._hessians) - taken]
        self._place[new] = taken + np.arange(len(new))
        for some in in_groups(slots[self._place[slots] >= 0], size):
            self._hessians[self._place[some]], self._stale[some] = hessians(some), True
            self._steps[some] = self._changes[some] = self._born[some] = 0

    def _adopt_penalty(self, point: Point) -> None:
        moved = point.l2[:, 0] != self._l2[point.slots, 0]
        if moved.any():
            slots = point.slots[moved]
            rise = (point.l2[moved] - self._l2[slots]).astype(self._steps.dtype)
            self._changes[slots] += rise[:, None] * self._steps[slots]
            self._l2[slots], self._stale[slots] = point.l2[moved], self._place[slots] >= 0
        for some in in_groups(point.slots[self._stale[point.slots]], self._design.size):
            places, self._stale[some] = self._place[some], False
            self._inverses[places] = _inverse(self._hessians[places], self._l2[some], self._design.dtype)

    def _inverse_times(self, slope: NDArray, point: Point) -> NDArray:
        """The two-loop recursion as matrix products (Byrd, Nocedal and Schnabel 1994)."""
        slots = slice(None) if len(point.slots) == len(self._born) else point.slots
        steps, changes, born = self._steps[slots], self._changes[slots], self._born[slots]
        overlap = (steps @ changes.mT).astype(float)
        bend = overlap.diagonal(axis1=1, axis2=2)
        usable = bend > 1e-6
        overlap = overlap * ((born[:, :, None] < born[:, None]) & usable[:, :, None] & usable[:, None])
        overlap += np.eye(_HISTORY) * np.where(usable, bend, 1)[:, None]
        inverse = (np.linalg.inv(overlap) * usable[:, None]).astype(steps.dtype)

        vector = slope.astype(steps.dtype)[:, :, None]
        alpha = inverse @ (steps @ vector)
        newest = (np.arange(len(born)), born.argmax(axis=1))
        pair = np.stack([(vector - changes.mT @ alpha)[:, :, 0], changes[newest]], axis=1)
        solved = self._precondition(pair, point)
        # Near separation the preconditioner is off by a factor, which the newest step has measured.
        modelled = np.vecdot(pair[:, 1], solved[:, 1])
        factor = np.divide(
            bend[newest], modelled, out=np.ones(len(born)), where=usable[newest] & (modelled > 0)
        )
        vector = (solved[:, 0] * np.sqrt(factor)[:, None]).astype(steps.dtype)[:, :, None]
        beta = inverse.mT @ (bend.astype(steps.dtype)[:, :, None] * alpha - changes @ vector)
        return (vector + steps.mT @ beta)[:, :, 0]

    def _precondition(self, vectors: NDArray, point: Point) -> NDArray:
        """For (problems, any number, size) vectors."""
        places = self._place[point.slots]
        exact = places >= 0
        solved = np.empty(vectors.shape) if exact.all() else self._through_covariance(vectors, point)
        if exact.any():
            solved[exact] = vectors[exact] @ self._inverses[places[exact]]
        return solved

    def _through_covariance(self, vectors: NDArray, point: Point) -> NDArray:
        design, copies = self._design, vectors.shape[1]
        flat, mean = vectors.reshape(-1, design.width).astype(design.dtype), design.mean.astype(design.dtype)
        curvature = np.repeat(point.curvature, copies, axis=0).ravel()
        l2 = np.repeat(point.l2[:, 0], len(flat) // len(vectors))
        # Centring parts the intercept from the columns.
        flat[:, :-1] = design.preconditioner.solve(flat[:, :-1] - flat[:, -1:] * mean, curvature, l2)
        flat[:, -1] = flat[:, -1] / curvature - flat[:, :-1] @ mean
        return flat.reshape(vectors.shape)


def _inverse(hessians: NDArray, l2: NDArray, dtype: np.dtype) -> NDArray:
    """Inverts at unit diagonal, with a ridge near the rounding, so scales and redundancy do no harm."""
    diagonal = hessians.diagonal(axis1=1, axis2=2) + l2
    unit = 1 / np.sqrt(np.where(diagonal > 1e-200, diagonal, 1))
    scaling = unit[:, :, None] * unit[:, None]
    scaled, places = hessians * scaling, np.arange(l2.shape[1])
    scaled[:, places, places] = 1 + max(1e-9, 50 * float(np.finfo(dtype).eps))
    return np.linalg.inv(scaled) * scaling
