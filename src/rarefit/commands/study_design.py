"""Which rows count, and by how much: `--time`, `--horizon`, `--sample-weight` and `--missing complete`."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from rarefit.checks import find_follow_up_time
from rarefit.checks.counts import blank_cells
from rarefit.notes import Note, RarefitError
from rarefit.options import Options, flag
from rarefit.rows import Rows
from rarefit.sheets import Cases, LabelScheme, Sheet, Study
from rarefit.sheets.answers import holds_answers
from rarefit.sheets.cells import Kind
from rarefit.sheets.roles import is_named
from rarefit.text import counted, percent

NO_WEIGHT, NO_IMAGE = "with a blank follow-up time or a weight of 0", "without a usable image or embedding"
_HEAVIEST = 10  # Patients for whom one who was followed to the horizon can stand, without a warning.


def design_columns(sheet: Sheet, options: Options) -> list[str]:
    """The columns of times and weights, which can have no other role."""
    if (options.time is None) != (options.horizon is None):
        raise RarefitError(
            "--time and --horizon go together: the column of follow-up times, and the time by which the "
            "event counts, in the same unit."
        )
    given = {name: column for name in ("time", "sample_weight") if (column := getattr(options, name))}
    columns = {sheet.name_of(column, flag(name)): flag(name) for name, column in given.items()}
    if len(columns) < len(given):
        raise RarefitError("--time and --sample-weight name the same column. Give each its own.")
    for name in columns.keys() & sheet.named([*options.labels, *options.features]):
        raise RarefitError(
            f"{name!r} is the column of {columns[name]}, so it cannot be a label or a feature."
        )
    return list(columns)


def rows_of(cases: Cases, options: Options) -> Rows:
    """A row without a weight above 0, or without a known event and time, has no label and no weight."""
    targets, weights, time = cases.targets, None, None
    if options.sample_weight:
        weights = _amounts(cases.sheet, options.sample_weight, "--sample-weight", ~cases.labelled)
        weights = np.nan_to_num(weights) / weights[weights > 0].mean()
    if options.time and options.horizon:
        time, event = _amounts(cases.sheet, options.time, "--time", may_be_blank=True), targets[:, 0]
        if (unknown := np.isnan(time + event)).any():
            weights = ~unknown * (1.0 if weights is None else weights)
        stayed = np.where(time >= options.horizon, 0, np.nan)
        targets = np.where((event == 1) & (time <= options.horizon), 1, stayed)[:, None]
        time = np.fmin(time, options.horizon)
    if weights is None:
        return Rows(targets, cases.groups, time=time)
    targets = np.where(weights > 0, targets.T, np.nan if targets.ndim == 2 else -1).T
    # With patients, a heavy row counts as one of them and not as several.
    return Rows(targets, np.arange(len(cases)) if cases.groups is None else cases.groups, weights, time)


def apply_design(study: Study, options: Options, stops: bool = True) -> Study:
    """For training: without the rows that cannot count, and with notes on what the weights do."""
    study = check_follow_up(study, options, stops)
    if options.missing == "complete":
        study = _complete_rows(study)
    parts = [cases for cases in (study.training, study.test) if cases]
    study = study.noting([note for cases in parts for note in design_notes(cases, study.scheme, options)])
    weights = rows_of(study.training, options).weights if study.used.any() else None
    return study if weights is None else study.exclude(weights == 0, reason=NO_WEIGHT)


def check_follow_up(study: Study, options: Options, stops: bool, known: Collection[str] = ()) -> Study:
    """A follow-up time is no feature, and is never passed over in silence. It is none of the `known`."""
    sheet = study.cases.sheet
    settled = {*sheet.named(options.features), *study.scheme.columns, *known}
    settled.update(sheet.select(options.ignore, "--ignore"), design_columns(sheet, options))
    kinds: dict[str, Kind] = {name: "number" for name in sheet if sheet[name].is_numeric and not options.time}
    suspects = {name: kind for name, kind in (kinds | study.features).items() if name not in settled}
    while name := find_follow_up_time(replace(study, features=suspects)):
        if not options.time:
            message = (
                f"{name!r} looks like a follow-up time, and patients who left early would count as negative. "
                f"Give --time {shlex.quote(name)} with --horizon T, for the risk of the event by time T. "
                "If every patient's outcome is known, --ignore it."
            )
            if name in study.features:
                message += " If it is a predictor that is known at the start, name it in --features."
            if stops and (name in study.features or not options.features):
                raise RarefitError(message)
            return study.noting([Note("warning", "follow_up", name, message)])
        del suspects[name]
        message = (
            f"{name!r} looks like another follow-up time, and was left out. If a feature records the event "
            "at that time, --ignore it too, because it is not known when follow-up starts."
        )
        note = Note("warning", "follow_up", name, message)
        study = replace(study.noting([note]), features={n: k for n, k in study.features.items() if n != name})
    return study


def design_notes(cases: Cases, scheme: LabelScheme, options: Options) -> Iterator[Note]:
    """What the weights do to these rows. It refuses a design that does not fit them."""
    if options.time:
        options.refuse("prevalence", "cannot go with --time. For oversampled cases, use --sample-weight")
        if scheme.task != "binary":
            raise RarefitError("--time needs one yes-or-no label, which says whether the event happened.")
        yield from _censoring_doubts(cases, scheme, options)
    rows, source = rows_of(cases, options), cases.sheet.source
    if rows.weights is not None:
        if n_idle := int(np.sum(cases.labelled & (rows.weights == 0))):
            message = f"Left out {counted(n_idle, 'row')} of {source} with a blank time or a weight of 0."
            yield Note("note", "no_weight", source, message)
        rows = rows.take(rows.weights > 0)
    if options.sample_weight and rows.weights is not None:
        worth = rows.weights.sum() ** 2 / (rows.weights @ rows.weights)
        message = (
            f"The rows of {source} are weighted by {options.sample_weight!r}. With these weights, "
            f"{len(rows):,} rows are as informative as about {worth:,.0f} unweighted ones."
        )
        yield Note("note", "sample_weight", options.sample_weight, message)
    if options.time:
        yield from _follow_up_notes(rows, source, options.time, f"{options.horizon:g}")


def _censoring_doubts(cases: Cases, scheme: LabelScheme, options: Options) -> Iterator[Note]:
    """A label that may mark those without the event; and times that are blank for one side more often."""
    label, guessed = cases.sheet[scheme.columns[0]], "labels" in options.given and not options.positive
    if guessed and is_named(label, r"(.+ )?(cens(or\w*)?|cnsr)") and holds_answers(label):
        message = (
            f"Where {label.name!r} says yes or 1, it may mean censored, or an event. Give the value that "
            "means an event to --positive."
        )
        if is_named(label, r"(.+ )?(censored|cnsr)"):
            raise RarefitError(message)
        yield Note("warning", "follow_up", label.name, f"{message} It was taken for an event.")
    blank = np.isnan(_amounts(cases.sheet, str(options.time), "--time", may_be_blank=True))
    sides = [blank[cases.targets[:, 0] == k] for k in (1, 0)]
    if not (blank.any() and all(map(len, sides))):
        return
    gap, error = abs(sides[0].mean() - sides[1].mean()), blank.std() * sum(1 / len(s) for s in sides) ** 0.5
    if gap > max(0.05, 3 * error):
        message = (
            f"{options.time!r} in {cases.sheet.source} is blank for {percent(sides[0].mean())} of those with "
            f"the event and {percent(sides[1].mean())} of the others, so leaving those rows out moves every "
            "risk. Fill in the time to the event, or to the end of follow-up without one."
        )
        if gap > 0.5:
            raise RarefitError(message)
        yield Note("warning", "blank_times", str(options.time), message)


def _follow_up_notes(rows: Rows, source: str, column: str, horizon: str) -> Iterator[Note]:
    y = rows.targets[:, 0]
    if not (y == 0).any():
        raise RarefitError(
            f"No patient of {source} reached --horizon {horizon} without an event: the longest {column!r} is "
            f"{np.max(np.asarray(rows.time), initial=0):g}. Give an earlier horizon, in that column's unit."
        )
    message = (
        f"By {column} = {horizon}, {source} has {counted(np.sum(y == 1), 'event')}, and "
        f"{counted(np.isnan(y).sum(), 'row')} whose follow-up ended earlier. The Kaplan-Meier risk is "
        f"{percent(rows.uncensored().prevalence(0))}. Those who stayed are weighted to stand for those who "
        "left, which assumes that leaving is unrelated to risk and that no other event competes."
    )
    yield Note("note", "follow_up", column, message)
    if (heaviest := rows.censoring_weights().max()) > _HEAVIEST:
        message = (
            f"Only {counted(np.sum(y == 0), 'row')} of {source} reached the horizon without an event, and "
            f"each stands for {heaviest:.0f}. The results rest on them: an earlier --horizon is safer."
        )
        yield Note("warning", "late_horizon", column, message)


def _amounts(sheet: Sheet, name: str, option: str, may_be_blank: np.ndarray | bool) -> np.ndarray:
    column = sheet[sheet.name_of(name, option)]
    values = column.numbers.values
    if word := column.numbers.ambiguous or next(iter(column.numbers.words), None):
        raise RarefitError(f"{column.place(word)}: {option} needs a plain number, not {word!r}.")
    if (wrong := np.where(may_be_blank, values < 0, ~(values >= 0))).any():
        place = f"{sheet.source}, row {sheet.origin.rows[wrong][0]}, column {name!r}"
        raise RarefitError(f"{place}: {option} needs a number of 0 or more.")
    if not (values > 0).any():
        raise RarefitError(f"{option}: {name!r} has no value above 0 in {sheet.source}.")
    return values


def _complete_rows(study: Study) -> Study:
    def incomplete(cases: Cases) -> np.ndarray:
        blanks = (blank_cells(cases.sheet[name], kind) for name, kind in study.features.items())
        return sum(blanks, start=np.zeros(len(cases), dtype=bool))

    if (gaps := incomplete(study.training)).all():
        raise RarefitError("--missing complete leaves no row: each has a blank feature. Use fewer features.")
    message = (
        f"Left out {counted(int(gaps.sum()), 'training row')} of {len(gaps):,} with a blank feature. "
        "Cross-validation is of complete rows, which may differ from the others."
    )
    note = Note("note", "incomplete_rows", "--missing", message)
    return study.exclude(gaps, note, reason="with a missing predictor") if gaps.any() else study
