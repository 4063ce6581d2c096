"""`train`: from a sheet to a validated model and its report."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rarefit.checks import check_sample_size, count_labels
from rarefit.commands.dataset import Dataset, join, read
from rarefit.commands.describing import describe, measured_part, training_part
from rarefit.commands.load import load
from rarefit.commands.results import Split, measure_splits
from rarefit.commands.review import review_images
from rarefit.commands.run import Run, start
from rarefit.commands.study_design import NO_IMAGE, rows_of
from rarefit.explain.effects import EFFECT_COLUMNS
from rarefit.explain.explanation import MOST_INFERRED, explain_model
from rarefit.explain.inference import added_notes
from rarefit.features import EMBEDDING, Embedding, Features
from rarefit.features.learning import learn_columns
from rarefit.images.workers import connect
from rarefit.metrics.measure import CrossValidation
from rarefit.metrics.subgroups import find_subgroups
from rarefit.model import Labels
from rarefit.notes import Note, Progress, RarefitError, Say, silent
from rarefit.options import DECLARED, Options
from rarefit.report.facts import Facts, Training, versions
from rarefit.report.pages import training_report
from rarefit.sheets import Source, Study
from rarefit.text import quoted
from rarefit.validation import Plan, Search, Validated, validate
from rarefit.validation.sites import find_sites, shuffled_folds

_CLUSTER_BLOCK_BYTES = 64 * 2**20
_ROWS_WORTH_DROPPING_TEXT = 200_000


def train(
    data: Source, labels: Any = None, *, progress: Progress = silent, say: Say = silent, **keywords: Any
) -> Run:
    """Fit a classifier to a sheet, a DataFrame or a folder with one subfolder of images for each class.

    Every option of `rarefit train` is a keyword, with underscores for hyphens and a list where the
    option can be repeated: `group="patient"`, `ignore=["site", "note_*"]`, `threshold="sensitivity=0.9"`,
    `test=other_frame`. Nothing is written unless `out` is given; `Run.save` writes later.
    """
    options = start("train", labels=labels, **keywords)
    if options.added and (options.features or options.images or options.embeddings):
        options = options.but(features=(*options.features, *options.added))
    study, source = read(data, options)
    study, options = _with_added_columns(study, options)
    search = Search.of(options, study.scheme, study.training.sheet, study.features)
    _check_early(study, options)
    for line in study.describe(patients=source is None):
        say(line)
    dataset = join(study, source, options, progress, say)
    features, search = search.over(_learn_features(dataset, options))
    with _on_cluster(features, options.scheduler) as spread:
        fewer, without = search.without(spread, options.added) if options.added else None, None
        study, fitted, split = _cross_validate(dataset.study, spread, search, options, progress)
        if fewer and split.cv:  # With as many repeats, the folds are the same.
            same = options.but(repeats=len(split.cv.repeats))
            _, without, other = _cross_validate(dataset.study, *fewer, same, progress)
            split = split.against(other.predictions)
    pa.default_memory_pool().release_unused()  # What the solver's threads freed is of no use to this one.
    dataset = replace(dataset, study=study)
    facts = {
        "labels": study.scheme,
        "id_column": study.id_column,
        "group_column": study.group_column,
        "time_column": options.time,
        "horizon": options.horizon,
        "options": options.recorded(name for name, one in DECLARED.items() if "train" in one.commands),
        "versions": versions(),
    }
    fitted = replace(fitted, model=fitted.model.but(**facts, **dataset.model_facts))
    run = _to_run(dataset, split, features, fitted, search, options, progress, without)
    return run.saved_as_asked(options)


def _with_added_columns(study: Study, options: Options) -> tuple[Study, Options]:
    """They come last, so that an unpenalised fit drops no other column as redundant in their favour."""
    if not (added := study.training.sheet.select(options.added, "--added")):
        return study, options
    options.refuse("compare", "cannot go with --added, since each makes a comparison of its own")
    if others := [name for name in added if name not in study.features]:
        raise RarefitError(
            f"--added takes features, and {quoted(others)} is ignored, constant or has another role."
        )
    ordered = sorted(study.features.items(), key=lambda item: item[0] in added and not options.penalised)
    return replace(study, features=dict(ordered)), options.but(added=tuple(added))


def _check_early(study: Study, options: Options) -> None:
    """Refuse now what would otherwise come to light after the slow work."""
    counts = count_labels(study.training, study.scheme, rows_of(study.training, options))
    if not counts["prevalence"].between(0, 1, inclusive="neither").any():
        remedy = "--blank if a blank cell means negative"
        if options.time:
            longest = np.nanmax(study.training.sheet[options.time].numbers.values)
            remedy = f"that --horizon is in the unit of {options.time!r}, which runs up to {longest:g}"
        raise RarefitError(
            f"{study.cases.sheet.source}: all training rows have the same {quoted(study.scheme.columns)}"
            f"{' at the horizon' if options.time else ''}, so there is nothing to learn. Check --labels, "
            f"and {remedy}."
        )
    find_subgroups(study.training.sheet, options.subgroup)
    if study.test is not None:
        find_subgroups(study.test.sheet, options.subgroup, study.training.sheet)
        for name in study.features:
            study.test.sheet.name_of(name, "The test set needs every feature")


def _learn_features(dataset: Dataset, options: Options) -> Features:
    study, sheet, marks_missing = dataset.study, dataset.study.training.sheet, options.missing == "indicator"
    features = learn_columns(
        sheet, study.features, options.penalised, options.reference, marks_missing, len(study.scheme.names)
    )
    if sheet.n_rows > _ROWS_WORTH_DROPPING_TEXT:
        for own in (study.cases.sheet, sheet):
            own.drop_text(name for name, kind in study.features.items() if kind == "number")
    if dataset.provenance is not None:
        features = features.adding([Embedding(provenance=dataset.provenance)], **{EMBEDDING: dataset.vectors})
    return features


def _cross_validate(
    study: Study, features: Features, search: Search, options: Options, progress: Progress
) -> tuple[Study, Validated, Split]:
    """Shuffled folds always make the model. Under `--folds COL`, leaving out sites then judges it."""
    rows, column = rows_of(study.training, options), options.folds
    sites = find_sites(study.training.sheet, rows.patients, column) if isinstance(column, str) else None
    fold = shuffled_folds(rows, options, len(study.scheme.names), features.using(()).layout.width)
    tuning = replace(search, variants={}) if sites else search
    fitted = judged = validate(features, rows, Plan.of_folds(fold, nested=True), tuning, progress)
    n_features = fitted.model.layout.n_parameters + (
        fitted.model.embedding.dimension if fitted.model.embedding else 0
    )
    cv, scored = CrossValidation(fold, n_features), study.used
    if sites:
        judged = validate(features, rows, sites.plan(rows, options.seed), search, progress)
        cv = replace(cv, fold=sites.of_row[sites.of_row >= 0], site_column=str(column), sites=sites.names)
        study, scored = study.noting(sites.notes), study.exclude(sites.of_row < 0).used
    assert judged.held_out is not None
    return study, fitted, Split(study.cases, scored, judged.held_out, cv, judged.variants)


@contextmanager
def _on_cluster(features: Features, scheduler: str | None) -> Iterator[Features]:
    """With the vectors as a Dask array, whose row blocks stay on the workers."""
    if scheduler is None:
        yield features
        return
    with connect(scheduler) as client, client.as_current():
        import dask.array as da

        vectors = features.values[EMBEDDING]
        n_blocks = max(sum(client.nthreads().values()), -(-vectors.nbytes // _CLUSTER_BLOCK_BYTES))
        blocks = np.array_split(vectors, min(n_blocks, len(vectors)))
        # Sent as tasks, one at a time: the scheduler can then give a lost worker's blocks to another.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            held = [
                client.persist(da.from_array(np.asarray(block), chunks=-1, name=False)) for block in blocks
            ]
        yield features.adding([], **{EMBEDDING: da.concatenate(held)})


def _to_run(
    dataset: Dataset,
    held_out: Split,
    features: Features,
    fitted: Validated,
    search: Search,
    options: Options,
    progress: Progress,
    without: Validated | None,
) -> Run:
    study, rows = dataset.study, rows_of(dataset.study.training, options)
    explanation = explain_model(fitted, features, rows, options, progress)
    shares = explanation.importance.groupby("column", sort=False)["share"].mean().dropna()
    model = load(fitted.model.but(average=explanation.average, importance=shares.to_dict()))
    counts = count_labels(study.training, study.scheme, rows)
    sample_size = check_sample_size(study, model.layout.n_parameters, rows)
    fit_notes = _fit_notes(fitted, search, options.n_folds)
    notes = [*study.notes, *features.notes, *sample_size, *fit_notes, *explanation.notes]
    if options.added and options.penalty == "none" and model.coef.size <= MOST_INFERRED:
        notes += added_notes(model, features, rows, options.added)

    progress("Measuring", 0, 1)
    splits, parts = [held_out], [training_part(study, features, held_out.scored, options)]
    if study.test is not None:
        test = study.test.take(dataset.test_usable)
        inputs = Features.read(model.blocks, test.sheet, dataset.test_vectors)
        splits.append(Split(study.test, dataset.test_usable, model.score(inputs)))
        notes += inputs.notes
        usable = dataset.test_usable
        parts.append(measured_part("test", study.test, {NO_IMAGE: ~usable}, options, (inputs, usable)))
        if without:
            inputs = Features.read(without.model.blocks, test.sheet, dataset.test_vectors)
            splits[-1] = splits[-1].against(without.model.score(inputs))
    thresholds = model.outcome.threshold if isinstance(model.outcome, Labels) else None
    measured, tables = measure_splits(
        study, splits, options, thresholds=thresholds, validated=fitted.enough, population=search.population
    )
    notes += [note for each in measured.values() for note in each.notes]
    if dataset.image_table is not None:
        notes += review_images(dataset.image_table, splits, study, tables, model, options)
    described = describe(study, parts, model.blocks, options)
    progress("Measuring", 1, 1)

    tables |= {"labels": counts, "effects": explanation.effects[EFFECT_COLUMNS], **described.tables}
    facts = Facts.of("train", options, study, described, counts, notes, search.population, measured=measured)
    assert held_out.cv is not None
    training = Training(options, fitted, held_out.cv, explanation)
    return Run(tables, notes, partial(training_report, facts, training), model, measured, explanation)


def _fit_notes(fitted: Validated, search: Search, n_folds: int) -> Iterator[Note]:
    model = fitted.model
    if not isinstance(model.outcome, Labels):
        for name in np.array(model.names)[~fitted.enough].tolist():
            yield _not_validated(name, "patients", n_folds, "The model can still predict it")
        if not fitted.converged.all():
            yield _not_converged(model.outcome.strategy)
        return
    for k, name in enumerate(model.names):
        if not fitted.enough[k]:
            base_rate = fitted.tuning[k] == "base rate"
            then = "Every row gets the same risk of it" if base_rate else "It was fitted all the same"
            yield _not_validated(name, "patients with it and as many without", n_folds, then)
        elif not model.coef[k].any():
            message = f"{name!r} has no usable signal: its risk is constant, so it has no threshold or flags."
            yield Note("warning", "no_signal", name, message)
        if fitted.tuning[k] == "borrowed":
            message = f"{name!r} has too few positives to tune its own penalty, so a typical one was used."
            yield Note("note", "borrowed_penalty", name, message)
        if not fitted.converged[k] and fitted.tuning[k] != "base rate":
            yield _not_converged(name)
        if search.population is not None and search.population[k] > 0:
            message = f"The risks of {name!r} were restated for a prevalence of {search.population[k]:.3g}."
            yield Note("note", "prevalence", name, message)


def _not_validated(name: str, lacking: str, n_folds: int, then: str) -> Note:
    message = (
        f"{name!r} cannot be validated: that needs at least {n_folds} {lacking}, one for each fold. "
        f"{then}, and it is left out of every average."
    )
    return Note("warning", "not_validated", name, message)


def _not_converged(name: str) -> Note:
    message = f"The fit for {name!r} did not converge. Use --penalty ridge or firth, or fewer features."
    return Note("warning", "not_converged", name, message)
