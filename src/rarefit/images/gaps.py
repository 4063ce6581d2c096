"""Rows without a usable image: refused all together, or left out and reported."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa

from rarefit.notes import Note, RarefitError

Faults = dict[int, str]
"""What is wrong with a row's image, as the end of a sentence that starts with its name."""

_LISTED = 30


@dataclass
class Gaps:
    """`missing` marks the ids that `source` lacks."""

    ids: pa.Array
    missing: np.ndarray
    sheet: str
    source: str
    skip_bad: bool
    faults: Faults = field(default_factory=dict)

    @property
    def found(self) -> np.ndarray:
        found = ~self.missing
        found[list(self.faults)] = False
        return found

    def add(self, faults: Faults) -> None:
        """Raise if the run cannot go on."""
        self.faults |= faults
        if not self.found.any():
            raise RarefitError(f"{self._account()}\nCheck the ids and the path.")
        if not (self.skip_bad or self.found.all()):
            remedy = "Repair or add them, or go on without them with --skip-bad-images."
            raise RarefitError(f"{self._account()}\n{remedy}")

    def notes(self) -> list[Note]:
        if self.found.all():
            return []
        summary = f"{(~self.found).sum():,} of {len(self.ids):,} rows had no usable image and were left out."
        message = f"{summary} {'. '.join(self._listing())}."
        return [Note("warning", "bad_images", "images", message, summary)]

    def _account(self) -> str:
        count = f"{(~self.found).sum():,} of {len(self.ids):,}"
        return "\n  ".join([f"{self.sheet}: {count} images cannot be used.", *self._listing()])

    def _listing(self) -> list[str]:
        unreadable = (f"{self.ids[row]} {fault}" for row, fault in sorted(self.faults.items()))
        absent = map(self._absence, np.flatnonzero(self.missing)[:_LISTED].tolist())
        n_unreadable, n_missing = len(self.faults), self.missing.sum()
        return _first(unreadable, n_unreadable, "unreadable") + _first(absent, n_missing, "missing")

    def _absence(self, row: int) -> str:
        name = self.ids[row].as_py()
        return f"{name} is not in {self.source}" if name else f"row {row + 1} has no id"


def _first(lines: Iterable[str], count: int, kind: str) -> list[str]:
    rest = [f"{count - _LISTED:,} more are {kind}"] if count > _LISTED else []
    return [*islice(lines, _LISTED), *rest]
