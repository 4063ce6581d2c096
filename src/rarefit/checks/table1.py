"""Table 1: what the analysed rows are like, by set and by outcome. Nothing in it is weighted."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from rarefit.checks.counts import count_patients
from rarefit.checks.flow import Part
from rarefit.features.columns import OTHER_LEVEL
from rarefit.rows import in_row_blocks
from rarefit.sheets import LabelScheme
from rarefit.sheets.spelling import match

KEYS = ["column", "level", "statistic"]
FEWEST = 5  # The quartiles of fewer patients would be their own values.
MOST_GROUPS = 50
_QUARTILES = {"median": 0.5, "lower_quartile": 0.25, "upper_quartile": 0.75}

Group = np.ndarray | slice
Lines = list[tuple[tuple[str, str, str], np.ndarray]]
"""The `KEYS` of some lines of the table, each with a value for every group."""


def table_one(
    parts: Sequence[Part], scheme: LabelScheme, columns: Mapping[str, Sequence[str] | None]
) -> pd.DataFrame:
    """table1.csv: `KEYS`, then "training", "training: positive" and so on.

    `columns` holds the levels of each category, and None for a number.
    """
    named = [dict(_groups(part, scheme, parts[0])) for part in parts]
    groups = [(part, list(own.values())) for part, own in zip(parts, named, strict=True)]
    rows, patients = np.array([_size(part, group) for part, own in groups for group in own]).T
    lines: dict[str, Lines] = {}
    numbers = [name for name, levels in columns.items() if levels is None]
    for some in in_row_blocks(len(numbers), sum(len(part.cases) for part in parts)):
        lines |= _number_lines(numbers[some], groups, rows)
    lines |= {name: _level_lines(name, own, groups) for name, own in columns.items() if own is not None}
    every = [(("", "", "rows"), rows), (("", "", "patients"), patients)]
    every += [line for name in columns for line in lines[name]]
    values = np.array([own for _, own in every], float)
    values[2:, patients < FEWEST] = np.nan
    headings = [heading for own in named for heading in own]
    keys = pd.DataFrame([key for key, _ in every], columns=KEYS)
    return pd.concat([keys, pd.DataFrame(values, columns=headings)], axis=1)


def _groups(part: Part, scheme: LabelScheme, first: Part) -> Iterator[tuple[str, Group]]:
    """All rows; then those with and without the one label, or those of each label or class."""
    yield part.name, slice(None)
    if scheme.task == "binary":
        yield f"{part.name}: positive", np.flatnonzero(part.rows.indicator(0) == 1)
        yield f"{part.name}: negative", np.flatnonzero(part.rows.indicator(0) == 0)
        if part.censored.any():
            yield f"{part.name}: censored", np.flatnonzero(part.censored)
        return
    chosen = list(range(len(scheme.names)))
    if len(chosen) > MOST_GROUPS:
        sizes = np.array([np.sum(first.rows.indicator(k) == 1) for k in chosen])
        chosen = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS]).tolist()
    for k in chosen:
        yield f"{part.name}: {scheme.names[k]}", np.flatnonzero(part.rows.indicator(k) == 1)


def _size(part: Part, group: Group) -> tuple[int, int]:
    marked = np.zeros((len(part.cases), 1), bool)
    marked[group] = True
    return int(np.count_nonzero(marked)), count_patients(marked, part.cases)[0]


def _values(part: Part, name: str) -> np.ndarray:
    if name in part.numbers:
        return part.numbers[name]
    sheet = part.cases.sheet
    return sheet[name].numbers.values if name in sheet else np.full(sheet.n_rows, np.nan)


def _number_lines(
    names: Sequence[str], groups: Sequence[tuple[Part, list[Group]]], rows: np.ndarray
) -> dict[str, Lines]:
    """Quartiles; or, for a column of only two values, the rows that hold the higher one."""
    if not names:
        return {}
    blocks = [np.array([_values(part, name) for name in names], float) for part, _ in groups]
    low = np.fmin.reduce([np.fmin.reduce(block, axis=1, initial=np.inf) for block in blocks])[:, None]
    high = np.fmax.reduce([np.fmax.reduce(block, axis=1, initial=-np.inf) for block in blocks])[:, None]
    between = np.any([((block > low) & (block < high)).any(axis=1) for block in blocks], axis=0)
    two_valued = ~between & (low < high)[:, 0]
    summaries = [
        _summary(np.array([column[group] for column in block]), high)
        for block, (_, own) in zip(blocks, groups, strict=True)
        for group in own
    ]
    known, highest, *quartiles = np.stack(summaries, axis=-1)
    lines: dict[str, Lines] = {}
    for j, name in enumerate(names):
        if two_valued[j]:
            lines[name] = _count_lines(name, f"{high[j, 0]:g}", highest[j], known[j])
        else:
            lines[name] = [((name, "", key), own[j]) for key, own in zip(_QUARTILES, quartiles, strict=True)]
        lines[name].append(((name, "", "missing"), rows - known[j]))
    return lines


def _summary(block: np.ndarray, high: np.ndarray) -> np.ndarray:
    """(5, columns) from (columns, rows): the known values, those equal to `high`, and the `_QUARTILES`."""
    known = np.count_nonzero(~np.isnan(block), axis=1)
    quartiles = np.full((len(block), len(_QUARTILES)), np.nan)
    if (enough := known >= FEWEST).any():
        ordered = np.sort(block, axis=1)  # Missing values come last.
        place = (known[:, None] - 1) * np.array(list(_QUARTILES.values()))
        below, above = (
            np.take_along_axis(ordered, side(place).astype(int), 1) for side in (np.floor, np.ceil)
        )
        quartiles[enough] = (below + place % 1 * (above - below))[enough]
    return np.vstack([known, np.count_nonzero(block == high, axis=1), quartiles.T])


def _level_lines(name: str, levels: Sequence[str], groups: Sequence[tuple[Part, list[Group]]]) -> Lines:
    other, blank, counts = len(levels), len(levels) + 1, []
    for part, own in groups:
        codes = np.full(len(part.cases), blank)
        if name in part.cases.sheet:
            found = part.cases.sheet[name].categories
            codes = found.spread([other if at < 0 else at for at in match(found.names, levels)], blank)
        counts += [np.bincount(codes[group], minlength=blank + 1) for group in own]
    *by_level, missing = np.transpose(counts)
    known, lines = np.sum(by_level, axis=0), []
    for level, count in zip([*levels, OTHER_LEVEL], by_level, strict=True):
        lines += _count_lines(name, level, count, known) if count.any() else []
    return [*lines, ((name, "", "missing"), missing)]


def _count_lines(name: str, level: str, count: np.ndarray, known: np.ndarray) -> Lines:
    percent = 100 * count / np.where(known > 0, known, np.nan)
    return [((name, level, "count"), count), ((name, level, "percent"), percent)]
