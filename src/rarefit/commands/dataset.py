"""From the user's files to the rows that train and the rows that test: read, checked and joined."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefit import images
from rarefit.checks import check_overlap, check_study
from rarefit.checks.images import check_images
from rarefit.commands.output import check_review
from rarefit.commands.predict import Inputs, folder_cases, key_column, sheet_of_folder
from rarefit.commands.study_design import NO_IMAGE, apply_design, design_columns
from rarefit.notes import Note, Progress, RarefitError, Say
from rarefit.options import Options
from rarefit.sheets import Source, Study, read_sheet, read_study


@dataclass(frozen=True)
class Dataset:
    """A study, and the vectors of its training rows and of its `test_usable` rows, if it has any."""

    study: Study
    test_usable: np.ndarray
    vectors: np.ndarray | None = None
    test_vectors: np.ndarray | None = None
    provenance: images.Provenance | None = None
    image_table: pd.DataFrame | None = None  # See checks/images.py.
    model_facts: dict[str, Any] = field(default_factory=dict)


def read(data: Source, options: Options) -> tuple[Study, images.VectorSource | None]:
    """The checked study, and where its rows' vectors will come from. Nothing slow happens here."""
    notes: list[Note] = []
    if isinstance(data, str | Path) and Path(data).is_dir():
        data, options, notes = from_class_folders(Path(data), options)
    sheet, options = read_sheet(data, options), options.but(per=None) if options.per == "none" else options
    source = images.open_source(options)
    check_review(options.review, options.out, options.force, options.images)
    if source is not None:
        options = options.but(**{"id": key_column(sheet, source, options.id)})
    elif options.scheduler:
        raise RarefitError("--scheduler applies only to --images or --embeddings. For a table, leave it out.")
    if not options.labels:
        raise RarefitError(f"Say which column of {sheet.source} to predict, with --labels.")
    reserved = [sheet.name_of(options.folds, "--folds")] if isinstance(options.folds, str) else []
    reserved += design_columns(sheet, options)
    study = read_study(sheet, options, tests=options.test, reserved=reserved, default_features=source is None)
    study = apply_design(check_overlap(study), options)
    study.require_trainable(needs_features=source is None)
    return check_study(study.noting(notes)), source


def join(
    study: Study, source: images.VectorSource | None, options: Options, progress: Progress, say: Say
) -> Dataset:
    """Fetch the vectors. Rows without one, test patients and copies of test images leave the training set."""
    if source is None:
        return Dataset(study, np.ones(len(study.test or ()), bool))
    key, n_cases = str(study.image_column), len(study.cases)
    ids = [cases.sheet.frame([key])[key] for cases in (study.training, study.test) if cases is not None]
    joined = source.join(pd.concat(ids, ignore_index=True), study.cases.sheet.source, progress)
    say(joined.summary)
    progress("Finding copies", 0, 1)
    rows = np.flatnonzero(np.append(study.used, np.ones(len(study.test or ()), bool)))
    table = joined.table(None).assign(copy=joined.copies(), row=lambda own: rows[own["row"]])
    study = study.exclude(joined.counts[rows < n_cases] == 0, *joined.notes, reason=NO_IMAGE)
    study = check_images(study, table, options, trains=True)
    study.require_trainable(needs_features=False)
    say(study.describe_patients())

    trains, tests = np.isin(rows, np.flatnonzero(study.used)), (rows >= n_cases) & (joined.counts > 0)
    seen = table["row"][table["row"].isin(rows[trains])]
    groups = seen if study.cases.groups is None else study.cases.groups[seen]
    familiar = images.Familiar.of(joined.vectors, seen.index.to_numpy(), np.asarray(groups))
    table = table.assign(distance=joined.table(familiar)["distance"], trains=table.index.isin(seen.index))
    per = options.per if options.per != "none" else None
    if joined.counts.max() > 1 or joined.joined_by not in ("file", "folder"):
        per = images.learn_case_rule(table, per or joined.joined_by)
    facts = {"familiar": familiar, "per": per}
    vectors = joined.take(trains), joined.take(tests)
    return Dataset(study, tests[rows >= n_cases], *vectors, joined.provenance, table, facts)


def with_images(study: Study, inputs: Inputs, options: Options) -> tuple[Study, pd.DataFrame | None]:
    """For rows that a saved model scored: their patients and copies, and the table of their images."""
    study = replace(study, id_column=inputs.id_column or study.id_column)
    if inputs.joined is None:
        return study, None
    table = inputs.joined.table(inputs.familiar).assign(copy=inputs.joined.copies())
    if study.test is None:
        return check_images(study, table, options, trains=False), table
    tested = replace(study, cases=study.test, used=inputs.usable, test=None)
    tested = check_images(tested, table, options, trains=False)
    return replace(tested, cases=study.cases, used=study.used, test=tested.cases), table


def from_class_folders(
    folder: Path, options: Options, models_rule: str | None = None
) -> tuple[Source, Options, list[Note]]:
    """The sheet that a folder with a subfolder for each class stands for, and the options that read it."""
    (table, notes), rule = images.class_folder_sheet(folder), options.per or models_rule or "none"
    notes = [note for note in notes if (note.check, rule) != ("patients_unknown", "patient")]
    if rule != "none":
        table["case"] = folder_cases(table, folder, rule, options)[0]["case"]
    sheet = sheet_of_folder(table, folder)
    options = options.but(id="image", per="none" if rule == "none" else "case")
    roles = {"labels": ("class",), "split": "split" if "split" in table else None}
    return sheet, options.but(**roles | {"images": None if options.embeddings else folder}), notes
