"""What rarefit tells its caller: findings, errors and progress. Only the command line prints them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps done and the steps in all."""

Say = Callable[[str], None]
"""Called with each line on how the input was read, before long work starts."""


def silent(*_: object) -> None:
    """The `Progress` and the `Say` that show nothing."""


class RarefitError(ValueError):
    """Input that cannot be used. The message says where, why, and what to do."""


@dataclass(frozen=True)
class Note:
    """A finding about `subject` (a column, label or file), and what was done about it: a row of checks.csv.

    `message` may quote cells and ids. Such a note also has a `summary` that quotes none, because
    the model and the report are passed on to people who must not see rows.
    `gravity` ranks the findings of one check: the larger, the worse.
    """

    severity: Literal["note", "warning"]
    check: str
    subject: str
    message: str
    summary: str | None = None
    gravity: float = field(default=0, compare=False)

    @property
    def shareable(self) -> str:
        return self.summary or self.message


def worst_first(notes: Iterable[Note]) -> dict[str, list[Note]]:
    """By check, without repeats."""
    by_check: dict[str, list[Note]] = {}
    for note in dict.fromkeys(notes):
        by_check.setdefault(note.check, []).append(note)
    return {check: sorted(alike, key=lambda note: -note.gravity) for check, alike in by_check.items()}
