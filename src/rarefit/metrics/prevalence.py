"""Moving risks between a sample in which cases were oversampled and the population."""

import numpy as np
from numpy.typing import ArrayLike


def odds_factor(sample: ArrayLike, population: ArrayLike) -> np.ndarray:
    """What the odds are multiplied by when the prevalence goes from `sample` to `population`."""
    before, after = np.asarray(sample, dtype=float), np.asarray(population, dtype=float)
    return after * (1 - before) / (before * (1 - after))


def restate(risk: ArrayLike, sample: ArrayLike, population: ArrayLike) -> np.ndarray:
    """Bayes' rule: risks, thresholds or predictive values at prevalence `sample`, moved to `population`."""
    risk = np.asarray(risk)
    scaled = risk * odds_factor(sample, population)
    return scaled / (scaled + (1 - risk))


def training_prevalence(y: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """For each row, the prevalence in the other folds: what its held-out risk assumes.

    `y` is 0, 1 or NaN. Half a row keeps a fold's prevalence off 0 and 1, where odds cannot be moved.
    """
    positives, known = np.bincount(fold, y == 1), np.bincount(fold, ~np.isnan(y))
    rows = np.maximum(known.sum() - known, 1)
    return (np.clip(positives.sum() - positives, 0.5, rows - 0.5) / rows)[fold]
