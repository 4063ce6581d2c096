"""Which patient each row belongs to."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.sheets.levels import Levels
from rarefit.sheets.roles import PATIENT_IN_PATH, find_patient_column, holds_patient_paths
from rarefit.sheets.sheet import Sheet
from rarefit.text import quoted


@dataclass(frozen=True)
class Grouping:
    """The patient is the cell of `column`, or the part of it that `pattern` finds."""

    column: str
    pattern: re.Pattern[str] | None = None

    def read(self, sheet: Sheet) -> Levels:
        column = sheet[self.column]
        if self.pattern is None:
            return column.categories
        paths = column.categories
        found = [self.pattern.search(path) for path in paths.names]
        if None in found:
            path = paths.names[found.index(None)]
            raise RarefitError(
                f"{column.place(path)}: the pattern {self.pattern.pattern!r} finds no patient in "
                f"{quoted([path])}. Correct the cell or --group-pattern."
            )
        return paths.renamed([match[min(1, self.pattern.groups)] or None for match in found if match])


def find_grouping(sheets: Sequence[Sheet], options: Options, taken: Collection[str]) -> Grouping | None:
    sheet = sheets[0]
    if options.group is not None and options.group.lower() == "none":
        return None
    named = None if options.group is None else sheet.name_of(options.group, "--group")
    if options.group_pattern is not None:
        pattern = _compile(options.group_pattern)
        return Grouping(named or _column_matching(sheet, pattern, options.id), pattern)
    if column := named or find_patient_column(sheets, taken):
        return Grouping(column)
    paths = next((name for name in sheet if name not in taken and holds_patient_paths(sheet[name])), None)
    return Grouping(paths, PATIENT_IN_PATH) if paths else None


def comparable(sets: Sequence[Levels]) -> list[np.ndarray]:
    """Each set's ids as integers that are equal across sets where the ids are; -1 where there is none.

    Programs differ in how they save an id: `13`, `13.0`, `00013`. Those are one id, unless some set
    itself holds two that differ only so.
    """
    written = [pd.Series(levels.names, dtype="str") for levels in sets]
    loose = [names.str.lower().str.replace(r"^0*(\d+)(\.0+)?$", r"\1", regex=True) for names in written]
    codes, _ = pd.factorize(pd.concat(loose if all(names.is_unique for names in loose) else written))
    parts = np.split(codes, np.cumsum([len(levels.names) for levels in sets])[:-1])
    return [levels.spread(part, -1) for levels, part in zip(sets, parts, strict=True)]


def group_codes(ids: np.ndarray) -> np.ndarray:
    """Groups numbered from 0. A row without an id (-1) is a patient of its own."""
    return pd.factorize(np.where(ids < 0, -1 - np.arange(len(ids)), ids))[0]


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise RarefitError(
            f"--group-pattern {pattern!r} is not a regular expression: {error}. An example: 'patient(\\d+)'."
        ) from error


def _column_matching(sheet: Sheet, pattern: re.Pattern[str], id_column: str | None) -> str:
    for name in [sheet.name_of(id_column, "--id"), *sheet] if id_column else sheet:
        head = sheet[name].head
        if np.isnan(head.numbers.values).all() and any(map(pattern.search, head.categories.names)):
            return name
    raise RarefitError(
        f"--group-pattern {pattern.pattern!r} matches no column of text in {sheet.source}. "
        "Correct it, or name the column with --group."
    )
