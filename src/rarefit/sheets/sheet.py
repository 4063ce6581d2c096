"""A table whose columns are found by the names that people type."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import pandas as pd

from rarefit.notes import Note, RarefitError
from rarefit.sheets.cells import Column, Origin
from rarefit.sheets.spelling import fold, suggestion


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

    def take(self, rows: np.ndarray) -> "Sheet":
        """The rows given by a mask or by positions."""
        if rows.dtype == bool:
            return self if rows.all() else self.take(np.flatnonzero(rows))
        origin = self.origin.take(rows)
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
    def _by_loose_name(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for name in self.columns:
            found[_loose(name)] = None if _loose(name) in found else name
        return found


def _loose(name: str) -> str:
    return fold(name).replace("_", "").replace(" ", "")
