"""One label's rows, patients and flags, counted."""

import math

import numpy as np

from rarefit.metrics.flags import FN, FP, TN, TP
from rarefit.metrics.scoring import ScoredLabel
from rarefit.metrics.thresholds import implied_cost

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
