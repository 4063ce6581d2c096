"""Whole commands, start-up included, beside what a scikit-learn user would run.

    python -m benchmarks.commands [start-up] [gusto] [predict] [archive] [tenfold]

`archive` trains on generated embeddings of the size of ChestX-ray14. `tenfold`, which runs only when it is
named, does so on ten times the rows under a 2.5 GB cap on allocated memory; making its data takes 7 GB.
"""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import rarefit
from benchmarks import data
from benchmarks.harness import best_time, print_table
from benchmarks.peers import Job, best_setting
from rarefit.images import Provenance
from rarefit.images.vectors import write_embeddings

RAREFIT = [sys.executable, "-m", "rarefit"]
GUSTO, NOT_FEATURES = data.SHARED / "clinical/gusto.csv", ["regl", "grpl", "grps", "tpa"]
ARCHIVE_ROWS, ARCHIVE_PATIENTS = 112_120, 30_805

# Only the imports and the fit are timed: neither Python's own start nor reading the sheet.
IMPORT_AND_TUNE = """
import sys, time
start = time.perf_counter()
import matplotlib.pyplot, numpy, pandas, sklearn.linear_model, threadpoolctl
imported = time.perf_counter() - start
sheet = pandas.read_csv(sys.argv[1]).drop(columns=sys.argv[4:])
y, X = sheet.pop("day30"), pandas.get_dummies(sheet, drop_first=True).to_numpy(float)
X = (X - X.mean(axis=0)) / X.std(axis=0)
options = {"l1_ratios": [0], "scoring": "neg_log_loss", "use_legacy_attributes": False}
with threadpoolctl.threadpool_limits(int(sys.argv[3])):
    start = time.perf_counter()
    sklearn.linear_model.LogisticRegressionCV(solver=sys.argv[2], **options).fit(X, y)
print(imported + time.perf_counter() - start)
"""

# A child inherits its parent's peak memory, so a small process starts the one that is measured.
PEAK_MEMORY = """
import resource, subprocess, sys
if cap := int(sys.argv[1]):
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
subprocess.run(sys.argv[2:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def row(job: str, ours: float, peer: str, theirs: float) -> list[object]:
    return [job, ours, peer, theirs, ours / theirs]


def start_up(folder: Path) -> Iterator[list[object]]:
    ours, _ = best_time(lambda: run(*RAREFIT, "--help"), repeats=15)
    theirs, _ = best_time(lambda: run(sys.executable, "-c", "import numpy"), repeats=15)
    yield row("`rarefit --help`", ours, '`python -c "import numpy"`', theirs)


def gusto(folder: Path) -> Iterator[list[object]]:
    options = ["--labels", "day30", "--ignore", ",".join(NOT_FEATURES), "--out", folder / "gusto", "--force"]
    ours, _ = best_time(lambda: run(*RAREFIT, "train", GUSTO, *options), enough=12)
    theirs = min(
        float(run(sys.executable, "-c", IMPORT_AND_TUNE, GUSTO, solver, threads, *NOT_FEATURES))
        for solver in ("lbfgs", "newton-cholesky")
        for threads in (1, 2) * 2
    )
    yield row("`rarefit train` on GUSTO, with the report", ours, "imports and `LogisticRegressionCV`", theirs)


def predict(folder: Path) -> Iterator[list[object]]:
    sheet = pd.read_csv(GUSTO).drop(columns=NOT_FEATURES)
    model = rarefit.train(sheet, labels="day30", splines="off").model
    y = sheet.pop("day30")
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    pipeline = make_pipeline(columns, LogisticRegression(max_iter=1000)).fit(sheet, y)
    for name, n_rows in (("one row", 1), ("a million rows", 10**6)):
        rows = sheet.sample(n_rows, replace=True, random_state=0, ignore_index=True)
        ours, _ = best_time(partial(model.predict, rows), repeats=30)
        theirs, _ = best_time(partial(pipeline.predict_proba, rows), repeats=30)
        yield row(f"`Model.predict` on {name}", ours, "a scikit-learn pipeline", theirs)


def archive(folder: Path) -> Iterator[list[object]]:
    X, Y = write_archive(folder, scale=1)
    ours, peak = train_archive(folder)
    job = Job(X, Y[:, [0, -1]].astype(float), np.logspace(-4, 4, 9))
    setting = best_setting(job, job.Cs[[2]], ("lbfgs", "newton-cholesky"))
    theirs, _ = best_time(lambda: setting.fit(job), repeats=1)
    name = f"`rarefit train --embeddings`, {len(X):,} x 768, 14 labels (peak {peak:.2f} GB)"
    yield row(name, ours, f"`LogisticRegressionCV`, commonest and rarest label ({setting})", theirs)


def tenfold(folder: Path) -> Iterator[list[object]]:
    seconds = []
    for scale in (1, 10):
        write_archive(folder, scale)
        seconds.append(train_archive(folder, cap=25 * 10**8)[0])
    name = f"`rarefit train --embeddings`, {10 * ARCHIVE_ROWS:,} x 768, capped at 2.5 GB"
    yield row(name, seconds[1], "the same on a tenth of the rows", seconds[0])


def write_archive(folder: Path, scale: int) -> tuple[np.ndarray, np.ndarray]:
    X = data.embeddings(scale * ARCHIVE_ROWS, 768)
    Y = data.labels(X, 14)
    rng, n_patients = np.random.default_rng(0), scale * ARCHIVE_PATIENTS
    patient = np.sort(np.append(np.arange(n_patients), rng.integers(n_patients, size=len(X) - n_patients)))
    ids = [f"{number:08}.png" for number in range(len(X))]
    sheet = pd.DataFrame(Y).add_prefix("finding_").assign(image=ids, patient_id=patient)
    sheet.to_csv(folder / "archive.csv", index=False)
    write_embeddings(folder / "archive.parquet", ids, X, Provenance(dimension=768, recipe=None))
    return X, Y


def train_archive(folder: Path, cap: int = 0) -> tuple[float, float]:
    """Seconds, and the peak resident memory in GB."""
    command = [*RAREFIT, "train", folder / "archive.csv", "--labels", "finding_*", "--force"]
    command += ["--embeddings", folder / "archive.parquet", "--out", folder / "archive"]
    seconds, peak = best_time(lambda: run(sys.executable, "-c", PEAK_MEMORY, cap, *command), repeats=1)
    return seconds, int(peak) / 1e9


CASES = {"start-up": start_up, "gusto": gusto, "predict": predict, "archive": archive, "tenfold": tenfold}


def main() -> None:
    usual = ["start-up", "gusto", "predict", "archive"] if GUSTO.exists() else ["start-up", "archive"]
    with TemporaryDirectory() as folder:
        rows = (each for name in sys.argv[1:] or usual for each in CASES[name](Path(folder)))
        print_table(["Job", "rarefit (s)", "Beside", "Its time (s)", "Ratio"], rows)


if __name__ == "__main__":
    main()
