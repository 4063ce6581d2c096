"""Rows that are the same case twice: within the training set, or in the test set too."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from rarefit.notes import Note
from rarefit.sheets import Cases, Sheet, Study
from rarefit.sheets.cells import Column, Kind
from rarefit.sheets.roles import holds_images
from rarefit.text import counted

# Rows of a few yes-or-no columns agree by chance. Equal rows count as copies only where fewer than this
# many such rows are expected, judging by how common their three rarest values are. Three, not all,
# because columns are not independent.
CHANCE = 0.02
_RAREST = 3
MOST_COPIES = 20  # More equal rows than this are a default, such as every value at its floor.
NEGLIGIBLE = 0.002  # A smaller share of copies cannot move a metric, and large tables often have them.


def check_duplicates(study: Study) -> Study:
    """Rows are copies if they share an id or, where no image tells them apart, every feature."""
    sheet = study.training.sheet
    if study.id_column and not study.id_is_patient:
        study = _tie(study, sheet[study.id_column].categories.codes, f"the {study.id_column!r}", negligible=0)
    if not study.features or (study.id_column and holds_images(sheet[study.id_column])):
        return study
    tests = [study.test.sheet] if study.test and all(n in study.test.sheet for n in study.features) else []
    ours, theirs = np.split(_copies([sheet, *tests], study.features), [sheet.n_rows])
    study = _tie(study, _without_visits(ours, study), "every feature", NEGLIGIBLE)
    return study.noting(_copies_in_test(tests[0], theirs, ours)) if tests else study


def _without_visits(copies: np.ndarray, study: Study) -> np.ndarray:
    """Equal rows of one patient, each with an id of its own, are visits at which nothing had changed."""
    patients = study.training.patient_codes
    if patients is None or not study.id_column or study.id_is_patient:
        return copies
    return np.where(pd.Series(patients).groupby(copies).transform("nunique") > 1, copies, -1)


def _copies(sheets: Sequence[Sheet], features: Mapping[str, Kind]) -> np.ndarray:
    """For the sheets' rows in turn, a number that copies share, or -1."""
    columns, digest = [], np.zeros(sum(sheet.n_rows for sheet in sheets), np.uint64)
    for name, kind in features.items():
        columns.append(bits := np.concatenate([_bits(sheet[name], kind) for sheet in sheets]))
        digest = (digest ^ bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        digest ^= digest >> np.uint64(29)
        if len(columns) in (5, 50) and np.diff(np.sort(digest)).all():  # Every row differs already.
            return np.full(len(digest), -1)
    pattern, _ = pd.factorize(digest)
    n_equal = np.bincount(pattern)[pattern]
    rows = np.flatnonzero((n_equal > 1) & (n_equal <= MOST_COPIES))
    copies = np.full(len(pattern), -1)
    if len(rows):
        rows = rows[_beyond_chance(columns, rows, n_equal[rows])]
        copies[rows] = pattern[rows]
    return copies


def _beyond_chance(columns: Sequence[np.ndarray], rows: np.ndarray, n_equal: np.ndarray) -> np.ndarray:
    """Which `rows` are too unusual to repeat by chance; none, if chance explains that many equal pairs."""
    n_rows = len(columns[0])
    rarest = np.ones((_RAREST + 1, len(rows)))
    expected_pairs = all_pairs = n_rows * (n_rows - 1) / 2
    for bits in columns:
        codes, _ = pd.factorize(bits)
        counts = np.bincount(codes)
        expected_pairs *= int(counts @ (counts - 1)) / 2 / all_pairs
        rarest[-1] = (counts[codes[rows]] - n_equal + 1) / n_rows
        rarest.sort(axis=0)
    too_many_pairs = (n_equal - 1).sum() / 2 > expected_pairs + 5 * np.sqrt(expected_pairs)
    return too_many_pairs & (n_rows * rarest[:-1].prod(axis=0) < CHANCE)


def _bits(column: Column, kind: Kind) -> np.ndarray:
    """64 bits for each cell, equal where the cells are."""
    if kind == "number":
        values = column.numbers.values
        return np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
    levels = column.categories
    return levels.spread(pd.util.hash_array(np.array(levels.names, object), categorize=False), 0, np.uint64)


def _tie(study: Study, keys: np.ndarray, what: str, negligible: float) -> Study:
    """Keep rows with equal keys in one fold, so that none is scored by a model that saw its twin."""
    _, first, key = np.unique(keys, return_index=True, return_inverse=True)
    rows = np.flatnonzero((keys >= 0) & (first[key] != np.arange(len(keys))))
    if not len(rows):
        return study
    cases, twins = study.training, first[key[rows]]
    matters = len(rows) > negligible * len(cases)
    action = (
        "each is in the same fold as the row it repeats" if matters else "so few cannot change the results"
    )
    finding = f"{what} repeats that of an earlier row. All were kept; {action}"
    notes = [_note("duplicate_rows", matters, cases, rows, twins, f": {finding}")]
    targets = cases.indicators(len(study.scheme.names))
    if (conflict := (np.abs(targets[rows] - targets[twins]) > 0).any(axis=1)).any():
        finding = " with conflicting labels. Both rows of each pair were kept; check which is right"
        finding += ", or pass --long if each row is one finding of a case" if cases.targets.ndim == 1 else ""
        notes.append(_note("conflicting_labels", matters, cases, rows[conflict], twins[conflict], finding))
    return study.noting(notes).tie(keys) if matters else study.noting(notes)


def _note(check: str, matters: bool, cases: Cases, rows: np.ndarray, twins: np.ndarray, finding: str) -> Note:
    source, numbers = cases.sheet.source, cases.sheet.origin.rows
    summary = f"{source} has {counted(len(rows), 'duplicate row')}{finding}."
    message = f"{summary} First: rows {numbers[twins[0]]} and {numbers[rows[0]]}."
    return Note("warning" if matters else "note", check, source, message, summary)


def _copies_in_test(test: Sheet, theirs: np.ndarray, ours: np.ndarray) -> list[Note]:
    n_shared = np.count_nonzero((theirs >= 0) & np.isin(theirs, ours))
    message = (
        f"In {counted(int(n_shared), 'test row')} of {test.n_rows:,}, every feature duplicates a training "
        "row. No id says that they are the same cases, so all were kept. If they are, the test results are "
        "too good: remove them."
    )
    matters = n_shared > NEGLIGIBLE * test.n_rows
    return [Note("warning" if matters else "note", "shared_rows", test.source, message)] if n_shared else []
