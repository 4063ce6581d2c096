"""`audit`: count a sheet's labels and check it, without training."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rarefit.checks import (
    check_overlap,
    check_sample_size,
    check_study,
    count_labels,
    count_missing,
    count_together,
)
from rarefit.commands.run import Run, start
from rarefit.commands.study_design import apply_design, design_columns, rows_of
from rarefit.features import Features
from rarefit.features.learning import learn_columns
from rarefit.notes import Note, Progress, Say, silent
from rarefit.options import Options
from rarefit.report.facts import Description, Facts, SheetSize
from rarefit.report.pages import audit_report
from rarefit.sheets import Source, Study, read_sheet, read_study


def audit(
    data: Source, labels: Any = None, *, progress: Progress = silent, say: Say = silent, **keywords: Any
) -> Run:
    """Count the labels of a sheet or DataFrame, and run the checks that `train` runs.

    The keywords are those of `train` that say how to read a sheet. Without `labels`, a column that lists
    findings is used, or else the 0/1 columns. The run has the tables `labels`, `together`, `missing` and
    `checks`; they count every row that is not a test row.
    """
    options = start("audit", labels=labels, **keywords)
    sheet = read_sheet(data, options)
    study = read_study(sheet, options, options.test, design_columns(sheet, options))
    study = apply_design(check_overlap(study, trains=False), options, stops=False)
    for line in replace(study, used=np.ones_like(study.used)).describe():  # An audit excludes nothing.
        say(line)
    progress("Checking", 0, 1)
    study = check_study(study)
    notes = [*study.notes, *_feature_notes(study, options)]
    counts = count_labels(study.cases, study.scheme, rows_of(study.cases, options))
    missing, together = count_missing(study), count_together(study.cases, study.scheme)
    progress("Checking", 1, 1)
    described = Description([], pd.DataFrame(), {"audit": SheetSize.of(study.cases)})
    facts = Facts.of("audit", options, study, described, counts, notes)
    draw = partial(audit_report, facts, together, missing)
    tables = {"labels": counts, "together": together.reset_index(allow_duplicates=True), "missing": missing}
    return Run(tables, notes, draw).saved_as_asked(options)


def _feature_notes(study: Study, options: Options) -> list[Note]:
    """What training would find on reading the features and the test set."""
    if not (study.features and study.used.any()):
        return []
    features = learn_columns(
        study.training.sheet, study.features, marks_missing=options.missing == "indicator"
    )
    rows = rows_of(study.training, options)
    notes = [*features.notes, *check_sample_size(study, len(features.layout.stated), rows)]
    if study.test is not None and all(name in study.test.sheet for name in study.features):
        notes += Features.read(features.blocks, study.test.sheet).notes
    return notes
