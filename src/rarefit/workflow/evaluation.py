"""`evaluate`: a saved model, or anyone's scores, against known labels."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rarefit.checks import count_labels
from rarefit.notes import Progress, RarefitError, Say, silent
from rarefit.options import Options, file_name
from rarefit.sheets import Source
from rarefit.workflow import provenance
from rarefit.workflow.measuring import Predictions, measure
from rarefit.workflow.model import Model, load
from rarefit.workflow.output import check_folder
from rarefit.workflow.predictions import prediction_table
from rarefit.workflow.reporting import evaluation_report
from rarefit.workflow.reporting.facts import Facts
from rarefit.workflow.run import Run, measured_tables
from rarefit.workflow.scored import Scored, from_columns, from_model
from rarefit.workflow.trained import subgroups_of

SavedModel = str | Path | Model


def evaluate(
    data: Source,
    labels: Any = None,
    *,
    scores: str | None = None,
    model: SavedModel | None = None,
    out: str | Path | None = None,
    force: bool = False,
    progress: Progress = silent,
    say: Say = silent,
    **keywords: Any,
) -> Run:
    """Measure the `scores` in a sheet or DataFrame, or those of a saved `model`, against its labels.

    `scores` names the columns, as in "{label}_pred". Every option of `rarefit evaluate` is a keyword:
    `group="patient"`, `threshold="youden"`, `subgroup=["sex"]`. With `split`, only test rows are measured.
    Nothing is written unless `out` is given; `Run.save` writes later.
    """
    options = Options.of("evaluate", labels=labels, scores=scores, model=model, **keywords)
    if out is not None:
        check_folder(out, force)
    scored = _score(data, scores, model, options, progress)
    for line in scored.study.describe():
        say(line)
    given = options.recorded(options.given)
    command = provenance.command_line("evaluate", scored.cases.sheet.source, given)
    progress("Measuring", 0, 1)
    run = _to_run(scored, options, command, _in_words(scores, model))
    progress("Measuring", 1, 1)
    if out is not None:
        run.save(out, force)
    return run


def _score(
    data: Source, scores: str | None, model: SavedModel | None, options: Options, progress: Progress
) -> Scored:
    if scores is not None and model is None:
        return from_columns(data, scores, options)
    if model is not None and scores is None:
        return from_model(data, load(model), options, progress)
    raise RarefitError("Say what to evaluate: either --scores '{label}_pred' or --model RUN, and not both.")


def _in_words(scores: str | None, model: SavedModel | None) -> str:
    if scores is not None:
        return f"the scores in {scores}"
    return "a rarefit model" if isinstance(model, Model) else f"the model in {file_name(model)}"


def _to_run(scored: Scored, options: Options, command: str, scored_by: str) -> Run:
    study, predictions, usable = scored.study, scored.predictions, scored.usable
    scheme, cases = study.scheme, scored.cases.take(usable)
    measured = measure(
        scheme.names,
        cases.targets,
        Predictions(predictions.risk[usable], predictions.decision[usable]),
        cases.groups,
        thresholds=scored.thresholds,
        population=scored.population,
        subgroups=subgroups_of(cases, options),
        seed=options.seed,
    )
    by_split, notes, labels = {"test": measured}, [*study.notes, *measured.notes], count_labels(cases, scheme)
    split = np.where(usable, "test", "excluded")
    rows = prediction_table(scheme, study.keys(scored.cases), split, predictions)
    results = {"measured": by_split, "threshold_rule": scored.rule, "population": scored.population}
    facts = Facts.of(study, cases, labels, notes, command, **results)
    tables = measured_tables(by_split) | {"predictions": rows, "labels": labels}
    return Run(tables, notes, partial(evaluation_report, facts, scored_by), measured=by_split)
