"""What people type for yes, no and missing, and when two spellings are one word."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from rarefit.text import quoted

# "None" is absent on purpose: in clinical tables it is an answer.
MISSING = frozenset(
    {"?", ".", "na", "n/a", "nan", "null", "<na>", "nat", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
YES = frozenset({"1", "yes", "y", "true", "t", "positive", "pos", "present", "+", "是", "阳性", "ja", "oui"})
NO = frozenset({"0", "no", "n", "false", "f", "negative", "neg", "absent", "-", "否", "阴性", "nein", "non"})

_DECIMAL = re.compile(r"[+-]?\d{1,15}([.,]\d+)?(e[+-]\d+)?")


def fold(text: str) -> str:
    """The form that spellings share: `Yes.` and `ＹＥＳ` give `yes`; `01` and `1.0` give `1`."""
    word = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("−", "-").split())
    if _DECIMAL.fullmatch(word):
        return f"{float(word.replace(',', '.')) + 0.0:.15g}"
    return word.removesuffix(".") or word


def meanings(names: Iterable[str]) -> list[str]:
    """The folded names; `1` and `0` where every one says yes or no. Beside `M`, an `F` is not false."""
    words = [fold(name) for name in names]
    if all(word in YES or word in NO for word in words) and not dash_is_a_gap(words):
        return ["1" if word in YES else "0" for word in words]
    return words


def dash_is_a_gap(words: Sequence[str]) -> bool:
    """Beside `+` a dash says no. Where another word says that, it marks a cell that nobody could fill."""
    return "-" in words and "+" not in words and any(word in NO and word != "-" for word in words)


def match(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each name's position in `known`, by exact spelling or else by meaning; -1 where there is none."""
    exact = {name: position for position, name in enumerate(known)}
    if all(name in exact for name in names):
        return [exact[name] for name in names]
    loose = {word: position for position, word in enumerate(meanings(known))}
    yes_or_no = bool(loose) and loose.keys() <= {"0", "1"}
    words = [meanings([name])[0] if yes_or_no else fold(name) for name in names]
    return [exact.get(name, loose.get(word, -1)) for name, word in zip(names, words, strict=True)]


def natural_order(name: str) -> tuple[float, str, str]:
    """Sorts numbers by value, then text by the alphabet."""
    word = fold(name)
    return (float(word) if _DECIMAL.fullmatch(word) else float("inf"), word, name)


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence that offers the nearest of `known`, or else lists them."""
    folded = {fold(candidate): candidate for candidate in known}
    nearest = get_close_matches(fold(name), folded, n=1)
    return f"Did you mean {folded[nearest[0]]!r}?" if nearest else f"It has {quoted(known, most=12)}."
