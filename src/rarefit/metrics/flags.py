"""What the flags got right: sensitivity, specificity, predictive values and F1."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rarefit.metrics.intervals import Cohort, Estimate, share_estimate
from rarefit.metrics.risks import restate

TN, FP, FN, TP, UNFLAGGED = range(5)


@dataclass(frozen=True)
class Tally:
    """Rows counted in a few cells, with what is needed to treat the patient as the unit."""

    counts: np.ndarray  # (cells, 1 + draws)
    products: np.ndarray  # (cells, cells): the sum over patients of their counts' products.

    @classmethod
    def of(cls, cell: np.ndarray, n_cells: int, cohort: Cohort) -> Self:
        table = np.bincount(cohort.patient * n_cells + cell, np.ones(len(cell)), cohort.n_patients * n_cells)
        table = table.reshape(-1, n_cells)
        return cls(cohort.counts(cell, n_cells), table.T @ table)

    def share(self, hit: int, misses: list[int], z: float) -> Estimate:
        """hit / (hit + misses), with Wilson's interval on the rows' effective number.

        That number is the rows divided by the design effect, which is 1 if each patient has one row,
        and `largest` if a patient's rows always agree. The estimate is shrunk towards `largest`,
        and equals it where the share is 0 or 1 and nothing shows how far rows agree.
        """
        cells = [hit, *misses]
        total = self.counts[cells].sum(axis=0)
        if not (rows := total[0]):
            return Estimate()
        values = self.counts[hit] / total
        share, products = values[0], self.products[np.ix_(cells, cells)]
        residual = np.equal(cells, hit) - share
        largest = products.sum() / rows
        # A patient with many rows pulls the share towards their own, which hides part of their residual.
        scatter = residual @ products @ residual / (1 - (largest - 1) / rows)
        design_effect = (scatter + largest) / (rows * share * (1 - share) + 1)
        return share_estimate(values, rows / max(design_effect, 1), z)


def flag_cells(y: np.ndarray, flag: np.ndarray) -> np.ndarray:
    """Each row's cell, from boolean `y` and flags of 1, 0 or NaN."""
    return np.where(np.isnan(flag), UNFLAGGED, 2 * y + (flag == 1))


def flag_estimates(tally: Tally, z: float, population: float | None = None) -> dict[str, Estimate]:
    estimates = {
        "sensitivity": tally.share(TP, [FN], z),
        "specificity": tally.share(TN, [FP], z),
        "ppv": tally.share(TP, [FP], z),
        "npv": tally.share(TN, [FN], z),
        "f1": tally.share(TP, [FP, FN], z).through(lambda overlap: 2 * overlap / (1 + overlap)),
    }
    if not estimates["sensitivity"].defined:
        estimates["f1"] = Estimate()
    if population is not None:
        estimates |= _restated(estimates, tally.counts[:UNFLAGGED, 0], population)
    return estimates


def _restated(sampled: dict[str, Estimate], counts: np.ndarray, population: float) -> dict[str, Estimate]:
    """Predictive values and F1 at the population's prevalence."""
    sensitivity = sampled["sensitivity"]
    if not (sensitivity.defined and sampled["specificity"].defined):
        return dict.fromkeys(("ppv", "npv", "f1"), Estimate())
    prevalence = (counts[TP] + counts[FN]) / counts.sum()
    ppv = sampled["ppv"].through(lambda share: restate(share, prevalence, population))
    npv = sampled["npv"].through(lambda share: restate(share, 1 - prevalence, 1 - population))
    if not ppv.defined:  # Nobody was flagged, so F1 is 0 at any prevalence.
        return {"npv": npv}
    parts = np.array([[each.value, each.low, each.high, *each.draws] for each in (sensitivity, ppv)])
    f1 = 2 / (1 / parts).sum(axis=0)
    return {"ppv": ppv, "npv": npv, "f1": replace(ppv, value=f1[0], low=f1[1], high=f1[2], draws=f1[3:])}


@np.errstate(divide="ignore", invalid="ignore")  # A draw may hold no row.
def accuracy(y: np.ndarray, predicted: np.ndarray | int, cohort: Cohort, z: float) -> Estimate:
    return Tally.of((y == predicted).astype(int), 2, cohort).share(1, [0], z)


def confusion_matrix(y: np.ndarray, predicted: np.ndarray, n_classes: int) -> np.ndarray:
    """True classes down, predicted classes across."""
    cells = (y * n_classes + predicted)[(y >= 0) & (y < n_classes)]
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)
