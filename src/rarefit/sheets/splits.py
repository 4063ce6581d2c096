"""The test set: rows of a --split column, or sheets of their own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from rarefit.notes import Note, RarefitError
from rarefit.sheets.cells import Column
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import fold
from rarefit.text import counted, quoted

_PARTS = {
    **dict.fromkeys(("train", "training", "tr"), "train"),
    **dict.fromkeys(("valid", "val", "validation", "validate", "dev"), "valid"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}


def held_out_rows(column: Column, has_test_sheet: bool) -> tuple[np.ndarray, list[Note]]:
    """Which rows are test rows. Valid rows train, unless there is no other test set."""
    levels = column.text
    wrong = [name for name in levels.names if fold(name) not in _PARTS] + [""] * bool(levels.n_missing)
    if wrong:
        raise RarefitError(
            f"{column.place(wrong[0])}: {quoted(wrong[:1])} is not train, valid or test. Correct it; "
            "to hold out each value of a column in turn, use --folds."
        )
    parts = levels.spread([_PARTS[fold(name)] for name in levels.names], "train")
    held_out = "test" if has_test_sheet or (parts == "test").any() else "valid"
    if (parts == held_out).all():
        raise RarefitError(f"{column.origin.source}, column {column.name!r} marks no row as train.")
    n_valid = int((parts == "valid").sum())
    role = "the test set, as there is no other" if held_out == "valid" else "training rows"
    message = f"The {counted(n_valid, 'row')} marked valid in {column.name!r} were used as {role}."
    return parts == held_out, [Note("note", "split", column.name, message)] if n_valid else []


def looks_like_split(column: Column) -> bool:
    if not column.is_text or not all(fold(name) in _PARTS for name in column.head.text.names):
        return False
    parts = {_PARTS.get(fold(name)) for name in column.text.names[:10]}
    return "train" in parts and None not in parts


def stack(sheets: Sequence[Sheet]) -> Sheet:
    """One sheet of the columns that all have. Its rows keep the numbers that they had in their files."""
    first = sheets[0]
    if len(sheets) == 1:
        return first
    marks = {sheet.origin.decimal for sheet in sheets} - {None}
    source = " and ".join(dict.fromkeys(sheet.source for sheet in sheets))
    if len(marks) > 1:
        raise RarefitError(f"{source} use different decimal marks. Save them the same way.")
    rows = np.concatenate([sheet.origin.rows for sheet in sheets])
    origin = replace(first.origin, source=source, rows=rows, decimal=next(iter(marks), None))
    columns = {
        name: Column(name, pa.array(np.concatenate([s[name].strings() for s in sheets]), pa.string()), origin)
        for name in first
        if all(name in sheet for sheet in sheets)
    }
    return Sheet(columns, origin)
