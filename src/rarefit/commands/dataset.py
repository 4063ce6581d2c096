"""From the user's files to the rows that train and the rows that test: read, checked and joined."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rarefit import images
from rarefit.checks import check_overlap, check_study
from rarefit.commands.predict import key_column
from rarefit.commands.study_design import apply_design, design_columns
from rarefit.notes import Note, Progress, RarefitError, Say
from rarefit.options import Options, file_name
from rarefit.sheets import Source, Study, read_sheet, read_study
from rarefit.text import counted


@dataclass(frozen=True)
class Dataset:
    """A study, and the vectors of its training rows and of its `test_usable` rows, if it has any."""

    study: Study
    test_usable: np.ndarray
    vectors: np.ndarray | None = None
    test_vectors: np.ndarray | None = None
    provenance: images.Provenance | None = None


def read(data: Source, options: Options) -> tuple[Study, images.Source | None]:
    """The checked study, and where its rows' vectors will come from. Nothing slow happens here."""
    notes: list[Note] = []
    if isinstance(data, str | Path) and Path(data).is_dir():
        data, options, notes = _from_class_folders(Path(data), options)
    sheet = read_sheet(data, options)
    source = images.open_source(options)
    if source is not None:
        options = options.but(**{"id": key_column(sheet, source, options.id)})
    elif options.scheduler:
        raise RarefitError(
            "--scheduler spreads --images or --embeddings. A table is fitted here: leave it out."
        )
    if not options.labels:
        raise RarefitError(f"Say which column of {sheet.source} to predict, with --labels.")
    reserved = [sheet.name_of(options.folds, "--folds")] if isinstance(options.folds, str) else []
    reserved += design_columns(sheet, options)
    study = read_study(sheet, options, tests=options.test, reserved=reserved, default_features=source is None)
    study = apply_design(check_overlap(study), options)
    study.require_trainable(needs_features=source is None)
    return check_study(study.noting(notes)), source


def join(study: Study, source: images.Source | None, progress: Progress, say: Say) -> Dataset:
    """Fetch the vectors. Rows without one, and copies of test images, leave the training set."""
    if source is None:
        return Dataset(study, np.ones(len(study.test or ()), bool))
    name, key = study.cases.sheet.source, str(study.id_column)
    ids = [cases.sheet.frame([key])[key] for cases in (study.training, study.test) if cases is not None]
    joined = source.join(pd.concat(ids, ignore_index=True), name, progress)
    say(joined.summary)

    in_training = np.arange(len(joined.found)) < len(study.training)
    trains, tests = joined.found & in_training, joined.found & ~in_training
    leaked, notes = images.copies_in_test(joined.fingerprints, trains, tests, name)
    trains &= ~leaked
    study = study.exclude(~trains[in_training], *joined.notes, *notes)
    study.require_trainable(needs_features=False)
    study = _tie_copies(study, joined.fingerprints[trains])
    return Dataset(study, tests[~in_training], joined.take(trains), joined.take(tests), joined.provenance)


def _tie_copies(study: Study, fingerprints: np.ndarray) -> Study:
    image, distinct = pd.factorize(fingerprints)
    if not (n_copies := len(image) - len(distinct)):
        return study
    message = f"Found {counted(n_copies, 'image')} identical to an earlier one. Copies were kept in one fold."
    note = Note("note", "identical_images", study.cases.sheet.source, message)
    return study.tie(image).noting([note])


def _from_class_folders(folder: Path, options: Options) -> tuple[Source, Options, list[Note]]:
    table, notes = images.class_folder_sheet(folder)
    sheet = read_sheet(table)
    sheet = replace(sheet, origin=replace(sheet.origin, source=file_name(folder)))
    roles = {"labels": ("class",), "id": "image", "split": "split" if "split" in table else None}
    return sheet, options.but(**roles | {"images": None if options.embeddings else folder}), notes
