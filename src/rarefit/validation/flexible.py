"""The flexible candidates: curves, and curves with pairs. Each training subset learns its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit.features import EMBEDDING, AnyBlock
from rarefit.features.layout import side_by_side
from rarefit.model import AnyOutcome, Classes
from rarefit.rows import Rows, in_row_blocks
from rarefit.solver.additive import Additive, BinnedRows, fit_additive
from rarefit.solver.problems import balancing_weights
from rarefit.solver.shards import Threads
from rarefit.validation.binning import Binned, as_blocks
from rarefit.validation.plan import Plan

MOST_COLUMNS = 128
# Beyond this many rows, the larger classes are sampled. The delivered model may learn from ten times as many.
MOST_ROWS = 100_000
_SHARES = (0.25, 0.5, 0.75, 1.0)  # Of the pairs' effect, among which held-out rows choose.
_BINS_AT_ONCE = 2**25


@dataclass(frozen=True)
class _Fit:
    """One label's, or all classes', models from one subset. `linear` multiplies the embedding."""

    columns: tuple[int, ...]
    rows: NDArray
    linear: NDArray | None
    curved: Additive
    paired: Additive

    def model(self, share: float) -> Additive:
        """With this share of what the pairs changed."""
        return self.curved.towards(self.paired, float(share)) if share else self.curved


class Flexible:
    """Fits of curves and pairs for each round and then each split, of each label or of all classes.

    `straight` holds the coefficients of a model without them, in the same order, where that matters: an
    embedding keeps them, and a column that a lasso dropped stays out.
    """

    def __init__(
        self,
        binned: Binned,
        rows: Rows,
        plan: Plan,
        outcome: AnyOutcome,
        weighted: bool,
        straight: NDArray | None,
    ) -> None:
        self.binned, self.rows, self.plan, self.outcome = binned, rows, plan, outcome
        self._weighted, self._straight = weighted, straight
        self._softmax = isinstance(outcome, Classes)
        subsets = np.r_[plan.train, plan.split_train]
        # Rounds share the splits that they have in common, unless each brings its own straight fit.
        keys = subsets if straight is None else np.arange(len(subsets))
        _, first, shared = np.unique(keys, return_index=True, return_inverse=True)
        with Threads.open() as threads:
            n_targets = 1 if self._softmax else len(outcome.names)
            found = [self._fit(target, subsets[first], first, threads) for target in range(n_targets)]
        self.fits = [[own[at] for at in shared] for own in found]

    def _fit(self, target: int, subsets: NDArray, places: NDArray, threads: Threads) -> list[_Fit]:
        drawn = [self._draw(target, subset) for subset in subsets]
        outputs = slice(None) if self._softmax else slice(target, target + 1)
        straight = [None if self._straight is None else self._straight[place, outputs] for place in places]
        chosen = self._columns(drawn, straight)
        # Binned beforehand, or each thread would bin every column for itself.
        list(threads.map(self.binned.__getitem__, set().union(*chosen) - self.binned.keys()))

        def fit(batch: list[int]) -> list[_Fit]:
            columns, samples, linears = chosen[batch[0]], [], []
            for k in batch:
                rows, signs, weights, _ = drawn[k]
                linears.append(linear := self._embedding_part(straight[k]))
                offset = (
                    0.0 if linear is None else _times(self.binned.features.values[EMBEDDING], rows, linear).T
                )
                samples.append(BinnedRows(self.binned.bins(columns, rows), signs, weights, offset))
            position = {self.binned.columns[j].name: at for at, j in enumerate(columns)}
            named = [(position[first], position[second]) for first, second in self.binned.shapes.named]
            models = fit_additive(
                [self.binned[j][0] for j in columns], samples, named, self.binned.shapes.search
            )
            return [
                _Fit(
                    columns,
                    drawn[k][0],
                    linear,
                    *(replace(one, intercept=one.intercept + drawn[k][3]) for one in both),
                )
                for k, linear, both in zip(batch, linears, models, strict=True)
            ]

        batches = list(_batches(chosen, [len(rows) for rows, *_ in drawn], threads.count))
        found = {
            k: one
            for batch, fits in zip(batches, threads.each(fit, batches), strict=True)
            for k, one in zip(batch, fits, strict=True)
        }
        return [found[k] for k in range(len(subsets))]

    def _draw(self, target: int, subset: int) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """The rows to learn from, their signs and weights, and what sampling took from the intercepts."""
        y = self.rows.targets if self._softmax else self.rows.targets[:, target]
        rows, n_classes = self._rows_of(subset), len(self.outcome.names) if self._softmax else 2
        rows = rows[y[rows] >= 0]
        classes = y[rows].astype(np.intp)
        most = MOST_ROWS * (10 if subset == self.plan.train[-1] else 1) / min(n_classes, 10)
        rate = most / np.maximum(np.bincount(classes, minlength=n_classes), most)
        kept = self._lots[rows] < rate[classes]
        rows, classes = rows[kept], classes[kept]
        weights = self.plan.member[subset, self.plan.cell[rows]]
        weights = weights if self.rows.weights is None else weights * self.rows.weights[rows]
        if self._weighted:
            weights, rate = (
                weights * balancing_weights(np.bincount(classes, weights, n_classes))[classes],
                rate**0,
            )
        # Unequal weights hold only as much evidence as fewer equal ones (Kish).
        weights = weights * weights.sum() / max(weights @ weights, 1e-300)
        outputs = np.arange(n_classes) if self._softmax else np.array([1])
        shift = -np.log(rate[outputs] / (1 if self._softmax else rate[0]))
        signs = np.where(classes == outputs[:, None], 1, -1).astype(np.int8)
        return rows, signs, weights[None].astype(np.float32), shift.astype(np.float32)

    def _rows_of(self, subset: int) -> NDArray:
        inside = self.plan.rows(subset)
        return np.flatnonzero(inside if self.rows.weights is None else inside & (self.rows.weights > 0))

    @cached_property
    def _lots(self) -> NDArray:
        return np.random.default_rng(0).random(len(self.rows), np.float32)

    def _columns(self, drawn: list[Any], straight: list[NDArray | None]) -> list[tuple[int, ...]]:
        """For each fit, the columns that it may use: of very many, those most related to the outcome."""
        columns, shapes = self.binned.columns, self.binned.shapes
        merit = np.ones((len(drawn), len(columns)))
        if len(columns) > MOST_COLUMNS:
            merit += _association(self.binned, drawn)
        if shapes.selects:
            layout = self.binned.features.layout
            own = [layout.columns[column.name] for column in columns]
            merit *= np.array([[coef is not None and coef[:, at].any() for at in own] for coef in straight])
        named = {name for pair in shapes.named for name in pair} | set(shapes.bending or ())
        merit[:, [column.name in named for column in columns]] = np.inf
        best = np.argsort(-merit, axis=1, kind="stable")[:, : max(MOST_COLUMNS, len(named))]
        return [
            tuple(sorted(own[: max(np.count_nonzero(row), 1)].tolist()))
            for row, own in zip(merit, best, strict=True)
        ]

    def _embedding_part(self, straight: NDArray | None) -> NDArray | None:
        own = self.binned.features.layout.columns.get(EMBEDDING)
        return None if straight is None or own is None else straight[:, own].astype(np.float32)

    def logits(self, place: int, subset: int, *shares: NDArray) -> tuple[NDArray, ...]:
        """A subset's rows, and their logits from a round's or split's fits at each share of the pairs."""
        rows, parts = self._rows_of(subset), []
        bins = lru_cache(1)(partial(self.binned.bins, rows=rows))
        for fits, own in zip(self.fits, np.transpose(shares), strict=True):
            fit = fits[place]
            parts.append(np.stack([fit.model(share).logits(bins(fit.columns)) for share in own]))
            if fit.linear is not None:
                parts[-1] += _times(self.binned.features.values[EMBEDDING], rows, fit.linear)
        return rows, *np.concatenate(parts, axis=2)

    def best_shares(self) -> NDArray:
        """(rounds, targets): how much of the pairs' effect does best on each round's held-out rows."""
        plan, losses = self.plan, np.zeros((len(self.plan.train), len(_SHARES), len(self.fits)))
        ends = np.zeros(len(self.fits)), np.ones(len(self.fits))

        def judge(split: int) -> list[NDArray]:
            held = plan.split_held[split]
            at, without, with_pairs = self.logits(len(plan.train) + split, held, *ends)
            rows = self.rows.take(at).weighted(plan.member[held, plan.cell[at]])
            logits = (without + share * (with_pairs - without) for share in _SHARES)
            return [rows.total(np.nan_to_num(self.outcome.losses(each, rows.targets))) for each in logits]

        with Threads.open() as threads:
            np.add.at(losses, plan.split_round, list(threads.map(judge, range(len(plan.split_round)))))
        return np.array(_SHARES)[losses.argmin(axis=1)]


@dataclass(frozen=True)
class FlexibleFits:
    """As `Fits`, for the flexible models with a `share` (rounds, targets) of their pairs."""

    flexible: Flexible
    share: NDArray

    def held_out(
        self, round_: int, read: Callable[[NDArray], NDArray] = np.asarray
    ) -> tuple[NDArray, NDArray]:
        plan = self.flexible.plan
        found = [
            self.flexible.logits(len(plan.train) + split, plan.split_held[split], self.share[round_])
            for split in plan.splits_of(round_)
        ]
        rows, logits = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(rows, kind="stable")
        return rows[order], read(logits[order])

    def tested(self, round_: int, read: Callable[[NDArray], NDArray] = np.asarray) -> tuple[NDArray, NDArray]:
        rows, logits = self.flexible.logits(round_, self.flexible.plan.test[round_], self.share[round_])
        return rows, read(logits)

    def varies(self, round_: int) -> NDArray:
        return np.array([fits[round_].curved.curves.any() for fits in self.flexible.fits])

    def delivered(self) -> tuple[tuple[AnyBlock, ...], NDArray, NDArray]:
        """The final round's blocks, coefficients and intercepts."""
        binned, coefs, intercepts = self.flexible.binned, [], []
        straight = [block for block in binned.features.blocks if block.group in ("columns", "embedding")]
        for fits, share in zip(self.flexible.fits, self.share[-1], strict=True):
            fit = fits[len(self.flexible.plan.test)]
            coef, intercept = as_blocks(fit.model(share), binned, fit.columns, fit.rows)
            coefs.append(coef if fit.linear is None else coef | {straight[-1]: fit.linear})
            intercepts.append(intercept)
        return *side_by_side(straight, coefs), np.concatenate(intercepts)


def _batches(columns: list[tuple[int, ...]], n_rows: list[int], n_threads: int) -> Iterator[list[int]]:
    """Fits that use the same columns are solved together, as far as threads and memory allow."""
    for own in dict.fromkeys(columns):
        alike = [k for k, other in enumerate(columns) if other == own]
        n_batches = max(n_threads, sum(n_rows[k] for k in alike) * len(own) // _BINS_AT_ONCE + 1)
        batches: list[list[int]] = [[] for _ in range(min(n_batches, len(alike)))]
        for k in sorted(alike, key=lambda k: -n_rows[k]):  # The final fit can have far more rows.
            min(batches, key=lambda batch: (sum(n_rows[other] for other in batch), len(batch))).append(k)
        yield from batches


def _times(vectors: Any, rows: NDArray, coef: NDArray) -> NDArray:
    blocks = in_row_blocks(len(rows), coef.shape[1])
    return np.concatenate([np.asarray(vectors[rows[some]] @ coef.T, np.float32) for some in blocks])


def _association(binned: Binned, drawn: list[Any]) -> NDArray:
    """(fits, columns): the score test of each column's best term, straight or folded at its centre."""
    X, n_outputs = binned.features.first_part, len(drawn[0][1])
    weights, residuals = np.zeros((len(drawn), X.shape[0])), np.zeros((len(drawn), n_outputs, X.shape[0]))
    for k, (rows, signs, weight, _) in enumerate(drawn):
        weights[k, rows] = share = weight[0] / max(weight.sum(), 1e-30)
        residuals[k][:, rows] = share * (signs - (signs @ share)[:, None])
    against = np.vstack([weights, residuals.reshape(-1, X.shape[0])])
    sums, squares = np.zeros((2, len(against), X.shape[1])), np.zeros((len(drawn), X.shape[1]))
    for some in in_row_blocks(*X.shape):
        sums += [against[:, some] @ terms for terms in (X[some], abs(X[some]))]
        squares += weights[:, some] @ (X[some] * X[some])
    covariances = sums[:, len(drawn) :].reshape(2, len(drawn), n_outputs, -1)
    score = ((covariances**2).sum(axis=2) / (squares - sums[:, : len(drawn)] ** 2 + 1e-9)).max(axis=0)
    return np.maximum.reduceat(
        score, np.cumsum([0, *(column.width for column in binned.columns[:-1])]), axis=1
    )
