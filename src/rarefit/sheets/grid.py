"""Rows of text from a CSV file or a workbook -> a Sheet, less the rows that are not cases."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarefit.notes import Note
from rarefit.sheets.cells import Column, Origin
from rarefit.sheets.header import Row, column_names
from rarefit.sheets.numbers import Mark, is_number
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import MISSING
from rarefit.text import counted

_TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|合计|总计", re.IGNORECASE)
_SHORT = 20


def columns_of(rows: Sequence[Row], width: int) -> list[pa.Array]:
    """Rows of `width` cells each -> columns in which an empty cell is null."""
    return [pa.array([row[index] or None for row in rows], pa.string()) for index in range(width)]


def build_sheet(
    source: str,
    heading: Row,
    cells: Sequence[pa.Array],
    rows: np.ndarray,
    decimal: Mark | None,
    notes: Sequence[Note],
) -> Sheet:
    """`cells` holds a column for each cell of `heading`; `rows` numbers their rows in the file."""
    origin = Origin(source, rows, decimal)
    columns = {
        name: Column(name, column, origin)
        for name, written, column in zip(column_names(heading, source), heading, cells, strict=True)
        if written.strip() or pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py()
    }
    sheet = Sheet(columns, origin)
    sheet = sheet.take(~_rows_where(sheet, lambda name, text: pc.equal(text.fill_null(""), "")))
    notes = list(notes)
    for what, find in _NOT_CASES.items():
        if sheet.n_rows > 1 and (found := find(sheet)).any():
            message = (
                f"Skipped {counted(int(found.sum()), 'row')} of {what} in {source}, "
                f"at row {sheet.origin.rows[found][0]}."
            )
            notes.append(Note("note", "skipped_rows", source, message))
            sheet = sheet.take(~found)
    return Sheet(sheet.columns, sheet.origin, tuple(notes))


def title_notes(source: str, above: Sequence[Row]) -> list[Note]:
    n_rows = sum(any(cell.strip() for cell in row) for row in above)
    message = f"Skipped {counted(n_rows, 'row')} of titles above the table in {source}."
    return [Note("note", "skipped_rows", source, message)] if n_rows else []


def _rows_where(sheet: Sheet, test: Callable[[str, pa.Array], pa.Array]) -> np.ndarray:
    """The rows whose every cell passes. Each column is asked only about the rows that are still left."""
    left = np.arange(sheet.n_rows)
    for name, column in sheet.columns.items():
        if not len(left):
            break
        text = pc.utf8_trim_whitespace(column.cells if len(left) == sheet.n_rows else column.cells.take(left))
        left = left[np.asarray(test(name, text).fill_null(False))]
    return np.isin(np.arange(sheet.n_rows), left)


def _repeated_headers(sheet: Sheet) -> np.ndarray:
    return _rows_where(sheet, lambda name, text: pc.equal(text, name))


def _units(sheet: Sheet) -> np.ndarray:
    """A first row without a number, that has words above numbers and shares no cell with the next rows."""
    found = np.zeros(sheet.n_rows, dtype=bool)
    for column in sheet.columns.values():
        first, *under = ((cell or "").strip() for cell in column.cells[:20].to_pylist())
        if first.strip("-") and (is_number(first) or first in under):
            return np.zeros_like(found)
        if first and first.lower() not in MISSING and any(under):
            above_numbers = all(is_number(cell) for cell in under if cell and cell.lower() not in MISSING)
            if not above_numbers and first[0] not in "-([":
                return np.zeros_like(found)
            found[0] |= above_numbers
    return found


def _total(sheet: Sheet) -> np.ndarray:
    """A last row that begins with the word, in a column that holds it nowhere else.

    In a short sheet `Total` may be a level that came up once, so there a cell must hold its column's sum.
    """
    found = np.zeros(sheet.n_rows, dtype=bool)
    first = next((c for c in sheet.values() if (c.cells[-1].as_py() or "").strip()), None)
    word = "" if first is None else first.cells[-1].as_py()
    if first and _TOTAL.fullmatch(word.strip()) and pc.sum(pc.equal(first.cells, word)).as_py() == 1:
        numbers = (column.numbers.values for column in sheet.values())
        found[-1] = sheet.n_rows > _SHORT or any(
            values[-1] > np.fmax.reduce(values[:-1]) and np.isclose(values[-1], np.nansum(values[:-1]))
            for values in numbers
        )
    return found


_NOT_CASES = {"repeated column names": _repeated_headers, "units": _units, "totals": _total}
