"""Match a sheet's ids with the names of images or vectors. The order of rows never matters."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefit.images.folders import SUFFIX
from rarefit.notes import Note, RarefitError
from rarefit.text import counted, listed

MISSING = -1

Faults = dict[int, str]
"""What is wrong with a row's image, as the end of a sentence that starts with its name."""

_LISTED = 30
_SAMPLED_ROWS = 20_000


def as_text(values: pd.Series) -> pa.Array:
    """Whole numbers without a decimal point, and blanks as nulls."""
    text = values.convert_dtypes().astype("string").str.strip()
    return pa.chunked_array(pa.array(text, pa.string())).combine_chunks()


def pseudonym(identifier: str) -> str:
    """A hash, which keeps an identifier unreadable. Anyone who can guess the identifier can confirm it."""
    identifier = re.sub(r"^0+(?=[1-9]\d{3,}$)", "", identifier)  # Spreadsheets drop a number's leading zeros.
    return hashlib.blake2b(identifier.encode(errors="replace"), digest_size=8).hexdigest()


def note_on_images(
    severity: Literal["note", "warning"], check: str, summary: str, names: Iterable[object]
) -> Note:
    """The report gets only the `summary`, since files may be named after patients."""
    return Note(severity, check, "images", f"{summary}. See {listed(names, 3)}.", f"{summary}.")


def count_found(ids: pa.Array, names: pa.Array) -> int:
    """How many of the names the ids fit, without ambiguity."""
    first, last, _ = _search(ids, names)
    return np.setdiff1d(first[first == last], MISSING).size


def match(ids: pa.Array, names: pa.Array, sheet: str, source: str) -> np.ndarray:
    """The position of each id among `names`, or MISSING. An ambiguous id is an error."""
    first, last, shortened = _search(ids, names)
    if (ambiguous := np.flatnonzero(first != last)).size:
        row = ambiguous[0]
        raise RarefitError(
            f"{sheet}: the id '{ids[row]}' is ambiguous, as it fits both '{names[first[row]]}' and "
            f"'{names[last[row]]}' in {source} ({counted(ambiguous.size, 'ambiguous id')} in all). "
            "Give each image a name of its own, or put its folder and suffix in the id."
        )
    if shortened.any():
        _refuse_shared_names(ids.filter(shortened), first[shortened], names, sheet, source)
    return first


def find_id_column(table: pd.DataFrame, names: pa.Array, sheet: str, source: str) -> str:
    """The one column whose values are among `names`."""
    sample = table.iloc[:: len(table) // _SAMPLED_ROWS + 1]
    texts = {column: as_text(sample[column]) for column in table if could_be_ids(table[column])}
    searched = _search(pa.chunked_array(texts.values(), pa.string()).combine_chunks(), names)[0]
    positions = dict(zip(texts, searched.reshape(len(texts), len(sample)), strict=True))
    counts = {column: np.unique(found[found != MISSING]).size for column, found in positions.items()}
    best = [column for column, count in counts.items() if count > 0.9 * max(counts.values())]
    if not best:
        raise RarefitError(
            f"{sheet}: no column matches the images in {source}. One should hold file names (such as "
            f"'{names[0]}'), folder names, or the accession numbers, study UIDs or patient ids of DICOM "
            "headers, which `rarefit index` lists. If one does, name it with --id."
        )
    if any((positions[column] != positions[best[0]]).any() for column in best):
        raise RarefitError(
            f"{sheet}: the columns {' and '.join(map(repr, best))} each match {source}. Choose one with --id."
        )
    return best[0]


def could_be_ids(values: pd.Series) -> bool:
    """Ages and 0/1 labels would match numbered images by chance, so short numbers must hardly repeat."""
    if not pc.all(pc.utf8_is_digit(first := as_text(values.head(100))), min_count=0).as_py():
        return not pd.api.types.is_float_dtype(values)
    return values.nunique() > 0.9 * values.count() or (pc.min(pc.utf8_length(first)).as_py() or 0) > 4


def _search(ids: pa.Array, names: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first and last name that fit each id in its closest spelling, and whether it lost a folder."""
    first, last = np.full((2, len(ids)), MISSING)
    shortened = np.zeros(len(ids), bool)
    for id_form, name_form, cut in _spellings(ids, names):
        rows = np.flatnonzero(first == MISSING)
        wanted = id_form.take(rows)
        first[rows] = _positions(wanted, name_form)
        hit = first[rows] != MISSING
        if hit.any():
            last[rows[hit]] = len(names) - 1 - _positions(wanted.filter(hit), name_form[::-1])
            shortened[rows[hit]] = cut
        if hit.all():
            break
    return first, last, shortened


def _spellings(ids: pa.Array, names: pa.Array) -> Iterator[tuple[pa.Array, pa.Array, bool]]:
    """Closest first. One path must be the end of the other, so test/a.png never fits train/a.png."""
    yield ids, names, False
    for spell in (_with_slashes, _without_suffix):
        ids, names = spell(ids), spell(names)
        yield ids, names, False
        yield from ((ids, ending, False) for ending in _endings(names))
        yield from ((ending, names, True) for ending in _endings(ids))


def _with_slashes(paths: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.replace_substring(paths, "\\", "/"), r"^\./", "")


def _without_suffix(paths: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(paths, f"(?i){SUFFIX}", "")


def _endings(paths: pa.Array) -> Iterator[pa.Array]:
    """The last k parts of each path, for falling k; null where a path has fewer."""
    depth = pc.max(pc.count_substring(paths, "/")).as_py() or 0
    for folders in reversed(range(depth)):
        yield pc.extract_regex(paths, rf"(?:^|/)(?P<end>(?:[^/]*/){{{folders}}}[^/]*)$").flatten()[0]


def _positions(values: pa.Array, among: pa.Array) -> np.ndarray:
    return pc.index_in(values, among, skip_nulls=True).fill_null(MISSING).to_numpy()


def _refuse_shared_names(ids: pa.Array, found: np.ndarray, names: pa.Array, sheet: str, source: str) -> None:
    """patient1/view.png and patient2/view.png both end in view.png, but are not one image."""
    pairs = pd.DataFrame({"id": ids.to_pandas(), "name": found}).drop_duplicates()
    if (shared := pairs[pairs.duplicated("name", keep=False)].sort_values("name")).size:
        raise RarefitError(
            f"{sheet}: the ids '{shared['id'].iloc[0]}' and '{shared['id'].iloc[1]}' both fit "
            f"'{names[shared['name'].iloc[0]]}' in {source}, which is ambiguous. "
            "Use the folder in which the sheet's paths start."
        )


@dataclass
class Gaps:
    """Rows without a usable image: refused all together, or left out. `source` lacks the `missing` ones."""

    ids: pa.Array
    missing: np.ndarray
    sheet: str
    source: str
    skip_bad: bool
    faults: Faults = field(default_factory=dict)

    @property
    def found(self) -> np.ndarray:
        found = ~self.missing
        found[list(self.faults)] = False
        return found

    def add(self, faults: Faults) -> None:
        """Raise if the run cannot go on."""
        self.faults |= faults
        if not self.found.any():
            raise RarefitError(f"{self._account()}\nCheck the ids and the path.")
        if not (self.skip_bad or self.found.all()):
            remedy = "Repair or add them, or go on without them with --skip-bad-images."
            raise RarefitError(f"{self._account()}\n{remedy}")

    def notes(self) -> list[Note]:
        if self.found.all():
            return []
        summary = f"{(~self.found).sum():,} of {len(self.ids):,} images could not be used, and were left out."
        message = f"{summary} {'. '.join(self._listing())}."
        return [Note("warning", "bad_images", "images", message, summary)]

    def _account(self) -> str:
        count = f"{(~self.found).sum():,} of {len(self.ids):,}"
        return "\n  ".join([f"{self.sheet}: {count} images cannot be used.", *self._listing()])

    def _listing(self) -> list[str]:
        unreadable = (f"{self.ids[row]} {fault}" for row, fault in sorted(self.faults.items()))
        absent = map(self._absence, np.flatnonzero(self.missing)[:_LISTED].tolist())
        n_unreadable, n_missing = len(self.faults), self.missing.sum()
        return _first(unreadable, n_unreadable, "unreadable") + _first(absent, n_missing, "missing")

    def _absence(self, row: int) -> str:
        name = self.ids[row].as_py()
        return f"{name} is not in {self.source}" if name else f"row {row + 1} has no id"


def _first(lines: Iterable[str], count: int, kind: str) -> list[str]:
    rest = [f"{count - _LISTED:,} more are {kind}"] if count > _LISTED else []
    return [*islice(lines, _LISTED), *rest]
