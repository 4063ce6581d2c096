"""One column of a sheet, read on demand as text, categories or numbers."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarefit.notes import Note
from rarefit.sheets.numbers import (
    CODES,
    LARGEST,
    Mark,
    Numbers,
    Units,
    are_numbers,
    is_number,
    missing_codes,
    parse_numbers,
)
from rarefit.sheets.spelling import MISSING, NO, YES, Levels, fold, is_decimal, natural_order
from rarefit.text import counted, quoted

Kind = Literal["number", "category"]

_HEAD = 100
_PADDING = " \t\r\n\0\u00a0\u200b\u3000\ufeff"
_UNTIDY = ("||", "| ", " |", "|'", '|"')
# The missing values of Stata, SAS and REDCap. Those of the second kind also abbreviate real answers.
MISSING_CODE = re.compile(r"\.[a-zA-Z_]|NASK|ASKU|NAVU|[PN]INF|-?inf")
_MAYBE_CODE = {"UNK", "NI", "INV", "NAV", "MSK", "NP", "QS", "QI", "TRC", "UNC", "DER", "OTH"}

_CODES_AMONG_WORDS = {f"{code:.15g}" for code in CODES if abs(code) > 9}


@dataclass(frozen=True)
class Origin:
    """Where cells came from: `rows` holds each row's number there, as a spreadsheet would show it."""

    source: str
    rows: np.ndarray
    decimal: Mark | None = None
    witnesses: float = 2  # The number of columns that show the decimal mark; infinite if it was given.
    typed: bool = False  # The source tells text from numbers, so the text "1" is not the number 1.


@dataclass(frozen=True, eq=False)
class Column:
    """`cells` holds text, or the numbers or booleans of a typed source. An empty cell is null."""

    name: str
    cells: pa.Array
    origin: Origin
    categorical: bool = False  # The source says so, and may give the `order` of the categories.
    order: tuple[str, ...] = ()
    value_labels: Mapping[str, str] = field(default_factory=dict)  # The text that stands for a number.
    missing_codes: tuple[str, ...] = ()
    detects_codes: bool = True  # Whether values such as 999 may be taken for missing.
    units: Units = field(default_factory=dict)  # As in training.

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: np.ndarray) -> "Column":
        origin = replace(self.origin, rows=self.origin.rows[rows])
        return replace(self, cells=self.cells.take(rows), origin=origin)

    def without(self, codes: Iterable[str]) -> "Column":
        """The column in which these values are missing too."""
        every = tuple(dict.fromkeys((*self.missing_codes, *codes)))
        return self if every == self.missing_codes else replace(self, missing_codes=every)

    @cached_property
    def sample(self) -> list[str]:
        """The first filled cells of text: enough to tell what a column is not, without reading all of it."""
        first = self.cells[:_HEAD] if self._starts_plainly else self.cells
        cells = first.drop_null()[:_HEAD].to_numpy(False).tolist() if self.is_text else []
        return [cell for cell in map(str.strip, cells) if cell and cell.lower() not in MISSING]

    def row_of(self, text: str) -> int:
        """The position of the first cell that holds `text`; that of the first empty cell for other text."""
        code = self.text.names.index(text) if text in self.text.names else -1
        return int(np.argmax(self.text.codes == code))

    @property
    def where(self) -> str:
        return f"{self.origin.source}, column {self.name!r}"

    def place(self, text: str) -> str:
        """The file, row and column of the first cell that holds `text`, to begin a message."""
        return f"{self.origin.source}, row {self.origin.rows[self.row_of(text)]}, column {self.name!r}"

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.cells.type) or pa.types.is_large_string(self.cells.type)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most of the first distinct cells are numbers."""
        if self._starts_plainly:
            return True
        return are_numbers([_tidy(cell) for cell in list(dict.fromkeys(self.sample))[:24]])

    @cached_property
    def text(self) -> Levels:
        """The cells as written, less the spaces and quotes around them."""
        encoded = self.cells.dictionary_encode()
        written = encoded.dictionary if self.is_text else _as_text(encoded.dictionary)
        levels = Levels(encoded.indices.fill_null(-1).to_numpy(), written.to_numpy(False).tolist())
        joined = f"|{'|'.join(levels.names)}|"  # Most columns need no tidying, and this shows it quickly.
        tidy = joined.isascii() and joined.isprintable() and not any(map(joined.__contains__, _UNTIDY))
        if tidy and not self.value_labels:
            return levels
        return levels.renamed([_tidy(self.value_labels.get(name, name)) or None for name in levels.names])

    @cached_property
    def categories(self) -> Levels:
        """The text, in which `?`, `NA`, their kin and the column's `missing_codes` are missing too."""
        names = self.text.names
        codes = {fold(self.value_labels.get(fold(code), code)) for code in self.missing_codes}
        gaps = {name for name in names if name.lower() in MISSING or (codes and fold(name) in codes)}
        return self.text.renamed([None if name in gaps else name for name in names] if gaps else names)

    @cached_property
    def numbers(self) -> Numbers:
        plain = self._starts_plainly and self.units.get("", 1) == 1
        if (values := self._cast(self.cells) if plain else None) is None:
            numbers = parse_numbers(self.categories, self.origin.decimal, self.origin.witnesses, self.units)
        else:
            numbers = Numbers(values, decimal=self.origin.decimal)
        if not self.missing_codes:
            return numbers
        coded = np.isin(numbers.values, [natural_order(code)[0] for code in self.missing_codes])
        return replace(numbers, values=np.where(coded, np.nan, numbers.values))

    def find_missing_codes(self) -> list[str]:
        """The values that stand for a missing one: `.a`, `NASK`, 999 among words or far from the numbers."""
        if not self.detects_codes:
            return []
        names = set() if self.is_numeric and not self.numbers.words else set(self.categories.names[:1000])
        found = set(filter(MISSING_CODE.fullmatch, names))
        real = (name for name in names - _MAYBE_CODE - found if fold(name) not in YES | NO)
        if names - _MAYBE_CODE and (found or all(map(is_number, real))):
            found |= names & _MAYBE_CODE
        numbers = set(filter(is_decimal, names))
        if len(names - numbers - found) > 1 and numbers and numbers <= _CODES_AMONG_WORDS:
            return sorted(found | numbers)
        numeric = (self.is_numeric or found) and not self.categorical
        return sorted(found) + [f"{code:.15g}" for code in (missing_codes(self.numbers) if numeric else [])]

    def taking_as_missing(self, codes: Sequence[str]) -> tuple["Column", list[Note]]:
        """For codes that were detected, and so draw a warning."""
        if not codes:
            return self, []
        column = self.without(codes)
        n_cells = column.categories.n_missing - self.categories.n_missing
        cells = counted(n_cells, "cell")
        message = f"{self.where}: {quoted(codes)} in {cells} was read as a code for a missing value."
        remedy = "If it is a real value, pass --missing-code none."
        return column, [Note("warning", "missing_codes", self.name, f"{message} {remedy}", gravity=n_cells)]

    def texts_in(self, rows: np.ndarray) -> list[str]:
        """The distinct texts in the rows marked in a mask."""
        return [self.text.names[code] for code in np.unique(self.text.codes[rows]) if code >= 0]

    def strings(self) -> np.ndarray:
        """Each row's text, "" where the cell is empty."""
        return self.text.spread(self.text.names, "", object)

    def as_given(self) -> np.ndarray:
        """For writing back: text stays text, and a typed source's numbers stay numbers."""
        if pa.types.is_integer(self.cells.type) and self.cells.null_count:
            return np.array(self.cells.to_pylist(), object)  # As floats, long ids would lose digits.
        return self.strings() if self.is_text else self.cells.to_numpy(zero_copy_only=False)

    @cached_property
    def _starts_plainly(self) -> bool:
        """A cast that fails is slow, so the first cells are tried first."""
        first = self.cells[:_HEAD]
        return not self.is_text or (first.null_count < len(first) and self._cast(first) is not None)

    def _cast(self, cells: pa.Array) -> np.ndarray | None:
        """The cells' values, if each is a plain number with the file's decimal mark."""
        if self.is_text and self.origin.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        with suppress(pa.ArrowInvalid):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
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
