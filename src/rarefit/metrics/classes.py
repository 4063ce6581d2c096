"""A multiclass model as a whole. Classes are indices, and each row's is known."""

import numpy as np

from rarefit.metrics.cohort import Cohort
from rarefit.metrics.flags import Tally
from rarefit.metrics.intervals import Estimate
from rarefit.metrics.risks import loss_estimate, surprise


@np.errstate(divide="ignore", invalid="ignore")  # A draw may hold no row.
def accuracy(y: np.ndarray, predicted: np.ndarray, cohort: Cohort, z: float) -> Estimate:
    return Tally.of((y == predicted).astype(int), 2, cohort).share(1, [0], z)


@np.errstate(divide="ignore", invalid="ignore")
def class_log_loss(risk_of_class: np.ndarray, cohort: Cohort, z: float) -> Estimate:
    """From the risk that each row gave its true class. NaN, for a class never trained on, is left out."""
    scored = ~np.isnan(risk_of_class)
    if not scored.any():
        return Estimate()
    total, rows = cohort.totals(np.where(scored, surprise(risk_of_class), 0), scored)
    return loss_estimate(total / rows, cohort.n_patients, z)


def confusion_matrix(y: np.ndarray, predicted: np.ndarray, n_classes: int) -> np.ndarray:
    """True classes down, predicted classes across."""
    return np.bincount(y * n_classes + predicted, minlength=n_classes**2).reshape(n_classes, n_classes)
