"""Restricted cubic splines, in the basis of Harrell's Regression Modeling Strategies."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from rarefit.features.blocks import Block, Scale, Term, Values, distance, literal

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
            Term(
                self.name + "'" * order,
                self.name,
                "curve",
                f"spline{order}({literal(self.name)})",
                scale=scale,
            )
            for order, scale in enumerate(self.scales, start=1)
        ]

    def suits(self, readers: Mapping[str, Any]) -> bool:
        return getattr(readers.get(self.name), "kind", "") == "number"

    def encode(self, values: Values) -> np.ndarray:
        x = values[self.name]
        return spline_basis(np.where(np.isnan(x), self.median, x), self.knots) / self.scales

    def definitions(self) -> list[str]:
        *inner, before, last = self.knots
        cubes = {knot: f"max({distance(self.name, knot)}, 0)^3" for knot in self.knots}
        return [
            f"{term.formula} = ({cubes[knot]}\n"
            f"  - {(last - knot) / (last - before):.14g} * {cubes[before]}\n"
            f"  + {(before - knot) / (last - before):.14g} * {cubes[last]}) / {(last - inner[0]) ** 2:.10g}"
            for term, knot in zip(self.terms, inner, strict=True)
        ]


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
