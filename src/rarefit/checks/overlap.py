"""Patients, images and cases that both train and test a model. They leave one of the two sets."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rarefit.checks.training_images import Recognised
from rarefit.model import Model
from rarefit.notes import Note, RarefitError
from rarefit.options import Options
from rarefit.sheets import Cases, Sheet, Study, read_sheet
from rarefit.sheets.patients import are_strangers, traits_of
from rarefit.sheets.roles import holds_images
from rarefit.sheets.spelling import Levels, match
from rarefit.text import counted, quoted

_FEWEST_PAIRS = 10


def check_overlap(study: Study, trains: bool = True) -> Study:
    """Unless the caller `trains` a model, the notes say what training would do."""
    if study.test is None:
        return study
    ours, theirs, key = study.cases.sheet, study.test.sheet, study.id_column or ""
    keys = {"patient": (study.cases.patient_ids, study.test.patient_ids)}
    if key in theirs and not study.id_is_patient:
        keys["image" if holds_images(ours[key]) else "id"] = ours[key].categories, theirs[key].categories
    pooled = study.image_column != study.id_column
    between = f"between {ours.source} and the test set, {theirs.source}"
    for noun, (our_ids, their_ids) in keys.items():
        if our_ids is None or their_ids is None:
            continue
        shared, rows, their_rows = _shared_ids(our_ids, their_ids)
        pairs = ours.take(rows), theirs.take(their_rows)
        if noun == "id" and ours[key].is_numeric and not (pooled or _are_copies(*pairs)):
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
        study = study.exclude(shared[study.used], note, reason=f"whose {noun} is also in the test set")
    return study


def find_training_rows(
    model: Model, study: Study, cases: Cases, risk: np.ndarray, seen: Recognised
) -> tuple[np.ndarray, list[Note]]:
    """Which `cases` trained a saved model, by its folder's ids and the images `seen`, given its `risk`."""
    trained, notes, sheet, source = np.zeros(len(cases), bool), [], cases.sheet, cases.sheet.source
    if (run := _training_rows(model)) is None:
        return trained, []
    columns = {k: column for k, name in enumerate(model.names) if (column := f"{name}_risk") in run}
    columns = columns or {0: run.names[run.names.index("fold") + 1]}  # An update may rename the outcome.
    held_out = np.column_stack([run[name].numbers.values for name in columns.values()])
    risk, inputs = risk[:, list(columns)], replace(sheet, columns={n: sheet[n] for n in model.columns})
    if (group := study.group_column) and group not in sheet and cases.patient_ids:
        sheet = sheet.adding(group, study.keys(cases)[group])
    keys = {"patient": (model.group_column, group), "id": (model.id_column, study.id_column)}

    def leave_out(shared: np.ndarray, noun: str, column: str) -> None:
        if (shared := shared & ~trained).any():
            summary = f"Left out {counted(shared.sum(), 'row')} of {source} whose {noun} trained {model.name}"
            message = f"{summary}: {quoted(dict.fromkeys(sheet[column].strings()[shared]), 3)}."
            notes.append(Note("warning", f"shared_{noun}s", source, message, f"{summary}."))
            trained[shared] = True

    for noun, (stored, found) in keys.items():
        if not (stored and stored in run and (name := stored if stored in sheet else found or "") in sheet):
            continue
        ours, theirs = replace(sheet[name], missing_codes=()).categories, run[stored].categories
        theirs = theirs.renamed([text.removeprefix("'") for text in theirs.names])  # As CSV files defuse it.
        shared, rows, their_rows = _shared_ids(ours, theirs)
        noun = "image" if noun == "id" and holds_images(run[stored]) else noun
        personal = (noun == "id" and run[stored].is_numeric) or traits_of(inputs).notna().any(axis=None)
        if noun != "patient" and len(rows) and seen.reused_names:
            message = f"{source} repeats file names that trained {model.name}, but for other pictures."
            notes.append(Note("note", "reused_names", source, f"{message} They were taken for new images."))
        elif noun != "image" and _show_strangers(risk[rows], held_out, their_rows, theirs, personal):
            message = (
                f"{len(rows):,} ids in {source} also trained {model.name}, but with unrelated risks. "
                "They were taken for other people who are numbered alike, and were kept."
            )
            notes.append(Note("note", "none_shared", source, message))
        else:  # A patient from the images may be a hash, so the row's id says more.
            leave_out(shared, noun, name if name in cases.sheet else study.id_column or name)
    if not any(note.check == "none_shared" for note in notes):
        leave_out(seen.patients, "patient", str(study.id_column))
    leave_out(seen.copies, "image", str(study.id_column))
    if trained.any() and trained[cases.labelled].all():
        raise RarefitError(
            f"Every row of {source} has an id, patient or image that trained {model.name}, whose own report "
            "has cross-validated results. Give new patients. If these are other people under the same ids, "
            "copy model.json out of the run folder, and give the copy."
        )
    if not notes and held_out.shape == risk.shape and _correlation(risk, held_out) > 0.8:
        message = f"{source} looks like the sheet that trained {model.name}. If so, the results are too good."
        notes.append(Note("warning", "shared_rows", source, message))
    return trained, notes


def _training_rows(model: Model) -> Sheet | None:
    if not (path := model.run_file("predictions.csv")):
        return None
    run = read_sheet(path, Options(no_header=False, encoding="utf-8", delimiter=",", decimal="."))
    trains = run["split"].strings() == "cv" if "split" in run and "fold" in run else np.zeros(0, bool)
    return run.take(trains) if trains.any() else None


def _show_strangers(
    risk: np.ndarray, held_out: np.ndarray, rows: np.ndarray, ids: Levels, personal: bool
) -> bool:
    """Whether those with `risk` only share numbers with the training `rows`, as cohorts that count from 1 do.

    A run folder holds no age or sex, so the risk stands in for them. It must be `personal`, that is alike in
    the rows of one id; where patients repeated in training, their own rows show whether it is.
    """
    numbers = pd.Series(ids.names, dtype="str").str.extract(r"(\d+)(?:\.0)?\D*$")[0].astype(float)
    if len(rows) < _FEWEST_PAIRS or not numbers.quantile(0.9) - numbers.quantile(0.1) < 10 * len(numbers):
        return False
    order = np.argsort(ids.codes, kind="stable")[ids.n_missing :]
    if len(same := np.flatnonzero(np.diff(ids.codes[order]) == 0)) >= _FEWEST_PAIRS:
        personal = _correlation(held_out[order[same]], held_out[order[same + 1]]) > 0.4
    return personal and _correlation(risk, held_out[rows]) < np.clip(3 / len(rows) ** 0.5, 0.2, 0.6)


@np.errstate(invalid="ignore", divide="ignore")
def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's, averaged over the labels; NaN for constant risks."""
    return pd.DataFrame(first).rank().corrwith(pd.DataFrame(second).rank()).mean()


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
