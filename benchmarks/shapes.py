"""`rarefit train` on wide, tall and many-outcome tables: `python -m benchmarks.shapes [CASE...]`.

Each table is generated, with a bend, a pair and some straight effects. With RAREFIT_BEFORE set to the `src`
folder of another version, that version is timed beside this one.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.commands import PEAK_MEMORY, RAREFIT, run
from benchmarks.data import SHARED
from benchmarks.harness import best_time, print_table


def table(n_rows: int, n_columns: int, n_labels: int = 1, n_classes: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)).round(3)
    sheet, n_outputs = pd.DataFrame(X).add_prefix("x"), n_classes or n_labels
    signals = np.column_stack([X[:, :10], X[:, 0] ** 2 - 1, X[:, 1] * X[:, 2]])
    logits = signals @ rng.normal(size=(signals.shape[1], n_outputs)) / 2
    if n_classes:
        return sheet.assign(y=[f"class {k}" for k in (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)])
    return sheet.join(pd.DataFrame(1 * (logits + rng.logistic(size=logits.shape) > 2)).add_prefix("y"))


CASES = {
    "wide": ("200 x 2,000, with curves", lambda: table(200, 2_000), ["--splines", "on"]),
    "wider": ("200 x 20,000, with curves", lambda: table(200, 20_000), ["--splines", "on"]),
    "tall": ("300,000 x 10", lambda: table(300_000, 10), []),
    "taller": ("3,000,000 x 10", lambda: table(3_000_000, 10), []),
    "classes": ("5,000 x 20, 100 classes", lambda: table(5_000, 20, n_classes=100), []),
    "labels": ("5,000 x 20, 1,000 labels", lambda: table(5_000, 20, n_labels=1_000), []),
    "compare": (
        "satimage, `--compare`",
        lambda: pd.read_csv(SHARED / "multiclass/satimage.csv").rename(columns={"class": "y"}),
        ["--compare", "--split", "split"],
    ),
}


def timed(command: list[object], source: str | None) -> tuple[float, float]:
    """Seconds, and the peak resident memory in GB."""
    version = ["env", f"PYTHONPATH={source}"] if source else []
    seconds, peak = best_time(lambda: run(*version, sys.executable, "-c", PEAK_MEMORY, 0, *command), 2)
    return seconds, int(peak) / 1e9


def rows(names: list[str], folder: Path) -> Iterator[list[object]]:
    for name, make, options in (CASES[name] for name in names):
        make().to_csv(folder / "sheet.csv", index=False)
        command = [*RAREFIT, "train", folder / "sheet.csv", "--labels", "y*", *options]
        command += ["--out", folder / "run", "--force"]
        ours, before = timed(command, None), os.environ.get("RAREFIT_BEFORE")
        theirs = timed(command, before) if before else (np.nan, np.nan)
        yield [name, *ours, *theirs, theirs[0] / ours[0]]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        header = ["Table", "Seconds", "Peak GB", "Before, s", "Before, GB", "Times as fast"]
        print_table(header, rows(sys.argv[1:] or list(CASES), Path(scratch)))
