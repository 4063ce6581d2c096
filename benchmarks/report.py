"""The time to draw a report, and its size. `benchmarks.commands` times the whole of `train`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import rarefit
from benchmarks.data import SHARED
from benchmarks.harness import best_time, print_table


def fourteen_labels(n_rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 20))
    logits = X @ random.normal(0, 0.3, (20, 14)) + np.linspace(-2, -4.5, 14)
    Y = (random.logistic(size=logits.shape) < logits).astype(int)
    return pd.DataFrame(X).add_prefix("x").join(pd.DataFrame(Y).add_prefix("label"))


def drawing() -> Iterator[list[object]]:
    jobs = {
        "GUSTO": (SHARED / "clinical/gusto.csv", {"labels": "day30", "ignore": ["regl", "grp?", "tpa"]}),
        "14 labels, 2,000 rows": (fourteen_labels(2_000), {"labels": "label*"}),
        "14 labels, 100,000 rows": (fourteen_labels(100_000), {"labels": "label*"}),
        "45 labels, with a test set": (
            SHARED / "multilabel/medical.csv.gz",
            {"labels": "Class-*", "split": "split"},
        ),
        "26 classes, with a test set": (
            SHARED / "multiclass/letter.csv",
            {"labels": "class", "split": "split", "strategy": "ovr", "splines": "off"},
        ),
    }
    for name, (sheet, options) in jobs.items():
        seconds, files = best_time(rarefit.train(sheet, **options).draw, repeats=3)
        figures = sum(path.startswith("figures/") for path in files)
        yield [name, figures, seconds, len(files["report.html"].encode()) / 1e6]


if __name__ == "__main__":
    print_table(["Report", "Figures", "Seconds to draw", "MB"], drawing())
