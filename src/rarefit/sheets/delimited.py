"""CSV, TSV and their kin."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from rarefit.notes import Note, RarefitError
from rarefit.sheets.grid import build_sheet, columns_of, title_notes
from rarefit.sheets.header import TOP_ROWS, Row, filled, find_header
from rarefit.sheets.limits import check_shape
from rarefit.sheets.numbers import decimal_mark
from rarefit.sheets.sheet import Sheet
from rarefit.text import counted

DELIMITERS = "\t;,|"  # A tie goes to the first: `1,5;2,5` has decimal commas.
# A sheet has too few letters to tell many encodings apart. Chinese or Japanese text always has two high
# bytes in a row; without them, the Western `µg` would pass for one Chinese character.
WESTERN, EAST_ASIAN = ["utf_16", "cp1252"], ["gb18030", "cp932"]
_TWO_HIGH_BYTES = re.compile(rb"[\x81-\xfe]{2}")
_LONGEST_CELL = 100_000_000


def read_delimited(data: bytes, source: str, header: bool) -> Sheet:
    data, notes = _as_utf8(data, source)
    csv.field_size_limit(_LONGEST_CELL)
    tops = {delimiter: list(islice(_rows(data, delimiter), TOP_ROWS)) for delimiter in DELIMITERS}
    delimiter = max(tops, key=lambda candidate: _regularity(tops[candidate]))
    top = tops[delimiter]
    heading, start = find_header(top, source, header)
    check_shape(source, data.count(b"\n") - start, len(heading))
    notes += title_notes(source, top[: start - header])
    cells = _parse_regular(data, delimiter, start, len(heading))
    if cells is None:
        cells, ragged_notes = _parse_ragged(data, delimiter, start, heading, source)
        notes += ragged_notes
    decimal = decimal_mark(cell for row in top[start:] for cell in row[:50]) or (
        "." if delimiter == "," else None
    )
    return build_sheet(source, heading, cells, np.arange(len(cells[0])) + start + 1, decimal, notes)


def _as_utf8(data: bytes, source: str) -> tuple[bytes, list[Note]]:
    with suppress(UnicodeDecodeError):  # Valid UTF-8 is never chance, and the guesser can get it wrong.
        return (data if data.isascii() else data.decode("utf-8-sig").encode()), []
    from charset_normalizer import from_bytes  # Slow to import.

    encodings = WESTERN + EAST_ASIAN if _TWO_HIGH_BYTES.search(data) else WESTERN
    guess = from_bytes(data, cp_isolation=encodings, threshold=1).best()
    if guess is None:
        raise RarefitError(f"{source} is not text in a known encoding. Save it as CSV UTF-8.")
    message = f"{source} was read as {guess.encoding}. If names look wrong, save it as CSV UTF-8."
    notes = [] if guess.encoding.startswith("utf") else [Note("note", "encoding", source, message)]
    return str(guess).encode(), notes


def _rows(data: bytes, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _regularity(top: Sequence[Row]) -> float:
    """The share of rows that have the usual width, where that is more than one cell.

    csv.Sniffer will not do: it splits `1,5;2,5` at the commas, and gives up at a title or a footnote.
    """
    widths = Counter(len(row) for row in top if any(row))
    width, n_rows = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
    return n_rows / widths.total() if width > 1 else 0


def _parse_regular(data: bytes, delimiter: str, start: int, width: int) -> list[pa.Array] | None:
    """The fast way, for a file whose rows all have the header's width and whose quotes all close."""
    names = [str(index) for index in range(width)]
    quotes = data.count(b'"')
    # A copy, since an Arrow thread that frees Python's bytes while Python exits aborts the process.
    copy = pa.BufferOutputStream()
    copy.write(data)
    with suppress(pa.ArrowInvalid):
        table = arrow_csv.read_csv(
            copy.getvalue(),
            arrow_csv.ReadOptions(
                column_names=names, skip_rows_after_names=start, block_size=max(1 << 21, width << 14)
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter, ignore_empty_lines=False, newlines_in_values=quotes > 0
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        return None if quotes % 2 else [column.combine_chunks() for column in table.columns]
    return None


def _parse_ragged(
    data: bytes, delimiter: str, start: int, heading: Row, source: str
) -> tuple[list[pa.Array], list[Note]]:
    """Some programs leave off empty cells at the end of a row, and footnotes have one cell only."""
    rows: list[list[str]] = []
    try:
        rows.extend(islice(_rows(data, delimiter, strict=True), start, None))
    except csv.Error as error:
        raise RarefitError(
            f"{source}, row {start + len(rows) + 1}: a quotation mark is misplaced or never closed. "
            "Correct it, or export the file again."
        ) from error
    width = len(heading)
    footnotes = [i for i, row in enumerate(rows) if len(row) == 1 < width - 1 and filled(row)]
    for index in footnotes:
        rows[index] = []
    _check_widths(rows, heading, start, source)
    cells = columns_of([row + [""] * (width - len(row)) for row in rows], width)
    if not footnotes:
        return cells, []
    message = (
        f"Skipped {counted(len(footnotes), 'line')} without a separator in {source}, "
        f"at row {start + footnotes[0] + 1}."
    )
    return cells, [Note("warning", "skipped_rows", source, message)]


def _check_widths(rows: Sequence[Row], heading: Row, start: int, source: str) -> None:
    """A lone row of another width has lost or gained a separator, so its cells are in the wrong columns."""
    named = max((index + 1 for index, cell in enumerate(heading) if cell.strip()), default=len(heading))
    long = [i for i, row in enumerate(rows) if filled(row[len(heading) :])]
    short = [i for i, row in enumerate(rows) if len(row) < named and filled(row)]
    if wrong := long or (short if len(short) < max(3, len(rows) // 20) else []):
        raise RarefitError(
            f"{source}, row {start + wrong[0] + 1} has {counted(len(rows[wrong[0]]), 'cell')}, but there are "
            f"{len(heading)} columns. Add or remove a separator there, or quote text that holds one."
        )
