"""Columns that are no features: ids, image names, dates, and the split into training and test rows."""

import re
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from rarefit.notes import Note, RarefitError
from rarefit.sheets.cells import Column
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import fold
from rarefit.text import counted, quoted

_PATIENT = re.compile(
    r"(.+ )?(patient|pat|pt|subject|subj|participant|person|individual) ?"
    r"(id|identifier|nbr|nr|no|num|number|code|key|uid|name|#)"
    r"|id (patient|subject)|patient|subject|participant|person|(.+ )?mrn|pid|eid|usubjid"
    r"|(nhs|hospital|medical record) (no|number)|(患者|病人)(id|编号| id)?|住院号|病历号"
)
_RECORD = (
    r"(accession|account|admission|case|chart|encounter|entry|episode|exam|file|image|img|order|record|rec"
    r"|row|sample|scan|seq|sequence|serial|series|specimen|stay|study|visit)"
)
# `copy number` and `apnoea index` are measurements, so such words count only after that for a record.
_ID = re.compile(
    rf"(.+ )?(u?id|uuid|identifier|idx|key|nbr|accession|{_RECORD} ?(id|index|no|nr|num|number|#))|id .+"
    r"|index|row|no|number|serial|seqn|#|编号|序号"
)
_UNNAMED = re.compile(r"column_\d+|Unnamed: \d+|\.\.\.1")
_IMAGE = re.compile(r".+\.(png|jpe?g|tiff?|bmp|webp|dcm|dicom)", re.IGNORECASE)
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sept?(ember)?|oct(ober)?"
    r"|(nov|dec)(ember)?)\.?"
)
_DATE = re.compile(
    r"(\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    rf"|\d\d?[ -]?{_MONTH}[ ,-]*\d{{2,4}}|{_MONTH}[ -](\d\d?,? )?\d{{2,4}}|(19|20)\d\d-[01]\d)"
    r"([T ,]+\d\d?:\d\d.*)?|\d\d?:\d\d:\d\d(\.\d+)?",
    re.IGNORECASE,
)
_NAMED_DATE = r"(.+ )?(?<!to )(date|datetime|timestamp|dob|datum)( .+)?|.*日期"
_FIRST_SERIAL_DATE = 3_000  # Spreadsheets count days from 1900; smaller numbers under such a name are codes.
_FEWEST_ROWS = 8  # Among fewer, distinct or consecutive values are often chance.
_PARTS = dict.fromkeys(("train", "training", "tr"), "train")
_PARTS |= dict.fromkeys(("valid", "val", "validation", "validate", "dev"), "valid")
_PARTS |= dict.fromkeys(("test", "testing", "holdout"), "test")
_PART = re.compile("|".join(_PARTS), re.IGNORECASE)


@lru_cache(maxsize=2**16)
def words(name: str) -> str:
    """`PatientId`, `patient_id` and `Patient ID` all give `patient id`."""
    return fold(re.sub(r"(?<=[a-z])(?=[A-Z])|[_.\-]", " ", name))


def is_named(column: Column, pattern: str | re.Pattern[str]) -> bool:
    return bool(re.fullmatch(pattern, words(column.name)))


def is_named_id(column: Column) -> bool:
    return is_named(column, _ID) or is_named(column, _PATIENT)


def holds_images(column: Column) -> bool:
    return mostly_matches(column, _IMAGE)


def mostly_matches(column: Column, pattern: re.Pattern[str], share: float = 0.9) -> bool:
    """Whether over this share of the first cells are text that matches."""
    cells = [] if column.is_numeric else column.sample[:20]
    return sum(bool(pattern.fullmatch(cell.strip("'"))) for cell in cells) > share * len(cells)


def holds_dates(column: Column) -> bool:
    """Written dates, numbers such as 20240131, or a spreadsheet's day numbers if the name says so."""
    if not column.is_numeric or not len(values := column.numbers.distinct[0]):
        return mostly_matches(column, _DATE, share=0.5)
    typical = values[len(values) // 4 :: len(values) // 4 + 1].tolist()
    written = all(abs(value - 2e7) < 1e6 and value % 10_000 < 1232 and value % 100 < 32 for value in typical)
    return written or (typical[0] > _FIRST_SERIAL_DATE and is_named(column, _NAMED_DATE))


def holds_patients(column: Column) -> bool:
    """A column `patient` of yes and no tells patients from controls; it does not name them."""
    return is_named(column, _PATIENT) and len(column.categories.names) > 2


def names_rows(column: Column) -> bool:
    return holds_patients(column) or holds_images(column) or is_identifier(column)


def is_identifier(column: Column) -> bool:
    """Distinct text, or distinct integers that are unnamed, named like an id or consecutive."""
    named = is_named_id(column) or is_named(column, r"(.+ )?code")
    if len(column) < _FEWEST_ROWS and not named:
        return False
    if not column.is_numeric:
        return _mostly_distinct(column.categories.counts, len(column))
    values, counts = column.numbers.distinct
    if not _mostly_distinct(counts, len(column)) or column.numbers.unit or np.count_nonzero(values % 1) > 1:
        return False
    consecutive = np.count_nonzero(np.diff(values) != 1) <= len(values) // 10
    serial = is_named(column, r".+ (index|no|number)") and np.median(values) >= max(10_000, values[-1] / 10)
    return bool(named or consecutive or serial or _UNNAMED.fullmatch(column.name))


def _mostly_distinct(counts: np.ndarray, n_rows: int) -> bool:
    """A few repeats are allowed, so that a duplicated row does not turn an id into a feature."""
    return bool(len(counts) >= 0.9 * counts.sum() and 2 * counts.sum() > n_rows)


def find_id_column(sheet: Sheet, taken: Collection[str] = ()) -> str | None:
    """The column that best names each row: images, then a named id, then row numbers."""
    free = [column for name, column in sheet.items() if name not in taken]
    images = filter(holds_images, free)
    named = (column for column in free if is_named_id(column) and is_identifier(column))
    leading = (column for column in free[:1] if is_identifier(column) and column.text.counts.max() == 1)
    return next((column.name for found in (images, named, leading) for column in found), None)


def held_out_rows(column: Column, has_test_sheet: bool) -> tuple[np.ndarray, list[Note]]:
    """Which rows of a --split column are test rows. Valid rows train, unless there is no other test set."""
    levels = column.text
    wrong = [name for name in levels.names if fold(name) not in _PARTS]
    if wrong or levels.n_missing:
        cell = wrong[0] if wrong else ""
        raise RarefitError(
            f"{column.place(cell)}: {quoted([cell])} is not train, valid or test. Correct it; "
            "to hold out each value of a column in turn, use --folds."
        )
    parts = levels.spread([_PARTS[fold(name)] for name in levels.names], "train")
    held_out = "test" if has_test_sheet or (parts == "test").any() else "valid"
    if (parts == held_out).all():
        raise RarefitError(f"{column.where} marks no row as train.")
    n_valid = int((parts == "valid").sum())
    role = "the test set, as there is no other" if held_out == "valid" else "training rows"
    message = f"The {counted(n_valid, 'row')} marked valid in {column.name!r} were used as {role}."
    return parts == held_out, [Note("note", "split", column.name, message)] if n_valid else []


def looks_like_split(column: Column) -> bool:
    return mostly_matches(column, _PART) and "train" in map(_PARTS.get, map(fold, column.text.names[:10]))
