"""`train --scheduler`: embeddings as a Dask array, whose row blocks stay on the workers."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rarefit.images.cluster import connect

_BLOCK_BYTES = 64 * 2**20


@contextmanager
def on_cluster(vectors: Any, scheduler: str) -> Iterator[Any]:
    """Within the block, the cluster's client is the current one."""
    with connect(scheduler) as client, client.as_current():
        import dask.array as da

        n_blocks = max(sum(client.nthreads().values()), -(-vectors.nbytes // _BLOCK_BYTES))
        blocks = np.array_split(vectors, min(n_blocks, len(vectors)))
        # Sent as tasks, one at a time: the scheduler can then give a lost worker's blocks to another.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            held = [
                client.persist(da.from_array(np.asarray(block), chunks=-1, name=False)) for block in blocks
            ]
        yield da.concatenate(held)
