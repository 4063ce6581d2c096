"""Excel and OpenDocument workbooks."""

import re
import zipfile
from pathlib import Path

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from rarefit.notes import Note, RarefitError
from rarefit.sheets.grid import build_sheet, columns_of, title_notes
from rarefit.sheets.header import TOP_ROWS, find_header
from rarefit.sheets.limits import MOST_WORKBOOK_CELLS, check_bytes, check_shape, most_unpacked_bytes
from rarefit.sheets.numbers import decimal_mark
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import match, suggestion
from rarefit.text import quoted

_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d?\d?\.\d{3}")
_LAST_CELL = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')


def read_workbook(path: Path, worksheet: str | None, header: bool) -> Sheet:
    _check_size(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            name, notes = _choose(book, worksheet, path.name)
            values = _load(book, name).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise RarefitError(f"{path} cannot be read as a workbook: {error}. Save it again.") from error
    rows = [[_text(value) for value in row] for row in values]
    heading, start = find_header(rows[:TOP_ROWS], path.name, header)
    notes += title_notes(path.name, rows[: start - header])
    cells = columns_of(rows[start:], len(heading))
    decimal = decimal_mark(cell for row in values[start:TOP_ROWS] for cell in row if isinstance(cell, str))
    return build_sheet(path.name, heading, cells, np.arange(start, len(rows)) + 1, decimal, notes)


def _check_size(path: Path) -> None:
    """A worksheet is loaded as a full rectangle, so one stray cell far away can ask for terabytes."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        n_bytes = sum(member.file_size for member in archive.infolist())
        check_bytes(path.name, n_bytes, most_unpacked_bytes(path.stat().st_size))
        for member in archive.namelist():
            if last := _LAST_CELL.search(archive.open(member).read(4096)):
                n_columns = sum((letter - 64) * 26**place for place, letter in enumerate(last[1][::-1]))
                check_shape(path.name, int(last[2]), n_columns, MOST_WORKBOOK_CELLS)


def _choose(book: CalamineWorkbook, worksheet: str | None, source: str) -> tuple[str, list[Note]]:
    """The worksheet asked for, or else the first that is not a mere cover page."""
    names = book.sheet_names
    if worksheet is not None:
        (position,) = match([worksheet], names)
        if position < 0:
            raise RarefitError(
                f"--sheet: {source} has no worksheet {worksheet!r}. {suggestion(worksheet, names)}"
            )
        return names[position], []
    if len(names) == 1:
        return names[0], []
    sizes = {sheet.name: sheet.height * sheet.width for sheet in (_load(book, name) for name in names)}
    chosen = next(name for name, size in sizes.items() if size >= min(max(sizes.values()) / 4, 200))
    others = [name for name, size in sizes.items() if size and name != chosen]
    message = f"Read worksheet {chosen!r} of {source}; --sheet chooses another: {quoted(others)}."
    return chosen, [Note("note", "worksheet", source, message)] if others else []


def _load(book: CalamineWorkbook, name: str) -> CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _text(value: object) -> str:
    """Every number is a float here. The id 12 is not `12.0`, and 1.234 must not pass for thousands."""
    if not isinstance(value, float):
        return str(value)
    text = str(int(value) if value.is_integer() and abs(value) < 1e18 else value)
    return text + "0" if _LIKE_THOUSANDS.fullmatch(text) else text
