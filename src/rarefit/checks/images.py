"""What images tell about their rows: patients, copies, shortcuts and strangers.

`images` holds the `Joined.facts` of each usable image. Its `row` counts the study's cases, then its test set.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from rarefit.images.folders import patients_in_paths
from rarefit.images.matching import note_on_images
from rarefit.notes import Note
from rarefit.options import Options
from rarefit.sheets import Cases, Sheet, Study
from rarefit.sheets.patients import group_codes, tied
from rarefit.sheets.roles import is_named
from rarefit.sheets.spelling import Levels
from rarefit.text import counted, decimal, listed

COPIED_SHARE = 0.3  # A series is a copy if more than this share of its slices are.
_FEW_IMAGES = 8
_ACQUISITION = (
    r"(.+ )?(view|projection|ap/pa|frontal/lateral|modality|site|hospital|cent(er|re)|clinic|institution"
    r"|scanner|manufacturer|vendor|device|source|dataset)( .+)?"
)


def check_images(study: Study, images: pd.DataFrame, options: Options, trains: bool) -> Study:
    """Keep patients and copies in one group each, and out of training if they are in the test set."""
    rows, groups = images["row"].to_numpy(), _stacked(study, "groups")
    if (options.group or "").lower() != "none":
        study, patients = _find_patients(study, images, options)
        groups = tied(groups, np.arange(len(groups)), patients)
        cause = f"of a patient in the test set, as {listed(study.clues)} show (--group none keeps them)"
        study = _without_test_groups(study, groups, images, "shared_patients", cause)
    study = study.noting(_repeated_labels(study, images) if trains and options.per is None else ())
    groups, used = _merged(groups, rows, _copy_keys(images), len(rows))
    study = study.noting(_copy_notes(study, copy_pairs(images.assign(tied=used)), trains))
    cause = "that is a copy of a test image, or is of the same patient as such a copy"
    study = _without_test_groups(study, groups, images, "identical_images", cause)
    if groups.max() == _stacked(study, "groups").max() and not study.clues:
        return study
    return _changed(study, groups, lambda cases, codes: replace(cases, groups=group_codes(codes)))


def _find_patients(study: Study, images: pd.DataFrame, options: Options) -> tuple[Study, np.ndarray]:
    """The sheet's patients, joined wherever a DICOM study, a PatientID or a path says that two are one."""
    stated, rows = _stacked(study, "patient_codes"), images["row"].to_numpy()
    patients, _ = _merged(stated, rows, images["study"], len(rows))
    most = max(10, study.cases.n_patients // 10) if study.grouping else len(rows)
    patients, by_header = _merged(patients, rows, images["patient"], most)
    clues = ["the DICOM headers"] if by_header.any() or patients.max() < stated.max() else []
    if n_ignored := np.sum(images["patient"].notna() & ~by_header):
        message = (
            f"The PatientID of {counted(n_ignored, 'image')} is shared so widely that it was taken for a "
            "placeholder. If it is real, give the patients in a column of the sheet."
        )
        study = study.noting(
            [Note("note" if study.grouping else "warning", "placeholder", "images", message)]
        )
    names = images["patient"].astype(object).where(by_header)
    if options.group_pattern is None:
        outcomes = pd.util.hash_pandas_object(pd.DataFrame(_labels(study)[rows]), index=False).to_numpy()
        keys, before = patients_in_paths(images["place"], outcomes, len(study.scheme.names)), patients.max()
        patients, used = _merged(patients, rows, keys, 10 if study.grouping or clues else len(rows))
        clues += ["the paths"] if patients.max() < before else []
        names = names.fillna(keys.where(used))
    if not clues:
        return study, patients
    notes = [note for note in study.notes if note.check != "patients_unknown"]
    # A patient whom the sheet does not name goes by a pseudonym, a part of a path, or the id of a row.
    keyed = pd.concat([study.keys(cases) for cases in _parts(study)], ignore_index=True).astype(str)
    named = keyed.iloc[:, -1] if study.grouping else names.groupby(rows).first().reindex(keyed.index)
    named = named.fillna(keyed.iloc[:, 0]).groupby(patients).first().to_numpy()

    def identified(cases: Cases, own: np.ndarray) -> Cases:
        codes, distinct = pd.factorize(own)
        return replace(cases, patient_ids=Levels(codes, named[distinct].tolist()))

    return _changed(replace(study, clues=tuple(clues), notes=notes), patients, identified), patients


def _repeated_labels(study: Study, images: pd.DataFrame) -> Iterator[Note]:
    """A study's label, written on the row of each film, counts the studies with more films more often."""
    studies = images.drop_duplicates("row").set_index("row")["study"].dropna()
    agree = pd.DataFrame(_labels(study)).groupby(studies).nunique().le(1).all(axis=None)
    if agree and len(studies) > 1.1 * studies.nunique() > 10:
        message = (
            f"{len(studies):,} rows show {studies.nunique():,} DICOM studies, and a study's rows always have "
            "the same labels. If the labels are the studies', give --per with the study's column (`rarefit "
            "index` writes one). Otherwise the results count images, and so does the prevalence."
        )
        yield Note("note", "repeated_labels", "images", message)


def _copy_keys(images: pd.DataFrame) -> pd.Series:
    """Each image's `copy`, except for slices that unrelated series share, such as those beyond the body."""
    rows, keys = images["row"], images["copy"].astype("UInt64")
    sizes = rows.groupby(rows).transform("size")
    keys = keys.mask((sizes > 1) & images["blank"].eq(True))
    shared = rows.groupby(keys).transform("nunique") > 1
    telling = (sizes <= _FEW_IMAGES) | (shared.groupby(rows).transform("mean") > COPIED_SHARE)
    return keys.where(keys.isin(keys[telling].dropna()))


def copy_pairs(images: pd.DataFrame) -> pd.DataFrame:
    """Each image with a copy in a later row, which its columns `*_twin` describe. Test rows come last."""
    images = images[_copy_keys(images).notna()]
    twins = images.drop_duplicates("copy", keep="last").set_index("copy").add_suffix("_twin")
    return images.join(twins, on="copy").query("row != row_twin")


def _copy_notes(study: Study, pairs: pd.DataFrame, trains: bool) -> Iterator[Note]:
    labels, n_training = _labels(study), len(study.cases) if trains else 0
    conflict = (np.abs(labels[pairs["row"]] - labels[pairs["row_twin"]]) > 0).any(axis=1)
    in_training = pairs["tied"] & (pairs["row_twin"] < n_training)
    for marked, action in (
        (in_training, "Copies were kept in one fold"),
        (pairs["row"] >= n_training, "Test images that repeat count twice. Remove one of each pair"),
        (pairs["tied"] & conflict, "Their labels conflict. Check which is right"),
        (~pairs["tied"], "Too many share one picture to fit in one fold. Remove them"),
    ):
        if len(names := (pairs["name"] + " = " + pairs["name_twin"])[marked]):
            summary = f"Found {counted(len(names), 'image')} identical or nearly so to another. {action}"
            yield note_on_images(
                "note" if marked is in_training else "warning", "identical_images", summary, names
            )


def _without_test_groups(
    study: Study, groups: np.ndarray, images: pd.DataFrame, check: str, cause: str
) -> Study:
    ours, theirs = np.split(groups, [len(study.cases)])
    if not (leaked := np.isin(ours, theirs) & study.used).any():
        return study
    summary = f"Left out {counted(leaked.sum(), 'training row')} with an image {cause}"
    names = images["name"][images["row"].isin(np.flatnonzero(leaked))]
    note = note_on_images("warning", check, summary, names)
    notes = [note for note in study.notes if note.check != "none_shared"]
    reason = "whose patient is also" if check == "shared_patients" else "linked to a copy of an image"
    return replace(study, notes=notes).exclude(leaked[study.used], note, reason=f"{reason} in the test set")


def _parts(study: Study) -> list[Cases]:
    return [cases for cases in (study.cases, study.test) if cases is not None]


def _labels(study: Study) -> np.ndarray:
    return np.vstack([cases.indicators(len(study.scheme.names)) for cases in _parts(study)])


def _stacked(study: Study, field: str) -> np.ndarray:
    """The cases' codes and then the test set's, which are others."""
    codes = [np.arange(len(c)) if getattr(c, field) is None else getattr(c, field) for c in _parts(study)]
    return group_codes(np.concatenate([own + k * len(study.cases) for k, own in enumerate(codes)]))


def _merged(
    groups: np.ndarray, rows: np.ndarray, keys: pd.Series, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The groups tied by equal keys, and which keys were used.

    Keys that would make one group of over `most`, or of over a third of all, are no patient's and no copy's.
    """
    codes = pd.factorize(keys)[0]
    merged = tied(groups, rows[codes >= 0], codes[codes >= 0])
    sizes = np.bincount(merged[np.unique(groups, return_index=True)[1]])
    used = (codes >= 0) & (sizes[merged[rows]] <= min(most, max(3, len(np.unique(groups[rows])) / 3)))
    return tied(groups, rows[used], codes[used]), used


def _changed(study: Study, codes: np.ndarray, change: Callable[[Cases, np.ndarray], Cases]) -> Study:
    cases, *test = map(change, _parts(study), np.split(codes, [len(study.cases)]))
    return replace(study, cases=cases, test=test[0] if test else None)


def unfamiliar_rows(images: pd.DataFrame, n_rows: int) -> tuple[Any, list[Note]]:
    """1 where the mean `distance` of a row's images is over 1. A few just over it are to be expected."""
    distance = images.groupby("row")["distance"].mean()
    far = distance[distance > 1].sort_values(ascending=False)
    summary = (
        f"Found {counted(len(far), 'unfamiliar case')} among {len(distance):,}. Their images are unlike "
        "those that trained the model, as about 1% of ordinary ones are too. Check the body part, view "
        "and grey scale before you rely on their risks"
    )
    names = images.sort_values("distance").groupby("row")["name"].last()[far.index]
    grave = len(far) > 0.03 * len(distance) or far.max() > 2
    notes = [note_on_images("warning" if grave else "note", "unfamiliar", summary, names)] if len(far) else []
    return (distance > 1).astype("Int8").reindex(range(n_rows)).array, notes


def acquisition_columns(study: Study, options: Options) -> list[str]:
    """The columns that say how or where an image was taken, and those by which results are divided."""
    sheet = study.cases.sheet
    named = sheet.named([*options.subgroup, str(options.folds)])
    found = (name for name, column in sheet.items() if name in named or is_named(column, _ACQUISITION))
    return [name for name in found if name not in study.scheme.columns]


def find_shortcuts(
    sheet: Sheet, names: list[str], images: pd.DataFrame, outcomes: pd.DataFrame, risks: pd.DataFrame
) -> Iterator[Note]:
    """Where the way an image was taken predicts a label, and the model ranks far worse among like images."""
    facts = images.groupby("row")[["view", "modality", "site"]].first().reindex(outcomes.index)
    clues = {f"The DICOM header's {name}": pd.factorize(values)[0] for name, values in facts.items()}
    clues |= {repr(name): sheet[name].categories.codes for name in names if name in sheet}
    for (clue, levels), label in product(clues.items(), outcomes):
        known = (levels >= 0) & outcomes[label].notna() & risks[label].notna()
        y, risk, level = outcomes[label][known], risks[label][known], levels[known]
        if not 1 < len(np.unique(level)) <= min(50, len(y) / 10):
            continue
        alone = _ranked(y, y.groupby(level).transform("mean"), 0 * level)["auroc"][0]
        if not (alone > 0.62 and (overall := _ranked(y, risk, 0 * level)["auroc"][0]) > 0.62):
            continue
        within = _ranked(y, risk, level).query("fewer >= 5")
        # Two and a half standard errors, unless the levels leave almost nothing to compare within them.
        margin = np.maximum(0.1, 0.75 / np.sqrt(within["fewer"]) if alone < 0.95 else 0)
        worse = within["auroc"][overall - within["auroc"] > margin]
        if len(worse) or (within.empty and alone > 0.95):
            found = f"only {decimal(worse.min(), 2)}" if len(worse) else "cannot be measured"
            message = (
                f"{clue} predicts {label!r} by itself (AUROC {decimal(alone, 2)}). The model's AUROC is "
                f"{decimal(overall, 2)} overall, but {found} among images with the same value of it. So the "
                "model may have learned how the images were taken, and not the finding. Train on images with "
                "one value, or with a similar share of positives for each value."
            )
            yield Note("warning", "shortcut", str(label), message, gravity=alone)


def _ranked(y: pd.Series, score: pd.Series, level: np.ndarray) -> pd.DataFrame:
    """The AUROC in each level and, at -1, over all their pairs; and the size of the smaller class."""
    yes, no, ranks = (each.groupby(level).sum() for each in (y, 1 - y, y * score.groupby(level).rank()))
    wins = ranks - yes * (yes + 1) / 2
    table = pd.DataFrame({"wins": wins, "pairs": yes * no, "fewer": np.minimum(yes, no)})
    table.loc[-1] = table.sum()
    return table.assign(auroc=table["wins"] / table["pairs"])
