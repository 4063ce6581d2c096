"""Where the work runs: on threads of this process or on a Dask cluster, and what must be installed there."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

from rarefit.notes import RarefitError

_MODULES = {
    "images": ("PIL", "imagecodecs", "nibabel", "platformdirs", "pydicom", "torch", "transformers", "xxhash"),
    "cluster": ("distributed",),
}


def require_extra(extra: str) -> None:
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise RarefitError(
            f"This needs the extra rarefit[{extra}], and {missing[0]} is not installed. "
            f'In your clone of rarefit, run: pip install ".[{extra}]"'
        )


def find_device(name: str) -> tuple[Any, bool]:
    """torch's device, and whether it has bfloat16 in hardware. Emulating that is slower than float32."""
    import torch

    automatic = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.empty(0, device=automatic if name == "auto" else name).device
    except (RuntimeError, AssertionError) as error:
        cause = first_line(error)
        raise RarefitError(f"The device {name!r} cannot be used ({cause}). Use --device cpu.") from error
    if device.type == "cuda":
        return device, torch.cuda.is_bf16_supported(including_emulation=False)
    native = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    return device, native and torch.ops.mkldnn._is_mkldnn_bf16_supported()


@cache
def compiled(loop: Callable[..., Any]) -> Any:
    from numba import njit

    try:
        return njit(loop, cache=True, nogil=True, fastmath=True, error_model="numpy")
    except RuntimeError:  # Nowhere to keep the compiled code, as in a read-only container.
        return njit(loop, nogil=True, fastmath=True, error_model="numpy")


def first_line(error: Exception) -> str:
    """Of a library's message, which often runs to a page."""
    return str(error).strip().partition("\n")[0].rstrip(".")


def in_order(executor: Executor, count: int, job: Callable[..., Any], items: Iterable[Any]) -> Iterator[Any]:
    """Unlike `Executor.map`, it draws items only as the `count` workers come free, so memory stays flat."""
    running: deque[Future[Any]] = deque()
    for item in items:
        running.append(executor.submit(job, item))
        if len(running) > 2 * count:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


@contextmanager
def network_workers(scheduler: str | None) -> Iterator[tuple[Executor, int]]:
    """A cluster's workers and their number, or as many threads as torch would use inside one operation."""
    if scheduler:
        with connect(scheduler, "images") as client:
            yield client.get_executor(pure=False), sum(client.nthreads().values())
        return
    import torch

    executor = ThreadPoolExecutor(count := torch.get_num_threads())
    try:
        yield executor, count
    finally:
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(count)  # The jobs lower it.


@contextmanager
def connect(scheduler: str, extra: str = "cluster") -> Iterator[Any]:
    """A client of a cluster that has rarefit with `extra`. It does not displace the caller's own."""
    require_extra("cluster")
    from distributed import Client, KilledWorker
    from distributed.comm import CommClosedError

    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RarefitError(
            f"No Dask scheduler answers at {scheduler} ({error}). Check the address."
        ) from error
    with client:
        _check_ready(client, scheduler, extra)
        try:
            yield client
        except (CancelledError, CommClosedError, KilledWorker) as error:
            raise RarefitError(
                f"The cluster at {scheduler} gave up the work ({type(error).__name__}). "
                "See its logs, check that its workers have enough memory, and run this again."
            ) from error


def _check_ready(client: Any, scheduler: str, extra: str) -> None:
    if not client.nthreads():
        raise RarefitError(f"The scheduler at {scheduler} has no workers. Start some with `dask worker`.")
    try:
        client.run_on_scheduler(require_extra, extra)  # It unpickles the tasks too.
        client.run(require_extra, extra)
    except (ImportError, RarefitError) as error:
        raise RarefitError(
            f"Part of the cluster at {scheduler} lacks rarefit or its `{extra}` extra. "
            "Install them for the scheduler and for every worker."
        ) from error
