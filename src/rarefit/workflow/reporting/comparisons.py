"""Side-by-side results: with and without class weights, variants of the model, and subgroups."""

import numpy as np
import pandas as pd

from rarefit.report import plot_metric
from rarefit.report.gallery import Gallery, rows_size
from rarefit.report.numbers import count, decimal, percent, significant
from rarefit.report.page import Block, Cell, Drawer, Figure, Table, Text
from rarefit.validation.results import ValidatedLabels, Weighting
from rarefit.workflow.reporting.facts import Study, Training
from rarefit.workflow.reporting.lookup import MACRO, Estimates, Results, by_label
from rarefit.workflow.reporting.wording import METRICS, SPLITS, listed

_FITS = ("No weights", "Weights", "Weights, then recalibrated")
_CLASS_METRICS = ["error", "balanced_accuracy", "log_loss", "learners", "seconds"]
_LABEL_METRICS = [
    "auroc",
    "average_precision",
    "log_loss",
    "observed_over_expected",
    "sensitivity",
    "specificity",
]
_MOST_DRAWN = 40


def weighting_blocks(study: Study, training: Training) -> list[Block]:
    validated = training.validated
    if not isinstance(validated, ValidatedLabels) or (weighting := validated.weighting) is None:
        return []
    names = study.labels["label"].to_numpy()
    tried = np.flatnonzero(~np.isnan(weighting.log_loss[:, 1])).tolist()
    if not tried:
        return []
    kept = names[validated.model.weighted]
    verdict = f"for {listed(kept)}" if len(names) > 1 else "here"
    text = Text(
        "Class weights make the rare positives count as much as all the negatives. That flags more at a "
        "threshold of 0.5, but only by inflating every risk; recalibration takes the inflation out again. "
        + (
            f"The final model uses weights {verdict}, recalibrated."
            if len(kept)
            else "The final model uses no weights."
        )
    )
    rows = [
        [names[label] * (fit == 0), *_weighting_row(weighting, label, fit, validated.model.weighted[label])]
        for label in tried
        for fit in np.flatnonzero(~np.isnan(weighting.log_loss[label])).tolist()
    ]
    header = ["Label", "Fit", "Log loss", "Observed / expected", "Flagged at 0.5", "Sensitivity at 0.5"]
    caption = "On held-out rows. Lower log loss is better. Observed / expected under 1 means inflated risks."
    table = Table("", header, rows, caption, n_text=2)
    return [text, table if len(tried) <= 4 else Drawer("What weighting did to each label", [table])]


def _weighting_row(weighting: Weighting, label: int, fit: int, weighted: bool) -> list[str]:
    return [
        _FITS[fit] + " (used)" * int(fit == (2 if weighted else 0)),
        significant(weighting.log_loss[label, fit], 4),
        decimal(weighting.observed_over_expected[label, fit], 2),
        percent(weighting.flagged[label, fit]),
        percent(weighting.sensitivity[label, fit]),
    ]


def comparison_blocks(study: Study, results: Results, gallery: Gallery) -> list[Block]:
    """`--compare`: each weighting or strategy on the same folds, then the paired differences."""
    table = results.measured.comparison
    if table.empty:
        return []
    is_classes = study.task == "multiclass"
    noun, metrics = ("Strategy", _CLASS_METRICS) if is_classes else ("Weights", _LABEL_METRICS)
    variants = {name: Estimates(rows) for name, rows in by_label(table, "variant").items()}
    differences = {name: variants.pop(name) for name in list(variants) if " minus " in name}
    rows = table[table["variant"].isin(list(variants)) & (table["label"] == results.overall)]
    paired = "Each is paired on the same patients. An interval that includes 0 shows no clear difference."
    blocks: list[Block] = [
        *_chart(rows, "variant", metrics[0], f"by {noun.lower()}", gallery),
        _table("On the same folds", noun, variants, results.overall, metrics),
        _table("Differences", noun, differences, results.overall, metrics, paired),
    ]
    if results.overall == MACRO and not is_classes:
        each = [_table(label, noun, variants | differences, label, metrics) for label in results.counts]
        blocks.append(Drawer("Each label", each))
    return blocks


def subgroup_blocks(study: Study, results: Results, gallery: Gallery) -> list[Block]:
    """`--subgroup`, and the sites of `--folds COL`."""
    table = results.measured.subgroups
    if table.empty:
        return []
    is_classes = study.task == "multiclass"
    metrics = ["accuracy", "balanced_accuracy", "auroc", "log_loss"] if is_classes else _LABEL_METRICS
    groups = {name: Estimates(rows) for name, rows in by_label(table, "subgroup").items()}
    counts = results.measured.subgroup_counts
    rows = counts.groupby("subgroup")["rows"].max()
    sizes = {MACRO: {name: f"{count(n)} rows" for name, n in rows.items()}} | {
        label: {
            row.subgroup: f"{count(row.positives)} positive of {count(row.rows)}" for row in each.itertuples()
        }
        for label, each in by_label(counts).items()
    }
    where, overall = f"by subgroup, {SPLITS[results.measured.split]}", results.overall
    caption = "Small subgroups differ by chance alone: compare the intervals, not the estimates."
    blocks: list[Block] = [
        *_chart(table[table["label"] == overall], "subgroup", metrics[0], where, gallery),
        _table(f"Results {where}", "Subgroup", groups, overall, metrics, caption, sizes[overall]),
    ]
    if overall == MACRO:
        labels = [label for label, row in results.counts.items() if row.in_macro]
        each = [
            _table(name, "Subgroup", groups, name, _LABEL_METRICS, sizes=sizes.get(name)) for name in labels
        ]
        blocks.append(Drawer(f"Each {study.noun}", each))
    return blocks


def _table(
    title: str,
    noun: str,
    estimates: dict[str, Estimates],
    label: str,
    metrics: list[str],
    caption: str = "",
    sizes: dict[str, str] | None = None,
) -> Table:
    known = [metric for metric in metrics if any(each.has(label, metric) for each in estimates.values())]
    rows = [
        [Cell(name, (sizes or {}).get(name, "")), *(each.cell(label, metric) for metric in known)]
        for name, each in estimates.items()
    ]
    return Table(title, [noun, *(METRICS[metric][0] for metric in known)], rows, caption)


def _chart(table: pd.DataFrame, by: str, metric: str, where: str, gallery: Gallery) -> list[Figure]:
    rows, name = table[table["metric"] == metric].dropna(subset="value"), METRICS[metric][0]
    if not 1 < len(rows) <= _MOST_DRAWN:
        return []
    title, caption = f"{name} {where}", "Lines are 95% intervals."
    alt = f"{title}, from {decimal(rows['value'].min())} to {decimal(rows['value'].max())}. A table follows."
    size = rows_size(rows, width=320)
    return [
        gallery.draw(
            title, plot_metric, rows, size, by=by, metric=name, title=title, caption=caption, alt=alt
        )
    ]
