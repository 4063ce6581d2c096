"""The step rule for l1 penalties: coordinate descent on a quadratic model, which gives exact zeros."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.design import Design
from rarefit.solver.kernels import descend_coordinates, update_hessians
from rarefit.solver.problems import Problems
from rarefit.solver.steps import LARGEST_HESSIAN, Point, in_groups

_FEWEST_NEWCOMERS = 32


class Proximal:
    """The model is a dense BFGS matrix, started from the shared covariance.

    On data too wide for that, it is the exact Hessian of a working set of columns.
    """

    def __init__(self, design: Design, problems: Problems) -> None:
        self._design, self._problems = design, problems
        self._wide = design.size > LARGEST_HESSIAN
        self._hessians = np.zeros((0 if self._wide else len(problems), design.size, design.size))
        self._started = np.zeros(len(problems), dtype=bool)

    @staticmethod
    def slot_bytes(size: int) -> int:
        return 8 * size * (16 + (size if size <= LARGEST_HESSIAN else 0))

    def aim(self, point: Point) -> NDArray:
        if self._wide:
            return np.stack([self._aim_within_working_set(point, k) for k in range(len(point.slots))])
        self._start(point)
        return descend_coordinates(self._hessians, point.slots, point.slope, point.theta, point.l1, point.l2)

    def learn(self, slots: NDArray, step: NDArray, change: NDArray) -> None:
        if not self._wide:
            update_hessians(self._hessians, slots, step, change)

    def refresh(self, slots: NDArray, hessians: Callable[[NDArray], NDArray]) -> None:
        for some in in_groups(slots, self._design.size):
            self._hessians[some] = hessians(some)

    def _start(self, point: Point) -> None:
        new = ~self._started[point.slots]
        if new.any():
            mean = np.append(self._design.mean, 1)
            moments = np.pad(self._design.preconditioner.matrix, (0, 1)) + np.outer(mean, mean)
            for slot, curvature in zip(point.slots[new], point.curvature[new], strict=True):
                self._hessians[slot], self._started[slot] = np.kron(np.diag(curvature), moments), True

    def _aim_within_working_set(self, point: Point, k: int) -> NDArray:
        width, theta, l1 = self._design.width, point.theta[k], point.l1[k]
        slope = point.gradient[k] + point.l2[k] * theta
        columns = _working_set(*(values.reshape(-1, width) for values in (theta, slope, l1)))
        hessian = self._design.hessians(
            self._problems[point.slots[[k]]], theta.reshape(1, -1, width), columns
        )
        own = (np.arange(0, len(theta), width)[:, None] + columns).ravel()
        target, restricted = theta.copy(), (values[None, own] for values in (slope, theta, l1, point.l2[k]))
        target[own] = descend_coordinates(hessian, np.zeros(1, dtype=np.intp), *restricted)
        return target


def _working_set(theta: NDArray, slope: NDArray, l1: NDArray) -> NDArray:
    """The columns in use, those that most want to join them, and the intercept; if these are too many,
    the ones furthest from their optimum."""
    unrest = np.where(theta != 0, np.abs(slope + l1 * np.sign(theta)), np.abs(slope) - l1).max(axis=0)[:-1]
    used = np.count_nonzero(theta[:, :-1], axis=0) > 0
    waiting = np.flatnonzero(~used & (unrest > 0))
    newcomers = waiting[np.argsort(-unrest[waiting])[: max(_FEWEST_NEWCOMERS, used.sum())]]
    columns = np.r_[used.nonzero()[0], newcomers]
    columns = columns[np.argsort(-unrest[columns])[: 2 * LARGEST_HESSIAN // len(theta)]]
    return np.r_[np.sort(columns), len(used)]
