"""`evaluate`: a saved model, or anyone's scores, against known labels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefit.checks import check_overlap, count_labels
from rarefit.commands.predict import read_inputs, read_new_sheet
from rarefit.commands.results import Split, measure_splits
from rarefit.commands.run import Run, start
from rarefit.commands.study_design import check_follow_up, design_columns, design_notes, rows_of
from rarefit.metrics.scoring import are_probabilities
from rarefit.metrics.thresholds import ThresholdRule, flags
from rarefit.model import Labels, Model
from rarefit.model.file import read_model
from rarefit.model.population import parse_prevalence
from rarefit.notes import Note, Progress, RarefitError, Say, silent
from rarefit.options import Options, file_name
from rarefit.report.facts import Facts
from rarefit.report.pages import evaluation_report
from rarefit.rows import Predictions, Rows
from rarefit.sheets import Cases, LabelScheme, Sheet, Source, Study, read_sheet, read_study
from rarefit.sheets.cells import Column
from rarefit.text import counted, listed, percent, quoted

_PLACEHOLDER = "{label}"


def evaluate(
    data: Source, labels: Any = None, *, progress: Progress = silent, say: Say = silent, **keywords: Any
) -> Run:
    """Measure the `scores` in a sheet or DataFrame, or those of a saved `model`, against its labels.

    `scores` names the columns, as in "{label}_pred". Every option of `rarefit evaluate` is a keyword:
    `group="patient"`, `threshold="youden"`, `subgroup=["sex"]`. With `split`, only test rows are measured.
    `prevalence` and `sample_weight` reweight the rows, and move no score or risk.
    Nothing is written unless `out` is given; `Run.save` writes later.
    """
    options = start("evaluate", labels=labels, **keywords)
    if (options.scores is None) == (options.model is None):
        raise RarefitError(
            "Say what to evaluate: either --scores '{label}_pred' or --model RUN, and not both."
        )
    if options.scores is not None:
        scored, scored_by = _from_columns(data, options.scores, options), f"the scores in {options.scores}"
    else:
        scored = _from_model(data, read_model(options.model), options, progress)
        scored_by = (
            "a rarefit model"
            if isinstance(options.model, Model)
            else f"the model in {file_name(options.model)}"
        )
    study, usable, options = scored.study, scored.usable, scored.options
    for line in study.describe():
        say(line)
    progress("Measuring", 0, 1)
    split, cases = Split(scored.cases, usable, scored.predictions.take(usable)), scored.cases.take(usable)
    measured, tables = measure_splits(
        study, [split], options, thresholds=scored.thresholds, population=scored.population
    )
    progress("Measuring", 1, 1)
    notes = [*study.notes, *measured["test"].notes]
    counts = count_labels(cases, study.scheme, rows_of(cases, options))
    results = {"measured": measured, "threshold_rule": scored.rule}
    facts = Facts.of("evaluate", options, study, cases, counts, notes, scored.population, **results)
    draw = partial(evaluation_report, facts, scored_by)
    return Run(tables | {"labels": counts}, notes, draw, measured=measured).saved_as_asked(options)


@dataclass(frozen=True)
class Scored:
    """`population` holds the prevalence to measure a label at, and `rule` says how `thresholds` were set."""

    study: Study
    options: Options
    predictions: Predictions
    population: np.ndarray
    thresholds: np.ndarray | None = None
    rule: str = "prevalence"

    def __post_init__(self) -> None:
        if not (self.usable & self.cases.labelled).any():
            raise RarefitError(f"No row of {self.cases.sheet.source} has both a known label and a score.")

    @property
    def cases(self) -> Cases:
        return _evaluated(self.study)

    @property
    def usable(self) -> np.ndarray:
        """The rows that have a score."""
        return ~np.isnan(self.predictions.risk).all(axis=1)

    def flagged_by(self, rule: ThresholdRule, assumed: np.ndarray) -> Self:
        """With thresholds set on these rows. `assumed` holds the prevalence behind each risk, or NaN."""
        risk = self.predictions.risk
        rows = rows_of(self.cases, self.options).uncensored()
        thresholds = np.array([self._threshold(rule, rows, j, assumed) for j in range(risk.shape[1])])
        message = (
            f"The threshold ({rule}) was chosen on the rows it is scored on, so sensitivity, specificity, "
            "predictive values and F1 are optimistic. Give a number chosen on other patients for a fair test."
        )
        notes = (
            [Note("warning", "optimistic_threshold", self.cases.sheet.source, message)]
            if rule.searches
            else []
        )
        study, predictions = self.study.noting(notes), Predictions(risk, flags(risk, thresholds))
        return replace(self, study=study, predictions=predictions, thresholds=thresholds, rule=str(rule))

    def _threshold(self, rule: ThresholdRule, rows: Rows, j: int, assumed: np.ndarray) -> float:
        y, score = rows.targets[:, j], self.predictions.risk[:, j]
        if not np.fmax.reduce(score) > np.fmin.reduce(score):  # A constant score tells no row from another.
            return np.nan
        if rule.name != "prevalence":
            population = self.population[j] if rule.searches and self.population[j] > 0 else None
            return rule.choose(y, score, population, rows.weights)
        if not are_probabilities(score):
            return np.nan
        return rule.choose(y, score, None, rows.weights) if np.isnan(assumed[j]) else assumed[j]


def _from_columns(data: Source, pattern: str, options: Options) -> Scored:
    if options.images or options.embeddings:
        raise RarefitError("--scores reads the scores from the sheet. Leave out --images and --embeddings.")
    if not options.labels:
        raise RarefitError("Say which columns hold the true labels, with --labels.")
    sheet = read_sheet(data, options)
    candidates = {name: pattern.replace(_PLACEHOLDER, name) for name in sheet}
    reserved = [column for name, column in candidates.items() if column != name and column in sheet]
    reserved += design_columns(sheet, options)
    study = check_overlap(read_study(sheet, options, reserved=reserved, default_features=False), trains=False)
    study = check_follow_up(study, options, stops=True, known=reserved)
    study = study.noting(design_notes(_evaluated(study), study.scheme, options))
    if study.scheme.task == "multiclass":
        study = replace(study, scheme=_with_absent_classes(study.scheme, sheet, pattern))
    columns = _score_columns(_evaluated(study).sheet, pattern, study.scheme)
    scores = np.column_stack([_read_scores(column) for column in columns])
    study = study.noting([note for column in columns for note in _score_notes(column)])
    population = parse_prevalence(options.prevalence, study.scheme.names, study.scheme.task)
    if study.scheme.task == "multiclass":
        options.refuse("threshold", "applies to one finding. Choose a class with --positive")
        scores[incomplete := np.isnan(scores).any(axis=1)] = np.nan
        return Scored(
            study, options, Predictions(scores, np.where(incomplete, -1, scores.argmax(axis=1))), population
        )
    rule = ThresholdRule.parse(options.threshold, any_scale=not are_probabilities(scores).all())
    return Scored(study, options, Predictions(scores, scores), population).flagged_by(rule, population)


def _from_model(data: Source, model: Model, options: Options, progress: Progress) -> Scored:
    """Labels and patients are read as in training. The model's thresholds stand unless a rule is given."""
    sheet = read_new_sheet(model, data, options)
    options, notes = _with_models_horizon(_with_models_patients(options, model, sheet), model, sheet)
    options.refuse("class_order", "cannot change the classes of a saved model")
    reserved = [*design_columns(sheet, options), *(name for name in model.columns if name in sheet)]
    study = read_study(sheet, options, (), reserved, False, model.labels)
    if not (study.grouping or options.group) and (model.group_column or "") in sheet:
        # A small sheet may not show by itself that this column is an id.
        study = read_study(sheet, options.but(group=model.group_column), (), reserved, False, model.labels)
    study = check_overlap(study, trains=False)
    ignored = [name for name in model.options.get("ignore", ()) if name in sheet]
    study = check_follow_up(study, options, model.horizon is not None, [*reserved, *ignored])
    study = study.noting([*notes, *design_notes(_evaluated(study), study.scheme, options)])
    population = parse_prevalence(options.prevalence, model.names, model.task)
    inputs = read_inputs(model, _evaluated(study).sheet, options, progress)
    study = replace(
        study.noting([*inputs.notes, _assumed_prevalence(model, options)]),
        id_column=inputs.id_column or study.id_column,
    )
    predictions, outcome = model.score(inputs.features).spread(inputs.usable), model.outcome
    if not isinstance(outcome, Labels):
        options.refuse("threshold", "applies to one finding, and this model has classes")
        return Scored(study, options, predictions, population)
    kept = [model.names.index(name) for name in study.scheme.names]
    predictions = Predictions(predictions.risk[:, kept], predictions.decision[:, kept])
    rule = str(model.options.get("threshold", "prevalence"))
    scored = Scored(study, options, predictions, population[kept], outcome.threshold[kept], rule)
    if "threshold" not in options.given:
        return scored
    return scored.flagged_by(ThresholdRule.parse(options.threshold), outcome.prevalence[kept])


def _evaluated(study: Study) -> Cases:
    return study.cases if study.test is None else study.test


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


def _read_scores(column: Column) -> np.ndarray:
    numbers = column.numbers
    if word := next(iter(numbers.words), None):
        raise RarefitError(
            f"{column.place(word)}: the score {word!r} is not a finite number. Correct or empty the cell."
        )
    return numbers.values / 100 if numbers.unit == "%" else numbers.values


def _score_notes(column: Column) -> Iterator[Note]:
    name, missing = column.name, np.isnan(column.numbers.values)
    if missing.any():
        message = f"Left out {counted(int(missing.sum()), 'row')} with no score in {name!r}."
        yield Note("warning", "missing_scores", name, message)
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
    if model.options.get("prevalence") and not options.prevalence:
        message += " These rows count as that population. If their cases were oversampled, give --prevalence."
    if (column := model.options.get("sample_weight")) and not options.sample_weight:
        message += (
            f" It was trained with the weights in {column!r}. If these rows have any, give --sample-weight."
        )
    return Note("note", "prevalence", "model", message)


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
