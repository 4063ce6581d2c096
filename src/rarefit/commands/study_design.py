"""Which rows count, and by how much: `--time`, `--horizon`, `--sample-weight` and `--missing complete`."""

from collections.abc import Iterator

import numpy as np

from rarefit.checks.counts import blank_cells
from rarefit.notes import Note, RarefitError
from rarefit.options import Options, flag
from rarefit.rows import Rows
from rarefit.sheets import Cases, LabelScheme, Sheet, Study
from rarefit.text import counted, percent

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
    for name in (*options.labels, *options.features):
        if name in sheet and (option := columns.get(sheet.name_of(name))):
            raise RarefitError(f"{name!r} is the column of {option}, so it cannot be a label or a feature.")
    return list(columns)


def rows_of(cases: Cases, options: Options) -> Rows:
    """A row without a weight above 0, or without a known event and time, has no label and no weight."""
    targets, weights, time = cases.targets, None, None
    if options.sample_weight:
        weights = _amounts(
            cases.sheet, options.sample_weight, "--sample-weight", may_be_blank=~cases.labelled
        )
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


def apply_design(study: Study, options: Options) -> Study:
    """For training: without the rows that cannot count, and with notes on what the weights do."""
    if options.missing == "complete":
        study = _complete_rows(study)
    parts = [cases for cases in (study.training, study.test) if cases]
    study = study.noting([note for cases in parts for note in design_notes(cases, study.scheme, options)])
    weights = rows_of(study.training, options).weights if study.used.any() else None
    return study if weights is None else study.exclude(weights == 0)


def design_notes(cases: Cases, scheme: LabelScheme, options: Options) -> Iterator[Note]:
    """What the weights do to these rows. It refuses a design that does not fit them."""
    if options.time:
        options.refuse("prevalence", "cannot go with --time; oversampled rows need --sample-weight")
        if scheme.task != "binary":
            raise RarefitError("--time needs one yes-or-no label: the event to which the time runs.")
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
    return study.exclude(gaps, Note("note", "incomplete_rows", "--missing", message)) if gaps.any() else study
