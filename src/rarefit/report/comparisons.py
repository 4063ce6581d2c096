"""The sections that set results side by side: models, weightings, strategies, subgroups and sites."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rarefit.metrics.measure import Measured
from rarefit.metrics.names import KEY_METRICS, METRICS
from rarefit.metrics.observed import MACRO
from rarefit.model import Classes
from rarefit.report import charts
from rarefit.report.facts import Facts, Training
from rarefit.report.findings import subgroup_findings, verdicts
from rarefit.report.gallery import Gallery
from rarefit.report.html import Cell, Drawer, Element, Figure, Paragraph, SideBySide, Table, TableRow
from rarefit.report.lookup import (
    MOST_OPEN,
    STRATEGIES,
    MetricLookup,
    SplitResults,
    by_label,
    first_of,
    in_quotes,
)
from rarefit.text import count, decimal, listed, percent, significant

_MOST_DRAWN, _MOST_OVERLAID = 40, 6
_MOST_ROWS = 600  # In all the tables for single labels together.
_LABEL_METRICS = [*KEY_METRICS, "log_loss"]
_CLASS_METRICS = ["accuracy", "balanced_accuracy", "log_loss"]
_COMPARED = ["auroc", "brier", "log_loss", "net_benefit"]
_OVERLAYS = {
    "roc": ("ROC curves", "The nearer the top left corner, the better the ranking."),
    "calibration": ("Calibration", "Right risks lie on the diagonal."),
    "grid": ("Decision curves", "The higher, the better. The grey dashes flag everyone."),
}
_SPLITS = {"cv": "in cross-validation", "test": "on the test set"}


def comparison_blocks(
    facts: Facts, results: SplitResults, gallery: Gallery, training: Training | None = None
) -> list[Element]:
    """Which variant is better; then their curves, their results and the paired differences."""
    measured, overall, is_classes = results.measured, results.overall, facts.task == "multiclass"
    if measured.comparison.empty:
        return []
    paired_metrics = _CLASS_METRICS if is_classes else [*_COMPARED, *_LABEL_METRICS[1:-1]]
    own_metrics = ["error", *_CLASS_METRICS[1:], "learners", "seconds"] if is_classes else paired_metrics
    variants = _Rivals.of(measured.comparison, "variant", "Variant", own_metrics)
    plain = variants.only(list(measured.overlays))
    paired = variants.only([name for name in variants.estimates if name not in measured.overlays])
    caption = (
        "Each difference is measured on the same patients. If its interval includes 0, it could be chance."
    )
    caption += "" if is_classes else " Net benefit is at this report’s threshold, or else at the prevalence."
    where = _SPLITS[results.split]
    drawn = {label: _overlays(measured, label, gallery) for label in results.validated[:_MOST_OVERLAID]}
    sentences = [*verdicts(measured)]
    if training and training.options.compare:
        sentences.append(_strategy_used(training) if is_classes else _weights_used(facts, training))
    blocks: list[Element] = [
        *_finding(facts, results, sentences),
        *(drawn.pop(overall, None) or plain.chart(overall, f"by variant, {where}", gallery)),
        plain.table(f"On the same rows, {where}", overall, STRATEGIES if is_classes else {}),
        replace(paired, metrics=paired_metrics).table("Differences", overall, {}, caption),
        *(Drawer(f"Curves for {label}", figures) for label, figures in drawn.items()),
    ]
    if overall == MACRO and not is_classes and len(results.counts) * len(variants.estimates) <= _MOST_ROWS:
        blocks.append(Drawer("Each label", [variants.table(label, label, {}) for label in results.validated]))
    return blocks


def _finding(facts: Facts, results: SplitResults, sentences: Iterable[str]) -> list[Paragraph]:
    """It has a heading where a section covers both a test set and the cross-validation."""
    title = _SPLITS[results.split].capitalize() if len(facts.measured) > 1 else ""
    return [Paragraph(text, "finding", title)] if (text := " ".join(sentences)) else []


def _weights_used(facts: Facts, training: Training) -> str:
    weighted = facts.labels["label"][[one.weighted for one in training.fitted.chosen]]
    if weighted.empty:
        return "The final model uses no class weights."
    which = f" for {listed(weighted)}" if len(facts.labels) > 1 else ""
    return f"The final model uses class weights{which}, followed by recalibration."


def _strategy_used(training: Training) -> str:
    outcome = training.fitted.model.outcome
    assert isinstance(outcome, Classes)
    why = "as --strategy asked"
    if training.options.strategy == "auto":
        why = "the default for these options"
        if training.options.penalised and training.options.decode == "probability":
            why = "because the default keeps softmax unless one-vs-one gives clearly better risks"
    return f"The final model uses {in_quotes(outcome.strategy)}, {why}."


def _overlays(measured: Measured, label: str, gallery: Gallery) -> list[Element]:
    figures = []
    for kind, (title, caption) in _OVERLAYS.items():
        # A score that only ranks has neither calibration nor net benefit.
        needed, overlays = "roc" if kind == "roc" else "calibration", measured.overlays.items()
        tables = {
            name: by_label(own[kind])[label] for name, own in overlays if label in by_label(own[needed])
        }
        if len(tables) > 1:
            title += f" for {label}" + first_of(4, len(tables), "first")
            name, alt = f"compared {kind} {label}", f"{title}: {listed(tables)}."
            figures.append(
                gallery.draw(name, charts.overlaid(tables, kind), title=title, caption=caption, alt=alt)
            )
    return [SideBySide(figures, narrow=True)]


def subgroup_blocks(facts: Facts, results: SplitResults, gallery: Gallery) -> list[Element]:
    """`--subgroup`, and the sites of `--folds COL`."""
    table, overall = results.measured.subgroups, results.overall
    if table.empty:
        return []
    by_class = _Rivals.of(table, "subgroup", "Subgroup", _CLASS_METRICS)
    by_outcome = replace(by_class, metrics=_LABEL_METRICS)
    groups, sizes = (
        by_class if facts.task == "multiclass" else by_outcome,
        _sizes(results.measured.subgroup_counts),
    )
    where = f"by subgroup, {_SPLITS[results.split]}"
    caption = (
        "Small subgroups differ by chance alone, so compare the intervals and not just the estimates. "
        "Patients who are alike in a strong predictor, such as one age band, are also harder to tell apart."
    )
    blocks: list[Element] = [
        *_finding(facts, results, subgroup_findings(results.measured)),
        *groups.chart(overall, where, gallery),
        groups.table(f"Results {where}", overall, sizes[overall], caption),
    ]
    if overall == MACRO and len(results.validated) * len(groups.estimates) <= _MOST_ROWS:
        each = [by_outcome.table(label, label, sizes[label]) for label in results.validated]
        blocks.append(Drawer(f"Each {facts.noun}", each))
    return blocks


def _sizes(counts: pd.DataFrame) -> dict[str, dict[str, str]]:
    """In words, by label and subgroup."""
    sizes = {
        MACRO: {name: f"{count(n)} rows" for name, n in counts.groupby("subgroup")["rows"].max().items()}
    }
    for row in counts.itertuples():
        sizes.setdefault(row.label, {})[row.subgroup] = (
            f"{count(row.positives)} positive of {count(row.rows)}"
        )
    return sizes


@dataclass(frozen=True)
class _Rivals:
    """Variants or subgroups by name, compared on `metrics`. The chart shows the first metric."""

    noun: str
    estimates: dict[str, MetricLookup]
    metrics: list[str]

    @classmethod
    def of(cls, table: pd.DataFrame, column: str, noun: str, metrics: list[str]) -> "_Rivals":
        return cls(
            noun, {name: MetricLookup(rows) for name, rows in by_label(table, column).items()}, metrics
        )

    def only(self, names: list[str]) -> "_Rivals":
        return replace(self, estimates={name: self.estimates[name] for name in names})

    def table(self, title: str, label: str, details: Mapping[str, str], caption: str = "") -> Table:
        known = [m for m in self.metrics if any(each.has(label, m) for each in self.estimates.values())]
        rows = [
            [Cell(name, details.get(name, "")), *(each.cell(label, metric) for metric in known)]
            for name, each in self.estimates.items()
        ]
        return Table(title, [self.noun, *(METRICS[metric].name for metric in known)], rows, caption)

    def chart(self, label: str, where: str, gallery: Gallery) -> list[Figure]:
        name, style, *_ = METRICS[self.metrics[0]]
        bounds = [(rival, *each.bounds(label, self.metrics[0])) for rival, each in self.estimates.items()]
        rows = pd.DataFrame(bounds, columns=["label", "value", "low", "high"]).dropna(subset="value")
        if not 1 < len(rows) <= _MOST_DRAWN:
            return []
        figure = gallery.draw(
            f"{name} {where}",
            charts.metric(rows, metric=name, style=style),
            title=f"{name} {where}" if label == MACRO else f"{name} for {label} {where}",
            caption="Lines are 95% intervals.",
            alt=f"{name} runs from {style(rows['value'].min())} to {style(rows['value'].max())}.",
        )
        return [figure]


_FITS = ("No weights", "Weights", "Weights, then recalibrated")  # As in `Validated.weighting`.
_LESSON = (
    "Class weights make the few positives count as much as all the negatives. A weighted model flags more "
    "cases at a threshold of 0.5, but only because it inflates every risk. Recalibration removes that "
    "inflation."
)


def weighting_blocks(facts: Facts, training: Training) -> list[Element]:
    if (weighting := training.fitted.weighting) is None:
        return []
    names, weighted = (
        facts.labels["label"].to_numpy(),
        np.array([one.weighted for one in training.fitted.chosen]),
    )
    tried = np.flatnonzero(~np.isnan(weighting[1, 0])).tolist()
    if not tried:
        return []
    if training.options.weights == "balanced":
        why = "They were asked for with --weights."
    elif training.options.weights == "auto" and training.options.penalised:
        why = "Weights are kept only where they clearly improve the risks of held-out rows."
    else:
        why = "They were fitted for the comparison only."
    rows = [row for label in tried for row in _rows(weighting[..., label], names[label], weighted[label])]
    header = ["Fit", "Log loss", "Observed / expected", "Flagged at 0.5", "Sensitivity at 0.5"]
    caption = "On held-out rows. Lower log loss is better. Observed / expected under 1 means inflated risks."
    table = Table("", header, rows, caption)
    text = [Paragraph(f"{_weights_used(facts, training)} {why}", "finding"), Paragraph(_LESSON)]
    return [*text, table if len(tried) <= MOST_OPEN else Drawer("What weighting did to each label", [table])]


def _rows(fits: np.ndarray, name: str, weighted: bool) -> list[TableRow]:
    tried = [(fit, values) for fit, values in zip(_FITS, fits, strict=True) if not np.isnan(values[0])]
    used = _FITS[-1] if weighted else _FITS[0]
    return [
        [
            Cell(f"{fit} (used)" if fit == used else fit, name),
            significant(log_loss, 4),
            decimal(ratio, 2),
            percent(flagged),
            percent(sensitivity),
        ]
        for fit, (log_loss, ratio, flagged, sensitivity) in tried
    ]
