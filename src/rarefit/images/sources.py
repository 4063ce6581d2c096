"""A folder of images or an embeddings file, joined to the rows of a sheet."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefit.images.extras import require_extra
from rarefit.images.folders import list_images
from rarefit.images.gaps import Gaps
from rarefit.images.matching import MISSING, as_text, find_id_column, match
from rarefit.images.parquet import EmbeddingsFile
from rarefit.images.provenance import Provenance
from rarefit.images.vectors import fingerprint, take_rows
from rarefit.notes import Note, Progress, RarefitError, silent

if TYPE_CHECKING:
    from rarefit.images.embedder import Embedder


@dataclass(frozen=True)
class Joined:
    """One row of `vectors` for each id; zeros where it is not `found`.

    `summary` tells the user where the vectors came from. It is no note, since it changes with the cache.
    """

    vectors: np.ndarray
    found: np.ndarray
    provenance: Provenance
    notes: list[Note]
    summary: str

    def take(self, rows: np.ndarray) -> np.ndarray:
        return take_rows(self.vectors, rows)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """Equal for identical images, whatever their names and formats."""
        return fingerprint(self.vectors)


class Source(ABC):
    """Named images or vectors. With `skip_bad`, rows without a usable one are reported, not refused."""

    def __init__(self, location: str | Path, names: pa.Array, skip_bad: bool) -> None:
        self.location, self.names, self.skip_bad = str(location), names, skip_bad

    def id_column(self, table: pd.DataFrame, sheet: str) -> str:
        return find_id_column(table, self.names, sheet, self.location)

    def join(self, ids: pd.Series, sheet: str, progress: Progress = silent) -> Joined:
        text = as_text(ids)
        positions = match(text, self.names, sheet, self.location)
        gaps = Gaps(text, positions == MISSING, sheet, self.location, self.skip_bad)
        return self._read(positions, gaps, progress)

    @abstractmethod
    def _read(self, positions: np.ndarray, gaps: Gaps, progress: Progress) -> Joined:
        """The vectors at these positions among the names."""


class _Images(Source):
    def __init__(self, folder: str | Path, embedder: "Embedder", skip_bad: bool) -> None:
        super().__init__(folder, pa.array(list_images(folder)), skip_bad)
        self.root = Path(folder) if Path(folder).is_dir() else Path(folder).parent
        self.embedder = embedder

    def _read(self, positions: np.ndarray, gaps: Gaps, progress: Progress) -> Joined:
        rows = np.flatnonzero(~gaps.missing)
        paths = [self.root / name for name in self.names.take(positions[rows]).to_pylist()]
        vectors, recipe, n_new = self.embedder.embed(dict(zip(rows, paths, strict=True)), gaps, progress)
        provenance = Provenance(dimension=vectors.shape[1], recipe=recipe)
        n_cached = gaps.found.sum() - n_new
        summary = f"Images: {n_new:,} embedded with {recipe.backbone}, {n_cached:,} already in the cache."
        return Joined(vectors, gaps.found, provenance, gaps.notes(), summary)


class _Embeddings(Source):
    def __init__(self, path: str | Path, trained_on: Provenance | None, skip_bad: bool) -> None:
        self.file = EmbeddingsFile(path)
        self.notes = trained_on.admit(self.file.provenance, Path(path).name) if trained_on else []
        super().__init__(path, self.file.ids, skip_bad)

    def _read(self, positions: np.ndarray, gaps: Gaps, progress: Progress) -> Joined:
        vectors, faults = self.file.read(positions, progress)
        gaps.add(faults)
        summary = f"Embeddings: {gaps.found.sum():,} vectors of {vectors.shape[1]:,} numbers, joined by id."
        return Joined(vectors, gaps.found, self.file.provenance, self.notes + gaps.notes(), summary)


def open_source(
    images: str | Path | None = None,
    embeddings: str | Path | None = None,
    backbone: str | Path | None = None,
    trained_on: Provenance | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    scheduler: str | None = None,
) -> Source | None:
    """None for a plain table. `trained_on` is the provenance of the model that the vectors must suit."""
    if images is not None and embeddings is not None:
        raise RarefitError("Give --images or --embeddings, not both.")
    if backbone is not None and images is None:
        raise RarefitError("--backbone says how to embed --images, and there are none. Leave it out.")
    if embeddings is not None:
        return _Embeddings(embeddings, trained_on, skip_bad)
    if trained_on is not None and trained_on.recipe is None:
        raise RarefitError("The model was trained on another program's vectors. Give --embeddings FILE.")
    if trained_on is not None and images is None:
        raise RarefitError("The model was trained on images. Give --images FOLDER or --embeddings FILE.")
    if images is None:
        return None
    require_extra("images")
    from rarefit.images.embedder import Embedder

    recipe = trained_on.recipe if trained_on else None
    return _Images(images, Embedder(str(backbone or ""), recipe, device, scheduler), skip_bad)
