"""Whether a column is a measurement, a category, or no feature at all."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from rarefit.notes import Note
from rarefit.sheets.cells import Column, Kind
from rarefit.sheets.levels import common_levels
from rarefit.sheets.numbers import STRAY_WORDS, is_number
from rarefit.sheets.roles import is_named_code, names_rows, words
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import meanings
from rarefit.text import quoted

_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sept?(ember)?|oct(ober)?"
    r"|(nov|dec)(ember)?)\.?"
)
_DATE = re.compile(
    r"(\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    rf"|\d\d?[ -]?{_MONTH}[ ,-]*\d{{2,4}}|{_MONTH}[ -](\d\d?,? )?\d{{2,4}}|(19|20)\d\d-[01]\d"
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d)"
    r"([T ,]+\d\d?:\d\d.*)?|\d\d?:\d\d:\d\d(\.\d+)?",
    re.IGNORECASE,
)
_NAMED_DATE = re.compile(r"(.+ )?(date|datetime|timestamp|dob|datum)( .+)?|.*日期")
_FIRST_SERIAL_DATE = 3_000  # Spreadsheets count days from 1900; smaller numbers under such a name are codes.
_RECENT_DAYS = 36_526, 51_136  # The years 2000 to 2039.
_CODE = re.compile(r"[A-Za-z]{1,2}\d+(\.\d+)?[A-Za-z]?")
_FEW_VALUES = 8

LEFT_OUT = {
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
        kind, kind_notes = _kind(column, declared)
        if reason := _reason_to_leave_out(column, whole[name], kind, declared):
            notes.append(Note("note", reason, name, f"{name!r} {LEFT_OUT[reason]}, and was left out."))
        else:
            kinds[name] = kind
        notes += [note for note in kind_notes if name in kinds or note.severity == "warning"]
    return kinds, notes


def _reason_to_leave_out(column: Column, whole: Column, kind: Kind, declared: bool) -> str | None:
    n_values, has_missing = _variety(column, kind)
    if n_values + has_missing < 2:
        return "constant" if n_values else "empty"
    if not declared and _holds_dates(column, kind):
        return "date"
    if kind == "category" and _all_rare(column):
        return "identifier"
    if not declared and names_rows(whole):
        return "identifier"
    return None


def _variety(column: Column, kind: Kind) -> tuple[int, bool]:
    """Whether there are none, one or more values, and whether any cell is missing."""
    if kind == "category":
        levels = column.categories
        return min(len(levels.names), 2), levels.n_missing > 0
    known = column.numbers.values[~np.isnan(column.numbers.values)]
    return len(known) and 1 + bool(known.min() < known.max()), len(known) < len(column)


def _all_rare(column: Column) -> bool:
    """Whether nearly every filled cell would be pooled as a rare level, so that nothing could be learned."""
    levels = column.categories
    return levels.counts[common_levels(levels)].sum() < 0.1 * levels.counts.sum()


def _holds_dates(column: Column, kind: Kind) -> bool:
    if kind == "number" and _NAMED_DATE.fullmatch(words(column.name)):
        return bool(np.nanmedian(column.numbers.values) > _FIRST_SERIAL_DATE)
    if kind == "number" and not column.numbers.unit:
        digits = column.head.numbers.values
        if (digits < 19_000_000).any() or (digits > 21_000_000).any():  # Unlike 20240131.
            return False
    names = column.head.categories.names
    return 2 * sum(1 for name in names if _DATE.fullmatch(name)) > len(names)


def _kind(column: Column, declared: bool) -> tuple[Kind, list[Note]]:
    if declared or _is_plainly_text(column):
        return "category", []
    numbers = column.numbers
    if not (numbers.words or numbers.unit or numbers.censored):
        return _kind_of_plain_numbers(column)
    n_values = len(np.unique(numbers.values[~np.isnan(numbers.values)]))
    codes = [word for word in numbers.words if _CODE.fullmatch(word)]
    if sum(numbers.words[code] for code in codes) > 1 or any(
        map(str.isupper, codes)
    ):  # One `l2.5` is a slip.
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
    """No number among the first distinct cells, so the rest are not worth parsing."""
    if not column.is_text:  # Booleans with gaps have three levels, as they would in a CSV file.
        return pa.types.is_boolean(column.cells.type) and column.cells.null_count > 0
    first = column.cells[0].as_py()
    return not (first and is_number(first)) and not any(map(is_number, column.categories.names[:200]))


def _kind_of_plain_numbers(column: Column) -> tuple[Kind, list[Note]]:
    values = column.numbers.values
    if not is_named_code(column.name):
        recent = not ((values < _RECENT_DAYS[0]).any() or (values > _RECENT_DAYS[1]).any())
        message = (
            f"{column.name!r} was used as a number, but its values could be dates that a spreadsheet saved "
            "as counts of days. If they are, leave it out with --ignore."
        )
        return "number", [Note("note", "serial_dates", column.name, message)] * recent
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
