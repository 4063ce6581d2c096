"""The observed outcomes of one split, set against one model's predictions or several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from rarefit.metrics.flags import accuracy, confusion_matrix
from rarefit.metrics.intervals import Cohort, Estimate, average, difference
from rarefit.metrics.ranking import Ranking
from rarefit.metrics.risks import class_log_loss, restate
from rarefit.metrics.scoring import ScoredLabel
from rarefit.rows import Predictions

MACRO = "macro"

Estimates = dict[str, Estimate]
Results = list[tuple[str, Estimates]]
"""Each label's estimates by metric, and last those of `macro`."""


@dataclass(frozen=True)
class Observed:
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


def compare(
    observed: Observed, variants: Mapping[str, Predictions], costs: Mapping[str, Mapping[str, float]]
) -> dict[str, Results]:
    """Each variant's results, then each one's difference from the first."""
    if not variants:
        return {}
    first, *others = variants
    by_label: dict[str, list[Estimates]] = {name: [] for name in variants}
    auroc_variances: dict[str, list[float | None]] = {name: [] for name in variants}
    for j in range(len(observed.names)):
        baseline = observed.scored(variants[first], j)
        for name, predictions in variants.items():
            label = baseline if name == first else observed.scored(predictions, j)
            by_label[name].append(observed.estimates(label, j))
            auroc_variances[name].append(_paired_variance(label.ranking, baseline.ranking))
    results = {name: observed.results(by_label[name], variants[name]) for name in variants}
    differences = {
        f"{name} minus {first}": _differences(results[name], results[first], auroc_variances[name])
        for name in others
    }
    if observed.multiclass:
        for name, (*_, (_, macro)) in results.items():
            macro["error"] = macro["accuracy"].through(lambda share: 1 - share)
            macro |= {metric: Estimate(float(value)) for metric, value in costs.get(name, {}).items()}
    return results | differences


def _paired_variance(ranking: Ranking, baseline: Ranking) -> float | None:
    return ranking.paired_variance(baseline) if ranking.pairs and baseline.pairs else None


def _differences(results: Results, baseline: Results, auroc_variances: list[float | None]) -> Results:
    variances = [*auroc_variances, None]  # For `macro`, the draws give it.
    return [
        (label, _subtract(ours, theirs, variance))
        for (label, ours), (_, theirs), variance in zip(results, baseline, variances, strict=False)
    ]


def _subtract(ours: Estimates, theirs: Estimates, auroc_variance: float | None) -> Estimates:
    return {
        metric: difference(estimate, theirs[metric], auroc_variance if metric == "auroc" else None)
        for metric, estimate in ours.items()
        if metric in theirs
    }
