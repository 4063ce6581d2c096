"""Where batches run: on threads of this process, or on the workers of a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

from rarefit.images.cluster import connect

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    executor: Executor
    count: int

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """In order. Unlike `Executor.map`, it draws items only as workers come free, so memory stays flat."""
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(self.executor.submit(job, item))
            if len(running) > 2 * self.count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@contextmanager
def local_workers() -> Iterator[Workers]:
    """As many threads as torch would use inside one operation."""
    count = torch.get_num_threads()
    executor = ThreadPoolExecutor(count)
    try:
        yield Workers(executor, count)
    finally:
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(count)  # The batches lower it.


@contextmanager
def cluster_workers(scheduler: str) -> Iterator[Workers]:
    with connect(scheduler, "images") as client:
        yield Workers(client.get_executor(pure=False), sum(client.nthreads().values()))
