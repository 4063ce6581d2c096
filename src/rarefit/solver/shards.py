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

from rarefit.errors import RarefitError
from rarefit.solver.backend import Backend, all_sparse, is_dask
from rarefit.solver.blocks import Block, Source, cut_rows, make_blocks, usable_in_place
from rarefit.solver.problems import Outcomes

_WORK_WORTH_A_THREAD = 10**7
_SECONDS_WORTH_A_THREAD = 1.2e-4  # for each block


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
def open_shards(parts: list[Any], shift: NDArray, backend: Backend, outcomes: Outcomes) -> Iterator[Shards]:
    blas = _blas()
    n_threads = max((library.num_threads for library in blas.lib_controllers), default=1)
    # Threads each take whole blocks, which keeps a block in one core's cache; BLAS must not compete.
    with blas.limit(limits=1 if n_threads > 1 else None), ThreadPoolExecutor(n_threads) as pool:
        kind = _OnWorkers if any(map(is_dask, parts)) else _OnThreads
        yield kind(parts, shift, backend, outcomes, pool, n_threads)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _OnThreads:
    def __init__(
        self,
        parts: list[Any],
        shift: NDArray,
        backend: Backend,
        outcomes: Outcomes,
        pool: ThreadPoolExecutor,
        n_threads: int,
    ) -> None:
        n_rows = len(outcomes.cell)
        width = sum(part.size for part in parts) // n_rows
        busy = n_rows * (outcomes.work(width) + 4 * width) >= _WORK_WORTH_A_THREAD
        self._pool, self._n_threads = pool, n_threads if busy and backend.device is None else 1
        self._block_seconds: dict[Callable[..., Any], float] = {}
        self._shards = self._build(parts, shift, backend, outcomes)

    def _build(self, parts: list[Any], shift: NDArray, backend: Backend, outcomes: Outcomes) -> list[Any]:
        n_rows, size = len(outcomes.cell), sum(part.size for part in parts) * backend.dtype.itemsize
        fits = size <= memory_budget() and not any(isinstance(part, np.memmap) for part in parts)
        in_place = not shift.any() and usable_in_place(parts, outcomes, backend)
        keep = (fits and not in_place) or all_sparse(parts) or backend.device is not None
        source = Source(parts, shift, backend, keep, in_place)
        # Rows are regrouped only within spans that the system's file cache can hold.
        span = n_rows if source.keep else max(1, n_rows * memory_budget() // (4 * size))
        rows = cut_rows(source, outcomes, span, self._n_threads)
        shares = [rows[k :: self._n_threads] for k in range(min(self._n_threads, len(rows)))]
        return self._each(lambda share: make_blocks(source, outcomes, share), shares)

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


class _OnWorkers(_OnThreads):
    """One shard for each row chunk of a Dask array. Dask rebuilds the shards of a lost worker."""

    def _build(self, parts: list[Any], shift: NDArray, backend: Backend, outcomes: Outcomes) -> list[Any]:
        import dask

        heights = next(filter(is_dask, parts)).chunks[0]
        edges = np.cumsum([0, *heights])
        chunks = [part.rechunk((heights, -1)).to_delayed()[:, 0] if is_dask(part) else None for part in parts]
        shards = []
        for k in np.flatnonzero(heights):
            rows = slice(edges[k], edges[k + 1])
            pieces = [part[rows] if own is None else own[k] for part, own in zip(parts, chunks, strict=True)]
            described = dask.delayed((shift, backend, outcomes.take(rows), rows.start), traverse=False)
            shards.append(dask.delayed(_chunk_blocks)(pieces, described))
        return list(dask.persist(*shards))

    def map(self, job: Callable[..., Any], *args: Any) -> list[Any]:
        import dask

        shared = dask.delayed(_Call(job, args), traverse=False)
        return list(dask.compute(*(shared(shard) for shard in self._shards)))


class _Call:
    """Hides a job's arguments from Dask, which would otherwise search them for tasks."""

    def __init__(self, job: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.job, self.args = job, args

    def __call__(self, blocks: list[Block]) -> Any:
        return self.job(blocks, *self.args)


def _chunk_blocks(pieces: list[Any], described: tuple[NDArray, Backend, Outcomes, int]) -> list[Block]:
    shift, backend, outcomes, first_row = described
    source = Source(pieces, shift, backend, keep=True)
    return make_blocks(source, outcomes, cut_rows(source, outcomes, 2**31), first_row)
