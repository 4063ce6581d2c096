"""Every metric, count and curve of one label, or of one class against the rest."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from rarefit.metrics import curves
from rarefit.metrics.intervals import Cohort, Estimate, Tally, Z, normal_estimate, times_odds
from rarefit.metrics.ranking import Ranking
from rarefit.metrics.risks import CalibrationLine, logits, loss_estimates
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

    Scores that are not `probabilities` only rank and flag. Under censoring, `mean_risk` holds the estimate
    and draws over all patients, including those who left early.
    """

    ranking: Ranking
    flag: np.ndarray
    probabilities: bool = True
    mean_risk: np.ndarray | None = None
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
        cohort, cell = self.ranking.cohort, 2 * self.ranking.y + (self.flag == 1)
        if (unflagged := np.isnan(self.flag)).any():
            cohort = replace(cohort, weight=cohort.weight * ~unflagged)
        return Tally.of(cell, 4, cohort)

    @cached_property
    def _lines(self) -> tuple[CalibrationLine, CalibrationLine]:
        """Through all rows, and within sites."""
        y, logit, cohort = self.ranking.y, logits(self.ranking.score), self.ranking.cohort
        line = CalibrationLine(y, logit, cohort)
        return line, CalibrationLine(y, logit, cohort, by_site=True) if cohort.by_site else line

    @np.errstate(divide="ignore", invalid="ignore")  # A draw may lack a class; its NaN is set aside later.
    def estimates(self) -> dict[str, Estimate]:
        """By metric name. One that cannot be estimated is missing or undefined."""
        if not len(self.flag):
            return {}
        return {
            "auroc": self.ranking.auroc(self.z),
            "average_precision": self.ranking.average_precision(self.z, 0.5 if self.cross_validated else 1),
            **(self._risk_estimates() if self.probabilities else {}),
            **self._flag_estimates(),
        }

    def _risk_estimates(self) -> dict[str, Estimate]:
        ranking, y, cohort, z = self.ranking, self.ranking.y, self.ranking.cohort, self.z
        estimates = loss_estimates(y, ranking.score, cohort, z, ranking.effective[0], self.mean_risk)
        if self.mean_risk is not None:
            estimates["observed_risk"] = Tally.of(y.astype(np.intp), 2, cohort).share([1], [0], Z)
            estimates["mean_risk"] = normal_estimate(self.mean_risk, 0, z)
        if min(ranking.patients):
            line, within_sites = self._lines
            has_slope = ranking.overlaps and not (
                self.cross_validated and min(ranking.patients) < SLOPE_PATIENTS
            )
            estimates["calibration_intercept"] = line.intercept(z)
            estimates["calibration_slope"] = within_sites.slope(z) if has_slope else Estimate()
        return estimates

    def _flag_estimates(self) -> dict[str, Estimate]:
        share = partial(self.tally.share, z=self.z)
        f1 = share([TP], [FP, FN]).through(lambda overlap: 2 * overlap / (1 + overlap))
        return {
            "sensitivity": share([TP], [FN]),
            "specificity": share([TN], [FP]),
            "ppv": share([TP], [FP]),
            "npv": share([TN], [FN]),
            "f1": f1 if self.ranking.patients[0] else Estimate(),
        }

    @np.errstate(divide="ignore", invalid="ignore")
    def net_benefit(self, threshold: float) -> Estimate:
        """Of acting from `threshold`: the share found, less the share of false alarms times its odds."""
        y, cohort = self.ranking.y, self.ranking.cohort
        gains = (self.ranking.score >= threshold) * np.where(y, 1, -threshold / (1 - threshold))
        estimate = normal_estimate(np.divide(*cohort.totals(gains, np.ones(1))), 0, self.z)
        return replace(estimate, grain=1 / cohort.n_patients)

    @np.errstate(divide="ignore", invalid="ignore")
    def curves(self, threshold: float = math.nan) -> dict[str, curves.Columns]:
        """The tables to draw, by name. There are none without both outcomes."""
        ranking = self.ranking
        if not ranking.pairs:
            return {}
        fold_flags = self.flag if self.cross_validated else None
        tables = {
            "roc": ranking.roc_curve(),
            "precision_recall": ranking.precision_recall_curve(),
            "spread": curves.risk_spread(ranking),
            "grid": curves.threshold_grid(ranking, self.probabilities, threshold, fold_flags),
        }
        if self.probabilities:
            (line, within_sites), risk = self._lines, ranking.score
            if ranking.cohort.by_site:  # Each site becomes as far off, on the whole, as all of them together.
                risk = times_odds(risk, np.exp(within_sites.levels - line.levels)[ranking.cohort.fold])
            tables["calibration"] = curves.calibration_curve(ranking, risk)
        return tables


def sizes(label: ScoredLabel) -> dict[str, int]:
    positive, negative = label.ranking.sides
    rows = {"rows": positive.rows + negative.rows, "positives": positive.rows}
    return rows | {"patients": label.ranking.cohort.n_patients, "positive_patients": positive.patients}


@np.errstate(divide="ignore", invalid="ignore")  # Without flags, the shares are undefined.
def flag_counts(label: ScoredLabel, threshold: float) -> dict[str, object]:
    """The threshold, and the four cells of its flags."""
    y, weight = label.ranking.y, label.ranking.cohort.weight
    cells = curves.cell_counts(label.ranking, label.tally.counts[:, 0])
    return {
        "assumed_prevalence": weight @ y / weight.sum(),
        "probabilities": label.probabilities,
        "threshold": threshold,
        "implied_cost": implied_cost(threshold) if label.probabilities else math.nan,
        "flagged_share": (cells["found_per_1000"] + cells["false_alarms_per_1000"]) / 1000,
        **cells,
    }
