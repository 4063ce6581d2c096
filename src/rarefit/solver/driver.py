"""The one loop that solves every problem.

Each minimises  Σ weight · loss + (l1_ratio·|w|₁ + (1 - l1_ratio)·|w|²/2) / C,  which is scikit-learn's
objective divided by C. The intercept is not penalised.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.design import Design
from rarefit.solver.problems import Problems
from rarefit.solver.shards import memory_budget
from rarefit.solver.steps import Point, Proximal, QuasiNewton, StepRule, has_hessian

MAX_PASSES = 2000
_SEPARATED = 1e-9


class Solver:
    """Holds `theta` and a status for each problem, so that each `solve` starts where the last one ended.

    The first starts from `start`, or from the base rates where that is NaN.
    """

    def __init__(
        self, design: Design, problems: Problems, l1_ratio: float = 0.0, start: NDArray | None = None
    ) -> None:
        self.design, self.problems, self.l1_ratio = design, problems, l1_ratio
        self.theta, self._solvable = _base_rates(design, problems)
        if start is not None:
            given = self._solvable & ~np.isnan(start[:, 0, 0])
            self.theta[given] = start[given]
        self.converged = np.ones(len(problems), dtype=bool)
        self._rule = Proximal if l1_ratio and has_hessian(design) else QuasiNewton
        self._batch = max(1, memory_budget() // self._rule.slot_bytes(self.theta.shape[1] * design.width))
        # If the problems fit in memory together, what the rule has learnt lasts along a penalty path.
        self._lasting = self._descent(np.arange(len(problems))) if len(problems) <= self._batch else None

    def solve(self, C: NDArray | float, tol: float | None = None, which: NDArray | None = None) -> NDArray:
        """Solve the problems in the mask `which`, until each objective is within `tol` (relative) of its
        minimum. The default is as close as the data's precision makes worth while."""
        C = np.broadcast_to(C, len(self.problems))
        for descent, slots, at in self._descents(which):
            self.theta[at], self.converged[at] = descent.run(slots, C[at], tol or self._precision(C[at]))
        return self.theta

    def glance(self, Cs: NDArray, which: NDArray) -> NDArray:
        """For each of `Cs`, one step's estimate of the solutions: (Cs, *theta.shape). It costs no pass."""
        glances = np.repeat(self.theta[None], len(Cs), axis=0)
        for descent, slots, at in self._descents(which):
            for glance, C in zip(glances, Cs, strict=True):
                glance[at] = descent.aim(slots, np.full(len(at), C))
        return glances

    def _descents(self, which: NDArray | None) -> Iterator[tuple["_Descent", NDArray, NDArray]]:
        wanted = np.flatnonzero(self._solvable if which is None else self._solvable & which)
        for start in range(0, len(wanted), self._batch):
            at = wanted[start : start + self._batch]
            yield (self._lasting, at, at) if self._lasting else (self._descent(at), np.arange(len(at)), at)

    def _descent(self, at: NDArray) -> "_Descent":
        rule = self._rule(self.design, len(at))
        return _Descent(self.design, self.problems[at], self.theta[at], rule, self.l1_ratio)

    def _precision(self, C: NDArray) -> float:
        if self.design.dtype == np.float32:
            return 5e-7
        return 1e-15 if self.design.entries <= 10**5 or np.isinf(C).any() else 1e-10


def _base_rates(design: Design, problems: Problems) -> tuple[NDArray, NDArray]:
    """Each problem's best constant model, and whether it has both sides and so anything more to learn."""
    theta = np.zeros((len(problems), design.objective.n_outputs, design.width))
    sides = design.sides(problems)
    # A side that was never seen counts as half a row, which keeps its risk small but finite.
    half_row = sides.sum(axis=1, keepdims=True) / (2 * design.n_rows) + 1e-300
    logs = np.log(np.where(sides > 0, sides, half_row))
    theta[:, :, -1] = logs - logs.mean(axis=1, keepdims=True) if design.outcomes.softmax else -np.diff(logs)
    return theta, (sides > 0).sum(axis=1) > 1


class _Descent:
    """A batch of problems on their way down. Every pass tries one point for each unfinished problem."""

    def __init__(
        self, design: Design, problems: Problems, theta: NDArray, rule: StepRule, l1_ratio: float
    ) -> None:
        self._design, self._problems, self._rule, self._l1_ratio = design, problems, rule, l1_ratio
        self._shape = theta.shape[1:]
        self._theta = theta.reshape(len(theta), theta.shape[1] * design.width).copy()
        self._loss = np.full(len(theta), np.nan)
        self._gradient, self._curvature = np.zeros_like(self._theta), np.zeros(theta.shape[:2])
        self._penalised = np.tile(np.arange(design.width) < design.width - 1, theta.shape[1]).astype(float)
        self._weight = design.sides(problems).sum(axis=1)
        self._rounding = 8 * np.finfo(design.dtype).eps

    def aim(self, slots: NDArray, C: NDArray) -> NDArray:
        return self._aim(self._point(slots, C)).reshape(-1, *self._shape)

    def run(self, slots: NDArray, C: NDArray, tol: float) -> tuple[NDArray, NDArray]:
        solution, converged = self._theta[slots], np.zeros(len(slots), dtype=bool)
        live, length, age = np.arange(len(slots)), np.ones(len(slots)), np.zeros(len(slots))
        floor = _SEPARATED * self._weight[slots]
        for _ in range(MAX_PASSES):
            self._refresh(slots[live], age, live)
            point = self._point(slots[live], C[live])
            target = self._aim(point)
            objective = self._loss[point.slots] + _penalty(point, point.theta)
            promised = _promised(point, target)

            # Half the promised descent estimates the gap to the minimum, whatever the scales.
            close = np.abs(promised) <= 2 * tol * objective
            separated = np.isinf(C[live]) & (objective < floor[live])
            solution[live] = np.where(close[:, None], target, point.theta)
            converged[live] = close & ~separated
            going = ~(close | separated | (length[live] < 1e-12))
            if not going.any():
                break
            if not going.all():
                live, point = live[going], Point(*(field[going] for field in vars(point).values()))
                target, objective, promised = target[going], objective[going], promised[going]
            length[live] = self._try(point, target, length[live], objective, promised)
            age[live] += 1
        return solution.reshape(-1, *self._shape), converged

    def _aim(self, point: Point) -> NDArray:
        target = self._rule.aim(point)
        if self._design.outcomes.softmax:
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
        lower = rise <= noise - 1e-4 * length * np.abs(promised)
        # A wild step measured the curvature somewhere far away.
        sane = rise <= 4 * length * np.abs(promised) + noise
        self._rule.learn(point.slots[sane], step[sane], (gradient - point.gradient)[sane])
        moved = point.slots[lower]
        self._theta[moved], self._loss[moved] = trial[lower], loss[lower]
        self._gradient[moved], self._curvature[moved] = gradient[lower], curvature[lower]
        return np.where(lower, np.minimum(4 * length, 1), length * np.where(sane, 0.7, 0.2))

    def _refresh(self, slots: NDArray, age: NDArray, live: NDArray) -> None:
        """Pay for a problem's exact Hessian once slow passes have cost about as much."""
        design = self._design
        if not has_hessian(design) or (self._l1_ratio and isinstance(self._rule, QuasiNewton)):
            return
        patience = 2 + design.width * np.sqrt(self._shape[0]) / 8
        due = age[live] >= patience
        if due.any():
            theta = self._theta[slots[due]].reshape(-1, *self._shape)
            self._rule.refresh(slots[due], design.hessians(self._problems[slots[due]], theta))
            age[live[due]] = 0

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


def _penalty(point: Point, theta: NDArray) -> NDArray:
    return np.vecdot(point.l2 * theta, theta) / 2 + np.vecdot(point.l1, np.abs(theta))


def _promised(point: Point, target: NDArray) -> NDArray:
    """The objective's fall on the way to `target`, to first order."""
    slope = point.gradient + point.l2 * point.theta
    return np.vecdot(slope, point.theta - target) + np.vecdot(point.l1, np.abs(point.theta) - np.abs(target))
