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
    """The patient, fold and weight of each row, and how often each bootstrap draw takes it.

    Patients are dealt at random into at most BUNDLES bundles, and bundles are drawn with replacement.
    They are as independent as patients are, so the variance is the patient bootstrap's, but all draws
    together cost one pass over the rows and one small matrix product.

    One weight carries sampling, censoring and a population's prevalence. Only its ratios matter.
    """

    patient: np.ndarray  # From 0, without gaps.
    fold: np.ndarray
    weight: np.ndarray
    bundle: np.ndarray
    multiplicity: np.ndarray  # (bundles, DRAWS)
    repeats: int = 1  # Repeated cross-validation has a copy of each row for each repeat, in folds of its own.
    by_site: bool = False  # The folds are sites, each with a baseline risk of its own.

    @classmethod
    def of(
        cls,
        n_rows: int,
        groups: np.ndarray | None = None,
        fold: np.ndarray | None = None,
        seed: int = 0,
        weight: np.ndarray | None = None,
    ) -> Self:
        patient = np.arange(n_rows) if groups is None else _renumbered(groups)
        n_patients = int(patient.max(initial=0)) + 1
        n_bundles = min(n_patients, BUNDLES)
        rng = np.random.default_rng(seed)
        # Among very many patients, chance makes the bundles equal enough, and is far quicker than a shuffle.
        order = rng.permutation(n_patients) if n_patients < 1e5 else rng.integers(n_bundles, size=n_patients)
        bundle = (order % n_bundles)[patient]
        picks = rng.integers(n_bundles, size=(n_bundles, DRAWS)) * DRAWS + np.arange(DRAWS)
        multiplicity = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        fold = np.zeros(n_rows, dtype=int) if fold is None else fold
        weight = np.ones(n_rows) if weight is None else weight
        return cls(patient, fold, weight, bundle, multiplicity.astype(np.float32))

    def take(self, rows: np.ndarray) -> Self:
        """Some of the rows, under the same draws, so that estimates can still be averaged and paired."""
        taken = {name: getattr(self, name)[rows] for name in ("fold", "weight", "bundle")}
        return replace(self, patient=_renumbered(self.patient[rows]), **taken)

    @cached_property
    def n_patients(self) -> int:
        return int(self.patient.max(initial=-1)) + 1

    @property
    def clustered(self) -> bool:
        return self.n_patients < len(self.patient)

    def by_patient(self, values: np.ndarray) -> np.ndarray:
        """Each patient's sum."""
        return np.bincount(self.patient, values) if self.clustered else values

    def totals(self, *values: np.ndarray) -> np.ndarray:
        """The weighted sum of each array over the rows, then over each draw: (arrays, 1 + DRAWS)."""
        n_bundles = len(self.multiplicity)
        return self.resample(np.array([np.bincount(self.bundle, v * self.weight, n_bundles) for v in values]))

    def by_bundle(self, cell: np.ndarray, n_cells: int) -> np.ndarray:
        """The weight of each bundle's rows in each cell: (n_cells, bundles)."""
        n_bundles = len(self.multiplicity)
        table = np.bincount(cell * n_bundles + self.bundle, self.weight, n_cells * n_bundles)
        return table.reshape(n_cells, n_bundles)

    def resample(self, by_bundle: np.ndarray) -> np.ndarray:
        # Single precision is ample for the draws; the estimate itself keeps double.
        return np.column_stack([by_bundle.sum(axis=1), by_bundle.astype(np.float32) @ self.multiplicity])


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def times_odds(share: Any, factor: Any) -> Any:
    """The share whose odds are `factor` times as high."""
    scaled = share * factor
    return scaled / (scaled + (1 - share))


@dataclass(frozen=True)
class Tally:
    """Rows weighed in a few cells, with what is needed to treat the patient as the unit.

    Cells come in pairs that split one kind of row, such as the negatives into cleared and flagged.
    """

    counts: np.ndarray  # (cells, 1 + draws)
    squares: np.ndarray  # (cells,): the sum of the rows' squared weights.
    products: np.ndarray  # (cells, cells): the sum over patients of their counts' products.

    @classmethod
    def of(cls, cell: np.ndarray, n_cells: int, cohort: Cohort) -> Self:
        squares = np.bincount(cell, cohort.weight**2, n_cells)
        products = np.diag(squares)
        if cohort.clustered:
            table = np.bincount(cohort.patient * n_cells + cell, cohort.weight, cohort.n_patients * n_cells)
            products = table.reshape(-1, n_cells).T @ table.reshape(-1, n_cells)
        return cls(cohort.resample(cohort.by_bundle(cell, n_cells)), squares, products)

    def share(self, hits: list[int], misses: list[int], z: float) -> Estimate:
        """hits / (hits + misses), with Wilson's interval on the rows' effective number.

        Each side is counted in units of its own rows' weight, and the odds are scaled back afterwards.
        The effective number is that count divided by the design effect, which is 1 if each patient has
        one row, and `largest` if a patient's rows always agree. The estimate is shrunk towards `largest`,
        and equals it where the share is 0 or 1 and nothing shows how far rows agree.
        """
        cells, is_hit = hits + misses, np.arange(len(hits + misses)) < len(hits)
        if not self.counts[cells, 0].any():
            return Estimate()
        units = np.where(is_hit, self._unit(hits), self._unit(misses))
        counts = self.counts[cells] / units[:, None]
        total = counts.sum(axis=0)
        values, rows = counts[is_hit].sum(axis=0) / total, total[0]
        share, products = values[0], self.products[cells][:, cells] / np.outer(units, units)
        residual, largest = is_hit - share, products.sum() / rows
        # A patient with many rows pulls the share towards their own, which hides part of their residual.
        scatter = residual @ products @ residual / (1 - (largest - 1) / rows)
        design_effect = (scatter + largest) / (rows * share * (1 - share) + 1)
        estimate, factor = share_estimate(values, rows / max(design_effect, 1), z), units[0] / units[-1]
        return estimate if factor == 1 else estimate.through(lambda share: times_odds(share, factor))

    def _unit(self, cells: list[int]) -> float:
        """The typical weight of the cells' rows. One row of their pairs is added, as they may be empty."""
        counts, pairs = self.counts[:, 0], list({*cells, *(cell ^ 1 for cell in cells)})
        among = pairs if counts[pairs].any() else slice(None)
        usual = self.squares[among].sum() / counts[among].sum()
        return (self.squares[cells].sum() + usual**2) / (counts[cells].sum() + usual)
