"""Shards: lists of row blocks, each worked through by one thread or one Dask task."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from rarefit.notes import RarefitError
from rarefit.solver.backend import all_sparse, is_dask
from rarefit.solver.blocks import Matrices, RowBlock, cut_rows
from rarefit.solver.problems import Targets

_WORK_WORTH_A_THREAD = 10**7
_SECONDS_WORTH_A_THREAD = 6e-5  # for each block


def memory_budget() -> int:
    """Bytes that the solver may spend on a copy of the data, and again on its problems' state."""
    text = os.environ.get("RAREFIT_MEMORY_MB", "400")
    if not text.isdigit() or not int(text):
        raise RarefitError(f"RAREFIT_MEMORY_MB must be a positive whole number, not {text!r}.")
    return int(text) * 2**20


class Threads(ThreadPoolExecutor):
    """As many threads as BLAS had, which is held at one meanwhile so that it does not compete with them."""

    # BLAS's limit holds for the whole process, so the first pool to open sets it and the last restores it.
    _lock, _n_open, count = threading.Lock(), 0, 1
    _blas: Any = None
    _limit: Any = None

    @classmethod
    @contextmanager
    def open(cls) -> Iterator["Threads"]:
        with cls._lock:
            if not cls._n_open:
                cls._blas = cls._blas or ThreadpoolController().select(user_api="blas")
                cls.count = max((library.num_threads for library in cls._blas.lib_controllers), default=1)
                cls._limit = cls._blas.limit(limits=1)
            cls._n_open += 1
        try:
            with cls(cls.count) as pool:
                yield pool
        finally:
            with cls._lock:
                cls._n_open -= 1
                if not cls._n_open:
                    cls._limit.restore_original_limits()

    def each(self, job: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        """job(item) for each item, the first on the calling thread."""
        others = [self.submit(job, item) for item in items[1:]]
        return [job(items[0]), *(future.result() for future in others)]


def make_shards(source: Matrices, targets: Targets, threads: Threads) -> "OnThreads | OnWorkers":
    """Their `map(job, *args)` gives job(blocks, *args) for each shard, always in the same order."""
    if any(map(is_dask, source.parts)):
        return OnWorkers(source, targets)
    size = sum(part.size for part in source.parts) * source.backend.dtype.itemsize
    fits = size <= memory_budget() and not any(isinstance(part, np.memmap) for part in source.parts)
    keep = fits or all_sparse(source.parts) or source.backend.device is not None
    return OnThreads(replace(source, keep=keep), targets, threads)


class OnThreads:
    """Each thread takes whole blocks, which keeps a block in one core's cache."""

    def __init__(self, source: Matrices, targets: Targets, threads: Threads) -> None:
        self._threads = threads
        self._block_seconds: dict[Callable[..., Any], float] = {}
        n_rows = len(targets.cell)
        width = sum(part.size for part in source.parts) // n_rows
        busy = n_rows * (targets.work(width) + 4 * width) >= _WORK_WORTH_A_THREAD
        n_shards = threads.count if busy and source.backend.device is None else 1
        # Rows that are read for every pass are regrouped only within spans that the file cache can hold.
        span = n_rows if source.keep else 1 + memory_budget() // (16 * len(source.shift) + 16)
        rows = cut_rows(source, targets, span, n_shards)
        shares = [rows[k::n_shards] for k in range(min(n_shards, len(rows)))]
        self._shards = threads.each(lambda share: [RowBlock(source, targets, own) for own in share], shares)

    def map(self, job: Callable[..., Any], *args: Any) -> list[Any]:
        # On brief jobs, threads spend their time waiting for the interpreter's lock. The sums are the same.
        started, brief = time.thread_time(), self._block_seconds.get(job, 1) < _SECONDS_WORTH_A_THREAD
        if brief:
            results = [job(blocks, *args) for blocks in self._shards]
        else:
            results = self._threads.each(lambda blocks: job(blocks, *args), self._shards)
        n_blocks = sum(map(len, self._shards if brief else self._shards[:1]))
        self._block_seconds[job] = (time.thread_time() - started) / n_blocks
        return results


class OnWorkers:
    """A shard for each row chunk of a Dask array. Dask rebuilds those of a lost worker."""

    def __init__(self, source: Matrices, targets: Targets) -> None:
        import dask

        parts, shards = source.parts, []
        heights = next(filter(is_dask, parts)).chunks[0]
        edges = np.cumsum([0, *heights])
        chunks = [part.rechunk((heights, -1)).to_delayed()[:, 0] if is_dask(part) else None for part in parts]
        for k in np.flatnonzero(heights):
            rows = slice(edges[k], edges[k + 1])
            pieces = [part[rows] if own is None else own[k] for part, own in zip(parts, chunks, strict=True)]
            build = _Call(_chunk_blocks, (replace(source, parts=[]), targets.take(rows), rows.start))
            shards.append(dask.delayed(build, traverse=False)(pieces))
        self._shards = dask.persist(*shards)

    def map(self, job: Callable[..., Any], *args: Any) -> list[Any]:
        import dask

        shared = dask.delayed(_Call(job, args), traverse=False)
        return list(dask.compute(*(shared(shard) for shard in self._shards)))


class _Call:
    """Hides a job's arguments from Dask, which would otherwise search them for tasks."""

    def __init__(self, job: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.job, self.args = job, args

    def __call__(self, first: list[Any]) -> Any:
        return self.job(first, *self.args)


def _chunk_blocks(pieces: list[Any], source: Matrices, targets: Targets, first_row: int) -> list[RowBlock]:
    source = replace(source, parts=pieces)
    return [RowBlock(source, targets, rows, first_row) for rows in cut_rows(source, targets, 2**31)]
