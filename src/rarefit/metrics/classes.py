"""A multiclass model as a whole. Classes are indices; one beyond the model's was never trained on."""

import numpy as np

from rarefit.metrics.cohort import Cohort
from rarefit.metrics.flags import Tally
from rarefit.metrics.intervals import Estimate
from rarefit.metrics.risks import loss_estimate, surprise


@np.errstate(divide="ignore", invalid="ignore")  # A draw may hold no row.
def accuracy(y: np.ndarray, predicted: np.ndarray | int, cohort: Cohort, z: float) -> Estimate:
    return Tally.of((y == predicted).astype(int), 2, cohort).share(1, [0], z)


@np.errstate(divide="ignore", invalid="ignore")
def class_log_loss(y: np.ndarray, risk: np.ndarray, cohort: Cohort, z: float) -> Estimate:
    """Over the rows of trained classes. Undefined unless each row's risks sum to 1, rounding aside."""
    trained = y < risk.shape[1]
    if not (trained.any() and risk.min() >= 0 and np.allclose(risk.sum(axis=1), 1, atol=0.05)):
        return Estimate()
    losses = surprise(risk[np.arange(len(y)), y * trained].astype(float))
    total, rows = cohort.totals(losses * trained, trained)
    return loss_estimate(total / rows, cohort.n_patients, z)


def confusion_matrix(y: np.ndarray, predicted: np.ndarray, n_classes: int) -> np.ndarray:
    """True classes down, predicted classes across."""
    cells = (y * n_classes + predicted)[(y >= 0) & (y < n_classes)]
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)
