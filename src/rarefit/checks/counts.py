"""Labels and missing values, counted."""

import numpy as np
import pandas as pd

from rarefit.losses import class_weights
from rarefit.sheets import Cases, LabelScheme, Study


def count_labels(cases: Cases, scheme: LabelScheme) -> pd.DataFrame:
    """Rows and patients for each label or class, among those in which it is known."""
    targets = cases.indicators(len(scheme.names))
    known, positive = ~np.isnan(targets), targets == 1
    rows, positives = known.sum(axis=0), positive.sum(axis=0)
    w_pos, w_neg = class_weights(targets)
    return pd.DataFrame(
        {
            "label": scheme.names,
            "rows": rows,
            "positives": positives,
            "patients": count_patients(known, cases),
            "positive_patients": count_patients(positive, cases),
            "prevalence": positives / np.where(rows, rows, np.nan),
            "w_pos": np.where(rows, w_pos, np.nan),
            "w_neg": np.where(rows, w_neg, np.nan),
        }
    )


def count_patients(marked: np.ndarray, cases: Cases) -> np.ndarray:
    """For each column of an (n, k) mask, the patients with a marked row."""
    if cases.patient_codes is None:
        return marked.sum(axis=0)
    if marked.all():
        return np.full(marked.shape[1], cases.n_patients)
    return np.array([np.count_nonzero(np.bincount(cases.patient_codes[rows])) for rows in marked.T])


def count_together(cases: Cases, scheme: LabelScheme) -> pd.DataFrame:
    """The rows in which both labels of each pair are positive."""
    positive = (cases.indicators(len(scheme.names)) == 1).astype(float)
    names = list(scheme.names)
    return pd.DataFrame((positive.T @ positive).astype(int), pd.Index(names, name="label"), names)


def count_missing(study: Study) -> pd.DataFrame:
    """The missing cells of each feature column, and of each that was left out for being empty."""
    sheet = study.cases.sheet
    counts = {
        name: int(np.isnan(sheet[name].numbers.values).sum())
        if kind == "number"
        else sheet[name].categories.n_missing
        for name, kind in study.features.items()
    }
    counts |= {note.subject: sheet.n_rows for note in study.notes if note.check == "empty"}
    missing = np.array(list(counts.values()), dtype=int)
    return pd.DataFrame({"column": list(counts), "missing": missing, "share": missing / sheet.n_rows})
