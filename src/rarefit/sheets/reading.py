"""Any supported file, or a DataFrame -> a Sheet."""

import bz2
import csv
import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeAlias

import pandas as pd
import pyarrow as pa

from rarefit.notes import RarefitError
from rarefit.sheets.delimited import read_delimited
from rarefit.sheets.frames import read_frame, read_parquet
from rarefit.sheets.limits import check_bytes, most_unpacked_bytes
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.workbooks import read_workbook

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Sheet

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET = {".parquet", ".pq"}
_DAMAGED = (OSError, EOFError, csv.Error, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def read_sheet(source: Source, worksheet: str | None = None, header: bool = True) -> Sheet:
    """Read CSV or TSV (also compressed), a workbook, Parquet or a DataFrame."""
    if isinstance(source, Sheet):
        return source
    if isinstance(source, pd.DataFrame):
        sheet = read_frame(source, "the DataFrame")
    elif isinstance(source, str | os.PathLike):
        sheet = _read_file(Path(source).expanduser(), worksheet, header)
    else:
        raise RarefitError(f"A sheet is a file's path or a pandas DataFrame, not {type(source).__name__}.")
    if not (sheet.n_rows and sheet.columns):
        raise RarefitError(f"{sheet.source} has no rows of data. Check that the export finished.")
    return sheet


def _read_file(path: Path, worksheet: str | None, header: bool) -> Sheet:
    if not path.exists() or path.is_dir():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise RarefitError(f"{path} {cause}. Give the path of a CSV, Excel or Parquet file.")
    try:
        if path.suffix.lower() in WORKBOOKS:
            return read_workbook(path, worksheet, header)
        if path.suffix.lower() in PARQUET:
            return read_parquet(path)
        return read_delimited(_unpack(path), path.name, header)
    except _DAMAGED as error:
        raise RarefitError(f"{path} cannot be read: {error}. Save or copy it again.") from error


def _unpack(path: Path) -> bytes:
    opener = _OPENERS.get(path.suffix.lower())
    if opener is None:
        check_bytes(path.name, path.stat().st_size)
        return path.read_bytes()
    limit = most_unpacked_bytes(path.stat().st_size)
    with opener(path) as stream:
        data = stream.read(limit + 1)
    check_bytes(path.name, len(data), limit)
    return data


def _open_only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX")]
        if len(members) != 1 or members[0].flag_bits & 1:
            raise RarefitError(f"{path} must hold one file, without a password. Unzip the sheet first.")
        return archive.open(members[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": pa.input_stream,
    ".zip": _open_only_member,
}
