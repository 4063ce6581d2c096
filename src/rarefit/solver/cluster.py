"""Shards on Dask workers: one for each row chunk. Dask rebuilds those of a lost worker."""

from collections.abc import Callable
from typing import Any

import dask
import numpy as np
from numpy.typing import NDArray

from rarefit.solver.backend import Backend, is_dask
from rarefit.solver.blocks import Block, cut_rows, make_blocks
from rarefit.solver.problems import Targets
from rarefit.solver.source import Source


class OnWorkers:
    def __init__(self, parts: list[Any], shift: NDArray, backend: Backend, targets: Targets) -> None:
        heights = next(filter(is_dask, parts)).chunks[0]
        edges = np.cumsum([0, *heights])
        chunks = [part.rechunk((heights, -1)).to_delayed()[:, 0] if is_dask(part) else None for part in parts]
        shards = []
        for k in np.flatnonzero(heights):
            rows = slice(edges[k], edges[k + 1])
            pieces = [part[rows] if own is None else own[k] for part, own in zip(parts, chunks, strict=True)]
            described = dask.delayed((shift, backend, targets.take(rows), rows.start), traverse=False)
            shards.append(dask.delayed(_chunk_blocks)(pieces, described))
        self._shards = dask.persist(*shards)

    def map(self, job: Callable[..., Any], *args: Any) -> list[Any]:
        shared = dask.delayed(_Call(job, args), traverse=False)
        return list(dask.compute(*(shared(shard) for shard in self._shards)))


class _Call:
    """Hides a job's arguments from Dask, which would otherwise search them for tasks."""

    def __init__(self, job: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.job, self.args = job, args

    def __call__(self, blocks: list[Block]) -> Any:
        return self.job(blocks, *self.args)


def _chunk_blocks(pieces: list[Any], described: tuple[NDArray, Backend, Targets, int]) -> list[Block]:
    shift, backend, targets, first_row = described
    source = Source(pieces, shift, backend, keep=True)
    return make_blocks(source, targets, cut_rows(source, targets, 2**31), first_row)
