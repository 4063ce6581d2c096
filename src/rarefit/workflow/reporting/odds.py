"""One label's odds ratios, as a forest plot or a table."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rarefit.report import plot_odds_ratios
from rarefit.report.gallery import Gallery, rows_size
from rarefit.report.page import Cell, Figure, Table
from rarefit.text import interval, listed, significant
from rarefit.workflow.reporting.wording import first_of

_MOST_ALONE, _MOST_AMONG_OTHERS = 30, 12


def stated_effects(effects: pd.DataFrame) -> pd.DataFrame:
    """The terms that have an odds ratio and were not dropped by a lasso."""
    kept = effects["odds_ratio"].notna() & (effects["kind"] != "intercept") & (effects["coefficient"] != 0)
    return effects[kept].reset_index(drop=True)


def forest(label: str, effects: pd.DataFrame, gallery: Gallery, alone: bool = False) -> Figure:
    shown = _per_round_step(_strongest(effects, _MOST_ALONE if alone else _MOST_AMONG_OTHERS))
    lines = " Lines are 95% intervals." if shown["low"].notna().any() else ""
    ratios = (f"{row.term}: {significant(row.odds_ratio)}" for row in shown.itertuples())
    return gallery.draw(
        "odds ratios" if alone else f"odds ratios {label}",
        plot_odds_ratios,
        shown,
        rows_size(shown, width=210),
        title=f"Odds ratios{first_of(len(shown), len(effects), 'strongest')}",
        caption="Right of the dashed line, the odds rise. A measurement’s ratio is for the round step named; "
        f"effects.csv has it for one unit.{lines}",
        alt=f"Odds ratios for {label}. {listed(ratios, _MOST_ALONE)}.",
    )


def odds_table(effects: pd.DataFrame, most: int) -> Table:
    style = partial(significant, digits=4)
    rows = [
        [
            Cell(row.term, _contrast(row, "unit")),
            Cell(style(row.odds_ratio), interval(row.low, row.high, style)),
        ]
        for row in _strongest(effects, most).itertuples()
    ]
    title = f"Odds ratios{first_of(len(rows), len(effects), 'strongest')}"
    return Table(title, ["Term", "Odds ratio"], rows, compact=True)


def _strongest(effects: pd.DataFrame, most: int) -> pd.DataFrame:
    """The terms that a typical step moves most, in the order that keeps a column's levels together."""
    strength = (effects["coefficient"] * effects["spread"].fillna(1)).abs()
    return effects.loc[strength.nlargest(most).index.sort_values()]


@np.errstate(over="ignore")
def _per_round_step(effects: pd.DataFrame) -> pd.DataFrame:
    """Per mmHg a ratio is near 1 and per mol/L enormous, so the step is a power of ten near the spread.

    A column that varies by less than 1 often holds two codes, and keeps its unit if that ratio is modest.
    """
    keeps_unit = ~(effects["spread"] > 0) | ((effects["spread"] < 1) & (effects["coefficient"].abs() < 3))
    step = 10 ** np.log10(effects["spread"].mask(keeps_unit, 1.0)).round()
    rows = zip(effects.itertuples(), step, strict=True)
    return effects.assign(
        term=[f"{row.term} {_contrast(row, f'{size:g}')}".strip() for row, size in rows],
        odds_ratio=np.exp(effects["coefficient"] * step),
        low=effects["low"] ** step,
        high=effects["high"] ** step,
    )


def _contrast(row: Any, step: str) -> str:
    return {"number": f"per {step}", "level": f"vs {row.reference}", "flag": "1 vs 0"}.get(row.kind, "")
