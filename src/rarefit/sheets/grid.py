"""The cells of a CSV file or a worksheet -> a Sheet: its header, and only the rows that are cases."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarefit.notes import Note, RarefitError
from rarefit.options import Options
from rarefit.sheets.cells import Column, Origin
from rarefit.sheets.numbers import Mark, decimal_mark, is_number
from rarefit.sheets.sheet import Sheet, column_names
from rarefit.sheets.spelling import MISSING
from rarefit.text import counted, quoted

Row = list[str]

TOP_ROWS = 60
_EXAMINED_COLUMNS = 40
_TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|合计|总计", re.IGNORECASE)


class Header(NamedTuple):
    """The `cells` that name the columns, the position of the first row of data, and the titles above."""

    cells: Row
    start: int
    n_titles: int


def top_rows(cells: Sequence[pa.Array]) -> list[Row]:
    top = pa.concat_arrays([column[:TOP_ROWS] for column in cells]).fill_null("")
    return top.to_numpy(zero_copy_only=False).reshape(len(cells), -1).T.tolist()


def filled_rows(cells: Sequence[pa.Array], among: np.ndarray) -> np.ndarray:
    """Which of the rows marked in `among` have a cell that is not blank."""
    return among & ~_rows_equal_to(cells, [""] * len(cells), among)


def find_header(top: list[Row], source: str, has_header: bool) -> Header:
    widest = max(map(_span, top), default=0)
    if not widest:
        raise RarefitError(f"{source} is empty. Check that the export finished.")
    first = next(i for i, row in enumerate(top) if _span(row) >= min(widest, 2))
    position = _last_heading(top, first) if has_header else first
    n_titles = sum(map(bool, map(_span, top[:position])))
    if not has_header:
        return Header([""] * len(top[0]), position, n_titles)
    names = top[position]
    if _is_data(names, top[position + 1 :]):
        raise RarefitError(
            f"{source}, row {position + 1} holds data, not column names: {quoted(names, most=4)}. "
            "Pass --no-header, which names the columns column_1, column_2, ..., or add a row of names."
        )
    joined = _joined(top[position - 1], names) if position > first else names
    return Header(joined, position + 1, n_titles - (joined != names))


def _span(row: Row) -> int:
    """The filled cells, and the blank one that pandas and R leave above row names."""
    filled = list(map(bool, map(str.strip, row)))
    return sum(filled) + (filled[:2] == [False, True])


def _last_heading(top: list[Row], position: int) -> int:
    """Export details and names of column groups name fewer columns than the row of names below them."""
    for below in range(position + 1, len(top) - 1):
        upper, lower = top[position], top[below]
        # The name of a group stands above each of its columns, or above the first alone.
        grouped = any(cell and upper[i] in ("", upper[i - 1]) for i, cell in enumerate(lower[1:], start=1))
        if _span(lower) > _span(upper) or (_span(lower) > 2 and grouped):
            named = _span(lower) >= 2 * _span(upper) or not any(map(is_number, lower))
            if not named or _is_data(lower, top[below + 1 :]):
                break
            position = below
        elif _span(lower) > 2:
            break
    return position


def _joined(groups: Row, names: Row) -> Row:
    """Under a header of two rows, a name that is blank or repeats takes that of its group."""
    joined, counts, group = [], Counter(names), ""
    for above, name in zip(groups, names, strict=True):
        group = above.strip() or group
        joined.append(f"{group} {name}" if name and counts[name] > 1 else name or above)
    return joined


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether the cells look like those under them. One word above a column of numbers is a name."""
    below = [other for other in below[:20] if other != row] or below
    votes = []
    for index in {*range(0, len(row), max(1, len(row) // _EXAMINED_COLUMNS)), len(row) - 1}:
        cell = row[index].strip(" '")
        under = [text for other in below if (text := other[index].strip(" '"))]
        if not cell.strip("-") or cell.lower() in MISSING:
            continue
        alike = is_number(cell) or _shape(cell) in map(_shape, under)
        if not alike and 2 * sum(map(is_number, under)) > len(under):
            return False
        votes.append(alike if any(map(str.isdigit, cell)) else alike / 2)  # A name may be a value too.
    return 2 * sum(votes) >= len(votes) > 0 and not _counts_columns(row)


def _shape(cell: str) -> str:
    """`P017.png` and `P204.png` have one shape."""
    return re.sub(r"\d+", "0", cell)


def _counts_columns(row: Row) -> bool:
    """Whether the row's numbers rise as no case's would: `0,1,2,3`, or a long list of wavelengths."""
    numbers = [float(cell) for cell in row if re.fullmatch(r"\d+(\.\d+)?", cell)]
    steps = {after - before for before, after in pairwise(numbers)}
    return len(numbers) >= max(3, len(row) - 3) and min(steps) > 0 and (len(steps) == 1 or len(numbers) >= 10)


def build_sheet(
    source: str, header: Header, cells: list[pa.Array], typed: list[Row], options: Options, csv: bool = False
) -> Sheet:
    """`cells` holds every row of the file, and `typed` its first rows, less any stored numbers."""
    mark, witnesses = (options.decimal, np.inf) if options.decimal else _decimal(typed[header.start :], csv)
    rows, cells = np.arange(header.start, len(cells[0])) + 1, [column[header.start :] for column in cells]
    origin, every = Origin(source, rows, mark, witnesses), np.ones(len(rows), bool)
    columns = {
        name: Column(name, column, origin)
        for name, written, column in zip(column_names(header.cells, source), header.cells, cells, strict=True)
        if written.strip() or filled_rows([column], every).any()
    }
    sheet = Sheet(columns, origin).take(filled_rows(cells, every))
    skipped = [f"{counted(header.n_titles, 'row')} of titles above the table"] if header.n_titles else []
    for what, find in (("repeated column names", _repeated_headers), ("units", _units), ("totals", _total)):
        if sheet.n_rows > 1 and (found := find(sheet)).any():
            skipped.append(f"{counted(found.sum(), 'row')} of {what} at row {sheet.origin.rows[found][0]}")
            sheet = sheet.take(~found)
    return sheet.noting(Note("note", "skipped_rows", source, f"Skipped {s} in {source}.") for s in skipped)


def _decimal(rows: list[Row], comma_separated: bool) -> tuple[Mark | None, int]:
    """The file's decimal mark, and the number of columns that show it. Each column has one vote.

    Codes such as `250.01` keep their point in every country, so only separating commas let points outvote.
    """
    columns = zip(*(row[:50] for row in rows), strict=True)
    has_comma = any("," in "".join(row[:50]) for row in rows)
    votes = Counter(decimal_mark(Counter(column)) for column in columns if has_comma or not comma_separated)
    points, commas = votes["."] + comma_separated, votes[","]
    if commas > points:
        return ",", commas
    return "." if points > commas and (comma_separated or not commas) else None, points


def _rows_equal_to(cells: Sequence[pa.Array], texts: Sequence[str], among: np.ndarray) -> np.ndarray:
    """The rows that hold these texts. Each column is asked only about the rows that are still left."""
    left = np.flatnonzero(among)
    for column, text in zip(cells, texts, strict=True):
        if len(left):
            written = pc.utf8_trim_whitespace(column if len(left) == len(among) else column.take(left))
            left = left[np.asarray(pc.equal(written, text).fill_null(not text))]
    return np.bincount(left, minlength=len(among)) > 0


def _repeated_headers(sheet: Sheet) -> np.ndarray:
    return _rows_equal_to([c.cells for c in sheet.values()], sheet.names, np.ones(sheet.n_rows, bool))


def _units(sheet: Sheet) -> np.ndarray:
    """A first row without a number, that has words above numbers and shares no cell with the next rows."""
    found = np.zeros(sheet.n_rows, dtype=bool)
    for column in sheet.values():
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
        found[-1] = sheet.n_rows > 20 or any(
            values[-1] > np.fmax.reduce(values[:-1]) and np.isclose(values[-1], np.nansum(values[:-1]))
            for values in numbers
        )
    return found
