"""`update`: a model recalibrated on a new site's rows, and measured before and after."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rarefit.checks import count_labels
from rarefit.checks.training_images import training_table
from rarefit.commands.evaluate import (
    describe_scored,
    evaluated,
    positions_in,
    read_outcomes,
    score_model,
    scored_rows,
)
from rarefit.commands.load import load
from rarefit.commands.results import Split, measure_splits
from rarefit.commands.review import review_images
from rarefit.commands.run import Run, start
from rarefit.commands.study_design import rows_of
from rarefit.metrics.measure import CrossValidation
from rarefit.metrics.thresholds import ThresholdRule
from rarefit.model import AnyOutcome, Labels, Model
from rarefit.model.file import read_model
from rarefit.model.model import Update
from rarefit.model.outcome import FEWEST_TO_UPDATE
from rarefit.model.population import parse_prevalence
from rarefit.notes import Note, Progress, RarefitError, Say, silent
from rarefit.options import Options, flag
from rarefit.report.facts import Evaluation, Facts, versions
from rarefit.report.pages import evaluation_report
from rarefit.rows import Predictions
from rarefit.sheets import Source, Study
from rarefit.text import quoted
from rarefit.validation.nested import Variant
from rarefit.validation.sites import shuffled_folds

_SLOPE_SD = {"slope": 3.0, "intercept": 1e-7}  # Of the slope's prior around 1: a faint pull, or a firm hold.
_ENOUGH_PATIENTS = 30
_NEEDS = (
    f"An update needs at least {FEWEST_TO_UPDATE} patients with the outcome and as many without it, and the "
    "model must give higher risks to those who have it."
)


def update(
    model: str | Path | Model,
    data: Source,
    *,
    progress: Progress = silent,
    say: Say = silent,
    **keywords: Any,
) -> Run:
    """Refit a model's intercept, and its slope unless `method="intercept"`, on rows with known outcomes.

    `run.model` is the updated model, and `run.comparison` has the variants "before" and "after", the second
    cross-validated. Nothing is written unless `out` is given; `Run.save` writes later.
    """
    options, model = start("update", **keywords), read_model(model)
    for name in ("threshold", "positive", "prevalence") if model.task == "multiclass" else ():
        options.refuse(name, "applies to one finding, and this model has classes")
    study, options = read_outcomes(data, [model], options)
    if model.task != "multiclass" and "threshold" not in options.given:
        options = options.but(threshold=str(model.options.get("threshold", options.threshold)))
    rule, scheme, old = ThresholdRule.parse(options.threshold), study.scheme, model.outcome
    for line in study.describe(patients=model.embedding is None):
        say(line)
    kept, population = positions_in(model, study, options), np.full(len(model.names), np.nan)
    population[kept] = parse_prevalence(options.prevalence, scheme.names, scheme.task)
    before = score_model(model, study, options, progress)
    assert before.inputs is not None
    study = before.study or study
    if model.embedding:
        say(study.describe_patients())
    usable = scored_rows(study, before) & evaluated(study).labelled
    cases = evaluated(study).take(usable)
    rows = widened = rows_of(cases, options)
    if isinstance(old, Labels):  # The sheet may hold only some of the model's labels.
        widened = replace(rows, targets=np.full((len(rows), len(model.names)), np.nan))
        widened.targets[:, kept] = rows.targets
    features = before.inputs.features.take(usable[before.inputs.usable])
    logits = np.vstack(list(features.times(model.coef))) + model.intercept

    def fit(chosen: np.ndarray) -> AnyOutcome:
        scores, own = old.scores(logits[chosen]), widened.take(chosen).uncensored()
        return old.updated(scores, own, _SLOPE_SD[options.method], rule, population)

    new = fit(np.ones(len(rows), bool))
    if not (moved := (new.slope != old.slope) | (new.shift != old.shift)).any():
        raise RarefitError(f"Nothing can be updated on {cases.sheet.source}. {_NEEDS}")
    progress("Cross-validating", 0, 1)
    cv = CrossValidation(shuffled_folds(rows, options, len(kept), 1), 1)
    after = Predictions.stack([_held_out(fit, logits, fold, kept) for fold in cv.repeats])
    earlier = Predictions.stack([before.predictions(usable)] * len(cv.repeats))
    split = Split(evaluated(study), usable, after, cv, {"before": Variant(earlier), "after": Variant(after)})
    stated, thresholds = population[kept], new.threshold[kept] if isinstance(new, Labels) else None
    measured, tables = measure_splits(study, [split], options, thresholds=thresholds, population=stated)
    progress("Cross-validating", 1, 1)

    updated = _updated(model, new, study, options)
    notes = [*study.notes, *(note for note in before.notes if note.check != "prevalence")]
    notes += _sampling_notes(model, options)
    counts = count_labels(cases, scheme, rows)
    few = counts["label"][moved[kept] & (counts["positive_patients"] < _ENOUGH_PATIENTS)].tolist()
    notes += [*_notes(updated, moved, few if options.method == "slope" else []), *measured["cv"].notes]
    if (images := before.images) is not None:
        notes += review_images(images, [split], study, tables, model, options, trains=False)
        tables |= training_table(images[usable[images["row"]]], updated=model)
    described = describe_scored(study, [before], usable, options)
    facts = Facts.of("update", options, study, described, counts, notes, stated, measured=measured)
    draw = partial(evaluation_report, facts, Evaluation(model.title, model, updated))
    tables |= {"labels": counts, **described.tables}
    return Run(tables, notes, draw, load(updated), measured).saved_as_asked(options)


def _updated(model: Model, new: AnyOutcome, study: Study, options: Options) -> Model:
    """It records the update, and reads further sheets as the new site's was read."""
    slope, scheme, source = new.slope / model.outcome.slope, study.scheme, study.cases.sheet.source
    shift = new.shift - slope * model.outcome.shift
    step = Update(model=model.name, sheet=source, method=options.method, slope=slope, shift=shift)
    settings = options.recorded(["threshold", "prevalence", "sample_weight", "group", "group_pattern"])
    return model.with_outcome(new).but(
        updated_from=(*model.updated_from, step),
        file=None,
        labels=scheme.but(names=new.names) if len(scheme.names) == len(new.names) else model.labels,
        id_column=study.id_column,
        group_column=study.group_column,
        time_column=options.time or model.time_column,
        horizon=options.horizon or model.horizon,
        options=model.options | settings,
        versions=versions(),
    )


def _held_out(
    fit: Callable[..., AnyOutcome], logits: np.ndarray, fold: np.ndarray, kept: list[int]
) -> Predictions:
    """Each row's prediction for the `kept` labels, from a recalibration that never saw its fold."""
    parts = Predictions.stack([fit(fold != k).predict(logits[fold == k]) for k in range(fold.max() + 1)])
    risk, decision = vars(parts.take(np.argsort(np.argsort(fold, kind="stable")))).values()
    return Predictions(risk[:, kept], decision[:, kept] if decision.ndim == 2 else decision)


def _sampling_notes(model: Model, options: Options) -> Iterator[Note]:
    """A model that was corrected for its sampling would take on that of the new rows."""
    for name in () if options.prevalence or options.sample_weight else ("prevalence", "sample_weight"):
        if model.options.get(name):
            message = (
                f"The model was fitted with {flag(name)}, and the update without it, so its risks now suit "
                f"these rows as they are. If they are no random sample either, give {flag(name)} again."
            )
            yield Note("warning", "sampling", flag(name), message)


def _notes(model: Model, moved: np.ndarray, few: list[str]) -> Iterator[Note]:
    step = model.updated_from[-1]
    for k in np.flatnonzero(moved):
        message = f"New log odds of {model.names[k]!r} = {step.shift[k]:.3f} + {step.slope[k]:.3f} × the old."
        yield Note("note", "update", model.names[k], message)
    if few:
        message = (
            f"Fewer than {_ENOUGH_PATIENTS} patients have {quoted(few)}, so the update may be mostly chance. "
            "Collect more, or use --method intercept, which is steadier."
        )
        yield Note("warning", "sample_size", few[0], message)
    if left := np.array(model.names)[~moved].tolist():
        yield Note(
            "warning", "not_updated", left[0], f"The risks of {quoted(left)} were not changed. {_NEEDS}"
        )
