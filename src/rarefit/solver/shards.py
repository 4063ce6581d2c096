"""Shards: lists of row blocks, each worked through by one thread or one Dask task."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from rarefit.notes import RarefitError
from rarefit.solver.backend import Backend, all_sparse, is_dask
from rarefit.solver.blocks import cut_rows, make_blocks
from rarefit.solver.problems import Targets
from rarefit.solver.source import Source, usable_in_place

_WORK_WORTH_A_THREAD = 10**7
_SECONDS_WORTH_A_THREAD = 6e-5  # for each block


class Shards(Protocol):
    def map(self, job: Callable[..., Any], *args: Any) -> list[Any]:
        """job(blocks, *args) for each shard, always in the same order."""


def memory_budget() -> int:
    """Bytes that the solver may spend on a copy of the data, and again on its problems' state."""
    text = os.environ.get("RAREFIT_MEMORY_MB", "400")
    if not text.isdigit() or not int(text):
        raise RarefitError(f"RAREFIT_MEMORY_MB must be a positive whole number, not {text!r}.")
    return int(text) * 2**20


@contextmanager
def open_shards(parts: list[Any], shift: NDArray, backend: Backend, targets: Targets) -> Iterator[Shards]:
    blas = _blas()
    n_threads = max((library.num_threads for library in blas.lib_controllers), default=1)
    # Threads each take whole blocks, which keeps a block in one core's cache; BLAS must not compete.
    with blas.limit(limits=1 if n_threads > 1 else None), ThreadPoolExecutor(n_threads) as pool:
        if any(map(is_dask, parts)):
            from rarefit.solver.cluster import OnWorkers

            yield OnWorkers(parts, shift, backend, targets)
        else:
            yield _OnThreads(_choose_source(parts, shift, backend, targets), targets, pool, n_threads)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _choose_source(parts: list[Any], shift: NDArray, backend: Backend, targets: Targets) -> Source:
    if not shift.any() and usable_in_place(parts, targets, backend):
        return Source(parts, shift, backend, keep=False, in_place=True)
    size = sum(part.size for part in parts) * backend.dtype.itemsize
    fits = size <= memory_budget() and not any(isinstance(part, np.memmap) for part in parts)
    return Source(parts, shift, backend, keep=fits or all_sparse(parts) or backend.device is not None)


class _OnThreads:
    def __init__(self, source: Source, targets: Targets, pool: ThreadPoolExecutor, n_threads: int) -> None:
        self._pool = pool
        self._block_seconds: dict[Callable[..., Any], float] = {}
        n_rows = len(targets.cell)
        width = sum(part.size for part in source.parts) // n_rows
        busy = n_rows * (targets.work(width) + 4 * width) >= _WORK_WORTH_A_THREAD
        n_shards = n_threads if busy and source.backend.device is None else 1
        # Rows that are read for every pass are regrouped only within spans that the file cache can hold.
        span = n_rows if source.keep else 1 + memory_budget() // (16 * source.width)
        rows = cut_rows(source, targets, span, n_shards)
        shares = [rows[k::n_shards] for k in range(min(n_shards, len(rows)))]
        self._shards = self._each(lambda share: make_blocks(source, targets, share), shares)

    def map(self, job: Callable[..., Any], *args: Any) -> list[Any]:
        # Threads only lose on brief steps, as they wait for the interpreter's lock. The sums are the same.
        started, brief = time.thread_time(), self._block_seconds.get(job, 1) < _SECONDS_WORTH_A_THREAD
        if brief:
            results = [job(blocks, *args) for blocks in self._shards]
        else:
            results = self._each(lambda blocks: job(blocks, *args), self._shards)
        n_blocks = sum(map(len, self._shards if brief else self._shards[:1]))
        self._block_seconds[job] = (time.thread_time() - started) / n_blocks
        return results

    def _each(self, job: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        others = [self._pool.submit(job, item) for item in items[1:]]
        return [job(items[0]), *(future.result() for future in others)]
