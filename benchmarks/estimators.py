"""The estimators' other jobs: predicting, splitting, and many classes."""

import tracemalloc

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.multiclass import OneVsOneClassifier

from benchmarks import data
from benchmarks.harness import best_time, print_table
from rarefit import CodeClassifier, GroupedStratifiedKFold, LogisticClassifier


def row(job, ours, peer, theirs, repeats=5):
    seconds, peer_seconds = best_time(ours, repeats)[0], best_time(theirs, repeats)[0]
    return job, seconds, peer, peer_seconds, f"{peer_seconds / seconds:.1f}"


def predicting():
    X = data.embeddings(10**6, 30, dtype=np.float64)
    y = data.labels(X[:5000], 1)[:, 0]
    ours, theirs = (model.fit(X[:5000], y) for model in (LogisticClassifier(), LogisticRegression()))
    for name, rows in (("one row", X[:1]), ("1,000,000 x 30", X)):
        jobs = [lambda model=model, rows=rows: model.predict_proba(rows) for model in (ours, theirs)]
        yield row(f"`predict_proba`, {name}", jobs[0], "`LogisticRegression`", jobs[1], repeats=30)


def splitting():
    sheet = pd.read_csv(data.SHARED / "nih/Data_Entry_2017_v2020.csv.gz")
    Y, patient = sheet["Finding Labels"].str.get_dummies().drop(columns="No Finding"), sheet["Patient ID"]
    yield row(
        "Folds for the NIH sheet: 30,805 patients, 14 labels",
        lambda: list(GroupedStratifiedKFold().split(Y, Y, patient)),
        "`StratifiedGroupKFold`, one label",
        lambda: list(StratifiedGroupKFold(shuffle=True, random_state=0).split(Y, Y["Mass"], patient)),
    )


def many_classes():
    rng = np.random.default_rng(0)
    y = rng.integers(100, size=50_000)
    X = rng.normal(size=(100, 64))[y] / 2 + rng.normal(size=(50_000, 64))
    ours = CodeClassifier(LogisticClassifier(1.0, standardize=False), calibrate=False)
    tracemalloc.start()
    ours.fit(X, y).predict_proba(X)
    megabytes = tracemalloc.get_traced_memory()[1] >> 20
    tracemalloc.stop()
    yield row(
        f"100 classes, 50,000 x 64, one-vs-one: fit and probabilities ({megabytes} MB)",
        lambda: ours.fit(X, y).predict_proba(X),
        "`OneVsOneClassifier`, 2 processes: fit and classes",
        lambda: OneVsOneClassifier(LogisticRegression(), n_jobs=2).fit(X, y).predict(X),
        repeats=1,
    )


if __name__ == "__main__":
    jobs = [predicting, many_classes] + [splitting] * data.SHARED.is_dir()
    print_table(["Job", "rarefit (s)", "Peer", "Peer (s)", "Ratio"], (each for job in jobs for each in job()))
