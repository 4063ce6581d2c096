"""What is known about each row, and what a model says about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Rows:
    """`targets` are (rows, labels) of 1, 0 and NaN for unknown, or (rows,) classes with -1 for unknown.

    `patients` are integer codes from 0. Without them, each row is a different patient.
    """

    targets: NDArray
    patients: NDArray | None = None
    weights: NDArray | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: NDArray) -> Self:
        patients, weights = (None if each is None else each[rows] for each in (self.patients, self.weights))
        return type(self)(self.targets[rows], patients, weights)

    def indicator(self, k: int) -> NDArray:
        """Label `k`, or class `k` against the rest, as 1, 0 and NaN."""
        if self.targets.ndim == 2:
            return self.targets[:, k]
        return np.where(self.targets < 0, np.nan, self.targets == k)

    def count_patients(self, marked: NDArray) -> float:
        """The patients with a marked row. Where each row is a patient, one of weight 3 stands for three."""
        if self.weights is not None:
            marked = marked & (self.weights > 0)
        if self.patients is not None:
            return int(np.count_nonzero(np.bincount(self.patients[marked])))
        if self.weights is None:
            return int(np.count_nonzero(marked))
        return np.maximum(self.weights[marked], 1).sum()


@dataclass(frozen=True)
class Predictions:
    """`risk` is (rows, labels or classes). `decision` is (rows, labels) flags, or (rows,) classes.

    A row that was not scored has NaN, or the class -1. A label without a threshold has NaN flags.
    """

    risk: NDArray
    decision: NDArray

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([p.risk for p in parts]), np.concatenate([p.decision for p in parts]))

    def take(self, rows: NDArray) -> Self:
        if rows.dtype == bool and rows.all():
            return self
        return type(self)(self.risk[rows], self.decision[rows])

    def spread(self, scored: NDArray) -> Self:
        """These predictions at the rows marked in `scored`, and none at the others."""
        no_decision = -1 if self.decision.ndim == 1 else np.nan
        return type(self)(place(self.risk, scored, np.nan), place(self.decision, scored, no_decision))


def place(values: NDArray, mask: NDArray, fill: float) -> NDArray:
    if mask.all():
        return values
    placed = np.full((len(mask), *values.shape[1:]), fill, dtype=values.dtype)
    placed[mask] = values
    return placed


def in_row_blocks(n_rows: int, width: int) -> list[slice]:
    """Slices of the rows, so short that `width` numbers for each row stay small."""
    step = max(1, _CELLS_AT_ONCE // max(width, 1))
    return [slice(start, start + step) for start in range(0, max(n_rows, 1), step)]
