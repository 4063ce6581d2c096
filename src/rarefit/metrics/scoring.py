"""Every metric, count and curve of one label, or of one class against the rest."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from rarefit.metrics import curves, risks
from rarefit.metrics.flags import FN, FP, TN, TP, UNFLAGGED, Tally, flag_cells, flag_estimates
from rarefit.metrics.intervals import Cohort, Estimate, Z
from rarefit.metrics.ranking import Ranking
from rarefit.metrics.thresholds import implied_cost

# With fewer positive patients, the folds' differing intercepts often turn a held-out slope negative.
SLOPE_PATIENTS = 50


def are_probabilities(scores: np.ndarray) -> Any:
    """For each column, whether it stays within 0 to 1."""
    return ~((scores < 0) | (scores > 1)).any(axis=0)


@dataclass(frozen=True)
class ScoredLabel:
    """The rows in which one label is known and was scored.

    Scores that are not `probabilities` only rank and flag. `population` is the prevalence that
    risks were restated for, if they were.
    """

    ranking: Ranking
    flag: np.ndarray
    probabilities: bool = True
    population: float | None = None
    cross_validated: bool = False
    z: float = Z

    @classmethod
    def of(cls, y: np.ndarray, score: np.ndarray, flag: np.ndarray, cohort: Cohort, **settings: Any) -> Self:
        """From labels and flags of 1, 0 or NaN, and scores that may be NaN."""
        y, score, flag = (np.ascontiguousarray(column, dtype=float) for column in (y, score, flag))
        if not (known := ~np.isnan(y + score)).all():
            y, score, flag, cohort = y[known], score[known], flag[known], cohort.take(known)
        return cls(Ranking(y == 1, score, cohort), flag, **settings)

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(flag_cells(self.ranking.y, self.flag), UNFLAGGED + 1, self.ranking.cohort)

    @property
    def too_few_for_slope(self) -> bool:
        return self.cross_validated and min(self.ranking.patients) < SLOPE_PATIENTS

    @np.errstate(divide="ignore", invalid="ignore")  # A draw may lack a class; its NaN is set aside later.
    def estimates(self) -> dict[str, Estimate]:
        """By metric name. One that cannot be estimated is missing or undefined."""
        if not len(self.flag):
            return {}
        return {
            "auroc": self.ranking.auroc(self.z),
            "average_precision": self.ranking.average_precision(self.z, self.population),
            **(self._risk_estimates() if self.probabilities else {}),
            **flag_estimates(self.tally, self.z, self.population),
        }

    def _risk_estimates(self) -> dict[str, Estimate]:
        y, risk, cohort = self.ranking.y, self.ranking.score, self.ranking.cohort
        estimates = risks.loss_estimates(y, risk, cohort, self.z, self.population)
        if min(self.ranking.patients):
            logit = risks.sample_logit(y, risk, self.population)
            estimates["calibration_intercept"] = risks.fit_level(y, logit).estimate(cohort, self.z)
            if not (self.too_few_for_slope or self.ranking.is_constant):
                estimates["calibration_slope"] = risks.fit_slope(y, logit).estimate(cohort, self.z)
        return estimates

    @np.errstate(divide="ignore", invalid="ignore")
    def curves(self, threshold: float = math.nan) -> dict[str, curves.Columns]:
        """The tables to draw, by name. There are none without both outcomes."""
        ranking, y, score = self.ranking, self.ranking.y, self.ranking.score
        if not ranking.pairs:
            return {}
        tables = {
            "roc": ranking.roc_curve(),
            "precision_recall": ranking.precision_recall_curve(self.population),
            "spread": curves.risk_spread(y, score),
            "grid": curves.threshold_grid(y, score, self.probabilities, threshold, self.population),
        }
        if self.probabilities:
            tables["calibration"] = curves.calibration_curve(y, score, ranking.cohort, self.population)
        return tables


SIZE_COLUMNS = ("rows", "positives", "patients", "positive_patients")


def sizes(label: ScoredLabel) -> dict[str, int]:
    y, cohort = label.ranking.y, label.ranking.cohort
    counts = (len(y), int(y.sum()), cohort.n_patients, label.ranking.patients[0])
    return dict(zip(SIZE_COLUMNS, counts, strict=True))


@np.errstate(divide="ignore", invalid="ignore")  # Without flags, the shares are undefined.
def flag_counts(label: ScoredLabel, threshold: float) -> dict[str, object]:
    """The four cells as counted, and as they would fall among 1,000 rows at the assumed prevalence."""
    tp, fn, fp, tn = cells = label.tally.counts[[TP, FN, FP, TN], 0]
    prevalence, population = label.ranking.y.sum() / np.float64(len(label.flag)), label.population
    shares = cells / cells.sum()
    if population is not None:
        shares = cells * np.repeat([population / (tp + fn), (1 - population) / (fp + tn)], 2)
    found, missed, false_alarms, cleared = 1000 * shares
    return {
        "prevalence": prevalence,
        "assumed_prevalence": population or prevalence,
        "probabilities": label.probabilities,
        "threshold": threshold,
        "implied_cost": implied_cost(threshold) if label.probabilities else math.nan,
        "tp": int(tp),
        "fp": int(fp),
        "fn": int(fn),
        "tn": int(tn),
        "flagged_share": (found + false_alarms) / 1000,
        "found_per_1000": found,
        "missed_per_1000": missed,
        "false_alarms_per_1000": false_alarms,
        "cleared_per_1000": cleared,
    }
