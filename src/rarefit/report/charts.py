"""Figures with a row for each label, column or term, and matrices of counts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rarefit import text
from rarefit.report.style import BLUE, GUIDE, INK, ORANGE, SKY, SOFT, as_percent, dress, name_rows, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDEST_RATIO = 1e3  # Beyond this an odds ratio says only "very large", and would squeeze the others.
_RATIO_TICKS = (  # From fine to coarse. The first that is not crowded is used.
    (0.3, 0.4, 0.5, 0.65, 0.8, 1, 1.25, 1.5, 2, 2.5, 3),
    (0.03, 0.06, 0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32),
    (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000),
    (0.001, 0.01, 0.1, 1, 10, 100, 1000),
    (0.01, 1, 100),
)


def plot_label_counts(table: pd.DataFrame, ax: Axes) -> Axes:
    """`positives` and `positive_patients` for each `label`, as in labels.csv."""
    shares = zip(table["positives"], table["prevalence"], strict=True)
    name_rows(ax, table["label"], (f"{text.count(n)} ({text.percent(share)})" for n, share in shares))
    _bars(ax, table["positives"], SKY)
    _bars(ax, table["positive_patients"], BLUE)
    ax.locator_params("x", integer=True)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    repeats = (table["positives"] > table["positive_patients"]).any()
    dress(ax, "Positive patients (dark) and rows (light)" if repeats else "Positive rows", grid="x")
    return ax


def plot_importance(table: pd.DataFrame, ax: Axes) -> Axes:
    """Each `column`'s `share` of one label's importance."""
    name_rows(ax, table["column"], map(text.percent, table["share"]))
    _bars(ax, 100 * table["share"], BLUE)
    dress(ax, "Share of importance (%)", grid="x")
    return ax


def plot_contributions(table: pd.DataFrame, ax: Axes) -> Axes:
    """One case's `contribution` to one logit from each `column`, named with the case's `value`."""
    cells = zip(table["column"], table["value"], strict=True)
    signed = (f"{value:+z.2f}".replace("-", "−") for value in table["contribution"])
    name_rows(ax, (f"{column} = {value}" if value else column for column, value in cells), signed)
    _bars(ax, table["contribution"].clip(lower=0), ORANGE)
    _bars(ax, table["contribution"].clip(upper=0), BLUE)
    ax.axvline(0, color=SOFT, linewidth=1)
    dress(ax, "← lowers the log odds · raises them →", grid="x")
    return ax


def plot_metric(
    table: pd.DataFrame,
    ax: Axes,
    by: str = "label",
    metric: str = "AUROC",
    style: text.Format = text.decimal,
) -> Axes:
    """One metric's `value`, from `low` to `high`, for each label, subgroup or variant (the column `by`)."""
    estimates = table[["value", "low", "high"]].to_numpy(float)
    name_rows(ax, table[by], _in_words(estimates, style))
    _intervals(ax, estimates)
    if metric == "AUROC":
        ax.axvline(0.5, **GUIDE)
    ax.locator_params("x", nbins=4)
    if style is text.percent:
        ax.xaxis.set_major_formatter(as_percent)
    dress(ax, metric)
    return ax


def plot_odds_ratios(table: pd.DataFrame, ax: Axes) -> Axes:
    """A forest plot of each `term`'s `odds_ratio`, from `low` to `high`, as in effects.csv."""
    ratios = table[["odds_ratio", "low", "high"]].to_numpy(float)
    name_rows(ax, table["term"], _in_words(ratios, text.significant))
    logs = np.log10(ratios.clip(1 / _WIDEST_RATIO, _WIDEST_RATIO))
    _intervals(ax, logs)
    ax.axvline(0, **GUIDE)
    low, high = np.nanmin(logs, initial=-0.1) - 0.06, np.nanmax(logs, initial=0.1) + 0.06
    within = ([tick for tick in ticks if low <= np.log10(tick) <= high] for ticks in _RATIO_TICKS)
    ticks = next(ticks for ticks in within if len(ticks) <= 5)
    ax.set_xticks(np.log10(ticks), [f"{tick:g}" for tick in ticks])
    ax.set_xlim(low, high)
    dress(ax, "Odds ratio (log scale)")
    return ax


def _bars(ax: Axes, lengths: ArrayLike, colour: str) -> None:
    """All bars as one outline, which is many times quicker to draw than a patch for each."""
    ends = np.nan_to_num(np.asarray(lengths, dtype=float))
    y = np.arange(len(ends))[:, None] + [-0.34, -0.34, 0.34, 0.34]
    outline = ax.fill_betweenx(y.ravel(), (ends[:, None] * [0, 1, 1, 0]).ravel(), color=colour, linewidth=0)
    outline.sticky_edges.x.append(0)
    ax.locator_params("x", nbins=4)


def _intervals(ax: Axes, estimates: np.ndarray) -> None:
    value, low, high = estimates.T
    rows = np.arange(len(estimates))
    ax.hlines(rows, low, high, color=BLUE, linewidth=1.6)
    ax.plot(value, rows, "o", color=BLUE, markersize=6.5, zorder=3)


def _in_words(estimates: np.ndarray, style: text.Format) -> list[str]:
    return [text.with_interval(value, low, high, style) for value, low, high in estimates]


if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NUMBERED = 30  # Columns; in a larger matrix the numbers could not be read.


def plot_confusion(table: pd.DataFrame, ax: Axes) -> Axes:
    """Counts with true classes down and predicted classes across, shaded by their share of the row."""
    _matrix(ax, table, table.to_numpy().sum(axis=1))
    dress(ax, "Predicted class", "True class", grid="")
    return ax


def plot_cooccurrence(table: pd.DataFrame, ax: Axes) -> Axes:
    """Rows with both of two labels, shaded by their share of the row label's positives (the diagonal)."""
    _matrix(ax, table, np.diag(table))
    dress(ax, "", grid="")
    return ax


def _matrix(ax: Axes, table: pd.DataFrame, totals: np.ndarray) -> None:
    counts = table.to_numpy()
    shade = np.sqrt(counts / np.maximum(totals, 1)[:, None])  # The root lets small shares be seen.
    ax.imshow(shade, cmap="Blues", vmin=0, vmax=1.08, interpolation="none", aspect="auto")
    name_rows(ax, table.index)
    names = [short(name) for name in table.columns]
    upright = max(map(len, names)) <= max(2, 36 // len(names))
    ax.set_xticks(range(len(names)), names, parse_math=False, rotation=0 if upright else 90)
    if len(names) <= _MOST_NUMBERED:
        size = "medium" if len(names) <= 8 else "small"
        for row, column in np.argwhere(counts):
            colour = "white" if shade[row, column] > 0.62 else INK
            ax.text(
                column,
                row,
                f"{counts[row, column]:.0f}",
                color=colour,
                size=size,
                ha="center",
                va="center_baseline",
            )
