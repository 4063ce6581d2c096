"""The command line: options in, progress and messages out. It loads no numerical library until it must."""

import atexit
import gc
import os
import signal
import sys

from rarefit.cli.commands import app
from rarefit.cli.text import printable
from rarefit.notes import RarefitError

BAD_INPUT = 2
_OUT_OF_MEMORY = (
    "rarefit ran out of memory, and wrote nothing. Give the job more memory, set RAREFIT_MEMORY_MB below "
    "its default of 400, or use fewer rows or columns."
)


def main() -> None:
    """Run the command in `sys.argv`. Bad input gives one message and status 2."""
    # Unwind on `kill` or a closed terminal as on Ctrl-C, so that half-written output is cleared away.
    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(stop) != signal.SIG_IGN:  # As under nohup.
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    # Arrow's own allocator reserves a gigabyte at once, which counts against a job's memory limit.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Importing makes a million long-lived objects. Searching them for garbage would take a tenth of a run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="rarefit")
    except (RarefitError, MemoryError) as error:
        message = _OUT_OF_MEMORY if isinstance(error, MemoryError) else str(error)
        print("Error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
        sys.exit(BAD_INPUT)
