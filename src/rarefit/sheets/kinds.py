"""Whether a column is a measurement, a category, or no feature at all."""

import re
from collections.abc import Collection, Sequence

import pyarrow as pa

from rarefit.notes import Note, RarefitError
from rarefit.sheets.cells import Column, Kind
from rarefit.sheets.numbers import STRAY_WORDS, is_number
from rarefit.sheets.roles import holds_dates, is_named, looks_like_split, names_rows
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import common_levels, match
from rarefit.text import quoted

_CODE = re.compile(r"[A-Za-z]{1,2}\d+(\.\d+)?[A-Za-z]?")
_ZERO_PADDED = re.compile(r"^0\d{2,}\.?\d*$", re.MULTILINE)
_FEW_VALUES = 8

LEFT_OUT = {
    "empty": "is empty",
    "constant": "has the same value in every row",
    "date": "holds dates (to use them, compute an age or a duration)",
    "identifier": "names rows or patients, or holds free text",
    "split": "marks training and test rows (--split would use it)",
}


def without_missing_codes(sheet: Sheet, names: Collection[str], real: Sequence[str] = ()) -> Sheet:
    """The sheet in which these columns' codes for a missing value are missing, unless known to be `real`."""
    columns, notes = dict(sheet.columns), list(sheet.notes)
    for column in (sheet[name] for name in names if name in sheet):
        codes = [code for code in column.find_missing_codes() if match([code], real) == [-1]]
        columns[column.name], found = column.taking_as_missing(codes)
        notes += found
    return Sheet(columns, sheet.origin, tuple(notes))


def other_role(column: Column, declared: bool) -> str | None:
    """Why the column is no feature, whatever its kind: a key of LEFT_OUT. It may be `declared` a category."""
    if looks_like_split(column):
        return "split"
    if not declared and holds_dates(column):
        return "date"
    return "identifier" if not declared and names_rows(column) else None


def choose_kind(column: Column, declared: bool, insisted: bool) -> tuple[Kind | None, list[Note]]:
    """The column's kind, or None if nothing can be learned from it. It is `insisted` on by --features."""
    kind, notes = ("category", []) if declared else _kind(column)
    counts = column.categories.counts if kind == "category" else column.numbers.distinct[1]
    empty = counts.sum() <= (len(column) > 20)
    if empty or counts[0] == len(column):
        return None, [left_out(column.name, "empty" if empty else "constant", insisted)]
    if kind == "number" or counts[common_levels(column.categories)].sum() >= 0.1 * counts.sum():
        return kind, notes
    if insisted:
        raise RarefitError(
            f"--features: {column.name!r} has too few rows of each value to learn from. Leave it out."
        )
    return None, [left_out(column.name, "identifier"), *(n for n in notes if n.severity == "warning")]


def left_out(name: str, reason: str, insisted: bool = False) -> Note:
    message = f"{name!r} {LEFT_OUT[reason]}, and was left out."
    return Note("warning" if insisted else "note", reason, name, message)


def _kind(column: Column) -> tuple[Kind, list[Note]]:
    """Each rule allows for a few slips of the hand, so that one cell never decides."""
    if not (column.is_numeric or any(map(is_number, column.categories.names[:200]))):
        return "category", []
    if pa.types.is_boolean(column.cells.type):  # With gaps they have three levels, as in a CSV file.
        return "category" if column.cells.null_count else "number", []
    name, numbers, slips = column.name, column.numbers, max(1, len(column) // 200)
    values, counts = numbers.distinct
    n_codes = sum(n for word, n in numbers.words.items() if _CODE.fullmatch(word))
    named = is_named(column, r"(.+ )?id") and counts @ (values % 1 > 0) <= slips
    named = named or is_named(column, r"(.+ )?code")
    padded = len(_ZERO_PADDED.findall("\n".join(column.sample))) > 1
    if named or n_codes > slips or (padded and values[:10].tolist() != list(range(10))):  # 000, 001: a count.
        message = f"{name!r} holds codes, by its cells or by its name, so it was read as categories."
        return "category", [Note("note", "codes", name, message)]
    n_words = sum(numbers.words.values())
    if len(values) < _FEW_VALUES:  # Stages (`2, 3a`), bands (`<65, >=65`) and ticks are no measurements.
        bands = sum(numbers.censored.values()) > 0.9 * counts.sum() or len(values) == 1
        return "category" if bands or n_words > max(len(column) > 8, counts.sum() / 20) else "number", []
    if len(numbers.words) <= 3 or n_words <= STRAY_WORDS * len(column):
        return "number", []
    summary = f"{name!r} mixes numbers with text, and was read as categories. For numbers, correct the text"
    message = f"{summary}: {quoted(numbers.words)}."
    return "category", [Note("warning", "not_a_number", name, message, f"{summary}.")]
