"""One column of a sheet, read on demand as text, categories or numbers."""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarefit.sheets.levels import Levels
from rarefit.sheets.numbers import LARGEST, Mark, Numbers, parse_numbers
from rarefit.sheets.spelling import MISSING

Kind = Literal["number", "category"]

_HEAD = 100
_PADDING = " \t\r\n\0\u00a0\u200b\u3000\ufeff"


@dataclass(frozen=True)
class Origin:
    """Where cells came from: `rows` holds each row's number there, as a spreadsheet would show it."""

    source: str
    rows: np.ndarray
    decimal: Mark | None = None
    typed: bool = False  # The source tells text from numbers, so the text "1" is not the number 1.

    def take(self, rows: np.ndarray) -> "Origin":
        return Origin(self.source, self.rows[rows], self.decimal, self.typed)


@dataclass(frozen=True, eq=False)
class Column:
    """`cells` holds text, or the numbers or booleans of a typed source. An empty cell is null."""

    name: str
    cells: pa.Array
    origin: Origin
    categorical: bool = False  # The source says so, and may give the `order` of the categories.
    order: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: np.ndarray) -> "Column":
        return replace(self, cells=self.cells.take(rows), origin=self.origin.take(rows))

    @cached_property
    def head(self) -> "Column":
        """The first filled cells: enough to tell what a column is not, without reading all of it."""
        if len(self) <= _HEAD:
            return self
        return self.take(
            np.flatnonzero(self.cells.is_valid())[:_HEAD] if self.cells.null_count else np.arange(_HEAD)
        )

    def row_of(self, text: str) -> int:
        """The position of the first cell that holds `text`; that of the first empty cell for other text."""
        code = self.text.names.index(text) if text in self.text.names else -1
        return int(np.argmax(self.text.codes == code))

    def place(self, text: str) -> str:
        """The file, row and column of the first cell that holds `text`, to begin a message."""
        return f"{self.origin.source}, row {self.origin.rows[self.row_of(text)]}, column {self.name!r}"

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.cells.type) or pa.types.is_large_string(self.cells.type)

    @cached_property
    def text(self) -> Levels:
        """The cells as written, less the spaces and quotes around them."""
        encoded = self.cells.dictionary_encode()
        written = encoded.dictionary if self.is_text else _as_text(encoded.dictionary)
        levels = Levels(encoded.indices.fill_null(-1).to_numpy(), written.to_numpy(False).tolist())
        return levels.renamed([_tidy(name) or None for name in levels.names])

    @cached_property
    def categories(self) -> Levels:
        """The text, in which `?`, `NA` and their kin are missing too."""
        return self.text.renamed([None if name.lower() in MISSING else name for name in self.text.names])

    @cached_property
    def numbers(self) -> Numbers:
        values = self._plain_numbers()
        if values is None:
            return parse_numbers(self.text, self.origin.decimal)
        return Numbers(values, decimal=self.origin.decimal)

    def strings(self) -> np.ndarray:
        """Each row's text, "" where the cell is empty."""
        return self.text.spread(self.text.names, "", object)

    def as_given(self) -> np.ndarray:
        """For writing back: text stays text, and a typed source's numbers stay numbers."""
        if pa.types.is_integer(self.cells.type) and self.cells.null_count:
            return np.array(self.cells.to_pylist(), object)  # As floats, long ids would lose digits.
        return self.strings() if self.is_text else self.cells.to_numpy(zero_copy_only=False)

    def _plain_numbers(self) -> np.ndarray | None:
        if self.is_text and self.origin.decimal == ",":
            return None
        with suppress(pa.ArrowInvalid):
            self.cells[:_HEAD].cast(pa.float64(), safe=False)  # A cast that fails is slow, so fail early.
            values = self.cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return None if (np.abs(values) > LARGEST).any() else values
        return None


def _as_text(values: pa.Array) -> pa.Array:
    """Whole numbers are written as such: pandas holds ids as floats as soon as one is missing."""
    with suppress(pa.ArrowInvalid):
        values = values.cast(pa.int64()) if pa.types.is_floating(values.type) else values
    text = values.cast(pa.string())
    return pc.ascii_capitalize(text) if pa.types.is_boolean(values.type) else text


def _tidy(cell: str) -> str:
    cell = cell.strip(_PADDING)
    if len(cell) > 1 and cell[0] in "'\"" and cell.find(cell[0], 1) == len(cell) - 1:
        cell = cell[1:-1].strip(_PADDING)
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell).replace("\u00a0", " ")
