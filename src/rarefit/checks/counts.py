"""Labels and missing values, counted."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rarefit.rows import Rows
from rarefit.sheets import Cases, LabelScheme, Study
from rarefit.sheets.cells import Column, Kind


def count_labels(cases: Cases, scheme: LabelScheme, rows: Rows | None = None) -> pd.DataFrame:
    """Rows and patients for each label or class, among those in which it is known. Shares are weighted."""
    rows = Rows(cases.targets) if rows is None else rows
    targets, weighted = replace(cases, targets=rows.targets).indicators(len(scheme.names)), rows.uncensored()
    known, positive = ~np.isnan(targets), targets == 1
    prevalence = weighted.total(positive) / np.where(known.any(axis=0), weighted.total(known), np.nan)
    return pd.DataFrame(
        {
            "label": scheme.names,
            "rows": known.sum(axis=0),
            "positives": positive.sum(axis=0),
            "patients": count_patients(known, cases),
            "positive_patients": count_patients(positive, cases),
            "prevalence": prevalence,
            "w_pos": 1 - prevalence,
            "w_neg": prevalence,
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


def blank_cells(column: Column, kind: Kind) -> np.ndarray:
    return np.isnan(column.numbers.values) if kind == "number" else column.categories.codes < 0


def count_missing(study: Study) -> pd.DataFrame:
    """The missing cells of each feature column, and of each that was left out for being empty."""
    sheet = study.cases.sheet
    counts = {name: int(blank_cells(sheet[name], kind).sum()) for name, kind in study.features.items()}
    counts |= {note.subject: sheet.n_rows for note in study.notes if note.check == "empty"}
    missing = np.array(list(counts.values()), dtype=int)
    return pd.DataFrame({"column": list(counts), "missing": missing, "share": missing / sheet.n_rows})
