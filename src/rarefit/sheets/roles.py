"""Columns that name a row or a patient, told by their names and values."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from rarefit.sheets.cells import Column
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import fold

PATIENT_IN_PATH = re.compile(r"(?:^|[/\\])((?:patient|subject|sub)[-_]?\d+)", re.IGNORECASE)

_PATIENT = re.compile(
    r"(.+ )?(patient|pat|pt|subject|subj|participant|person|individual) ?"
    r"(id|identifier|nbr|nr|no|num|number|code|key|uid|name|#)"
    r"|id (patient|subject)|patient|subject|participant|person|(.+ )?mrn|pid|eid|usubjid"
    r"|(nhs|hospital|medical record) (no|number)|(患者|病人)(id|编号| id)?|住院号|病历号"
)
_CASE = re.compile(r"((case|record|study) ?)?id")
_RECORD = (
    r"(accession|account|admission|case|chart|encounter|entry|episode|exam|file|image|img|order|record|rec"
    r"|row|sample|scan|seq|sequence|serial|series|specimen|stay|study|visit)"
)
# `copy number` and `apnoea index` are measurements, so such words count only after that for a record.
_ID = re.compile(
    rf"(.+ )?(u?id|uuid|identifier|idx|key|nbr|accession|{_RECORD} ?(id|index|no|nr|num|number|#))|id .+"
    r"|index|row|no|number|serial|seqn|#|编号|序号"
)
_NUMBERED = re.compile(r".+ (index|no|number)")
_CODE = re.compile(r"(.+ )?(id|code)")
_UNNAMED = re.compile(r"column_\d+|Unnamed: \d+|\.\.\.1")
_ZERO_PADDED = re.compile(r"0\d{3,}")
_IMAGE = re.compile(r".+\.(png|jpe?g|tiff?|bmp|webp|dcm|dicom)", re.IGNORECASE)
_FEWEST_ROWS = 8  # Among fewer, distinct or consecutive values are often chance.


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """`PatientId`, `patient_id` and `Patient ID` all give `patient id`."""
    return fold(re.sub(r"(?<=[a-z])(?=[A-Z])|[_.\-]", " ", name))


def is_named_patient(name: str) -> bool:
    return bool(_PATIENT.fullmatch(words(name)))


def is_named_case(name: str) -> bool:
    return bool(_CASE.fullmatch(words(name)))


def is_named_code(name: str) -> bool:
    return bool(_CODE.fullmatch(words(name)))


def holds_images(column: Column) -> bool:
    names = column.head.categories.names if column.is_text else []
    return bool(names) and all(map(_IMAGE.fullmatch, names))


def holds_patients(column: Column) -> bool:
    """A column `patient` of yes and no tells patients from controls; it does not name them."""
    return is_named_patient(column.name) and len(column.categories.names) > 2


def holds_patient_paths(column: Column) -> bool:
    names = column.head.categories.names if column.is_text else []
    return bool(names) and all(map(PATIENT_IN_PATH.search, names))


def names_rows(column: Column) -> bool:
    return holds_patients(column) or holds_images(column) or is_identifier(column)


def is_identifier(column: Column) -> bool:
    """Distinct text, or distinct integers that are unnamed, named like an id or consecutive."""
    named = (
        bool(_ID.fullmatch(words(column.name))) or is_named_code(column.name) or is_named_patient(column.name)
    )
    if len(column) < _FEWEST_ROWS and not named:
        return False
    first = column.head.numbers
    if 2 * sum(first.words.values()) > len(column.head):
        return _mostly_distinct(column.categories.counts, len(column))
    if first.unit or (first.values % 1 > 0).any() or 4 * len(np.unique(first.values)) < len(column.head):
        return False
    values = column.numbers.values
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not _mostly_distinct(counts, len(column)) or (distinct % 1).any():
        return False
    consecutive = distinct[-1] - distinct[0] == len(distinct) - 1
    serial = _NUMBERED.fullmatch(words(column.name)) and distinct[0] >= max(10_000, distinct[-1] / 10)
    padded = any(_ZERO_PADDED.fullmatch(name) for name in column.head.text.names)
    return bool(named or consecutive or serial or padded or _UNNAMED.fullmatch(column.name))


def _mostly_distinct(counts: np.ndarray, n_rows: int) -> bool:
    """A few repeats are allowed, so that a duplicated row does not turn an id into a feature."""
    return bool(len(counts) >= 0.9 * counts.sum() and 2 * counts.sum() > n_rows)


def find_id_column(sheet: Sheet, taken: Collection[str] = ()) -> str | None:
    """The column that best names each row: images, then a named id, then row numbers."""
    free = [column for name, column in sheet.items() if name not in taken]
    images = (column for column in free if holds_images(column))
    named = (
        c for c in free if (_ID.fullmatch(words(c.name)) or is_named_patient(c.name)) and is_identifier(c)
    )
    leading = (column for column in free[:1] if is_identifier(column) and column.text.counts.max() == 1)
    return next((column.name for found in (images, named, leading) for column in found), None)


def find_patient_column(sheets: Sequence[Sheet], taken: Collection[str] = ()) -> str | None:
    """The column named like a patient id, whose values repeat; without one, a plain id that does.

    With a test sheet a patient may appear just once in each, so there the name is enough.
    """
    free = [column for name, column in sheets[0].items() if name not in taken]
    patients = [column for column in free if holds_patients(column)]
    cases = [column for column in free if is_named_case(column.name) and len(column.categories.names) >= 20]
    repeating = [column for column in patients or cases if column.categories.counts.max() > 1]
    tested = [column for column in patients if len(sheets) > 1 and column.name in sheets[-1]]
    return next((column.name for column in repeating + tested), None)
