"""A column as its distinct values, so that text is examined once however many rows repeat it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rarefit.notes import Note
from rarefit.sheets.spelling import meanings
from rarefit.text import quoted

MOST_LEVELS = 1_000


@dataclass(frozen=True)
class Levels:
    """Row i holds `names[codes[i]]`; code -1 is an empty cell."""

    codes: np.ndarray
    names: list[str]

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:]

    @property
    def n_missing(self) -> int:
        return len(self.codes) - int(self.counts.sum())

    def spread(self, values: Any, missing: Any, dtype: Any = None) -> np.ndarray:
        """From one value for each name to one for each row."""
        table = np.empty(len(self.names) + 1, dtype or np.asarray(missing).dtype)
        table[:-1], table[-1] = values, missing
        return table.take(self.codes)

    def renamed(self, names: Sequence[str | None]) -> "Levels":
        """Levels that now share a name merge; those named None become missing."""
        if names == self.names:
            return self
        position: dict[str, int] = {}
        codes = [-1 if name is None else position.setdefault(name, len(position)) for name in names]
        return Levels(self.spread(codes, -1, np.int32), list(position))

    def spellings(self) -> list[list[int]]:
        """The levels that spell each word, the commonest first."""
        words, families = meanings(self.names), defaultdict(list)
        for level in np.argsort(-self.counts, kind="stable").tolist():
            families[words[level]].append(level)
        return list(families.values())

    def merged(self, families: Sequence[Sequence[int]], column: str) -> tuple["Levels", list[Note]]:
        """Give each family of levels its first member's name."""
        names = list(self.names)
        for first, *others in families:
            for level in others:
                names[level] = self.names[first]
        changes = [f"{old} as {new}" for old, new in zip(self.names, names, strict=True) if old != new]
        summary = f"Other spellings of a value in {column!r} were read as that value"
        note = Note("note", "spelling", column, f"{summary}: {quoted(changes)}.", f"{summary}.")
        return self.renamed(names), [note] if changes else []


def common_levels(found: Levels) -> np.ndarray:
    """The levels that keep their name. One rare level alone has nothing to be pooled with."""
    fewest = np.clip(len(found.codes) // 100, 2, 10)
    by_count = np.argsort(-found.counts, kind="stable")
    common = by_count[: min(np.count_nonzero(found.counts >= fewest), MOST_LEVELS)]
    return common if len(by_count) - len(common) > 1 else by_count
