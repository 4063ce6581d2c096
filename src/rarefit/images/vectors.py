"""Matrices of vectors, which move to disk when they would crowd the memory, and the embeddings file.

That file is Parquet with the columns `id` and `embedding`, and the provenance in its metadata.
`rarefit embed` adds a column for each of its facts about the images.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import ValidationError

from rarefit.images.matching import Faults, as_text
from rarefit.images.recipes import Provenance
from rarefit.notes import Progress, RarefitError

MEMORY_BUDGET = 512 * 2**20
"""Bytes. A larger matrix lives in a temporary file, which the system pages in and out."""

_BLOCK_VALUES = 2**20
_RECIPE_KEY = b"rarefit"
_FACT = "rarefit_"
_LAYOUT = "It must be Parquet with a column `id` and a column `embedding` of equally long lists of numbers."


def new_matrix(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """Zeros. The temporary file has no name, so not even a killed run leaves it behind."""
    if (size := prod(shape) * np.dtype(dtype).itemsize) <= MEMORY_BUDGET:
        return np.zeros(shape, dtype)
    # Writing to a mapped file on a full disk would kill the process without a message.
    if shutil.disk_usage(folder := tempfile.gettempdir()).free < size:
        raise RarefitError(
            f"The vectors need {size / 1e9:.1f} GB in {folder}, which has less. Set TMPDIR to a larger disk."
        )
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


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


def write_embeddings(
    path: Path, ids: Sequence[str], vectors: np.ndarray, provenance: Provenance, **facts: pd.Series
) -> None:
    more = {_FACT + name: pa.array(values) for name, values in facts.items() if values.notna().any()}
    columns = {"id": pa.string(), "embedding": pa.list_(pa.float32(), vectors.shape[1])}
    columns |= {name: values.type for name, values in more.items()}
    schema = pa.schema(columns, metadata={_RECIPE_KEY: provenance.model_dump_json()})
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
        for block in row_blocks(vectors):
            lists = pa.FixedSizeListArray.from_arrays(vectors[block].ravel(), vectors.shape[1])
            writer.write_table(
                pa.table([ids[block], lists, *(one[block] for one in more.values())], schema=schema)
            )


class EmbeddingsFile:
    """Opening reads the ids and facts; the vectors are streamed when asked for."""

    def __init__(self, path: str | Path) -> None:
        self.path = path
        with self._opened() as file:
            if lacking := [name for name in ("id", "embedding") if name not in file.schema_arrow.names]:
                raise RarefitError(f"{path} has no column `{lacking[0]}`. {_LAYOUT}")
            if not file.metadata.num_rows:
                raise RarefitError(f"{path} has no rows.")
            self.ids = as_text(file.read(["id"])["id"].to_pandas(integer_object_nulls=True))
            self.provenance = self._provenance(file)
            facts = file.read([name for name in file.schema_arrow.names if name.startswith(_FACT)])
            columns = {name.removeprefix(_FACT): facts[name].to_pandas() for name in facts.column_names}
            self.facts = pd.DataFrame(columns, range(len(self.ids)))

    def read(self, positions: np.ndarray, progress: Progress) -> tuple[np.ndarray, Faults]:
        """The vectors at `positions`, and the rows that cannot be used. Those, and MISSING, are zeros."""
        dimension = self.provenance.dimension
        vectors = new_matrix(len(positions), dimension)
        faults: Faults = {}
        order = np.argsort(positions)
        rising = positions[order]
        with self._opened() as file, filling(vectors, order) as places:
            for start, lists in _batches(file, block_rows(dimension)):
                rows = order[slice(*np.searchsorted(rising, [start, start + len(lists)]))]
                values, usable = _as_matrix(lists.take(positions[rows] - start), dimension)
                vectors[places[rows[usable]]] = values
                faults |= dict.fromkeys(
                    rows[~usable].tolist(), f"has a vector that is not {dimension} finite numbers"
                )
                progress("Reading embeddings", start + len(lists), len(self.ids))
        return vectors, faults

    def _dimension(self, file: pq.ParquetFile) -> int:
        """The commonest length among the first lists, so that an odd first row is the one blamed."""
        for _, lists in _batches(file, 100):
            lengths = pc.list_value_length(lists)
            if commonest := pc.mode(lengths.filter(pc.greater(lengths, 0))).to_pylist():
                return commonest[0]["mode"]
        raise RarefitError(f"{self.path} holds only empty vectors. {_LAYOUT}")

    def _provenance(self, file: pq.ParquetFile) -> Provenance:
        stored = (file.schema_arrow.metadata or {}).get(_RECIPE_KEY, '{"dimension": 1, "recipe": null}')
        try:
            stated = Provenance.model_validate_json(stored)
            return stated.model_copy(update={"dimension": self._dimension(file)})
        except ValidationError as error:
            raise RarefitError(
                f"{self.path}: its record of the backbone is damaged, or from a newer rarefit. "
                "Run `rarefit embed` again."
            ) from error

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            # A buffer makes Arrow read page by page, where it would load a row group of gigabytes.
            with (
                pa.OSFile(str(self.path)) as local,
                pq.ParquetFile(local, buffer_size=2**20, pre_buffer=False) as file,
            ):
                yield file
        except FileNotFoundError as error:
            raise RarefitError(f"{self.path} does not exist. Check the path of --embeddings.") from error
        except MemoryError:
            raise
        except (OSError, pa.ArrowException) as error:
            raise RarefitError(f"{self.path} cannot be read ({error}). {_LAYOUT}") from error


def _batches(file: pq.ParquetFile, size: int) -> Iterator[tuple[int, pa.Array]]:
    """Each batch of lists, with the position of its first."""
    start = 0
    for batch in file.iter_batches(size, columns=["embedding"], use_threads=False):
        yield start, batch["embedding"]
        start += len(batch)


def _as_matrix(lists: pa.Array, dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """The usable lists as a matrix, and which they are."""
    usable = pc.list_value_length(lists).fill_null(0).to_numpy() == dimension
    flat = (lists if usable.all() else lists.filter(usable)).flatten().cast(pa.float32(), safe=False)
    values = flat.to_numpy(zero_copy_only=False).reshape(-1, dimension)
    finite = np.isfinite(values).all(axis=1)
    usable[usable] = finite
    return values if finite.all() else values[finite], usable
