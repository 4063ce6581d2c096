"""The step rule for smooth objectives."""

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.design import Design
from rarefit.solver.problems import Problems
from rarefit.solver.steps import LARGEST_HESSIAN, Point

_HISTORY = 8


class QuasiNewton:
    """L-BFGS over the shared preconditioner, or over a problem's own Hessian once it has one."""

    def __init__(self, design: Design, problems: Problems) -> None:
        n_slots = len(problems)
        self._design, self._size = design, design.width * design.objective.n_outputs
        self._steps, self._changes = np.zeros((2, n_slots, _HISTORY, self._size), dtype=design.dtype)
        self._born = np.zeros((n_slots, _HISTORY), dtype=np.intp)
        self._l2 = np.zeros((n_slots, self._size))
        self._hessians = self._inverses = np.zeros((0, 0, 0))
        self._stale = np.zeros(n_slots, dtype=bool)
        self._exact = np.zeros(n_slots, dtype=bool)

    @staticmethod
    def slot_bytes(size: int) -> int:
        return 8 * size * (5 * _HISTORY + (2 * size if size <= LARGEST_HESSIAN // 4 else 0))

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

    def refresh(self, slots: NDArray, hessians: NDArray) -> None:
        if not self._hessians.size:
            self._hessians, self._inverses = np.zeros((2, len(self._exact), self._size, self._size))
        self._hessians[slots] = hessians
        self._exact[slots] = self._stale[slots] = True
        self._steps[slots] = self._changes[slots] = self._born[slots] = 0

    def _adopt_penalty(self, point: Point) -> None:
        moved = point.l2[:, 0] != self._l2[point.slots, 0]
        if moved.any():
            slots = point.slots[moved]
            rise = (point.l2[moved] - self._l2[slots]).astype(self._steps.dtype)
            self._changes[slots] += rise[:, None] * self._steps[slots]
            self._l2[slots], self._stale[slots] = point.l2[moved], self._exact[slots]
        if (slots := point.slots[self._stale[point.slots]]).size:
            self._inverses[slots] = _inverse(self._hessians[slots], self._l2[slots], self._design.dtype)
            self._stale[slots] = False

    def _inverse_times(self, slope: NDArray, point: Point) -> NDArray:
        """The two-loop recursion as matrix products (Byrd, Nocedal and Schnabel 1994)."""
        slots = slice(None) if len(point.slots) == len(self._exact) else point.slots
        steps, changes, born = self._steps[slots], self._changes[slots], self._born[slots]
        overlap = (steps @ changes.mT).astype(float)
        bend = overlap.diagonal(axis1=1, axis2=2)
        usable = bend > 1e-6
        overlap = overlap * ((born[:, :, None] < born[:, None]) & usable[:, :, None] & usable[:, None])
        overlap += np.eye(_HISTORY) * np.where(usable, bend, 1)[:, None]
        inverse = (np.linalg.inv(overlap) * usable[:, None]).astype(steps.dtype)

        vector = slope.astype(steps.dtype)[:, :, None]
        alpha = inverse @ (steps @ vector)
        vector = (vector - changes.mT @ alpha)[:, :, 0]
        vector = self._precondition(vector, point).astype(steps.dtype, copy=False)[:, :, None]
        beta = inverse.mT @ (bend.astype(steps.dtype)[:, :, None] * alpha - changes @ vector)
        return (vector + steps.mT @ beta)[:, :, 0]

    def _precondition(self, vectors: NDArray, point: Point) -> NDArray:
        exact = self._exact[point.slots]
        solved = vectors.copy() if exact.all() else self._through_covariance(vectors, point)
        if exact.any():
            slots = slice(None) if exact.sum() == len(self._exact) else point.slots[exact]
            solved[exact] = (self._inverses[slots] @ vectors[exact, :, None])[:, :, 0]
        return solved

    def _through_covariance(self, vectors: NDArray, point: Point) -> NDArray:
        design = self._design
        flat, mean = vectors.reshape(-1, design.width), design.mean.astype(design.dtype)
        curvature = point.curvature.ravel()
        l2 = point.l2.reshape(-1, design.width)[:, 0]
        # Centring parts the intercept from the columns.
        slopes = design.preconditioner.solve(flat[:, :-1] - flat[:, -1:] * mean, curvature, l2)
        return np.column_stack([slopes, flat[:, -1] / curvature - slopes @ mean]).reshape(vectors.shape)


def _inverse(hessians: NDArray, l2: NDArray, dtype: np.dtype) -> NDArray:
    """Inverts at unit diagonal, with a ridge near the rounding, so scales and redundancy do no harm."""
    diagonal = hessians.diagonal(axis1=1, axis2=2) + l2
    unit = 1 / np.sqrt(np.where(diagonal > 1e-200, diagonal, 1))
    scaling = unit[:, :, None] * unit[:, None]
    scaled, places = hessians * scaling, np.arange(l2.shape[1])
    scaled[:, places, places] = 1 + max(1e-9, 50 * float(np.finfo(dtype).eps))
    return np.linalg.inv(scaled) * scaling
