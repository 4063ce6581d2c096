"""How well scores rank: AUROC, average precision and their curves.

Rows are compared only within their fold. Each fold's model has its own offset, and pooled, a model
that knows only the prevalence would rank worse than chance.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rarefit.metrics.intervals import Cohort, Estimate, Z, share_estimate, variance, wilson
from rarefit.metrics.thresholds import Ladder

_STEPS = 100  # Of the precision-recall curve in a bootstrap draw, over all folds.
_FEW_PATIENTS = 15


@dataclass(frozen=True)
class Ranking:
    """One label's boolean outcomes and scores."""

    y: np.ndarray
    score: np.ndarray
    cohort: Cohort

    @cached_property
    def ladders(self) -> list[tuple[np.ndarray, Ladder]]:
        """The rows and ladder of each fold that has a positive."""
        folds = [(rows, self.y[rows]) for rows in self.cohort.folds]
        return [(rows, Ladder.of(y, self.score[rows])) for rows, y in folds if y.any()]

    @cached_property
    def pairs(self) -> float:
        return sum(ladder.positives * ladder.negatives for _, ladder in self.ladders)

    @cached_property
    def patients(self) -> tuple[int, int]:
        """How many have a positive row, and how many a negative one."""
        return self.cohort.patients_among(self.y), self.cohort.patients_among(~self.y)

    @property
    def is_constant(self) -> bool:
        return all(len(ladder.scores) == 1 for _, ladder in self.ladders)

    @cached_property
    def _placements(self) -> tuple[float, np.ndarray]:
        """The AUROC, and each row's part in its error: the pairs it gets right beyond its share."""
        right, compared = np.zeros(len(self.y)), np.zeros(len(self.y))
        for rows, ladder in self.ladders:
            y = self.y[rows]
            negatives_below = ladder.negatives - _midway(ladder.fp)
            right[rows] = np.where(y, negatives_below[ladder.rung], _midway(ladder.tp)[ladder.rung])
            compared[rows] = np.where(y, ladder.negatives, ladder.positives)
        area = float(right.sum()) / (2 * self.pairs)
        return area, (right - area * compared) / self.pairs

    @cached_property
    def auroc_variance(self) -> float:
        """Obuchowski's (1997), which is DeLong's when each patient has one row."""
        return self._clustered_variance(self._placements[1])

    def paired_variance(self, other: "Ranking") -> float:
        """Of the difference between two AUROCs on the same rows."""
        return self._clustered_variance(self._placements[1] - other._placements[1])

    def _clustered_variance(self, errors: np.ndarray) -> float:
        patient, n_patients = self.cohort.patient, self.cohort.n_patients
        a = np.bincount(patient[self.y], errors[self.y], n_patients)
        b = np.bincount(patient, errors) - a
        sums = np.array([a @ a, b @ b, 2 * a @ b])
        counts = np.array([*self.patients, n_patients])
        return max(float(sums @ (counts / np.maximum(counts - 1, 1))), 0.0)

    def widened_z(self, n_features: int) -> float:
        """The normal quantile, widened because the folds' models share training rows.

        Fold A is scored by a model that saw fold B, and B by one that saw A, so the noise in the
        coefficients counts twice. With p features, a model that is a share s noise stands about
        t = (1 - s)·sqrt(p / s) standard errors above chance; this solves for s. The variance is then
        multiplied by 1 + 2s, where theory for a linear model asks 1 + s and the rest allows for tuning.
        """
        if not self.pairs:
            return Z * math.sqrt(3)
        lead = self._placements[0] - 0.5
        error = math.sqrt(max(self.auroc_variance, _model_variance(0.5 + lead, *self.patients)))
        t = max(lead / max(error, 1e-12) - Z, 0)  # Some of the lead may itself be luck.
        ratio = t * t / (2 * max(n_features, 1))
        noise = 1 / (1 + ratio + math.sqrt(ratio * (ratio + 2)))
        return Z * math.sqrt(1 + 2 * noise)

    def auroc(self, z: float) -> Estimate:
        """On the logit scale. Where too few patients show the variance, Newcombe's interval is joined in."""
        if not self.pairs:
            return Estimate()
        area, errors = self._placements
        ends = []
        if varies := self.auroc_variance > 0:
            odds, reach = area / (1 - area), z * math.sqrt(self.auroc_variance) / (area * (1 - area))
            ends += [odds / (odds + math.exp(side * reach)) for side in (1, -1)]
        fewest = min(self.patients)
        if not varies or fewest < _FEW_PATIENTS or fewest * min(area, 1 - area) < 1:
            ends += _newcombe(area, *self.patients, z)
        return Estimate(area, min(ends), max(ends), area + self.cohort.totals(errors)[0, 1:], z)

    def average_precision(self, z: float, population: float | None = None) -> Estimate:
        """The mean, over positives, of the precision at their score."""
        if not self.pairs:
            return Estimate()
        value = sum(
            _gains(ladder.tp) @ _precision(ladder.tp, ladder.fp, population) for _, ladder in self.ladders
        ) / sum(ladder.positives for _, ladder in self.ladders)
        value = min(float(value), 1.0)
        stepped = self._stepped_precision(population)
        values = np.append(value, stepped[1:] + value - stepped[0])
        # A little weight on the binomial's size, so that a perfect ranking is not taken as certain.
        positives = self.patients[0]
        prior = value / positives
        size = (value * (1 - value) + prior) / (variance(values[1:]) + prior / positives)
        return replace(share_estimate(values, size, z), grain=0.0)

    def _stepped_precision(self, population: float | None) -> np.ndarray:
        """Average precision in each draw. Beyond _STEPS positives, neighbouring ones share a step."""
        summed, positives = 0.0, 0.0
        for rows, ladder in self.ladders:
            ends = _step_ends(ladder, max(_STEPS // len(self.ladders), 10))
            n_steps = len(ends) + 1  # The last holds the negatives below every positive.
            step = np.repeat(np.arange(n_steps), np.diff([-1, *ends, len(ladder.tp) - 1]))[ladder.rung]
            misses, hits = np.split(self.cohort.counts(step + n_steps * self.y[rows], 2 * n_steps, rows), 2)
            tp = hits.cumsum(axis=0)
            summed += np.einsum("sd,sd->d", hits, _precision(tp, misses.cumsum(axis=0), population))
            positives += tp[-1]
        return np.divide(summed, positives)

    def roc_curve(self) -> dict[str, np.ndarray]:
        """Folds are averaged with the weights AUROC gives them, so that the area is the AUROC."""
        rate = np.linspace(0, 1, 121) ** 2
        found = sum(
            np.interp(rate * ladder.negatives, np.append(0, ladder.fp), np.append(0, ladder.tp))
            * ladder.negatives
            for _, ladder in self.ladders
        )
        return {"false_positive_rate": np.append(0, rate), "sensitivity": np.append(0, found / self.pairs)}

    def precision_recall_curve(self, population: float | None = None) -> dict[str, np.ndarray]:
        recall = np.arange(101) / 100
        curves, positives = [], []
        for _, ladder in self.ladders:
            rung = np.searchsorted(ladder.tp / ladder.positives, np.maximum(recall, 1e-12))
            curves.append(_precision(ladder.tp, ladder.fp, population)[rung])
            positives.append(ladder.positives)
        return {"recall": recall, "precision": np.average(curves, axis=0, weights=positives)}


def _gains(cumulative: np.ndarray) -> np.ndarray:
    return cumulative - np.append(0, cumulative[:-1])


def _midway(cumulative: np.ndarray) -> np.ndarray:
    """The count above each rung, with ties counting half."""
    return cumulative - _gains(cumulative) / 2


def _precision(tp: np.ndarray, fp: np.ndarray, population: float | None) -> np.ndarray:
    """At each rung (the first axis), and 0 where nothing is flagged."""
    if population is not None:
        positives, negatives = tp[-1].flat[0], fp[-1].flat[0]  # Draws keep the estimate's weights.
        fp = fp * (positives / max(negatives, 1) * (1 - population) / population)
    return tp / np.maximum(tp + fp, 1)


def _step_ends(ladder: Ladder, most: int) -> np.ndarray:
    """The rungs that hold a positive, thinned to `most` but dense at the top, where precision moves."""
    rungs = np.flatnonzero(_gains(ladder.tp))
    if len(rungs) <= most:
        return rungs
    spare = (len(rungs) - most) * np.linspace(0, 1, most) ** 2
    return rungs[np.arange(most) + spare.astype(int)]


def _effective_pairs(area: float, positives: int, negatives: int) -> float:
    """The independent trials that an AUROC is worth under Hanley and McNeil's model, made symmetric."""
    overlap = (1 - area) / (2 - area) + area / (1 + area)
    return positives * negatives / (1 + ((positives + negatives) / 2 - 1) * overlap)


def _model_variance(area: float, positives: int, negatives: int) -> float:
    return area * (1 - area) / _effective_pairs(area, positives, negatives)


def _newcombe(area: float, positives: int, negatives: int, z: float) -> list[float]:
    """The score interval: each end is z of its own standard errors from the estimate."""
    ends = [area, area]
    for side in (0, 1) * 4:  # The size hardly depends on the end, so this settles at once.
        ends[side] = float(wilson(area, _effective_pairs(ends[side], positives, negatives), z)[side])
    return ends
