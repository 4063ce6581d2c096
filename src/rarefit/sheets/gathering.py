"""Several rows for one case: a row for each finding, box, reader or image."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rarefit.notes import Note, RarefitError
from rarefit.options import Options
from rarefit.sheets.answers import NOTHING_FOUND, holds_answers, label_values, list_separator
from rarefit.sheets.cells import Column
from rarefit.sheets.roles import holds_images, holds_patients, is_named, is_named_id
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import Levels, fold
from rarefit.text import counted, quoted

_BOX = r"(.*box.*|(.+ )?([xywh]|left|right|top|bottom|width|height) ?(min|max|[012])?\]?)"
_MOST_READERS = 20  # A column of fewer values that differs between an image's rows says who read it.


def find_cases(
    sheet: Sheet, labels: Sequence[str], options: Options, kept: Collection[str]
) -> tuple[str | None, bool]:
    """The column whose rows make one case, if any, and whether they list its findings.

    Rows that differ in a measurement, or in a column that must be `kept`, are cases of their own.
    """
    key, label = sheet[options.id] if options.id else _case_column(sheet, labels), sheet[labels[0]]
    if options.long and (len(labels) > 1 or key is None):
        raise RarefitError("--long needs one --labels column, and --id, which says which rows are one case.")
    if key is None or options.long:
        return None if key is None else key.name, options.long
    has_vectors, n_cases = bool(options.images or options.embeddings), len(key.text.names)
    image = _names_images(key) or (has_vectors and bool(options.id))
    apart = options.group and (not image or options.group not in sheet or sheet[options.group] is key)
    if apart or not n_cases + max(3, n_cases // 50) <= sheet.n_rows <= n_cases**2 or key.categories.n_missing:
        return None, False
    first, readers, boxes = _first_rows(key)[key.categories.codes], 0, 0
    for column in (c for name, c in sheet.items() if name not in labels and _varies(c, first)):
        few = len(column.text.names) < _MOST_READERS
        drawn = (image and (has_vectors or is_named(column, _BOX))) or _marks_boxes(column, label)
        if column.name in kept or not (few or drawn):
            return None, False
        readers, boxes = readers + few, boxes + (not few)
    agreed = not _varies(label, first)
    listed = len(labels) == 1 and not agreed and _lists_findings(label, first, image and boxes > 0)
    long = listed and not (readers or holds_patients(key))
    boxed = boxes and readers < 2 and (listed or agreed)
    return (key.name, listed) if image or long or boxed else (None, False)


def _names_images(column: Column) -> bool:
    return holds_images(column) or is_named(column, r"(image|img|sop ?instance) ?(u?id|name|file|index)")


def _case_column(sheet: Sheet, labels: Sequence[str]) -> Column | None:
    """The finest of the image names, or else of the ids."""
    others = [column for name, column in sheet.items() if name not in labels]
    ids = list(filter(_names_images, others)) or list(filter(is_named_id, others))
    return max(ids, key=lambda column: len(column.text.names), default=None)


def _lists_findings(label: Column, first: np.ndarray, boxed: bool) -> bool:
    """Unlike conflicting classes, findings are `boxed`, or have a `No Finding` that stands only alone."""
    found = label.categories
    clear = found.spread([fold(name) in NOTHING_FOUND for name in found.names], False)
    listed = len(found.names) > 2 and not holds_answers(label)
    return listed and (boxed or bool(clear.any() and (clear == clear[first]).all()))


def _marks_boxes(column: Column, label: Column) -> bool:
    """Whether the column holds nothing, or always the same, in all the rows where nothing was found."""
    spread = pd.Series(column.text.codes).groupby(label.text.codes).agg(["nunique", "size"])
    return bool(((spread["nunique"] == 1) & (spread["size"] >= len(label) / 20)).any())


def gather(sheet: Sheet, by: str, labels: Sequence[str], listed: bool, options: Options) -> Sheet:
    """One row for each value of `by`. Other columns that differ between its rows are left out.

    With `listed`, each row's label is one finding of the case. Otherwise the rows must agree in their labels,
    or --uncertain must say what a disagreement between yes and no means.
    """
    key = sheet[by]
    if key.categories.n_missing:
        raise RarefitError(f"{key.place('')} is empty, so the row belongs to no case. Fill it in.")
    ids, first = key.categories.codes, _first_rows(key)
    varying = [name for name, column in sheet.items() if _varies(column, first[ids])]
    left_out = [name for name in varying if name not in labels]
    cases = replace(sheet, columns={name: c for name, c in sheet.items() if name not in left_out}).take(first)
    for name in (name for name in labels if listed or name in varying):
        found, _ = label_values(sheet[name])
        texts = pd.Series(found.spread([f"{value}|" for value in found.names], "", object), ids)
        cells = texts[~pd.MultiIndex.from_arrays([ids, found.codes]).duplicated()].groupby(level=0).sum()
        cells = cells if listed else _agreed(cells.str[:-1], found.names, sheet[name].where, by, options)
        cases = cases.adding(name, cells.mask(cells == "", cases[name].strings()))
    message = f"{sheet.source}: {sheet.n_rows:,} rows were gathered into {len(first):,} cases by {by!r}."
    if left_out:
        message += f" Left out {quoted(left_out)}, which differ between the rows of one case."
    return cases.noting([Note("note", "long", sheet.source, message)])


def pool(sheet: Sheet, labels: Sequence[str], kept: Collection[str], options: Options) -> Sheet:
    """One row for each value of --per, whose --id cell lists its images in lines. `kept` must not vary."""
    if not (options.images or options.embeddings):
        options.refuse("per", "pools images, and there are no --images or --embeddings")
    per, key = sheet[sheet.name_of(str(options.per), "--per")], sheet[str(options.id)]
    for name in (name for name in kept if name in sheet and sheet[name] is not key and name not in labels):
        require_one(sheet[name].text, name, per)
    rest = replace(sheet, columns={name: c for name, c in sheet.items() if c is per or c is not key})
    cases = gather(rest, per.name, [name for name in labels if name in sheet], False, options)
    pairs = pd.DataFrame({"case": per.categories.codes, "image": key.strings()}).drop_duplicates()
    return cases if key is per else cases.adding(key.name, pairs.groupby("case")["image"].agg("\n".join))


def require_one(values: Levels, name: str, per: Column) -> None:
    """Refuse a case whose rows differ in these values."""
    cases = per.categories.codes
    if (
        differ := (values.codes != pd.Series(values.codes).groupby(cases).transform("first")) & (cases >= 0)
    ).any():
        raise RarefitError(
            f"{per.place(per.strings()[differ][0])}: the rows of this case differ in {name!r}. Give a case "
            "one value of it, or give --per a column that tells such rows apart."
        )


def _agreed(cells: pd.Series, values: list[str], where: str, by: str, options: Options) -> pd.Series:
    disputed = cells.str.contains("|", regex=False) & (list_separator(values) != "|")
    binary = len(set(map(fold, values)) - {"-1"}) <= 2
    if disputed.any() and not (binary and options.uncertain):
        remedy = "--uncertain positive (any row counts), negative (all must) or unknown (leave them out)"
        raise RarefitError(
            f"{where} differs between the rows of one {by!r}, in {counted(disputed.sum(), 'case')}. Pass "
            f"{remedy if binary else '--long if each row is one finding of the case'}; or --group {by!r} "
            f"{'in place of --per ' if options.per else ''}to keep the rows apart."
        )
    return cells.mask(disputed, "uncertain")


def _first_rows(key: Column) -> np.ndarray:
    return np.unique(key.categories.codes, return_index=True)[1]


def _varies(column: Column, first: np.ndarray) -> bool:
    return bool((column.text.codes != column.text.codes[first]).any())
