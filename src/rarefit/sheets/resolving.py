"""A sheet and the user's options -> a Study. Each column gets at most one role."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from rarefit.notes import Note, RarefitError
from rarefit.options import Options
from rarefit.sheets.answers import holds_answers, list_separator, marks_uncertainty
from rarefit.sheets.gathering import find_cases, gather, pool, require_one
from rarefit.sheets.kinds import choose_kind, left_out, other_role, without_missing_codes
from rarefit.sheets.labels import LabelScheme, adapt_scheme, class_order, learn_scheme
from rarefit.sheets.patients import Grouping, find_grouping, group_codes
from rarefit.sheets.reading import Source, read_sheet
from rarefit.sheets.roles import find_id_column, held_out_rows, holds_images, holds_patients, names_rows
from rarefit.sheets.sheet import Sheet, stack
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
    first, *others = (read_sheet(one, options) for one in (source, *tests))
    first = first.without(scheme.missing_codes if scheme else {})
    claimed = _claimed_columns(first, options, reserved)
    scheme, stored_notes = adapt_scheme(scheme, first, options) if scheme else (None, [])
    labels = _label_columns(first, options, claimed, scheme)
    real = [*options.positive, *class_order(options), *(scheme.known if scheme else [])]
    first = without_missing_codes(first, labels, real)
    codes = {name: codes for name, codes in first.missing_codes.items() if name in labels}
    real += [value for name in labels if others for value in first[name].categories.names]
    sheets = [first, *(without_missing_codes(other.without(codes), labels, real) for other in others)]
    if options.time:
        sheets = [without_missing_codes(sheet, [first.name_of(options.time)]) for sheet in sheets]

    no_ids = first.named([*options.features, *options.categorical, *reserved])
    options = options.but(long=True) if scheme and scheme.long else options
    case, long = find_cases(first, labels, options, no_ids)
    sheets = [gather(s, case, labels, long, options) if case and labels[0] in s else s for s in sheets]
    grouping = find_grouping(sheets, options, labels, no_ids)
    id_column = case or (first[options.id].name if options.id else find_id_column(first, {*labels, *no_ids}))
    if id_column and holds_images(first[id_column]):
        sheets = [_with_images_as(id_column, sheet) for sheet in sheets]
    image_column = id_column
    if options.per:
        sheets, grouping = _pooled(sheets, grouping, labels, no_ids, options.but(id=id_column))
        id_column = first[options.per].name
    shared, grouping = (grouping.column, None) if grouping and grouping.measured else (None, grouping)

    notes = [note for sheet in sheets for note in sheet.notes]
    sheet, test_sheet = _split(sheets, options, notes)
    scheme, scheme_notes = (scheme, stored_notes) if scheme else learn_scheme(sheet, labels, options)
    scheme, notes = scheme.but(long=long, missing_codes=codes), notes + scheme_notes
    for name in ("uncertain", "blank") if scheme.task == "multiclass" else ():
        if getattr(options, name) != "unknown":
            options.refuse(name, "applies to findings, and these labels are classes")
    cases = _cases(sheet, scheme, grouping, notes)
    test = _cases(test_sheet, scheme, grouping, notes) if test_sheet else None
    if n_unlabelled := len(cases) - cases.labelled.sum():
        message = f"Left out {counted(n_unlabelled, 'row')} of {sheet.source} without a known label."
        notes.append(Note("note", "unlabelled", sheet.source, message))
    study = Study(scheme, cases, cases.labelled, test, {}, id_column, grouping, tuple(notes), image_column)
    study = _tied_by(shared, study) if shared else study
    study = replace(study, n_read=sum(one.n_rows for one in (first, *others)))
    return _with_features(study, sheets[0], options, {*claimed, *labels}, default_features)


def _pooled(
    sheets: list[Sheet], grouping: Grouping | None, labels: list[str], no_ids: set[str], options: Options
) -> tuple[list[Sheet], Grouping | None]:
    """A case has one patient. A finer id that was only guessed to be one, such as a lesion's, goes."""
    kept = [*no_ids, *sheets[0].named([options.split or "", *options.subgroup])]
    pooled = [pool(sheet, labels, kept, options) for sheet in sheets]
    if grouping and (options.group or grouping.pattern or holds_patients(sheets[0][grouping.column])):
        for sheet in (sheet for sheet in sheets if grouping.column in sheet):
            require_one(grouping.read(sheet), grouping.column, sheet[str(options.per)])
    lost = grouping is None or grouping.column not in pooled[0]
    return pooled, find_grouping(pooled, options, labels, no_ids) if lost else grouping


def _tied_by(name: str, study: Study) -> Study:
    message = (
        f"Rows with the same {name!r} resemble each other, as those of one patient or household do, so they "
        "share a fold. It was read as a measurement; if it names patients, give it to --group."
    )
    study = study.tie(study.training.sheet[name].categories.codes)
    return study.noting([Note("note", "related_rows", name, message)])


def _claimed_columns(sheet: Sheet, options: Options, reserved: Sequence[str]) -> set[str]:
    """The columns that an option other than --labels and --features has given a role."""
    group = None if (options.group or "none").lower() == "none" else options.group
    named = {"--group": group, "--id": options.id, "--split": options.split}
    named["--folds"] = options.folds if isinstance(options.folds, str) else None
    roles = {sheet.name_of(name, option): option for option, name in named.items() if name is not None}
    roles |= dict.fromkeys(sheet.named(options.ignore), "--ignore")
    for name in sorted(roles.keys() & (insisted := sheet.named(options.features))):
        raise RarefitError(f"{name!r} cannot be both a feature and given to {roles[name]}. Choose one role.")
    return {*roles, *map(sheet.name_of, reserved), *{*sheet.select(options.ignore, "--ignore")} - insisted}


def _label_columns(
    sheet: Sheet, options: Options, claimed: Collection[str], stored: LabelScheme | None
) -> list[str]:
    """An exact name wins over a pattern: a range may span the patient id, or a column named as a feature."""
    if stored:
        return [sheet.name_of(name, "--labels") for name in stored.columns]
    if not (selected := sheet.select(options.labels, "--labels")):
        lists = [name for name, c in sheet.items() if list_separator(c.sample) == "|"]
        selected = lists[:1] or [name for name, column in sheet.items() if holds_answers(column)]
    exact, others = sheet.named(options.labels), {*claimed, *sheet.named(options.features)}
    free = (sheet[name] for name in selected if name not in others)
    spanned = {column.name for column in free if holds_answers(column) or not names_rows(column)}
    if not (labels := [name for name in selected if name in exact or name in spanned]):
        cause = "--labels matches only columns with other roles" if options.labels else "no column is 0/1"
        raise RarefitError(f"{sheet.source}: {cause}. Choose --labels among {quoted(sheet, 12)}.")
    return labels


def _with_images_as(name: str, sheet: Sheet) -> Sheet:
    """A test sheet may head its images differently, and must still be checked for shared ones."""
    images = None if name in sheet else next(filter(holds_images, sheet.values()), None)
    return sheet if images is None else replace(sheet, columns=sheet.columns | {name: images})


def _split(sheets: Sequence[Sheet], options: Options, notes: list[Note]) -> tuple[Sheet, Sheet | None]:
    """The training sheet and the test sheet. Adds to `notes`."""
    sheet, *tests = sheets
    if options.split is not None:
        held_out, split_notes = held_out_rows(sheet[options.split], has_test_sheet=bool(tests))
        sheet, tests = sheet.take(~held_out), [sheet.take(held_out), *tests] if held_out.any() else tests
        notes += split_notes
    return sheet, stack(tests) if tests else None


def _cases(sheet: Sheet, scheme: LabelScheme, grouping: Grouping | None, notes: list[Note]) -> Cases:
    """Adds to `notes`. A test sheet may lay the labels out in another way, but must hold them all."""
    adapted = scheme if scheme.columns[0] in sheet else adapt_scheme(scheme, sheet, Options())[0]
    targets, label_notes = (adapted if adapted.names == scheme.names else scheme).read(sheet)
    notes += label_notes
    if grouping is None or (grouping.from_data and grouping.column not in sheet):
        return Cases(sheet, targets)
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
    return Cases(sheet, targets, group_codes(ids.codes), ids)


def _with_features(study: Study, whole: Sheet, options: Options, taken: set[str], by_default: bool) -> Study:
    """Those that --features names or, `by_default`, every column without another role.

    Kinds and codes are learned from the training rows. Row numbers are consecutive only in the `whole` sheet.
    """
    offered = whole.select(options.features, "--features") or (whole.names if by_default else [])
    insisted = whole.named(options.features)
    if both := sorted(insisted.intersection(study.scheme.columns)):
        raise RarefitError(f"{quoted(both)} cannot be both a label and a feature. Choose one role.")
    declared = {name for name, column in whole.items() if column.categorical}
    declared.update(whole.select(options.categorical, "--categorical"))
    settled = taken | insisted
    roles = {n: other_role(whole[n], n in declared) for n in offered if n not in settled}
    roles |= {name: "identifier" for name in roles if _names_cases(study, name)}
    names = [name for name in offered if name not in taken and not roles.get(name)]
    sheet = study.training.sheet if study.used.any() else study.cases.sheet
    sheet = without_missing_codes(replace(sheet, notes=()), [name for name in names if name not in declared])
    kinds = {name: choose_kind(sheet[name], name in declared, name in insisted) for name in names}
    study = study.noting(left_out(name, role) for name, role in roles.items() if role)
    study = study.noting([*sheet.notes, *(note for _, notes in kinds.values() for note in notes)])
    study = replace(study, features={name: kind for name, (kind, _) in kinds.items() if kind})
    if codes := sheet.missing_codes:
        test = study.test and replace(study.test, sheet=study.test.sheet.without(codes))
        study = replace(study, cases=replace(study.cases, sheet=study.cases.sheet.without(codes)), test=test)
    return study if options.features else _without_other_findings(study, whole)


def _names_cases(study: Study, name: str) -> bool:
    """The id, the patient, or text that differs between patients and not within them, such as a surname."""
    if name in (study.id_column, study.grouping and study.grouping.column):
        return True
    column, patients, n_patients = study.cases.sheet[name], study.cases.patient_codes, study.cases.n_patients
    if patients is None or column.is_numeric or len(column.categories.names) < max(8, 0.9 * n_patients):
        return False
    return len(np.unique(patients * (len(column) + 1) + column.categories.codes)) <= 1.1 * n_patients


def _without_other_findings(study: Study, sheet: Sheet) -> Study:
    """Beside image names, yes-or-no columns are mostly other findings, unknown when a new image is read."""
    if not (study.id_column and holds_images(sheet[study.id_column]) and study.scheme.layout == "columns"):
        return study
    rest = {name: kind for name, kind in study.features.items() if not holds_answers(sheet[name])}
    findings = [name for name in study.features if name not in rest]
    clue = f"Beside image names, the yes-or-no columns {quoted(findings)} look like other findings."
    if findings and (not rest or any(marks_uncertainty(sheet[name]) for name in findings)):
        note = Note("note", "other_findings", sheet.source, f"{clue} They are not features by default.")
        return replace(study.noting([note]), features=rest)
    message = f"{clue} They were kept as features; if they are findings, name the features with --features."
    return study.noting([Note("warning", "other_findings", sheet.source, message)] if findings[2:] else [])
