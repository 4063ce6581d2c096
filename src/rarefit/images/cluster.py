"""The connection to a Dask cluster, for `--scheduler`."""

from typing import TYPE_CHECKING

from rarefit.errors import RarefitError
from rarefit.images.extras import require_extra

if TYPE_CHECKING:
    from distributed import Client


def connect(scheduler: str) -> "Client":
    """A client to use in a `with` block. It does not displace the caller's own."""
    require_extra("cluster")
    from distributed import Client

    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RarefitError(
            f"No Dask scheduler answers at {scheduler} ({error}). Check the address."
        ) from error
    if not client.nthreads():
        client.close()
        raise RarefitError(f"The scheduler at {scheduler} has no workers. Start some with `dask worker`.")
    return client
