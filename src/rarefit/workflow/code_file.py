"""`--strategy`: a name, or the user's own code matrix."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefit.codes import NAMES, check_code
from rarefit.notes import RarefitError
from rarefit.sheets import LabelScheme, read_sheet

STRATEGIES = ("auto", "softmax", *NAMES)


def resolve_strategy(strategy: Any, scheme: LabelScheme) -> str | np.ndarray:
    """A strategy's name, or a checked (classes, learners) matrix in the order of the scheme's classes."""
    if not isinstance(strategy, str | Path):
        return check_code(strategy, len(scheme.names))
    if strategy == "ordinal" and not scheme.ordered:
        raise RarefitError(
            "--strategy ordinal needs the classes in order, and their names do not give one. "
            f"List them from lowest to highest with --class-order: {', '.join(scheme.names)}."
        )
    if strategy in STRATEGIES:
        return str(strategy)
    if not Path(strategy).is_file():
        raise RarefitError(f"--strategy {str(strategy)!r} is no file, nor one of {', '.join(STRATEGIES)}.")
    return _read_code(Path(strategy), list(scheme.names))


def _read_code(path: Path, classes: list[str]) -> np.ndarray:
    """A row for each class, under an optional header. A first column of class names may order the rows."""
    sheet = read_sheet(path, header=False)
    cells = sheet.frame(sheet.names)
    if len(cells) == len(classes) + 1:
        cells = cells.iloc[1:]
    if sorted(cells.iloc[:, 0].fillna("")) == sorted(classes):
        cells = cells.set_index(cells.columns[0]).loc[classes]
    try:
        return check_code(cells.apply(pd.to_numeric, errors="coerce").to_numpy(float), len(classes))
    except RarefitError as error:
        raise RarefitError(
            f"{path}: {error} Give a row of -1, 0 and 1 for each class, either in the order "
            f"{', '.join(classes)} or after a first column of class names."
        ) from None
