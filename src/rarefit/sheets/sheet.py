"""A table whose columns are found by the names that people type."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefit.notes import Note, RarefitError
from rarefit.sheets.cells import Column, Origin
from rarefit.sheets.spelling import fold, suggestion
from rarefit.text import quoted

MOST_ROWS = 20_000_000
MOST_COLUMNS = 50_000
MOST_CELLS = 1_000_000_000
_MANY_VALUES = 1000  # A column with fewer may still be shown by its values, as they were written.


@dataclass(frozen=True, eq=False)
class Sheet(Mapping[str, Column]):
    """Columns by name. An exact name wins; failing that, case, spaces and underscores do not count."""

    columns: dict[str, Column]
    origin: Origin
    notes: tuple[Note, ...] = ()

    @property
    def source(self) -> str:
        return self.origin.source

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def n_rows(self) -> int:
        return len(self.origin.rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __contains__(self, name: object) -> bool:
        return self._find(str(name)) is not None

    def __getitem__(self, name: str) -> Column:
        return self.columns[self.name_of(name)]

    def name_of(self, name: str, option: str = "") -> str:
        """The sheet's own spelling of `name`. An error names the `option` that asked for it."""
        found = self._find(name)
        if found is None:
            asker = f"{option}: " if option else ""
            raise RarefitError(f"{asker}{self.source} has no column {name!r}. {suggestion(name, self.names)}")
        return found

    def select(self, patterns: Iterable[str], option: str) -> list[str]:
        """The columns that names, globs and ranges `FIRST..LAST` stand for, each once."""
        return list(dict.fromkeys(name for pattern in patterns for name in self._expand(pattern, option)))

    def named(self, patterns: Iterable[str]) -> set[str]:
        """The columns that are named one by one, and not by a glob or a range."""
        names = (name for one in patterns for name in ([one] if one in self else one.split(",")))
        return {self.name_of(name) for name in names if name in self}

    def noting(self, notes: Iterable[Note]) -> "Sheet":
        return replace(self, notes=(*self.notes, *notes))

    def adding(self, name: str, texts: Iterable[str | None]) -> "Sheet":
        """With a new or replaced column, such as patients that were found outside the sheet."""
        column = Column(name, pa.array(list(texts), pa.string(), from_pandas=True), self.origin)
        return replace(self, columns=self.columns | {name: column})

    @property
    def missing_codes(self) -> dict[str, tuple[str, ...]]:
        return {name: column.missing_codes for name, column in self.columns.items() if column.missing_codes}

    def without(self, codes: Mapping[str, Iterable[str]]) -> "Sheet":
        """With more missing-value codes in some columns."""
        changed = {self.name_of(name): self[name].without(codes[name]) for name in codes if name in self}
        return replace(self, columns=self.columns | changed) if changed else self

    def drop_text(self, names: Iterable[str]) -> None:
        """Keep only the values of these measurements, in place. Their text takes more memory than they do."""
        for column in map(self.__getitem__, names):
            if column.is_text and len(column.numbers.distinct[0]) > _MANY_VALUES and not column.numbers.unit:
                self.columns[column.name] = replace(column, cells=pa.array(column.numbers.values), units={})

    def take(self, rows: np.ndarray) -> "Sheet":
        """The rows given by a mask or by positions."""
        if rows.dtype == bool:
            return self if rows.all() else self.take(np.flatnonzero(rows))
        origin = replace(self.origin, rows=self.origin.rows[rows])
        columns = {n: replace(c, cells=c.cells.take(rows), origin=origin) for n, c in self.columns.items()}
        return Sheet(columns, origin, self.notes)

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        """Some columns as they were written."""
        return pd.DataFrame({name: self[name].as_given() for name in names}, index=range(self.n_rows))

    def _expand(self, pattern: str, option: str) -> list[str]:
        if pattern in self:
            return [self.name_of(pattern)]
        if ".." in pattern:
            ends = sorted(self.names.index(self.name_of(end, option)) for end in pattern.split("..", 1))
            return self.names[ends[0] : ends[1] + 1]
        if "," in pattern and all(part in self for part in pattern.split(",")):
            return self.select(pattern.split(","), option)
        exact = [name for name in self if fnmatchcase(name, pattern)]
        loose = [name for name in self if fnmatchcase(name.casefold(), pattern.casefold())]
        return exact or loose or [self.name_of(pattern, option)]

    def _find(self, name: str) -> str | None:
        return name if name in self.columns else self._by_loose_name.get(_loose(name))

    @cached_property
    def _by_loose_name(self) -> dict[str, str]:
        found = {name: _loose(name) for name in self.columns}
        counts = Counter(found.values())
        return {loose: name for name, loose in found.items() if counts[loose] == 1}


def _loose(name: str) -> str:
    return fold(name).replace("_", "").replace(" ", "")


def stack(sheets: Sequence[Sheet]) -> Sheet:
    """One sheet of the columns that all have. Its rows keep the numbers that they had in their files."""
    first = sheets[0]
    if len(sheets) == 1:
        return first
    marks = {sheet.origin.decimal for sheet in sheets} - {None}
    source = " and ".join(dict.fromkeys(sheet.source for sheet in sheets))
    if len(marks) > 1:
        raise RarefitError(f"{source} use different decimal marks. Save them the same way.")
    rows = np.concatenate([sheet.origin.rows for sheet in sheets])
    origin = replace(first.origin, source=source, rows=rows, decimal=next(iter(marks), None))
    columns = {}
    for name in (name for name in first if all(name in sheet for sheet in sheets)):
        cells = pa.array(np.concatenate([sheet[name].strings() for sheet in sheets]), pa.string())
        codes, detects = first[name].missing_codes, first[name].detects_codes
        columns[name] = Column(name, cells, origin, missing_codes=codes, detects_codes=detects)
    return Sheet(columns, origin)


def column_names(cells: Iterable[str], source: str) -> list[str]:
    tidy = (" ".join(unicodedata.normalize("NFC", cell).replace("\ufeff", "").split()) for cell in cells)
    names = [name or f"column_{number}" for number, name in enumerate(tidy, start=1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise RarefitError(f"{source} has more than one column named {quoted(repeated)}. Rename them.")
    return names


def check_shape(source: str, n_rows: int, n_columns: int, most_cells: int = MOST_CELLS) -> None:
    sizes = (
        (n_rows, MOST_ROWS, "rows", "Use a sample of them."),
        (n_columns, MOST_COLUMNS, "columns", "Pass wide numeric data with --embeddings."),
        (n_rows * n_columns, most_cells, "cells", "Remove the rows and columns that are not needed."),
    )
    for size, limit, noun, remedy in sizes:
        if size > limit:
            raise RarefitError(f"{source} has {size:,} {noun}; the limit is {limit:,}. {remedy}")
