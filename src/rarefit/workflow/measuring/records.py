"""What goes into measuring, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarefit.notes import Note


@dataclass(frozen=True)
class Predictions:
    """What one model said about each row.

    `risk` is (rows, labels or classes), as written to predictions.csv: already restated where a
    population prevalence was given. `decision` is (rows, labels) flags of 1, 0 or NaN for none, or
    (rows,) class indices. `learners` and `seconds` describe a multiclass variant.
    """

    risk: np.ndarray
    decision: np.ndarray
    learners: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class CrossValidation:
    """How held-out predictions came about. `sites` names each fold, in order, under `--folds COL`."""

    fold: np.ndarray
    n_features: int  # Columns of the design matrix: the more, the wider the intervals of a weak model.
    site_column: str | None = None
    sites: Sequence[str] = ()


@dataclass(frozen=True)
class Measured:
    """The results on one split. No table holds a row's own values, and an undefined value is NaN.

    metrics      split, label, metric, value, low, high. `macro` rows where there are several labels.
    comparison   variant, then as `metrics`. Paired differences are the variants named "B minus A".
                 Multiclass variants add `error`, `learners` and `seconds` under `macro`.
    subgroups    subgroup ("COLUMN=LEVEL", sites too), then as `metrics`.
    subgroup_counts  subgroup, label, rows, positives, patients, positive_patients.
    counts       One row for each label: label, rows, positives, patients, positive_patients,
                 prevalence (in these rows), assumed_prevalence (the population's, if given), in_macro,
                 probabilities (False: scores that only rank), threshold, implied_cost, tp, fp, fn, tn,
                 and, at the assumed prevalence, flagged_share and of 1,000 rows: found_per_1000,
                 missed_per_1000, false_alarms_per_1000, cleared_per_1000.
    roc          label, false_positive_rate, sensitivity. Averaged over folds, as AUROC is.
    precision_recall  label, recall, precision. Likewise.
    calibration  label, risk, observed, low, high: a smooth curve with its band.
    spread       label, left, right, positives, negatives: a histogram of the risks.
    grid         label, threshold, tp, fp, fn, tn, sensitivity, specificity, ppv, npv, net_benefit,
                 treat_all: the slider and the decision curve. It includes the label's own threshold.
    confusion    Multiclass only: counts, true classes down and predicted classes across.

    A label that could not be measured has empty metrics and no rows in the curves.
    """

    split: str
    metrics: pd.DataFrame
    comparison: pd.DataFrame
    subgroups: pd.DataFrame
    subgroup_counts: pd.DataFrame
    counts: pd.DataFrame
    roc: pd.DataFrame
    precision_recall: pd.DataFrame
    calibration: pd.DataFrame
    spread: pd.DataFrame
    grid: pd.DataFrame
    confusion: pd.DataFrame | None
    notes: list[Note]
