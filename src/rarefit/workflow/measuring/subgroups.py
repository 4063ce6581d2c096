"""From the columns of `--subgroup` to sets of rows."""

from itertools import pairwise

import numpy as np
import pandas as pd

from rarefit.notes import RarefitError

MAX_LEVELS = 100
_MOST_NUMBERS = 20  # A numeric column with more distinct values is cut at its quartiles.


def find_subgroups(columns: pd.DataFrame, training: pd.DataFrame | None = None) -> dict[str, np.ndarray]:
    """The row positions of each "COLUMN=LEVEL". Call it before fitting: it refuses unusable columns.

    A test set's numbers are cut where those of its `training` rows are, so that the two can be compared.
    """
    subgroups = {}
    for name, cells in columns.items():
        cuts = _quartiles(cells if training is None else training.get(name, cells))
        codes, levels = _bands(cells, cuts) if len(cuts) else _levels(cells)
        if len(levels) > MAX_LEVELS:
            raise RarefitError(
                f"--subgroup {name} has {len(levels):,} different values, and at most {MAX_LEVELS} can be "
                "reported. Choose another column, or merge its values into fewer groups."
            )
        for code, level in [*enumerate(levels), (-1, "(missing)")]:
            if len(rows := np.flatnonzero(codes == code)):
                subgroups[f"{name}={level}"] = rows
    return subgroups


def _levels(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's level, -1 where missing, and the levels' names in their natural order."""
    codes, values = pd.factorize(cells)
    text = values.astype(str)
    numbers = _numbers(pd.Series(text))
    numeric = bool(np.isfinite(numbers).all())
    order = np.argsort(numbers if numeric else text)
    names = text.str.removesuffix(".0") if numeric else text
    return np.append(np.argsort(order), -1)[codes], list(names[order])


def _numbers(cells: pd.Series) -> np.ndarray:
    """NaN where a cell is missing or no number."""
    codes, values = pd.factorize(cells)
    return np.append(pd.to_numeric(values.astype(str), errors="coerce").to_numpy(dtype=float), np.nan)[codes]


def _quartiles(cells: pd.Series) -> np.ndarray:
    """Empty for text, and for numbers that are few enough to be levels."""
    values = _numbers(cells.dropna())
    if not np.isfinite(values).all() or cells.nunique() <= _MOST_NUMBERS:
        return np.empty(0)
    return np.unique([float(f"{cut:.4g}") for cut in np.quantile(values, [0.25, 0.5, 0.75], method="higher")])


def _bands(cells: pd.Series, cuts: np.ndarray) -> tuple[np.ndarray, list[str]]:
    values = _numbers(cells)
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    codes = np.where(np.isnan(values), -1, np.searchsorted(cuts, values, side="right"))
    return codes, [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"]
