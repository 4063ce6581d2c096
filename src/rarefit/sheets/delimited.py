"""CSV, TSV and their kin."""

import re
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rarefit.notes import Note, RarefitError
from rarefit.options import Options
from rarefit.sheets.grid import TOP_ROWS, Header, build_sheet, filled_rows, find_header, top_rows
from rarefit.sheets.numbers import is_number
from rarefit.sheets.sheet import Sheet, check_shape
from rarefit.text import counted

DELIMITERS = "\t;,|"
ENCODINGS = ["utf-16", *(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)), "gb18030", "big5"]


def read_delimited(data: bytes, source: str, options: Options) -> Sheet:
    data, notes = _as_utf8(data, source, options.encoding)
    sample = data[: data.find(b"\n", 1 << 14) + 1 or 1 << 22].decode(errors="ignore")
    lines = list(filter(str.strip, re.sub(r'"[^"]*"|\0', "x", sample).splitlines()))[:TOP_ROWS] or [""]
    delimiter = options.delimiter or _delimiter(lines)
    width = 1 + int(np.bincount([line.count(delimiter) for line in lines]).argmax())
    data = data.replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode()) if b'"' in data else data
    cells, widths = _parse(data, delimiter, width, source)
    pa.default_memory_pool().release_unused()  # The parser's threads would keep twice the file's size.
    top = top_rows(cells)
    if not options.no_header and _has_row_names(cells, widths, top):
        top[0], widths[0] = ["", *top[0][:-1]], widths[1]
    header = find_header(top, source, not options.no_header)
    if (footnotes := _footnotes(cells, widths, header, source)).any():
        cells[0] = pc.if_else(footnotes, None, cells[0])
        skipped = f"Skipped {counted(footnotes.sum(), 'line')} without a separator in {source}"
        notes.append(Note("warning", "skipped_rows", source, f"{skipped}, at row {footnotes.argmax() + 1}."))
    return build_sheet(source, header, cells, top, options, csv=delimiter == ",").noting(notes)


def _as_utf8(data: bytes, source: str, encoding: str | None) -> tuple[bytes, list[Note]]:
    notes = []
    if encoding is None:
        with suppress(UnicodeDecodeError):  # Valid UTF-8 is never chance.
            return (data if data.isascii() else data.decode("utf-8-sig").encode()), []
        import chardet

        # Digits and separators would drown the few letters that tell encodings apart.
        lines = b"".join(islice((line for line in BytesIO(data) if not line.isascii()), 5000))
        cells = (cell for cell in dict.fromkeys(re.split(rb"[,;\t\r\n]", lines)) if not cell.isascii())
        encoding = str(chardet.detect(b" ".join(cells), include_encodings=ENCODINGS)["encoding"])
        message = f"{source} was read as {encoding}. If its text looks wrong, give --encoding."
        notes = [] if encoding.lower().startswith("utf") else [Note("note", "encoding", source, message)]
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode(), notes
    except (UnicodeError, LookupError) as error:
        raise RarefitError(f"{source} is not {encoding} text. Give the right --encoding.") from error


def _delimiter(lines: list[str]) -> str:
    """CleverCSV takes longer to import than most files take to read, so it is asked only given a choice."""
    shares = {mark: np.mean([mark in line for line in lines]) for mark in DELIMITERS}
    marks = [mark for mark in shares if shares[mark] == 1] or [m for m in shares if shares[m] > 1 / 3]
    if len(marks) > 1:
        import clevercsv

        dialect = clevercsv.Detector().detect("\n".join(line[:2000] for line in lines), marks)
        return (dialect and dialect.delimiter) or marks[0]
    return marks[0] if marks else " " if all(" " in line.strip() for line in lines) else ","


def _parse(data: bytes, delimiter: str, width: int, source: str) -> tuple[list[pa.Array], np.ndarray]:
    """Every row's cells, in as many columns as the widest row has, and the number of cells in each row."""
    n_lines = (data.count(b"\n") or data.count(b"\r")) + (data[-1:] not in b"\r\n")
    check_shape(source, n_lines - 1, width)
    ragged: list[csv.InvalidRow] = []
    try:
        table = _table(data, delimiter, width)
    except pa.ArrowInvalid:
        table = _table(data, delimiter, width, ragged.append)
    widths = np.full(len(table) + len(ragged), width)
    if len(widths) < n_lines:
        _refuse_stray_quotes(data, delimiter, width, source)
    if ragged:
        rows = [row.number - 1 for row in ragged]
        widths[rows] = [row.actual_columns for row in ragged]
        widest = int(widths.max())
        check_shape(source, len(widths), widest)
        padded = "".join(f"{row.text}{delimiter * (widest - row.actual_columns)}\n" for row in ragged)
        both = [table, _table(padded.encode(), delimiter, widest, ragged.append)]
        order = np.argsort(np.r_[np.delete(np.arange(len(widths)), rows), rows], kind="stable")
        table = pa.concat_tables(both, promote_options="default").take(order)
    columns = table.columns
    del table  # So that each column's chunks are freed as soon as they are joined.
    return [columns.pop(0).combine_chunks() for _ in range(len(columns))], widths


def _table(data: bytes, delimiter: str, width: int, on_ragged: Callable | None = None) -> pa.Table:
    """Rows of another width go to `on_ragged`. Arrow numbers them only when it reads on one thread."""
    names = [str(index) for index in range(width)]
    # A copy, since an Arrow thread that frees Python's bytes while Python exits aborts the process.
    copy = pa.BufferOutputStream()
    copy.write(data or b"\n")
    parsing = csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, newlines_in_values=b'"' in data)
    reading = csv.ReadOptions(column_names=names, block_size=max(1 << 21, width << 14))
    if on_ragged:
        parsing.invalid_row_handler = lambda row: on_ragged(row) or "skip"
        reading.use_threads, reading.block_size = False, len(data) + 1
    types = dict.fromkeys(names, pa.string())
    as_text = csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    return csv.read_csv(copy.getvalue(), reading, parsing, as_text)


def _refuse_stray_quotes(data: bytes, delimiter: str, width: int, source: str) -> None:
    """A cell may span lines, but not if its quotes do not close, or if the lines in it are rows."""
    mark = re.escape(delimiter.encode())
    for cell in re.finditer(rb'(?<![^\r\n%b])"((?:[^"]++|"")*+)(" *(?![^\r\n%b]))?' % (mark, mark), data):
        if n_breaks := cell[1].count(b"\n") or cell[1].count(b"\r"):
            n_separators = len(re.findall(mark + rb"(?![ \r\n])", cell[1])) if delimiter != " " else 0
            if not cell[2] or n_separators >= max(1, n_breaks / 2) * (width - 1) > 0:
                raise RarefitError(
                    f"{source}, row {len(data[: cell.start() + 1].splitlines())}: a quotation mark is "
                    "misplaced or never closed, and would join several rows into one cell. Remove it, or "
                    "export the file again."
                )


def _has_row_names(cells: list[pa.Array], widths: np.ndarray, top: list[list[str]]) -> bool:
    """R's write.table starts each row with a name, and gives that column no heading."""
    if len(widths) < 2 or not 1 < widths[0] == widths[1] - 1 == len(cells) - 1 or not top[1][-1]:
        return False
    names = cells[0][1:].drop_null()
    return len(names.unique()) == len(names) and any(map(is_number, top[1]))


def _footnotes(cells: list[pa.Array], widths: np.ndarray, header: Header, source: str) -> np.ndarray:
    """Which rows are footnotes. Any other lone row of another width has its cells in the wrong columns.

    Many short rows are accepted, since some programs leave off the empty cells at the end of a row.
    """
    heading, start, _ = header
    named = max((index + 1 for index, cell in enumerate(heading) if cell.strip()), default=0) or widths[start]
    width = max(named, widths[start - 1]) if any(heading) else named
    below = np.arange(len(widths)) >= start
    short = filled_rows(cells, below & (widths < named))
    footnotes = short & (widths == 1) & (width > 2)
    short &= ~footnotes
    wrong = filled_rows(cells[width:], below & (widths > width))
    if wrong.any() or (wrong := short & (short.sum() < max(3, len(widths) // 20))).any():
        raise RarefitError(
            f"{source}, row {wrong.argmax() + 1} has {counted(widths[wrong.argmax()], 'cell')}, but there "
            f"are {width} columns. Add or remove a separator there, quote text that holds one, or give "
            "--delimiter."
        )
    return footnotes
