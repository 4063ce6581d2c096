"""`evaluate`: a saved model, or anyone's scores, against known labels."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rarefit.checks import count_labels
from rarefit.errors import RarefitError
from rarefit.progress import Progress, Say, quiet, silent
from rarefit.sheets import SheetOptions, Source
from rarefit.workflow import provenance
from rarefit.workflow.measuring import Predictions, measure
from rarefit.workflow.model import Model, load
from rarefit.workflow.options import TrainOptions
from rarefit.workflow.output import check_folder
from rarefit.workflow.predictions import prediction_table
from rarefit.workflow.reporting import facts
from rarefit.workflow.run import Run, measured_tables
from rarefit.workflow.scored import Scored, from_columns, from_model
from rarefit.workflow.trained import subgroups_of

_OPTIONS = {
    *SheetOptions.model_fields.keys() - {"features", "categorical"},
    *("threshold", "prevalence", "subgroup", "seed"),
    *("images", "embeddings", "backbone", "skip_bad_images", "device"),
}


def evaluate(
    data: Source,
    labels: Any = None,
    *,
    scores: str | None = None,
    model: str | Path | Model | Run | None = None,
    out: str | Path | None = None,
    force: bool = False,
    progress: Progress = silent,
    say: Say = quiet,
    **keywords: Any,
) -> Run:
    """Measure the `scores` in a sheet or DataFrame, or those of a saved `model`, against its labels.

    `scores` names the columns, as in "{label}_pred". Every option of `rarefit evaluate` is a keyword:
    `group="patient"`, `threshold="youden"`, `subgroup=["sex"]`. With `split`, only test rows are measured.
    Nothing is written unless `out` is given; `Run.save` writes later.
    """
    options = TrainOptions.checked({"labels": labels, **keywords})
    if unused := options.model_fields_set - _OPTIONS:
        raise RarefitError(f"{min(unused)!r} is an option of train, and evaluate fits nothing. Leave it out.")
    if out is not None:
        check_folder(out, force)
    scored, scored_by = _score(
        data, scores, model.model if isinstance(model, Run) else model, options, progress
    )
    for line in scored.study.describe():
        say(line)
    given = {"scores": scores, "model": model, **options.to_record(only_given=True)}
    progress("Measuring", 0, 1)
    run = _to_run(
        scored, options, provenance.command_line("evaluate", scored.cases.sheet.source, given), scored_by
    )
    progress("Measuring", 1, 1)
    if out is not None:
        run.save(out, force)
    return run


def _score(
    data: Source,
    scores: str | None,
    model: str | Path | Model | None,
    options: TrainOptions,
    progress: Progress,
) -> tuple[Scored, str]:
    """The scored rows, and words for what scored them."""
    if scores is not None and model is None:
        return from_columns(data, scores, options), f"the scores in {scores}"
    if model is not None and scores is None:
        name = "a rarefit model" if isinstance(model, Model) else f"the model in {provenance.name_of(model)}"
        return from_model(data, load(model), options, progress), name
    raise RarefitError("Say what to evaluate: either --scores '{label}_pred' or --model RUN, and not both.")


def _to_run(scored: Scored, options: TrainOptions, command: str, scored_by: str) -> Run:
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
    rows = prediction_table(
        scheme, study.keys(scored.cases), np.where(usable, "test", "excluded"), predictions
    )
    told = facts.Study(
        task=scheme.task,
        cohort=facts.Cohort(cases.sheet.source, len(cases), cases.n_patients),
        labels=labels,
        notes=notes,
        command=command,
        versions=provenance.versions(),
        group=study.group_column,
        outcome=scheme.columns[0] if len(scheme.columns) == 1 else None,
        positive=scheme.positive[scheme.names[0]] if scheme.task == "binary" else None,
        measured=by_split,
        threshold_rule=scored.rule,
        population=scored.population,
    )
    tables = measured_tables(by_split) | {"predictions": rows, "labels": labels}
    return Run(tables, notes, partial(_draw, told, scored_by), measured=by_split)


def _draw(study: facts.Study, scored_by: str) -> dict[str, str]:
    from rarefit.workflow.reporting import evaluation_report  # Drawing is slow to import.

    return evaluation_report(study, scored_by)
