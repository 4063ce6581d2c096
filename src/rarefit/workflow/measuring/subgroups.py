"""From the columns of `--subgroup` to sets of rows."""

from itertools import pairwise

import numpy as np
import pandas as pd

from rarefit.errors import RarefitError

MAX_LEVELS = 100
_MOST_NUMBERS = 20  # A numeric column with more distinct values is cut at its quartiles.


def find_subgroups(columns: pd.DataFrame) -> dict[str, np.ndarray]:
    """The row positions of each "COLUMN=LEVEL". Call it before fitting: it refuses unusable columns."""
    subgroups = {}
    for name, cells in columns.items():
        codes, levels = _levels(cells)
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
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float)
    numeric = bool(np.isfinite(numbers).all())
    if numeric and len(values) > _MOST_NUMBERS:
        return _quartiles(np.append(numbers, np.nan)[codes])
    order = np.argsort(numbers if numeric else text)
    names = text.str.removesuffix(".0") if numeric else text
    return np.append(np.argsort(order), -1)[codes], list(names[order])


def _quartiles(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    quartiles = np.nanquantile(values, [0.25, 0.5, 0.75], method="higher")
    cuts = np.unique([float(f"{cut:.4g}") for cut in quartiles])
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    codes = np.where(np.isnan(values), -1, np.searchsorted(cuts, values, side="right"))
    return codes, [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"]
