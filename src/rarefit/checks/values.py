"""Numbers that were used as they are, but may stand for something else."""

from collections.abc import Iterator

import numpy as np

from rarefit.notes import Note
from rarefit.sheets import Study
from rarefit.text import counted

_RECENT_DAYS = 36_526, 51_136  # The years 2000 to 2039, as a spreadsheet counts days.


def find_doubtful_values(study: Study) -> Iterator[Note]:
    for name in (name for name, kind in study.features.items() if kind == "number"):
        column = study.training.sheet[name]
        values, counts = column.numbers.distinct
        if len(values) and _RECENT_DAYS[0] <= values[0] and values[-1] <= _RECENT_DAYS[1]:
            message = (
                f"{name!r} was used as a number, but its values could be dates that a spreadsheet saved "
                "as counts of days. If they are, leave it out with --ignore."
            )
            yield Note("note", "serial_dates", name, message)
        if column.detects_codes and _zero_stands_apart(values, counts):
            message = (
                f"{name!r} is 0 in {counted(counts[0], 'row')}, far below its other values, which start at "
                f"{values[1]:.6g}. If 0 means not measured, pass --missing-code {f'{name}=0'!r}."
            )
            yield Note("warning", "zeros", name, message, gravity=counts[0])


def _zero_stands_apart(values: np.ndarray, counts: np.ndarray) -> bool:
    """In a count or an amount, small values lead down to 0. In a blood pressure they do not."""
    if len(values) <= 20 or values[0] != 0 or counts[0] < 3 or not 0.005 <= counts[0] / counts.sum() <= 0.35:
        return False
    shares = np.cumsum(counts[1:]) / counts[1:].sum()
    lowest, lower, upper = values[1 + np.searchsorted(shares, [0.01, 0.25, 0.75])]
    return bool(lowest > 1.4 * (upper - lower) and values[1] > (upper - lower) / 2)
