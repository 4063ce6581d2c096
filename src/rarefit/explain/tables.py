"""The tables that explain a fitted model. None holds a patient's row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarefit.notes import Note

INTERCEPT = "(intercept)"
EFFECT_COLUMNS = ["label", "term", "coefficient", "standard_error", "odds_ratio", "low", "high"]


@dataclass(frozen=True)
class Explanation:
    """What a model has learned, in the sheet's own units."""

    effects: pd.DataFrame
    """One row for each label and term: `EFFECT_COLUMNS`, then `column`, `kind`, `reference` and `spread`.

    In multiclass the label names the comparison ("b vs a"). `kind` is "intercept", "number" (per unit;
    `spread` is the column's standard deviation), "flag" (1 against 0), "level" (against the level in
    `reference`), "missing" or "spline" (no odds ratio: see `curves`). A column's terms are adjacent.
    What is undefined is NaN.
    """
    importance: pd.DataFrame
    """`label`, `column`, `importance`, `share`; largest first within a label or class.

    Importance is the standard deviation, over the training rows, of the column's part of the logit.
    """
    curves: pd.DataFrame
    """`label`, `column`, `value`, `risk`, `low`, `high`: risk along a spline, all else at its average."""
    spread: pd.DataFrame
    """`column`, `start`, `end`, `rows`: a histogram of each column that has a curve."""
    equation: str
    """The whole model as plain text, from which a risk can be computed by hand."""
    method: str
    """A few sentences: what the odds ratios compare, and what their intervals are or why there are none."""
    average: np.ndarray
    """The training mean of what each coefficient multiplies. A row's contributions are measured from it."""
    notes: list[Note]
