"""DataFrames and Parquet, whose columns already have names and types."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefit.sheets.cells import Column, Origin
from rarefit.sheets.header import column_names
from rarefit.sheets.limits import check_shape
from rarefit.sheets.sheet import Sheet


def read_frame(frame: pd.DataFrame, source: str) -> Sheet:
    """Every row is kept, so that predictions line up with the frame. A named index is a column."""
    check_shape(source, *frame.shape)
    if indexes := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(indexes)
    origin = Origin(source, np.arange(1, len(frame) + 1), typed=True)
    names = column_names([str(name) for name in frame.columns], source)
    columns = {
        name: _column(name, series, origin) for name, (_, series) in zip(names, frame.items(), strict=True)
    }
    return Sheet(columns, origin)


def read_parquet(path: Path) -> Sheet:
    from pyarrow.parquet import ParquetFile  # Slow to import.

    with ParquetFile(path) as file:
        check_shape(path.name, file.metadata.num_rows, file.metadata.num_columns)
        return read_frame(file.read().to_pandas(), path.name)


def _column(name: str, series: pd.Series, origin: Origin) -> Column:
    if not isinstance(series.dtype, pd.CategoricalDtype):
        return Column(name, _cells(series), origin)
    order = tuple(map(str, series.dtype.categories)) if series.dtype.ordered else ()
    return Column(name, _cells(series), origin, categorical=True, order=order)


def _cells(series: pd.Series) -> pa.Array:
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
    return pa.array(series.map(_text, na_action="ignore").astype(object), pa.large_string(), from_pandas=True)


def _text(cell: object) -> str:
    if isinstance(cell, list | tuple | set | np.ndarray):
        cell = [str(item) for item in cell]
    return str(cell).encode(errors="replace").decode()
