"""How well scores rank: AUROC, average precision and their curves.

AUROC compares rows only within their fold. Each fold's model has its own offset, and pooled, a model
that knows only the prevalence would rank worse than chance. Precision is pooled over the folds, since
in a fold with a few positives it is far too high on average.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rarefit.metrics.intervals import Cohort, Estimate, Z, share_estimate, variance, wilson
from rarefit.metrics.thresholds import Ladder

_FEW_PATIENTS = 15


class Side(NamedTuple):
    """The positives, or the negatives."""

    rows: int
    patients: int
    effective: float  # The patients, less what unequal weights cost (Kish's effective sample size).
    unit: float  # A row's typical weight.


class _Folds(NamedTuple):
    """A ladder that runs through one fold after another, and its counts where each fold starts and ends."""

    ladder: Ladder
    tp: np.ndarray  # (folds + 1,)
    fp: np.ndarray


@dataclass(frozen=True)
class Ranking:
    """One label's boolean outcomes and scores."""

    y: np.ndarray
    score: np.ndarray
    cohort: Cohort

    @cached_property
    def ladder(self) -> Ladder:
        return Ladder.of(self.y, self.score, self.cohort.weight)

    @cached_property
    def _folds(self) -> _Folds:
        ladder, fold, n_rungs = self.ladder, self.cohort.fold, len(self.ladder.scores)
        if not fold.any():
            return _Folds(ladder, *ladder.above(np.array([np.inf, -np.inf])))
        ladder = Ladder.of(self.y, -n_rungs * fold - ladder.rung, self.cohort.weight)
        return _Folds(ladder, *ladder.above(1 - n_rungs * np.arange(fold.max() + 2)))

    @cached_property
    def pairs(self) -> float:
        return float(np.diff(self._folds.tp) @ np.diff(self._folds.fp)) if len(self.y) else 0.0

    @cached_property
    def sides(self) -> tuple[Side, Side]:
        return _side(self.cohort, self.y), _side(self.cohort, ~self.y)

    @property
    def patients(self) -> tuple[int, int]:
        """How many have a positive row, and how many a negative one."""
        return self.sides[0].patients, self.sides[1].patients

    @property
    def effective(self) -> tuple[float, float]:
        return self.sides[0].effective, self.sides[1].effective

    @property
    def overlaps(self) -> bool:
        """Whether, within the folds, some positive lies above a negative and some below one."""
        ladder, _, fp = self._folds
        fold, rung = self.cohort.fold[self.y], ladder.rung[self.y]
        above, below = ladder.fp[rung] < fp[fold + 1], np.append(0, ladder.fp)[rung] > fp[fold]
        return bool(above.any() and below.any())

    @cached_property
    def _placements(self) -> tuple[float, np.ndarray]:
        """The AUROC, and each row's part in its error: the pairs it gets right beyond its share."""
        (ladder, tp, fp), fold, positive = self._folds, self.cohort.fold, np.flatnonzero(self.y)
        own = fold[positive]
        negatives_below = fp[own + 1] - _midway(ladder.fp)[ladder.rung[positive]]
        # Rounded, since sums of weights would leave a perfect ranking just off 1.
        area = round(float(self.cohort.weight[positive] @ negatives_below) / self.pairs, 12)
        errors = _midway(ladder.tp)[ladder.rung] - (tp[:-1] + area * np.diff(tp))[fold]
        errors[positive] = negatives_below - area * np.diff(fp)[own]
        return area, errors / self.pairs

    @cached_property
    def auroc_variance(self) -> float:
        """Obuchowski's (1997), which is DeLong's when each patient has one row."""
        return self._clustered_variance(self._placements[1])

    def paired_variance(self, other: "Ranking") -> float:
        """Of the difference between two AUROCs on the same rows."""
        return self._clustered_variance(self._placements[1] - other._placements[1])

    def _clustered_variance(self, errors: np.ndarray) -> float:
        errors = errors * self.cohort.weight
        a = self.cohort.by_patient(errors * self.y)
        b = self.cohort.by_patient(errors) - a
        sums = np.array([a @ a, b @ b, 2 * (a @ b)])
        counts = np.array([*self.patients, self.cohort.n_patients])
        total = float(sums @ (counts / np.maximum(counts - 1, 1)))
        return total if total > 1e-20 else 0.0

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
        error = math.sqrt(max(self.auroc_variance, _model_variance(0.5 + lead, *self.effective)))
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
        if varies := self.auroc_variance > 0 and 0 < area < 1:
            odds, reach = area / (1 - area), z * math.sqrt(self.auroc_variance) / (area * (1 - area))
            ends += [odds / (odds + math.exp(side * reach)) for side in (1, -1)]
        fewest = min(self.effective)
        if not varies or fewest < _FEW_PATIENTS or fewest * min(area, 1 - area) < 1:
            ends += _newcombe(area, *self.effective, z)
        return Estimate(area, min(ends), max(ends), area + self.cohort.totals(errors)[0, 1:], z)

    @cached_property
    def _pooled(self) -> Ladder:
        """Sites differ in level, so a row's place there is the share of its site's negatives above it."""
        if not self.cohort.by_site:
            return self.ladder
        (ladder, _, fp), site, unit = self._folds, self.cohort.fold, self.sides[1].unit
        share = (_midway(ladder.fp)[ladder.rung] - fp[site] + unit / 2) / (np.diff(fp)[site] + unit)
        tie_break = 1e-9 * self.ladder.rung / len(share)
        return Ladder.of(self.y, -share - tie_break, self.cohort.weight)

    def average_precision(self, z: float, own_share: float = 1.0) -> Estimate:
        """The mean, over positives, of the precision at their score. Draws follow each row's influence.

        A positive counts towards its own precision, which flatters a rare label. An `own_share` of 0.5
        removes most of that.
        """
        if not self.pairs:
            return Estimate()
        ladder, positive = self._pooled, np.flatnonzero(self.y)
        gains, flagged = _gains(ladder.tp) / ladder.positives, ladder.tp + ladder.fp
        precision = ladder.tp / flagged
        rungs, weight = ladder.rung[positive], self.cohort.weight[positive]
        at_positives = 1 - ladder.fp[rungs] / (flagged[rungs] - (1 - own_share) * weight)
        value = float(np.average(at_positives, weights=weight))
        # A row counts in the precision at its own rung and at every lower one.
        raised, lowered = (
            np.cumsum((gains * each / flagged)[::-1])[::-1] for each in (1 - precision, precision)
        )
        influence = -lowered[ladder.rung]
        influence[positive] = raised[rungs] + (at_positives - value) / ladder.positives
        values = np.append(value, value + self.cohort.totals(influence)[0, 1:])
        # A little weight on the binomial's size, so that a perfect ranking is not taken as certain.
        positives = self.effective[0]
        prior = value / positives
        size = (value * (1 - value) + prior) / (variance(values[1:]) + prior / positives)
        return replace(share_estimate(values, size, z), grain=0.0)

    def roc_curve(self) -> dict[str, np.ndarray]:
        """Folds are averaged with the weights AUROC gives them, so that the area is the AUROC."""
        (ladder, tp, fp), rate = self._folds, np.linspace(0, 1, 121) ** 2
        alarms = fp[:-1] + rate[:, None] * np.diff(fp)
        found = np.minimum(np.interp(alarms, np.append(0, ladder.fp), np.append(0, ladder.tp)), tp[1:])
        sensitivity = (found - tp[:-1]) @ np.diff(fp) / self.pairs
        return {"false_positive_rate": np.append(0, rate), "sensitivity": np.append(0, sensitivity)}

    def precision_recall_curve(self) -> dict[str, np.ndarray]:
        ladder, recall = self._pooled, np.arange(101) / 100
        rungs = np.searchsorted(ladder.tp, np.maximum(recall - 1e-12, 1e-12) * ladder.positives)
        return {"recall": recall, "precision": ladder.tp[rungs] / (ladder.tp[rungs] + ladder.fp[rungs])}


def _side(cohort: Cohort, marked: np.ndarray) -> Side:
    rows, weight = int(np.count_nonzero(marked)), cohort.weight * marked
    if not rows:
        return Side(0, 0, 0.0, 1.0)
    patients, total = int(np.count_nonzero(cohort.by_patient(marked))), float(weight.sum())
    unit = float(weight @ weight) / total
    return Side(rows // cohort.repeats, patients, patients * (total / unit / rows), unit)


def _gains(cumulative: np.ndarray) -> np.ndarray:
    return cumulative - np.append(0, cumulative[:-1])


def _midway(cumulative: np.ndarray) -> np.ndarray:
    """The count above each rung, with ties counting half."""
    return cumulative - _gains(cumulative) / 2


def _effective_pairs(area: float, positives: float, negatives: float) -> float:
    """The independent trials that an AUROC is worth under Hanley and McNeil's model, made symmetric."""
    overlap = (1 - area) / (2 - area) + area / (1 + area)
    return positives * negatives / (1 + ((positives + negatives) / 2 - 1) * overlap)


def _model_variance(area: float, positives: float, negatives: float) -> float:
    return area * (1 - area) / _effective_pairs(area, positives, negatives)


def _newcombe(area: float, positives: float, negatives: float, z: float) -> list[float]:
    """The score interval: each end is z of its own standard errors from the estimate."""
    ends = [area, area]
    for side in (0, 1) * 4:  # The size hardly depends on the end, so this settles at once.
        ends[side] = float(wilson(area, _effective_pairs(ends[side], positives, negatives), z)[side])
    return ends
