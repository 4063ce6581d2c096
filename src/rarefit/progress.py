"""How long work tells its caller how far it is. Only the command line draws it."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps done and the steps in all."""


def silent(stage: str, done: int, total: int) -> None:
    """Show no progress."""


Say = Callable[[str], None]
"""Called with each line on how the input was read, before long work starts."""


def quiet(line: str) -> None:
    """Say nothing."""
