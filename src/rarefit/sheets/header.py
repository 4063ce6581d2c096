"""Which of a file's first rows names the columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from rarefit.notes import RarefitError
from rarefit.sheets.numbers import is_number
from rarefit.sheets.spelling import MISSING
from rarefit.text import quoted

Row = Sequence[str]

TOP_ROWS = 60
_EXAMINED_COLUMNS = 40


def find_header(top: Sequence[Row], source: str, header: bool) -> tuple[Row, int]:
    """The cells that name the columns, and the position of the first row of data. Titles are skipped."""
    widest = max(map(_span, top), default=0)
    if not widest:
        raise RarefitError(f"{source} is empty. Check that the export finished.")
    position = next(i for i, row in enumerate(top) if _span(row) >= min(widest, 2))
    if not header:
        return [""] * len(top[position]), position
    position = _last_heading(top, position)
    if _is_data(top[position], top[position + 1 :]):
        raise RarefitError(
            f"{source}, row {position + 1} holds data, not column names: {quoted(top[position], most=4)}. "
            "Pass --no-header, which names the columns column_1, column_2, ..., or add a row of names."
        )
    return top[position], position + 1


def column_names(cells: Row, source: str) -> list[str]:
    tidy = (" ".join(unicodedata.normalize("NFC", cell).replace("\ufeff", "").split()) for cell in cells)
    names = [name or f"column_{number}" for number, name in enumerate(tidy, start=1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise RarefitError(f"{source} has more than one column named {quoted(repeated)}. Rename them.")
    return names


def filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def _span(row: Row) -> int:
    """The filled cells, and the blank one that pandas and R leave above row names."""
    return filled(row) + (len(row) > 1 and not row[0].strip() and bool(row[1].strip()))


def _last_heading(top: Sequence[Row], position: int) -> int:
    """Export details and names of column groups fill fewer cells than the row of names below them."""
    for below in range(position + 1, len(top) - 1):
        if _span(top[below]) > _span(top[position]):
            much_fuller = filled(top[below]) >= 2 * filled(top[position])
            wordy = not any(map(is_number, top[below]))
            if not (much_fuller or wordy) or _is_data(top[below], top[below + 1 :]):
                break
            position = below
        elif filled(top[below]) > 2:
            break
    return position


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether the cells look like those under them. One word above a column of numbers is a name."""
    below = [other for other in below[:20] if other != row] or below
    votes = []
    for index in {*range(0, len(row), max(1, len(row) // _EXAMINED_COLUMNS)), len(row) - 1}:
        cell = row[index].strip(" '")
        under = [text for other in below if len(other) > index and (text := other[index].strip(" '"))]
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
