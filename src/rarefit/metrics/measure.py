"""The one path from predictions to measured tables, for `train` and `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rarefit.metrics.caveats import caveats
from rarefit.metrics.curves import Columns
from rarefit.metrics.intervals import Cohort, Estimate, Z
from rarefit.metrics.names import LABEL_METRICS
from rarefit.metrics.observed import MACRO, Estimates, Observed, Results, compare
from rarefit.metrics.risks import odds_factor
from rarefit.metrics.scoring import are_probabilities, flag_counts, sizes
from rarefit.metrics.weakest import Weakest, find_weakest
from rarefit.notes import Note
from rarefit.rows import Predictions, Rows


@dataclass(frozen=True)
class CrossValidation:
    """How held-out predictions came about. `sites` names each fold, in order, under `--folds COL`."""

    fold: np.ndarray  # (rows,), or (repeats, rows)
    n_features: int  # Columns of the design matrix: the more, the wider the intervals of a weak model.
    site_column: str | None = None
    sites: Sequence[str] = ()

    @property
    def repeats(self) -> np.ndarray:
        """Each repeat's folds."""
        return np.atleast_2d(self.fold)


@dataclass(frozen=True)
class Measured:
    """The results on one split. No table holds a row's own values, and an undefined value is NaN.

    metrics      split, label, metric, value, low, high. `macro` rows where there are several labels.
    comparison   variant, then as `metrics`. Paired differences are the variants named "B minus A".
                 Multiclass variants add `error`, `learners` and `seconds` under `macro`.
    overlays     By variant, its own tables from `roc` to `grid`.
    subgroups    subgroup ("COLUMN=LEVEL", sites too), then as `metrics`.
    subgroup_counts  subgroup, label, rows, positives, patients, positive_patients.
    counts       One row for each label: label, rows, positives, patients, positive_patients,
                 prevalence (weighted), assumed_prevalence (the population's, if given), in_macro,
                 probabilities (False: scores that only rank), threshold, implied_cost, tp, fp, fn, tn
                 (weighted shares of the positive and of the negative rows, rounded), and, at the assumed
                 prevalence, flagged_share and of 1,000 rows: found_per_1000, missed_per_1000,
                 false_alarms_per_1000, cleared_per_1000.
    roc          label, false_positive_rate, sensitivity. Averaged over folds, as AUROC is.
    precision_recall  label, recall, precision. Pooled over folds.
    calibration  label, risk, observed, low, high: a smooth curve with its band.
    spread       label, left, right, positives, negatives: a histogram of the risks.
    grid         label, threshold, tp, fp, fn, tn, sensitivity, specificity, ppv, npv, net_benefit,
                 treat_all and the four counts per 1,000: the slider and the decision curve. It includes the
                 label's own threshold, where the counts and rates are those of the flags.
    confusion    Multiclass only: counts, true classes down and predicted classes across.

    A label that could not be measured has empty metrics and no rows in the curves.
    """

    split: str
    metrics: pd.DataFrame
    comparison: pd.DataFrame
    overlays: Mapping[str, Mapping[str, pd.DataFrame]]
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
    by_site: bool
    repeats: int

    @cached_property
    def weakest(self) -> list[Weakest]:
        return find_weakest(self.subgroups, self.subgroup_counts, of_classes=self.confusion is not None)


_METRIC_COLUMNS = ["split", "label", "metric", "value", "low", "high"]
_CURVES = ("roc", "precision_recall", "calibration", "spread", "grid")


def measure(
    names: Sequence[str],
    rows: Rows,
    predictions: Predictions,
    *,
    cv: CrossValidation | None = None,
    thresholds: np.ndarray | None = None,
    validated: np.ndarray | None = None,
    population: np.ndarray | None = None,
    subgroups: Mapping[str, np.ndarray] | None = None,
    variants: Mapping[str, Predictions] | None = None,
    costs: Mapping[str, Mapping[str, float]] | None = None,
    seed: int = 0,
) -> Measured:
    """Measure one split: "cv" with `cv`, otherwise "test".

    Under repeats, `predictions` hold one after another. Their rows are measured together, as further rows of
    the same patients, so every estimate is an average over the repeats.

    A class beyond `names` was never trained on, and is an error. `thresholds` are the final model's, on
    the scale of the risks. Labels not `validated` stay out of `macro`. `population` holds the prevalence
    to reweight each label's rows to, or NaN. Each of the `variants` is compared with the first, and its
    `costs`, such as seconds, are listed with it.
    """
    split, n_labels = "cv" if cv else "test", len(names)
    repeats, n_rows = len(cv.repeats) if cv else 1, len(rows)
    if repeats > 1:
        rows = rows.repeated(np.tile(np.arange(n_rows), repeats), repeats)
        starts = n_rows * np.arange(repeats)[:, None]
        subgroups = {name: (own + starts).ravel() for name, own in (subgroups or {}).items()}
    if n_labels > 1:  # As in normo-, micro- and macroalbuminuria: such a class must not pass for the average.
        names = [f"{name} (label)" if name == MACRO else name for name in names]
    observed = Observed(
        names,
        rows,
        _cohort(rows, cv, seed),
        validated=[True] * n_labels if validated is None else validated.tolist(),
        probabilities=are_probabilities(predictions.risk).tolist(),
        negative_weight=[_negative_weight(rows, j, population) for j in range(n_labels)],
        z=[Z] * n_labels,
        cross_validated=cv is not None,
    )
    thresholds = np.full(n_labels, np.nan) if thresholds is None else thresholds
    # One label's rows are held at a time.
    labels = [_measure_label(observed, predictions, j, float(thresholds[j]), cv) for j in range(n_labels)]
    by_label, count_rows, curves, z = map(list, zip(*labels, strict=True))
    observed, counts = replace(observed, z=z), pd.DataFrame(count_rows)
    results = observed.results(by_label, predictions)
    by_subgroup, subgroup_sizes = _by_subgroup(observed, predictions, subgroups or {}, cv)
    acting_from = counts["threshold"].where(counts["probabilities"]).fillna(counts["assumed_prevalence"])
    compared, overlaid = compare(observed, variants or {}, costs or {}, acting_from.tolist())
    return Measured(
        split,
        metrics=pd.DataFrame(_metric_rows(split, results), columns=_METRIC_COLUMNS),
        comparison=_stacked("variant", split, compared),
        overlays={name: {t: _curve_table(t, names, own) for t in _CURVES} for name, own in overlaid.items()},
        subgroups=_stacked("subgroup", split, by_subgroup),
        subgroup_counts=pd.DataFrame(subgroup_sizes),
        counts=counts,
        confusion=observed.confusion(predictions),
        by_site=observed.cohort.by_site,
        repeats=repeats,
        notes=caveats(observed, predictions, counts, by_label),
        **{table: _curve_table(table, names, curves) for table in _CURVES},
    )


def _cohort(rows: Rows, cv: CrossValidation | None, seed: int) -> Cohort:
    cohort = Cohort.of(len(rows), rows.patients, None, seed, rows.weights)
    if cv is None:
        return cohort
    fold = cv.repeats + (cv.fold.max() + 1) * np.arange(len(cv.repeats))[:, None]
    return replace(cohort, fold=fold.ravel(), repeats=len(fold), by_site=cv.site_column is not None)


def _negative_weight(rows: Rows, j: int, population: np.ndarray | None) -> float:
    """What gives label `j` the population's prevalence. One outcome alone cannot be reweighted."""
    if population is None or np.isnan(population[j]) or not 0 < (prevalence := rows.prevalence(j)) < 1:
        return 1.0
    return float(odds_factor(population[j], prevalence))


def _measure_label(
    observed: Observed, predictions: Predictions, j: int, threshold: float, cv: CrossValidation | None
) -> tuple[Estimates, dict[str, object], dict[str, Columns], float]:
    """Its estimates, counts and curves, and the normal quantile of its intervals."""
    label = observed.scored(predictions, j)
    if cv:
        label = replace(label, z=label.ranking.widened_z(cv.n_features))
    estimates = observed.estimates(label, j) | {"threshold": Estimate(threshold)}
    counts = {"label": observed.names[j], **sizes(label), "in_macro": observed.in_macro(estimates, j)}
    counts["prevalence"] = observed.rows.uncensored().prevalence(j)
    curves = label.curves(threshold) if observed.reports(j) else {}
    return estimates, counts | flag_counts(label, threshold), curves, label.z


def _by_subgroup(
    observed: Observed,
    predictions: Predictions,
    subgroups: Mapping[str, np.ndarray],
    cv: CrossValidation | None,
) -> tuple[dict[str, Results], list[dict[str, object]]]:
    """The results and the sizes of each subgroup and site."""
    parts = [(name, rows, observed) for name, rows in subgroups.items()]
    if cv and cv.site_column is not None:
        # One site, scored by a model that never saw it, is an ordinary test set.
        alone = replace(observed, z=[Z] * len(observed.names))
        parts += [
            (f"{cv.site_column}={site}", np.flatnonzero(cv.fold == fold), alone)
            for fold, site in enumerate(cv.sites)
        ]
    results, size_rows = {}, []
    for subgroup, rows, whole in parts:
        part = whole.take(rows)
        predicted = predictions.take(rows)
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


def _curve_table(table: str, names: Sequence[str], curves: Sequence[Mapping[str, Columns]]) -> pd.DataFrame:
    parts = {name: own[table] for name, own in zip(names, curves, strict=True) if table in own}
    columns = next(iter(parts.values()), {})
    labels = np.repeat(
        np.array(list(parts), object), [len(next(iter(own.values()))) for own in parts.values()]
    )
    stacked = {name: np.concatenate([own[name] for own in parts.values()]) for name in columns}
    return pd.DataFrame({"label": labels, **stacked})
