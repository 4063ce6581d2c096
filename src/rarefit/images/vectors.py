"""Matrices of vectors that move to disk when they would crowd the memory."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from rarefit.notes import RarefitError

MEMORY_BUDGET = 512 * 2**20
"""Bytes. A larger matrix lives in a temporary file, which the system pages in and out."""

_BLOCK_VALUES = 2**20


def new_matrix(n_rows: int, dimension: int) -> np.ndarray:
    """Zeros, in float32. The temporary file has no name, so not even a killed run leaves it behind."""
    size = 4 * n_rows * dimension
    if size <= MEMORY_BUDGET:
        return np.zeros((n_rows, dimension), np.float32)
    # Writing to a mapped file on a full disk would kill the process without a message.
    if shutil.disk_usage(folder := tempfile.gettempdir()).free < size:
        raise RarefitError(
            f"The vectors need {size / 1e9:.1f} GB in {folder}, which has less. Set TMPDIR to a larger disk."
        )
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float32, "w+", shape=(n_rows, dimension))


def block_rows(dimension: int) -> int:
    return _BLOCK_VALUES // dimension + 1


def row_blocks(matrix: np.ndarray) -> Iterator[slice]:
    step = block_rows(matrix.shape[1])
    return (slice(start, start + step) for start in range(0, len(matrix), step))


def take_rows(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`rows` is a mask or positions. Consecutive rows give a view."""
    rows = np.arange(len(matrix))[rows]
    if rows.size and (np.diff(rows) == 1).all():
        return matrix[rows[0] : rows[-1] + 1]
    taken = new_matrix(len(rows), matrix.shape[1])
    for block in row_blocks(taken):
        taken[block] = matrix[rows[block]]
    return taken


@contextmanager
def filling(matrix: np.ndarray, arrival: np.ndarray) -> Iterator[np.ndarray]:
    """Where to put each row, given the order of their `arrival`. Afterwards they move to their own places.

    Rows written at random all over a mapped file send each page to disk many times. So each stretch
    of the file is filled from front to back, and then put in order in memory.
    """
    if not isinstance(matrix, np.memmap):
        yield np.arange(len(matrix))
        return
    step = 16 * block_rows(matrix.shape[1])
    places = np.empty_like(arrival)
    places[arrival[np.argsort(arrival // step, kind="stable")]] = np.arange(len(matrix))
    yield places
    for start in range(0, len(matrix), step):
        matrix[start : start + step] = matrix[places[start : start + step]]


def fingerprint(matrix: np.ndarray) -> np.ndarray:
    """One uint64 for each row, equal for equal rows: a random combination of its bits, modulo 2**64."""
    multipliers = np.random.default_rng(0).integers(2**64, size=matrix.shape[1], dtype=np.uint64)
    prints = np.empty(len(matrix), np.uint64)
    for block in row_blocks(matrix):
        prints[block] = np.einsum("ij,j->i", matrix[block].view(np.uint32), multipliers)
    return prints
