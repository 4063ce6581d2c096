"""Vectors already made, by the content of the file and the recipe. A killed run resumes from here."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from rarefit.images.provenance import Recipe
from rarefit.notes import RarefitError


class Cache:
    """Keys are digests of a file's bytes. No name and no pixel is stored."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._unsaved: list[tuple[bytes, bytes]] = []
        self._saved_at = 0.0
        database.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")

    def digests(self) -> set[bytes]:
        return {digest for (digest,) in self._database.execute("SELECT digest FROM vectors")}

    def get(self, digest: bytes) -> np.ndarray:
        self.save()
        [(vector,)] = self._database.execute("SELECT vector FROM vectors WHERE digest = ?", [digest])
        return np.frombuffer(vector, "<f4")

    def add(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        """Saves about once a second, since waiting for the disk after each batch would starve a GPU."""
        self._unsaved += [(digest, vector.astype("<f4").tobytes()) for digest, vector in vectors.items()]
        if time.monotonic() > self._saved_at + 1:
            self.save()

    def save(self) -> None:
        if self._unsaved:
            with self._database:
                self._database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", self._unsaved)
            self._unsaved, self._saved_at = [], time.monotonic()


@contextmanager
def open_cache(recipe: Recipe) -> Iterator[Cache]:
    """One SQLite file for each recipe, which several runs may share."""
    folder = Path(os.environ.get("RAREFIT_CACHE") or user_cache_path("rarefit"))
    name = hashlib.sha256(json.dumps(recipe.essentials).encode()).hexdigest()[:16]
    path = folder / f"{name}.sqlite"
    remedy = "Delete it if it is damaged, or set RAREFIT_CACHE to a writable folder with free space."
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # The vectors describe patients.
    except OSError as error:
        raise RarefitError(f"The cache {folder} cannot be made: {error.strerror}. {remedy}") from error
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            cache = Cache(database)
            try:
                yield cache
            finally:
                cache.save()
    except sqlite3.Error as error:
        raise RarefitError(f"The cache {path} cannot be used: {error}. {remedy}") from error
