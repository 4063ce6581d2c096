"""`--splines` and `--pairs`: which columns may bend, and which act together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rarefit.features import Category, Features, Number, Product, Spline
from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.sheets import Sheet
from rarefit.text import quoted

STRAIGHT, SPLINES, CURVES, PAIRS = (), ("splines",), ("curves",), ("curves", "pairs")
FEWEST_ROWS_TO_BEND = 60
MANY_NAMES = 30  # With more labels or classes, curves are cubic splines and no pairs are sought.


@dataclass(frozen=True)
class Shapes:
    bending: tuple[str, ...] | None = None  # None: every number.
    forced: bool = False  # They bend whether or not that wins.
    named: tuple[tuple[str, str], ...] = ()
    search: bool = False  # For further pairs.
    flexible: bool = False  # Whether curves and surfaces can stand in for cubic splines and products.
    selects: bool = False  # A lasso chooses the columns.

    @classmethod
    def of(cls, options: Options, sheet: Sheet, kinds: Mapping[str, str], n_names: int, coded: bool) -> Self:
        """`kinds` holds each feature's kind, and `coded` says that classes must be told apart by a code."""
        splines, pairs = list(options.splines or ["auto"]), list(options.pairs)
        bending: tuple[str, ...] | None = None
        if splines == ["off"] or (splines == ["auto"] and not options.penalised):
            bending = ()
        elif splines not in (["auto"], ["on"]):
            bending = tuple(sheet.select(splines, "--splines"))
            if others := [name for name in bending if kinds.get(name) != "number"]:
                raise RarefitError(
                    f"--splines: only a numeric feature can bend, and {quoted(others)} is not one."
                )
            if flat := [name for name in sheet.named(splines) if len(sheet[name].numbers.distinct[0]) < 3]:
                raise RarefitError(f"--splines: {quoted(sorted(flat))} has too few distinct values to bend.")
        if "off" in pairs and len(pairs) > 1:
            raise RarefitError(
                "--pairs off cannot go with other values of --pairs. Leave out one or the other."
            )
        named = {
            frozenset(pair := _pair(text, sheet, kinds)): pair
            for text in pairs
            if text not in ("auto", "off")
        }
        flexible = options.penalised and bending != () and not coded and n_names <= MANY_NAMES
        if "auto" in pairs and not flexible and splines != ["off"]:
            raise RarefitError(
                "--pairs auto needs a tuned penalty, softmax for classes, and at most "
                f"{MANY_NAMES} labels or classes. Name the pairs, as in --pairs age:sex."
            )
        search, selects = "auto" in pairs or not pairs, options.penalty in ("lasso", "elastic-net")
        return cls(
            bending, splines not in (["auto"], ["off"]), tuple(named.values()), search, flexible, selects
        )

    def may_bend(self, column: str) -> bool:
        return self.bending is None or column in self.bending

    def extend(self, features: Features, of_classes: bool) -> tuple[Features, list[tuple[str, ...]]]:
        """The features with the blocks that need no label, and the sets of blocks to choose among."""
        if not features.blocks:
            raise RarefitError(
                "Every feature is constant in the training rows, so there is nothing to learn."
            )
        if features.n_rows < FEWEST_ROWS_TO_BEND and not self.forced:
            self = replace(self, bending=(), flexible=False)
        columns = {block.name: block for block in features.blocks if isinstance(block, Number | Category)}
        if redundant := [name for pair in self.named for name in pair if name not in columns]:
            raise RarefitError(
                f"--pairs: {redundant[0]!r} is redundant, and was left out. Name another pair."
            )
        numbers = {name: block for name, block in columns.items() if isinstance(block, Number)}
        paired = (
            features.values[name]
            for pair in self.named
            for name in pair
            if name in numbers and not self.may_bend(name)
        )
        flexible = (
            self.flexible and bool(columns) and not any(len(np.unique(x[~np.isnan(x)])) > 2 for x in paired)
        )
        splines = []
        if not flexible or self.selects or of_classes:
            found = {
                name: Spline.fit(name, features.values[name], one.median)
                for name, one in numbers.items()
                if self.may_bend(name)
            }
            splines = [spline for spline in found.values() if spline]
            if not flexible and (few := [name for name in self.bending or () if not found.get(name)]):
                raise RarefitError(
                    f"--splines: {quoted(few)} has too few distinct values for a spline, or is redundant."
                )
        products = [
            Product.fit(columns[first], columns[second], features.values) for first, second in self.named
        ]
        offered = {
            STRAIGHT: not (self.forced and (splines or (flexible and not of_classes and not self.selects))),
            SPLINES: bool(splines),
            CURVES: flexible and not self.named,
            PAIRS: flexible and len(columns) > 1 and (self.search or bool(self.named)),
        }
        return features.adding([*products, *splines]), [
            blocks for blocks, wanted in offered.items() if wanted
        ]


def _pair(text: str, sheet: Sheet, features: Mapping[str, str]) -> tuple[str, str]:
    """A column's own name may hold a colon, so every colon is tried."""
    sides = ((text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == ":")
    found = [(sheet.name_of(a), sheet.name_of(b)) for a, b in sides if a in sheet and b in sheet]
    if len(found) != 1 or len(set(found[0]) & set(features)) != 2:
        raise RarefitError(
            f"--pairs {text!r} must be auto, off, or two different features as A:B. "
            f"The features are {quoted(features, most=12) or 'none'}."
        )
    return found[0]
