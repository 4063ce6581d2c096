"""Curves and pairs: effects that are stored at knots, are linear between them, and are flat beyond them."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from operator import iadd, imul
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from rarefit.features.blocks import Block, Values
from rarefit.features.expression import Formula, times
from rarefit.stored import Stored

Corners = list[tuple[np.ndarray, Any]]


class Axis(Stored):
    """Gives each value of a column a place, counted in knots, or a category's level its place in `levels`."""

    column: str
    knots: tuple[float, ...] = ()
    missing: Annotated[float, Field(ge=0)] = 0
    """The place of a missing number: the median's, or one of its own after the last knot."""
    levels: tuple[tuple[str, Annotated[NonNegativeInt, Field(lt=1000)]], ...] = ()

    @model_validator(mode="after")
    def _usable(self) -> Self:
        rising = sorted(set(self.knots)) == list(self.knots)
        if (
            bool(self.knots) == bool(self.levels)
            or not rising
            or self.size < 2
            or self.missing > self.size - 1
        ):
            raise ValueError("an axis needs two places or more, from either rising knots or levels")
        return self

    @property
    def size(self) -> int:
        if self.levels:
            return max(place for _, place in self.levels) + 1
        return len(self.knots) + (self.missing == len(self.knots))

    def neighbours(self, values: Values) -> Corners:
        """For each row, the two places on either side of it, each with its weight."""
        x = values[self.column]
        if self.levels:
            return [(np.array([place for _, place in self.levels]).take(x), 1.0)]
        place = _places(x, np.array(self.knots))
        place[np.isnan(x)] = self.missing
        lower = np.minimum(place.astype(np.intp), self.size - 2)
        place -= lower
        return [(lower, 1 - place), (lower + 1, place)]

    def suits(self, readers: Mapping[str, Any]) -> bool:
        levels = tuple(level for level, _ in self.levels)
        return self.column in readers and getattr(readers[self.column], "levels", ()) == levels

    @property
    def formula(self) -> Formula:
        if self.levels:
            places = (times(at, Formula("level", self.column, level)) for level, at in self.levels if at)
            return Formula("sum", *places)
        place = Formula("interpolate", Formula("value", self.column), self.knots, [*range(len(self.knots))])
        if self.size == len(self.knots):
            return place
        return Formula("max", place, times(self.size - 1, Formula("missing", self.column)))


class _OnAxes(Block):
    """A term for each place on the axes. Its coefficient is the effect there."""

    axes: tuple[Axis, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(axis.column for axis in self.axes)

    @property
    def width(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    def suits(self, readers: Mapping[str, Any]) -> bool:
        return all(axis.suits(readers) for axis in self.axes)

    def encode(self, values: Values) -> Any:
        from scipy.sparse import csr_array  # Slow to import, and predicting does not need it.

        corners = self._corners(lambda axis: axis.neighbours(values))
        places, weights = (
            np.column_stack(own) for own in zip(*(np.broadcast_arrays(*c) for c in corners), strict=True)
        )
        starts = np.arange(0, places.size + 1, len(corners))
        return csr_array((weights.ravel(), places.ravel(), starts), shape=(len(places), self.width))

    def times(self, coef: np.ndarray, neighbours: Callable[[Axis], Corners]) -> np.ndarray:
        """coef @ encode(...).T, where `neighbours` may remember the axes that pairs share."""
        return reduce(iadd, (imul(coef.take(at, axis=1), weight) for at, weight in self._corners(neighbours)))

    def _corners(self, neighbours: Callable[[Axis], Corners]) -> Corners:
        corners = neighbours(self.axes[0])
        for axis in self.axes[1:]:
            rows = [(at * axis.size, weight) for at, weight in corners]
            corners = [(row + at, weight * own) for row, weight in rows for at, own in neighbours(axis)]
        return corners


class Curve(_OnAxes):
    """One number's effect."""

    group: ClassVar = "curves"
    kind: Literal["curve"] = "curve"
    axes: tuple[Axis]

    @property
    def knots(self) -> tuple[float, ...]:
        return self.axes[0].knots

    def summand(self, coef: np.ndarray) -> Formula:
        return Formula("interpolate", Formula("value", self.name), self.knots, coef.tolist())


class Pair(_OnAxes):
    """What two columns do together, beyond what each does alone."""

    group: ClassVar = "pairs"
    kind: Literal["pair"] = "pair"
    axes: tuple[Axis, Axis]

    def summand(self, coef: np.ndarray) -> Formula:
        first, second = self.axes
        return Formula("surface", first.formula, second.formula, coef.reshape(first.size, -1).tolist())


def _places(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """`np.interp` onto the knots' numbers. On many rows, counting is much quicker than its search."""
    if len(x) < 2000 or len(knots) < 2:
        return np.interp(x, knots, np.arange(len(knots)))
    passed = np.zeros(len(x), np.uint16)
    for knot in knots[1:-1]:
        passed += x >= knot
    lower = passed.astype(np.intp)
    return lower + np.clip((x - knots.take(lower)) / np.diff(knots).take(lower), 0, 1)
