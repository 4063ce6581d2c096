"""Test log loss and time on the public tables, beside boosting: `python -m benchmarks.accuracy [TABLE...]`.

The peers are the explainable boosting machine (EBM) and CatBoost, with default settings. Everything runs on
one thread. `train` is the whole command in a new process, with nested validation and the report.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from benchmarks.data import SHARED
from benchmarks.harness import best_time, print_table
from rarefit import AdditiveClassifier

HEADER = [
    "Table",
    *(f"{name}, log loss" for name in ("train", "AdditiveClassifier", "EBM", "CatBoost")),
    *(f"{name}, s" for name in ("train", "AdditiveClassifier", "EBM", "CatBoost")),
]


def through_train(path: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--labels", "y", "--split", "split", "--out", f"{folder}/run"]
        start = time.perf_counter()
        command, one_thread = (
            [sys.executable, "-m", "rarefit", "train", path, *options],
            {"OMP_NUM_THREADS": "1"},
        )
        subprocess.run(command, check=True, capture_output=True, env=os.environ | one_thread)
        seconds = time.perf_counter() - start
        metrics = pd.read_csv(f"{folder}/run/metrics.csv")
    return metrics.query("split == 'test' and metric == 'log_loss'")["value"].item(), seconds


def measured(path: Path) -> np.ndarray:
    """Each model's log loss, then each one's seconds."""
    table = pd.read_csv(path).dropna(axis=1, how="all")
    X, y, train = table.drop(columns=["y", "split"]), table["y"], table["split"] == "train"
    text = list(X.select_dtypes(exclude="number"))
    filled = X.fillna(dict.fromkeys(text, "missing")).astype(dict.fromkeys(text, object))
    catboost = CatBoostClassifier(thread_count=1, cat_features=text, verbose=0, allow_writing_files=False)
    results = []
    for model, rows in (
        (AdditiveClassifier(), X),
        (ExplainableBoostingClassifier(n_jobs=1), filled),
        (catboost, filled),
    ):
        seconds, _ = best_time(lambda model=model, rows=rows: model.fit(rows[train], y[train]), 2, enough=3)
        results.append((log_loss(y[~train], model.predict_proba(rows[~train])), seconds))
    return np.array([through_train(path), *results]).T.ravel()


def rows(names: list[str]) -> Iterator[list[object]]:
    found = []
    for path in sorted((SHARED / "tables").glob("*.csv.gz")):
        if (name := path.name.removesuffix(".csv.gz")) in names or not names:
            found.append(measured(path))
            yield [name, *(f"{loss:.4f}" for loss in found[-1][:4]), *found[-1][4:]]
    means = np.exp(np.log(found).mean(axis=0))
    yield ["Geometric mean", *(f"{loss:.4f}" for loss in means[:4]), *means[4:]]
    yield [
        "As a share of EBM's",
        *(means[:4] / means[2]),
        *(f"1/{means[6] / each:.3g}" for each in means[4:]),
    ]


if __name__ == "__main__":
    with threadpool_limits(1):
        print_table(HEADER, rows(sys.argv[1:]))
