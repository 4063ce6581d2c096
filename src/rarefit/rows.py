"""What is known about each row, and what a model says about it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Rows:
    """`targets` are (rows, labels) of 1, 0 and NaN for unknown, or (rows,) classes with -1 for unknown.

    `patients` are integer codes from 0. Without them, each row is a different patient. `time` is each
    row's follow-up, cut off at the horizon. With it there is one label, which is unknown for a patient
    who left before the horizon.
    """

    targets: NDArray
    patients: NDArray | None = None
    weights: NDArray | None = None
    time: NDArray | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: NDArray) -> Self:
        arrays = (self.patients, self.weights, self.time)
        return type(self)(self.targets[rows], *(None if each is None else each[rows] for each in arrays))

    def weighted(self, factor: NDArray | float) -> Self:
        return replace(self, weights=(np.ones(len(self)) if self.weights is None else self.weights) * factor)

    def repeated(self, rows: NDArray, repeats: int) -> Self:
        """These rows, each of which comes `repeats` times. Copies are one patient and share a weight."""
        if repeats == 1:
            return self.take(rows)
        patients = np.arange(len(self)) if self.patients is None else self.patients
        return replace(self, patients=patients).weighted(1 / repeats).take(rows)

    @property
    def reach_horizon(self) -> bool:
        """False if some patients left early and none stayed to the end, so that their risk is unknown."""
        return self.time is None or bool((self.targets == 0).any() or not self.total(np.isnan(self.targets)))

    def prevalence(self, k: int) -> float:
        """The weighted share of positives where label or class `k` is known, or NaN."""
        y = self.indicator(k)
        return float(self.total(y == 1) / known) if (known := self.total(y >= 0)) else np.nan

    def uncensored(self) -> Self:
        """With weights by which the patients who stayed also stand for those who left early."""
        return self if self.time is None else replace(self.weighted(self.censoring_weights()), time=None)

    def censoring_weights(self, among: NDArray | bool = True) -> NDArray:
        """One over the chance of being followed up to each row's time, by Kaplan-Meier on the rows `among`.

        At a tie the event comes first, so that the weighted share of events is their Kaplan-Meier risk.
        """
        step, weights = self._steps, among * (np.ones(len(self)) if self.weights is None else self.weights)
        leaving = np.bincount(step, weights * np.isnan(self.targets[:, 0]))[:-1]
        staying = np.bincount(step, weights)[::-1].cumsum()[::-1][1:]
        growth = 1 + np.divide(leaving, staying, out=np.zeros(len(staying)), where=staying > 0)
        return np.append(1, growth.cumprod())[step]

    @cached_property
    def _steps(self) -> NDArray:
        return np.unique(np.asarray(self.time), return_inverse=True)[1]

    def indicator(self, k: int) -> NDArray:
        """Label `k`, or class `k` against the rest, as 1, 0 and NaN."""
        if self.targets.ndim == 2:
            return self.targets[:, k]
        return np.where(self.targets < 0, np.nan, self.targets == k)

    def total(self, marked: NDArray) -> NDArray:
        """The weight of the marked rows, for each column of marks."""
        return marked.sum(axis=0) if self.weights is None else self.weights @ marked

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

    def take(self, rows: NDArray | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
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


def linked(count: int, first: NDArray, second: NDArray) -> NDArray:
    """Numbers from 0 for `count` things, equal for those that a chain of pairs (first, second) connects."""
    if np.array_equal(first, second):
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph  # Slow to import, and seldom needed.

    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]
