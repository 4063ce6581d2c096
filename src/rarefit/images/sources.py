"""A folder of images or an embeddings file, joined to the rows of a sheet."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefit.images.folders import HEADERS, IDENTIFIERS, read_headers, survey_folder
from rarefit.images.likeness import Familiar, find_copies, perceptual_hashes
from rarefit.images.matching import (
    MISSING,
    Gaps,
    as_text,
    could_be_ids,
    count_found,
    find_id_column,
    match,
    note_on_images,
    pseudonym,
)
from rarefit.images.recipes import MAX_SLICES, REVISED_PIXELS, Provenance, Recipe, find_again, read_recipe
from rarefit.images.vectors import EmbeddingsFile, fingerprint, take_rows
from rarefit.images.workers import require_extra
from rarefit.notes import Note, Progress, RarefitError, silent
from rarefit.options import Options
from rarefit.text import counted

_DOUBTS = {
    "window_missed": "The stored window misses the pixels of {}, so their own range was used. "
    "If that is wrong, give --window",
    "blank": "{} came out nearly blank. Remove empty images, and give --window if the grey scale is wrong",
}


@dataclass(frozen=True)
class Joined:
    """The images of some ids, in the ids' order: a row of `vectors` and of `facts` for each that is `found`.

    `facts` holds `row` (the id's position), `name`, `place` (the path that may hold a patient) and `HEADERS`,
    whose identifiers are a `pseudonym`, and a perceptual `hash`. Image files add `path` and grey thumbnails.
    `summary` tells the user where the vectors came from. It is no note, since it changes with the cache.
    """

    vectors: np.ndarray
    found: np.ndarray
    provenance: Provenance
    notes: list[Note]
    summary: str
    facts: pd.DataFrame
    thumbnails: np.ndarray | None = None
    joined_by: str = "file"

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of usable images of each id."""
        return np.bincount(self.facts["row"], self.found).astype(int)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The mean vector of each id that is marked."""
        vectors = take_rows(self.vectors, self.found & rows[self.facts["row"]])
        if len(counts := self.counts[rows]) == len(vectors):
            return vectors
        return np.add.reduceat(vectors, counts.cumsum() - counts) / counts[:, None].astype(np.float32)

    def table(self, familiar: Familiar | None) -> pd.DataFrame:
        """The facts of the images that are found, and their `distance` from those of a training set."""
        return self.facts.assign(distance=familiar.distance(self.vectors) if familiar else np.nan)[self.found]

    def copies(self) -> np.ndarray:
        """For each image that is found, a number that its copies share."""
        vectors, recipe = take_rows(self.vectors, self.found), self.provenance.recipe
        if self.thumbnails is not None:
            return find_copies(vectors, self.thumbnails[self.found])
        if recipe is None or recipe.is_format_1:
            return find_copies(vectors, None)
        stored = self.facts["copy"][self.found]  # `embed` has compared the pixels.
        return pd.factorize(np.where(stored.isna(), fingerprint(vectors).astype(str), stored))[0]


class VectorSource(ABC):
    """Named images or vectors. With `skip_bad`, rows without a usable one are reported, not refused.

    An id names a file; or all files below a folder, or with a DICOM identifier; or lists such ids in lines.
    `skipped` files are not among the `names`, but a sheet may still ask for them.
    """

    def __init__(self, location: str | Path, names: pa.Array, skipped: list[str], skip_bad: bool) -> None:
        self.location, self.names, self.skip_bad = str(location), names, skip_bad
        self.known = pa.concat_arrays([names, pa.array(skipped, names.type)]) if skipped else names

    def id_column(self, table: pd.DataFrame, sheet: str) -> str:
        cells = [as_text(values) for _, values in table.items() if could_be_ids(values)]
        kind = self._kinds(pa.chunked_array(cells, pa.string()).combine_chunks(), len(table))[0]
        if kind in IDENTIFIERS:
            table = table.apply(lambda values: _spelled(as_text(values), kind).to_pandas())
        return find_id_column(table, as_text(self._keys(kind).drop_duplicates()), sheet, self.location)

    def join(self, ids: pd.Series, sheet: str, progress: Progress = silent) -> Joined:
        images, joined_by = self.locate(ids, sheet)
        positions = images.pop("at").to_numpy()
        gaps = Gaps(as_text(images["name"]), positions == MISSING, sheet, self.location, self.skip_bad)
        joined = self._read(positions, gaps, progress)
        joined = replace(joined, facts=pd.concat([joined.facts, images], axis=1), joined_by=joined_by)
        if joined_by == "file":
            return joined
        kind = "folder" if joined_by == "folder" else f"DICOM {joined_by}"
        rows = counted(int(np.count_nonzero(joined.counts)), "row")
        n_unused = len(np.setdiff1d(range(len(self.names)), positions))
        unused = f"; left {counted(n_unused, 'other image')} unused" if n_unused else ""
        return replace(joined, summary=f"{joined.summary} They were matched to {rows} by {kind}{unused}.")

    def locate(self, ids: pd.Series, sheet: str) -> tuple[pd.DataFrame, str]:
        """Each image's `row`, `name`, `place` and position `at`; and what kind of thing most ids name."""
        lists = pc.split_pattern(as_text(ids).fill_null(""), "\n")
        text, rows = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
        images = pd.DataFrame({"row": rows, "name": text.to_pandas(), "place": None, "at": MISSING})
        exact = pc.all(pc.is_in(text, self.known)).as_py()
        kinds = ["file"] if exact else self._kinds(text, len(text.unique()))
        for kind in (kind for kind in kinds if (images["at"] == MISSING).any()):
            wanted, keys = images[images["at"] == MISSING], self._keys(kind)
            distinct = self.known if kind == "file" else as_text(keys.drop_duplicates())
            if kind == "file" != kinds[0]:  # Case 12, if it is missing, is not slice 12 of another case.
                depth = int(images["place"].dropna().str.count("/").max())
                distinct = pc.if_else(pc.greater(pc.count_substring(distinct, "/"), depth), None, distinct)
            found = match(_spelled(as_text(wanted["name"]), kind), distinct, sheet, self.location)
            wanted, found = wanted[found != MISSING], found[found != MISSING]
            place = distinct.take(found).to_pandas().set_axis(wanted.index)
            if kind == "file":  # The sheet may hold more of the path than the folder does.
                longer = wanted["name"].str.count(r"[/\\]") > place.str.count("/")
                named = wanted.assign(at=found, place=place.mask(longer, wanted["name"]))
            else:
                members = pd.Series(keys.index, keys, name="at")
                named = wanted.drop(columns="at").assign(place=place).join(members, on="place")
                named["name"] = self.names.take(named["at"].to_numpy()).to_pandas().array
                named["place"] = named["place" if kind == "folder" else "name"]
            images = pd.concat([images.drop(wanted.index), named]).sort_index(kind="stable")
        return self._bounded(images.reset_index(drop=True)), kinds[0]

    def _kinds(self, ids: pa.Array, n_rows: int) -> list[str]:
        """What the ids may name, likeliest first. Headers are read only if few ids are paths."""
        counts: dict[str, int] = {}
        for kind in "folder", "file", *IDENTIFIERS:  # Folders win a tie: slices are often numbered alike.
            if kind not in IDENTIFIERS or max(counts["file"], counts["folder"]) <= n_rows / 2:
                keys = as_text(self._keys(kind).drop_duplicates())
                counts[kind] = len(keys) and count_found(_spelled(ids, kind), keys)
        kinds = sorted((kind for kind in counts if counts[kind] or kind == "file"), key=lambda k: -counts[k])
        # Only files and folders mix. An accession number that the export lacks may be another patient's id.
        return kinds[:1] if kinds[0] in IDENTIFIERS else [kind for kind in kinds if kind not in IDENTIFIERS]

    def _keys(self, kind: str) -> pd.Series:
        """By the position of an image, each folder above it, or an identifier in its header."""
        if kind in IDENTIFIERS:
            return self.headers[kind].dropna().astype("str")
        levels = [self.names.to_pandas()]
        while len(levels[-1]) and kind == "folder":
            levels.append(levels[-1][levels[-1].str.contains("/")].str.replace("/[^/]*$", "", regex=True))
        return pd.concat(levels[1:] or levels).replace("", None).dropna().sort_index()

    def _bounded(self, images: pd.DataFrame) -> pd.DataFrame:
        """Of a long series, evenly spaced slices: by their position in the body, or else by their numbers."""
        sizes = images.groupby("row")["at"].transform("size")
        if (long := images[(sizes > MAX_SLICES) & (images["at"] != MISSING)]).empty:
            return images
        numbers = long["name"].str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True)
        long = long.join(self.headers[["series", "position"]], on="at").assign(numbers=numbers)
        cases = long.sort_values(["series", "position", "numbers"]).groupby("row")["at"]
        steps = (cases.cumcount() + 0.5) * MAX_SLICES // cases.transform("size")
        passed_over = (steps + MAX_SLICES * long["row"][steps.index]).duplicated()
        return images.drop(steps.index[passed_over]).reset_index(drop=True)

    @property
    @abstractmethod
    def headers(self) -> pd.DataFrame:
        """The `HEADERS` of each of the `names`, as in `Joined.facts`."""

    @abstractmethod
    def _read(self, positions: np.ndarray, gaps: Gaps, progress: Progress) -> Joined:
        """The vectors at these positions among the known names."""


def _spelled(ids: pa.Array, kind: str) -> pa.Array:
    if kind in IDENTIFIERS:
        return pa.array([one and pseudonym(one) for one in ids.to_pylist()], pa.string())
    return pc.utf8_rtrim(ids, "/\\") if kind == "folder" else ids


class _Images(VectorSource):
    def __init__(self, options: Options, trained_on: Recipe | None) -> None:
        names, skipped = survey_folder(folder := Path(str(options.images)))
        super().__init__(folder, pa.array(names), skipped, options.skip_bad_images)
        self.root = folder if folder.is_dir() else folder.parent
        self.options, self.trained_on = options, trained_on

    @cached_property
    def headers(self) -> pd.DataFrame:
        headers = read_headers(self.root, self.names.to_pylist())
        return headers.assign(**headers[list(IDENTIFIERS)].map(pseudonym, na_action="ignore"))

    def _read(self, positions: np.ndarray, gaps: Gaps, progress: Progress) -> Joined:
        from rarefit.images.embedder import embed_files

        options, names = self.options, self.known.to_pylist()
        progress("Finding the backbone", 0, 1)
        recipe = find_again(self.trained_on, options.backbone) if self.trained_on else read_recipe(options)
        progress("Finding the backbone", 1, 1)
        paths = {row: self.root / names[k] for row, k in enumerate(positions.tolist()) if k != MISSING}
        vectors, thumbnails, facts, n_new = embed_files(paths, recipe, options, gaps, progress)
        facts["hash"] = pd.Series(perceptual_hashes(thumbnails), dtype="str").mask(facts["blank"])
        provenance = Provenance(dimension=vectors.shape[1], recipe=recipe, revised=facts["revised"].any())
        notes = gaps.notes() + pixel_notes(facts, gaps.ids, recipe)
        if skipped := [names[k] for k in np.setdiff1d(range(len(self.names), len(names)), positions)]:
            summary = f"Skipped {counted(len(skipped), 'file')}: reports, scouts, masks or viewer files"
            notes.append(note_on_images("note", "not_scans", summary, skipped))
        n_cached = gaps.found.sum() - n_new
        summary = f"Images: {n_new:,} embedded with {recipe.backbone}, {n_cached:,} already in the cache."
        return Joined(vectors, gaps.found, provenance, notes, summary, facts, thumbnails)


def pixel_notes(facts: pd.DataFrame, names: Any, recipe: Recipe) -> list[Note]:
    notes = [REVISED_PIXELS] if recipe.is_format_1 and facts["revised"].any() else []
    for check, wording in _DOUBTS.items():
        if doubtful := [names[row] for row in np.flatnonzero(facts[check]).tolist()]:
            summary = wording.format(counted(len(doubtful), "image"))
            notes.append(note_on_images("warning", check, summary, doubtful))
    return notes


class _Embeddings(VectorSource):
    def __init__(self, path: str | Path, trained_on: Provenance | None, skip_bad: bool) -> None:
        self.file = EmbeddingsFile(path)
        self.notes = trained_on.admit(self.file.provenance, Path(path).name) if trained_on else []
        super().__init__(path, self.file.ids, [], skip_bad)

    @cached_property
    def headers(self) -> pd.DataFrame:
        return self.file.facts.reindex(columns=[*HEADERS, "hash", "blank", "copy"])

    def _read(self, positions: np.ndarray, gaps: Gaps, progress: Progress) -> Joined:
        vectors, faults = self.file.read(positions, progress)
        gaps.add(faults)
        summary = f"Embeddings: {gaps.found.sum():,} vectors of {vectors.shape[1]:,} numbers, joined by id."
        facts = self.headers.iloc[positions].reset_index(drop=True)
        return Joined(vectors, gaps.found, self.file.provenance, self.notes + gaps.notes(), summary, facts)


def open_source(options: Options, trained_on: Provenance | None = None) -> VectorSource | None:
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
        options.refuse("skip_bad_images", "applies to --images or --embeddings, and there are none")
        return None
    require_extra("images")
    return _Images(options, trained_on.recipe if trained_on else None)
