"""Shards: lists of row blocks, each worked through by one thread or one Dask task."""

import os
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
from rarefit.solver.blocks import Block, Source, cut_rows
from rarefit.solver.problems import Outcomes

_CELLS_WORTH_A_THREAD = 2**17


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
        n_rows, cells = len(outcomes.cell), sum(part.size for part in parts)
        work = cells + n_rows * len(outcomes.signs) * len(outcomes.subsets) * 4
        self._pool, self._n_threads = pool, n_threads if work >= _CELLS_WORTH_A_THREAD else 1
        self._shards = self._build(parts, shift, backend, outcomes)

    def _build(self, parts: list[Any], shift: NDArray, backend: Backend, outcomes: Outcomes) -> list[Any]:
        n_rows = len(outcomes.cell)
        size = sum(part.size for part in parts) * backend.dtype.itemsize
        fits = size <= memory_budget() and not any(isinstance(part, np.memmap) for part in parts)
        source = Source(parts, shift, backend, keep=fits or all_sparse(parts) or backend.device is not None)
        rows = cut_rows(
            source, outcomes, max(1, n_rows * memory_budget() // max(size, 1) // (1 if fits else 4))
        )
        n_shards = 1 if backend.device else min(self._n_threads, len(rows))
        return self._each(
            lambda k: [Block(source, outcomes, own) for own in rows[k::n_shards]], range(n_shards)
        )

    def map(self, job: Callable[..., Any], *args: Any) -> list[Any]:
        return self._each(lambda blocks: job(blocks, *args), self._shards)

    def _each(self, job: Callable[[Any], Any], items: Any) -> list[Any]:
        if self._n_threads == 1 or len(items) < 2:
            return [job(item) for item in items]
        return list(self._pool.map(job, items))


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
    return [Block(source, outcomes, rows, first_row) for rows in cut_rows(source, outcomes, 2**31)]
