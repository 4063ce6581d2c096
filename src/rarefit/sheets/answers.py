"""What the values of a yes-or-no label mean."""

import re
from collections.abc import Sequence

import numpy as np

from rarefit.notes import RarefitError
from rarefit.sheets.cells import Column
from rarefit.sheets.classes import UNKNOWN_WORDS, known_values, label_values
from rarefit.sheets.levels import Levels
from rarefit.sheets.spelling import NO, YES, fold, match, meanings
from rarefit.stored import Stored
from rarefit.text import quoted

POSITIVE, NEGATIVE, UNCERTAIN, BLANK, UNKNOWN = range(5)

UNCERTAIN_WORDS = frozenset({"uncertain", "equivocal", "indeterminate", "unsure", "maybe"})
RARE = 0.4

_CORRECT = "Correct it, or empty the cell if the label is unknown."
_ANSWER_WORDS = YES | NO | UNCERTAIN_WORDS | UNKNOWN_WORDS | {"-1"}
_WELL = re.compile(r"none|normal|healthy|benign|controls?|alive|survived|(no|not|non)[ _-].+")
_LETTERS = frozenset("tfyn")  # One of these says yes or no only beside its opposite.


class Answers(Stored):
    """One column's values, as training spelled them. With `rest`, any other value is negative too."""

    positive: tuple[str, ...]
    negative: tuple[str, ...]
    rest: bool = False

    def read(self, column: Column) -> np.ndarray:
        """Each row's answer: POSITIVE, NEGATIVE, UNCERTAIN, BLANK or UNKNOWN."""
        known = [*self.positive, *self.negative]
        names = known_values(column).names
        answers = {
            name: self._unlisted(name, column) if position < 0 else int(position >= len(self.positive))
            for name, position in zip(names, match(names, known), strict=True)
        }
        return column.text.spread([answers.get(name, UNKNOWN) for name in column.text.names], BLANK, np.int8)

    def _unlisted(self, name: str, column: Column) -> int:
        if self.rest:
            return NEGATIVE
        if fold(name) in UNCERTAIN_WORDS | {"-1"}:
            return UNCERTAIN
        raise RarefitError(
            f"{column.place(name)}: {quoted([name])} is neither the positive value, {quoted(self.positive)}, "
            f"nor the negative, {quoted(self.negative)}. {_CORRECT}"
        )


YES_OR_NO = Answers(positive=("1",), negative=("0",))


def holds_answers(column: Column) -> bool:
    """Whether the column holds only 0 and 1, or yes and no, with or without -1 and blanks."""
    for cells in (column.head, column):
        names = cells.categories.names
        if not names or len(names) > 20 or not all(fold(name) in _ANSWER_WORDS for name in names):
            return False
    return True


def marks_uncertainty(column: Column) -> bool:
    """Whether -1 stands beside 0 or many blanks, as in CheXpert. Beside 1 alone, it means negative."""
    values = set(map(fold, column.categories.names)) if holds_answers(column) else set()
    return "-1" in values and ("0" in values or column.text.n_missing > 0.3 * len(column))


def definite_values(column: Column, uncertain_minus: bool) -> Levels:
    """The label's values, less those that stand for doubt between yes and no."""
    levels, _ = label_values(column)
    if not holds_answers(column):
        return levels
    doubtful = UNCERTAIN_WORDS | {"-1"} if uncertain_minus else UNCERTAIN_WORDS
    levels = levels.renamed([None if fold(name) in doubtful else name for name in levels.names])
    return levels.merged(levels.spellings(), column.name)[0]


def learn_answers(column: Column, values: Levels, wanted: Sequence[str]) -> Answers:
    """Sort the definite `values` by --positive where that names one, else by their usual meaning."""
    chosen = [values.names[position] for position in match(wanted, values.names) if position >= 0]
    positive = chosen or [_usual_positive(column, values)]
    negative = [name for name in values.names if name not in positive]
    if not negative and meanings(positive) == ["1"]:
        negative = ["0"]
    return Answers(positive=tuple(positive), negative=tuple(negative), rest=len(values.names) > 2)


def refuse_stray_answers(column: Column, values: Levels) -> None:
    """A few odd cells among yes and no are slips, not classes."""
    words = np.array([fold(name) for name in values.names])
    yes, no = np.isin(words, list(YES - _LETTERS)), np.isin(words, list(NO - _LETTERS))
    stray = ~yes & ~no
    if yes.any() and no.any() and 0 < values.counts[stray].sum() <= max(1, 0.005 * len(column)):
        name = values.names[stray.argmax()]
        raise RarefitError(
            f"{column.place(name)}: {quoted([name])} stands among labels that are otherwise yes or no. "
            f"{_CORRECT} If it is a class, list the classes with --class-order."
        )


def _usual_positive(column: Column, values: Levels) -> str:
    names, words = values.names, meanings(values.names)
    if sorted(words) == ["n", "p"]:
        return names[words.index("p")]
    where = f"{column.origin.source}, column {column.name!r}"
    if len(names) > 2:
        refuse_stray_answers(column, values)
        raise RarefitError(
            f"{where} has more than two values: {quoted(names)}. Each of several labels must be yes or no. "
            "Leave it out of --labels, train on it alone, or say which value counts with --positive."
        )
    says_no = [word in NO - _LETTERS or word == "-1" or bool(_WELL.fullmatch(word)) for word in words]
    says_yes = [word in YES - _LETTERS for word in words]
    if all(says_no) and len(names) < 2:
        return "1"
    if sorted(words) != ["1", "2"]:
        for clue in (says_yes, [not no for no in says_no], values.counts < RARE * values.counts.sum()):
            if sum(clue) == 1:
                return names[int(np.argmax(clue))]
    counts = " and ".join(
        f"{name!r} ({count:,} rows)" for name, count in zip(names, values.counts, strict=True)
    )
    raise RarefitError(f"{where} holds {counts}. Say which is the finding with --positive.")
