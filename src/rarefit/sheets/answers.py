"""What the values of a label mean: positive, negative or unknown, or a list of findings."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from rarefit.notes import Note, RarefitError
from rarefit.sheets.cells import Column
from rarefit.sheets.spelling import NO, YES, Levels, dash_is_a_gap, fold, is_decimal, match, meanings
from rarefit.stored import Stored
from rarefit.text import quoted

POSITIVE, NEGATIVE, UNCERTAIN, BLANK, UNKNOWN = range(5)
RARE = 0.4
NOTHING_FOUND = {"no finding", "no findings", "no_finding", "none", "normal", "negative", "-", ""}

_UNKNOWN = re.compile(
    r"unk(nown)?|missing|pending|invalid|refused|[–—]|don'?t know"
    r"|not[ _-]?(known|available|done|tested|assessed|recorded|performed|evaluable)"
)
_UNCERTAIN = re.compile(
    r"unsure|maybe|(.+ )?(equivocal|uncertain|unknown|no result|non.?diagnostic|in(determ|conclus|valid|adequ"
    r"|suffic)\w*|un(satisfactory|determined|readable|interpretable|gradable|evaluable|clear))( .+)?"
    r"|lost( to)? follow ?up|ltfu|withdr[ae]wn?|qns|cancell?ed|no data"
    r"|not (reported|stated|applicable|determined|examined|measured|evaluated|collected|documented)"
)
_HEALTH = re.compile(
    r"none|normal|healthy|benign|controls?|alive|living|lived?|surviv(ed?|ors?|al)|well|stable|good"
    r"|favou?rable|recover(ed|y)|cured?|discharged?|censored|absence|ctrl|intact|normo\w+|unaffected"
)
_HARM = re.compile(r"dead|death|died|deceased|expired|malignant|relapsed?|recurre(d|nce)|high(.risk)?")
_NEGATION, _OPPOSITE = "no|not|non|never|without", "un|in|im|ir|a|ab|dis"
_NUMBERED = re.compile(r"^[(\[]?\d ?[-:=.)\]] ?(?=[^\W\d]{2})")  # As in `0:LIVING` and `2 = No`.
_LETTERS = set("tfyn")  # One of these says yes or no only beside its opposite.
_CORRECT = "Correct it, or if the label is unknown, empty the cell or name it with --missing-code."

_ITEMS = r"\s*(['\"].*['\"]|\d+(\s*,\s*\d+)*),?\s*"
_BRACKETED = re.compile(rf"\[\s*\]|\[{_ITEMS}\]|\({_ITEMS}\)|\{{{_ITEMS}\}}", re.DOTALL)
_INTERVAL = re.compile(r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)")


class Answers(Stored):
    """One column's values, as training spelled them. With `rest`, any other result is negative too."""

    positive: tuple[str, ...]
    negative: tuple[str, ...]
    rest: bool = False

    def read(self, column: Column) -> np.ndarray:
        """Each row's answer: POSITIVE, NEGATIVE, UNCERTAIN, BLANK or UNKNOWN."""
        known = [*self.positive, *self.negative]
        names = known_values(column, known).names
        answers = {
            name: self._unlisted(name, column) if position < 0 else int(position >= len(self.positive))
            for name, position in zip(names, match(names, known), strict=True)
        }
        return column.text.spread([answers.get(name, UNKNOWN) for name in column.text.names], BLANK, np.int8)

    def _unlisted(self, name: str, column: Column) -> int:
        if _is_uncertain(name, minus_one=not self.rest):
            return UNCERTAIN
        if self.rest:
            return NEGATIVE
        raise RarefitError(
            f"{column.place(name)}: {quoted([name])} is neither the positive value, {quoted(self.positive)}, "
            f"nor the negative, {quoted(self.negative)}. {_CORRECT}"
        )


YES_OR_NO = Answers(positive=("1",), negative=("0",))


def known_values(column: Column, real: Sequence[str] = ()) -> Levels:
    """The values that are not words for unknown, or are among the `real` ones."""
    levels = column.categories
    words = {name: fold(name) for name in levels.names}
    gap = "-" if dash_is_a_gap(list(words.values())) else None
    unknown = {gap, *filter(_UNKNOWN.fullmatch, words.values())} - set(map(fold, real))
    return levels.renamed([None if words[name] in unknown else name for name in levels.names])


def label_values(column: Column, real: Sequence[str] = ()) -> tuple[Levels, list[Note]]:
    """The known values, with slips of spelling merged. Classes such as `hid` and `hId` stay apart."""
    levels = known_values(column, real)
    spellings, counts = levels.spellings(), levels.counts
    families, apart = [], []
    for first, *others in spellings:
        plain = (
            len(spellings) == 2 or is_decimal(levels.names[first]) or fold(levels.names[first]) in YES | NO
        )
        slips = [level for level in others if plain or counts[level] < counts[first] / 10]
        families.append([first, *slips])
        if len(slips) < len(others):
            apart += [levels.names[level] for level in (first, *others) if level not in slips]
    merged, notes = levels.merged(families, column.name)
    if apart:
        message = f"The classes {quoted(apart)} differ only in letter case. They were kept apart."
        notes.append(Note("note", "letter_case", column.name, message))
    return merged, notes


def holds_answers(column: Column) -> bool:
    """Whether the column holds only 0 and 1, or yes and no, with or without -1 and blanks."""
    many = column.is_numeric and len(column.numbers.distinct[0]) > 3
    names = [] if many or len(set(column.sample)) > 20 else column.categories.names
    others = (word for word in map(fold, names) if word not in YES | NO and not _UNKNOWN.fullmatch(word))
    return bool(names) and all(_is_uncertain(word, minus_one=True) for word in others)


def marks_uncertainty(column: Column) -> bool:
    """Whether -1 stands beside 0 or many blanks, as in CheXpert. Beside 1 alone, it means negative."""
    values = set(map(fold, column.categories.names)) if holds_answers(column) else set()
    return "-1" in values and ("0" in values or column.text.n_missing > 0.3 * len(column))


def definite_values(column: Column, in_doubt: bool, wanted: Sequence[str]) -> Levels:
    """The label's values, less those that stand for doubt. -1 does if the sheet marks cases `in_doubt`."""
    levels, _ = label_values(column, wanted)
    answers = holds_answers(column)
    if answers or ((wanted or in_doubt) and len(levels.names) > 2):
        unasked = (name for name in levels.names if match([name], wanted) == [-1])
        doubts = [name for name in unasked if _is_uncertain(name, answers and in_doubt)]
        levels = levels.renamed([None if name in doubts else name for name in levels.names])
    return levels.merged(levels.spellings(), column.name)[0] if answers else levels


def _is_uncertain(name: str, minus_one: bool) -> bool:
    return minus_one if fold(name) == "-1" else bool(_UNCERTAIN.fullmatch(" ".join(_words(name))))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", fold(name))


def learn_answers(column: Column, values: Levels, wanted: Sequence[str]) -> Answers:
    """Sort the definite `values` by --positive where that names one, else by their usual meaning."""
    chosen = [values.names[position] for position in match(wanted, values.names) if position >= 0]
    positive = chosen or [_usual_positive(column, values)]
    negative = [name for name in values.names if name not in positive]
    if not negative and meanings(positive) == ["1"]:
        negative = ["0"]
    return Answers(positive=tuple(positive), negative=tuple(negative), rest=len(values.names) > 2)


def refuse_stray_answers(column: Column, values: Levels) -> None:
    """A few odd cells among yes and no are slips, not classes. So are words among 0 and 1."""
    words = np.array([fold(name) for name in values.names])
    yes, no = np.isin(words, list(YES - _LETTERS)), np.isin(words, list(NO - _LETTERS))
    stray = ~yes & ~no
    among_numbers = {"0", "1"} <= set(words) and not any(word[:1] in "<>23456789" for word in words[stray])
    most = 0.2 if among_numbers else 0.005
    if yes.any() and no.any() and 0 < values.counts[stray].sum() <= max(1, most * len(column)):
        name = values.names[stray.argmax()]
        raise RarefitError(
            f"{column.place(name)}: {quoted([name])} stands among labels that are otherwise yes or no. "
            f"{_CORRECT} If it is a class, list the classes with --class-order."
        )


def _usual_positive(column: Column, values: Levels) -> str:
    names, words = values.names, meanings([_NUMBERED.sub("", name) for name in values.names])
    if sorted(words) == ["n", "p"]:
        return names[words.index("p")]
    if len(names) > 2:
        refuse_stray_answers(column, values)
        raise RarefitError(
            f"{column.where} has more than two values: {quoted(names)}. Each of several labels must be yes "
            "or no. Leave it out of --labels, train on it alone, or say which value counts with --positive."
        )
    scores = [_illness(word, other) for word, other in zip(words, words[::-1], strict=True)]
    if len(names) < 2 and min(scores, default=-2) == -2:
        return "1"
    rare = (values.counts < RARE * values.counts.sum()) & [name not in column.order[:1] for name in names]
    for clue in (np.equal(scores, 2), np.not_equal(scores, -2), rare) if sorted(words) != ["1", "2"] else ():
        if sum(clue) == 1 and scores[clue.argmax()] >= 0:
            return names[clue.argmax()]
    counts = " and ".join(f"{name!r} ({n:,} rows)" for name, n in zip(names, values.counts, strict=True))
    raise RarefitError(f"{column.where} holds {counts}. Say which value is positive, with --positive.")


def _illness(word: str, other: str) -> int:
    """2 if the value surely marks the finding, -2 if surely its absence, -1 if perhaps; else 0."""
    if word in (YES | NO) - _LETTERS or word == "-1":
        return 2 if word in YES else -2
    parts, stem = _words(word), "".join(_words(other))
    if glued := re.fullmatch(f"({_NEGATION}|{_OPPOSITE})({stem or '-'})", "".join(parts)):
        parts = list(glued.groups())
    healthy = [bool(_HEALTH.fullmatch(part)) for part in parts]
    if parts[1:] and healthy[-1] and re.fullmatch(f"{_NEGATION}|{_OPPOSITE}", parts[-2]):
        return 2  # `non-survivor` and `unstable` are findings.
    negated = parts[1:] and any(re.fullmatch(f"{_NEGATION}|free", part) for part in [*parts[:2], parts[-1]])
    if negated or word.endswith("free") or (parts and all(healthy)):
        return -2
    says_no = {"negative", "neg", "absent"}.intersection(parts) or word.endswith("-")
    if says_no and ({"positive", "pos", "present"}.intersection(_words(other)) or other.endswith("+")):
        return -2
    beside_harm = _HARM.fullmatch(other) and not _HARM.fullmatch(word)  # As `home` is beside `expired`.
    return -1 if says_no or glued or beside_harm or any(healthy) else 0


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
