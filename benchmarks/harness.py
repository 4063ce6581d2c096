"""Timing and printing, shared by every benchmark."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Result = TypeVar("Result")


def best_time(job: Callable[[], Result], repeats: int = 5, enough: float = 6.0) -> tuple[float, Result]:
    """The fastest of a few runs, which discards warm-up. Repeats stop after `enough` seconds in all."""
    times: list[float] = []
    while not times or (len(times) < repeats and sum(times) < enough):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
