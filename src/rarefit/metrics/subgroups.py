"""From the columns of `--subgroup` to sets of rows."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rarefit.notes import RarefitError
from rarefit.sheets import Sheet
from rarefit.sheets.cells import Column
from rarefit.sheets.numbers import STRAY_WORDS
from rarefit.sheets.spelling import natural_order

MAX_LEVELS = 100
_MOST_NUMBERS = 20  # A numeric column with more distinct values is cut at its quartiles.


def find_subgroups(
    sheet: Sheet, patterns: Sequence[str], training: Sheet | None = None
) -> dict[str, np.ndarray]:
    """The row positions of each "COLUMN=LEVEL". Call it before fitting: it refuses unusable columns.

    A test set's numbers are cut where those of its `training` rows are, so that the two can be compared.
    """
    subgroups = {}
    for name in sheet.select(patterns, "--subgroup"):
        cuts = _quartiles((training if training is not None and name in training else sheet)[name])
        codes, levels = _bands(sheet[name], cuts) if len(cuts) else levels_in_order(sheet[name])
        if len(levels) > MAX_LEVELS:
            raise RarefitError(
                f"--subgroup {name} has {len(levels):,} different values, and at most {MAX_LEVELS} can be "
                "reported. Choose another column, or merge its values into fewer groups."
            )
        for code, level in [*enumerate(levels), (-1, "(missing)")]:
            if len(rows := np.flatnonzero(codes == code)):
                subgroups[f"{name}={level}"] = rows
    return subgroups


def levels_in_order(column: Column) -> tuple[np.ndarray, list[str]]:
    """Each row's level, -1 where missing, and the levels' names in numeric or else alphabetical order."""
    levels = column.categories
    names = sorted(levels.names, key=natural_order)
    position = {name: k for k, name in enumerate(names)}
    return levels.spread([position[name] for name in levels.names], -1), names


def is_measurement(column: Column) -> bool:
    """Neither text, nor numbers that are few enough to be levels."""
    numbers = column.numbers
    return (
        sum(numbers.words.values()) <= STRAY_WORDS * len(column) and len(numbers.distinct[0]) > _MOST_NUMBERS
    )


def _quartiles(column: Column) -> np.ndarray:
    if not is_measurement(column):
        return np.empty(0)
    values = column.numbers.values[~np.isnan(column.numbers.values)]
    return np.unique([float(f"{cut:.4g}") for cut in np.quantile(values, [0.25, 0.5, 0.75], method="higher")])


def _bands(column: Column, cuts: np.ndarray) -> tuple[np.ndarray, list[str]]:
    values = column.numbers.values
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    codes = np.where(np.isnan(values), -1, np.searchsorted(cuts, values, side="right"))
    return codes, [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"]
