"""The embeddings file: Parquet with the columns `id` and `embedding`, and the recipe in its metadata."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import ValidationError

from rarefit.images.gaps import Faults
from rarefit.images.matching import as_text
from rarefit.images.provenance import Provenance, Recipe
from rarefit.images.vectors import block_rows, filling, new_matrix, row_blocks
from rarefit.notes import Progress, RarefitError

_RECIPE_KEY = b"rarefit"
_LAYOUT = "It must be Parquet with a column `id` and a column `embedding` of equally long lists of numbers."


def write_embeddings(path: Path, ids: Sequence[str], vectors: np.ndarray, provenance: Provenance) -> None:
    columns = {"id": pa.string(), "embedding": pa.list_(pa.float32(), vectors.shape[1])}
    schema = pa.schema(columns, metadata={_RECIPE_KEY: provenance.model_dump_json()})
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
        for block in row_blocks(vectors):
            lists = pa.FixedSizeListArray.from_arrays(vectors[block].ravel(), vectors.shape[1])
            writer.write_table(pa.table([ids[block], lists], schema=schema))


class EmbeddingsFile:
    """Opening reads the ids alone; the vectors are streamed when asked for."""

    def __init__(self, path: str | Path) -> None:
        self.path = path
        with self._opened() as file:
            if lacking := [name for name in ("id", "embedding") if name not in file.schema_arrow.names]:
                raise RarefitError(f"{path} has no column `{lacking[0]}`. {_LAYOUT}")
            if not file.metadata.num_rows:
                raise RarefitError(f"{path} has no rows.")
            self.ids = as_text(file.read(["id"])["id"].to_pandas(integer_object_nulls=True))
            self.provenance = Provenance(dimension=self._dimension(file), recipe=self._recipe(file))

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

    def _recipe(self, file: pq.ParquetFile) -> Recipe | None:
        stored = (file.schema_arrow.metadata or {}).get(_RECIPE_KEY)
        try:
            return None if stored is None else Provenance.model_validate_json(stored).recipe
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
