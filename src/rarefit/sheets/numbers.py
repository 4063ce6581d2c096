"""Numbers as people type them: `1.234,5`, `<0.01`, `12 mg`, `060Y`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarefit.sheets.levels import Levels
from rarefit.sheets.spelling import MISSING

Mark = Literal[".", ","]

LARGEST = 1e150  # Beyond this a square overflows, so a variance cannot be computed.
STRAY_WORDS = 0.2  # The share of cells that may hold words in a column that is still one of numbers.
_SAMPLE = 300

_NUMBER = re.compile(
    r"(?P<bound>[<>≤≥]=?)? ?(?P<sign>[+-]?)(?P<currency>[$€£¥]?) ?(?P<inner_sign>-?)"
    r"(?P<digits>\d{1,3}([., ']\d{3})+([.,]\d+)?|\d+[.,]?\d*|[.,]\d+)(?P<exponent>[eE][+-]?\d+)?"
    r" ?(?P<unit>(?<!\.)([^\W\d_]|[%°$€£¥])[\w/%°^.]{0,15})?",  # `12.png` has no unit.
)
_SHOWS_MARK = {
    mark: re.compile(
        rf"\d*[{mark}](\d\d?|\d{{4,}})|(0?|\d{{4,}})[{mark}]\d+"
        rf"|\d{{1,3}}([{other} ']\d{{3}})+[{mark}]\d+|\d{{1,3}}([{other}]\d{{3}}){{2,}}"
    )
    for mark, other in (".,", ",.")
}
_ACCOUNTING = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")  # Spreadsheets write -5 as (5) or 5-.
_DICOM_AGE = re.compile(r"\d{3}[DWMY]")
_PER_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12.0, "Y": 1.0}


@dataclass(frozen=True)
class Numbers:
    """`values` has NaN for cells that are missing or hold `words`. The dictionaries count rows by text."""

    values: np.ndarray
    unit: str = ""
    decimal: Mark | None = None
    words: dict[str, int] = field(default_factory=dict)
    censored: dict[str, int] = field(default_factory=dict)
    ambiguous: str | None = None  # A cell such as 1,234 where nothing shows what the comma means.


def decimal_mark(cells: Iterable[str]) -> Mark | None:
    """The mark that the cells show beyond doubt: `12,5` does, `1,234` does not.

    Codes such as `250.01` keep their point in every country, so points do not outvote commas.
    """
    parts = (_parts(cell) for cell in cells if "," in cell or "." in cell)
    votes = Counter(_shown_mark(part["digits"]) for part in parts if part)
    return "," if votes[","] > votes["."] else "." if votes["."] and not votes[","] else None


def is_number(cell: str) -> bool:
    return _parts(cell) is not None


def parse_numbers(text: Levels, decimal: Mark | None) -> Numbers:
    """Plain numbers are converted together; only the remaining distinct cells are read one by one."""
    shown = decimal_mark(text.names[:_SAMPLE])
    mark = shown or decimal
    values = _plain_numbers(text.names, mark or ".")
    odd = {level: _parts(text.names[level]) for level in np.flatnonzero(np.isnan(values)).tolist()}
    numeric = {level: part for level, part in odd.items() if part}
    units = Counter(unit for part in numeric.values() if (unit := _unit(part)))
    unit = units.most_common(1)[0][0] if units else ""
    for level, part in numeric.items():
        values[level] = _value(part, mark or ".") if _unit(part) in ("", unit) else np.nan
    values[np.abs(values) > LARGEST] = np.nan

    def rows_by_text(levels: Iterable[int]) -> dict[str, int]:
        return {text.names[level]: int(text.counts[level]) for level in levels}

    unread = rows_by_text(np.flatnonzero(np.isnan(values)).tolist())
    doubtful = (p.string for p in numeric.values() if "," in p["digits"] and not _shown_mark(p["digits"]))
    return Numbers(
        text.spread(values, np.nan),
        unit,
        mark,
        words={word: n for word, n in unread.items() if word.lower() not in MISSING and word.strip("-–—.")},
        censored=rows_by_text(level for level, part in numeric.items() if part["bound"]),
        ambiguous=None if mark else next(doubtful, None),
    )


def _plain_numbers(cells: list[str], mark: Mark) -> np.ndarray:
    text = pa.array(cells, pa.large_string())
    plain = pc.match_substring_regex(text, rf"^-?\d+([{mark}]\d+)?([eE][+-]?\d+)?$")
    numbers = pc.replace_substring(pc.if_else(plain, text, None), mark, ".").cast(pa.float64())
    return np.array(numbers)


def _parts(cell: str) -> re.Match[str] | None:
    text = unicodedata.normalize("NFKC", cell[:80]).replace("−", "-").strip()
    if negative := _ACCOUNTING.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    return _NUMBER.fullmatch(text)


def _shown_mark(digits: str) -> str | None:
    return next((mark for mark, pattern in _SHOWS_MARK.items() if pattern.fullmatch(digits)), None)


def _unit(part: re.Match[str]) -> str:
    return "years" if _DICOM_AGE.fullmatch(part.string) else (part["currency"] or part["unit"] or "").lower()


def _value(part: re.Match[str], usual_mark: Mark) -> float:
    """`<x` is x/2 and `>x` is x, the usual substitutes for values beyond an assay's limits."""
    mark = _shown_mark(part["digits"]) or usual_mark
    whole, _, fraction = part["digits"].partition(mark)
    if fraction and not fraction.isdecimal():
        return np.nan
    sign = part["inner_sign"] or part["sign"]
    value = float(f"{sign}0{''.join(filter(str.isdecimal, whole))}.{fraction}{part['exponent'] or ''}")
    if _DICOM_AGE.fullmatch(part.string):
        return value / _PER_YEAR[part["unit"]]
    return value / 2 if part["bound"] and part["bound"][0] in "<≤" and value > 0 else value
