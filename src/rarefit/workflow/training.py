"""`train`: from a sheet to a validated model and its report."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from rarefit.checks import check_sample_size
from rarefit.encoding import Encoder
from rarefit.explain.summary import explain_model
from rarefit.notes import Note, Progress, RarefitError, Say, silent
from rarefit.options import Options
from rarefit.sheets import Source, Study
from rarefit.text import quoted
from rarefit.validation.options import Features, Search
from rarefit.workflow.cluster import on_cluster
from rarefit.workflow.dataset import Dataset, join, read
from rarefit.workflow.fitting import ClassTask, LabelTask, choose_task
from rarefit.workflow.folding import Folds, choose_folds
from rarefit.workflow.output import check_folder
from rarefit.workflow.run import Run
from rarefit.workflow.trained import Trained, subgroups_of


def train(
    data: Source,
    labels: Any = None,
    *,
    out: str | Path | None = None,
    force: bool = False,
    progress: Progress = silent,
    say: Say = silent,
    **keywords: Any,
) -> Run:
    """Fit a classifier to a sheet, a DataFrame or a folder with one subfolder of images for each class.

    Every option of `rarefit train` is a keyword, with underscores for hyphens and a list where the
    option can be repeated: `group="patient"`, `ignore=["site", "note_*"]`, `threshold="sensitivity=0.9"`,
    `test=other_frame`. Nothing is written unless `out` is given; `Run.save` writes later.
    """
    options = Options.of("train", labels=labels, **keywords)
    if out is not None:
        check_folder(out, force)
    study, source = read(data, options)
    task = choose_task(study.scheme, options)
    _check_early(study, options)
    for line in study.describe():
        say(line)

    dataset = join(study, source, progress, say)
    study, folds = choose_folds(dataset.study, options.folds, options.seed)
    trained = _fit(dataset.narrowed_to(study), folds, task, options, progress)
    progress("Measuring", 0, 1)
    run = trained.to_run()
    progress("Measuring", 1, 1)
    if out is not None:
        run.save(out, force)
    return run


def _check_early(study: Study, options: Options) -> None:
    """Refuse now what would otherwise come to light after the slow work."""
    targets = study.training.indicators(len(study.scheme.names))
    if not ((targets == 1).any(axis=0) & (targets == 0).any(axis=0)).any():
        raise RarefitError(
            f"{study.cases.sheet.source}: all training rows have the same {quoted(study.scheme.columns)}, so "
            "there is nothing to learn. Check --labels, and --blank if a blank cell means negative."
        )
    subgroups_of(study.training, options)
    if study.test is not None:
        subgroups_of(study.test, options, study.training)
        for name in study.features:
            study.test.sheet.name_of(name, "The test set needs every feature")


def _fit(
    dataset: Dataset, folds: Folds, task: LabelTask | ClassTask, options: Options, progress: Progress
) -> Trained:
    study, cases, vectors = dataset.study, dataset.study.training, dataset.vectors
    encoder, table, notes = _encode(study, options)
    with on_cluster(vectors, options.scheduler) if options.scheduler else nullcontext(vectors) as embedding:
        fitted = task.fit(_beside(table, embedding), cases, folds.of_row, progress)
    explanation = explain_model(
        fitted.validated.model,
        study.scheme.names,
        study.scheme.positive,
        encoder,
        _beside(table, vectors),
        cases.targets,
        cases.groups,
        Search.of(options),
        progress,
    )
    return Trained(options, dataset, folds, encoder, fitted, explanation, notes)


def _encode(study: Study, options: Options) -> tuple[Encoder | None, Features, list[Note]]:
    if not study.features:
        return None, Features([]), []
    encoder, encoded = Encoder.fit(
        study.training.sheet,
        study.features,
        penalised=Search.of(options).penalised,
        splines=options.splines == "on" or (options.splines == "auto" and Search.of(options).penalised),
        references=dict(item.split("=", 1) for item in options.reference),
    )
    notes = [*encoded.notes, *check_sample_size(study, len(encoder.terms))]
    return encoder, Features([encoded.matrix], encoded.curves), notes


def _beside(table: Features, embedding: Any) -> Features:
    return table if embedding is None else replace(table, parts=[*table.parts, embedding])
