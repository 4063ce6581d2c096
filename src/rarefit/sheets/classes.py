"""The values of a label column, and their order when they are classes."""

from collections.abc import Sequence

from rarefit.notes import Note, RarefitError
from rarefit.sheets.cells import Column
from rarefit.sheets.levels import Levels
from rarefit.sheets.limits import MOST_LABELS
from rarefit.sheets.spelling import NO, YES, dash_is_a_gap, fold, match, natural_order, suggestion
from rarefit.text import quoted

Value = bool | int | float | str

UNKNOWN_WORDS = frozenset({"unknown", "unk", "missing", "not known", "not available", "pending", "–", "—"})
_STRAY = 0.1  # A spelling rarer than this share of the commonest is a slip of the hand.


def known_values(column: Column) -> Levels:
    levels = column.categories
    words = [fold(name) for name in levels.names]
    unknown = UNKNOWN_WORDS | {"-"} if dash_is_a_gap(words) else UNKNOWN_WORDS
    return levels.renamed(
        [None if word in unknown else name for name, word in zip(levels.names, words, strict=True)]
    )


def label_values(column: Column) -> tuple[Levels, list[Note]]:
    """The known values, with slips of spelling merged. Classes such as `hid` and `hId` stay apart."""
    levels = known_values(column)
    spellings, counts = levels.spellings(), levels.counts
    families, apart = [], []
    for first, *others in spellings:
        plain = (
            len(spellings) == 2 or _is_number(levels.names[first]) or fold(levels.names[first]) in YES | NO
        )
        slips = [level for level in others if plain or counts[level] < _STRAY * counts[first]]
        families.append([first, *slips])
        if len(slips) < len(others):
            apart += [levels.names[level] for level in (first, *others) if level not in slips]
    merged, notes = levels.merged(families, column.name)
    if apart:
        message = f"The classes {quoted(apart)} differ only in letter case. They were kept apart."
        notes.append(Note("note", "letter_case", column.name, message))
    return merged, notes


def order_classes(column: Column, values: Levels, order: Sequence[str]) -> tuple[list[str], bool]:
    """The classes, and whether their order means something: it does for numbers, and where it was given."""
    names = values.names
    _refuse_measurements(column, values)
    order = order or [name for name in column.order if name in names]
    if not order:
        return sorted(names, key=natural_order), all(map(_is_number, names))
    if len(order) == 1:
        order = [name.strip() for name in order[0].split(",")]
    positions = match(order, names)
    if -1 in positions:
        wrong = order[positions.index(-1)]
        raise RarefitError(
            f"--class-order: {column.name!r} has no class {wrong!r}. {suggestion(wrong, names)}"
        )
    if sorted(positions) != list(range(len(names))):
        raise RarefitError(
            f"--class-order must name each class of {column.name!r} once: {quoted(names, 30)}."
        )
    return [names[position] for position in positions], True


def typed_classes(column: Column, names: Sequence[str]) -> list[Value]:
    """The classes as their source holds them. In a file, whole numbers are numbers."""
    if not column.is_text:
        return [column.cells[column.row_of(name)].as_py() for name in names]
    whole = all(
        name.removeprefix("-").isdecimal() and name == fold(name) and len(name) < 16 for name in names
    )
    return [int(name) if whole and not column.origin.typed else name for name in names]


def _is_number(name: str) -> bool:
    return natural_order(name)[0] < float("inf")


def _refuse_measurements(column: Column, values: Levels) -> None:
    n_classes = len(values.names)
    if n_classes > MOST_LABELS or (n_classes > 20 and 3 * n_classes > values.counts.sum()):
        raise RarefitError(
            f"{column.origin.source}, column {column.name!r} has {n_classes:,} different values in "
            f"{len(column):,} rows: a measurement, an id or free text, not a label. The limit is "
            f"{MOST_LABELS:,} classes, with three rows a class on average. Choose another with --labels."
        )
