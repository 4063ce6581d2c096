"""Which rows each fit trains on, and which rows judge it.

A *round* makes one model from its training rows alone, and has inner *splits* of those rows on
which to make its choices. Nested validation is a round for each fold of each repeat, then the final
round on all rows, which has the splits of every repeat. Rounds share the inner fits they have in
common: 5 folds need 16 fits rather than 31.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rarefit.rows import Rows
from rarefit.solver import Targets
from rarefit.solver.problems import balancing_weights

INNER_FOLDS = 5


class _Round(NamedTuple):
    """Masks over the cells. Each split holds out the training cells of one of the `inner` masks."""

    train: NDArray
    inner: Sequence[NDArray]
    test: NDArray | None = None


@dataclass(frozen=True)
class Plan:
    """Subsets are rows of `member`, which holds the weight of each cell's rows in each: mostly 0 or 1."""

    cell: NDArray  # (rows,)
    member: NDArray  # (subsets, cells)
    train: NDArray  # (rounds,): the final round is last
    test: NDArray  # (rounds - 1,): one repeat after another
    split_round: NDArray  # (splits,)
    split_train: NDArray
    split_held: NDArray
    repeats: int = 1

    @classmethod
    def of_folds(cls, fold: NDArray, nested: bool) -> Self:
        """`fold` is (rows,), or (repeats, rows)."""
        cell, repeats = _cells(np.atleast_2d(fold), fold.shape[-1])
        n_folds = fold.max() + 1
        # With many folds, inner folds join several, or the fits would grow with the square of their number.
        n_inner = min(n_folds, INNER_FOLDS) if nested else n_folds
        inner = [[own % n_inner == k for k in range(n_inner)] for own in repeats]
        rounds = [
            _Round(own != k, masks, own == k)
            for own, masks in zip(repeats, inner, strict=True)
            for k in range(n_folds if nested else 0)
        ]
        final = _Round(repeats[0] >= 0, [mask for masks in inner for mask in masks])
        return replace(cls._of_rounds(cell, [*rounds, final]), repeats=len(repeats))

    @classmethod
    def of_sites(cls, site: NDArray, fold: NDArray) -> Self:
        """Each site is left out in turn, and rows of site -1 take no part.

        The inner folds cut across the sites, so that their differing baselines do not enter the tuning.
        """
        cell, (site, fold) = _cells([site, fold], len(site))
        inner = [fold == k for k in range(fold.max() + 1)]
        rounds = [_Round((site >= 0) & (site != k), inner, site == k) for k in range(site.max() + 1)]
        return cls._of_rounds(cell, [*rounds, _Round(site >= 0, inner)])

    @classmethod
    def of_splits(cls, splits: Iterable[tuple[NDArray, NDArray]], n_rows: int) -> Self:
        """The final round alone, with any (train, held out) rows as its splits, or with none."""
        everyone = np.arange(n_rows)
        times = (np.bincount(everyone[rows], minlength=n_rows) for split in splits for rows in split)
        cell, sides = _cells(times, n_rows)
        member = np.vstack([np.ones(sides.shape[1]), sides])
        trains, first = np.arange(1, len(member), 2), np.zeros(1, dtype=np.intp)
        return cls(cell, member, first, first[:0], np.zeros_like(trains), trains, trains + 1)

    @classmethod
    def _of_rounds(cls, cell: NDArray, rounds: Sequence[_Round]) -> Self:
        numbers: dict[bytes, int] = {}

        def subset(mask: NDArray) -> int:
            return numbers.setdefault(mask.tobytes(), len(numbers))

        train = np.array([subset(one.train) for one in rounds])
        test = np.array([subset(one.test) for one in rounds if one.test is not None], dtype=np.intp)
        splits = [
            (number, subset(one.train & ~held), subset(one.train & held))
            for number, one in enumerate(rounds)
            for held in one.inner
            if (one.train & held).any()
        ]
        member = np.array([np.frombuffer(mask, dtype=bool) for mask in numbers], dtype=float)
        return cls(cell, member, train, test, *np.array(splits).T)

    def uncensored(self, rows: Rows) -> Self:
        """With each subset weighted for censoring from its own rows, so that no other outcome reaches it."""
        if rows.time is None:
            return self
        # Rows that left early have no label to weigh, so they can share a cell.
        time = np.unique(np.where(np.isnan(rows.targets[:, 0]), -1, rows.time), return_inverse=True)[1]
        _, first, cell = np.unique(time * self.member.shape[1] + self.cell, True, True)
        weights = [rows.censoring_weights(self.rows(subset))[first] for subset in range(len(self.member))]
        return replace(self, cell=cell, member=self.member[:, self.cell[first]] * weights)

    @property
    def n_folds(self) -> int:
        return len(self.test) // self.repeats

    def rows(self, subset: int) -> NDArray:
        return (self.member[subset] > 0)[self.cell]

    def splits_of(self, round_: int) -> NDArray:
        return np.flatnonzero(self.split_round == round_)

    def repeats_of(self, round_: int) -> int:
        """How many of a round's splits hold out each of its rows."""
        return self.repeats if round_ == len(self.test) else 1

    def label_targets(self, Y: NDArray, weight: NDArray | None = None) -> Targets:
        """A target for each column of a 0/1/NaN matrix."""
        signs = np.ascontiguousarray(((Y == 1).view(np.int8) - (Y == 0).view(np.int8)).T)
        return Targets(signs, self.member, self.cell, weight)

    def class_targets(
        self,
        classes: NDArray,
        n_classes: int,
        code: NDArray | None,
        weight: NDArray | None = None,
        class_weight: NDArray | str | None = None,
    ) -> Targets:
        """A target for each column of `code`, or softmax. "balanced" is worked out within each subset."""
        cell = classes * self.member.shape[1] + self.cell
        subsets = np.repeat(self.member[:, None], n_classes, axis=1)
        if isinstance(class_weight, str):
            sizes = np.bincount(cell, weight, subsets[0].size).reshape(n_classes, -1)
            subsets *= balancing_weights(self.member @ sizes.T)[:, :, None]
        elif class_weight is not None:
            subsets *= class_weight[:, None]
        signs = 2 * np.eye(n_classes, dtype=np.int8) - 1 if code is None else code.T
        return Targets(signs, subsets.reshape(len(subsets), -1), cell, weight, classes, softmax=code is None)


def _cells(labellings: Iterable[NDArray], n_rows: int) -> tuple[NDArray, NDArray]:
    """Each row's cell and each cell's labels. Rows that agree in every labelling (from -1) form a cell."""
    cell, labels = np.zeros(n_rows, dtype=np.intp), np.zeros((0, 1), dtype=np.intp)
    for labelling in labellings:
        kinds = labelling.max() + 2
        present = np.bincount(key := cell * kinds + labelling + 1) > 0
        cell, (old, new) = (np.cumsum(present) - 1)[key], np.divmod(present.nonzero()[0], kinds)
        labels = np.vstack([labels[:, old], new - 1])
    return cell, labels
