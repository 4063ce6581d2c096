"""Numbers and categories: how a column is read and becomes terms. No label plays a part in it."""

from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from rarefit.features.blocks import Block, Scale, Term, Values
from rarefit.features.expression import Formula, distance
from rarefit.notes import Note, RarefitError
from rarefit.sheets.cells import MISSING_CODE, Column
from rarefit.sheets.numbers import CODES, STRAY_WORDS, Mark, Numbers, is_missing_code
from rarefit.sheets.spelling import common_levels, find, match, natural_order
from rarefit.text import counted, quoted

MISSING_LEVEL = "(missing)"
OTHER_LEVEL = "(other)"


class Number(Block):
    """The scaled value, the median where it is missing, and a term that says where that was.

    An `imported` equation tells no median or range. They are 0, and a missing value needs a term.
    """

    group: ClassVar = "columns"
    kind: Literal["number"] = "number"
    median: float
    centre: float
    scale: Scale
    low: float
    high: float
    marks_missing: bool
    unit: str = ""
    decimal: Mark | None = None
    has_words: bool = False
    units: dict[str, float | None] = Field(default_factory=dict)
    missing_codes: tuple[str, ...] = ()
    detects_codes: bool = False
    imported: bool = False

    @classmethod
    def fit(cls, column: Column, marks_missing: bool = True) -> Self:
        numbers = _unambiguous(column)
        n_known = int(numbers.distinct[1].sum())
        known = np.repeat(*numbers.distinct) if n_known else np.zeros(1)
        median = (known[len(known) // 2] + known[(len(known) - 1) // 2]) / 2
        binary = known[0] >= 0 and known[-1] <= 1 and ((known == 0) | (known == 1)).all()
        return cls(
            name=column.name,
            median=median,
            centre=0.0 if binary or median == 0 else known.mean(),  # Mostly zero stays mostly zero.
            scale=1.0 if binary else known.std() or 1.0,
            low=known[0],
            high=known[-1],
            marks_missing=marks_missing and n_known < len(column),
            unit=numbers.unit,
            decimal=numbers.decimal,
            has_words=bool(numbers.words),
            units=dict(numbers.units),
            missing_codes=column.missing_codes,
            detects_codes=column.detects_codes,
        )

    @property
    def terms(self) -> list[Term]:
        # Values far from zero are measured from their centre, or eight digits would not be enough.
        origin = self.centre if abs(self.centre) > 100 * self.scale else 0.0
        formula = distance(self.name, origin) if origin else Formula("value", self.name)
        value = Term(self.name, self.name, "number", formula, None, None, self.centre, self.scale, origin)
        missing = Term(f"{self.name} {MISSING_LEVEL}", self.name, "missing", Formula("missing", self.name))
        return [value, missing] if self.marks_missing else [value]

    @property
    def width(self) -> int:
        return 1 + self.marks_missing

    @property
    def binary(self) -> bool:
        return (self.low, self.high, self.scale) == (0, 1, 1)

    @property
    def blank(self) -> float | None:
        """The value that an empty cell counts as, if one is allowed."""
        return self.median if self.marks_missing or not self.imported else None

    @property
    def takes_answers(self) -> bool:
        """Whether yes and no stand for 1 and 0."""
        return self.imported or (self.low, self.high) == (0, 1)

    @property
    def codes(self) -> list[float]:
        """The numbers that `read` takes for missing, even in a single row."""
        usual = (code for code in CODES if self.detects_codes and abs(code) > 9 and not self.imported)
        far = (code for code in usual if is_missing_code(code, self.low, self.median, self.high))
        return sorted({*far, *(natural_order(code)[0] for code in self.missing_codes)} - {np.inf})

    def read(self, column: Column) -> tuple[np.ndarray, list[Note]]:
        """The column's values in the sheet's units, NaN where missing."""
        column = column.without(self.missing_codes)
        if len(self.units) > 1 and column.numbers.units != self.units:
            column = replace(column, units=self.units)
        if column.numbers.decimal is None and column.is_text and not self.imported:
            column = self._with_decimal_mark(column)
        column, notes = column.taking_as_missing(self._new_codes(column))
        numbers = self._numbers(column)
        notes += self._substitutes(column, numbers)
        if self.blank is None:
            _require_values(column, np.isnan(numbers.values))
        return numbers.values, notes + self._surprises(column, numbers.values)

    def encode(self, values: Values) -> np.ndarray:
        missing = np.isnan(values[self.name])
        block = np.empty((self.width, len(missing)))
        np.subtract(values[self.name], self.centre, out=block[0])
        block[0, missing] = self.median - self.centre
        block[0] /= self.scale
        block[1:] = missing
        return block.T

    def _new_codes(self, column: Column) -> list[str]:
        """Codes that training never met. Its range shows that 999 is one, even in a single row."""
        if not (self.detects_codes and column.detects_codes):
            return []
        if self.imported:
            return column.find_missing_codes()
        values = column.numbers.values
        outside, counts = np.unique(values[(values < self.low) | (values > self.high)], return_counts=True)
        return [*filter(MISSING_CODE.fullmatch, column.numbers.words)] + [
            f"{value:.15g}"
            for value, count in zip(outside.tolist(), counts, strict=True)
            if abs(value) > 9 and is_missing_code(value, self.low, self.median, self.high, count > 2)
        ]

    def _numbers(self, column: Column) -> Numbers:
        numbers = _unambiguous(column)
        if numbers.words and self.takes_answers:
            answers = match(column.categories.names, ["0", "1"])
            if -1 not in answers:
                return Numbers(column.categories.spread(answers, np.nan))
        if not self.has_words and sum(numbers.words.values()) > STRAY_WORDS * len(column):
            word = next(iter(numbers.words))
            raise RarefitError(
                f"{column.place(word)}: {quoted([word])} is not a number, and the model needs "
                "numbers here. Correct the cell, or leave it empty if the value is unknown."
            )
        if numbers.unit not in ("", self.unit) and self.unit:
            raise RarefitError(
                f"{column.where}: the values are in {numbers.unit!r}, but the "
                f"model was trained on {self.unit!r}. Convert them."
            )
        if self.binary and _holds_one_and_two(numbers):
            raise RarefitError(f"{column.where} holds 1 and 2, but training had 0 and 1. Recode it.")
        return numbers

    def _with_decimal_mark(self, column: Column) -> Column:
        """A file that does not show its mark has that of training, unless only the other fits the range."""
        marks: list[Mark] = [",", "."] if self.decimal == "," else [".", ","]
        for mark in marks:
            marked = replace(column, origin=replace(column.origin, decimal=mark, witnesses=2))
            if not self._far(marked.numbers.values).any():
                return marked
        return column

    def _far(self, values: np.ndarray) -> np.ndarray:
        reach = max((self.high - self.low) / 2, 0 if self.binary else 3 * self.scale)
        return (values < self.low - reach) | (values > self.high + reach)

    def _substitutes(self, column: Column, numbers: Numbers) -> list[Note]:
        notes = []
        if numbers.words:
            cells = counted(n_words := sum(numbers.words.values()), "cell")
            summary = f"{self.name!r} holds numbers, so {cells} without one counted as missing"
            message = f"{summary}: {quoted(numbers.words)} ({column.place(next(iter(numbers.words)))})."
            notes.append(Note("warning", "not_a_number", self.name, message, f"{summary}.", n_words))
        if numbers.censored:
            above = sum(n for text, n in numbers.censored.items() if text[0] in ">≥")
            below = sum(numbers.censored.values()) - above
            message = (
                f"{self.name!r} has {counted(below, 'value')} below a limit (<x, read as x/2) "
                f"and {above:,} above one (>x, read as x)."
            )
            notes.append(Note("note", "censored", self.name, message))
        if others := [unit or "no unit" for unit, factor in list(numbers.units.items())[1:] if factor]:
            message = f"In {self.name!r}, cells with {quoted(others)} were read on the scale of the rest."
            converted = any(factor not in (1, None) for factor in numbers.units.values())
            notes.append(Note("warning" if converted else "note", "unit", self.name, message))
        if numbers.unit:
            message = f"{self.name!r} was read as numbers in {numbers.unit!r}."
            notes.append(Note("note" if self.unit else "warning", "unit", self.name, message))
        return notes

    def _typical_if_shifted(self, values: np.ndarray) -> str | None:
        """The median, if the column as a whole lies where training's did not."""
        sample = np.sort(values[:: len(values) // 1000 + 1])
        if (n_known := int(sample.searchsorted(np.nan))) < 3:
            return None
        n_inside = sample.searchsorted(self.high, "right") - sample.searchsorted(self.low)
        median = sample[n_known // 2]
        # Another unit can stay within a skewed column's range, but it multiplies the median.
        scaled = min(median, self.median, self.low + 1e-9) > 0 and not 1 / 6 < median / self.median < 6
        # A few numbered answers may count from 0 in one sheet and from 1 in another.
        renumbered = sample[0] - self.low == sample[n_known - 1] - self.high in (-1, 1) and self.high < 10
        shifted = not n_inside or (n_known >= 20 and (n_inside < 0.6 * n_known or scaled or renumbered))
        return f"{median:.6g}" if shifted else None

    def _surprises(self, column: Column, values: np.ndarray) -> list[Note]:
        if self.imported:
            message = f"{column.where} holds only 1 and 2. If the equation expects 0 and 1, recode it."
            note = Note("warning", "other_units", self.name, message)
            return [note] if _holds_one_and_two(column.numbers) else []
        notes, far = [], np.flatnonzero(self._far(values) | ((values <= -1) & (self.low >= 0)))
        if typical := self._typical_if_shifted(values):
            message = (
                f"{column.where} seems to be in another unit or coding: its median is {typical}, and in "
                f"training it was {self.median:.6g}, in a range of {self.low:.6g} to {self.high:.6g}. If so, "
                "the risks are wrong: convert the column."
            )
            notes.append(Note("warning", "other_units", self.name, message))
        if len(far):
            summary = (
                f"{self.name!r} has {counted(len(far), 'value')} far outside the training range, "
                f"{self.low:.6g} to {self.high:.6g}. The model extrapolates there: check the units."
            )
            first = f"{values[far[0]]:.6g} in {column.origin.source}, row {column.origin.rows[far[0]]}"
            notes.append(
                Note("warning", "out_of_range", self.name, f"{summary} First: {first}.", summary, len(far))
            )
        if not self.marks_missing and (missing := np.isnan(values)).any():
            message = (
                f"{self.name!r} is missing in {counted(int(missing.sum()), 'row')} of "
                f"{column.origin.source}. The training median, {self.median:.6g}, was used."
            )
            notes.append(Note("warning", "missing_values", self.name, message, gravity=missing.sum()))
        return notes


class Category(Block):
    """A 0/1 term for each level in `indicated`. A level that training did not keep is read as `fallback`.

    In an `imported` equation, a missing value needs a term.
    """

    group: ClassVar = "columns"
    kind: Literal["category"] = "category"
    levels: tuple[str, ...]
    indicated: tuple[str, ...]
    reference: str
    fallback: str
    missing_codes: tuple[str, ...] = ()
    imported: bool = False

    @model_validator(mode="after")
    def _names_are_levels(self) -> Self:
        repeats = len(set(self.indicated)) < len(self.indicated)
        if repeats or not {*self.indicated, self.reference, self.fallback} <= set(self.levels):
            raise ValueError("indicated, reference and fallback must be among the levels")
        return self

    @classmethod
    def fit(
        cls, column: Column, reference: str | None, penalised: bool, marks_missing: bool = True
    ) -> tuple[Self, list[Note]]:
        """A penalty treats levels alike only if each has a term; without one, the reference has none."""
        spellings = column.categories.spellings()
        # Where letter case is all that differs, as in the genotypes AA, Aa and aa, it counts.
        found, notes = column.categories.merged(spellings if len(spellings) > 1 else [], column.name)
        kept = common_levels(found)
        levels = sorted((found.names[level] for level in kept), key=natural_order)
        if n_pooled := len(found.names) - len(kept):
            message = f"{counted(n_pooled, 'rare level')} of {column.name!r} were pooled as {OTHER_LEVEL}."
            notes.append(Note("note", "rare_levels", column.name, message))
        if markers := sorted(set(column.text.names) - set(column.categories.names)):
            own_level = ", which is a level of its own" if marks_missing else ""
            message = f"In {column.name!r}, {quoted(markers)} was read as missing{own_level}."
            notes.append(Note("note", "missing_values", column.name, message))
        n_marked = found.n_missing if marks_missing or not found.names else 0
        special = [name for name, n in ((OTHER_LEVEL, n_pooled), (MISSING_LEVEL, n_marked)) if n]
        levels = list(dict.fromkeys(levels + special))
        lacks = f"--reference: {column.name!r} has no level"
        # Against a level that one odd cell made, no odds ratio could be estimated.
        lone = {name for name, count in zip(found.names, found.counts, strict=True) if count == 1}
        usual = min(levels, key=lone.__contains__)
        reference = usual if reference is None else find([reference], levels, lacks)[0]
        fitted = cls(
            name=column.name,
            levels=tuple(levels),
            indicated=tuple(
                level for level in levels if level != reference or (penalised and len(levels) > 2)
            ),
            reference=reference,
            fallback=OTHER_LEVEL if n_pooled else found.names[kept[0]] if found.names else MISSING_LEVEL,
            missing_codes=column.missing_codes,
        )
        return fitted, notes

    @property
    def terms(self) -> list[Term]:
        formulas = {level: Formula("level", self.name, level) for level in self.indicated}
        return [
            Term(f"{self.name}={level}", self.name, "level", formula, level, self.reference)
            for level, formula in formulas.items()
        ]

    @property
    def width(self) -> int:
        return len(self.indicated)

    @property
    def blank(self) -> str | None:
        """The level that an empty cell counts as, if one is allowed."""
        return MISSING_LEVEL if MISSING_LEVEL in self.levels else None if self.imported else self.fallback

    @property
    def named(self) -> list[str]:
        return [level for level in self.levels if level not in (MISSING_LEVEL, OTHER_LEVEL)]

    def read(self, column: Column) -> tuple[np.ndarray, list[Note]]:
        """Each row's position among `levels`."""
        found = column.without(self.missing_codes).categories
        if self.blank is None:
            _require_values(column, found.codes < 0)
        known = self.named if self.imported else [level for level in self.levels if level != MISSING_LEVEL]
        levels = [known[i] if i >= 0 else None for i in match(found.names, known)]
        unseen = {
            name: n for name, n, level in zip(found.names, found.counts, levels, strict=True) if not level
        }
        if found.n_missing and self.blank != MISSING_LEVEL:
            unseen[MISSING_LEVEL] = found.n_missing
        position = {level: k for k, level in enumerate(self.levels)}
        positions = [position[level or self.fallback] for level in levels]
        notes = self._unlisted_notes(column, unseen) if self.imported else self._unseen_notes(column, unseen)
        return found.spread(positions, position[self.blank or self.fallback], np.int32), notes

    def encode(self, values: Values) -> np.ndarray:
        term = {level: k for k, level in enumerate(self.indicated)}
        return np.array([term.get(level, -1) for level in self.levels], np.int32)[values[self.name]]

    def _unlisted_notes(self, column: Column, unlisted: dict[str, int]) -> list[Note]:
        """An equation leaves out one level, its reference. More suggest another spelling, as `M` does."""
        initials = {level[0].upper() for level in self.named if level[0].isalpha()}
        if len(unlisted) <= (self.reference == OTHER_LEVEL) and initials.isdisjoint(map(str.upper, unlisted)):
            return []
        summary = f"{column.where} has levels that the equation does not list. They count as {self.fallback}"
        remedy = f"Check the spelling against {quoted(self.named)}."
        message = f"{summary}: {quoted(unlisted)}. {remedy}"
        return [Note("warning", "new_level", self.name, message, f"{summary}. {remedy}")]

    def _unseen_notes(self, column: Column, unseen: dict[str, int]) -> list[Note]:
        if not unseen:
            return []
        rule = "the pool of rare levels" if self.fallback == OTHER_LEVEL else "the most common level"
        n_rows = int(sum(unseen.values()))
        summary = (
            f"In {counted(n_rows, 'row')} of {column.origin.source}, {self.name!r} has a "
            f"level that the model has not learned. It was read as {self.fallback!r}, {rule} in training"
        )
        # Rare levels were pooled in training, so a few more of them are to be expected.
        expected = self.fallback == OTHER_LEVEL and n_rows < len(column) / 20
        remedy = ""
        if self.named and sum(unseen.values()) > len(column) / 2:
            remedy = f" If the column is coded differently here, recode it to {quoted(self.named)}."
        message, summary = f"{summary}. New: {quoted(unseen)}.{remedy}", f"{summary}.{remedy}"
        return [Note("note" if expected else "warning", "new_level", self.name, message, summary, n_rows)]


def _require_values(column: Column, missing: np.ndarray) -> None:
    if missing.any():
        raise RarefitError(
            f"{column.where} has no value in {counted(missing.sum(), 'row')}, from row "
            f"{column.origin.rows[missing][0]}, and the imported equation has no term "
            f"'{column.name} {MISSING_LEVEL}'. Fill in the cells, or remove those rows."
        )


def _holds_one_and_two(numbers: Numbers) -> bool:
    return len(numbers.values) >= 10 and numbers.distinct[0].tolist() == [1, 2]


def _unambiguous(column: Column) -> Numbers:
    if cell := column.numbers.ambiguous:
        raise RarefitError(
            f"{column.place(cell)}: the separator in {cell!r} may mark decimals or thousands, and the file "
            "does not show which. Give the decimal mark with --decimal '.' or --decimal ','."
        )
    return column.numbers
