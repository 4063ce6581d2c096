"""What the model learned: importance, odds ratios, spline curves and the equation."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rarefit.explain.tables import Explanation
from rarefit.report import plot_importance, plot_odds_ratios, plot_spline
from rarefit.report.gallery import Gallery, rows_size
from rarefit.report.numbers import interval, percent, significant
from rarefit.report.page import Block, Cell, Columns, Drawer, Figure, Table, Text
from rarefit.workflow.reporting.lookup import by_label
from rarefit.workflow.reporting.performance import MOST_OPEN
from rarefit.workflow.reporting.summary import mean_importance
from rarefit.workflow.reporting.wording import counted, listed

_MOST_RANKED = 16
_MOST_FORESTS = 15  # Labels; with more, the odds ratios are tables alone.
_MOST_SPLINES = 24  # In the whole report.
_MOST_TERMS = 1200  # Rows in all the tables of odds ratios together.
_LONGEST_EQUATION = 150_000  # Characters.


def explanation_blocks(explanation: Explanation, gallery: Gallery) -> list[Block]:
    overall = mean_importance(explanation.importance)
    effects = by_label(
        explanation.effects[explanation.effects["odds_ratio"].notna()].query("kind != 'intercept'")
    )
    curves = by_label(explanation.curves)
    labels = list(dict.fromkeys([*effects, *curves]))
    ranking = [_importance(overall, explanation, gallery)] if len(overall) > 1 else []
    method = [Text(explanation.method, title="How to read the odds ratios")] if effects else []
    blocks: list[Block] = [Columns([*ranking, *method])] if ranking or method else []
    importance, spread = by_label(explanation.importance), by_label(explanation.spread, "column")
    for label in labels:
        order = importance.get(label, overall)["column"].tolist()
        own: list[Block] = []
        if label in effects:
            own += _odds_ratios(label, effects[label], len(labels), gallery)
        if label in curves and (most := _MOST_SPLINES // len(curves)):
            own += _splines(label, curves[label], spread, order, min(most, 8), gallery)
        is_open = len(labels) <= MOST_OPEN
        blocks += (
            own if len(labels) == 1 else [Drawer(label, own, _leading(importance.get(label)), open=is_open)]
        )
    return [*blocks, _equation(explanation.equation)]


def _importance(overall: pd.DataFrame, explanation: Explanation, gallery: Gallery) -> Figure:
    shown = overall.head(_MOST_RANKED)
    caption = "How far each column moves the log odds from one row to the next (its standard deviation)"
    caption += ", averaged over the outcomes." if explanation.importance["label"].nunique() > 1 else "."
    return gallery.draw(
        "importance",
        plot_importance,
        shown,
        rows_size(shown),
        title="Columns by importance"
        + f": the first {len(shown)} of {len(overall)}" * (len(shown) < len(overall)),
        caption=f"{caption} Columns that are correlated share the credit.",
        alt=f"The most important columns are {listed(shown['column'].head(5))}.",
    )


def _leading(importance: pd.DataFrame | None) -> str:
    top = [] if importance is None else importance[importance["share"] > 0].head(3).itertuples()
    return " · ".join(f"{row.column} {row.share:.0%}" for row in top)


def _odds_ratios(label: str, effects: pd.DataFrame, n_labels: int, gallery: Gallery) -> list[Block]:
    used = effects[effects["coefficient"] != 0].reset_index(drop=True)
    if used.empty:
        return [Text("The model gives no column a single odds ratio other than 1.")]
    listed_terms = _strongest(used, max(_MOST_TERMS // n_labels // 4, 8))
    rows = [
        [Cell(row.term, _unit(row.kind, row.reference)), _ratio_cell(row.odds_ratio, row.low, row.high)]
        for row in listed_terms.itertuples()
    ]
    caption = f"The {len(rows)} strongest of {counted(len(used), 'term')}. " * (len(rows) < len(used))
    caption += f"{counted(len(effects) - len(used), 'term')} with no effect left out. " * (
        len(used) < len(effects)
    )
    table = Table("Odds ratios", ["Term", "Odds ratio"], rows, f"{caption}All are in effects.csv.")
    if n_labels > _MOST_FORESTS:
        return [table]
    shown = _per_round_step(_strongest(used, 30 if n_labels == 1 else 12))
    figure = gallery.draw(
        f"odds ratios {label * (n_labels > 1)}",
        plot_odds_ratios,
        shown,
        rows_size(shown, width=340),
        title="Odds ratios" + f": the {len(shown)} strongest" * (len(shown) < len(used)),
        caption="Right of the dashed line, the odds rise. A measurement’s ratio is for the round step named, "
        "near its standard deviation." + " Lines are 95% intervals." * bool(shown["low"].notna().any()),
        alt=f"Forest plot for {label}. The table that follows has the same terms.",
    )
    return [figure, Drawer("Odds ratios for one unit, as a table", [table])]


def _strongest(effects: pd.DataFrame, most: int) -> pd.DataFrame:
    """The terms that a typical step moves most, in their own order, which keeps a column's levels together."""
    step = effects["spread"].where(effects["kind"] == "number", 1.0)
    return effects.loc[(effects["coefficient"] * step).abs().nlargest(most).index.sort_values()]


def _per_round_step(effects: pd.DataFrame) -> pd.DataFrame:
    """Per year or per mmHg every ratio is near 1, so measurements are shown per 10, or per 0.1."""
    is_number = effects["kind"] == "number"
    step = (
        10 ** np.log10(effects["spread"].where(is_number & (effects["spread"] > 0), 1.0)).round()
    ).to_numpy()
    terms = [
        f"{row.term}, per {size:g}"
        if row.kind == "number"
        else f"{row.term} {_unit(row.kind, row.reference)}"
        for row, size in zip(effects.itertuples(), step, strict=True)
    ]
    with np.errstate(over="ignore"):
        ratio = np.exp(effects["coefficient"] * step)
        return effects.assign(
            term=terms, odds_ratio=ratio, low=effects["low"] ** step, high=effects["high"] ** step
        )


def _unit(kind: str, reference: object) -> str:
    return (
        "per unit"
        if kind == "number"
        else f"vs {reference}"
        if kind == "level" and pd.notna(reference)
        else ""
    )


def _ratio_cell(ratio: float, low: float, high: float) -> Cell:
    return Cell(significant(ratio, 4), interval(low, high, lambda bound: significant(bound, 4)))


def _splines(
    label: str,
    curves: pd.DataFrame,
    spread: dict[str, pd.DataFrame],
    order: list[str],
    most: int,
    gallery: Gallery,
) -> Iterator[Block]:
    columns = by_label(curves, "column")
    shown = [column for column in order if column in columns][:most]
    yield Text(
        "These columns bend, so each has a curve in place of an odds ratio. All other columns are held at "
        "their average. The grey histogram shows where the rows lie; where they are few, so is the evidence."
        + f" Only the {len(shown)} most important of {len(columns)} are drawn."
        * (len(shown) < len(columns)),
        title="Risk against value",
    )
    figures = [
        gallery.draw(
            f"risk of {label} by {column}",
            plot_spline,
            columns[column],
            (270, 170),
            spread=spread.get(column),
            title=column,
            caption="",
            alt=f"Risk of {label} along {column}, between {percent(columns[column]['risk'].min())} and "
            f"{percent(columns[column]['risk'].max())}.",
        )
        for column in shown
    ]
    yield Columns(figures, narrow=True)


def _equation(equation: str) -> Block:
    if len(equation) > _LONGEST_EQUATION:
        return Text(
            "It is too long to print here. equation.txt, beside this report, has it whole.", title="Equation"
        )
    detail = "enough to compute a risk by hand; also in equation.txt"
    return Drawer("Equation", [Text(equation, "code")], detail, open=equation.count("\n") <= 80)
