"""Each of the report's figures, as a function from a table to a `Chart`. A curve takes one label's rows."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarefit import text
from rarefit.notes import RarefitError
from rarefit.report.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    SKY,
    SOFT,
    Chart,
    Lettering,
    Ruler,
    Trace,
    short,
)

_LEAST_TOP = 1e-5  # Risks that are all zero still need an axis.
_STRIP = 0.3  # The height of the strip below zero that shows the data's spread, as a share of the plot's.
_MOST_MARKED, _MOST_NUMBERED = 8, 30  # Points of a line that get a dot; columns of a matrix that get numbers.
_SHADES = 12
_TALLEST = 800  # Pixels, so that a chart of many rows fits on a page.
_LINES = ((BLUE, ()), (ORANGE, (4, 2)), (INK, (5, 1.5, 1, 1.5)), (GREEN, (1, 1.5)))
_WIDEST_RATIO = 1e3  # Beyond this an odds ratio says only "very large", and would squeeze the others.
_RATIO_TICKS = (  # From fine to coarse. The first that is not crowded is used.
    (0.3, 0.4, 0.5, 0.65, 0.8, 1, 1.25, 1.5, 2, 2.5, 3),
    (0.03, 0.06, 0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32),
    (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000),
    (0.001, 0.01, 0.1, 1, 10, 100, 1000),
    (0.01, 1, 100),
)


def roc(table: pd.DataFrame, point: tuple[float, float] | None = None) -> Chart:
    """`sensitivity` against `false_positive_rate`. `point` marks the threshold in use."""
    false_alarms, found = _curve(table, "false_positive_rate", "sensitivity")
    traces = [_guide([0, 1], [0, 1]), Trace(false_alarms, found)]
    return _unit_square("Negatives flagged (1 − specificity)", "Positives found (sensitivity)", traces, point)


def precision_recall(
    table: pd.DataFrame, prevalence: float | None = None, point: tuple[float, float] | None = None
) -> Chart:
    """`precision` against `recall`. Chance gives a precision equal to `prevalence`."""
    traces = [] if prevalence is None else [_guide([0, 1], prevalence)]
    recall, precision = _curve(table, "recall", "precision")
    traces.append(Trace(recall, precision))
    return _unit_square("Positives found (sensitivity)", "Flags that are right (PPV)", traces, point)


def calibration(table: pd.DataFrame, spread: pd.DataFrame | None = None) -> Chart:
    """`observed` against `risk`, in a band from `low` to `high`.

    `spread` (`left`, `right`, `positives`, `negatives`) is drawn below, each kind at its own scale.
    """
    risk, observed, low, high = _curve(table, "risk", "observed", "low", "high")
    top = min(1.0, 1.05 * np.nanmax([*risk, *observed, _LEAST_TOP]))
    traces = [_guide([0, top], [0, top]), _band(risk, low, high), Trace(risk, observed)]
    up = _risks("Share who are positive", top)
    if spread is not None:
        middle, reach, edges = -top * _STRIP / 2, top * _STRIP * 0.44, _curve(spread, "left", "right")
        traces.append(_histogram(edges, spread["positives"], middle, reach, ORANGE))
        traces.append(_histogram(edges, spread["negatives"], middle, -reach, GREY))
        up = up._replace(start=-top * _STRIP)
    return Chart(_risks("Predicted risk", top), up, traces)


def decision_curve(table: pd.DataFrame) -> Chart:
    """The model's `net_benefit`, and that of flagging everyone (`treat_all`), against `threshold`."""
    threshold, model, everyone = _curve(table, "threshold", "net_benefit", "treat_all")
    top = max(np.nanmax(model), np.nanmax(everyone), _LEAST_TOP)
    # Show the thresholds at which flagging is worth something, and at least twice the prevalence.
    right = min(1.0, max(1.1 * threshold[model > 0.05 * top].max(initial=0), 2 * top))
    traces = [
        Trace([0, right], 0, SOFT, 1.1),
        _guide(threshold, 1000 * everyone),
        Trace(threshold, 1000 * model),
    ]
    up = _numbers("Net positives found per 1,000", 0, 1080 * top)._replace(start=-120 * top)
    return Chart(_risks("Risk at which one would act", right), up, traces)


def overlaid(tables: Mapping[str, pd.DataFrame], kind: str) -> Chart:
    """Up to four models' "roc", "calibration" or "grid" (decision) curves, by name."""
    plots: dict[str, Any] = {"roc": roc, "calibration": calibration, "grid": decision_curve}
    frame = plots[kind](pd.concat(tables.values()))  # For axes that suit every curve.
    charts = {name: plots[kind](table) for name, table in tables.items()}
    guides = (charts[next(iter(charts))] if kind == "grid" else frame).traces[:-1]
    lines = [
        chart.traces[-1]._replace(colour=colour, dashes=dashes, name=short(name, 28))
        for (name, chart), (colour, dashes) in zip(charts.items(), _LINES, strict=False)
    ]
    return replace(frame, traces=[*(guide for guide in guides if not guide.fill), *lines])


def spline(table: pd.DataFrame, spread: pd.DataFrame | None = None, top: float = 0) -> Chart:
    """`risk` (from `low` to `high`) against one `column`'s `value`.

    `spread` (`start`, `end`, `rows`) is drawn below, as a histogram. The axis reaches at least `top`.
    """
    value, risk, low, high = _curve(table, "value", "risk", "low", "high")
    top = min(1.0, 1.1 * max(top, risk.max(), _LEAST_TOP))
    traces, up = [_band(value, low, high), Trace(value, risk)], _risks("Risk", top)
    if spread is not None:
        base, edges = -top * _STRIP, _curve(spread, "start", "end")
        traces.append(_histogram(edges, spread["rows"], base, -0.8 * base, GREY))
        up = up._replace(start=base)
    along = _numbers(short(table["column"].iloc[0]), value.min(), value.max())
    return Chart(along._replace(grid=False), up, traces, (230, 160))


def pair(table: pd.DataFrame) -> Chart:
    """`risk` along one `column` of a pair, with a line for each `other_value` of the other."""
    (value, risk), first = _curve(table, "value", "risk"), table.iloc[0]
    line, names = pd.factorize(table["other_value"])
    places, title = value[line == 0], short(first["column"])
    dot = 6 if len(places) <= _MOST_MARKED else 0
    traces = [
        Trace(value[line == k], risk[line == k], colour, 2, dashes, dot, name=short(name, 24))
        for k, (name, (colour, dashes)) in enumerate(zip(names, _LINES, strict=False))
    ]
    along = _numbers(title, places.min(), places.max(), margin=0.1 if dot else 0)._replace(grid=False)
    if dot:
        levels = zip(places, table["level"][line == 0], strict=True)
        ticks = {place: short(level, 17) or f"{place:g}" for place, level in levels}
        along = along._replace(ticks=ticks, rotated=len(ticks) * max(map(len, ticks.values())) > 28)
    up = _risks("Risk", min(1.0, 1.1 * max(risk.max(), _LEAST_TOP)))
    return Chart(along, up, traces, (230, 160), legend_title=f"{short(first['other'], 30)}:")


def label_counts(table: pd.DataFrame) -> Chart:
    """`positives` and `positive_patients` for each `label`, as in labels.csv."""
    rows, patients = table["positives"], table["positive_patients"]
    values = (f"{text.count(n)} ({text.percent(p)})" for n, p in zip(rows, table["prevalence"], strict=True))
    title = "Positive patients (dark) and rows (light)" if (rows > patients).any() else "Positive rows"
    along = _numbers(title, 0, max(rows.max(), 4))._replace(ticks={})
    return _rows(table["label"], values, along, [_bars(rows, SKY), _bars(patients, BLUE)])


def importance(table: pd.DataFrame) -> Chart:
    """Each `column`'s `share` of one label's importance."""
    along = _risks("Share of importance", np.nanmax([*table["share"], _LEAST_TOP]))
    return _rows(table["column"], map(text.percent, table["share"]), along, [_bars(table["share"], BLUE)])


def contributions(table: pd.DataFrame) -> Chart:
    """One case's `contribution` to one logit from each `column`, named with the case's `value`."""
    cells, parts = zip(table["column"], table["value"], strict=True), table["contribution"].to_numpy(float)
    names = (f"{column} = {value}" if value else column for column, value in cells)
    along = _numbers("← lowers · raises the log odds →", parts.min(initial=0), parts.max(initial=0), 0.03)
    traces = [_bars(parts.clip(min=0), ORANGE), _bars(parts.clip(max=0), BLUE)]
    traces.append(Trace(0, [-1, len(parts)], SOFT, 1))
    return _rows(names, (f"{part:+z.2f}".replace("-", "−") for part in parts), along, traces)


def metric(
    table: pd.DataFrame, by: str = "label", metric: str = "AUROC", style: text.Format = text.decimal
) -> Chart:
    """One metric's `value`, from `low` to `high`, for each label, subgroup or variant (the column `by`)."""
    estimates, chance = table[["value", "low", "high"]].to_numpy(float), [0.5] if metric == "AUROC" else []
    shown = [*estimates[np.isfinite(estimates)], *chance] or [0]
    along = _numbers(metric, min(shown), max(shown), 0.04, percent=style is text.percent)
    traces = [*_intervals(estimates), *(_guide(at, [-1, len(table)]) for at in chance)]
    values = (text.with_interval(value, low, high, style) for value, low, high in estimates)
    return _rows(table[by], values, along, traces)


def odds_ratios(table: pd.DataFrame) -> Chart:
    """A forest plot of each `term`'s `odds_ratio`, from `low` to `high`, as in effects.csv."""
    ratios = table[["odds_ratio", "low", "high"]].to_numpy(float)
    logs = np.log10(ratios.clip(1 / _WIDEST_RATIO, _WIDEST_RATIO))
    low, high = np.nanmin(logs, initial=-0.1) - 0.06, np.nanmax(logs, initial=0.1) + 0.06
    within = ([tick for tick in ticks if low <= np.log10(tick) <= high] for ticks in _RATIO_TICKS)
    ticks = {math.log10(tick): f"{tick:g}" for tick in next(ticks for ticks in within if len(ticks) <= 5)}
    values = (
        text.with_interval(r, lower, upper, text.ratio_style(r, lower, upper)) for r, lower, upper in ratios
    )
    traces = [*_intervals(logs), _guide(0, [-1, len(table)])]
    return _rows(table["term"], values, Ruler("Odds ratio (log scale)", low, high, ticks), traces)


def confusion(table: pd.DataFrame) -> Chart:
    """Counts with true classes down and predicted classes across, shaded by their share of the row."""
    return _matrix(table, table.to_numpy().sum(axis=1), "Predicted class", "True class")


def cooccurrence(table: pd.DataFrame) -> Chart:
    """Rows with both of two labels, shaded by their share of the row label's positives (the diagonal)."""
    return _matrix(table, np.diag(table))


def _curve(table: pd.DataFrame, *columns: str) -> list[np.ndarray]:
    for key in ("label", "column", "pair"):
        if key in table and len(names := table[key].unique()) > 1:
            raise RarefitError(
                f"The table has {len(names)} curves, one for each {key}. "
                f"Pass one of them, as in table[table[{key!r}] == {names[0]!r}]."
            )
    return [table[column].to_numpy(float) for column in columns]


def _numbers(title: str, low: float, high: float, margin: float = 0, percent: bool = False) -> Ruler:
    """With two to five round ticks."""
    low, high = (low, high) if high > low else (low - 0.5, high + 0.5)
    low, high, rough = low - margin * (high - low), high + margin * (high - low), (high - low) / 4.2
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(digit * power for digit in (1, 2, 2.5, 5, 10) if digit * power >= rough)
    places = (k * step for k in range(math.ceil(low / step), math.floor(high / step + 1e-4) + 1))
    ticks = {at: f"{100 * at:.4g}%" if percent else f"{at:.7g}".replace("-", "−") for at in places}
    return Ruler(title, low, high, ticks)


def _risks(title: str, top: float) -> Ruler:
    return _numbers(title, 0, top, percent=True)


def _unit_square(across: str, up: str, traces: list[Trace], point: tuple[float, float] | None) -> Chart:
    marked = [] if point is None else [Trace(*point, ORANGE, 0, dot=9)]
    x, y = (_numbers(title, 0, 1, margin=0.008, percent=True) for title in (across, up))
    return Chart(x, y, [*traces, *marked])


def _rows(names: Iterable[object], values: Iterable[str], along: Ruler, traces: list[Trace]) -> Chart:
    """A row for each name, the first on top, with its value written to the right."""
    down = _named("", names)
    return Chart(along, down, traces, (240, min(21 * max(len(down.ticks), 2), _TALLEST)), list(values))


def _named(title: str, names: Iterable[object]) -> Ruler:
    ticks: dict[float, str] = dict(enumerate(map(short, names)))
    return Ruler(title, max(len(ticks), 1) - 0.5, -0.5, ticks, grid=False)


def _matrix(table: pd.DataFrame, totals: np.ndarray, across: str = "", up: str = "") -> Chart:
    counts, size = table.to_numpy(), len(table.columns)
    shade = np.ceil(
        _SHADES * np.sqrt(counts / np.maximum(totals, 1)[:, None])
    )  # The root shows small shares.
    traces = [Trace([-1, size, size, -1], [-1, -1, len(table), len(table)], BLUE, fill=0.03)]
    for level in np.unique(shade[shade > 0]):
        row, column = np.argwhere(shade == level).T[:, :, None] - 0.5
        traces.append(
            Trace(np.add(column, [0, 1, 1, 0]), np.add(row, [0, 0, 1, 1]), BLUE, fill=level / _SHADES)
        )
    numbers = [
        Lettering(column, row, f"{counts[row, column]:.0f}", "white" if shade[row, column] > 8 else INK)
        for row, column in (np.argwhere(counts) if size <= _MOST_NUMBERED else ())
    ]
    digits = max((len(one.text) for one in numbers), default=1)
    cell, columns = max(7 * digits + 7, 240 / size), _named(across, table.columns)
    rotated = 7.5 * max(map(len, columns.ticks.values())) > cell
    columns = columns._replace(start=columns.end, end=columns.start, rotated=rotated)
    area = cell * size, len(table) * min(max(14, 0.7 * cell), 44)
    return Chart(columns, _named(up, table.index), traces, area, lettering=numbers)


def _guide(x: Any, y: Any) -> Trace:
    return Trace(x, y, GREY, 1.1, (4, 3))


def _band(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> Trace:
    return Trace(np.append(x, x[::-1]), np.append(low, high[::-1]), fill=0.15)


def _histogram(edges: list[np.ndarray], counts: pd.Series, base: float, reach: float, colour: str) -> Trace:
    x, heights = np.column_stack(edges).ravel(), counts.to_numpy(float)
    tops = (base + reach * heights / max(heights.max(), 1)).repeat(2)
    return Trace(np.r_[x[0], x, x[-1]], np.r_[base, tops, base], colour, fill=1)


def _bars(lengths: Any, colour: str) -> Trace:
    """All bars as one outline."""
    ends = np.nan_to_num(np.asarray(lengths, float))[:, None]
    rows = np.arange(len(ends))[:, None] + [-0.34, -0.34, 0.34, 0.34]
    return Trace((ends * [0, 1, 1, 0]).ravel(), rows.ravel(), colour, fill=1)


def _intervals(estimates: np.ndarray) -> list[Trace]:
    rows = np.arange(len(estimates))
    return [Trace(estimates[:, 0], rows, width=0, dot=6.5), Trace(estimates[:, 1:], rows[:, None], width=1.6)]
