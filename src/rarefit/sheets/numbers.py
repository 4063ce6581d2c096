"""Numbers as people type them (`1.234,5`, `<0.01`, `12 mg`, `060Y`), and codes for a missing one (999)."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarefit.sheets.spelling import MISSING, Levels

Mark = Literal[".", ","]
Units = Mapping[str, float | None]
"""For each unit in a column, the factor that converts it to the column's scale; None if there is none."""

LARGEST = 1e150  # Beyond this a square overflows, so a variance cannot be computed.
STRAY_WORDS = 0.2  # The share of cells that may hold words in a column that is still one of numbers.

_NUMBER = re.compile(
    r"(?P<bound>[<>≤≥]=?)? ?(?P<sign>[+-]?)(?P<currency>[$€£¥]?) ?(?P<inner_sign>-?)"
    r"(?P<digits>\d{1,3}([., ']\d{3})+([.,]\d+)?|\d+[.,]?\d*|[.,]\d+)(?P<exponent>[eE][+-]?\d+)?"
    r" ?(?P<unit>(?<!\.)([^\W\d_]|[%°$€£¥])[\w/%°^.]{0,15})?"  # `12.png` has no unit.
    r"( ?[*↑↓]+| ?\([HL]\)| [HL])?"  # A laboratory's flag for a high or low result.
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
_DAYS = {"d": 1.0, "w": 7.0, "m": 365.25 / 12, "y": 365.25}
_PERIOD = re.compile(r"(d|day|w|wk|week|mo|mon|mth|month|y|yr|year)s?")
_FLAGS = ("H", "L", "HH", "LL")
CODES = {float(digit * n) for digit in "789" for n in range(1, 10)} | {666, 5555, 6666}
CODES |= {float("9" * n + end) for n in range(1, 9) for end in ("5", "6", "7", "8", ".9", ".99")}
CODES |= {-code for code in (1, 2, 3, 4, 5, 6, 66, *CODES)}


@dataclass(frozen=True)
class Numbers:
    """`values` has NaN for cells that are missing or hold `words`. The dictionaries count rows by text."""

    values: np.ndarray
    unit: str = ""
    decimal: Mark | None = None
    words: dict[str, int] = field(default_factory=dict)
    censored: dict[str, int] = field(default_factory=dict)
    ambiguous: str | None = None  # A cell such as 1,234 where nothing shows what the separator means.
    units: Units = field(default_factory=dict)

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The known values in rising order, and the number of rows that hold each."""
        return np.unique(self.values[~np.isnan(self.values)], return_counts=True)


def is_number(cell: str) -> bool:
    return _parts(cell) is not None


def are_numbers(cells: Sequence[str]) -> bool:
    """Whether most are, in few units. A hash such as `3fa85f64` is no 3 with a unit of its own."""
    units = [_unit(part) for part in map(_parts, cells) if part]
    return 2 * sum(count for _, count in Counter(units).most_common(3)) > len(cells)


def decimal_mark(cells: Mapping[str, int]) -> Mark | None:
    """The mark that one column's cells, with their counts, show: `12,5` does, `1,234` does not.

    A few odd cells show nothing, unless the column is itself only a few cells long.
    """
    votes: Counter[str | None] = Counter()
    for cell, n_rows in cells.items():
        if ("," in cell or "." in cell) and (part := _parts(cell)):
            votes[_shown_mark(part["digits"])] += n_rows
    mark: Mark = "," if votes[","] > votes["."] else "."
    enough = max(1 if sum(cells.values()) < 10 else 2, votes.total() / 25)
    return mark if votes[mark] >= enough else None


def parse_numbers(text: Levels, decimal: Mark | None, witnesses: float, known: Units) -> Numbers:
    """Plain numbers are converted together; only the remaining distinct cells are read one by one.

    `decimal` is the file's mark, which `witnesses` columns show (infinitely many, if it was given).
    """

    def rows_by_text(levels: Iterable[int]) -> dict[str, int]:
        return {text.names[level]: int(text.counts[level]) for level in levels}

    given = decimal if witnesses == np.inf else None
    shown = given or decimal_mark(rows_by_text(range(min(len(text.names), 100))))
    mark = shown or decimal
    values = _plain_numbers(text.names, mark or ".")
    odd = {level: _parts(text.names[level]) for level in np.flatnonzero(np.isnan(values)).tolist()}
    numeric = {level: part for level, part in odd.items() if part}
    written = defaultdict(list, {"": np.flatnonzero(~np.isnan(values)).tolist()})
    for level, part in numeric.items():
        values[level] = _value(part, mark or ".")
        written[_unit(part)].append(level)
    values[np.abs(values) > LARGEST] = np.nan
    units = _units({unit: np.repeat(values[at], text.counts[at]) for unit, at in written.items()}, known)
    for unit, at in written.items():  # Beside percentages, a bare 55 is no fraction.
        values[at] *= np.where((values[at] > 1) & (not unit), 1, units.get(unit) or np.nan)
    unread = rows_by_text(np.flatnonzero(np.isnan(values)).tolist())
    # One other column with commas, which may be lists, is too little to read 4.950 as thousands.
    doubtful = "," if mark is None else "." if mark == "," and not shown and witnesses < 2 else None
    doubts = (p.string for p in numeric.values() if doubtful and doubtful in p["digits"])
    return Numbers(
        text.spread(values, np.nan),
        next(iter(units)),
        mark,
        words={word: n for word, n in unread.items() if word.lower() not in MISSING and word.strip("-–—.")},
        censored=rows_by_text(level for level, part in numeric.items() if part["bound"]),
        ambiguous=next((cell for cell in doubts if decimal_mark({cell: 1}) is None), None),
        units=units,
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
    unit = "years" if _DICOM_AGE.fullmatch(part.string) else part["currency"] or part["unit"] or ""
    return unit if unit in _FLAGS else unit.lower()


def _value(part: re.Match[str], usual_mark: Mark) -> float:
    """`<x` is x/2 and `>x` is x, the usual substitutes for values beyond an assay's limits."""
    mark = _shown_mark(part["digits"]) or usual_mark
    whole, _, fraction = part["digits"].partition(mark)
    if fraction and not fraction.isdecimal():
        return np.nan
    sign = part["inner_sign"] or part["sign"]
    value = float(f"{sign}0{''.join(filter(str.isdecimal, whole))}.{fraction}{part['exponent'] or ''}")
    if _DICOM_AGE.fullmatch(part.string):
        return value / (_DAYS["y"] / _DAYS[part["unit"].lower()])
    return value / 2 if part["bound"] and part["bound"][0] in "<≤" and value > 0 else value


def _units(values: dict[str, np.ndarray], known: Units) -> Units:
    """The unit of most rows comes first. Those that are `known` from training are read as they were then."""
    values[""] = np.concatenate([values.get(unit, []) for unit in ("", *_FLAGS)])
    usual = max(values, key=lambda unit: (len(values[unit]), unit not in ("", *_FLAGS)))
    present = [usual, *(unit for unit in values if len(values[unit]))]
    units = {unit: _factor(unit, values[unit], usual, values[usual]) for unit in present}
    if usual not in known:
        return units
    return {next(iter(known)): 1.0} | {unit: known.get(unit, factor) for unit, factor in units.items()}


def _factor(unit: str, theirs: np.ndarray, usual: str, ours: np.ndarray) -> float | None:
    """What takes `theirs`, written in `unit`, to the scale of `ours`, which most cells are on."""
    if unit.lower() == usual or (unit in _FLAGS and not usual):
        return 1.0
    if _PERIOD.fullmatch(unit) and _PERIOD.fullmatch(usual):
        return _DAYS[unit[0]] / _DAYS[usual[0]]
    if {unit, usual} == {"%", ""}:
        bare, percent = (theirs, ours) if usual else (ours, theirs)
        fractions = np.mean(bare <= 1) >= 0.5 and 0 < 20 * bare[bare <= 1].mean() < percent.mean()
        return (100.0 if usual else 0.01) if fractions else 1.0
    if usual or not unit:
        return None if unit else 1.0
    # `70 kg` among bare weights is on their scale. `7 months` among bare ages, or stage `3a`, is not.
    low, high = np.quantile(ours, [0.02, 0.98])
    plain = len(unit) > 1 and (unit[0] == "y" or not _PERIOD.fullmatch(unit))
    return 1.0 if plain and low <= np.median(theirs) <= high else None


def missing_codes(numbers: Numbers) -> list[float]:
    """The values such as 999 or -99 that lie far outside the rest of a column."""
    values, counts = numbers.distinct
    if len(values) < 3 or CODES.isdisjoint(values[[0, 1, -2, -1]].tolist()):
        return []
    coded, found = np.isin(values, list(CODES)), np.zeros(len(values), bool)
    for code in sorted(values[coded], key=abs):
        kin = coded & (values / code >= 1)
        other_end = coded & (values <= -9 if code > 0 else values >= 999)
        rest, repeated = (
            np.repeat(values, np.where(kin | found | other_end, 0, counts)),
            counts[kin].sum() > 2,
        )
        rest = rest[1:-1] if repeated and len(rest) > 20 else rest  # One odd cell must not hide a code.
        if len(rest) and is_missing_code(code, rest[0], rest[len(rest) // 2], rest[-1], repeated):
            step = np.median(np.diff(np.unique(rest))) if rest[0] < rest[-1] else np.inf
            # One digit is a code only beside numbered answers (1, 2, 9), or several steps below the rest.
            if abs(code) > 9 or (step == 1 and 9 in values if code > 0 else rest[0] - code > 3 * step):
                found |= kin
    return values[found].tolist()


def is_missing_code(value: float, low: float, median: float, high: float, repeated: bool = False) -> bool:
    """Whether a value is a usual code, and too far from a column's values to be one of them."""
    end = high if value > 0 else low
    long_tail = median == low and high - low > 9  # An amount that is mostly zero.
    reach = max(high - low, (2 if repeated and not long_tail else 5) * abs(end - median))
    far = not low <= value <= high and abs(value - end) >= reach > 0 and abs(value) > 1.75 * abs(end)
    return value in CODES and (far or (value < 0 <= low and (repeated or value <= -9)))
