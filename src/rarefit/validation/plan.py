"""Which rows each fit trains on, and which rows judge it.

A *round* makes one model from its training rows alone, and has inner *splits* of those rows on
which to make its choices. Nested validation is a round for each fold, then the final round on all
rows. Rounds share the inner fits they have in common: 5 folds need 16 fits rather than 31.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rarefit.solver import Targets
from rarefit.solver.problems import balancing_weights

_MOST_INNER_FOLDS = 5


@dataclass(frozen=True)
class Plan:
    """Subsets are rows of `member`, which says how often each cell's rows are in each."""

    cell: NDArray  # (rows,)
    member: NDArray  # (subsets, cells)
    train: NDArray  # (rounds,): the final round is last
    test: NDArray  # (rounds - 1,)
    split_round: NDArray  # (splits,)
    split_train: NDArray
    split_held: NDArray

    @classmethod
    def of_folds(cls, fold: NDArray, nested: bool) -> "Plan":
        folds = frozenset(range(fold.max() + 1))
        tests = [frozenset({k}) for k in sorted(folds)] if nested else []
        trains = [folds - test for test in tests] + [folds]
        # With many sites, inner folds join several, or the fits would grow with the square of the sites.
        n_inner = min(len(folds), _MOST_INNER_FOLDS) if nested else len(folds)
        splits = [
            (number, train - held, held)
            for number, train in enumerate(trains)
            for inner in range(n_inner)
            if (held := frozenset(k for k in train if k % n_inner == inner))
        ]
        named = [*trains, *tests, *(side for _, *sides in splits for side in sides)]
        index = {subset: k for k, subset in enumerate(dict.fromkeys(named))}
        member = np.array([[k in subset for k in sorted(folds)] for subset in index], dtype=float)
        table = np.array([(number, index[train], index[held]) for number, train, held in splits])
        return cls(fold, member, np.arange(len(trains)), np.arange(len(tests)) + len(trains), *table.T)

    @classmethod
    def of_splits(cls, splits: Iterable[tuple[NDArray, NDArray]], n_rows: int) -> "Plan":
        """The final round alone, with any (train, held out) rows as its splits, or with none."""
        everyone, cell = np.arange(n_rows), np.zeros(n_rows, dtype=np.intp)
        member = np.ones((1, 1))
        for rows in (side for split in splits for side in split):
            times = np.bincount(everyone[rows], minlength=n_rows)
            kinds = times.max() + 1
            present = np.bincount(key := cell * kinds + times) > 0
            cell, (old, new) = (np.cumsum(present) - 1)[key], np.divmod(present.nonzero()[0], kinds)
            member = np.vstack([member[:, old], new])
        trains, first = np.arange(1, len(member), 2), np.zeros(1, dtype=np.intp)
        return cls(cell, member, first, first[:0], np.zeros_like(trains), trains, trains + 1)

    def rows(self, subset: int) -> NDArray:
        return (self.member[subset] > 0)[self.cell]

    def splits_of(self, round_: int) -> NDArray:
        return np.flatnonzero(self.split_round == round_)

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
