"""A sheet and the user's options -> a Study. Each column gets at most one role."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from rarefit.notes import Note, RarefitError
from rarefit.options import Options
from rarefit.sheets.answers import holds_answers
from rarefit.sheets.features import choose_features
from rarefit.sheets.findings import find_case_column, gather_findings, list_separator, looks_long
from rarefit.sheets.labels import LabelScheme
from rarefit.sheets.layouts import adapt_scheme, learn_scheme
from rarefit.sheets.overlap import shared_rows
from rarefit.sheets.patients import Grouping, find_grouping, group_codes
from rarefit.sheets.reading import Source, read_sheet
from rarefit.sheets.roles import find_id_column, holds_images, holds_patients, names_rows
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.splits import held_out_rows, stack
from rarefit.sheets.study import Cases, Study
from rarefit.text import counted, quoted


def read_study(
    source: Source,
    options: Options,
    tests: Sequence[Source] = (),
    reserved: Sequence[str] = (),
    default_features: bool = True,
    scheme: LabelScheme | None = None,
) -> Study:
    """Read a sheet and its test sheets, and settle labels, patients, ids and features.

    `reserved` columns have a role that only the caller knows. Without `default_features`, the features
    are only those named. A stored `scheme` reads the labels as its model did, or those of them that
    the sheet holds.
    """
    sheets = [read_sheet(one, options.sheet, not options.no_header) for one in (source, *tests)]
    claimed = _claimed_columns(sheets[0], options, reserved)
    scheme, stored_notes = adapt_scheme(scheme, sheets[0], options) if scheme else (None, [])
    labels = _label_columns(sheets[0], options, claimed, scheme)
    if case := _long_case_column(sheets[0], labels, options, scheme):
        sheets = [gather_findings(one, labels[0], case) if labels[0] in one else one for one in sheets]
    notes = [note for sheet in sheets for note in sheet.notes]

    grouping = find_grouping(sheets, options, taken=labels)
    id_column = case or _id_column(sheets[0], options, labels)
    if id_column and holds_images(sheets[0][id_column]):
        sheets = [_with_images_as(id_column, sheet) for sheet in sheets]
    sheet, test_sheet, split_notes = _split(sheets, options)
    scheme, scheme_notes = (scheme, stored_notes) if scheme else learn_scheme(sheet, labels, options)
    scheme = scheme.model_copy(update={"long": case is not None})
    cases, case_notes = _cases(sheet, scheme, grouping)
    test, test_notes = _test_cases(test_sheet, scheme, grouping) if test_sheet else (None, [])
    notes += [*split_notes, *scheme_notes, *case_notes, *test_notes]

    study = Study(scheme, cases, np.ones(len(cases), dtype=bool), test, {}, id_column, grouping, tuple(notes))
    study = _exclude_unusable(study)
    return choose_features(study, sheets[0], options, claimed, default_features)


def _claimed_columns(sheet: Sheet, options: Options, reserved: Sequence[str]) -> set[str]:
    """The columns that an option other than --labels and --features has given a role."""
    group = None if (options.group or "none").lower() == "none" else options.group
    named = {"--group": group, "--id": options.id, "--split": options.split}
    return {
        *(sheet.name_of(name, option) for option, name in named.items() if name is not None),
        *(sheet.name_of(name) for name in reserved),
        *sheet.select(options.ignore, "--ignore"),
    }


def _label_columns(
    sheet: Sheet, options: Options, claimed: Collection[str], stored: LabelScheme | None
) -> list[str]:
    """An exact name wins over a pattern: a range may span the patient id, or a column named as a feature."""
    if stored:
        return [sheet.name_of(name, "--labels") for name in stored.columns]
    selected = sheet.select(options.labels, "--labels") if options.labels else _likely_labels(sheet)
    exact, exact_features = _exact(sheet, options.labels), _exact(sheet, options.features)
    if both := exact & exact_features:
        raise RarefitError(f"{quoted(sorted(both))} cannot be both a label and a feature. Choose one role.")
    spanned = [name for name in selected if name not in {*exact, *claimed, *exact_features}]
    spanned = [name for name in spanned if holds_answers(sheet[name]) or not names_rows(sheet[name])]
    labels = [name for name in selected if name in exact or name in spanned]
    if not labels:
        cause = "--labels matches only columns with other roles" if options.labels else "no column is 0/1"
        raise RarefitError(
            f"{sheet.source}: {cause}. Name the labels with --labels; it has {quoted(sheet, 12)}."
        )
    return labels


def _likely_labels(sheet: Sheet) -> list[str]:
    """A column that lists findings, or else the yes-or-no columns."""
    lists = [name for name, c in sheet.items() if c.is_text and list_separator(c.head.text.names) == "|"]
    return lists[:1] or [name for name, column in sheet.items() if holds_answers(column)]


def _exact(sheet: Sheet, patterns: Sequence[str]) -> set[str]:
    return {sheet.name_of(pattern) for pattern in patterns if pattern in sheet}


def _long_case_column(
    sheet: Sheet, labels: Sequence[str], options: Options, stored: LabelScheme | None
) -> str | None:
    """The column that gathers a long sheet's rows into cases; None where each row is a case."""
    if options.long and len(labels) != 1:
        raise RarefitError("--long needs one --labels column, which holds a finding on each row.")
    if len(labels) != 1 or (options.group and not options.long and not (stored and stored.long)):
        return None
    case = sheet.name_of(options.id) if options.id else find_case_column(sheet, labels[0])
    if options.long and case is None:
        raise RarefitError(
            f"--long needs --id, the column of {sheet.source} that says which rows are one case."
        )
    if options.long or (case and not holds_patients(sheet[case]) and looks_long(sheet, labels[0], case)):
        return case
    return case if stored and stored.long else None


def _id_column(sheet: Sheet, options: Options, labels: Sequence[str]) -> str | None:
    taken = [*labels, *sheet.select(options.categorical, "--categorical")]
    return sheet.name_of(options.id) if options.id else find_id_column(sheet, taken)


def _with_images_as(name: str, sheet: Sheet) -> Sheet:
    """A test sheet may head its images differently, and must still be checked for shared ones."""
    images = None if name in sheet else next(filter(holds_images, sheet.values()), None)
    return sheet if images is None else replace(sheet, columns=sheet.columns | {name: images})


def _split(sheets: Sequence[Sheet], options: Options) -> tuple[Sheet, Sheet | None, list[Note]]:
    sheet, *tests = sheets
    notes: list[Note] = []
    if options.split is not None:
        held_out, notes = held_out_rows(sheet[options.split], has_test_sheet=bool(tests))
        tests = [sheet.take(held_out)] * bool(held_out.any()) + tests
        sheet = sheet.take(~held_out)
    return sheet, stack(tests) if tests else None, notes


def _test_cases(sheet: Sheet, scheme: LabelScheme, grouping: Grouping | None) -> tuple[Cases, list[Note]]:
    """A test sheet may lay the labels out in another way, but must hold them all."""
    if scheme.columns[0] not in sheet:
        adapted, _ = adapt_scheme(scheme, sheet, Options())
        scheme = adapted if adapted.names == scheme.names else scheme
    return _cases(sheet, scheme, grouping)


def _cases(sheet: Sheet, scheme: LabelScheme, grouping: Grouping | None) -> tuple[Cases, list[Note]]:
    targets, notes = scheme.read(sheet)
    if grouping is None:
        return Cases(sheet, targets), notes
    if grouping.column not in sheet:
        raise RarefitError(
            f"{sheet.source} has no column {grouping.column!r}, so its patients cannot be told apart. "
            "Add the column, or pass --group none if every row is a different patient."
        )
    ids = grouping.read(sheet)
    if ids.n_missing:
        message = (
            f"{grouping.column!r} is missing in {counted(ids.n_missing, 'row')} of {sheet.source}. "
            "Each was taken for a different patient."
        )
        notes.append(Note("warning", "missing_patient", grouping.column, message))
    return Cases(sheet, targets, group_codes(ids.codes), ids), notes


def _exclude_unusable(study: Study) -> Study:
    source = study.cases.sheet.source
    used = study.cases.labelled
    if n_unlabelled := len(used) - int(used.sum()):
        message = f"Left out {counted(n_unlabelled, 'row')} of {source} without a known label."
        study = study.noting([Note("note", "unlabelled", source, message)])
    if study.test is not None:
        shared, notes = shared_rows(study.cases, study.test, None if study.id_is_patient else study.id_column)
        study, used = study.noting(notes), used & ~shared
    return replace(study, used=used)
