"""Image files -> vectors: survey every file first, then run the backbone on what the cache lacks."""

import hashlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from rarefit.images.backbones import read_recipe
from rarefit.images.cache import Cache, open_cache
from rarefit.images.gaps import Faults, Gaps
from rarefit.images.levels import BadImage
from rarefit.images.network import native_precision, shared_network
from rarefit.images.pixels import check_image, read_file, read_image, to_square
from rarefit.images.provenance import DEFAULT_BACKBONE, Recipe
from rarefit.images.vectors import new_matrix
from rarefit.images.workers import Workers, cluster_workers, local_workers
from rarefit.notes import Progress, RarefitError

_BATCH = 4  # Larger batches overflow a core's cache, and are slower.

_Outcomes = tuple[dict[bytes, np.ndarray], dict[bytes, str]]
"""A batch's vectors and faults, by the digest of the file."""


@dataclass(frozen=True)
class Embedder:
    """With `trained_on`, vectors are made that way; `backbone` may then name a copy of its backbone."""

    backbone: str | None = None
    trained_on: Recipe | None = None
    device: str = "auto"
    scheduler: str | None = None

    def embed(self, paths: dict[int, Path], gaps: Gaps, progress: Progress) -> tuple[np.ndarray, Recipe, int]:
        """A vector for each row, their recipe, and how many the cache lacked. Bad files go to `gaps`."""
        pool = cluster_workers(self.scheduler) if self.scheduler else local_workers()
        with warnings.catch_warnings(), pool as workers:
            # The readers warn about harmless oddities of a header, once for each file and without its name.
            warnings.filterwarnings("ignore", module="pydicom|PIL")
            progress("Finding the backbone", 0, 1)
            recipe = self._recipe(workers)
            progress("Finding the backbone", 1, 1)
            with open_cache(recipe) as cache:
                cached = cache.digests()
                digests, faults = _survey(paths, cached, progress)
                gaps.add(faults)
                new = {digest: paths[row] for row, digest in digests.items() if digest not in cached}
                failed = _fill(cache, new, partial(_embed_batch, recipe, self.device), workers, progress)
                gaps.add({row: failed[digest] for row, digest in digests.items() if digest in failed})
                return _gather(cache, digests, gaps.found), recipe, len(new) - len(failed)

    def _recipe(self, workers: Workers) -> Recipe:
        if self.trained_on is not None:
            return find_again(self.trained_on, self.backbone)
        precision = workers.executor.submit(native_precision, self.device).result()
        return read_recipe(self.backbone or DEFAULT_BACKBONE, precision)


def find_again(trained_on: Recipe, backbone: str | Path | None) -> Recipe:
    """A model's recipe, checked against the backbone as it is now, or against a copy of it."""
    backbone = str(backbone or trained_on.backbone)
    revision = trained_on.revision if backbone == trained_on.backbone else None
    recipe = read_recipe(backbone, trained_on.precision, revision)
    trained_on.require_same(recipe, f"The backbone {backbone}", "Give --backbone the original, or retrain.")
    return recipe


def _survey(
    paths: dict[int, Path], cached: set[bytes], progress: Progress
) -> tuple[dict[int, bytes], Faults]:
    """The digests of the sound files and the faults of the others, by row."""
    digests, faults = {}, {}
    with local_workers() as workers:
        for row, outcome in zip(paths, workers.map(partial(_inspect, cached), paths.values()), strict=True):
            if isinstance(outcome, BadImage):
                faults[row] = str(outcome)
            else:
                digests[row] = outcome
            progress("Checking images", len(digests) + len(faults), len(paths))
    return digests, faults


def _inspect(cached: set[bytes], path: Path) -> bytes | BadImage:
    try:
        data = read_file(path)
        if (digest := hashlib.sha256(data).digest()) not in cached:
            check_image(data)
        return digest
    except BadImage as fault:
        return fault


def _fill(
    cache: Cache,
    new: dict[bytes, Path],
    job: Callable[[dict[bytes, bytes]], _Outcomes],
    workers: Workers,
    progress: Progress,
) -> dict[bytes, str]:
    """Store each batch as it ends; return the faults. Workers get bytes, so they need no shared disk."""
    digests = list(new)
    groups = (digests[start : start + _BATCH] for start in range(0, len(new), _BATCH))
    batches = ({digest: _read_again(new[digest], digest) for digest in group} for group in groups)
    failed: dict[bytes, str] = {}
    done = 0
    for vectors, faults in workers.map(job, batches):
        cache.add(vectors)
        failed |= faults
        done += len(vectors) + len(faults)
        progress("Embedding images", done, len(new))
    return failed


def _read_again(path: Path, digest: bytes) -> bytes:
    with suppress(BadImage):
        if hashlib.sha256(data := read_file(path)).digest() == digest:
            return data
    raise RarefitError(f"{path} changed during the run. Run it again; the work so far is kept.")


def _embed_batch(recipe: Recipe, device: str, files: dict[bytes, bytes]) -> _Outcomes:
    """One thread takes a batch all the way from bytes to vectors.

    So one decodes while another runs the network, no core waits for another, and a vector does not
    depend on the number of cores.
    """
    torch.set_num_threads(1)
    images, faults = {}, {}
    for digest, data in files.items():
        try:
            images[digest] = to_square(read_image(data), recipe.size)
        except BadImage as fault:
            faults[digest] = str(fault)
    if not images:
        return {}, faults
    vectors = shared_network(recipe, device).vectors(list(images.values()))
    return dict(zip(images, vectors, strict=True)), faults


def _gather(cache: Cache, digests: dict[int, bytes], found: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(found).tolist()
    vectors = new_matrix(len(found), len(cache.get(digests[rows[0]])))
    for row in rows:
        vectors[row] = cache.get(digests[row])
    return vectors
