"""From the user's files to the rows that train and the rows that test: read, checked and joined."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rarefit import images
from rarefit.checks import check_study
from rarefit.errors import RarefitError
from rarefit.notes import Note
from rarefit.progress import Progress, Say
from rarefit.sheets import Source, Study, read_sheet, read_study
from rarefit.workflow.inputs import key_column
from rarefit.workflow.options import TrainOptions
from rarefit.workflow.provenance import name_of


@dataclass(frozen=True)
class Dataset:
    """`joined` holds a vector for each of the rows that `study` first meant to train on, then for each
    test row. `first_used` marks the former among the study's cases, since more may be excluded later."""

    study: Study
    joined: images.Joined | None = None
    first_used: np.ndarray | None = None

    @property
    def training_vectors(self) -> np.ndarray | None:
        if self.joined is None:
            return None
        return self.joined.take(np.flatnonzero(self.study.used[self.first_used]))

    @property
    def test_usable(self) -> np.ndarray:
        n_test = len(self.study.test or ())
        if self.joined is None:
            return np.ones(n_test, bool)
        return self.joined.found[len(self.joined.found) - n_test :]

    @property
    def test_vectors(self) -> np.ndarray | None:
        if self.joined is None:
            return None
        usable = self.test_usable
        return self.joined.take(len(self.joined.found) - len(usable) + np.flatnonzero(usable))


def read(data: Source, options: TrainOptions) -> tuple[Study, images.Source | None]:
    """The checked study, and where its rows' vectors will come from. Nothing slow happens here."""
    notes: list[Note] = []
    if isinstance(data, str | Path) and Path(data).is_dir():
        data, options, notes = _from_class_folders(Path(data), options)
    sheet = read_sheet(data, options.sheet, header=not options.no_header)
    source = images.open_source(
        options.images,
        options.embeddings,
        options.backbone,
        device=options.device,
        skip_bad=options.skip_bad_images,
        scheduler=options.scheduler,
    )
    if source is not None:
        options = options.model_copy(update={"id": key_column(sheet, source, options.id)})
    elif options.scheduler:
        raise RarefitError(
            "--scheduler spreads --images or --embeddings. A table is fitted here: leave it out."
        )
    if not options.labels:
        raise RarefitError(f"Say which column of {sheet.source} to predict, with --labels.")
    reserved = [sheet.name_of(options.site_column, "--folds")] if options.site_column else []
    study = read_study(sheet, options, tests=options.test, reserved=reserved, default_features=source is None)
    study.require_trainable(needs_features=source is None)
    return check_study(replace(study, notes=[*notes, *study.notes])), source


def join(study: Study, source: images.Source | None, progress: Progress, say: Say) -> Dataset:
    """Fetch the vectors. Rows without one, and copies of test images, leave the training set."""
    if source is None:
        return Dataset(study)
    name, n_training = study.cases.sheet.source, len(study.training)
    sheets = [cases.sheet for cases in (study.training, study.test) if cases is not None]
    ids = pd.concat([sheet.frame([study.id_column])[study.id_column] for sheet in sheets], ignore_index=True)
    joined = source.join(ids, name, progress)
    say(joined.summary)

    trains = np.arange(len(ids)) < n_training
    leaked, notes = images.copies_in_test(
        joined.fingerprints, joined.found & trains, joined.found & ~trains, name
    )
    kept = (joined.found & ~leaked)[:n_training]
    first_used = study.used
    study = study.exclude(~kept, *joined.notes, *notes)
    return Dataset(_tie_copies(study, joined.fingerprints[:n_training][kept]), joined, first_used)


def _tie_copies(study: Study, fingerprints: np.ndarray) -> Study:
    image, distinct = pd.factorize(fingerprints)
    if not (n_copies := len(image) - len(distinct)):
        return study
    message = f"{n_copies:,} images are identical to an earlier one. Copies were kept in one fold."
    note = Note("note", "identical images", study.cases.sheet.source, message)
    return replace(study.tie(image), notes=[*study.notes, note])


def _from_class_folders(folder: Path, options: TrainOptions) -> tuple[Source, TrainOptions, list[Note]]:
    table, notes = images.class_folder_sheet(folder)
    sheet = read_sheet(table)
    sheet = replace(sheet, origin=replace(sheet.origin, source=name_of(folder)))
    roles = {"labels": ("class",), "id": "image", "split": "split" if "split" in table else None}
    return sheet, options.model_copy(update=roles | {"images": None if options.embeddings else folder}), notes
