"""Which columns are features."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from rarefit.notes import Note
from rarefit.options import Options
from rarefit.sheets.answers import holds_answers, marks_uncertainty
from rarefit.sheets.kinds import choose_kinds
from rarefit.sheets.roles import holds_images
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.splits import looks_like_split
from rarefit.sheets.study import Cases, Study
from rarefit.text import quoted

_FEWEST_PATIENTS = 8


def choose_features(
    study: Study, whole: Sheet, options: Options, claimed: Collection[str], by_default: bool
) -> Study:
    """Those that --features names or, `by_default`, every column without another role."""
    named = whole.select(options.features, "--features")
    roles = {*study.scheme.columns, *claimed}
    names = [name for name in named or (whole.names if by_default else []) if name not in roles]
    reasons = {name: reason for name in names if (reason := _other_role(study, whole, name, bool(named)))}
    study = study.noting(
        Note("note", check, name, f"{name!r} {cause}, and is not a feature.")
        for name, (check, cause) in reasons.items()
    )
    names = [name for name in names if name not in reasons]
    if not named:
        study = _find_other_findings(study, whole, names)
    names = [name for name in names if name not in study.other_findings]
    sheet = study.training.sheet if study.used.any() else study.cases.sheet
    kinds, notes = choose_kinds(sheet, whole, names, set(whole.select(options.categorical, "--categorical")))
    return replace(study.noting(notes), features=kinds)


def _other_role(study: Study, sheet: Sheet, name: str, named: bool) -> tuple[str, str] | None:
    if name == study.id_column:
        return "identifier", "identifies the rows"
    if study.grouping and name == study.grouping.column:
        return "identifier", "identifies the patients"
    if not named and _mirrors_patients(study.cases, name):
        return "identifier", "has a value of its own for each patient"
    if not named and looks_like_split(sheet[name]):
        return "split", "marks training and test rows (--split would use it)"
    return None


def _mirrors_patients(cases: Cases, name: str) -> bool:
    """Whether the column is text that is distinct between patients and the same within them, like a name."""
    column = cases.sheet[name]
    if cases.patient_codes is None or cases.n_patients < _FEWEST_PATIENTS or not column.is_text:
        return False
    if not np.isnan(column.head.numbers.values).all():
        return False
    levels = column.categories
    if len(levels.names) < 0.9 * cases.n_patients:
        return False
    pairs = np.unique(cases.patient_codes * (len(levels.names) + 1) + levels.codes)
    return len(pairs) <= 1.1 * cases.n_patients


def _find_other_findings(study: Study, sheet: Sheet, names: list[str]) -> Study:
    """Beside image names, yes-or-no columns are mostly other findings, unknown when a new image is read."""
    if not (study.id_column and holds_images(sheet[study.id_column]) and study.scheme.layout == "columns"):
        return study
    findings = tuple(name for name in names if holds_answers(sheet[name]))
    clue = f"Beside image names, the yes-or-no columns {quoted(findings)} look like other findings."
    if findings and (len(findings) == len(names) or any(marks_uncertainty(sheet[name]) for name in findings)):
        message = f"{clue} They are not features, unless --features names them."
        note = Note("note", "other_findings", sheet.source, message)
        return replace(study.noting([note]), other_findings=findings)
    message = f"{clue} They were kept as features; if they are findings, name the features with --features."
    return study.noting([Note("warning", "other_findings", sheet.source, message)] * (len(findings) > 2))
