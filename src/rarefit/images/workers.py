"""Where batches run: on threads of this process, or on the workers of a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

from rarefit.errors import RarefitError
from rarefit.images.extras import require_extra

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
    require_extra("cluster")
    from distributed import Client

    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RarefitError(f"No Dask scheduler answers at {scheduler} ({error}). Check it.") from error
    with client:
        if not (count := sum(client.nthreads().values())):
            raise RarefitError(f"The scheduler at {scheduler} has no workers. Start some with `dask worker`.")
        yield Workers(client.get_executor(pure=False), count)
