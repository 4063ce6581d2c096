"""Restricted cubic splines, in the basis of Harrell's Regression Modeling Strategies."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from rarefit.features.blocks import Block, Scale, Term, Values
from rarefit.features.expression import Formula, distance, times

QUANTILES = (0.05, 0.35, 0.65, 0.95)
FEWEST_VALUES = 10


class Spline(Block):
    """The terms that bend a number's straight line. A missing value counts as `median`."""

    group: ClassVar = "splines"
    kind: Literal["spline"] = "spline"
    median: float
    knots: tuple[float, ...]
    scales: tuple[Scale, ...]

    @model_validator(mode="after")
    def _knots_fit_the_terms(self) -> Self:
        if not 0 < len(self.scales) == len(self.knots) - 2 or sorted(set(self.knots)) != list(self.knots):
            raise ValueError("knots must rise, and be two more than scales")
        return self

    @classmethod
    def fit(cls, name: str, values: np.ndarray, median: float) -> Self | None:
        """None for a column with too few distinct values to show a curve."""
        known = np.sort(values[~np.isnan(values)])
        if not (len(known) and (knots := place_knots(known))):
            return None
        scales = tuple(scale or 1.0 for scale in spline_basis(known, knots).std(axis=0))
        return cls(name=name, median=median, knots=knots, scales=scales)

    @property
    def terms(self) -> list[Term]:
        return [
            Term(self.name + "'" * order, self.name, "curve", self._formula(order), scale=scale)
            for order, scale in enumerate(self.scales, start=1)
        ]

    def suits(self, readers: Mapping[str, Any]) -> bool:
        return getattr(readers.get(self.name), "kind", "") == "number"

    def encode(self, values: Values) -> np.ndarray:
        x = values[self.name]
        return spline_basis(np.where(np.isnan(x), self.median, x), self.knots) / self.scales

    def _formula(self, order: int) -> Formula:
        """See `spline_basis`. The safe form extends the line beyond the last knot, as that does."""
        knot, (*_, before, last) = self.knots[order - 1], self.knots
        own, second, third = (Formula("max", distance(self.name, t), 0) for t in (knot, before, last))
        weights = [Formula("digits", gap / (last - before), 14) for gap in (knot - last, before - knot)]
        cubes = (times(w, Formula("cube", x)) for w, x in zip(weights, (second, third), strict=True))
        plain = Formula("lines", Formula("cube", own), *cubes)
        own, second = (
            Formula("cube", Formula("interpolate", Formula("value", self.name), (t, last), (0, last - t)))
            for t in (knot, before)
        )
        safe = Formula(
            "sum", own, times(weights[0], second), times(3 * (last - knot) * (before - knot), third)
        )
        width = Formula("digits", (last - self.knots[0]) ** 2, 10)
        term = Formula("over", Formula("either", plain, safe), width)
        return Formula("named", f"spline{order}", self.name, term)


def place_knots(ordered: np.ndarray) -> tuple[float, ...]:
    """Four knots for sorted values, or none where they take too few distinct values to show a curve."""
    distinct = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
    if len(distinct) < FEWEST_VALUES:
        return ()
    knots = np.quantile(ordered, QUANTILES)
    if (np.diff(knots) <= 0).any():  # Many rows share one value, such as a detection limit.
        tied = knots[1:][np.diff(knots) <= 0]
        knots = np.quantile(ordered[~np.isin(ordered, tied)], QUANTILES)
    if (np.diff(knots) <= 0).any():
        knots = np.quantile(distinct, QUANTILES)
    return tuple(knots.tolist())


def spline_basis(x: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    """The terms that bend the line `x`: (n,) -> (n, k - 2). Their sum is linear beyond the outer knots.

    With knots t_1..t_k and c(u) = max(u, 0)³, term j is
    [c(x - t_j) - c(x - t_k-1) (t_k - t_j) / (t_k - t_k-1) + c(x - t_k) (t_k-1 - t_j) / (t_k - t_k-1)]
    divided by (t_k - t_1)².
    """
    t = np.asarray(knots)[:, None]
    width, last_gap = t[-1] - t[0], t[-1] - t[-2]
    # Past the last knot the cubes cancel, and would take the precision with them: extend the line.
    past = np.maximum(np.minimum(x, t[-1]) - t[:-1], 0) / width
    cubes = past * past * past
    inside = width * (cubes[:-1] - cubes[-1] * (t[-1] - t[:-2]) / last_gap)
    slope = 3 * ((t[-1] - t[:-2]) / width) * ((t[-2] - t[:-2]) / width)
    return (inside + slope * np.maximum(x - t[-1], 0)).T
