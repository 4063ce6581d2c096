"""A column's distinct values: the words for yes, no and missing, and when two spellings are one word."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from rarefit.notes import Note, RarefitError
from rarefit.text import quoted

MOST_LEVELS = 1_000
# "None" is absent on purpose: in clinical tables it is an answer.
MISSING = {"?", ".", "na", "n/a", "nan", "null", "<na>", "nat", "\\n"}
MISSING |= {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
YES = {"1", "yes", "y", "true", "t", "positive", "pos", "present", "checked", "+"}
NO = {"0", "no", "n", "false", "f", "negative", "neg", "absent", "unchecked", "-"}
YES, NO = YES | {"是", "阳性", "ja", "oui"}, NO | {"否", "阴性", "nein", "non"}

_DECIMAL = re.compile(r"[+-]?\d{1,15}([.,]\d+)?(e[+-]\d+)?")
_EXACT_CODE = re.compile(r"0\d+(\.\d+)?|\d+\.\d*[1-9]\d*")


@lru_cache(maxsize=4096)
def fold(text: str) -> str:
    """The form that spellings share: `Yes.` and `ＹＥＳ` give `yes`; `01` and `1.0` give `1`."""
    word = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("−", "-").split())
    if _DECIMAL.fullmatch(word):
        return f"{float(word.replace(',', '.')) + 0.0:.15g}"
    return word.removesuffix(".") or word


def meanings(names: Sequence[str]) -> list[str]:
    """The folded names; `1` and `0` where every one says yes or no. Beside `M`, an `F` is not false.

    Among codes such as `038.9`, every digit counts: `071` is not `0071`, and `250.0` is not `250.00`.
    """
    words = [fold(name) for name in names]
    if all(word in YES or word in NO for word in words) and not dash_is_a_gap(words):
        return ["1" if word in YES else "0" for word in words]
    if any(map(_EXACT_CODE.fullmatch, names)):
        return [name if _DECIMAL.fullmatch(word) else word for name, word in zip(names, words, strict=True)]
    return words


def dash_is_a_gap(words: Sequence[str]) -> bool:
    """Beside `+` a dash says no. Where another word says that, it marks a cell that nobody could fill."""
    return "-" in words and "+" not in words and any(word in NO and word != "-" for word in words)


def match(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each name's position in `known`, by exact spelling or else by meaning; -1 where there is none."""
    exact = {name: position for position, name in enumerate(known)}
    if all(name in exact for name in names):
        return [exact[name] for name in names]
    if known and set(meanings(known)) <= {"0", "1"}:
        loose = {word: position for position, word in enumerate(meanings(known))}
        return [exact.get(name, loose.get(meanings([name])[0], -1)) for name in names]
    # A spreadsheet saves the code 071 as 71. They are one code, unless either side holds both.
    meant = Counter(map(fold, {*meanings(names)})) | Counter(map(fold, {*meanings(known)}))
    loose = {fold(name): position for position, name in enumerate(known) if meant[fold(name)] < 2}
    return [exact.get(name, loose.get(fold(name), -1)) for name in names]


def find(names: Sequence[str], known: Sequence[str], lacks: str) -> list[str]:
    """Each name as `known` spells it. An error begins with `lacks`: "--sheet: it has no worksheet"."""
    positions = match(names, known)
    if -1 in positions:
        name = names[positions.index(-1)]
        raise RarefitError(f"{lacks} {quoted([name])}. {suggestion(name, list(dict.fromkeys(known)))}")
    return [known[position] for position in positions]


def is_decimal(name: str) -> bool:
    return bool(_DECIMAL.fullmatch(fold(name)))


def natural_order(name: str) -> tuple[float, str, str]:
    """Sorts numbers by value, then text by the alphabet."""
    word = fold(name)
    return (float(word) if _DECIMAL.fullmatch(word) else float("inf"), word, name)


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence that offers the nearest of `known`, or else lists them."""
    folded = {fold(candidate): candidate for candidate in known}
    nearest = get_close_matches(fold(name), folded, n=1)
    return f"Did you mean {folded[nearest[0]]!r}?" if nearest else f"It has {quoted(known, most=12)}."


@dataclass(frozen=True)
class Levels:
    """Row i holds `names[codes[i]]`, or nothing if its code is -1. So each text is examined only once."""

    codes: np.ndarray
    names: list[str]

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:]

    @property
    def n_missing(self) -> int:
        return len(self.codes) - int(self.counts.sum())

    def spread(self, values: Any, missing: Any, dtype: Any = None) -> np.ndarray:
        """From one value for each name to one for each row."""
        table = np.empty(len(self.names) + 1, dtype or np.asarray(missing).dtype)
        table[:-1], table[-1] = values, missing
        return table.take(self.codes)

    def renamed(self, names: Sequence[str | None]) -> "Levels":
        """Levels that now share a name merge; those named None become missing."""
        if names == self.names:
            return self
        position: dict[str, int] = {}
        codes = [-1 if name is None else position.setdefault(name, len(position)) for name in names]
        return Levels(self.spread(codes, -1, np.int32), list(position))

    def spellings(self) -> list[list[int]]:
        """The levels that spell each word, the commonest first."""
        words, families = meanings(self.names), defaultdict(list)
        for level in np.argsort(-self.counts, kind="stable").tolist():
            families[words[level]].append(level)
        return list(families.values())

    def merged(self, families: Sequence[Sequence[int]], column: str) -> tuple["Levels", list[Note]]:
        """Give each family of levels its first member's name."""
        names = list(self.names)
        for first, *others in families:
            for level in others:
                names[level] = self.names[first]
        changes = [f"{old} as {new}" for old, new in zip(self.names, names, strict=True) if old != new]
        summary = f"Other spellings of a value in {column!r} were read as that value"
        note = Note("note", "spelling", column, f"{summary}: {quoted(changes)}.", f"{summary}.")
        return self.renamed(names), [note] if changes else []


def common_levels(found: Levels) -> np.ndarray:
    """The levels that keep their name. One rare level alone has nothing to be pooled with."""
    fewest = np.clip(len(found.codes) // 100, 2, 10)
    by_count = np.argsort(-found.counts, kind="stable")
    common = by_count[: min(np.count_nonzero(found.counts >= fewest), MOST_LEVELS)]
    return common if len(by_count) - len(common) > 1 else by_count
