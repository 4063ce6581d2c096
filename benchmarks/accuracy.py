"""Cross-validated AUROC on the public clinical tables: `python -m benchmarks.accuracy`.

The default model stands beside our linear one and scikit-learn's gradient boosting, with its default
settings. All three use the same folds, and compare rows only within a fold.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import rarefit
from benchmarks.data import SHARED
from benchmarks.harness import print_table
from rarefit.commands.run import Run
from rarefit.options import Options
from rarefit.sheets import read_sheet

AFTER_ADMISSION = ["ID", "LET_IS", "R_AB_*_n", "NA_R_*_n", "NOT_NA_*_n"]
TABLES = {
    "gusto.csv": {"labels": "day30", "ignore": ["regl", "grpl", "grps", "tpa"]},
    "sick.csv": {"labels": "Class"},
    "mammography.csv": {"labels": "column_7", "no_header": True},
    "mi_complications.csv": {"labels": "FIBR_PREDS..P_IM_STEN", "ignore": AFTER_ADMISSION},
    "diabetes.csv.gz": {"labels": "readmitted", "positive": "<30"},
}


def auroc(run: Run) -> float:
    """Of the one label, or the mean over the labels."""
    return run.metrics.query("metric == 'auroc' and label != 'macro'")["value"].mean()


def boosted_auroc(run: Run, path: Path, header: bool) -> float:
    sheet = read_sheet(path, Options(no_header=not header))
    used = run.predictions["fold"].notna().to_numpy()
    X = pd.DataFrame(
        {column.name: as_read(column, sheet) for column in run.model.blocks if column.group == "columns"}
    )[used]
    fold, targets = run.predictions["fold"][used].to_numpy(int), run.model.labels.read(sheet)[0][used]
    return float(np.mean([within_folds(X, y, fold) for y in targets.T]))


def as_read(column, sheet) -> np.ndarray | pd.Categorical:
    """Numbers with their gaps, or the commonest levels, of which the trees take 255."""
    if column.kind == "number":
        return column.read(sheet[column.name])
    cells = pd.Series(sheet[column.name].strings())
    return pd.Categorical(cells.where(cells.isin(cells.value_counts().index[:250])))


def within_folds(X: pd.DataFrame, y: np.ndarray, fold: np.ndarray) -> float:
    """The folds' AUROCs, weighted by their positive-negative pairs, as in metrics.csv."""
    areas, pairs = [], []
    for held_out in (fold == k for k in np.unique(fold)):
        trees = HistGradientBoostingClassifier(random_state=0).fit(X[~held_out], y[~held_out])
        areas.append(roc_auc_score(y[held_out], trees.decision_function(X[held_out])))
        pairs.append(y[held_out].sum() * (1 - y[held_out]).sum())
    return float(np.average(areas, weights=pairs))


def rows() -> Iterator[list]:
    for name, options in TABLES.items():
        path = SHARED / "clinical" / name
        default, linear = rarefit.train(path, **options), rarefit.train(path, splines="off", **options)
        areas = auroc(default), auroc(linear), boosted_auroc(default, path, "no_header" not in options)
        curved = default.explanation.curves["label"].nunique()
        yield [name, *(f"{area:.4f}" for area in areas), f"{curved} of {len(default.model.names)}"]


if __name__ == "__main__":
    header = ["Table", "Default", "Linear (`--splines off`)", "Gradient boosting", "Labels with splines"]
    print_table(header, rows())
