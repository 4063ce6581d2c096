"""Every metric, count and curve of one label, or of one class against the rest."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rarefit.losses import sigmoid
from rarefit.metrics import curves, risks
from rarefit.metrics.intervals import Cohort, Estimate, Tally, Z, normal_estimate
from rarefit.metrics.ranking import Ranking
from rarefit.metrics.thresholds import implied_cost

# With fewer positive patients, the folds' differing intercepts often turn a held-out slope negative.
SLOPE_PATIENTS = 50
TN, FP, FN, TP = range(4)


def are_probabilities(scores: np.ndarray) -> Any:
    """For each column, whether it stays within 0 to 1."""
    return ~((scores < 0) | (scores > 1)).any(axis=0)


@dataclass(frozen=True)
class ScoredLabel:
    """The rows in which one label is known and was scored.

    Scores that are not `probabilities` only rank and flag. The cohort's weights include `negative_weight`,
    which gives the rows a population's prevalence. Under censoring, `mean_risk` holds the estimate and draws
    over all patients, including those who left early.
    """

    ranking: Ranking
    flag: np.ndarray
    negative_weight: float = 1.0
    probabilities: bool = True
    mean_risk: np.ndarray | None = None
    cross_validated: bool = False
    z: float = Z

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        score: np.ndarray,
        flag: np.ndarray,
        cohort: Cohort,
        negative_weight: float = 1.0,
        **settings: Any,
    ) -> Self:
        """From labels and flags of 1, 0 or NaN, and scores that may be NaN."""
        y, score, flag = (np.ascontiguousarray(column, dtype=float) for column in (y, score, flag))
        if not (known := ~np.isnan(y + score)).all():
            y, score, flag, cohort = y[known], score[known], flag[known], cohort.take(known)
        if negative_weight != 1:
            cohort = replace(cohort, weight=cohort.weight * np.where(y, 1, negative_weight))
        return cls(Ranking(y == 1, score, cohort), flag, negative_weight, **settings)

    @cached_property
    def tally(self) -> Tally:
        cohort, cell = self.ranking.cohort, 2 * self.ranking.y + (self.flag == 1)
        if (unflagged := np.isnan(self.flag)).any():
            cohort = replace(cohort, weight=cohort.weight * ~unflagged)
        return Tally.of(cell, 4, cohort)

    @cached_property
    def line(self) -> risks.CalibrationLine:
        return risks.CalibrationLine(
            self.ranking.y, risks.logits(self.ranking.score), self.ranking.cohort.weight
        )

    @cached_property
    def _line_within_sites(self) -> risks.CalibrationLine:
        cohort = self.ranking.cohort
        return replace(self.line, site=cohort.fold) if cohort.by_site else self.line

    @np.errstate(divide="ignore", invalid="ignore")  # A draw may lack a class; its NaN is set aside later.
    def estimates(self) -> dict[str, Estimate]:
        """By metric name. One that cannot be estimated is missing or undefined."""
        if not len(self.flag):
            return {}
        return {
            "auroc": self.ranking.auroc(self.z),
            "average_precision": self.ranking.average_precision(self.z),
            **(self._risk_estimates() if self.probabilities else {}),
            **self._flag_estimates(),
        }

    def _risk_estimates(self) -> dict[str, Estimate]:
        ranking, y, cohort, z = self.ranking, self.ranking.y, self.ranking.cohort, self.z
        estimates = risks.loss_estimates(
            y, ranking.score, cohort, z, ranking.sides[0].effective, self.mean_risk
        )
        if self.mean_risk is not None:
            estimates["observed_risk"] = Tally.of(y.astype(np.intp), 2, cohort).share([1], [0], Z)
            estimates["mean_risk"] = normal_estimate(self.mean_risk, 0, z)
        if min(ranking.patients):
            estimates["calibration_intercept"] = self.line.intercept().estimate(cohort, z)
            too_few = self.cross_validated and min(ranking.patients) < SLOPE_PATIENTS
            line = self._line_within_sites if ranking.overlaps and not too_few else None
            estimates["calibration_slope"] = line.slope().estimate(cohort, z) if line else Estimate()
        return estimates

    def _flag_estimates(self) -> dict[str, Estimate]:
        tally, z = self.tally, self.z
        sensitivity, overlap = tally.share([TP], [FN], z), tally.share([TP], [FP, FN], z)
        return {
            "sensitivity": sensitivity,
            "specificity": tally.share([TN], [FP], z),
            "ppv": tally.share([TP], [FP], z),
            "npv": tally.share([TN], [FN], z),
            "f1": overlap.through(lambda share: 2 * share / (1 + share))
            if sensitivity.defined
            else Estimate(),
        }

    @np.errstate(divide="ignore", invalid="ignore")
    def curves(self, threshold: float = math.nan) -> dict[str, curves.Columns]:
        """The tables to draw, by name. There are none without both outcomes."""
        ranking = self.ranking
        if not ranking.pairs:
            return {}
        tables = {
            "roc": ranking.roc_curve(),
            "precision_recall": ranking.precision_recall_curve(),
            "spread": curves.risk_spread(ranking),
            "grid": curves.threshold_grid(ranking, self.probabilities, threshold),
        }
        if self.probabilities:
            risk, logit = ranking.score, self.line.logit
            if ranking.cohort.by_site:  # Each site is as far off, on the whole, as all of them together.
                logit = logit + self._line_within_sites.levels[ranking.cohort.fold] - self.line.levels
                risk = sigmoid(logit)
            tables["calibration"] = curves.calibration_curve(ranking, risk, logit)
        return tables


SIZE_COLUMNS = ("rows", "positives", "patients", "positive_patients")


def sizes(label: ScoredLabel) -> dict[str, int]:
    positive, negative = label.ranking.sides
    counts = (
        positive.rows + negative.rows,
        positive.rows,
        label.ranking.cohort.n_patients,
        positive.patients,
    )
    return dict(zip(SIZE_COLUMNS, counts, strict=True))


@np.errstate(divide="ignore", invalid="ignore")  # Without flags, the shares are undefined.
def flag_counts(label: ScoredLabel, threshold: float) -> dict[str, object]:
    """The four cells as numbers of these rows, and as they would fall among 1,000 of the population."""
    y, weight, cells = label.ranking.y, label.ranking.cohort.weight, label.tally.counts[:, 0]
    totals = np.array([weight @ ~y, weight @ y])
    shares = np.nan_to_num(cells.reshape(2, 2).cumsum(axis=1) / totals[:, None])
    (fn, positives), (tn, negatives) = curves.as_rows(label.ranking, shares[1], shares[0])
    cleared, false_alarms, missed, found = 1000 * cells / cells.sum()
    return {
        "prevalence": totals[1] / (totals[1] + totals[0] / label.negative_weight),
        "assumed_prevalence": totals[1] / totals.sum(),
        "probabilities": label.probabilities,
        "threshold": threshold,
        "implied_cost": implied_cost(threshold) if label.probabilities else math.nan,
        "tp": int(positives - fn),
        "fp": int(negatives - tn),
        "fn": int(fn),
        "tn": int(tn),
        "flagged_share": (found + false_alarms) / 1000,
        "found_per_1000": found,
        "missed_per_1000": missed,
        "false_alarms_per_1000": false_alarms,
        "cleared_per_1000": cleared,
    }
