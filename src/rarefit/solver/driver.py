"""The solver: holds many problems' solutions, and moves them from penalty to penalty.

Each minimises  Σ weight · loss + (l1_ratio·|w|₁ + (1 - l1_ratio)·|w|²/2) / C,  which is scikit-learn's
objective divided by C. The intercept is not penalised.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.descent import Descent
from rarefit.solver.design import Design
from rarefit.solver.problems import Problems
from rarefit.solver.quasi_newton import QuasiNewton
from rarefit.solver.shards import memory_budget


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
        self._rule = _rule_for(l1_ratio)
        self._batch = max(1, memory_budget() // self._rule.slot_bytes(design.size))
        # If the problems fit in memory together, what the rule has learnt lasts along a penalty path.
        self._lasting = self._descent(np.arange(len(problems))) if len(problems) <= self._batch else None

    def solve(self, C: NDArray | float, which: NDArray | None = None, rough: bool = False) -> NDArray:
        """Solve the problems in the mask `which`.

        Fits that only serve to compare held-out losses may be `rough`: within 1e-5 of their minimum
        (relative), or a thousandth of a row's loss.
        """
        C = np.broadcast_to(C, len(self.problems))
        for descent, slots, at in self._descents(which):
            limits = (1e-5, 100 * self.design.row_weight) if rough else (self._precision(C[at]), 1e-300)
            self.theta[at], self.converged[at] = descent.run(slots, C[at], *limits)
        return self._with_unseen_classes(self.theta)

    def glance(self, Cs: NDArray, which: NDArray) -> NDArray:
        """For each of `Cs`, one step's estimate of the solutions: (Cs, *theta.shape). It costs no pass."""
        glances = np.repeat(self.theta[None], len(Cs), axis=0)
        for descent, slots, at in self._descents(which):
            for glance, C in zip(glances, Cs, strict=True):
                glance[at] = descent.aim(slots, np.full(len(at), C))
        return self._with_unseen_classes(glances)

    def _with_unseen_classes(self, theta: NDArray) -> NDArray:
        """Softmax would sink a class without rows for ever. It gets its base rate of half a row instead."""
        seen = (self.design.sides(self.problems) > 0)[:, :, None]
        if not self.design.targets.softmax or seen.all():
            return theta
        base = _base_rates(self.design, self.problems)[0]
        level = ((theta - base) * seen).sum(axis=-2, keepdims=True) / seen.sum(axis=-2, keepdims=True)
        return np.where(seen, theta, base + level)

    def _descents(self, which: NDArray | None) -> Iterator[tuple[Descent, NDArray, NDArray]]:
        wanted = np.flatnonzero(self._solvable if which is None else self._solvable & which)
        for start in range(0, len(wanted), self._batch):
            at = wanted[start : start + self._batch]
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
        return float(np.clip((cells / 1e9) ** 3, 1e-22, 1e-15 if np.isinf(C).any() else 1e-7))


def _rule_for(l1_ratio: float) -> Any:
    if not l1_ratio:
        return QuasiNewton
    from rarefit.solver.proximal import Proximal  # It needs Numba, which is slow to import.

    return Proximal


def _base_rates(design: Design, problems: Problems) -> tuple[NDArray, NDArray]:
    """Each problem's best constant model, and whether it has both sides and so anything more to learn."""
    theta = np.zeros((len(problems), design.objective.n_outputs, design.width))
    sides = design.sides(problems)
    # A side that was never seen counts as half a row, which keeps its risk small but finite.
    half_row = sides.sum(axis=1, keepdims=True) / (2 * design.n_rows) + 1e-300
    logs = np.log(np.where(sides > 0, sides, half_row))
    theta[:, :, -1] = logs - logs.mean(axis=1, keepdims=True) if design.targets.softmax else -np.diff(logs)
    return theta, (sides > 0).sum(axis=1) > 1
