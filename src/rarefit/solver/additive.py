"""Additive models: a curve for each column and surfaces over pairs, with a penalty learned for each.

Rows are binned, so a curve or surface is a small table, and a pass only looks up and sums cells. Tables
are built from a few basis functions, whose coefficients share a normal prior within each block. Between
steps of the solver, each prior's variance moves towards the one of highest evidence (MacKay; Fellner and
Schall). The bases are nearly orthogonal, so the Hessian's diagonal gives their degrees of freedom.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarefit.solver.descent import Descent, Tolerance
from rarefit.solver.problems import Problems
from rarefit.solver.steps import Point, QuasiNewton

MOST_BINS = 64  # Of a number, with one for missing values. A pair pools a category's further levels.
LINE, BEND, LEVEL, GAP, PAIR = range(5)  # The kinds of block. Those of one kind inform each other's variance.

_CURVE_RANK = 32
_AXIS_KNOTS, _AXIS_RANK, _SCREENED_RANK = 12, 10, 3
_EVEN = np.linspace(0, 1, _AXIS_KNOTS)
_AXIS_LEVELS = 0.01 + 0.98 * (_EVEN + np.sin(np.pi / 2 * _EVEN) ** 2) / 2  # Denser in the tails.
_MOST_PAIRED_COLUMNS = 40
_PAIRS_AT_ONCE, _PAIR_ROUNDS = 8, 3
_LEAST_SCORE = 1.5  # A pair's squared gradient over what noise would give.
_COPY_CORRELATION = 0.97
_FIRST_VARIANCE, _FIRST_PAIR_VARIANCE = 0.05, 0.1
_CURVE_UPDATES, _PAIR_UPDATES = (2, 6), 4  # The curvature is measured anew after the first, large steps.
_TOLERANCE = Tolerance(estimated=3e-4, proven=np.inf)  # Updating the penalties moves a fit by more than this.
_ONE_PROBLEM = Problems.grid(np.zeros(1, dtype=np.intp), 1)


@dataclass(frozen=True, eq=False)
class Bins:
    """A column's bins: a number's `knots` and then one for missing values, or levels, the commonest first."""

    share: NDArray  # Of the training rows in each bin.
    knots: NDArray | None = None
    median: float = 0.0
    bends: bool = False

    @property
    def has_gaps(self) -> bool:
        return self.knots is not None and len(self.share) > len(self.knots)

    @property
    def may_pair(self) -> bool:
        """A surface would bend a number that must stay straight."""
        return self.bends or self.knots is None or len(self.knots) <= 2

    @cached_property
    def bases(self) -> list[tuple[int, NDArray]]:
        """Each block's kind and (bins, terms) basis, centred and scaled to a total variance of 1."""
        if self.knots is None:
            return [(LEVEL, _standardised(np.eye(len(self.share)), self.share, centre=False))]
        x = np.append(self.knots, self.median)[: len(self.share)]
        known = self.share[: len(self.knots)].cumsum()
        low, high = self.knots[np.searchsorted(known / known[-1], [0.005, 0.995])]
        bases = [(LINE, np.clip(x, low, high)[:, None] if self.bends and low < high else x[:, None])]
        if self.bends:  # A ridge penalty on ramps is a penalty on roughness.
            ramps = np.clip((x[:, None] - self.knots[:-1]) / np.diff(self.knots), 0, 1)
            bases.append((BEND, _leading(ramps, self.share, _CURVE_RANK)))
        if self.has_gaps:
            bases.append((GAP, np.eye(len(x))[:, -1:]))
        return [(kind, _standardised(basis, self.share)) for kind, basis in bases]

    def axis(self, curvature: NDArray) -> NDArray:
        """The few bins at which a pair's surface is stored: most densely where the outcome is uncertain."""
        n_known = len(self.share) - self.has_gaps
        chosen = np.arange(min(n_known, _AXIS_KNOTS))
        if self.knots is not None and n_known > _AXIS_KNOTS:
            mass = 4 * curvature[:n_known] / (curvature[:n_known].sum() + 1e-30) + self.share[:n_known]
            levels = (mass.cumsum() - mass / 2) / mass.sum()
            chosen = np.unique(np.minimum(np.searchsorted(levels, _AXIS_LEVELS), n_known - 1))
        return np.append(chosen, n_known) if self.has_gaps else chosen

    def places(self, axis: NDArray) -> NDArray:
        """Each bin's place along an axis, counted in the axis's bins. Between them, surfaces are linear."""
        if self.knots is None:
            return np.minimum(np.arange(len(self.share)), len(axis) - 1)
        known = axis[: len(axis) - self.has_gaps]
        places = np.interp(self.knots, self.knots[known], np.arange(len(known)))
        return np.append(places, len(known)) if self.has_gaps else places

    def axis_terms(self, axis: NDArray) -> NDArray:
        """(bins, terms): a ramp between each two bins of an axis, and an indicator for a gap or a level."""
        places, steps = self.places(axis)[:MOST_BINS, None], np.arange(len(axis))
        if self.knots is None:
            return 1.0 * (places == steps)
        terms = np.clip(places - steps, 0, 1)
        if self.has_gaps:
            terms[-1] = np.clip(np.interp(self.median, self.knots, places[:-1, 0]) - steps, 0, 1)
            terms[-1, -1] = 1
        return terms


class BinnedRows(NamedTuple):
    """The rows that one model learns from."""

    bins: NDArray  # (columns, rows), uint16
    signs: NDArray  # (outputs, rows), int8: +1 and -1 for a label, or for each class against the rest
    weights: NDArray  # (1, rows), float32
    offset: NDArray | float = 0.0  # (outputs, rows): a part of the logits that is not fitted


@dataclass(frozen=True)
class Additive:
    """One fitted model. The last axis of each array runs over the outputs."""

    curves: NDArray  # (all columns' bins, outputs)
    intercept: NDArray
    pairs: NDArray  # (pairs, 2) columns
    surfaces: NDArray  # (pairs, rank, rank, outputs)
    bases: NDArray  # (columns, bins, rank)
    axes: Sequence[NDArray]
    starts: NDArray  # of each column's bins
    curvature: NDArray  # of the loss, in each bin of each column

    def tables(self, out: NDArray | None = None) -> NDArray:
        """(pairs, bins, bins, outputs)."""
        (n_pairs, rank, _, n_outputs), n_bins = self.surfaces.shape, self.bases.shape[1]
        half = (self.bases[self.pairs[:, 1], None] @ self.surfaces).reshape(n_pairs, rank, n_bins * n_outputs)
        out = None if out is None else out.reshape(n_pairs, n_bins, n_bins * n_outputs)
        return np.matmul(self.bases[self.pairs[:, 0]], half, out=out).reshape(
            n_pairs, n_bins, n_bins, n_outputs
        )

    def logits(self, bins: NDArray) -> NDArray:
        """(rows, outputs), from (columns, rows) bins."""
        from rarefit.solver import kernels

        logits = np.tile(self.intercept, (bins.shape[1], 1))
        cells, curves, tables = _cells(self.starts, len(self.pairs), self.bases.shape[1], len(self.intercept))
        curves[:] = self.curves
        self.tables(out=tables)
        kernels.look_up(bins, np.append(self.starts, self.bases.shape[1]), self.pairs, cells, logits)
        return logits

    def towards(self, other: "Additive", share: float) -> "Additive":
        """The model whose logits lie `share` of the way from this one's, without pairs, to the other's."""
        curves, intercept = (
            (1 - share) * getattr(self, name) + share * getattr(other, name)
            for name in ("curves", "intercept")
        )
        return replace(other, curves=curves, intercept=intercept, surfaces=share * other.surfaces)


def fit_additive(
    columns: Sequence[Bins], samples: Sequence[BinnedRows], named: Sequence[tuple[int, int]], search: bool
) -> list[tuple[Additive, Additive]]:
    """For each sample, the model of curves alone, and the one with the `named` pairs and those it finds."""
    design = _Design(columns, samples)
    for updates in _CURVE_UPDATES:
        design.learn(np.arange(len(samples)), updates)
    curved = design.models()
    if named or search:
        design.place_axes(named)
    if named:
        design.learn(design.add_pairs([list(named)] * len(samples)), _PAIR_UPDATES)
    going = np.arange(len(samples) if search else 0)
    for _ in range(_PAIR_ROUNDS):
        going = design.add_pairs([design.best_pairs(k) if k in going else [] for k in range(len(samples))])
        if going.size:
            design.learn(going, _PAIR_UPDATES)
    return list(zip(curved, design.models(), strict=True))


class _Design:
    """The samples' losses, as `Descent` asks for them. A problem's `subset` is its sample.

    Coefficients are (samples, outputs, width): the curves' terms, those of each pair, and the intercept.
    """

    dtype, hessian_cost = np.dtype(np.float32), np.inf

    def __init__(self, columns: Sequence[Bins], samples: Sequence[BinnedRows]) -> None:
        self._columns, self._samples, n_outputs = columns, samples, len(samples[0].signs)
        self._starts = np.cumsum([0, *(len(column.share) for column in columns)])
        bases = [np.hstack([basis for _, basis in column.bases]) for column in columns]
        self._basis = sparse.block_diag([sparse.coo_array(basis) for basis in bases], "csr", np.float32)
        self._transposed, self._n_terms = self._basis.T.tocsr(), self._basis.shape[1]
        self._squared = self._transposed.power(2)
        self._kind = np.array([kind for column in columns for kind, _ in column.bases])
        self._sizes = np.array([basis.shape[1] for column in columns for _, basis in column.bases])
        self._variance = np.full((len(samples), len(self._kind)), _FIRST_VARIANCE)
        self._pairs = [np.empty((0, 2), np.intp)] * len(samples)
        self._curvature = [np.empty(0)] * len(samples)
        self._axes: list[list[NDArray]] = [[]] * len(samples)
        self._bases = np.empty((len(samples), len(columns), 0, _AXIS_RANK), np.float32)
        self._sides = np.array(
            [[side @ one.weights[0] for side in _classes(one.signs)] for one in samples], float
        )
        logs = np.log(self._sides + 0.5)
        self._theta = np.zeros((len(samples), n_outputs, self._n_terms + 1))
        self._theta[..., -1] = logs - logs.mean(axis=1, keepdims=True) if n_outputs > 1 else -np.diff(logs)
        self._mean, self._diagonal = np.zeros((2, *self._theta.shape))

    @property
    def size(self) -> int:
        return self._theta[0].size

    def sides(self, problems: Problems) -> NDArray:
        return self._sides[problems.subset]

    def evaluate(self, problems: Problems, theta: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        loss, curvature, gradient = np.empty(len(theta)), np.empty(theta.shape[:2]), np.zeros(theta.shape)
        for at, k in enumerate(problems.subset):
            sums, residuals = self._sweep(k, theta[at])
            loss[at], curvature[at] = sums[0, 0], sums[2]
            self._project(k, self._sum_by_cell(k, residuals), gradient[at])
        return loss, curvature, gradient

    def precondition(self, vectors: NDArray, point: Point) -> NDArray:
        """By the diagonal, once centring has made the intercept independent of the other terms."""
        mean, diagonal = self._mean[point.slots, None], self._diagonal[point.slots, None]
        by_output = vectors.reshape(*vectors.shape[:2], *mean.shape[2:])
        solved = (by_output - by_output[..., -1:] * mean) / (diagonal + point.l2.reshape(mean.shape))
        solved[..., -1] -= np.vecdot(solved, mean)
        return solved.reshape(vectors.shape)

    def learn(self, which: NDArray, n_updates: int) -> None:
        """Alternate between the coefficients and their penalties."""
        for k in which:
            self._measure_curvature(k)
        problems = Problems.grid(np.arange(len(self._samples)), 1)
        losses: Any = self  # It has no Hessians, and their infinite cost says so.
        descent = Descent(losses, problems, self._theta, QuasiNewton(losses, problems), l1_ratio=0)
        for update in range(n_updates + 1):
            variance = np.repeat(self._variance[which], self._sizes, axis=1)[:, None]
            C = np.pad(variance, ((0, 0), (0, 0), (0, 1)), constant_values=1).repeat(
                self._theta.shape[1], axis=1
            )
            self._theta[which] = descent.run(which, C.reshape(len(which), -1), _TOLERANCE)[0]
            if update < n_updates:
                self._update_variances(which, variance)

    def _update_variances(self, which: NDArray, variance: NDArray) -> None:
        """Each is its block's summed squares over its degrees of freedom, with one typical term added."""
        information, starts = self._diagonal[which, :, :-1] * variance, np.cumsum(self._sizes) - self._sizes
        squares, freedom = (
            np.add.reduceat(each.sum(axis=1), starts, axis=1)
            for each in (self._theta[which, :, :-1] ** 2, information / (1 + information))
        )
        alike, used = self._kind[:, None] == np.arange(PAIR + 1), freedom > 0
        typical = np.exp((np.log(self._variance[which]) * used) @ alike / np.maximum(used @ (1.0 * alike), 1))
        updated = (squares + typical[:, self._kind]) / (freedom + 1)
        self._variance[which] = np.where(used, updated, self._variance[which])

    def place_axes(self, named: Sequence[tuple[int, int]]) -> None:
        """Give each sample its own axes, for the columns that matter most in it and for those named."""
        n_bins = min(int(np.diff(self._starts).max()), MOST_BINS)
        bases = np.zeros((len(self._samples), len(self._columns), n_bins, _AXIS_RANK), np.float32)
        for k, theta in enumerate(self._theta):
            self._measure_curvature(k)
            curves = np.split(self._basis @ theta[:, : self._n_terms].T, self._starts[1:-1])
            spread = [
                (c.share @ (own - c.share @ own) ** 2).sum()
                for c, own in zip(self._columns, curves, strict=True)
            ]
            ranked = [j for j in np.argsort(spread) if self._columns[j].may_pair]
            paired = np.union1d(ranked[-_MOST_PAIRED_COLUMNS:], named).astype(int)
            terms, shares = np.zeros((len(paired), n_bins, _AXIS_KNOTS + 1)), np.zeros((len(paired), n_bins))
            self._axes[k] = [np.empty(0, np.intp)] * len(self._columns)
            for j, own_terms, share in zip(paired, terms, shares, strict=True):
                own = self._curvature[k][self._starts[j] : self._starts[j + 1]]
                self._axes[k][j] = axis = self._columns[j].axis(own)
                own_terms[: len(own), : len(axis)] = self._columns[j].axis_terms(axis)
                share += np.bincount(np.minimum(np.arange(len(own)), n_bins - 1), own / own.sum(), n_bins)
            bases[k, paired] = _standardised(_leading(terms, shares, _AXIS_RANK), shares)
        self._bases = bases

    def best_pairs(self, k: int) -> list[tuple[int, int]]:
        """Score every pair at once, by the squared gradients of its smoothest terms over their variance."""
        sample, paired = self._samples[k], np.flatnonzero([len(axis) for axis in self._axes[k]])
        residuals = self._sweep(k, self._theta[k])[1]
        bases, n_paired = self._bases[k, :, :, -_SCREENED_RANK:].mT, len(paired)
        terms = np.empty((n_paired, _SCREENED_RANK, residuals.shape[1]), np.float32)
        for j, own in zip(paired, terms, strict=True):
            bases[j].take(sample.bins[j], axis=1, out=own, mode="clip")
        flat, squares = (
            terms.reshape(n_paired * _SCREENED_RANK, residuals.shape[1]),
            np.einsum("jri,jri->ji", terms, terms),
        )
        gradients = sum(((flat * own) @ flat.T) ** 2 for own in residuals)
        variances = _variances(residuals, sample).sum(axis=0)
        by_pair = np.reshape(gradients, (n_paired, _SCREENED_RANK) * 2).sum(axis=(1, 3))
        score = np.triu(by_pair / ((squares * variances) @ squares.T + 1e-3), 1)
        taken = np.searchsorted(paired, self._pairs[k]).T
        score[*taken] = score[*taken[::-1]] = 0
        overlap = (terms[:, -1] * variances) @ terms[:, -1].T
        correlation = abs(overlap) / np.sqrt(np.outer(overlap.diagonal(), overlap.diagonal()) + 1e-30)
        best: list[tuple[int, int]] = []
        while len(best) < _PAIRS_AT_ONCE and score.max(initial=0) > _LEAST_SCORE:
            first, second = divmod(score.argmax(), n_paired)
            best.append((paired[first], paired[second]))
            # Near-copies of these columns would score as high for the same reason.
            alike = np.outer(correlation[first], correlation[second]) > _COPY_CORRELATION
            score[alike | alike.T] = score[first, second] = 0
        return best

    def add_pairs(self, new: Sequence[list[tuple[int, int]]]) -> NDArray:
        """Returns the samples that gained any. One with fewer pairs than the others leaves places empty."""
        self._pairs = [
            np.array([*old, *own], np.intp).reshape(-1, 2) for old, own in zip(self._pairs, new, strict=True)
        ]
        n_more = max(map(len, self._pairs)) - int((self._kind == PAIR).sum())
        self._kind, self._sizes = (
            np.append(self._kind, [PAIR] * n_more).astype(int),
            np.append(self._sizes, [_AXIS_RANK**2] * n_more).astype(int),
        )
        self._variance = np.pad(self._variance, ((0, 0), (0, n_more)), constant_values=_FIRST_PAIR_VARIANCE)
        self._theta, self._mean, self._diagonal = (
            np.insert(each, [-1] * (n_more * _AXIS_RANK**2), 0, axis=2)
            for each in (self._theta, self._mean, self._diagonal)
        )
        return np.flatnonzero([len(own) for own in new])

    def models(self) -> list[Additive]:
        return [self._model(k, theta) for k, theta in enumerate(self._theta)]

    def _model(self, k: int, theta: NDArray) -> Additive:
        coef, pairs = np.ascontiguousarray(theta.T, np.float32), self._pairs[k]
        surfaces = coef[self._n_terms : -1].reshape(-1, _AXIS_RANK, _AXIS_RANK, len(theta))[: len(pairs)]
        curves = self._basis @ coef[: self._n_terms]
        return Additive(
            curves,
            coef[-1],
            pairs,
            surfaces,
            self._bases[k],
            self._axes[k],
            self._starts,
            self._curvature[k],
        )

    def _sweep(self, k: int, theta: NDArray) -> tuple[NDArray, NDArray]:
        """The loss and its sums, and the (outputs, rows) residuals."""
        from rarefit.solver import kernels

        sample = self._samples[k]
        margins = np.ascontiguousarray(self._model(k, theta).logits(sample.bins).T)
        margins += sample.offset
        no_intercepts = np.zeros(len(margins), np.float32)
        return kernels.sweep(
            len(margins) > 1, margins, no_intercepts, sample.signs, sample.weights, _ONE_PROBLEM, False
        )

    def _sum_by_cell(self, k: int, values: NDArray) -> tuple[NDArray, NDArray]:
        """Of (outputs, rows) values, in the shapes of the curves and of the pairs' tables."""
        from rarefit.solver import kernels

        pairs, n_bins = self._pairs[k], self._bases.shape[2]
        cells, curves, tables = _cells(self._starts, len(pairs), n_bins, len(values))
        kernels.sum_up(
            self._samples[k].bins,
            np.append(self._starts, n_bins),
            pairs,
            cells,
            np.ascontiguousarray(values.T),
        )
        return curves, tables

    def _project(self, k: int, sums: tuple[NDArray, NDArray], out: NDArray, squared: bool = False) -> None:
        """Write the sums over rows of each term, or of its square, times the values that were summed."""
        (curves, tables), bases = sums, (self._bases[k] ** 2 if squared else self._bases[k]).mT
        first, second = bases[self._pairs[k].T]
        n_pairs, n_bins, _, n_outputs = tables.shape
        half = (first @ tables.reshape(n_pairs, n_bins, n_bins * n_outputs)).reshape(
            n_pairs, _AXIS_RANK, n_bins, n_outputs
        )
        by_term = (second[:, None] @ half).reshape(-1, n_outputs)
        out[:, : self._n_terms] = ((self._squared if squared else self._transposed) @ curves).T
        out[:, self._n_terms : self._n_terms + len(by_term)] = by_term.T
        out[:, -1] = curves[: self._starts[1]].sum(axis=0)

    def _measure_curvature(self, k: int) -> None:
        variances = _variances(self._sweep(k, self._theta[k])[1], self._samples[k])
        sums, mean, diagonal = self._sum_by_cell(k, variances), self._mean[k], self._diagonal[k]
        self._curvature[k] = sums[0].sum(axis=1)
        self._project(k, sums, mean)
        self._project(k, sums, diagonal, squared=True)
        diagonal[:, -1] += 1e-6
        mean /= diagonal[:, -1:]
        mean[:, -1] = 0
        diagonal[:] = np.maximum(diagonal - diagonal[:, -1:] * mean**2, 0)


def _cells(starts: NDArray, n_pairs: int, n_bins: int, n_outputs: int) -> tuple[NDArray, NDArray, NDArray]:
    """Zeroed cells as the kernels take them, and views of them as the curves and as the pairs' tables."""
    cells = np.zeros((starts[-1] + n_pairs * n_bins**2 + 1, n_outputs), np.float32)
    return cells, cells[: starts[-1]], cells[starts[-1] : -1].reshape(n_pairs, n_bins, n_bins, n_outputs)


def _classes(signs: NDArray) -> NDArray:
    return signs > 0 if len(signs) > 1 else np.vstack([signs > 0, signs < 0])


def _variances(residuals: NDArray, sample: BinnedRows) -> NDArray:
    """weight · p · (1 - p), since a residual's size is the weight times p or 1 - p."""
    size = np.abs(residuals)
    return size * np.maximum(1 - size / sample.weights, 0) + np.float32(1e-12)


def _leading(terms: NDArray, share: NDArray, rank: int) -> NDArray:
    """The principal components of (..., bins, terms), the largest last. They carry the same prior."""
    centred = terms - share[..., None, :] @ terms
    return centred @ np.linalg.eigh((centred.mT * share[..., None, :]) @ centred)[1][..., -rank:]


def _standardised(basis: NDArray, share: NDArray, centre: bool = True) -> NDArray:
    centred = basis - share[..., None, :] @ basis
    variance = (share[..., None, :] @ centred**2).sum(axis=-1, keepdims=True)
    return (centred if centre else basis) / np.sqrt(
        np.where(variance > 1e-24 * (basis**2).max(), variance, np.inf)
    )
