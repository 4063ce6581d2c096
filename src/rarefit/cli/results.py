"""The tables of results that end a command."""

import math
from collections.abc import Iterable, Sequence

import pandas as pd
from rich import box
from rich.table import Column, Table

from rarefit.cli.terminal import console, say
from rarefit.cli.text import printable
from rarefit.commands.run import Run
from rarefit.metrics.measure import Measured
from rarefit.metrics.names import METRICS
from rarefit.notes import Note
from rarefit.report.findings import subgroup_findings, verdicts
from rarefit.text import quoted, ratio_style

_TITLES = {"cv": "Cross-validated results (95% intervals)", "test": "Test results (95% intervals)"}
_HEADLINE = (
    "auroc",
    "average_precision",
    "observed_over_expected",
    "calibration_slope",
    "sensitivity",
    "ppv",
)
_COMPARED = ("learners", "error", "auroc", "log_loss", "observed_over_expected", "seconds")
_MANY_EFFECTS, _MANY_LABELS = 40, 50


def show_results(run: Run) -> None:
    if "labels" in run.tables and not run.measured:
        _show_labels(run.labels)
    if "effects" in run.tables:
        _show_odds_ratios(run.effects, run.notes)
    for split, measured in run.measured.items():
        _show_metrics(_TITLES[split], measured)
        if measured.confusion is not None:
            _show_accuracy(measured.metrics)
        if "observed_risk" in set(measured.metrics["metric"]):
            metrics = _by_metric(measured.metrics)
            observed, predicted = _interval(metrics, "observed_risk"), _number(metrics["value"]["mean_risk"])
            say(f"Risk by the horizon: observed (Kaplan-Meier) {observed}, predicted {predicted}")
        if len(measured.comparison):
            _show_comparison(measured)
        if len(measured.subgroups):
            _show_subgroups(measured)
    for measured in list(run.measured.values())[:1]:
        shortened = (METRICS[name] for name in _HEADLINE if METRICS[name].short)
        say(" ".join(f"{metric.short}: {metric.name.lower()}." for metric in shortened), "dim")
        say(
            "O/E and the slope are 1 when the risks are right. PPV: the share of flags that are right.", "dim"
        )
        if measured.confusion is None:
            _show_thresholds(measured.counts)
    if run.explanation is not None:
        _show_leading_columns(run.explanation.importance)
    say("")


def _show_leading_columns(importance: pd.DataFrame) -> None:
    """A leak that no check can prove is often plain to the user once the column is named."""
    shares = importance.groupby("column", sort=False)["share"].mean().nlargest(3)
    if importance["column"].nunique() > 1 and shares.sum() > 0:
        leading = ", ".join(f"{quoted([column])} ({share:.0%})" for column, share in shares.items() if share)
        say("")
        say(f"The model rests most on {leading}. Check that each is known before the outcome.")


def _show_labels(labels: pd.DataFrame) -> None:
    header = ["Label", "Rows", "Positive", "Patients", "Positive", "Share", "w_pos", "w_neg"]
    rows = (
        [label, *(f"{count:,}" for count in counts), _number(share, ".2%"), _number(w_pos), _number(w_neg)]
        for label, *counts, share, w_pos, w_neg in labels.itertuples(index=False)
    )
    _show("Labels (the share is of rows; w_pos and w_neg are the class weights)", header, rows)


def _show_odds_ratios(effects: pd.DataFrame, notes: Iterable[Note]) -> None:
    """Only those with intervals, which is to say those of a model fitted for their sake."""
    ratios = effects[effects["term"] != "(intercept)"].dropna(subset=["odds_ratio", "low"])
    shown = ratios.head(_MANY_EFFECTS)[["label", "term", "odds_ratio", "low", "high"]]
    rows = [
        [f"{label}: {term}", *map(ratio_style(ratio, low, high, digits=4), (ratio, low, high))]
        for label, term, ratio, low, high in shown.itertuples(index=False)
    ]
    if rows:
        _show("Odds ratios (95% intervals)", ["Term", "Odds ratio", "Low", "High"], rows)
    if len(ratios) > len(rows):
        say(f"... and {len(ratios) - len(rows):,} more in effects.csv.")
    for note in notes:
        if rows and note.check == "odds_ratios":
            say(note.message, "dim")


def _show_metrics(title: str, measured: Measured) -> None:
    counts, hidden = measured.counts, measured.counts["label"][_MANY_LABELS:]
    positives = dict(zip(counts["label"], counts["positives"], strict=True))
    shown = measured.metrics[~measured.metrics["label"].isin(hidden)]
    rows = (
        [label, _number(positives.get(label, math.nan), ",.0f"), *_headline(table)]
        for label, table in shown.groupby("label", sort=False)
    )
    _show(title, ["Label", "Positive", *_headings(_HEADLINE)], rows)
    if len(hidden):
        say(
            f"These are the first {_MANY_LABELS}. metrics.csv has all {len(counts):,}, and macro covers them."
        )


def _show_accuracy(table: pd.DataFrame) -> None:
    metrics = _by_metric(table[table["label"] == "macro"])
    names = ("accuracy", "balanced_accuracy", "log_loss")
    say(", ".join(f"{METRICS[name].name} {_interval(metrics, name)}" for name in names).capitalize())


def _show_comparison(measured: Measured) -> None:
    overall = _overall(measured.comparison).dropna(subset="value")
    shown = [name for name in _COMPARED if name in set(overall["metric"])]
    rows = (
        [variant, *(_number(_by_metric(table)["value"].get(name, math.nan), ".4g") for name in shown)]
        for variant, table in overall.groupby("variant", sort=False)
        if variant in measured.overlays
    )
    _show(
        f"On the same {'folds' if measured.split == 'cv' else 'rows'}", ["Variant", *_headings(shown)], rows
    )
    for sentence in verdicts(measured):
        say(sentence)


def _show_subgroups(measured: Measured) -> None:
    groups = _overall(measured.subgroups).groupby("subgroup", sort=False)
    rows = ([name, *_headline(table)] for name, table in groups)
    _show("By subgroup", ["Subgroup", *_headings(_HEADLINE)], rows)
    for sentence in subgroup_findings(measured):
        say(sentence)


def _show_thresholds(counts: pd.DataFrame) -> None:
    rows = [
        [
            row.label,
            f"{row.threshold:.{3 if row.threshold < 0.99 else 6}g}",
            _number(row.flagged_share, ".1%"),
            _number(row.implied_cost, ",.1f"),
        ]
        for row in counts.head(_MANY_LABELS).dropna(subset="threshold").itertuples()
    ]
    if rows:
        header = ["Label", "Threshold", "Flagged", "False alarms accepted to avoid one miss"]
        _show("Flags (choose the rule with --threshold)", header, rows)


def _show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    numbers = (Column(name, justify="right", overflow="fold") for name in header[1:])
    table = Table(
        Column(header[0], overflow="fold"),
        *numbers,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, 0, 0, 1),
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*map(printable, row))
    say("")
    say(title, "bold")
    console.print(table)


def _headings(metrics: Iterable[str]) -> list[str]:
    return [METRICS[name].heading for name in metrics]


def _overall(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["label"] == "macro"] if table["label"].nunique() > 1 else table


def _headline(table: pd.DataFrame) -> list[str]:
    metrics = _by_metric(table)
    return [
        _interval(metrics, "auroc"),
        *(_number(metrics["value"].get(name, math.nan)) for name in _HEADLINE[1:]),
    ]


def _by_metric(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop_duplicates("metric", keep="last").set_index("metric")


def _interval(metrics: pd.DataFrame, name: str) -> str:
    value, low, high = metrics.reindex([name]).iloc[0][["value", "low", "high"]]
    return _number(value) + ("" if math.isnan(low) else f" ({low:.3f}-{high:.3f})")


def _number(value: float, form: str = ".3f") -> str:
    return "-" if math.isnan(value) else format(value, form)
