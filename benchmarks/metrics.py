"""The patient bootstrap beside a loop over scikit-learn's metrics, and measuring at scale.

python -m benchmarks.metrics
"""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn import metrics as sk

from benchmarks.harness import best_time, print_table
from rarefit.losses import sigmoid
from rarefit.metrics.intervals import DRAWS
from rarefit.metrics.measure import CrossValidation, measure
from rarefit.rows import Predictions, Rows

LOOP_DRAWS = 100  # The loop is timed on this many draws, and its time scaled up to DRAWS.
LOOPED = ("auroc", "average_precision", "brier", "log_loss", "sensitivity")


def make_study(n_rows: int, n_labels: int) -> tuple[list[str], np.ndarray, Predictions, np.ndarray]:
    rng = np.random.default_rng(0)
    patient = rng.integers(n_rows // 3, size=n_rows)
    noise = rng.normal(size=(n_rows // 3, n_labels))[patient] + rng.normal(size=(n_rows, n_labels))
    risk = sigmoid(noise + np.log(np.geomspace(0.12, 0.002, n_labels)))
    targets = (rng.random(risk.shape) < risk).astype(float)
    names = [f"label {j}" for j in range(n_labels)]
    return names, targets, Predictions(risk, (risk >= 0.2).astype(float)), patient


def looped_draws(y: np.ndarray, risk: np.ndarray, patient: np.ndarray, scorers: int) -> np.ndarray:
    """The first `scorers` metrics of LOOPED, in each of LOOP_DRAWS resamples of the patients."""
    rng, codes = np.random.default_rng(0), np.unique(patient, return_inverse=True)[1]
    n_patients = codes.max() + 1
    functions = [sk.roc_auc_score, sk.average_precision_score, sk.brier_score_loss, sk.log_loss]
    functions.append(lambda y, risk: sk.recall_score(y, risk >= 0.2))
    draws = []
    for _ in range(LOOP_DRAWS):
        copies = np.bincount(rng.integers(n_patients, size=n_patients), minlength=n_patients)
        rows = np.repeat(np.arange(len(y)), copies[codes])
        draws.append([function(y[rows], risk[rows]) for function in functions[:scorers]])
    return np.array(draws)


def bootstrap_rows() -> Iterator[list[object]]:
    """Ours is the whole of measuring one label: twelve metrics with intervals, and every curve."""
    for n_rows in (1_000, 10_000, 112_120):
        names, targets, predictions, patient = make_study(n_rows, 1)
        ours, _ = best_time(partial(measure, names, Rows(targets, patient), predictions))
        loop = partial(looped_draws, targets[:, 0] == 1, predictions.risk[:, 0], patient)
        one, five = (best_time(partial(loop, k), repeats=2)[0] * DRAWS / LOOP_DRAWS for k in (1, len(LOOPED)))
        yield [f"{n_rows:,}", ours, one, f"{one / ours:.0f}x", five, f"{five / ours:.0f}x"]


def scale_rows() -> Iterator[list[object]]:
    for n_rows, n_labels in [(40_830, 1), (3_000_000, 1), (5_000, 1_000), (112_120, 14), (1_121_200, 14)]:
        names, targets, predictions, patient = make_study(n_rows, n_labels)
        job = partial(
            measure, names, Rows(targets, patient), predictions, cv=CrossValidation(patient % 5, 30)
        )
        seconds, _ = best_time(job, repeats=3)
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [f"{n_rows:,}", n_labels, seconds, round(peak / 1e6)]


def main() -> None:
    print(f"{DRAWS:,} draws; the loop's time is {DRAWS // LOOP_DRAWS} times that of {LOOP_DRAWS} draws.\n")
    header = ["Rows", "rarefit, all metrics (s)", "Loop, AUROC (s)", "Ratio", "Loop, 5 metrics (s)", "Ratio"]
    print_table(header, bootstrap_rows())
    print()
    print_table(["Rows", "Labels", "Measuring (s)", "Peak memory beyond the input (MB)"], scale_rows())


if __name__ == "__main__":
    main()
