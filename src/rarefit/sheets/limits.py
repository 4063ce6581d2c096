"""The largest input that is accepted."""

from rarefit.notes import RarefitError

MOST_ROWS = 20_000_000
MOST_COLUMNS = 50_000
MOST_CELLS = 1_000_000_000
MOST_WORKBOOK_CELLS = 100_000_000
MOST_LABELS = 1_000
MOST_BYTES = 2_000_000_000


def check_shape(source: str, n_rows: int, n_columns: int, most_cells: int = MOST_CELLS) -> None:
    sizes = (
        (n_rows, MOST_ROWS, "rows", "Use a sample of them."),
        (n_columns, MOST_COLUMNS, "columns", "Pass wide numeric data with --embeddings."),
        (n_rows * n_columns, most_cells, "cells", "Remove the rows and columns that are not needed."),
    )
    for size, limit, noun, remedy in sizes:
        if size > limit:
            raise RarefitError(f"{source} has {size:,} {noun}; the limit is {limit:,}. {remedy}")


def most_unpacked_bytes(packed_bytes: int) -> int:
    """Real tables expand less than a hundredfold, so a small file that keeps growing is refused early."""
    return min(MOST_BYTES, max(250_000_000, 300 * packed_bytes))


def check_bytes(source: str, n_bytes: int, limit: int = MOST_BYTES) -> None:
    if n_bytes > limit:
        raise RarefitError(
            f"{source} is larger than the limit of {limit / 1e6:,.0f} MB once decompressed. "
            "Remove the columns that are not needed, or save it as Parquet."
        )


def check_label_count(n_labels: int, where: str) -> None:
    if n_labels > MOST_LABELS:
        raise RarefitError(f"{where} gives {n_labels:,} labels; the limit is {MOST_LABELS:,}. Choose fewer.")
