"""The connection to a Dask cluster, for `--scheduler`."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rarefit.images.extras import require_extra
from rarefit.notes import RarefitError

if TYPE_CHECKING:
    from distributed import Client


@contextmanager
def connect(scheduler: str, extra: str = "cluster") -> Iterator["Client"]:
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


def _check_ready(client: "Client", scheduler: str, extra: str) -> None:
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
