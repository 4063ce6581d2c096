"""The one loop that solves every problem, its stopping rule, and the solver that runs it along a path.

Each problem minimises  Σ weight · loss + (l1_ratio·|w|₁ + (1 - l1_ratio)·|w|²/2) / C,  which is
scikit-learn's objective divided by C. The intercept is not penalised.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.design import Design
from rarefit.solver.problems import Problems
from rarefit.solver.shards import memory_budget
from rarefit.solver.steps import Losses, Point, Proximal, QuasiNewton, in_groups, with_ridge

MAX_PASSES = 2000
_SEPARATED = 1e-9  # of the total weight
_LAST_DIGIT = 1e-15

Arrays = TypeVar("Arrays", Point, "_Live")


class Tolerance(NamedTuple):
    """Gaps to the minimum, relative to the objective, or to `floor` if that is larger.

    The step rule's estimate is only as good as its model, which one outlier can spoil. So a problem stops
    only when a duality gap confirms it.
    """

    estimated: float
    proven: float = 1e-5
    floor: float = 1e-300


class Descent:
    """Minimises a batch of problems. Every pass tries one point for each unfinished problem."""

    def __init__(
        self,
        design: Losses,
        problems: Problems,
        theta: NDArray,
        rule: QuasiNewton | Proximal,
        l1_ratio: float,
    ) -> None:
        self._design, self._problems, self._rule, self._l1_ratio = design, problems, rule, l1_ratio
        self._shape = theta.shape[1:]
        self.theta = theta.reshape(len(theta), design.size).copy()  # the last accepted points
        self._loss = np.full(len(theta), np.nan)
        self._gradient, self._curvature = np.zeros_like(self.theta), np.zeros(theta.shape[:2])
        self._penalised = np.arange(1, design.size + 1) % theta.shape[2] != 0
        self._weight = design.sides(problems).sum(axis=1)
        self._single, self._rounding = design.dtype == np.float32, 8 * float(np.finfo(design.dtype).eps)

    def preview(self, slots: NDArray, C: NDArray) -> NDArray:
        """One step's estimate of the solutions at `C`. It costs no pass."""
        return self._propose(self._point(slots, C)).reshape(-1, *self._shape)

    def run(self, slots: NDArray, C: NDArray, tolerance: Tolerance) -> tuple[NDArray, NDArray]:
        """The solutions, and whether each converged. `C` is (problems,), or (problems, size).

        A solution lies one last step, which no pass has checked, beyond `self.theta`.
        """
        solution, converged = self.theta[slots], np.zeros(len(slots), dtype=bool)
        # In float32 it gives up early, because the caller can go on in float64.
        live, most_passes = _Live.start(slots, C), MAX_PASSES // (10 if self._single else 1)
        for n_passes in range(most_passes):
            point = self._point(live.slots, live.C)
            target = self._propose(point)
            objective = self._loss[point.slots] + _penalty(point, point.theta)
            promised, scale = np.abs(_promised(point, target)), np.maximum(objective, tolerance.floor)
            # The last digits are worth having only while they come cheaply.
            live.record(promised / (2 * scale), max(tolerance.estimated, 1e-9 if n_passes > 100 else 0))
            proven = self._proven(live, point, scale * tolerance.proven)
            separated = ~_is_penalised(point) & (objective < _SEPARATED * self._weight[live.slots])
            solution[live.place] = np.where(proven[:, None], target, point.theta)
            converged[live.place] = proven & ~separated

            going = ~(proven | separated | (live.length < 1e-12) | (live.waited > most_passes / 5))
            if not going.any():
                break
            if not going.all():
                live, point = _keep(live, going), _keep(point, going)
                target, objective, promised = target[going], objective[going], promised[going]
            live.length = self._try(point, target, live.length, objective, promised)
            self._refresh(live)
        return solution.reshape(-1, *self._shape), converged

    def _propose(self, point: Point) -> NDArray:
        target = self._rule.propose(point)
        if self._shape[0] > 1:
            by_class = target.reshape(-1, *self._shape)
            by_class[..., :-1] -= _cheapest_level(by_class[..., :-1], self._l1_ratio)
            by_class[..., -1] -= by_class[..., -1].mean(axis=1, keepdims=True)
        return target

    def _try(
        self, point: Point, target: NDArray, length: NDArray, objective: NDArray, promised: NDArray
    ) -> NDArray:
        """Move towards `target` where that lowers the objective. Returns the step lengths to try next."""
        step = (target - point.theta) * length[:, None]
        trial = point.theta + step
        loss, curvature, gradient = self._evaluate(point.slots, trial)
        # By convexity the gradient also bounds the loss's rise, and it is less affected by rounding.
        rise = np.fmin(loss, self._loss[point.slots] + np.vecdot(gradient, step))
        rise += _penalty(point, trial) - objective
        noise = self._rounding * (objective + self._weight[point.slots] / 20)
        lower = rise <= noise - 1e-4 * length * promised
        # A step that overshot by far says nothing of the curvature here.
        near = rise <= 4 * length * promised + noise
        self._rule.learn(point.slots[near], step[near], (gradient - point.gradient)[near])
        moved = point.slots[lower]
        self.theta[moved], self._loss[moved] = trial[lower], loss[lower]
        self._gradient[moved], self._curvature[moved] = gradient[lower], curvature[lower]
        return np.where(lower, np.minimum(4 * length, 1), length * np.where(near, 0.7, 0.2))

    def _refresh(self, live: "_Live") -> None:
        """Pay for an exact Hessian once slow passes have cost as much, unless the end is in sight."""
        cost = self._design.hessian_cost
        if (due := (live.age >= cost) & (live.passes_left > 1 + cost)).any():
            self._rule.refresh(live.slots[due], self._hessians)
            live.age[due] = 0

    def _proven(self, live: "_Live", point: Point, allowed: NDArray) -> NDArray:
        """Of the problems that their estimates call converged, those whose gap is at most `allowed`."""
        close, cost = live.passes_left <= 0, self._design.hessian_cost
        if not close.any():
            return close
        bound = self._penalty_bound(point)
        # Without a penalty the minimum may lie at infinity, where no duality gap exists. A promised descent
        # that is lost in rounding must then do: an exact Newton step's, if one can be had.
        unbounded = ~_is_penalised(point) & (not self._single)
        proven = close & ((bound <= allowed) | (unbounded & (live.gap < _LAST_DIGIT) & np.isinf(cost)))
        live.waited += close & ~proven
        # A Hessian settles it, if that is quicker than waiting for the bound to fall.
        passes_to_wait = np.maximum(
            live.waited, np.log(np.maximum(bound / allowed, 1)) / np.maximum(live.pace, 1)
        )
        due = close & ~proven & (passes_to_wait > cost) & (live.waited >= live.next_check)
        for at in in_groups(due.nonzero()[0], self._design.size):
            decrement, feasible = self._newton_decrement(_keep(point, at))
            lost = unbounded[at] & (np.abs(decrement) < 100 * _LAST_DIGIT * self._loss[live.slots[at]])
            proven[at] = lost | (feasible & (decrement * 2 / 3 <= allowed[at]))
        if (failed := due & ~proven).any():
            self._rule.refresh(live.slots[failed], self._hessians)
            live.next_check[failed], live.age[failed] = 1.5 * live.waited[failed] + cost, 0
        return proven

    def _penalty_bound(self, point: Point) -> NDArray:
        """The duality gap at the current risks, which rests on the penalty and on no estimate of curvature.

        The intercept counts as if it were penalised, though by no more than its own curvature.
        """
        violation, intercept = np.abs(point.subgradient), point.curvature.min(axis=1, keepdims=True)
        l2 = np.where(self._penalised, point.l2, np.minimum(point.l2[:, :1], intercept))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            by_l2 = (violation**2 / l2).sum(axis=1) / 2
            # For l1, the residuals shrink by this share to become feasible. Its cost is to second order.
            share = violation.max(axis=1) / point.l1[:, 0]
            by_l1 = share * (2 * _penalty(point, point.theta) + share * self._weight[point.slots])
        return np.fmin(np.fmin(by_l2, by_l1), 1e100)

    def _newton_decrement(self, point: Point) -> tuple[NDArray, NDArray]:
        """The descent that an exact Newton step promises, and whether its risks are a feasible dual point.

        They are while the step moves no margin by more than 1/2 and leaves an l1 penalty's zeros optimal.
        The duality gap is then at most 2/3 of the decrement.
        """
        hessians, subgradient = self._hessians(point.slots), point.subgradient
        free = (point.theta != 0) | (subgradient != 0) | (point.l1 == 0)
        matrices = with_ridge(hessians * (free[:, None] & free[:, :, None]), point.l2, np.dtype(float))
        step = -np.linalg.solve(matrices, subgradient[..., None])[..., 0]
        decrement, predicted = (
            -np.vecdot(subgradient, step),
            point.gradient + (step[:, None] @ hessians)[:, 0],
        )
        moved = self._design.largest_margins(self._problems[point.slots], step.reshape(-1, *self._shape))
        valid = (moved <= 0.5) & (free | (np.abs(predicted) <= point.l1)).all(axis=1) & (decrement >= 0)
        if self._single:  # The curvature along the step must be more than rounding.
            valid &= decrement >= 10 * self._rounding * np.einsum("kii,ki->k", matrices, step**2)
        return decrement, valid

    def _hessians(self, slots: NDArray) -> NDArray:
        hessians = self._design.hessians(self._problems[slots], self.theta[slots].reshape(-1, *self._shape))
        if self._shape[0] > 1:
            # Moving every class alike has no curvature. Unless an l1 penalty pulls that way, any will do.
            at = np.arange(self._shape[1])[-1 if self._l1_ratio else 0 :]
            tiles = hessians.reshape(len(slots), *self._shape, *self._shape)
            level = np.einsum("nkjkj->jn", tiles)[at] / self._shape[0] ** 2
            tiles[:, :, at, :, at] += level[:, :, None, None]
        return hessians

    def _point(self, slots: NDArray, C: NDArray) -> Point:
        if (new := slots[np.isnan(self._loss[slots])]).size:
            self._loss[new], self._curvature[new], self._gradient[new] = self._evaluate(new, self.theta[new])
        strength = self._penalised / C.reshape(len(C), -1)
        state = (self.theta[slots], self._gradient[slots], self._curvature[slots])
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
    gap: NDArray  # as the step rule estimates it
    length: NDArray  # of the next step, as a share of the way to the rule's target
    pace: NDArray  # the last pass's fall in log(gap)
    passes_left: NDArray  # at that pace
    age: NDArray  # passes since the last exact Hessian
    waited: NDArray  # passes with a small enough estimate, but no proof
    next_check: NDArray  # of `waited`, by a Hessian

    @classmethod
    def start(cls, slots: NDArray, C: NDArray) -> "_Live":
        ones = np.ones(len(slots))
        return cls(np.arange(len(slots)), slots, C, 1e-100 * ones, ones, *np.zeros((5, len(slots))))

    def record(self, gap: NDArray, tolerance: float) -> None:
        gap = np.maximum(gap, 1e-100)
        self.pace = np.maximum(np.log(self.gap / gap), 1e-3)
        # The last step is taken without a pass to check it. Count on it for some of the recent pace.
        self.passes_left = (np.log(gap / tolerance) - np.clip(self.pace - 1, 0, np.log(10))) / self.pace
        # Below the objective's own rounding only the gradient guides, so slow progress is not worth it.
        self.passes_left[(gap < _LAST_DIGIT) & (self.pace < 1)] = 0
        self.gap, self.age = gap, self.age + 1


def _keep(arrays: Arrays, which: NDArray) -> Arrays:
    return type(arrays)(*(field[which] for field in vars(arrays).values()))


def _is_penalised(point: Point) -> NDArray:
    return point.l1[:, 0] + point.l2[:, 0] > 0


def _penalty(point: Point, theta: NDArray) -> NDArray:
    return np.vecdot(point.l2 * theta, theta) / 2 + np.vecdot(point.l1, np.abs(theta))


def _promised(point: Point, target: NDArray) -> NDArray:
    """The objective's fall on the way to `target`, to first order. Half of it estimates the gap."""
    shrinkage = np.abs(point.theta) - np.abs(target)
    return np.vecdot(point.slope, point.theta - target) + np.vecdot(point.l1, shrinkage)


def _cheapest_level(coef: NDArray, l1_ratio: float) -> NDArray:
    """Moving every class alike changes only the penalty. This is the move that lowers it most: the mean
    for ridge, the median for the lasso, and in general the median of these 2K + 1 values."""
    mean, n_classes = coef.mean(axis=1, keepdims=True), coef.shape[1]
    if not l1_ratio:
        return mean
    offsets = np.linspace(-1, 1, n_classes + 1).round(12)[:, None] * l1_ratio / max(1 - l1_ratio, 1e-100)
    return np.median(np.hstack([coef, mean * (l1_ratio < 1) + offsets]), axis=1, keepdims=True)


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
        self._rule: Any = Proximal if l1_ratio else QuasiNewton
        self._batch = max(1, memory_budget() // self._rule.slot_bytes(design.size))
        self._lasting: Descent | None = None

    def solve(self, C: NDArray | float, which: NDArray | None = None, rough: bool = False) -> NDArray:
        """Solve the problems in the mask `which`. Fits that only compare held-out losses may be `rough`."""
        C, design = np.broadcast_to(C, len(self.problems)), self.design
        wanted = self._solvable if which is None else self._solvable & which
        tolerance = Tolerance(1e-5, 1e-2, 100 * design.row_weight) if rough else Tolerance(self._precision(C))
        for descent, slots, at in self._descents(wanted):
            solution, self.converged[at] = descent.run(slots, C[at], tolerance)
            checked = descent.theta[slots].reshape(solution.shape)
            # The unchecked last step must not be one that could move an outlier's margin far.
            moves = np.square(solution - checked)[..., :-1] * design.variance * design.n_rows
            risky = (moves > 1).any(axis=(1, 2), keepdims=True) & (not rough)
            self.theta[at] = np.where(risky, checked, solution)
        if design.dtype == np.float32 and (failed := wanted & ~self.converged).any():
            design.use_float64()
            self._lasting = None
            return self.solve(C, failed, rough)
        return self._with_unseen_classes(self.theta)

    def preview(self, Cs: NDArray, which: NDArray) -> NDArray:
        """For each of `Cs`, one step's estimate of the solutions: (Cs, *theta.shape). It costs no pass."""
        previews = np.repeat(self.theta[None], len(Cs), axis=0)
        for descent, slots, at in self._descents(self._solvable & which):
            for preview, C in zip(previews, Cs, strict=True):
                preview[at] = descent.preview(slots, np.full(len(at), C))
        return self._with_unseen_classes(previews)

    def _with_unseen_classes(self, theta: NDArray) -> NDArray:
        """Under softmax, a class without rows diverges. It gets the base rate of half a row instead."""
        seen = (self.design.sides(self.problems) > 0)[:, :, None]
        if not self.design.targets.softmax or seen.all():
            return theta
        base = _base_rates(self.design, self.problems)[0]
        level = ((theta - base) * seen).sum(axis=-2, keepdims=True) / seen.sum(axis=-2, keepdims=True)
        return np.where(seen, theta, base + level)

    def _descents(self, wanted: NDArray) -> Iterator[tuple[Descent, NDArray, NDArray]]:
        # If the problems fit in memory together, what the rule has learnt lasts along a penalty path.
        if not self._lasting and len(wanted) <= self._batch:
            self._lasting = self._descent(np.arange(len(wanted)))
        for start in range(0, np.count_nonzero(wanted), self._batch):
            at = np.flatnonzero(wanted)[start : start + self._batch]
            yield (self._lasting, at, at) if self._lasting else (self._descent(at), np.arange(len(at)), at)

    def _descent(self, at: NDArray) -> Descent:
        rule = self._rule(self.design, self.problems[at])
        return Descent(self.design, self.problems[at], self.theta[at], rule, self.l1_ratio)

    def _precision(self, C: NDArray) -> float:
        """Small fits go to the last digit, which costs nothing. Large ones stop far inside their own
        sampling error, unless they have no penalty: those are read as odds ratios."""
        if self.design.dtype == np.float32:
            return 5e-7
        cells = self.design.entries * np.sqrt(len(self.design.targets.signs))
        return float(np.clip((cells / 1e9) ** 3, 1e-22, _LAST_DIGIT if np.isinf(C).any() else 1e-7))


def _base_rates(design: Design, problems: Problems) -> tuple[NDArray, NDArray]:
    """Each problem's best constant model, and whether it has both sides and so anything more to learn."""
    theta = np.zeros((len(problems), design.objective.n_outputs, design.width))
    sides = design.sides(problems)
    # A side that was never seen counts as half a row, which keeps its risk small but finite.
    half_row = sides.sum(axis=1, keepdims=True) / (2 * design.n_rows) + 1e-300
    logs = np.log(np.where(sides > 0, sides, half_row))
    theta[:, :, -1] = logs - logs.mean(axis=1, keepdims=True) if design.targets.softmax else -np.diff(logs)
    return theta, (sides > 0).sum(axis=1) > 1
