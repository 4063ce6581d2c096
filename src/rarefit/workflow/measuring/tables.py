"""Measuring one split, and laying the results out as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from rarefit.metrics.cohort import Cohort
from rarefit.metrics.curves import Columns
from rarefit.metrics.intervals import Estimate, Z
from rarefit.metrics.scoring import are_probabilities
from rarefit.workflow.measuring.caveats import caveats
from rarefit.workflow.measuring.comparison import compare
from rarefit.workflow.measuring.counts import SIZE_COLUMNS, flag_counts, sizes
from rarefit.workflow.measuring.outcomes import MACRO, Estimates, Outcomes, Results
from rarefit.workflow.measuring.records import CrossValidation, Measured, Predictions

LABEL_METRICS = (
    "auroc",
    "average_precision",
    "brier",
    "log_loss",
    "observed_over_expected",
    "calibration_intercept",
    "calibration_slope",
    "threshold",
    "sensitivity",
    "specificity",
    "ppv",
    "npv",
    "f1",
)
_METRIC_COLUMNS = ["split", "label", "metric", "value", "low", "high"]
_CURVE_COLUMNS = {
    "roc": "false_positive_rate sensitivity",
    "precision_recall": "recall precision",
    "calibration": "risk observed low high",
    "spread": "left right positives negatives",
    "grid": "threshold tp fp fn tn sensitivity specificity ppv npv net_benefit treat_all",
}


def measure(
    names: Sequence[str],
    targets: np.ndarray,
    predictions: Predictions,
    groups: np.ndarray | None = None,
    *,
    cv: CrossValidation | None = None,
    thresholds: np.ndarray | None = None,
    validated: np.ndarray | None = None,
    population: Mapping[str, float] | None = None,
    subgroups: Mapping[str, np.ndarray] | None = None,
    variants: Mapping[str, Predictions] | None = None,
    seed: int = 0,
) -> Measured:
    """Measure one split: "cv" with `cv`, otherwise "test".

    `targets` is (rows, labels) of 1, 0 or NaN, or (rows,) class indices, with -1 for unknown. A class
    beyond `names` was never trained on, and is an error. `groups` are integer patient codes. `thresholds`
    are the final model's, on the scale of the risks. Labels not `validated` stay out of `macro`.
    `population` maps a label to the prevalence that its risks assume. Each of the `variants` is
    compared with the first.
    """
    split, n_labels = "cv" if cv else "test", len(names)
    populations = [(population or {}).get(name) for name in names]
    if n_labels > 1:  # As in normo-, micro- and macroalbuminuria: such a class must not pass for the average.
        names = [f"{name} (label)" if name == MACRO else name for name in names]
    outcomes = Outcomes(
        names,
        targets,
        Cohort.of(len(targets), groups, cv.fold if cv else None, seed),
        validated=[True] * n_labels if validated is None else validated.tolist(),
        probabilities=are_probabilities(predictions.risk).tolist(),
        population=populations,
        z=[Z] * n_labels,
        cross_validated=cv is not None,
    )
    thresholds = np.full(n_labels, np.nan) if thresholds is None else thresholds
    labels = [_measure_label(outcomes, predictions, j, float(thresholds[j]), cv) for j in range(n_labels)]
    outcomes, by_label = replace(outcomes, z=[one.z for one in labels]), [one.estimates for one in labels]
    results, counts = outcomes.results(by_label, predictions), pd.DataFrame([one.counts for one in labels])
    by_subgroup, subgroup_sizes = _by_subgroup(outcomes, predictions, subgroups or {}, cv)
    curves = {name: one.curves for name, one in zip(names, labels, strict=True)}
    return Measured(
        split,
        metrics=pd.DataFrame(_metric_rows(split, results), columns=_METRIC_COLUMNS),
        comparison=_stacked("variant", split, compare(outcomes, variants or {})),
        subgroups=_stacked("subgroup", split, by_subgroup),
        subgroup_counts=pd.DataFrame(subgroup_sizes, columns=["subgroup", "label", *SIZE_COLUMNS]),
        counts=counts,
        confusion=outcomes.confusion(predictions),
        notes=caveats(outcomes, counts, by_label),
        **{table: _curve_table(table, curves) for table in _CURVE_COLUMNS},
    )


class _LabelSummary(NamedTuple):
    """All that is kept of a label, so that one label's rows are held at a time."""

    estimates: Estimates
    counts: dict[str, object]
    curves: dict[str, Columns]
    z: float


def _measure_label(
    outcomes: Outcomes, predictions: Predictions, j: int, threshold: float, cv: CrossValidation | None
) -> _LabelSummary:
    label = outcomes.scored(predictions, j)
    if cv:
        label = replace(label, z=label.ranking.widened_z(cv.n_features))
    estimates = outcomes.estimates(label, j) | {"threshold": Estimate(threshold)}
    counts = {"label": outcomes.names[j], **sizes(label), "in_macro": outcomes.in_macro(estimates, j)}
    curves = label.curves(threshold) if outcomes.reports(j) else {}
    return _LabelSummary(estimates, counts | flag_counts(label, threshold), curves, label.z)


def _by_subgroup(
    outcomes: Outcomes,
    predictions: Predictions,
    subgroups: Mapping[str, np.ndarray],
    cv: CrossValidation | None,
) -> tuple[dict[str, Results], list[dict[str, object]]]:
    """The results and the sizes of each subgroup and site."""
    parts = [(name, rows, outcomes) for name, rows in subgroups.items()]
    if cv and cv.site_column is not None:
        # One site, scored by a model that never saw it, is an ordinary test set.
        alone = replace(outcomes, z=[Z] * len(outcomes.names))
        parts += [
            (f"{cv.site_column}={site}", np.flatnonzero(cv.fold == fold), alone)
            for fold, site in enumerate(cv.sites)
        ]
    results, size_rows = {}, []
    for subgroup, rows, whole in parts:
        part = whole.take(rows)
        predicted = Predictions(predictions.risk[rows], predictions.decision[rows])
        by_label = []
        for j, name in enumerate(part.names):
            label = part.scored(predicted, j)
            by_label.append(part.estimates(label, j))
            size_rows.append({"subgroup": subgroup, "label": name, **sizes(label)})
        results[subgroup] = part.results(by_label, predicted)
    return results, size_rows


def _metric_rows(split: str, results: Results) -> list[tuple[object, ...]]:
    """Every label lists every metric, so that what is undefined shows as empty."""
    rows: list[tuple[object, ...]] = []
    for label, estimates in results:
        expected = [name for name in LABEL_METRICS if name != "threshold" or name in estimates]
        for metric in dict.fromkeys([*expected, *estimates]):
            estimate = estimates.get(metric) or Estimate()
            rows.append((split, label, metric, estimate.value, estimate.low, estimate.high))
    return rows


def _stacked(column: str, split: str, results: Mapping[str, Results]) -> pd.DataFrame:
    rows = [(name, *row) for name, each in results.items() for row in _metric_rows(split, each)]
    return pd.DataFrame(rows, columns=[column, *_METRIC_COLUMNS])


def _curve_table(table: str, curves: Mapping[str, Mapping[str, Columns]]) -> pd.DataFrame:
    parts = {label: tables[table] for label, tables in curves.items() if table in tables}
    names = _CURVE_COLUMNS[table].split()
    if not parts:
        return pd.DataFrame(columns=["label", *names])
    labels = [label for label, columns in parts.items() for _ in columns[names[0]]]
    stacked = {name: np.concatenate([columns[name] for columns in parts.values()]) for name in names}
    return pd.DataFrame({"label": labels, **stacked})
