"""One fit's effects in the sheet's own units, and the table that holds those of every fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from rarefit.explain.fits import Fit
from rarefit.explain.layout import Layout
from rarefit.explain.separation import Separation
from rarefit.explain.tables import INTERCEPT


@dataclass(frozen=True)
class Estimates:
    """Arrays of (comparisons, the intercept and the stated terms), on the logit scale; NaN if undefined."""

    values: np.ndarray
    errors: np.ndarray
    low: np.ndarray
    high: np.ndarray
    error_of: Callable[[np.ndarray], np.ndarray] | None = None
    """Wald standard errors of logits, from rows that hold a 1 and then the encoded terms."""
    separation: Separation | None = None

    @classmethod
    def without_intervals(cls, values: np.ndarray) -> Self:
        nothing = np.broadcast_to(np.nan, values.shape)
        return cls(values, nothing, nothing, nothing)


def effects_table(
    layout: Layout, fits: Sequence[Fit], estimates: Sequence[Estimates], deviation: np.ndarray
) -> pd.DataFrame:
    """`Explanation.effects`. `deviation` holds the standard deviation of each encoded term."""
    terms = _terms(layout, deviation)
    values, errors, low, high = (
        np.vstack([np.empty((0, len(terms))), *(getattr(one, name) for one in estimates)]).ravel()
        for name in ("values", "errors", "low", "high")
    )
    names = [name for fit in fits for name in fit.names]
    table = terms.iloc[np.tile(np.arange(len(terms)), len(names))].reset_index(drop=True)
    table.insert(0, "label", pd.Series(names, dtype=str).repeat(len(terms)).to_numpy())
    spline = _is_spline(layout, terms, np.vstack([np.empty((0, layout.width)), *(fit.coef for fit in fits)]))
    numbers = {"coefficient": values, "standard_error": errors}
    numbers |= {
        "odds_ratio": _ratio(values, spline),
        "low": _ratio(low, spline),
        "high": _ratio(high, spline),
    }
    for place, (name, column) in enumerate(numbers.items(), start=2):
        table.insert(place, name, column)
    table.loc[spline, "kind"] = "spline"
    return table[table["kind"] != "curve"].reset_index(drop=True)


def _terms(layout: Layout, deviation: np.ndarray) -> pd.DataFrame:
    rows: list[tuple] = [(INTERCEPT, INTERCEPT, "intercept", None, np.nan)]
    for position in layout.stated:
        term = layout.terms[position]
        unscaled = (term.centre, term.scale) == (0, 1)  # As only 0/1 columns are.
        kind = "flag" if term.kind == "number" and unscaled else term.kind
        spread = deviation[position] * term.scale if kind == "number" else np.nan
        rows.append((term.name, term.column, kind, term.reference, spread))
    return pd.DataFrame(rows, columns=["term", "column", "kind", "reference", "spread"])


def _is_spline(layout: Layout, terms: pd.DataFrame, coef: np.ndarray) -> np.ndarray:
    """For each model and term in turn, whether the term is one of several that make a curve."""
    spline = np.zeros((len(coef), len(terms)), bool)
    columns, shapes = terms["column"].to_numpy(), terms["kind"].isin(["number", "curve"]).to_numpy()
    for column, models in layout.splined(coef).items():
        spline[np.ix_(models, shapes & (columns == column))] = True
    return spline.ravel()


def _ratio(log_odds: np.ndarray, spline: np.ndarray) -> np.ndarray:
    """A spline has no one odds ratio, and one beyond the range of a float is not 0 or infinite."""
    return np.exp(np.where(spline | (np.abs(log_odds) > 700), np.nan, log_odds))
