"""Whose rows are whose, and the patient bootstrap that every estimate shares."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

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
