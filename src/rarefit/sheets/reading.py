"""Any supported file, or a DataFrame -> a Sheet."""

import bz2
import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefit.notes import Note, RarefitError
from rarefit.options import Options
from rarefit.sheets.cells import Column, Origin
from rarefit.sheets.delimited import read_delimited
from rarefit.sheets.grid import TOP_ROWS, build_sheet, find_header
from rarefit.sheets.sheet import Sheet, check_shape, column_names
from rarefit.sheets.spelling import find
from rarefit.text import quoted

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Sheet

MOST_BYTES = 2_000_000_000
MOST_WORKBOOK_CELLS = 100_000_000

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
STATISTICS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
_DEFAULTS = Options()
_NOT_TABLES = {".json", ".jsonl", ".xml", ".html", ".arff", ".pdf", ".rds", ".rda", ".rdata", ".pkl", ".sql"}
_FORMAT_OPTIONS = dict.fromkeys(("delimiter", "encoding"), "a text file")
_FORMAT_OPTIONS |= {"sheet": "a workbook", "no_header": "a text file or a workbook"}
_DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
_LAST_CELL = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d?\d?\.\d{3}")


def read_sheet(source: Source, options: Options = _DEFAULTS, wanted: Sequence[str] = ()) -> Sheet:
    """Read a file or a DataFrame. In a workbook, the labels or `wanted` columns tell which sheet is meant."""
    if isinstance(source, Sheet):
        return source
    if isinstance(source, pd.DataFrame):
        sheet = _read_frame(source, "the DataFrame", _only(options, "a DataFrame"))
    elif isinstance(source, str | os.PathLike):
        sheet = _read_file(Path(source).expanduser(), options, wanted or options.labels)
    else:
        raise RarefitError(f"A sheet is a file's path or a pandas DataFrame, not {type(source).__name__}.")
    if not (sheet.n_rows and sheet.columns):
        raise RarefitError(f"{sheet.source} has no rows of data. Check that the export finished.")
    for item in options.missing_code:
        *columns, code = item.split("=", 1)
        names = sheet.select(columns, "--missing-code") or sheet.names
        if code == "none":
            trusted = {name: replace(sheet[name], detects_codes=False) for name in names}
            sheet = replace(sheet, columns=sheet.columns | trusted)
        else:
            sheet = sheet.without({name: [code] for name in names})
    return sheet


def _read_file(path: Path, options: Options, wanted: Sequence[str]) -> Sheet:
    if not path.exists() or path.is_dir():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise RarefitError(f"{path} {cause}. Give the path of a CSV, Excel or Parquet file.")
    suffix = path.suffix.lower()
    try:
        if suffix in WORKBOOKS:
            return _read_workbook(path, _only(options, path.name, "sheet", "no_header"), wanted)
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path, _only(options, path.name))
        if suffix in STATISTICS:
            return _read_statistics(path, _only(options, path.name, "encoding"))
        _check_bytes(path, path.stat().st_size)
        with _OPENERS.get(suffix, partial(open, mode="rb"))(path) as stream:
            data = stream.read(_most_bytes(path) + 1 if suffix in _OPENERS else None)
        _check_bytes(path, len(data))
        utf_16 = options.encoding or data.startswith((b"\xff\xfe", b"\xfe\xff"))
        if suffix in _NOT_TABLES or (re.search(rb"[\1-\10]", data[:1000]) and not utf_16):
            raise RarefitError(
                f"{path} cannot be read as a table: it is a {suffix or 'binary'} file, and not delimited "
                "text. Save it as CSV, Excel, Parquet, Stata, SPSS or SAS, with that format's suffix."
            )
        return read_delimited(
            data, path.name, _only(options, path.name, "delimiter", "encoding", "no_header")
        )
    except MemoryError:  # Arrow's is an ArrowException too, and no fault of the file.
        raise
    except _DAMAGED as error:
        raise RarefitError(f"{path} cannot be read: {error}. Save or copy it again.") from error


def _only(options: Options, source: str, *applying: str) -> Options:
    """Refuse the options of other formats, unless a test sheet may be in one."""
    for name, formats in _FORMAT_OPTIONS.items():
        if name in options.given and name not in applying and getattr(options, name) and not options.test:
            options.refuse(name, f"applies to {formats}, which {source} is not")
    return options


def _open_only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX")]
        if len(members) != 1 or members[0].flag_bits & 1:
            raise RarefitError(f"{path} must hold one file, without a password. Unzip the sheet first.")
        return archive.open(members[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_OPENERS |= {".zst": pa.input_stream, ".zip": _open_only_member}


def _most_bytes(path: Path) -> int:
    """Real tables expand less than a hundredfold, so a small file that keeps growing is refused early."""
    return min(MOST_BYTES, max(250_000_000, 300 * path.stat().st_size))


def _check_bytes(path: Path, n_bytes: int) -> None:
    if n_bytes > _most_bytes(path):
        raise RarefitError(
            f"{path.name} is larger than the limit of {_most_bytes(path) / 1e6:,.0f} MB once decompressed. "
            "Remove the columns that are not needed, or save it as Parquet."
        )


def _read_workbook(path: Path, options: Options, wanted: Sequence[str]) -> Sheet:
    """The worksheet asked for; or the first that is visible, is no cover page and has the wanted columns."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    _check_workbook_size(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [one.name for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible]
            if options.sheet is not None:
                names = find([options.sheet], book.sheet_names, f"--sheet: {path.name} has no worksheet")
            pages = [book.get_sheet_by_name(n, load_merged_cells=False) for n in names or book.sheet_names]
    except CalamineError as error:
        raise RarefitError(f"{path} cannot be read as a workbook: {error}. Save it again.") from error
    enough = min(max(page.height * page.width for page in pages) / 4, 200)
    pages.sort(key=lambda page: page.height * page.width < enough)
    for page in pages if wanted else []:
        with suppress(RarefitError):
            (sheet := _read_worksheet(page, pages, path.name, options)).select(wanted, "")
            return sheet
    return _read_worksheet(pages[0], pages, path.name, options)


def _read_worksheet(page: Any, pages: Sequence[Any], source: str, options: Options) -> Sheet:
    others = [other.name for other in pages if other.height and other is not page]
    message = f"Read worksheet {page.name!r} of {source}; --sheet chooses another: {quoted(others)}."
    values = page.to_python(skip_empty_area=False)
    rows = [[_cell_text(value) for value in row] for row in values]
    header = find_header(rows[:TOP_ROWS], source, not options.no_header)
    cells = [pa.array([cell or None for cell in column], pa.string()) for column in zip(*rows, strict=True)]
    typed = [[value if isinstance(value, str) else "" for value in row] for row in values[:TOP_ROWS]]
    sheet = build_sheet(source, header, cells, typed, options)
    return sheet.noting([Note("note", "worksheet", source, message)] if others else [])


def _check_workbook_size(path: Path) -> None:
    """A worksheet is loaded as a full rectangle, so one stray cell far away can ask for terabytes."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        _check_bytes(path, sum(member.file_size for member in archive.infolist()))
        for member in archive.namelist():
            if last := _LAST_CELL.search(archive.open(member).read(4096)):
                n_columns = sum((letter - 64) * 26**place for place, letter in enumerate(last[1][::-1]))
                check_shape(path.name, int(last[2]), n_columns, MOST_WORKBOOK_CELLS)


def _cell_text(value: object) -> str:
    """Every number here is a float. The id 12 is not `12.0`, and 1.234 must not pass for thousands."""
    if not isinstance(value, float):
        return str(value)
    text = str(int(value) if value.is_integer() and abs(value) < 1e18 else value)
    return text + "0" if _LIKE_THOUSANDS.fullmatch(text) else text


def _read_parquet(path: Path, options: Options) -> Sheet:
    from pyarrow.parquet import ParquetFile  # Slow to import.

    with ParquetFile(path) as file:
        check_shape(path.name, file.metadata.num_rows, file.metadata.num_columns)
        return _read_frame(file.read().to_pandas(), path.name, options)


def _read_statistics(path: Path, options: Options) -> Sheet:
    """Stata, SPSS or SAS. Declared missing values are empty, and labelled numbers are categories."""
    import pyreadstat

    read = getattr(pyreadstat, f"read_{STATISTICS[path.suffix.lower()]}")
    try:
        frame, about = read(path, **{"encoding": options.encoding} if options.encoding else {})
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise RarefitError(f"{path} cannot be read: {error}. Save it again, or give --encoding.") from error
    sheet = _read_frame(frame, path.name, options)
    for name, labels in about.variable_value_labels.items():
        written = {_cell_text(value): text for value, text in labels.items()}
        share = frame[name].dropna().isin(list(labels)).mean()
        order = (written["0"], written["1"]) if written.keys() == {"0", "1"} else ()
        sheet.columns[name] = replace(sheet[name], value_labels=written, categorical=share > 0.9, order=order)
    return sheet


def _read_frame(frame: pd.DataFrame, source: str, options: Options) -> Sheet:
    """Every row is kept, so that predictions line up with the frame. A named index is a column."""
    check_shape(source, *frame.shape)
    if indexes := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(indexes)
    rows = np.arange(1, len(frame) + 1)
    origin = Origin(source, rows, options.decimal, np.inf, typed=True)
    columns = {}
    for name, (_, series) in zip(column_names(map(str, frame.columns), source), frame.items(), strict=True):
        categorical = isinstance(series.dtype, pd.CategoricalDtype)
        order = tuple(map(str, series.dtype.categories)) if categorical and series.dtype.ordered else ()
        columns[name] = Column(name, _frame_cells(series), origin, categorical, order)
    return Sheet(columns, origin)


def _frame_cells(series: pd.Series) -> pa.Array:
    """Numbers, booleans and text as they are; durations in days; dates, lists and mixtures as text."""
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if series.dtype.kind == "m":
        series = series / pd.Timedelta(days=1)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return pa.array(series.to_numpy(), from_pandas=True)
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        cells = pa.table({"cells": pa.array(series, from_pandas=True)})["cells"].combine_chunks()
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        plain = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
        return cells if any(is_plain(cells.type) for is_plain in plain) else cells.cast(pa.large_string())
    texts = series.map(_object_text, na_action="ignore").astype(object)
    return pa.array(texts, pa.large_string(), from_pandas=True)


def _object_text(cell: object) -> str:
    if isinstance(cell, list | tuple | set | np.ndarray):
        cell = [str(item) for item in cell]
    return str(cell).encode(errors="replace").decode()
