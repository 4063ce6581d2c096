"""Terms that cannot change while the other columns stay fixed, and so have no odds ratio."""

from collections.abc import Collection, Iterator
from itertools import chain

import numpy as np

from rarefit.explain.curves import quartiles
from rarefit.features import Category, Features, Number
from rarefit.features.columns import MISSING_LEVEL
from rarefit.features.learning import SEARCHED_LEVELS, SEARCHED_TERMS
from rarefit.notes import Note
from rarefit.rows import Rows
from rarefit.text import quoted

NO_ODDS_RATIO = "no_odds_ratio"
_SCREENS = (64, 2048)  # Numbers of rows that rule out most pairs of columns before all rows are compared.
_LEAST_EVIDENCE = 10  # Patients outside a column's commonest value. Fewer could line up by chance.

Tie = tuple[list[str], str]
"""The names of some terms, or of whole columns, and why they have no odds ratio."""


def ties(features: Features, rows: Rows, bent: Collection[str]) -> Iterator[Tie]:
    """Terms that add up to one another, and columns computed from another, such as an age band from age."""
    gaps = [names for names in features.tied if all(name.endswith(MISSING_LEVEL) for name in names)]
    for first, *others in (names for names in features.tied if names not in gaps):
        yield [first, *others], f"{quoted([first])} follows exactly from {quoted(others)}"
    if gaps:
        yield list(dict.fromkeys(chain(*gaps))), "columns are missing in the same rows"
    tied = set(chain(*features.tied))
    summed = {t.column for t in features.layout.terms.values() if t.name in tied and t.kind != "missing"}
    for source, derived, x, y in _derived_columns(features, rows):
        if {source.name, derived.name} <= summed:
            continue
        # A step along the source usually stays within one band, so it can keep its ratio.
        if source.name in bent:
            moves = np.ptp(y[np.searchsorted(x, quartiles(x))]) > 0
        else:
            moves = source.kind == "category" or 2 * np.count_nonzero(np.diff(y)) > np.count_nonzero(
                np.diff(x)
            )
        names = [derived.name, source.name] if moves else [derived.name]
        yield names, f"{quoted([derived.name])} follows exactly from {quoted([source.name])}"


def tie_notes(found: list[Tie]) -> Iterator[Note]:
    stated: set[str] = set()
    for names, cause in found:
        if new := [name for name in names if name not in stated]:
            stated.update(new)
            message = (
                f"No odds ratio is given for {quoted(new)}: {cause}, so one cannot change while the rest "
                "stay fixed. The risks are not affected. To get ratios, leave one of these columns out with "
                "--ignore."
            )
            yield Note("note", NO_ODDS_RATIO, names[0], message)


def _derived_columns(
    features: Features, rows: Rows
) -> Iterator[tuple[Number | Category, Number | Category, np.ndarray, np.ndarray]]:
    """A column, one that it determines, and the values of both in the order of the first."""
    blocks = [block for block in features.blocks if isinstance(block, Number | Category)]
    if not 1 < len(blocks) <= SEARCHED_TERMS:
        return
    values = [features.values[block.name] for block in blocks]
    levels = np.array([len(block.levels) if isinstance(block, Category) else 0 for block in blocks])
    screens = [np.array([own[:: 1 + len(rows) // size] for own in values], float) for size in _SCREENS]
    varied = np.flatnonzero((screens[-1] != np.median(screens[-1], axis=1, keepdims=True)).sum(axis=1) > 2)
    for k, source in enumerate(blocks):
        if source.binary if isinstance(source, Number) else levels[k] <= SEARCHED_LEVELS:
            continue  # Whatever these determine is a sum of their terms.
        candidates = varied[varied != k]
        for screen in screens:
            order = _known_in_order(screen[k])
            ordered = screen[candidates][:, order]
            candidates = candidates[_follow(screen[k, order], ordered, levels[candidates], levels[k] > 0)]
        for j in candidates:
            order = _known_in_order(np.where(np.isnan(values[j]), np.nan, values[k]))
            x, y = values[k][order], values[j][order]
            if len(y) and _follow(x, y[None], levels[j], levels[k] > 0)[0]:
                distinct, counts = np.unique(y, return_counts=True)
                if rows.take(order).count_patients(y != distinct[counts.argmax()]) >= _LEAST_EVIDENCE:
                    yield source, blocks[j], x, y


def _known_in_order(values: np.ndarray) -> np.ndarray:
    return np.argsort(values)[: np.count_nonzero(~np.isnan(values))]


def _follow(x: np.ndarray, ys: np.ndarray, levels: np.ndarray, unordered: bool) -> np.ndarray:
    """Whether each row of `ys` is a function of the sorted `x`. Along a number, it must be a simple one.

    A number may turn once, as a square does. A category may return to a level once, as "abnormal" does.
    """
    steps = np.diff(ys)
    up, down = steps > 0, steps < 0
    single_valued = ~(up | down)[:, np.diff(x) == 0].any(axis=1)
    has_risen, has_fallen = (np.logical_or.accumulate(side, axis=1) for side in (up, down))
    turns_twice = (up & has_fallen).any(axis=1) & (down & has_risen).any(axis=1)
    return single_valued & (unordered | np.where(levels, (up | down).sum(axis=1) <= levels, ~turns_twice))
