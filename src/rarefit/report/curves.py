"""Curves for one label. Each function takes that label's rows of a table, and returns `ax`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rarefit.notes import RarefitError
from rarefit.report.style import (
    BLUE,
    GREEN,
    GREY,
    GUIDE,
    INK,
    ORANGE,
    SOFT,
    VALUE_COLUMN,
    as_percent,
    dress,
    short,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAST_TOP = 1e-5  # Risks that are all zero still need an axis.
_QUARTERS = (0, 0.25, 0.5, 0.75, 1)
_STRIP = 0.3  # The height of the strip below zero that shows the data's spread, as a share of the plot's.

_MOST_MARKED = 8
_LINES = ((BLUE, "-", "━━"), (ORANGE, "--", "╍╍"), (INK, "-.", "━·"), (GREEN, ":", "┅┅"))

Point = tuple[float, float]


def plot_roc(table: pd.DataFrame, ax: Axes, point: Point | None = None) -> Axes:
    """`sensitivity` against `false_positive_rate`. `point` marks the threshold in use."""
    _require_one_curve(table)
    ax.plot([0, 1], [0, 1], **GUIDE)
    _unit_curve(ax, table["false_positive_rate"], table["sensitivity"], point)
    dress(ax, "Negatives flagged (1 − specificity)", "Positives found (sensitivity)")
    return ax


def plot_precision_recall(
    table: pd.DataFrame, ax: Axes, prevalence: float | None = None, point: Point | None = None
) -> Axes:
    """`precision` against `recall`. Chance gives a precision equal to `prevalence`."""
    _require_one_curve(table)
    if prevalence is not None:
        ax.plot([0, 1], [prevalence, prevalence], **GUIDE)
    _unit_curve(ax, table["recall"], table["precision"], point)
    dress(ax, "Positives found (sensitivity)", "Flags that are right (PPV)")
    return ax


def plot_calibration(table: pd.DataFrame, ax: Axes, spread: pd.DataFrame | None = None) -> Axes:
    """`observed` against `risk`, in a band from `low` to `high`.

    `spread` (`left`, `right`, `positives`, `negatives`) is drawn below, each kind at its own scale.
    """
    _require_one_curve(table)
    top = min(1.0, 1.05 * max(table["risk"].max(), table["observed"].max(), _LEAST_TOP))
    ax.plot([0, top], [0, top], **GUIDE)
    _band(ax, table["risk"], table["observed"], table["low"], table["high"].clip(upper=top))
    if spread is not None:
        middle, reach = -top * _STRIP / 2, top * _STRIP * 0.44
        for kind, sign, colour in (("positives", 1, ORANGE), ("negatives", -1, GREY)):
            _histogram(ax, spread["left"], spread["right"], spread[kind], middle, sign * reach, colour)
            place = (-0.012 * top, middle + sign * reach * 0.45)
            ax.text(*place, f"{kind[:3]}.", color=SOFT, size="small", ha="right", va="center")
    ticks = _risk_ticks(top)
    ax.set(xticks=ticks, yticks=ticks, xlim=(0, top), ylim=(0 if spread is None else -top * _STRIP, top))
    _percent_axes(ax)
    dress(ax, "Predicted risk", "Share who are positive")
    return ax


def plot_decision_curve(table: pd.DataFrame, ax: Axes) -> Axes:
    """The model's `net_benefit`, and that of flagging everyone (`treat_all`), against `threshold`."""
    _require_one_curve(table)
    threshold, model, everyone = (
        table[name].to_numpy() for name in ("threshold", "net_benefit", "treat_all")
    )
    top = max(np.nanmax(model), np.nanmax(everyone), _LEAST_TOP)
    # Show the thresholds at which flagging is worth something, and at least twice the prevalence.
    right = min(1.0, max(1.1 * threshold[model > 0.05 * top].max(initial=0), 2 * top))
    ax.plot([0, right], [0, 0], color=SOFT, linewidth=1.1)
    ax.plot(threshold, 1000 * everyone, **GUIDE)
    ax.plot(threshold, 1000 * model, color=BLUE, linewidth=2.2)
    ax.set(xticks=_risk_ticks(right), yticks=1000 * _risk_ticks(1.08 * top))
    ax.set(xlim=(0, right), ylim=(-120 * top, 1080 * top))
    ax.xaxis.set_major_formatter(as_percent)
    dress(ax, "Risk at which one would act", "Net positives found per 1,000")
    return ax


def plot_overlaid(tables: Mapping[str, pd.DataFrame], ax: Axes, kind: str) -> Axes:
    """Up to four models' "roc", "calibration" or "grid" (decision) curves, by name."""
    plots: dict[str, Any] = {
        "roc": (plot_roc, "false_positive_rate", "sensitivity", 1, "lower right"),
        "calibration": (plot_calibration, "risk", "observed", 1, "upper left"),
        "grid": (plot_decision_curve, "threshold", "net_benefit", 1000, "upper right"),
    }
    plot, x, y, scale, corner = plots[kind]
    plot(pd.concat(tables.values()).sort_values(x), ax)  # For its guides, and axes that suit every curve.
    for artist in [ax.lines[-1], *ax.collections]:
        artist.remove()
    lines = [
        ax.plot(table[x].to_numpy(), scale * table[y].to_numpy(), dashes, color=colour, linewidth=2)[0]
        for table, (colour, dashes, _) in zip(tables.values(), _LINES, strict=False)
    ]
    ax.legend(lines, [short(name, 22) for name in tables][: len(lines)], loc=corner, frameon=False)
    return ax


def plot_spline(table: pd.DataFrame, ax: Axes, spread: pd.DataFrame | None = None, top: float = 0) -> Axes:
    """`risk` (from `low` to `high`) against one `column`'s `value`.

    `spread` (`start`, `end`, `rows`) is drawn below, as a histogram. The axis reaches at least `top`.
    """
    _require_one_curve(table)
    top = min(1.0, 1.1 * max(top, table["risk"].max(), _LEAST_TOP))
    _band(ax, table["value"], table["risk"], table["low"], table["high"])
    if spread is not None:
        _histogram(
            ax, spread["start"], spread["end"], spread["rows"], -top * _STRIP, top * _STRIP * 0.8, GREY
        )
    ax.set(yticks=_risk_ticks(top), xlim=(table["value"].min(), table["value"].max()))
    ax.set_ylim(0 if spread is None else -top * _STRIP, top)
    ax.locator_params("x", nbins=4)
    ax.yaxis.set_major_formatter(as_percent)
    dress(ax, short(table["column"].iloc[0]), "Risk", grid="y")
    return ax


def plot_pair(table: pd.DataFrame, ax: Axes) -> Axes:
    """`risk` along one `column` of a pair, with a line for each `other_value` of the other."""
    _require_one_curve(table)
    first, lines = table.iloc[0], list(table.groupby("other_value", sort=False))
    places, top = lines[0][1], min(1.0, 1.1 * max(table["risk"].max(), _LEAST_TOP))
    few = len(places) <= _MOST_MARKED
    legend: dict[str, Any] = {
        "transform": ax.transAxes,
        "gid": VALUE_COLUMN,
        "va": "top",
        "parse_math": False,
    }
    ax.text(1.04, 1, short(first["other"], 20), color=SOFT, **legend)
    for k, ((name, line), (colour, dashes, key)) in enumerate(zip(lines, _LINES, strict=False), start=1):
        ax.plot(
            line["value"].to_numpy(),
            line["risk"].to_numpy(),
            dashes,
            color=colour,
            linewidth=2,
            marker="o" if few else "",
        )
        ax.text(1.04, 1 - 0.11 * k, f"{key} {short(name, 17)}", color=colour, **legend)
    if first["level"]:
        names = [short(level, 17) for level in places["level"]]
        ax.set_xticks(
            places["value"], names, parse_math=False, rotation=90 if sum(map(len, names)) > 28 else 0
        )
    elif few:
        ax.set_xticks(places["value"])
    else:
        ax.locator_params("x", nbins=4)
    ax.set(yticks=_risk_ticks(top), ylim=(0, top))
    ax.yaxis.set_major_formatter(as_percent)
    dress(ax, short(first["column"]), "Risk", grid="y")
    return ax


def _require_one_curve(table: pd.DataFrame) -> None:
    for key in table.columns.intersection(["label", "column", "pair"]):
        if len(names := table[key].unique()) > 1:
            raise RarefitError(
                f"The table has {len(names)} curves, one for each {key}. "
                f"Pass one of them, as in table[table[{key!r}] == {names[0]!r}]."
            )


def _unit_curve(ax: Axes, x: pd.Series, y: pd.Series, point: Point | None) -> None:
    ax.plot(x.to_numpy(), y.to_numpy(), color=BLUE, linewidth=2.2)
    if point is not None:
        ax.plot(*point, "o", color=ORANGE, markersize=9, markeredgecolor="white", clip_on=False)
    ax.set(xticks=_QUARTERS, yticks=_QUARTERS, xlim=(-0.005, 1.005), ylim=(-0.01, 1.01))
    _percent_axes(ax)


def _band(ax: Axes, x: pd.Series, y: pd.Series, low: pd.Series, high: pd.Series) -> None:
    ax.fill_between(x.to_numpy(), low.to_numpy(), high.to_numpy(), color=BLUE, alpha=0.15, linewidth=0)
    ax.plot(x.to_numpy(), y.to_numpy(), color=BLUE, linewidth=2.2)


def _histogram(
    ax: Axes, left: pd.Series, right: pd.Series, counts: pd.Series, base: float, reach: float, colour: str
) -> None:
    heights = base + reach * counts.to_numpy() / max(counts.max(), 1)
    edges = np.column_stack([left, right]).ravel()
    ax.fill_between(edges, base, heights.repeat(2), color=colour, linewidth=0)


def _risk_ticks(top: float) -> np.ndarray:
    """Three to five round values from zero, so that none falls in the strip below it."""
    steps = 10 ** np.floor(np.log10(top / 4.5)) * np.array([1, 2, 2.5, 5, 10])
    return np.arange(0, top * 1.0001, steps[steps >= top / 4.5][0])


def _percent_axes(ax: Axes) -> None:
    ax.xaxis.set_major_formatter(as_percent)
    ax.yaxis.set_major_formatter(as_percent)
