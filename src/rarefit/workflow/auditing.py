"""`audit`: count a sheet's labels and check it, without training."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rarefit.checks import check_sample_size, check_study, count_labels, count_missing, count_together
from rarefit.encoding import Encoder
from rarefit.notes import Note, Progress, Say, silent
from rarefit.options import Options
from rarefit.sheets import Source, Study, read_study
from rarefit.workflow import provenance
from rarefit.workflow.output import check_folder
from rarefit.workflow.reporting import audit_report
from rarefit.workflow.reporting.facts import Facts
from rarefit.workflow.run import Run


def audit(
    data: Source,
    labels: Any = None,
    *,
    test: Source | Sequence[Source] | None = None,
    out: str | Path | None = None,
    force: bool = False,
    progress: Progress = silent,
    say: Say = silent,
    **keywords: Any,
) -> Run:
    """Count the labels of a sheet or DataFrame, and run the checks that `train` runs.

    The keywords are those of `train` that say how to read a sheet. Without `labels`, a column that lists
    findings is used, or else the 0/1 columns. The run has the tables `labels`, `together`, `missing` and
    `checks`; they count every row that is not a test row.
    """
    options = Options.of("audit", labels=labels, test=test, **keywords)
    if out is not None:
        check_folder(out, force)
    study = read_study(data, options, options.test)
    for line in study.describe():
        say(line)
    progress("Checking", 0, 1)
    study = check_study(study)
    notes = [*study.notes, *_feature_notes(study)]
    counts, missing = count_labels(study.cases, study.scheme), count_missing(study)
    together = count_together(study.cases, study.scheme)
    progress("Checking", 1, 1)

    given = options.recorded(options.given)
    command = provenance.command_line("audit", study.cases.sheet.source, given)
    draw = partial(audit_report, Facts.of(study, study.cases, counts, notes, command), together, missing)
    tables = {"labels": counts, "together": together.reset_index(allow_duplicates=True), "missing": missing}
    run = Run(tables, notes, draw)
    if out is not None:
        run.save(out, force)
    return run


def _feature_notes(study: Study) -> list[Note]:
    """What training would find on encoding the features and the test set."""
    if not (study.features and study.used.any()):
        return []
    encoder, encoded = Encoder.fit(study.training.sheet, study.features)
    notes = [*encoded.notes, *check_sample_size(study, len(encoder.terms))]
    if study.test is not None and all(name in study.test.sheet for name in study.features):
        notes += encoder.transform(study.test.sheet).notes
    return notes
