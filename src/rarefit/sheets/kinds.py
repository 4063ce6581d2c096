"""Whether a column is a measurement, a category, or no feature at all."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from rarefit.encoding import Column, Kind
from rarefit.encoding.numbers import is_number
from rarefit.encoding.spelling import meanings, quoted
from rarefit.encoding.terms import STRAY_WORDS
from rarefit.notes import Note
from rarefit.sheets.roles import holds_images, holds_patients, is_identifier, is_named_code, words
from rarefit.sheets.sheet import Sheet

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    rf"|\d\d?[ -]?{_MONTH}[ ,-]*\d{{2,4}}|{_MONTH}[ -](\d\d?,? )?\d{{2,4}}|(19|20)\d\d-[01]\d)"
    r"([T ,]+\d\d?:\d\d.*)?|\d\d?:\d\d:\d\d(\.\d+)?",
    re.IGNORECASE,
)
_NAMED_DATE = re.compile(r"(.+ )?(date|datetime|timestamp|dob|datum)( .+)?|.*日期")
_FIRST_SERIAL_DATE = 3_000  # Spreadsheets count days from 1900; smaller numbers under such a name are codes.
_CODE = re.compile(r"[A-Za-z]{1,2}\d+(\.\d+)?[A-Za-z]?")
_FEW_VALUES = 8

_LEFT_OUT = {
    "empty": "is empty",
    "constant": "has the same value in every row",
    "date": "holds dates (to use them, compute an age or a duration)",
    "identifier": "names rows or patients, or holds free text",
}


def choose_kinds(
    training: Sheet, whole: Sheet, names: Sequence[str], categorical: Collection[str]
) -> tuple[dict[str, Kind], list[Note]]:
    """Each usable column's kind. Row numbers are consecutive only in the `whole` sheet."""
    kinds: dict[str, Kind] = {}
    notes: list[Note] = []
    for name in names:
        column = training[name]
        declared = name in categorical or column.categorical
        kind, kind_notes = ("category", []) if declared else _kind(column)
        if reason := _reason_to_leave_out(column, whole[name], kind, declared):
            notes.append(Note("note", reason, name, f"{name!r} {_LEFT_OUT[reason]}, and was left out."))
        else:
            kinds[name] = "number" if kind == "number" else "category"
            notes += kind_notes
    return kinds, notes


def _reason_to_leave_out(column: Column, whole: Column, kind: str, declared: bool) -> str | None:
    n_values, has_missing = _variety(column, kind)
    if n_values + has_missing < 2:
        return "constant" if n_values else "empty"
    if not declared and _holds_dates(column, kind):
        return "date"
    if kind == "category" and n_values > 1 and _mostly_single(column):
        return "identifier"
    if not declared and (holds_patients(whole) or holds_images(whole) or is_identifier(whole)):
        return "identifier"
    return None


def _variety(column: Column, kind: str) -> tuple[int, bool]:
    """Whether there are none, one or more values, and whether any cell is missing."""
    if kind == "category":
        levels = column.categories
        return min(len(levels.names), 2), levels.n_missing > 0
    known = column.numbers.values[~np.isnan(column.numbers.values)]
    return len(known) and 1 + bool(known.min() < known.max()), len(known) < len(column)


def _mostly_single(column: Column) -> bool:
    """Whether nearly every filled cell is the only one of its kind, so that nothing could be learned."""
    counts = column.categories.counts
    return len(counts) >= _FEW_VALUES and np.count_nonzero(counts == 1) > 0.9 * counts.sum()


def _holds_dates(column: Column, kind: str) -> bool:
    if kind == "number":
        return bool(
            _NAMED_DATE.fullmatch(words(column.name))
            and np.nanmedian(column.numbers.values) > _FIRST_SERIAL_DATE
        )
    names = column.categories.names[:100]
    return 2 * sum(1 for name in names if _DATE.fullmatch(name)) > len(names)


def _kind(column: Column) -> tuple[Kind, list[Note]]:
    if _is_plainly_text(column):
        return "category", []
    numbers = column.numbers
    if not (numbers.words or numbers.unit or numbers.censored):
        return _kind_of_plain_numbers(column)
    n_values = len(np.unique(numbers.values[~np.isnan(numbers.values)]))
    if codes := [word for word in numbers.words if _CODE.fullmatch(word)]:
        summary = f"{column.name!r} holds codes among its numbers, so every value was read as a category"
        return "category", [
            Note("note", "codes", column.name, f"{summary}: {quoted(codes, 3)}.", f"{summary}.")
        ]
    if n_values < _FEW_VALUES:
        return "number" if _is_measured_throughout(column) else "category", []
    if len(numbers.words) <= 3 or sum(numbers.words.values()) <= STRAY_WORDS * len(column):
        return "number", []
    summary = (
        f"{column.name!r} mixes numbers with text, and was read as categories. For numbers, correct the text"
    )
    message = f"{summary}: {quoted(numbers.words)}."
    return "category", [Note("warning", "not_a_number", column.name, message, f"{summary}.")]


def _is_plainly_text(column: Column) -> bool:
    """Many distinct cells and no number among the first: not worth parsing, and a hint of nothing."""
    if not column.is_text:
        return False
    first = column.cells[0].as_py()
    return not (first and is_number(first)) and not any(map(is_number, column.categories.names[:200]))


def _kind_of_plain_numbers(column: Column) -> tuple[Kind, list[Note]]:
    if not is_named_code(column.name):
        return "number", []
    values = column.numbers.values
    if (values % 1 > 0).any() and not words(column.name).endswith("code"):
        return "number", []
    message = f"{column.name!r} is named like a code, so its numbers were read as categories."
    return "category", [Note("note", "codes", column.name, message)]


def _is_measured_throughout(column: Column) -> bool:
    """Tells `5 mg, 10 mg` and `<0.01, 0.02` from the stages `2, 3a` and the bands `<65, >=65`."""
    numbers, names = column.numbers, column.categories.names
    if numbers.words or len(numbers.censored) == len(names):
        return False
    return not numbers.unit or not any(word[-1].isdigit() and word[0].isdigit() for word in meanings(names))
