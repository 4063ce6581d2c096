"""The outcomes of one split, ready to be set against any model's predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from rarefit.metrics.classes import accuracy, class_log_loss, confusion_matrix
from rarefit.metrics.cohort import Cohort
from rarefit.metrics.intervals import Estimate, average
from rarefit.metrics.prevalence import restate
from rarefit.metrics.scoring import ScoredLabel
from rarefit.workflow.measuring.records import Predictions

MACRO = "macro"

Estimates = dict[str, Estimate]
Results = list[tuple[str, Estimates]]
"""Each label's estimates by metric, and last those of `macro`."""


@dataclass(frozen=True)
class Outcomes:
    """`targets` are (rows, labels) or (rows,) classes. The lists run over labels or classes."""

    names: Sequence[str]
    targets: np.ndarray
    cohort: Cohort
    validated: list[bool]
    probabilities: list[bool]
    population: list[float | None]
    z: list[float]
    cross_validated: bool

    @property
    def multiclass(self) -> bool:
        return self.targets.ndim == 1

    def take(self, rows: np.ndarray) -> Self:
        part = replace(self, targets=self.targets[rows], cohort=self.cohort.take(rows))
        # A subgroup has its own prevalence in the population, moved by the same odds as the whole.
        population = [
            whole and float(restate(part._prevalence(j), self._prevalence(j), whole))
            for j, whole in enumerate(self.population)
        ]
        return replace(part, population=population)

    def _prevalence(self, j: int) -> float:
        y = self._column(j)
        return float(np.clip((y == 1).sum() / max((~np.isnan(y)).sum(), 1), 1e-12, 1 - 1e-12))

    def _column(self, j: int) -> np.ndarray:
        if self.multiclass:
            return np.where(self.targets < 0, np.nan, self.targets == j)
        return self.targets[:, j]

    def scored(self, predictions: Predictions, j: int) -> ScoredLabel:
        """Label `j`, or class `j` against the rest."""
        return ScoredLabel.of(
            self._column(j),
            predictions.risk[:, j],
            predictions.decision == j if self.multiclass else predictions.decision[:, j],
            self.cohort,
            probabilities=self.probabilities[j],
            population=self.population[j],
            cross_validated=self.cross_validated,
            z=self.z[j],
        )

    def reports(self, j: int) -> bool:
        """A label too rare to cross-validate can still be measured on a test set."""
        return self.validated[j] or not self.cross_validated

    def estimates(self, label: ScoredLabel, j: int) -> Estimates:
        return label.estimates() if self.reports(j) else {}

    def in_macro(self, estimates: Estimates, j: int) -> bool:
        return self.validated[j] and estimates.get("auroc", Estimate()).defined

    def results(self, by_label: list[Estimates], predictions: Predictions) -> Results:
        """The labels' estimates under their names, with `macro` where there are several."""
        results = list(zip(self.names, by_label, strict=True))
        if len(results) == 1:
            return results
        members = [estimates for j, estimates in enumerate(by_label) if self.in_macro(estimates, j)]
        metrics = dict.fromkeys(metric for each in members for metric in each if metric != "threshold")
        macro = {metric: average([each[metric] for each in members if metric in each]) for metric in metrics}
        if self.multiclass:
            macro |= self._whole_model(by_label, predictions)
        return [*results, (MACRO, macro)]

    def _whole_model(self, by_label: list[Estimates], predictions: Predictions) -> Estimates:
        rows = np.flatnonzero(self.targets >= 0)
        y, cohort, z = self.targets[rows], self.cohort.take(rows), float(np.median(self.z))
        recalls = [each.get("sensitivity", Estimate()) for each in compress(by_label, self.validated)]
        for new_class in np.unique(y[y >= len(self.names)]):
            recalls.append(accuracy(y[y == new_class], -1, cohort.take(y == new_class), z))
        return {
            "log_loss": class_log_loss(y, predictions.risk[rows], cohort, z),
            "accuracy": accuracy(y, predictions.decision[rows], cohort, z),
            "balanced_accuracy": average(recalls),
        }

    def confusion(self, predictions: Predictions) -> pd.DataFrame | None:
        if not self.multiclass:
            return None
        counts = confusion_matrix(self.targets, predictions.decision, len(self.names))
        return pd.DataFrame(counts, pd.Index(self.names, name="true"), pd.Index(self.names, name="predicted"))
