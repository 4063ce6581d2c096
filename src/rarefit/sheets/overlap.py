"""Patients and cases that are in the test set too. They leave the training set."""

import numpy as np

from rarefit.notes import Note
from rarefit.sheets.patients import comparable
from rarefit.sheets.roles import holds_images
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.study import Cases
from rarefit.text import counted, quoted


def shared_rows(cases: Cases, test: Cases, id_column: str | None) -> tuple[np.ndarray, list[Note]]:
    """Which of `cases` belong to a patient, or bear an id, that `test` has too."""
    candidates = {}
    if cases.patient_ids and test.patient_ids:
        candidates["patient"] = cases.patient_ids, test.patient_ids
    if id_column and id_column in test.sheet and _names_cases(cases.sheet, test.sheet, id_column):
        noun = "image" if holds_images(cases.sheet[id_column]) else "id"
        candidates[noun] = cases.sheet[id_column].categories, test.sheet[id_column].categories
    leaving, notes = np.zeros(len(cases), dtype=bool), []
    for noun, (ours, theirs) in candidates.items():
        our_ids, their_ids = comparable([ours, theirs])
        shared = (our_ids >= 0) & np.isin(our_ids, their_ids)
        if shared.any():
            names = [ours.names[code] for code in np.unique(ours.codes[shared])]
            summary = (
                f"{counted(len(names), f'shared {noun}')} between {cases.sheet.source} and the test set, "
                f"{test.sheet.source}. Their {counted(int(shared.sum()), 'row')} left the training set"
            )
            message = f"{summary}: {quoted(names, 3)}."
            notes.append(Note("warning", f"shared_{noun}s", test.sheet.source, message, f"{summary}."))
            leaving |= shared
    return leaving, notes


def _names_cases(sheet: Sheet, test: Sheet, id_column: str) -> bool:
    """Row numbers start again in each file, so equal ones are one case only if the rows agree elsewhere."""
    if np.isnan(sheet[id_column].head.numbers.values).any():
        return True
    our_ids, their_ids = comparable([sheet[id_column].categories, test[id_column].categories])
    _, ours, theirs = np.intersect1d(our_ids, their_ids, return_indices=True)
    agreement = [
        np.mean(np.equal(*comparable([sheet[name].take(ours).text, test[name].take(theirs).text])))
        for name in sheet.names[:50]
        if len(ours) and name != id_column and name in test
    ]
    return bool(agreement) and np.quantile(agreement, 0.2) > 0.9
