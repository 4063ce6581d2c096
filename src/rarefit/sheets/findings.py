"""Findings listed in one cell (`Mass|Nodule`), or on one row each."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefit.notes import Note, RarefitError
from rarefit.sheets.cells import Column
from rarefit.sheets.classes import known_values
from rarefit.sheets.roles import holds_images, holds_patients, is_named_code
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import fold
from rarefit.text import counted, quoted

NOTHING_FOUND = frozenset({"no finding", "no findings", "no_finding", "none", "normal", "negative", "-", ""})

_ITEMS = r"\s*(['\"].*['\"]|\d+(\s*,\s*\d+)*),?\s*"
_BRACKETED = re.compile(rf"\[\s*\]|\[{_ITEMS}\]|\({_ITEMS}\)|\{{{_ITEMS}\}}", re.DOTALL)
_INTERVAL = re.compile(r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)")


def list_separator(cells: Sequence[str], findings: Sequence[str] = ()) -> str | None:
    """The character that parts findings, or None where each cell is one class.

    A name may hold a comma (`Lung Mass, Left`) or a semicolon. Commas count only where the parts also
    stand alone, and semicolons where a part is found in another cell.
    """
    if any(map(_INTERVAL.fullmatch, cells)):  # Bands such as `[0, 5]` and `(5, 9]` are classes.
        return None
    if any(_BRACKETED.fullmatch(cell) for cell in cells) or any("|" in cell for cell in cells):
        return "|"
    if joined := [fold(part) for cell in cells if ";" in cell for part in cell.split(";")]:
        others = {fold(name) for name in (*cells, *findings)}
        if len(set(joined)) < len(joined) or others.intersection(joined):
            return ";"
    alone = {*cells, *findings}
    parted = [[part.strip() in alone for part in cell.split(",")] for cell in cells if "," in cell]
    return "," if parted and 2 * sum(map(all, parted)) >= len(parted) else None


def findings_in(cell: str, separator: str) -> list[str]:
    items = cell.split(separator)
    if _BRACKETED.fullmatch(cell):
        with suppress(SyntaxError, ValueError):
            items = [str(item) for item in ast.literal_eval(f"[{cell[1:-1]}]")]
    return [item.strip() for item in items if fold(item) not in NOTHING_FOUND]


def match_findings(found: Sequence[str], names: Sequence[str]) -> list[int]:
    """Each finding's position among `names`, or -1. `Pleural Thickening` is `Pleural_Thickening`."""
    loose = {fold(name.replace("_", " ")): position for position, name in enumerate(names)}
    return [names.index(one) if one in names else loose.get(fold(one.replace("_", " ")), -1) for one in found]


def find_case_column(sheet: Sheet, label: str) -> str | None:
    """The column that says which rows of a long sheet are one case."""
    others = [column for name, column in sheet.items() if name != label]
    images = (column for column in others if holds_images(column))
    ids = [column for column in others if is_named_code(column.name) and not holds_patients(column)]
    patients = [column for column in others if holds_patients(column)]
    finest = max([*images] or ids + patients, key=lambda column: len(column.cells.unique()), default=None)
    return None if finest is None else finest.name


def looks_long(sheet: Sheet, label: str, case: str) -> bool:
    """Whether rows that share an id differ in their finding, often, and in nothing else.

    Duplicates with conflicting classes look the same, so there must also be a value such as `No Finding`
    that never shares its id with a finding.
    """
    found = sheet[label].categories
    nothing = [fold(name) in NOTHING_FOUND for name in found.names]
    if len(found.names) < 3 or not any(nothing) or len(sheet[case].cells.unique()) == sheet.n_rows:
        return False
    ids = sheet[case].text
    first, clear = _first_rows(ids.codes)[ids.codes], found.spread(nothing, False)
    several = np.count_nonzero(found.codes != found.codes[first]) >= max(3, len(ids.names) // 50)
    return bool(several and (clear == clear[first]).all()) and not (
        ids.n_missing or _varying(sheet, first, label)
    )


def gather_findings(sheet: Sheet, label: str, case: str) -> Sheet:
    """One row for each case, with its findings listed in one cell."""
    ids, found = sheet[case].categories, known_values(sheet[label])
    if ids.n_missing:
        raise RarefitError(
            f"{sheet.source}, row {sheet.origin.rows[ids.codes.argmin()]}: {case!r} is empty, so --long "
            "cannot tell which case this finding belongs to. Fill it in."
        )
    first = _first_rows(ids.codes)
    listed = (
        pd.Series(found.spread([f"{name}|" for name in found.names], "", object)).groupby(ids.codes).sum()
    )
    cases = sheet.take(first)
    message = (
        f"{sheet.source} has one row for each finding: its {counted(sheet.n_rows, 'row')} were gathered into "
        f"{counted(cases.n_rows, 'case')} by {case!r}."
    )
    notes = [Note("note", "long", sheet.source, message)]
    varying = _varying(sheet, first[ids.codes], label)
    if varying:
        message = f"Left out {quoted(varying)}, which differ between the findings of one case."
        notes.append(Note("note", "long", sheet.source, message))
    columns = {name: column for name, column in cases.items() if name not in varying}
    columns[label] = Column(label, pa.array(listed, pa.string()), cases.origin)
    return replace(cases, columns=columns, notes=(*sheet.notes, *notes))


def _first_rows(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_index=True)[1]


def _varying(sheet: Sheet, first: np.ndarray, label: str) -> list[str]:
    return [
        name for name, c in sheet.items() if name != label and (c.text.codes != c.text.codes[first]).any()
    ]
