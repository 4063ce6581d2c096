"""Step rules: from what is known at a point to the next point to try.

A rule keeps one slot of memory for each problem in a batch, which lasts along the penalty path.
Points are flat: (problems, outputs * width).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.design import Design

_HISTORY = 8
_LARGEST_HESSIAN = 1100


@dataclass(frozen=True)
class Point:
    """Some problems' state. `gradient` is the loss's alone; `l1` and `l2` are 0 for intercepts."""

    slots: NDArray
    theta: NDArray
    gradient: NDArray
    curvature: NDArray  # (problems, outputs)
    l1: NDArray
    l2: NDArray


class QuasiNewton:
    """L-BFGS over the shared preconditioner, or over a problem's own Hessian once it has been given one.

    With an l1 penalty, which comes here only on data too wide for a Hessian, steps stay within an
    orthant (Andrew and Gao 2007).
    """

    def __init__(self, design: Design, n_slots: int) -> None:
        self._design, self._size = design, design.width * design.objective.n_outputs
        self._steps, self._changes = np.zeros((2, n_slots, _HISTORY, self._size), dtype=design.dtype)
        self._born = np.zeros((n_slots, _HISTORY), dtype=np.intp)
        self._l2 = np.zeros((n_slots, self._size))
        self._hessians = self._inverses = np.zeros((0, 0, 0))
        self._stale = np.zeros(n_slots, dtype=bool)
        self._exact = np.zeros(n_slots, dtype=bool)

    @staticmethod
    def slot_bytes(size: int) -> int:
        return 8 * size * (5 * _HISTORY + (2 * size if size <= 128 else 0))

    def aim(self, point: Point) -> NDArray:
        """The minimum of the model of the objective."""
        self._adopt_penalty(point)
        slope = point.gradient + point.l2 * point.theta
        if not point.l1.any():
            return point.theta - self._inverse_times(slope, point, None)
        orthant = np.where(point.theta != 0, np.sign(point.theta), -np.sign(slope))
        free = (point.theta != 0) | (np.abs(slope) >= point.l1)
        slope = (slope + point.l1 * orthant) * free
        target = point.theta - self._inverse_times(slope, point, free)
        target = np.where((target * orthant < 0) & (point.l1 > 0), 0, target)
        # Stopping at zero can spoil the direction; the plain gradient step cannot be spoilt.
        spoilt = np.vecdot(target - point.theta, slope) > -0.1 * np.vecdot(
            self._diagonal(slope, point), slope
        )
        plain = point.theta - self._diagonal(slope, point)
        plain = np.where((plain * orthant < 0) & (point.l1 > 0), 0, plain)
        return np.where(spoilt[:, None], plain, target)

    def learn(self, slots: NDArray, step: NDArray, change: NDArray) -> None:
        """Remember that `step` changed the loss's gradient by `change`."""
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
        """Start again from the losses' exact Hessians."""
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

    def _inverse_times(self, slope: NDArray, point: Point, free: NDArray | None) -> NDArray:
        """The two-loop recursion as matrix products (Byrd, Nocedal and Schnabel 1994)."""
        slots = slice(None) if len(point.slots) == len(self._exact) else point.slots
        steps, changes, born = self._steps[slots], self._changes[slots], self._born[slots]
        if free is not None:
            steps, changes = steps * free[:, None], changes * free[:, None]
        overlap = (steps @ changes.mT).astype(float)
        bend = overlap.diagonal(axis1=1, axis2=2)
        usable = bend > 1e-6
        overlap = overlap * ((born[:, :, None] < born[:, None]) & usable[:, :, None] & usable[:, None])
        overlap += np.eye(_HISTORY) * np.where(usable, bend, 1)[:, None]
        inverse = (np.linalg.inv(overlap) * usable[:, None]).astype(steps.dtype)

        vector = slope.astype(steps.dtype)[:, :, None]
        alpha = inverse @ (steps @ vector)
        vector = (vector - changes.mT @ alpha)[:, :, 0]
        vector = self._precondition(vector, point) if free is None else self._diagonal(vector, point)
        vector = vector.astype(steps.dtype, copy=False)[:, :, None]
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

    def _diagonal(self, vectors: NDArray, point: Point) -> NDArray:
        squares = np.append(self._design.variance + self._design.mean**2, 1)
        diagonal = (point.curvature[:, :, None] * squares).reshape(vectors.shape) + point.l2
        return vectors / np.where(diagonal > 0, diagonal, 1)


class Proximal:
    """For l1 penalties: coordinate descent on a dense BFGS model of each loss, which gives exact zeros."""

    def __init__(self, design: Design, n_slots: int) -> None:
        size = design.width * design.objective.n_outputs
        self._design, self._hessians = design, np.zeros((n_slots, size, size))
        self._started = np.zeros(n_slots, dtype=bool)

    @staticmethod
    def slot_bytes(size: int) -> int:
        return 8 * size * (size + 16)

    def aim(self, point: Point) -> NDArray:
        from rarefit.solver.kernels import descend_coordinates

        self._start(point)
        slope, target = point.gradient + point.l2 * point.theta, np.empty_like(point.theta)
        descend_coordinates(self._hessians, point.slots, slope, point.theta, point.l1, point.l2, target)
        return target

    def learn(self, slots: NDArray, step: NDArray, change: NDArray) -> None:
        from rarefit.solver.kernels import update_hessians

        update_hessians(self._hessians, slots, step, change)

    def refresh(self, slots: NDArray, hessians: NDArray) -> None:
        self._hessians[slots] = hessians
        self._started[slots] = True

    def _start(self, point: Point) -> None:
        new = ~self._started[point.slots]
        if new.any():
            mean = np.append(self._design.mean, 1)
            moments = np.pad(self._design.preconditioner.matrix, (0, 1)) + np.outer(mean, mean)
            for slot, curvature in zip(point.slots[new], point.curvature[new], strict=True):
                self._hessians[slot] = np.kron(np.diag(curvature), moments)
            self._started[point.slots] = True


StepRule = QuasiNewton | Proximal


def has_hessian(design: Design) -> bool:
    """Whether a problem is small enough for its Hessian to be formed."""
    return design.width * design.objective.n_outputs <= _LARGEST_HESSIAN


def _inverse(hessians: NDArray, l2: NDArray, dtype: np.dtype) -> NDArray:
    """Inverts at unit diagonal, with a ridge near the rounding, so scales and redundancy do no harm."""
    diagonal = hessians.diagonal(axis1=1, axis2=2) + l2
    unit = 1 / np.sqrt(np.where(diagonal > 1e-200, diagonal, 1))
    scaling = unit[:, :, None] * unit[:, None]
    scaled, places = hessians * scaling, np.arange(l2.shape[1])
    scaled[:, places, places] = 1 + np.finfo(dtype).eps ** 0.75
    return np.linalg.inv(scaled) * scaling
