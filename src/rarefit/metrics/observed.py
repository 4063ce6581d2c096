"""The observed outcomes of one split, set against one model's predictions or several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from rarefit.metrics.curves import Columns
from rarefit.metrics.intervals import Cohort, Estimate, Tally, average, difference
from rarefit.metrics.ranking import Ranking
from rarefit.metrics.risks import class_log_loss
from rarefit.metrics.scoring import ScoredLabel, are_probabilities
from rarefit.rows import Predictions, Rows

MACRO = "macro"

Estimates = dict[str, Estimate]
Results = list[tuple[str, Estimates]]
"""Each label's estimates by metric, and last those of `macro`."""


@dataclass(frozen=True)
class Observed:
    """`cohort` has the rows' weights before censoring. The lists run over labels or classes."""

    names: Sequence[str]
    rows: Rows
    cohort: Cohort
    validated: list[bool]
    probabilities: list[bool]
    negative_weight: list[float]  # A subgroup keeps it, and so has its own prevalence in the population.
    z: list[float]
    cross_validated: bool

    @property
    def multiclass(self) -> bool:
        return self.rows.targets.ndim == 1

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, rows=self.rows.take(rows), cohort=self.cohort.take(rows))

    def scored(self, predictions: Predictions, j: int) -> ScoredLabel:
        """Label `j`, or class `j` against the rest. Censoring is estimated from these rows alone."""
        risk, cohort, mean_risk = predictions.risk[:, j], self.cohort, None
        if self.rows.time is not None:
            with np.errstate(invalid="ignore"):  # A draw may hold no row.
                mean_risk = np.divide(*cohort.totals(risk, np.ones(1)))
            cohort = replace(cohort, weight=cohort.weight * self.rows.censoring_weights())
        y = self.rows.indicator(j)
        if self.negative_weight[j] != 1:
            cohort = replace(cohort, weight=cohort.weight * np.where(y, 1, self.negative_weight[j]))
        return ScoredLabel.of(
            y,
            risk,
            predictions.decision == j if self.multiclass else predictions.decision[:, j],
            cohort,
            probabilities=self.probabilities[j],
            mean_risk=mean_risk,
            cross_validated=self.cross_validated,
            z=self.z[j],
        )

    def reports(self, j: int) -> bool:
        """A label too rare to cross-validate can still be measured on a test set."""
        return (self.validated[j] or not self.cross_validated) and self.rows.reach_horizon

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
        rows = np.flatnonzero(self.rows.targets >= 0)
        y, cohort, z = self.rows.targets[rows], self.cohort.take(rows), float(np.median(self.z))
        recalls = [each.get("sensitivity", Estimate()) for each in compress(by_label, self.validated)]
        for new_class in np.unique(y[y >= len(self.names)]):
            recalls.append(_accuracy(y[y == new_class], -1, cohort.take(y == new_class), z))
        return {
            "log_loss": class_log_loss(y, predictions.risk[rows], cohort, z),
            "accuracy": _accuracy(y, predictions.decision[rows], cohort, z),
            "balanced_accuracy": average(recalls),
        }

    def confusion(self, predictions: Predictions) -> pd.DataFrame | None:
        """True classes down, predicted classes across. Each class's weights are scaled to its rows."""
        if not self.multiclass:
            return None
        n_classes = len(self.names)
        known = (self.rows.targets >= 0) & (self.rows.targets < n_classes)
        y, weight = self.rows.targets[known], self.cohort.weight[known]
        weight = weight * np.bincount(y)[y] / np.bincount(y, weight)[y] / self.cohort.repeats
        cells = np.bincount(y * n_classes + predictions.decision[known], weight, n_classes**2)
        # Running totals are rounded, so that each class keeps its number of rows.
        counts = np.diff(np.rint(cells.reshape(n_classes, -1).cumsum(axis=1)), prepend=0).astype(int)
        return pd.DataFrame(counts, pd.Index(self.names, name="true"), pd.Index(self.names, name="predicted"))


@np.errstate(divide="ignore", invalid="ignore")  # A draw may hold no row.
def _accuracy(y: np.ndarray, predicted: np.ndarray | int, cohort: Cohort, z: float) -> Estimate:
    return Tally.of((y == predicted).astype(int), 2, cohort).share([1], [0], z)


def compare(
    observed: Observed,
    variants: Mapping[str, Predictions],
    costs: Mapping[str, Mapping[str, float]],
    acting_from: Sequence[float],
) -> tuple[dict[str, Results], dict[str, list[dict[str, Columns]]]]:
    """Each variant's results, then each one's difference from the first; and their curves for each label.

    Net benefits can be compared only at one threshold, which `acting_from` holds for each label.
    """
    if not variants:
        return {}, {}
    first, *others = variants
    by_label: dict[str, list[Estimates]] = {name: [] for name in variants}
    auroc_variances: dict[str, list[float | None]] = {name: [] for name in variants}
    curves: dict[str, list[dict[str, Columns]]] = {name: [] for name in variants}
    for j, threshold in enumerate(acting_from):
        baseline = observed.scored(variants[first], j)
        for name, predictions in variants.items():
            label = baseline if name == first else observed.scored(predictions, j)
            label = replace(label, probabilities=are_probabilities(label.ranking.score))
            by_label[name].append(estimates := observed.estimates(label, j))
            if "brier" in estimates and not observed.multiclass and 0 < threshold < 1:
                estimates["net_benefit"] = label.net_benefit(threshold)
            curves[name].append(label.curves() if estimates else {})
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
    return results | differences, curves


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
