"""A folder of images or an embeddings file, joined to the rows of a sheet."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefit.images.folders import survey_folder
from rarefit.images.matching import MISSING, Gaps, as_text, find_id_column, match
from rarefit.images.recipes import REVISED_PIXELS, Provenance, Recipe, find_again, read_recipe
from rarefit.images.vectors import EmbeddingsFile, fingerprint, take_rows
from rarefit.images.workers import require_extra
from rarefit.notes import Note, Progress, RarefitError, silent
from rarefit.options import Options
from rarefit.text import counted

_DOUBTS = {
    "window_missed": "The stored window misses the pixels of {}, so their own range was used. "
    "If that is wrong, give --window.",
    "blank": "{} came out nearly blank. Remove empty images, and give --window if the grey scale is wrong.",
}


@dataclass(frozen=True)
class Joined:
    """One row of `vectors` for each id; zeros where it is not `found`.

    `summary` tells the user where the vectors came from. It is no note, since it changes with the cache.
    From images, each id also has a grey 48 x 48 thumbnail and a row of `facts`: path, frames, and from DICOM
    modality, view, position, and the `pseudonym` of patient, study, series and accession.
    """

    vectors: np.ndarray
    found: np.ndarray
    provenance: Provenance
    notes: list[Note]
    summary: str
    facts: pd.DataFrame | None = None
    thumbnails: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> np.ndarray:
        return take_rows(self.vectors, rows)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """Equal for identical images, whatever their names and formats."""
        return fingerprint(self.vectors)


def copies_in_test(
    fingerprints: np.ndarray, is_train: np.ndarray, is_test: np.ndarray, sheet: str
) -> tuple[np.ndarray, list[Note]]:
    """Mark the training rows whose image is also in the test set."""
    leaked = is_train & np.isin(fingerprints, fingerprints[is_test])
    message = f"{leaked.sum():,} training images are identical to a test image, and left the training set."
    return leaked, [Note("warning", "identical_images", sheet, message)] if leaked.any() else []


class Source(ABC):
    """Named images or vectors. With `skip_bad`, rows without a usable one are reported, not refused.

    `skipped` files are not among the `names`, but a sheet may still ask for them.
    """

    def __init__(self, location: str | Path, names: pa.Array, skipped: list[str], skip_bad: bool) -> None:
        self.location, self.names, self.skip_bad = str(location), names, skip_bad
        self.known = pa.concat_arrays([names, pa.array(skipped, names.type)]) if skipped else names

    def id_column(self, table: pd.DataFrame, sheet: str) -> str:
        return find_id_column(table, self.names, sheet, self.location)

    def join(self, ids: pd.Series, sheet: str, progress: Progress = silent) -> Joined:
        text = as_text(ids)
        positions = match(text, self.known, sheet, self.location)
        gaps = Gaps(text, positions == MISSING, sheet, self.location, self.skip_bad)
        return self._read(positions, gaps, progress)

    @abstractmethod
    def _read(self, positions: np.ndarray, gaps: Gaps, progress: Progress) -> Joined:
        """The vectors at these positions among the known names."""


class _Images(Source):
    def __init__(self, options: Options, trained_on: Recipe | None) -> None:
        names, skipped = survey_folder(folder := Path(str(options.images)))
        super().__init__(folder, pa.array(names), skipped, options.skip_bad_images)
        self.root = folder if folder.is_dir() else folder.parent
        self.options, self.trained_on = options, trained_on

    def _read(self, positions: np.ndarray, gaps: Gaps, progress: Progress) -> Joined:
        from rarefit.images.embedder import embed_files

        options, names = self.options, self.known.to_pylist()
        progress("Finding the backbone", 0, 1)
        recipe = find_again(self.trained_on, options.backbone) if self.trained_on else read_recipe(options)
        progress("Finding the backbone", 1, 1)
        paths = {row: self.root / names[k] for row, k in enumerate(positions.tolist()) if k != MISSING}
        vectors, thumbnails, facts, n_new = embed_files(paths, recipe, options, gaps, progress)
        provenance = Provenance(dimension=vectors.shape[1], recipe=recipe, revised=facts["revised"].any())
        notes = gaps.notes() + pixel_notes(facts, gaps.ids, recipe)
        if skipped := [names[k] for k in np.setdiff1d(range(len(self.names), len(names)), positions)]:
            summary = f"Skipped {counted(len(skipped), 'file')}: reports, segmentations or viewer files."
            notes.append(_with_examples("note", "not_scans", summary, skipped))
        n_cached = gaps.found.sum() - n_new
        summary = f"Images: {n_new:,} embedded with {recipe.backbone}, {n_cached:,} already in the cache."
        return Joined(vectors, gaps.found, provenance, notes, summary, facts, thumbnails)


def pixel_notes(facts: pd.DataFrame, names: Any, recipe: Recipe) -> list[Note]:
    notes = [REVISED_PIXELS] if recipe.is_format_1 and facts["revised"].any() else []
    for check, wording in _DOUBTS.items():
        if doubtful := [names[row] for row in np.flatnonzero(facts[check]).tolist()]:
            summary = wording.format(counted(len(doubtful), "image"))
            notes.append(_with_examples("warning", check, summary, doubtful))
    return notes


def _with_examples(severity: Any, check: str, summary: str, names: list[Any]) -> Note:
    return Note(severity, check, "images", f"{summary} See {', '.join(map(str, names[:3]))}.", summary)


class _Embeddings(Source):
    def __init__(self, path: str | Path, trained_on: Provenance | None, skip_bad: bool) -> None:
        self.file = EmbeddingsFile(path)
        self.notes = trained_on.admit(self.file.provenance, Path(path).name) if trained_on else []
        super().__init__(path, self.file.ids, [], skip_bad)

    def _read(self, positions: np.ndarray, gaps: Gaps, progress: Progress) -> Joined:
        vectors, faults = self.file.read(positions, progress)
        gaps.add(faults)
        summary = f"Embeddings: {gaps.found.sum():,} vectors of {vectors.shape[1]:,} numbers, joined by id."
        return Joined(vectors, gaps.found, self.file.provenance, self.notes + gaps.notes(), summary)


def open_source(options: Options, trained_on: Provenance | None = None) -> Source | None:
    """None for a plain table. `trained_on` is the provenance of the model that the vectors must suit."""
    if options.images is not None and options.embeddings is not None:
        raise RarefitError("Give --images or --embeddings, not both.")
    for name in ("backbone", "layers", "window") if options.images is None else ():
        options.refuse(name, "says how to embed --images, and there are none")
    if options.embeddings is not None:
        return _Embeddings(options.embeddings, trained_on, options.skip_bad_images)
    if trained_on is not None and trained_on.recipe is None:
        raise RarefitError("The model was trained on another program's vectors. Give --embeddings FILE.")
    if trained_on is not None and options.images is None:
        raise RarefitError("The model was trained on images. Give --images FOLDER or --embeddings FILE.")
    if options.images is None:
        return None
    require_extra("images")
    return _Images(options, trained_on.recipe if trained_on else None)
