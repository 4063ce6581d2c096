"""The one loop that solves every problem, and its stopping rule."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.design import Design
from rarefit.solver.problems import Problems
from rarefit.solver.steps import LARGEST_HESSIAN, Point, StepRule

MAX_PASSES = 2000
_SEPARATED = 1e-9

Arrays = TypeVar("Arrays", Point, "_Live")


class Descent:
    """A batch of problems on their way down. Every pass tries one point for each unfinished problem."""

    def __init__(
        self, design: Design, problems: Problems, theta: NDArray, rule: StepRule, l1_ratio: float
    ) -> None:
        self._design, self._problems, self._rule, self._l1_ratio = design, problems, rule, l1_ratio
        self._shape = theta.shape[1:]
        self._theta = theta.reshape(len(theta), design.size).copy()
        self._loss = np.full(len(theta), np.nan)
        self._gradient, self._curvature = np.zeros_like(self._theta), np.zeros(theta.shape[:2])
        self._penalised = np.tile(np.arange(design.width) < design.width - 1, theta.shape[1]).astype(float)
        self._weight = design.sides(problems).sum(axis=1)
        self._hessian_cost = _hessian_cost(design)
        self._rounding = 8 * np.finfo(design.dtype).eps

    def aim(self, slots: NDArray, C: NDArray) -> NDArray:
        return self._aim(self._point(slots, C)).reshape(-1, *self._shape)

    def run(self, slots: NDArray, C: NDArray, tol: float, floor: float) -> tuple[NDArray, NDArray]:
        """Descend until the gap to the minimum is within `tol` of the objective, or of `floor` if more."""
        solution, converged = self._theta[slots], np.zeros(len(slots), dtype=bool)
        live = _Live.start(slots, C, tol)
        for _ in range(MAX_PASSES):
            self._refresh(live)
            point = self._point(live.slots, live.C)
            target = self._aim(point)
            objective = self._loss[point.slots] + _penalty(point, point.theta)
            promised = np.abs(_promised(point, target))
            # Half the promised descent estimates the gap to the minimum, whatever the scales.
            live.record(promised / (2 * np.maximum(objective, floor)))
            close = live.passes_left <= 0
            separated = np.isinf(live.C) & (objective < _SEPARATED * self._weight[live.slots])
            solution[live.place] = np.where(close[:, None], target, point.theta)
            converged[live.place] = close & ~separated

            going = ~(close | separated | (live.length < 1e-12))
            if not going.any():
                break
            if not going.all():
                live, point = _keep(live, going), _keep(point, going)
                target, objective, promised = target[going], objective[going], promised[going]
            live.length = self._try(point, target, live.length, objective, promised)
        return solution.reshape(-1, *self._shape), converged

    def _aim(self, point: Point) -> NDArray:
        target = self._rule.aim(point)
        if self._design.targets.softmax:
            # Moving every class alike leaves the loss as it is. Unless an l1 penalty cares, centre them.
            by_class = target.reshape(-1, *self._shape)[..., -1 if self._l1_ratio else slice(None)]
            by_class -= by_class.mean(axis=1, keepdims=True)
        return target

    def _try(
        self, point: Point, target: NDArray, length: NDArray, objective: NDArray, promised: NDArray
    ) -> NDArray:
        """Move towards `target` where that lowers the objective. Returns the lengths to try next."""
        step = (target - point.theta) * length[:, None]
        trial = point.theta + step
        loss, curvature, gradient = self._evaluate(point.slots, trial)
        rise = loss + _penalty(point, trial) - objective
        noise = self._rounding * (objective + self._weight[point.slots] / 20)
        lower = rise <= noise - 1e-4 * length * promised
        # A wild step measured the curvature somewhere far away.
        sane = rise <= 4 * length * promised + noise
        self._rule.learn(point.slots[sane], step[sane], (gradient - point.gradient)[sane])
        moved = point.slots[lower]
        self._theta[moved], self._loss[moved] = trial[lower], loss[lower]
        self._gradient[moved], self._curvature[moved] = gradient[lower], curvature[lower]
        return np.where(lower, np.minimum(4 * length, 1), length * np.where(sane, 0.7, 0.2))

    def _refresh(self, live: "_Live") -> None:
        """Pay for an exact Hessian once slow passes have cost as much, unless the end is in sight."""
        due = (live.age >= self._hessian_cost) & (live.passes_left > 1 + self._hessian_cost)
        if due.any():
            self._rule.refresh(live.slots[due], self._hessians)
            live.age[due] = 0

    def _hessians(self, slots: NDArray) -> NDArray:
        return self._design.hessians(self._problems[slots], self._theta[slots].reshape(-1, *self._shape))

    def _point(self, slots: NDArray, C: NDArray) -> Point:
        if (new := slots[np.isnan(self._loss[slots])]).size:
            self._loss[new], self._curvature[new], self._gradient[new] = self._evaluate(new, self._theta[new])
        strength = self._penalised / C[:, None]
        state = (self._theta[slots], self._gradient[slots], self._curvature[slots])
        return Point(slots, *state, strength * self._l1_ratio, strength * (1 - self._l1_ratio))

    def _evaluate(self, slots: NDArray, theta: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        loss, curvature, gradient = self._design.evaluate(
            self._problems[slots], theta.reshape(-1, *self._shape)
        )
        return loss, np.maximum(curvature, 1e-12 * loss[:, None] + 1e-30), gradient.reshape(theta.shape)


@dataclass
class _Live:
    """How the unfinished problems of one run are getting on."""

    place: NDArray
    slots: NDArray
    C: NDArray
    tol: NDArray
    gap: NDArray
    length: NDArray  # of the next step, as a share of the way to the rule's target
    age: NDArray  # passes since the last exact Hessian
    passes_left: NDArray  # at the pace of the last pass

    @classmethod
    def start(cls, slots: NDArray, C: NDArray, tol: float) -> "_Live":
        ones = np.ones(len(slots))
        return cls(np.arange(len(slots)), slots, C, tol * ones, 1e-100 * ones, ones, 0 * ones, ones)

    def record(self, gap: NDArray) -> None:
        gap = np.maximum(gap, 1e-100)
        pace = np.maximum(np.log(self.gap / gap), 1e-3)
        # The last step is taken without a pass to check it. Count on it for some of the recent pace.
        self.passes_left = (np.log(gap / self.tol) - np.clip(pace - 1, 0, np.log(10))) / pace
        self.gap, self.age = gap, self.age + 1
        # Below the objective's own rounding only the gradient guides, so a few more passes must do.
        self.tol = np.where(gap < 1e-15, self.tol * 2, self.tol)


def _hessian_cost(design: Design) -> float:
    """In passes, from rough counts of multiplications. It depends on no label, and so neither does any
    problem's course depend on another's."""
    if design.size > LARGEST_HESSIAN:
        return np.inf
    overhead, n_outputs = 5e6, design.objective.n_outputs
    n_problems = design.n_targets * (len(design.targets.subsets) // 2 + 1)
    one_pass = design.n_rows * (4 * design.width + n_problems * n_outputs * (design.width + 24))
    hessians = n_problems * (0.3 * design.n_rows * design.size**2 / min(n_outputs, 2) + design.size**3)
    hessians += design.n_rows * design.width * min(30 * n_problems, 6 * design.width)  # weighting the rows
    # By then only stragglers are left, whose passes cost far more each.
    return min(1 + (2 * overhead + hessians) / (overhead + one_pass), 64)


def _keep(arrays: Arrays, which: NDArray) -> Arrays:
    return type(arrays)(*(field[which] for field in vars(arrays).values()))


def _penalty(point: Point, theta: NDArray) -> NDArray:
    return np.vecdot(point.l2 * theta, theta) / 2 + np.vecdot(point.l1, np.abs(theta))


def _promised(point: Point, target: NDArray) -> NDArray:
    """The objective's fall on the way to `target`, to first order."""
    shrinkage = np.abs(point.theta) - np.abs(target)
    return np.vecdot(point.slope, point.theta - target) + np.vecdot(point.l1, shrinkage)
