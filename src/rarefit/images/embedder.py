"""Image files -> vectors: check every file first, then run the backbone on what the cache lacks.

torch is imported only once it is needed, so a run that finds every vector in the cache starts sooner.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter
from platformdirs import user_cache_path
from xxhash import xxh3_128_digest

from rarefit.images.folders import HEADERS, IDENTIFIERS
from rarefit.images.levels import BadImage, Picture, quiet_readers
from rarefit.images.matching import Gaps, pseudonym
from rarefit.images.pixels import as_seen, check_image, read_file, read_picture, squares
from rarefit.images.recipes import PIPELINE, Recipe
from rarefit.images.vectors import new_matrix
from rarefit.images.workers import in_order, network_workers
from rarefit.notes import Progress, RarefitError
from rarefit.options import Options

_THUMBNAIL = (48, 48)
_RECORD_VERSION = 2  # Raised when the thumbnails or facts change, so that the cache serves no old ones.
_NO_FACTS = dict.fromkeys(HEADERS) | {"position": np.nan, "frames": 1}
_NO_FACTS |= dict.fromkeys(["blank", "window_missed", "revised"], False)

_Record = tuple[bytes, bytes, str]
"""What the cache keeps of a file: its vector, its thumbnail and its facts."""


def embed_files(
    paths: dict[int, Path], recipe: Recipe, options: Options, gaps: Gaps, progress: Progress
) -> tuple[np.ndarray, np.ndarray, pd.DataFrame, int]:
    """Each row's vector, thumbnail and facts, and how many the cache lacked. Bad files go to `gaps`."""
    with quiet_readers(), _open_cache(recipe) as cache:
        cached = {digest for (digest,) in cache.execute("SELECT digest FROM images")}
        digests = _survey(paths, cached, gaps, progress)
        new = {digest: paths[row] for row, digest in digests.items() if digest not in cached}
        failed = _fill(cache, new, recipe, options, progress) if new else {}
        gaps.add({row: failed[digest] for row, digest in digests.items() if digest in failed})
        vectors, thumbnails, facts = _gather(cache, digests, gaps.found)
    n_new = sum(digest in new and digest not in failed for digest in digests.values())
    return vectors, thumbnails, facts.assign(path=pd.Series(paths)), n_new


def read_patches(path: Path, recipe: Recipe, device: str) -> tuple[Picture, np.ndarray]:
    """For heat maps: patches (slices, rows, columns, dimension), whose mean is the slice's vector.

    Each is less the pattern that a blurred copy gives its place, which sums to zero over the slice.
    """
    from rarefit.images.network import shared_network

    picture, seen = as_seen(path, recipe)
    network, blur = shared_network(recipe, device), ImageFilter.GaussianBlur(recipe.size / 14)
    patches = np.stack([network.patches(image) for image in seen.values()])
    for own, image in zip(patches, seen.values(), strict=True):
        own -= (blurred := network.patches(image.filter(blur))) - blurred.mean(axis=(0, 1))
    return Picture(picture.slices, _facts(picture, seen)), patches


def _survey(paths: dict[int, Path], cached: set[bytes], gaps: Gaps, progress: Progress) -> dict[int, bytes]:
    """The digests of the sound files, by row."""
    digests, faults, count = {}, {}, min(8, os.cpu_count() or 1)
    with ThreadPoolExecutor(count) as threads:
        outcomes = in_order(threads, count, partial(_inspect, cached), paths.values())
        for done, (row, outcome) in enumerate(zip(paths, outcomes, strict=True), 1):
            if isinstance(outcome, BadImage):
                faults[row] = str(outcome)
            else:
                digests[row] = outcome
            progress("Checking images", done, len(paths))
    gaps.add(faults)
    return digests


def _inspect(cached: set[bytes], path: Path) -> bytes | BadImage:
    try:
        if (digest := xxh3_128_digest(data := read_file(path))) not in cached:
            check_image(data)
        return digest
    except BadImage as fault:
        return fault


def _fill(
    cache: Connection, new: dict[bytes, Path], recipe: Recipe, options: Options, progress: Progress
) -> dict[bytes, str]:
    """Returns the faults. Workers get bytes, so they need no shared disk."""
    failed, unsaved, saved_at = {}, [], time.monotonic()
    with network_workers(options.scheduler) as workers:
        outcomes = in_order(*workers, partial(_embed_batch, recipe, options.device), _batches(new))
        try:
            for done, (digest, outcome) in enumerate(zip(new, chain.from_iterable(outcomes), strict=True), 1):
                if isinstance(outcome, BadImage):
                    failed[digest] = str(outcome)
                else:
                    unsaved.append((digest, *outcome))
                if time.monotonic() > saved_at + 1:  # Waiting for the disk each time would be slow.
                    _save(cache, unsaved)
                    unsaved, saved_at = [], time.monotonic()
                progress("Embedding images", done, len(new))
        finally:
            _save(cache, unsaved)
    return failed


def _batches(new: dict[bytes, Path]) -> Iterator[list[bytes]]:
    """Small files go four at a time, which spares a cluster's scheduler."""
    batch: list[bytes] = []
    for count, (digest, path) in enumerate(new.items(), 1):
        batch.append(_read_again(path, digest))
        if len(batch) == 4 or len(batch[-1]) > 2**22 or count == len(new):
            yield batch
            batch = []


def _read_again(path: Path, digest: bytes) -> bytes:
    with suppress(BadImage):
        if xxh3_128_digest(data := read_file(path)) == digest:
            return data
    raise RarefitError(f"{path} changed during the run. Run it again; the work so far is kept.")


def _embed_batch(recipe: Recipe, device: str, files: list[bytes]) -> list[_Record | BadImage]:
    """One thread takes a file from bytes to vector, so no core waits, and their number changes nothing."""
    import torch

    from rarefit.images.network import shared_network

    torch.set_num_threads(1)
    outcomes: list[_Record | BadImage] = []
    for data in files:
        try:
            seen = squares(picture := read_picture(data, recipe.window), recipe)
        except BadImage as fault:
            outcomes.append(fault)
            continue
        images, facts = list(seen.values()), json.dumps(_facts(picture, seen))
        vector = np.mean([shared_network(recipe, device).vector(image) for image in images], axis=0)
        thumbnail = images[len(images) // 2].convert("L").resize(_THUMBNAIL, Image.Resampling.BOX)
        outcomes.append((vector.astype("<f4").tobytes(), thumbnail.tobytes(), facts))
    return outcomes


def _facts(picture: Picture, seen: dict[int, Image.Image]) -> dict[str, Any]:
    facts = _NO_FACTS | picture.facts
    facts |= {name: pseudonym(str(facts[name])) for name in (*IDENTIFIERS, "site") if facts[name]}
    # Nearly blank: in every slice, 99.6% of the pixels lie within 16 grey levels.
    shares = (np.cumsum(image.convert("L").histogram()) / image.width**2 for image in seen.values())
    return facts | {"blank": all(np.ptp(np.searchsorted(share, [0.002, 0.998])) <= 16 for share in shares)}


@contextmanager
def _open_cache(recipe: Recipe) -> Iterator[Connection]:
    """One SQLite file for each recipe, which several runs may share. Its keys are digests of files' bytes."""
    folder = Path(os.environ.get("RAREFIT_CACHE") or user_cache_path("rarefit"))
    key = json.dumps([PIPELINE, _RECORD_VERSION, recipe.essentials])
    path = folder / f"{xxh3_128_digest(key.encode()).hex()}.sqlite"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It describes patients.
        with closing(sqlite3.connect(path, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS images (digest PRIMARY KEY, vector, thumbnail, facts)")
            yield cache
    except (OSError, sqlite3.Error) as error:
        raise RarefitError(
            f"The cache {path} cannot be used: {error}. Delete it if it is damaged, or set RAREFIT_CACHE "
            "to a writable folder with free space."
        ) from error


def _save(cache: Connection, records: list[Any]) -> None:
    with cache:
        cache.executemany("INSERT OR IGNORE INTO images VALUES (?, ?, ?, ?)", records)


def _gather(
    cache: Connection, digests: dict[int, bytes], found: np.ndarray
) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    [(size,)] = cache.execute("SELECT length(vector) FROM images LIMIT 1")
    vectors, facts = new_matrix(len(found), size // 4), [_NO_FACTS] * len(found)
    thumbnails = new_matrix(len(found), *_THUMBNAIL, dtype=np.uint8)
    for row in np.flatnonzero(found).tolist():
        [(_, vector, thumbnail, text)] = cache.execute("SELECT * FROM images WHERE digest=?", [digests[row]])
        vectors[row], facts[row] = np.frombuffer(vector, "<f4"), json.loads(text)
        thumbnails[row] = np.frombuffer(thumbnail, np.uint8).reshape(_THUMBNAIL)
    return vectors, thumbnails, pd.DataFrame(facts, columns=list(_NO_FACTS))
