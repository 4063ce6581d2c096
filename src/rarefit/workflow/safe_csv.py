"""CSV files in which text stays text when a spreadsheet opens them."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?$"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write UTF-8, without the index. Missing values are empty; numbers keep every digit."""
    names = _defuse(pa.array(map(str, table.columns), pa.string())).to_pylist()
    columns = [_column(values) for _, values in table.items()]
    # Arrow writes ten times as fast as pandas, but quotes all text or none.
    quoted = any(_needs_quotes(column) for column in columns)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    with path.open("wb") as file:
        pd.DataFrame(columns=names).to_csv(file, index=False, lineterminator="\n")
        pyarrow.csv.write_csv(pa.table(columns, names=names), file, options)


def _column(values: pd.Series) -> pa.Array:
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        return pa.array(values, from_pandas=True)
    return _defuse(pa.array(values.astype("string"), pa.string()))


def _defuse(text: pa.Array) -> pa.Array:
    """Put an apostrophe before what a spreadsheet would run. A signed number is no formula."""
    runs = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)


def _needs_quotes(column: pa.Array) -> bool:
    return column.type == pa.string() and bool(pc.any(pc.match_substring_regex(column, '[",\r\n]')).as_py())
