"""`evaluate`: saved models, or anyone's scores, against known labels and against each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefit.checks import check_overlap, count_labels
from rarefit.checks.overlap import find_training_rows
from rarefit.checks.training_images import recognise
from rarefit.commands.dataset import from_class_folders, with_images
from rarefit.commands.describing import describe, measured_part
from rarefit.commands.output import check_review
from rarefit.commands.predict import Inputs, read_inputs, read_new_sheet, with_models_cases
from rarefit.commands.results import Split, measure_splits
from rarefit.commands.review import review_images
from rarefit.commands.run import Run, start
from rarefit.commands.study_design import NO_IMAGE, check_follow_up, design_columns, design_notes, rows_of
from rarefit.losses import log_softmax, sigmoid
from rarefit.metrics.scoring import are_probabilities
from rarefit.metrics.thresholds import ThresholdRule, flags
from rarefit.model import Labels, Model
from rarefit.model.file import read_model
from rarefit.model.population import parse_prevalence
from rarefit.notes import Note, Progress, RarefitError, Say, silent
from rarefit.options import Options
from rarefit.report.facts import Description, Evaluation, Facts
from rarefit.report.pages import evaluation_report
from rarefit.rows import Predictions, Rows
from rarefit.sheets import Cases, LabelScheme, Sheet, Source, Study, read_sheet, read_study
from rarefit.sheets.cells import Column
from rarefit.sheets.spelling import match
from rarefit.text import counted, listed, percent, quoted
from rarefit.validation.nested import Variant

_PLACEHOLDER = "{label}"


@dataclass(frozen=True)
class Scored:
    """A model's or a pattern's `risk` for each case, or NaN. `assumed` is the prevalence behind the risks."""

    name: str
    risk: np.ndarray
    assumed: np.ndarray
    notes: Sequence[Note]
    thresholds: np.ndarray | None = None
    rule: str = "prevalence"
    classes: np.ndarray | None = None
    inputs: Inputs | None = None
    study: Study | None = None  # With the id, patients and copies that the model's inputs showed.
    images: pd.DataFrame | None = None
    trained: np.ndarray | None = None  # The cases that trained the model.

    def predictions(self, usable: np.ndarray) -> Predictions:
        risk = self.risk[usable]
        if self.classes is None:
            return Predictions(risk, flags(risk, np.asarray(self.thresholds)))
        return Predictions(risk, self.classes[usable])

    def flagged_by(self, text: str, rows: Rows, population: np.ndarray) -> Self:
        """With thresholds that a rule sets on these rows. `population` holds the prevalence to meet it at."""
        rule = ThresholdRule.parse(text, any_scale=not are_probabilities(self.risk).all())
        thresholds = np.array([self._threshold(rule, rows, j, share) for j, share in enumerate(population)])
        message = (
            f"The threshold ({rule}) was chosen on the rows it is scored on, so sensitivity, specificity, "
            "predictive values and F1 are optimistic. Give a number chosen on other patients for a fair test."
        )
        notes = [Note("warning", "optimistic_threshold", "--threshold", message)] if rule.searches else []
        return replace(self, notes=[*self.notes, *notes], thresholds=thresholds, rule=str(rule))

    def _threshold(self, rule: ThresholdRule, rows: Rows, j: int, population: float) -> float:
        y, score = rows.targets[:, j], self.risk[:, j]
        if not np.fmax.reduce(score) > np.fmin.reduce(score):  # A constant score tells no row from another.
            return np.nan
        if rule.name != "prevalence":
            stated = population if rule.searches and population > 0 else None
            return rule.choose(y, score, stated, rows.weights)
        if not are_probabilities(score):
            return np.nan
        return rule.choose(y, score, None, rows.weights) if np.isnan(self.assumed[j]) else self.assumed[j]


def evaluate(
    data: Source, labels: Any = None, *, progress: Progress = silent, say: Say = silent, **keywords: Any
) -> Run:
    """Measure the `scores` in a sheet or DataFrame, or those of a saved `model`, against its labels.

    `scores` names the columns, as in "{label}_pred". Several models or scores are each compared with the
    first, in `run.comparison`. Every option of `rarefit evaluate` is a keyword:
    `group="patient"`, `threshold="youden"`, `subgroup=["sex"]`. With `split`, only test rows are measured.
    `prevalence` and `sample_weight` reweight the rows, and move no score or risk.
    Nothing is written unless `out` is given; `Run.save` writes later.
    """
    options = start("evaluate", labels=labels, **keywords)
    if not (options.scores or options.model):
        raise RarefitError(
            "Say what to evaluate: a saved model with --model RUN, or a column with --scores COL."
        )
    if len(options.scale) not in (0, min(1, len(options.scores)), len(options.scores)):
        raise RarefitError("--scale describes --scores. Give it once, or once for each of them.")
    models = [read_model(model) for model in options.model]
    seer = next((k for k, model in enumerate(models) if model.embedding), None)  # The first to read images.
    study, options = read_outcomes(data, models, options)
    check_review(options.review, options.out, options.force, options.images)
    for line in study.describe(patients=seer is None):
        say(line)
    population = parse_prevalence(options.prevalence, study.scheme.names, study.scheme.task)
    rivals = _rivals(study, models, options, population, progress)
    first, usable = rivals[0], scored_rows(study, rivals[0])
    study, images = rivals[seer or 0].study or study, rivals[seer or 0].images
    if seer is not None:
        say(study.describe_patients())
    variants = {one.name: Variant(one.predictions(usable)) for one in rivals if len(rivals) > 1}
    split = Split(evaluated(study), usable, first.predictions(usable), None, variants)
    progress("Measuring", 0, 1)
    measured, tables = measure_splits(
        study, [split], options, thresholds=first.thresholds, population=population
    )
    progress("Measuring", 1, 1)
    notes = [*study.notes, *(note for one in rivals for note in one.notes), *measured["test"].notes]
    if images is not None:
        notes += review_images(images, [split], study, tables, models[seer or 0], options, trains=False)
    cases = split.cases.take(usable)
    counts = count_labels(cases, study.scheme, rows_of(cases, options))
    results = {"measured": measured, "threshold_rule": first.rule}
    described = describe_scored(study, rivals, usable, options)
    facts = Facts.of("evaluate", options, study, described, counts, notes, population, **results)
    what = Evaluation(models[0].title, models[0]) if models else Evaluation(f"the scores in {first.name}")
    draw = partial(evaluation_report, facts, what)
    return Run(
        tables | {"labels": counts, **described.tables}, notes, draw, measured=measured
    ).saved_as_asked(options)


def read_outcomes(data: Source, models: Sequence[Model], options: Options) -> tuple[Study, Options]:
    """Labels, patients and follow-up are read as the first model's were in training, if there is one."""
    if (options.images or options.embeddings) and not any(model.embedding for model in models):
        raise RarefitError("No model given here uses images. Leave out --images and --embeddings.")
    for name in () if models else ("backbone", "skip_bad_images"):
        options.refuse(name, "applies to a --model that reads images")
    if not (models or options.labels):
        raise RarefitError("Say which columns hold the true labels, with --labels.")
    model, notes = models[0] if models else None, list[Note]()
    if model and model.embedding and isinstance(data, str | Path) and Path(data).is_dir():
        data, options, notes = from_class_folders(Path(data), options, model.per)
    sheet = read_new_sheet(model, data, options) if model else read_sheet(data, options)
    if model:
        options.refuse("class_order", "cannot change the classes of a saved model")
        options = with_models_cases(next((one for one in models if one.embedding), model), sheet, options)
        timed = next((one for one in models if one.horizon), model)
        options, timing = _with_models_horizon(_with_models_patients(options, model, sheet), timed, sheet)
        notes += timing
        options = options if model.labels or options.labels else options.but(labels=tuple(model.names))
    scores = {one.replace(_PLACEHOLDER, name) for one in {*options.scores} - {_PLACEHOLDER} for name in sheet}
    read = [name for name in (*scores, *(name for one in models for name in one.columns)) if name in sheet]
    reserved, scheme = [*design_columns(sheet, options), *read], model.labels if model else None
    if scheme and scheme.task == "multiclass" and options.positive:
        options, scheme = options.but(labels=options.labels or scheme.columns), None
    study = read_study(sheet, options, (), reserved, False, scheme)
    if model and not (study.grouping or options.group) and (model.group_column or "") in sheet:
        # A small sheet may not show by itself that this column is an id.
        study = read_study(sheet, options.but(group=model.group_column), (), reserved, False, scheme)
    study = check_overlap(study, trains=False)
    ignored = [name for one in models for name in one.options.get("ignore", ()) if name in sheet]
    stops = not (model and model.labels) or any(one.horizon for one in models)
    study = check_follow_up(study, options, stops, [*reserved, *ignored])
    if not model and study.scheme.task == "multiclass":
        study = replace(study, scheme=_with_absent_classes(study.scheme, sheet, options.scores[0]))
    return study.noting([*notes, *design_notes(evaluated(study), study.scheme, options)]), options


def evaluated(study: Study) -> Cases:
    return study.cases if study.test is None else study.test


def scored_rows(study: Study, scored: Scored) -> np.ndarray:
    usable, cases = ~np.isnan(scored.risk).all(axis=1), evaluated(study)
    if not (usable & cases.labelled).any():
        raise RarefitError(f"No row of {cases.sheet.source} has both a known label and a score.")
    return usable


def describe_scored(
    study: Study, rivals: Sequence[Scored], usable: np.ndarray, options: Options
) -> Description:
    """Table 1 has the columns of the first model."""
    unusable = {
        NO_IMAGE: [~one.inputs.usable for one in rivals if one.inputs],
        "whose patient, id or image trained the model": [
            one.trained for one in rivals if one.trained is not None
        ],
        "without a score": [~usable],
    }
    marked = {reason: np.any(masks, axis=0) for reason, masks in unusable.items() if masks}
    inputs = rivals[0].inputs
    read = (inputs.features, inputs.usable) if inputs else None
    part = measured_part("evaluation", evaluated(study), marked, options, read)
    return describe(study, [part], inputs.features.blocks if inputs else (), options)


def _rivals(
    study: Study, models: Sequence[Model], options: Options, population: np.ndarray, progress: Progress
) -> list[Scored]:
    """All on the rows that all can score. A model's thresholds stand unless a rule is given."""
    rivals = [score_model(model, study, options, progress) for model in models]
    scales = options.scale or ("",)
    for k, pattern in enumerate(options.scores):
        rivals.append(_from_columns(study, pattern, scales[k % len(scales)], population))
    unscored, names = np.any([np.isnan(one.risk) for one in rivals], axis=0), [one.name for one in rivals]
    rows, served = rows_of(evaluated(study), options).uncensored(), _served_by_threshold(rivals, options)
    for k, one in enumerate(rivals):
        name = f"{one.name} ({k + 1})" if one.name in names[:k] else one.name
        rivals[k] = one = replace(one, name=name, risk=np.where(unscored, np.nan, one.risk))
        if one.classes is not None:
            options.refuse("threshold", "applies to one finding. Choose a class with --positive")
        elif one.thresholds is None or ("threshold" in options.given and served[k]):
            rivals[k] = one.flagged_by(options.threshold if served[k] else "prevalence", rows, population)
    return rivals


def _served_by_threshold(rivals: Sequence[Scored], options: Options) -> list[bool]:
    """Among both risks and points, a number from 0 to 1 is for the risks, and any other for the points."""
    risks = [bool(are_probabilities(one.risk).all()) for one in rivals]
    rule = ThresholdRule.parse(options.threshold, any_scale=not all(risks))
    if rule.name != "fixed" or len(set(risks)) == 1:
        return [True for _ in rivals]
    return [of_risks == (0 < rule.value < 1) for of_risks in risks]


def _from_columns(study: Study, pattern: str, scale: str, population: np.ndarray) -> Scored:
    found = _score_columns(evaluated(study).sheet, pattern, study.scheme)
    columns, coded = zip(*(one.taking_as_missing(one.find_missing_codes()) for one in found), strict=True)
    scores = np.column_stack([_read_scores(column, scale) for column in columns])
    if of_classes := study.scheme.task == "multiclass":
        scores[np.isnan(scores).any(axis=1)] = np.nan
    if scale == "logit":
        scores = np.exp(log_softmax(scores)) if of_classes else sigmoid(scores)
    notes = [*chain(*coded), *(note for column in columns for note in _score_notes(column))]
    name = pattern if columns[1:] else columns[0].name
    return Scored(name, scores, population, notes, classes=scores.argmax(axis=1) if of_classes else None)


def score_model(model: Model, study: Study, options: Options, progress: Progress) -> Scored:
    """Rows that trained the model get no risk."""
    cases, outcome, joined = evaluated(study), model.outcome, _positive_classes(model, study.scheme)
    kept = joined or positions_in(model, study, options)
    for_another = (options.images or options.embeddings) and not model.embedding
    own = options.but(images=None, embeddings=None, backbone=None, skip_bad_images=False)
    inputs = read_inputs(model, cases.sheet, own if for_another else options, progress)
    predictions = model.score(inputs.features).spread(inputs.usable)
    keyed, images = with_images(study, inputs, options)
    seen = recognise(model, images, len(cases), by_patient=(options.group or "").lower() != "none")
    trained, notes = find_training_rows(model, keyed, evaluated(keyed), predictions.risk, seen)
    risk = np.where(trained[:, None], np.nan, predictions.risk[:, kept])
    notes = [*inputs.notes, *notes, _assumed_prevalence(model, options)]
    scored = Scored(
        model.name,
        risk,
        outcome.prevalence[kept],
        notes,
        inputs=inputs,
        study=keyed,
        images=images,
        trained=trained,
    )
    if joined:
        risk = risk.sum(axis=1, keepdims=True).clip(max=1)
        return replace(scored, risk=risk, assumed=scored.assumed.sum(keepdims=True))
    if isinstance(outcome, Labels):
        rule = str(model.options.get("threshold", scored.rule))
        return replace(scored, thresholds=outcome.threshold[kept], rule=rule)
    return replace(scored, classes=np.argsort(kept)[predictions.decision])


def _positive_classes(model: Model, scheme: LabelScheme) -> list[int]:
    """Where a model of classes is measured on one finding, the classes whose risks add up to it."""
    if (model.task, scheme.task, scheme.layout) != ("multiclass", "binary", "columns"):
        return []
    positive, negative = scheme.answers[0].positive, scheme.answers[0].negative
    positions = match([*positive, *negative], model.names)
    return [] if -1 in positions else positions[: len(positive)]


def positions_in(model: Model, study: Study, options: Options) -> list[int]:
    """Where the model has each of the study's labels or classes. It must predict the same thing."""
    scheme, kept = study.scheme, match(study.scheme.names, model.names)
    renamed = "labels" in options.given or model.names[0] not in study.cases.sheet
    if kept == [-1] and model.task == "binary" and renamed:
        kept = [0]  # Another site may call the one outcome by another name.
    has_classes = "multiclass" in (scheme.task, model.task)
    if -1 in kept or (has_classes and (scheme.task, len(kept)) != (model.task, len(model.names))):
        raise RarefitError(
            f"{model.name} predicts {quoted(model.names)}, and cannot be measured on {quoted(scheme.names)}. "
            "Choose the outcome with --labels, and a class with --positive."
        )
    own = model.labels.answers if model.labels and not options.positive else ()
    if own and any(
        {*own[k].positive} & {*one.negative} for one, k in zip(scheme.answers, kept, strict=False)
    ):
        raise RarefitError(f"{model.name} and the first model take opposite values for positive.")
    if options.horizon and model.horizon not in (None, options.horizon) and "horizon" not in options.given:
        raise RarefitError(f"{model.name} and the first model have different horizons. Give --horizon.")
    return kept


def _score_columns(sheet: Sheet, pattern: str, scheme: LabelScheme) -> list[Column]:
    if _PLACEHOLDER not in pattern and len(scheme.names) > 1:
        raise RarefitError(
            f"--scores {pattern!r} names one column, and {quoted(scheme.names)} need one each. Write "
            "{label} where the name goes, as in '{label}_pred', or choose one class with --positive."
        )
    names = [sheet.name_of(pattern.replace(_PLACEHOLDER, name), "--scores") for name in scheme.names]
    if both := [name for name in names if name in scheme.columns]:
        raise RarefitError(f"--scores {pattern!r} names the label column {both[0]!r}. Name the scores.")
    return [sheet[name] for name in names]


def _with_absent_classes(scheme: LabelScheme, sheet: Sheet, pattern: str) -> LabelScheme:
    """A class that no row has can still be predicted wrongly, so its score column must compete too.

    Such columns are told from unrelated ones by bringing each row's scores to a sum of 1.
    """
    before, _, after = pattern.partition(_PLACEHOLDER)
    present = _score_columns(sheet, pattern, scheme)
    others = {
        name.removeprefix(before).removesuffix(after): column.numbers.values
        for name, column in sheet.items()
        if column not in present and name not in scheme.columns
        if (before or after) and name.startswith(before) and name.endswith(after)
        if not column.numbers.words and are_probabilities(column.numbers.values)
    }
    table = pd.DataFrame({**others, _PLACEHOLDER: 1 - sum(map(_read_scores, present))}).dropna()
    lacking = table.pop(_PLACEHOLDER)
    absent = table.columns[np.linalg.lstsq(table.to_numpy(float), lacking)[0] > 0.5]
    if not (lacking - table[absent].sum(axis=1)).abs().mean() < 0.02 or not lacking.abs().max() > 1e-6:
        return scheme
    return scheme.but(names=(*scheme.names, *absent), values=(*scheme.values, *absent))


def _read_scores(column: Column, scale: str = "") -> np.ndarray:
    numbers = column.numbers
    if word := next(iter(numbers.words), None):
        raise RarefitError(
            f"{column.place(word)}: the score {word!r} is not a finite number. Correct or empty the cell."
        )
    scores = numbers.values / 100 if numbers.unit == "%" or scale == "percent" else numbers.values
    if scale in ("probability", "percent") and not are_probabilities(scores):
        low, high = numbers.distinct[0][[0, -1]]
        raise RarefitError(
            f"{column.where} runs from {low:g} to {high:g}, which --scale {scale} does not allow."
        )
    return scores


def _score_notes(column: Column) -> Iterator[Note]:
    name, missing = column.name, np.isnan(column.numbers.values)
    if missing.any():
        message = f"Left out {counted(int(missing.sum()), 'row')} with no score in {name!r}."
        yield Note("warning", "missing_scores", name, message, gravity=missing.sum())
    distinct = np.unique(column.numbers.values[~missing]).tolist()
    if len(distinct) == 1:
        yield Note("warning", "no_signal", name, f"{name!r} has no usable signal: every score is the same.")
    elif distinct == [0, 1]:
        message = (
            f"{name!r} holds only 0 and 1, so its AUROC is the mean of sensitivity and specificity, and its "
            "log loss and calibration mean little. Give the risks behind the decisions, if there are any."
        )
        yield Note("note", "yes_or_no_scores", name, message)


def _assumed_prevalence(model: Model, options: Options) -> Note:
    shares = zip(model.names, model.outcome.prevalence, strict=True)
    message = f"The risks assume a prevalence of {listed(f'{percent(p)} for {name}' for name, p in shares)}."
    if np.isnan(model.outcome.prevalence).any():
        message = "An imported equation states no prevalence or threshold. For flags, give --threshold."
    if model.options.get("prevalence") and not options.prevalence:
        message += " If the cases in these rows were oversampled too, give --prevalence again."
    if (column := model.options.get("sample_weight")) and not options.sample_weight:
        message += (
            f" It was trained with the weights in {column!r}. If these rows have any, give --sample-weight."
        )
    return Note("note", "prevalence", model.name, message)


def _with_models_horizon(options: Options, model: Model, sheet: Sheet) -> tuple[Options, list[Note]]:
    """The horizon and the column of times are the model's, unless they are given."""
    if model.horizon is None:
        return options, []
    time = options.time or (model.time_column if model.time_column in sheet else None)
    message = f"The model's risks are of the event by {model.time_column} = {model.horizon:g}. "
    if time is None:
        message += (
            f"{sheet.source} has no such column, so its labels were taken for the outcome at that time. If "
            "follow-up varies, name its column with --time."
        )
        return options, [Note("warning", "horizon", sheet.source, message)]
    options = options.but(time=time, horizon=options.horizon or model.horizon)
    message += (
        f"They were judged at {time} = {options.horizon:g}, which is right only if that is the same time."
    )
    return options, [] if options.horizon == model.horizon else [Note("warning", "horizon", time, message)]


def _with_models_patients(options: Options, model: Model, sheet: Sheet) -> Options:
    """Unless told otherwise, the patient is found where training was told to find it."""
    group, pattern = model.options.get("group"), model.options.get("group_pattern")
    if options.group or options.group_pattern or (group or model.id_column or "") not in sheet:
        return options
    return options.but(**{"group": group, "group_pattern": pattern})
