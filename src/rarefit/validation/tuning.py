"""Choosing each round's penalty by held-out log loss, and fitting the round at it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit.solver import Design, Problems, Solver, Targets
from rarefit.solver.firth import firth_predictor
from rarefit.validation.plan import Plan

FEWEST_CASES_TO_TUNE = 10
_SMALL = 20_000  # entries; such data is sensitive to the penalty, and a finer grid costs little
_AHEAD = np.array([2, 5, 10])  # places along the grid
_BEYOND = np.array([10.0, 100, 10_000])  # times the end of a user's list

Weigh = Callable[[Design, Problems], Problems]


@dataclass(frozen=True)
class Penalty:
    """`Cs` are the values to choose from; None is a grid that suits the columns' scale."""

    Cs: NDArray | None = None
    l1_ratio: float = 0.0
    firth: bool = False

    @property
    def fixed(self) -> bool:
        return self.Cs is not None and len(self.Cs) == 1

    def grid(self, design: Design) -> tuple[NDArray, float]:
        """The values, strongest first, and the one for a label that can neither tune nor borrow.

        The automatic grid goes on until the penalty is lost in rounding, even beside the smallest column,
        so no choice is held back by its end.
        """
        total = design.variance.sum() or 1.0
        variances = np.r_[design.variance, design.bulk_variance if self.Cs is None else []]
        decades = 14 + np.log10(total / variances[variances > 0].min(initial=total))
        if self.l1_ratio:
            # Chance alone gives a column's gradient about this size.
            n_rows = design.total_weight / design.row_weight
            unit = self.l1_ratio * np.sqrt(n_rows * total / max(design.width - 1, 1))
            steps, default = np.arange(-0.75, decades, 0.25), 10.0
        else:
            spacing = 0.25 if design.entries <= _SMALL else 0.5
            unit, steps, default = total, np.r_[-2, np.arange(-1, decades, spacing)], 2.5
        unit *= design.row_weight
        return 10**steps / unit if self.Cs is None else self.Cs, default / unit


@dataclass(frozen=True)
class Fits:
    """Every round's fit, and its inner fits at the same penalty."""

    design: Design
    plan: Plan
    C: NDArray  # (rounds, targets)
    converged: NDArray  # (rounds, targets)
    theta: NDArray  # (rounds, targets, outputs, width)
    inner: NDArray  # (splits, targets, outputs, width)

    def held_out(
        self, round_: int, read: Callable[[NDArray], NDArray] = np.asarray
    ) -> tuple[NDArray, NDArray]:
        """A round's training rows, in order, and read(their logits) from the inner fit that left each out."""
        splits = self.plan.splits_of(round_)
        return _joined([self.design.margins(self.plan.split_held[k], self.inner[k], read) for k in splits])

    def tested(self, round_: int, read: Callable[[NDArray], NDArray] = np.asarray) -> tuple[NDArray, NDArray]:
        """A round's test rows, in order, and read(their logits)."""
        return _joined([self.design.margins(self.plan.test[round_], self.theta[round_], read)])

    def final(self) -> tuple[NDArray, NDArray]:
        """The final round's coefficients and intercepts, in the data's units."""
        return self.design.in_data_units(self.theta[-1])


def unweighted(design: Design, problems: Problems) -> Problems:
    return problems


def fit_rounds(
    design: Design,
    plan: Plan,
    penalty: Penalty,
    weigh: Weigh = unweighted,
    tunable: NDArray | None = None,
    keep_inner: bool = True,
) -> Fits:
    """Fit every round. With `tunable` (rounds, targets), each target marked there gets its own penalty,
    and the others borrow from them. Without it, the targets are a code's columns and share one."""
    shape = (len(plan.train), design.n_targets)
    grid, default = penalty.grid(design)
    # Wide data takes many passes, unless the penalty is strong.
    many_passes = np.isfinite(grid).all() and grid.max() * design.variance.sum() * design.row_weight > 3
    in_rows = design.row_space() if many_passes and not penalty.l1_ratio else None
    space, to_columns = in_rows or (design, np.asarray)
    best = np.full(shape, -1)
    inner = np.zeros((len(plan.split_round), design.n_targets, design.objective.n_outputs, space.width))
    if len(grid) > 1 and len(inner):
        best = _Path(design, space, plan, penalty, weigh, shared=tunable is None).search(grid, tunable, inner)
    tuned = best >= 0
    C = np.where(tuned, grid[best], _borrowed(grid, best, default)[:, None])

    def solve(on: Design, subsets: NDArray, C: NDArray, wanted: NDArray, start: Any, rough: bool) -> Any:
        problems = weigh(design, Problems.grid(subsets, design.n_targets))[wanted.ravel()]
        if penalty.firth:
            return _solve_firth(design, problems, rough)
        solver = Solver(on, problems, penalty.l1_ratio, start)
        return solver.solve(C[wanted], rough=rough), solver.converged

    starts, everything = None, np.ones(shape, dtype=bool)
    if tuned.any():
        # The mean of a round's inner fits is close to its own, and has seen no other rows.
        starts = np.stack([inner[plan.splits_of(k)].mean(axis=0) for k in range(shape[0])])
        starts[~tuned] = np.nan
        starts = starts.reshape(-1, *inner.shape[2:])
    theta, converged = solve(space, plan.train, C, everything, starts, rough=False)
    if keep_inner and (missing := ~tuned[plan.split_round]).any():
        inner[missing] = solve(space, plan.split_train, C[plan.split_round], missing, None, rough=True)[0]
    theta, inner = to_columns(theta), to_columns(inner)
    if in_rows and C.max() * design.variance.sum() * design.total_weight > 1e10:
        # So weak a penalty no longer hides the rounding of the rows' products.
        theta, converged = solve(design, plan.train, C, everything, theta, rough=False)
    return Fits(design, plan, C, converged.reshape(shape), theta.reshape(*shape, *inner.shape[2:]), inner)


class _Path:
    """Fits all inner splits at one penalty after another, from the strongest.

    A user's list is fitted whole. On the automatic grid, where weak penalties are by far the slowest, a
    round stops once its held-out loss has stopped falling and nothing suggests a lower one further on.
    """

    def __init__(
        self, design: Design, space: Design, plan: Plan, penalty: Penalty, weigh: Weigh, shared: bool
    ) -> None:
        """The fits are made on `space`: `design`, or its row space."""
        self._design, self._plan, self._penalty, self._shared = design, plan, penalty, shared
        subsets, fit_of_split = np.unique(plan.split_train, return_inverse=True)
        problems = weigh(design, Problems.grid(subsets, design.n_targets))
        if penalty.Cs is None and space.dtype == np.float32 and space.nearly_singular:
            space.use_float64()  # Or previews would miss a signal in the difference of similar columns.
        self._solver = Solver(space, problems, penalty.l1_ratio)
        self._problem = fit_of_split[:, None] * design.n_targets + np.arange(design.n_targets)

    def search(self, grid: NDArray, tunable: NDArray | None, inner: NDArray) -> NDArray:
        """Each (round, target)'s best place in `grid`, or -1; `inner` receives the fits there."""
        shape, automatic = (len(self._plan.train), self._design.n_targets), self._penalty.Cs is None
        searching = np.ones(shape, dtype=bool) if tunable is None else tunable.copy()
        best, lowest = np.full(shape, -1), np.full(shape, np.inf)
        for place, C in enumerate(grid):
            if not searching.any():
                break
            theta = self._solver.solve(C, self._needed(searching), rough=True)
            loss = self._held_out_loss(theta[None], searching)[0]
            # A lasso's loss stands still until its first column enters.
            started = self._by_round(theta[self._problem][..., :-1].any(axis=(2, 3))) > 0
            stalled = searching & started & ~self._gains(loss, lowest)
            better = searching & (loss < lowest)
            best[better], lowest[better] = place, loss[better]
            inner[better[self._plan.split_round]] = theta[self._problem[better[self._plan.split_round]]]
            if automatic and stalled.any():
                ahead = np.append(grid.take(place + _AHEAD, mode="clip"), np.inf)
                stalled &= self._past_outliers <= C
                searching &= ~stalled | self._gains(self._preview(ahead, stalled), lowest)
        if not automatic:
            self._warn_if_cut_short(grid[-1], _BEYOND, best == len(grid) - 1, lowest)
            self._warn_if_cut_short(grid[0], 1 / _BEYOND, best == 0, lowest)
        return best

    def _warn_if_cut_short(self, C: float, beyond: NDArray, chosen: NDArray, lowest: NDArray) -> None:
        self._solver.solve(C, self._needed(chosen), rough=True)
        if (self._preview(C * beyond, chosen) < 0.98 * lowest - 2 * self._design.row_weight).any():
            warnings.warn(
                f"C={C:g} was chosen, at the end of the list, and a value beyond it would do clearly better "
                "on held-out rows. Extend the list, or use C='auto'.",
                stacklevel=2,
            )

    @cached_property
    def _past_outliers(self) -> NDArray:
        """The C from which previews can be trusted, for each (round, target).

        Outliers hide a column's typical rows from a preview, so those must first be almost free of penalty.
        """
        design, bulk = self._design, self._design.bulk_variance
        smallest = bulk[(bulk > 0) & (design.variance > 10 * bulk)].min(initial=np.inf)
        sides = design.sides(self._solver.problems)[self._problem]
        # The loss's curvature at the base rate, which is about the weight outside the commonest class.
        minority = self._by_round(sides.sum(axis=-1) - sides.max(axis=-1))
        minority = minority / self._by_round(np.ones(self._problem.shape))
        curvature = smallest * np.maximum(minority, design.row_weight)
        return 1 / (np.sqrt(curvature * design.row_weight) if self._penalty.l1_ratio else curvature / 3)

    def _preview(self, Cs: NDArray, wanted: NDArray) -> NDArray:
        """The lowest held-out loss that one solver step towards any of `Cs` shows."""
        if not wanted.any():
            return np.full(wanted.shape, np.inf)
        return self._held_out_loss(self._solver.preview(Cs, self._needed(wanted)), wanted).min(axis=0)

    def _gains(self, loss: NDArray, lowest: NDArray) -> NDArray:
        return loss < lowest * (1 - 2e-5) - 0.05 * self._design.row_weight

    def _needed(self, searching: NDArray) -> NDArray:
        problems = self._problem[searching[self._plan.split_round]]
        return np.bincount(problems, minlength=len(self._solver.theta)) > 0

    def _held_out_loss(self, thetas: NDArray, wanted: NDArray) -> NDArray:
        """(len(thetas), rounds, targets), with the class weights of the rows that each fit trained on."""
        splits, targets = wanted[self._plan.split_round].nonzero()
        problem, held = self._problem[splits, targets], self._plan.split_held[splits]
        fitted = self._solver.problems[np.tile(problem, len(thetas))]
        judged = replace(fitted, subset=np.tile(held, len(thetas)))
        losses = np.zeros((len(thetas), *self._problem.shape))
        found = self._solver.design.loss(judged, thetas[:, problem].reshape(-1, *thetas.shape[2:]))
        losses[:, splits, targets] = np.nan_to_num(found, nan=np.inf).reshape(len(thetas), -1)
        return np.stack([self._by_round(loss) for loss in losses])

    def _by_round(self, by_split: NDArray) -> NDArray:
        sums = np.zeros((len(self._plan.train), by_split.shape[1]))
        np.add.at(sums, self._plan.split_round, by_split)
        return np.broadcast_to(sums.sum(axis=1, keepdims=True), sums.shape) if self._shared else sums


def _solve_firth(design: Design, problems: Problems, rough: bool) -> tuple[NDArray, NDArray]:
    """Firth's penalty needs each fit's own leverages, so its problems are solved one to a thread."""
    theta, converged = np.zeros((len(problems), 1, design.width)), np.ones(len(problems), dtype=bool)

    def fit(X: NDArray, own: Targets, k: int) -> None:
        y, weights = own.of_problem(problems[k : k + 1])
        if weights.any():
            theta[k, 0, :-1], theta[k, 0, -1], converged[k] = firth_predictor(X, y, weights, rough)

    for subset in np.unique(problems.subset):
        rows, X = _joined([design.margins(subset, np.eye(design.width)[:-1, None])])
        job = partial(fit, X.astype(float), design.targets.take(rows))
        list(design.threads.map(job, np.flatnonzero(problems.subset == subset)))
    return theta, converged


def _borrowed(grid: NDArray, best: NDArray, default: float) -> NDArray:
    """For each round, the median choice of its tuned targets, or else the value nearest the default."""
    nearest = np.abs(np.log(grid / default)).argmin()
    return grid[[int(np.median(places[places >= 0])) if (places >= 0).any() else nearest for places in best]]


def _joined(splits: list[list[tuple[NDArray, NDArray]]]) -> tuple[NDArray, NDArray]:
    """The blocks' rows in order, with their values stored column by column."""
    blocks = [block for split in splits for block in split]
    rows = np.concatenate([rows for rows, _ in blocks])
    order = np.argsort(rows, kind="stable")
    place = np.empty_like(order)
    place[order] = np.arange(len(rows))
    joined, start = np.empty((len(rows), blocks[0][1].shape[1]), blocks[0][1].dtype, order="F"), 0
    for _, values in blocks:
        joined[place[start : (start := start + len(values))]] = values
    return rows[order], joined
