"""What the model learned: importance, odds ratios, curves and the equation."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rarefit.explain.explanation import Explanation
from rarefit.explain.redundancy import NO_ODDS_RATIO
from rarefit.report import charts
from rarefit.report.gallery import Gallery
from rarefit.report.html import Cell, Drawer, Element, Figure, Paragraph, SideBySide, Table, TableRow
from rarefit.report.lookup import MOST_DRAWERS, MOST_OPEN, by_label, first_of, in_quotes, mean_importance
from rarefit.text import counted, interval, listed, percent, ratio_style

_MOST_RANKED, _MOST_RANKED_EACH = 20, 10
_MOST_REASONS = 2  # With more, they go into a drawer.
_MOST_FORESTS = 15  # With more labels, the odds ratios are tables alone.
_MOST_SHAPES, _MOST_SHAPES_OF_SEVERAL, _MOST_OPEN_SHAPES = 60, 36, 8  # Of the curves, and again of the pairs.
_HOW_TO_READ_CURVES = (
    "Each curve shows the risk along one column, with all other columns at their average. The grey histogram "
    "shows where the rows, and so the evidence, lie."
)
_HOW_TO_READ_PAIRS = (
    "In these pairs, the effect of one column depends on the other. Each line shows the risk along one "
    "column at a fixed value of the other, with the remaining columns at their average. Some combinations "
    "of values may be rare."
)
_LONGEST_EQUATION = 20_000  # Characters.
_MOST_PRINTED_LINES, _LINE_LENGTH = 66, 90  # An equation is printed if it fits on a page.


def model_blocks(explanation: Explanation, gallery: Gallery) -> list[Element]:
    effects = by_label(stated_effects(explanation.effects))
    importance, overall = by_label(explanation.importance), mean_importance(explanation.importance)
    ranking = [_importance_chart(overall, list(importance), gallery)] if len(overall) > 1 else []
    method = [Paragraph(explanation.method, title="How to read the odds ratios")] if effects else []
    if len(importance) > 1:
        blocks = [SideBySide([*ranking, *method]), *_drawers(explanation, effects, gallery)]
    else:
        blocks = [
            SideBySide([*ranking, *(forest(*each, gallery, alone=True) for each in effects.items())]),
            *method,
        ]
        blocks += [
            Drawer("Odds ratios as a table", [odds_table(rows, most=300)]) for rows in effects.values()
        ]
        blocks += [
            block for label in importance for block in _shapes(label, explanation, _MOST_SHAPES, gallery)
        ]
    return [
        *_finding(overall, importance, effects),
        *_absent(explanation),
        *blocks,
        _equation(explanation.equation),
    ]


def _finding(
    overall: pd.DataFrame, importance: dict[str, pd.DataFrame], effects: dict[str, pd.DataFrame]
) -> Iterator[Element]:
    """The column that matters most, and for one outcome, which way it moves the odds."""
    if overall.empty:
        yield Paragraph("No column moves the risk: the model gives every row the same one.", "finding")
        return
    first, *others = (in_quotes(name) for name in overall["column"].head(3))
    column, share = overall.iloc[0]
    sentence = f"The model rests on {first} alone."
    if others:
        sentence = (
            f"The model rests most on {first} ({share:.0%} of the importance), then on {listed(others)}."
        )
    if len(importance) > 1 and others:
        leads = sum(
            own["column"].iloc[0] == column and own["share"].iloc[0] > 0 for own in importance.values()
        )
        share_led = f"{leads or 'none'} of the {len(importance)} outcomes"
        sentence += f" That is an average: {first} comes first for {share_led}."
    elif len(effects) == 1:
        ((label, rows),) = effects.items()
        own = rows[(rows["column"] == column) & (rows["kind"] != "missing")]
        for row in _per_round_step(_strongest(own, 1)).itertuples():
            ratio = _ratio(row)
            bounds = f" (95% interval {ratio.detail})" if ratio.detail else ""
            sentence += f" For {in_quotes(label)}, the odds ratio of {row.term} is {ratio.text}{bounds}."
    yield Paragraph(sentence, "finding")


def _absent(explanation: Explanation) -> Iterator[Element]:
    """Why some terms have no odds ratio."""
    reasons = [note.message for note in explanation.notes if note.check == NO_ODDS_RATIO]
    effects = explanation.effects
    unknown = effects[effects["coefficient"].isna() & ~effects["kind"].isin(["intercept", "surface"])]
    if len(unknown):
        terms = listed(map(in_quotes, unknown["term"].unique()))
        reasons.append(
            f"These rows give no finite estimate for {terms}, so no odds ratio is shown. See Checks."
        )
    if len(reasons) > _MOST_REASONS:
        absent = effects["step_ratio"].isna() & ~effects["kind"].isin(["intercept", "spline", "surface"])
        terms = listed(effects["term"][absent].unique(), most=8)
        yield Drawer("Why some terms have no odds ratio", [Paragraph(reason) for reason in reasons], terms)
    else:
        yield from (Paragraph(reason, "aside") for reason in reasons)


def _drawers(
    explanation: Explanation, effects: dict[str, pd.DataFrame], gallery: Gallery
) -> Iterator[Element]:
    """One for each label or class, then one for each comparison of classes that has odds ratios."""
    used = explanation.importance[explanation.importance["share"] > 0]
    importance = by_label(used) if used["column"].nunique() > 1 else {}
    curved = dict.fromkeys([*explanation.curves["label"].unique(), *explanation.pairs["label"].unique()])
    most_shapes = min(_MOST_SHAPES_OF_SEVERAL // max(len(curved), 1), _MOST_OPEN_SHAPES) or 1
    if len(effects) > MOST_DRAWERS:
        yield Paragraph(f"effects.csv has the odds ratios of all {counted(len(effects), 'model')}.", "aside")
        effects = {}
    labels = list(dict.fromkeys([*importance, *effects, *curved]))
    for label in labels[:MOST_DRAWERS]:
        pair: list[Element] = [_importance_table(importance[label])] if label in importance else []
        if label in effects:
            drawn = len(effects) <= _MOST_FORESTS
            pair.append(
                forest(label, effects[label], gallery) if drawn else odds_table(effects[label], most=7)
            )
        shapes = _shapes(label, explanation, most_shapes, gallery) if label in curved else []
        leading = importance[label].head(3).itertuples() if label in importance else []
        detail = " · ".join(f"{row.column} {row.share:.0%}" for row in leading) or "odds ratios"
        yield Drawer(label, [SideBySide(pair), *shapes], detail, open=len(labels) <= MOST_OPEN)


def _importance_chart(overall: pd.DataFrame, labels: list[str], gallery: Gallery) -> Figure:
    shown = overall.head(_MOST_RANKED)
    subject = f"averaged over the {len(labels)} outcomes" if len(labels) > 1 else f"for {labels[0]}"
    return gallery.draw(
        "importance",
        charts.importance(shown),
        title=f"Columns by importance, {subject}{first_of(len(shown), len(overall), 'largest')}",
        caption="How much each column makes the log odds differ between rows. "
        "Columns that are correlated share the credit.",
        alt=f"The most important columns are {listed(shown['column'].head(5))}.",
    )


def _importance_table(importance: pd.DataFrame) -> Table:
    shown, largest = importance.head(_MOST_RANKED_EACH), importance["share"].max()
    rows: list[TableRow] = [
        [row.column, Cell(percent(row.share), bar=row.share / largest)] for row in shown.itertuples()
    ]
    title = f"Columns by importance, for {shown['label'].iloc[0]}"
    title += first_of(len(shown), len(importance), "largest")
    return Table(title, ["Column", "Share"], rows, compact=True)


def _shapes(label: str, explanation: Explanation, most: int, gallery: Gallery) -> list[Element]:
    """The label's curves on one scale of risk, and then its pairs. The most important come first."""
    curves, pairs, importance = (
        table[table["label"] == label]
        for table in (explanation.curves, explanation.pairs, explanation.importance)
    )
    by_column, by_pair = by_label(curves, "column"), by_label(pairs, "pair")
    spread, top = by_label(explanation.spread, "column"), curves["risk"].max()
    drawn_curves = [
        gallery.draw(
            f"risk of {label} by {column}",
            charts.spline(rows := by_column[column], spread[column], top),
            title=f"Risk of {label} by {column}",
            alt=f"Risk of {label} along {column}: {percent(rows['risk'].iloc[0])} at the low end "
            f"and {percent(rows['risk'].iloc[-1])} at the high end.",
        )
        for column in [name for name in importance["column"] if name in by_column][:most]
    ]
    drawn_pairs = [
        gallery.draw(
            f"risk of {label} by {pair}",
            charts.pair(rows := by_pair[pair]),
            title=f"Risk of {label} by {rows['column'].iloc[0]} and {rows['other'].iloc[0]}",
            alt=f"Risk of {label} along {rows['column'].iloc[0]}, by {rows['other'].iloc[0]}.",
        )
        for pair in [name for name in importance["column"] if name in by_pair][:most]
    ]
    return [
        *_shape_blocks("curve", drawn_curves, len(by_column), _HOW_TO_READ_CURVES),
        *_shape_blocks("pair", drawn_pairs, len(by_pair), _HOW_TO_READ_PAIRS),
    ]


def _shape_blocks(noun: str, figures: list[Figure], n_in_all: int, reading: str) -> Iterator[Element]:
    if figures:
        yield Paragraph(
            reading, title=f"{noun.capitalize()}s{first_of(len(figures), n_in_all, 'most important')}"
        )
        yield SideBySide(figures[:_MOST_OPEN_SHAPES], narrow=True)
    if rest := figures[_MOST_OPEN_SHAPES:]:
        yield Drawer(counted(len(rest), f"further {noun}"), [SideBySide(rest, narrow=True)])


def _equation(equation: str) -> Element:
    if len(equation) > _LONGEST_EQUATION:
        return Paragraph(
            "It is too long to print here. equation.txt, beside this page, has it.", title="Equation"
        )
    fits = sum(1 + len(line) // _LINE_LENGTH for line in equation.splitlines()) <= _MOST_PRINTED_LINES
    detail = "enough to compute a risk by hand; " + (
        "also in equation.txt" if fits else "to print it, use equation.txt"
    )
    return Drawer("Equation", [Paragraph(equation, "code")], detail, open=fits, printed=fits)


_MOST_ALONE, _MOST_AMONG_OTHERS = 30, 12


def stated_effects(effects: pd.DataFrame) -> pd.DataFrame:
    """The terms that have an odds ratio and were not dropped by a lasso."""
    kept = effects["step_ratio"].notna() & (effects["kind"] != "intercept") & (effects["coefficient"] != 0)
    return effects[kept].reset_index(drop=True)


def forest(label: str, effects: pd.DataFrame, gallery: Gallery, alone: bool = False) -> Figure:
    shown = _per_round_step(_strongest(effects, _MOST_ALONE if alone else _MOST_AMONG_OTHERS))
    lines = " Lines are 95% intervals." if shown["low"].notna().any() else ""
    ratios = (f"{row.term}: {_ratio(row).text}" for row in shown.itertuples())
    return gallery.draw(
        "odds ratios" if alone else f"odds ratios {label}",
        charts.odds_ratios(shown),
        title=f"Odds ratios for {label}{first_of(len(shown), len(effects), 'strongest')}",
        caption="Right of the dashed line, the odds rise. A measurement’s ratio is for the round step named; "
        f"effects.csv has it for one unit.{lines}",
        alt=f"Odds ratios for {label}. {listed(ratios, _MOST_ALONE)}.",
    )


def odds_table(effects: pd.DataFrame, most: int) -> Table:
    """For one unit, or for a column's smaller step, since its whole range may be less than a unit."""
    small = effects["step"] < 1
    effects = effects.assign(
        **{name: own.where(small, effects[name]) for name, own in _step_ratios(effects).items()}
    )
    rows = [
        [
            Cell(row.term, _contrast(row, f"{row.step:g}" if row.step < 1 else "unit")),
            _ratio(row, digits=4),
        ]
        for row in _strongest(effects, most).itertuples()
    ]
    title = f"Odds ratios for {effects['label'].iloc[0]}{first_of(len(rows), len(effects), 'strongest')}"
    return Table(title, ["Term", "Odds ratio"], rows, compact=True)


def _ratio(row: Any, digits: int = 3) -> Cell:
    style = ratio_style(row.odds_ratio, row.low, row.high, digits)
    return Cell(style(row.odds_ratio), interval(row.low, row.high, style))


def _strongest(effects: pd.DataFrame, most: int) -> pd.DataFrame:
    """The terms that a typical step moves most, in the order that keeps a column's levels together."""
    strength = (effects["coefficient"] * effects["spread"].fillna(1)).abs()
    return effects.loc[strength.nlargest(most).index.sort_values()]


def _per_round_step(effects: pd.DataFrame) -> pd.DataFrame:
    """Per mmHg a ratio is near 1 and per mol/L enormous, so each number moves by its `step`."""
    terms = [f"{row.term} {_contrast(row, f'{row.step:g}')}".strip() for row in effects.itertuples()]
    return effects.assign(term=terms, **_step_ratios(effects))


def _step_ratios(effects: pd.DataFrame) -> dict[str, pd.Series]:
    return {"odds_ratio": effects["step_ratio"], "low": effects["step_low"], "high": effects["step_high"]}


def _contrast(row: Any, step: str) -> str:
    return {"number": f"per {step}", "level": f"vs {row.reference}", "flag": "1 vs 0"}.get(row.kind, "")
