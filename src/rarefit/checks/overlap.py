"""Patients, images and cases that are in the test set too. They leave the training set."""

import numpy as np
import pandas as pd

from rarefit.notes import Note
from rarefit.sheets import Sheet, Study
from rarefit.sheets.patients import are_strangers, traits_of
from rarefit.sheets.roles import holds_images
from rarefit.sheets.spelling import Levels, match
from rarefit.text import counted, quoted


def check_overlap(study: Study, trains: bool = True) -> Study:
    """Unless the caller `trains` a model, the notes say what training would do."""
    if study.test is None:
        return study
    ours, theirs, key = study.cases.sheet, study.test.sheet, study.id_column or ""
    keys = {"patient": (study.cases.patient_ids, study.test.patient_ids)}
    if key in theirs and not study.id_is_patient:
        keys["image" if holds_images(ours[key]) else "id"] = ours[key].categories, theirs[key].categories
    between = f"between {ours.source} and the test set, {theirs.source}"
    for noun, (our_ids, their_ids) in keys.items():
        if our_ids is None or their_ids is None:
            continue
        shared, rows, their_rows = _shared_ids(our_ids, their_ids)
        pairs = ours.take(rows), theirs.take(their_rows)
        if noun == "id" and ours[key].is_numeric and not _are_copies(*pairs):
            continue  # Row numbers start again in each file.
        if not len(rows) or (noun != "image" and are_strangers(*map(traits_of, pairs))):
            message = f"No {noun} is shared {between}."
            if len(rows):
                message += f" Both have {len(rows):,} of the ids, but age and sex show different people."
            study = study.noting([Note("note", "none_shared", theirs.source, message)])
            continue
        summary = (
            f"{counted(len(rows), f'shared {noun}')} {between}. Their {counted(shared.sum(), 'row')} "
            f"{'left' if trains else 'would leave'} the training set"
        )
        message = f"{summary}: {quoted((our_ids.names[code] for code in our_ids.codes[np.sort(rows)]), 3)}."
        note = Note("warning", f"shared_{noun}s", theirs.source, message, f"{summary}.")
        study = study.exclude(shared[study.used], note)
    return study


def _shared_ids(ours: Levels, theirs: Levels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which of our rows bear one of their ids; and for each shared id, its first row on either side.

    Programs differ in how they save an id: `13`, `13.0`, `00013`. Those are one id, unless a side
    itself holds two that differ only so.
    """
    written = [pd.Series(levels.names, dtype="str") for levels in (ours, theirs)]
    loose = [names.str.lower().str.replace(r"^0*(\d+)(\.0+)?$", r"\1", regex=True) for names in written]
    codes, _ = pd.factorize(pd.concat(loose if all(names.is_unique for names in loose) else written))
    our_codes, their_codes = np.split(codes, [len(ours.names)])
    our_ids = ours.spread(our_codes, -1)
    both, rows, their_rows = np.intersect1d(our_ids, theirs.spread(their_codes, -2), return_indices=True)
    return np.isin(our_ids, both), rows, their_rows


def _are_copies(ours: Sheet, theirs: Sheet) -> bool:
    """Whether the two sheets agree, row by row, in nearly all of their columns."""
    pairs = [(ours[name].text, theirs[name].text) for name in ours.names[:50] if name in theirs]
    equal = [other.spread(match(other.names, one.names), -1) == one.codes for one, other in pairs]
    return ours.n_rows > 0 and np.quantile(np.mean(equal, axis=1), 0.2, method="lower") > 0.9
