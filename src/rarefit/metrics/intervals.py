"""Estimates with 95% intervals: the patient bootstrap, and how each kind is built, averaged and compared.

`z` is the normal quantile, or more where cross-validation widens it. `values` is always an estimate
followed by its bootstrap draws, in which NaN marks a draw where it is undefined.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

Z = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    draws: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    z: float = Z
    grain: float = 0.0  # For a share, how far one patient can move it.

    @property
    def defined(self) -> bool:
        return not math.isnan(self.value)

    def through(self, monotone: Callable[[Any], Any]) -> Self:
        """The same estimate on another scale."""
        value, *ends = monotone(np.array([self.value, self.low, self.high])).tolist()
        return replace(self, value=value, low=min(ends), high=max(ends), draws=monotone(self.draws))


def variance(draws: np.ndarray) -> float:
    usable = draws[np.isfinite(draws)]
    return float(usable.var()) if len(usable) else 0.0


def wilson(share: Any, size: Any, z: float = Z) -> tuple[Any, Any]:
    """Wilson's interval for a share of `size` independent trials. Numbers or arrays."""
    pull = z * z / size
    half = np.sqrt(pull * share * (1 - share) + pull * pull / 4)
    low, high = (share + pull / 2 - half) / (1 + pull), (share + pull / 2 + half) / (1 + pull)
    return np.maximum(np.minimum(low, share), 0.0), np.minimum(np.maximum(high, share), 1.0)


def share_estimate(values: np.ndarray, size: float, z: float) -> Estimate:
    """For a value between 0 and 1 that is as certain as a share of `size` independent trials."""
    low, high = wilson(values[0], size, z)
    return Estimate(float(values[0]), float(low), float(high), values[1:], z, 1 / (size + 2))


def amount_estimate(values: np.ndarray, event: float, z: float) -> Estimate:
    """For a non-negative value made mostly of rare events, each of which adds about `event`.

    The interval is a gamma distribution's, by Wilson and Hilferty's cube root. Half an unseen event
    is added, as in Jeffreys' interval for a count, so that seeing none does not mean certainty.
    """
    value, draws = float(values[0]), np.where(np.isinf(values[1:]), np.nan, values[1:])
    centre = value + event / 2
    spread = math.sqrt(variance(draws) + event**2 / 2) / (3 * centre)
    low, high = (centre * max(1 - spread**2 + side * z * spread, 0) ** 3 for side in (-1, 1))
    return Estimate(value, min(low, value), max(high, value), draws, z)


def normal_estimate(values: np.ndarray, least_error: float, z: float) -> Estimate:
    """For an unbounded value. With few events draws vary too little, hence the least standard error."""
    value, reach = float(values[0]), z * max(math.sqrt(variance(values[1:])), least_error)
    return Estimate(value, value - reach, value + reach, values[1:], z)


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of those that are defined.

    Its interval is recovered from theirs, side by side, with correlations from the shared draws
    (Zou and Donner's method). So it keeps their widening and their caution at the edges. A few
    patients can make errors seem to cancel, so it is never narrower than for independent parts.
    """
    parts = [estimate for estimate in estimates if estimate.defined]
    if not parts:
        return Estimate()
    value, low, high, z, grain = np.array([[p.value, p.low, p.high, p.z, p.grain] for p in parts]).T
    errors = np.stack([part.draws for part in parts]) - value[:, None]
    errors[~np.isfinite(errors)] = 0
    correlation = _correlation(errors)
    below, above = (
        math.sqrt(max(d @ correlation @ d, d @ d)) / len(parts) for d in (value - low, high - value)
    )
    mean = float(value.mean())
    pooled_grain = float(np.linalg.norm(grain)) / len(parts)
    return Estimate(mean, mean - below, mean + above, mean + errors.mean(axis=0), z.mean(), pooled_grain)


def difference(first: Estimate, second: Estimate, paired_variance: float | None = None) -> Estimate:
    """`first` minus `second`, both from the same patients. The variance defaults to the draws'."""
    if not (first.defined and second.defined):
        return Estimate()
    value, draws, z = first.value - second.value, first.draws - second.draws, max(first.z, second.z)
    if min(variance(first.draws), variance(second.draws)) < 1e-14:
        # At an edge draws say nothing, so the two intervals are joined as if unpaired.
        below = math.hypot(first.value - first.low, second.high - second.value)
        above = math.hypot(first.high - first.value, second.value - second.low)
    else:
        # Shares get one unseen disagreement each way (Bonett and Price).
        unseen = first.grain**2 + second.grain**2
        below = above = z * math.sqrt((paired_variance or variance(draws)) + unseen)
    return Estimate(value, value - below, value + above, draws, z)


def _correlation(errors: np.ndarray) -> np.ndarray:
    """Between rows. One that never varies counts as independent of the others."""
    centred = errors - errors.mean(axis=1, keepdims=True)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6)
    correlation = unit @ unit.T
    np.fill_diagonal(correlation, 1)
    return correlation


DRAWS = 1000
BUNDLES = 512


@dataclass(frozen=True)
class Cohort:
    """The patient and fold of each row, and how often each bootstrap draw takes it.

    Patients are dealt at random into at most BUNDLES bundles, and bundles are drawn with replacement.
    They are as independent as patients are, so the variance is the patient bootstrap's, but all draws
    together cost one pass over the rows and one small matrix product.
    """

    patient: np.ndarray  # From 0, without gaps.
    fold: np.ndarray
    bundle: np.ndarray
    multiplicity: np.ndarray  # (bundles, DRAWS)

    @classmethod
    def of(
        cls, n_rows: int, groups: np.ndarray | None = None, fold: np.ndarray | None = None, seed: int = 0
    ) -> Self:
        patient = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
        n_patients = int(patient.max(initial=0)) + 1
        n_bundles = min(n_patients, BUNDLES)
        rng = np.random.default_rng(seed)
        bundle = (rng.permutation(n_patients) % n_bundles)[patient]
        picks = rng.integers(n_bundles, size=(n_bundles, DRAWS)) * DRAWS + np.arange(DRAWS)
        multiplicity = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        fold = np.zeros(n_rows, dtype=int) if fold is None else fold
        return cls(patient, fold, bundle, multiplicity.astype(np.float32))

    def take(self, rows: np.ndarray) -> Self:
        """Some of the rows, under the same draws, so that estimates can still be averaged and paired."""
        patient = self.patient[rows]
        renumbered = np.cumsum(np.bincount(patient) > 0) - 1
        return type(self)(renumbered[patient], self.fold[rows], self.bundle[rows], self.multiplicity)

    @cached_property
    def n_patients(self) -> int:
        return int(self.patient.max(initial=-1)) + 1

    @cached_property
    def folds(self) -> list[np.ndarray]:
        """The rows of each fold that has any."""
        return [np.flatnonzero(self.fold == fold) for fold in np.flatnonzero(np.bincount(self.fold))]

    def patients_among(self, rows: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self.patient[rows])))

    def totals(self, *values: np.ndarray) -> np.ndarray:
        """The sum of each array over the rows, then over each draw: (arrays, 1 + DRAWS)."""
        n_bundles = len(self.multiplicity)
        return self._resample(np.stack([np.bincount(self.bundle, each, n_bundles) for each in values]))

    def counts(self, cell: np.ndarray, n_cells: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """How many of `rows` lie in each cell, then how many in each draw: (n_cells, 1 + DRAWS)."""
        n_bundles = len(self.multiplicity)
        table = np.bincount(cell * n_bundles + self.bundle[rows], minlength=n_cells * n_bundles)
        return self._resample(table.reshape(n_cells, n_bundles))

    def _resample(self, by_bundle: np.ndarray) -> np.ndarray:
        # Single precision is ample for the draws; the estimate itself keeps double.
        return np.column_stack([by_bundle.sum(axis=1), by_bundle.astype(np.float32) @ self.multiplicity])
