"""What the terminal shows while a command runs: how the input was read, progress, then findings."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from rarefit.cli.text import printable
from rarefit.notes import Note, worst_first

_MANY_ALIKE = 6

# No markup, so that a column called "[red]" stays one. A log has no width that rows must fit.
console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000)


def say(line: str, style: str | None = None) -> None:
    console.print(printable(line), style=style, soft_wrap=True)


@contextmanager
def watching() -> Iterator[dict[str, Any]]:
    """The keywords `progress` and `say` for a command. A log gets each stage's name in place of a bar."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task, stages = bar.add_task("Reading", total=None), set()

    def progress(stage: str, done: int, total: int) -> None:
        logged = "Fitting" if stage.startswith("Fitting") else stage  # One line for all candidate models.
        if logged not in stages and not console.is_terminal:
            say(f"{logged} ...")
        if stage != bar.tasks[0].description:
            bar.reset(task)
        stages.add(logged)
        bar.update(task, description=printable(stage), completed=done, total=total)

    with bar:
        yield {"progress": progress, "say": say}


def show_findings(notes: Iterable[Note], severity: str) -> None:
    """Those of one severity. Of many from one check, the worst few, so that they do not drown the others."""
    for alike in worst_first(note for note in notes if note.severity == severity).values():
        shown = alike if len(alike) <= _MANY_ALIKE else alike[:3]
        show_notes(shown)
        if len(alike) > len(shown):
            say(f"... and {len(alike) - len(shown):,} more like that in checks.csv.")


def show_notes(notes: Iterable[Note]) -> None:
    for note in dict.fromkeys(notes):
        subject = "" if note.subject in note.message else f"{note.subject}: "
        say(
            f"{note.severity.capitalize()}: {subject}{note.message}",
            "yellow" if note.severity == "warning" else None,
        )
