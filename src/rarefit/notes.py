"""What was found, dropped or assumed: one row of checks.csv."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Note:
    """A finding about `subject` (a column, label or file), and what was done about it.

    `message` may quote cells and ids. Such a note also has a `summary` that quotes none, because
    the model and the report are passed on to people who must not see rows.
    """

    severity: Literal["note", "warning"]
    check: str
    subject: str
    message: str
    summary: str | None = None

    @property
    def shareable(self) -> str:
        return self.summary or self.message
