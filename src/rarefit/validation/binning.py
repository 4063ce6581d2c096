"""From columns to the bins that an additive model is fitted on, and from its tables back to blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit.features import AnyBlock, Category, Features, Number
from rarefit.features.curves import Axis, Curve, Pair
from rarefit.solver.additive import MOST_BINS, Additive, Bins
from rarefit.validation.shapes import Shapes


class Binned(dict[int, tuple[Bins, NDArray, NDArray]]):
    """By a column's position: its bins, each row's bin, and a category's levels in the order of its bins."""

    def __init__(self, features: Features, shapes: Shapes) -> None:
        self.features, self.shapes = features, shapes
        self.columns = [block for block in features.blocks if isinstance(block, Number | Category)]

    def __missing__(self, j: int) -> tuple[Bins, NDArray, NDArray]:
        column, values = self.columns[j], self.features.values[self.columns[j].name]
        if isinstance(column, Category):
            sizes = np.bincount(values, minlength=len(column.levels))
            order = np.argsort(-sizes, kind="stable")
            return self.setdefault(
                j, (Bins(sizes[order] / len(values)), order.argsort().astype(np.uint16)[values], order)
            )
        filled = values if column.marks_missing else np.where(np.isnan(values), column.median, values)
        knots = _knots(filled, column.median)
        # Missing values sort last, and so fall beyond the edge at infinity.
        bins = np.searchsorted(np.append((knots[1:] + knots[:-1]) / 2, np.inf), filled).astype(np.uint16)
        share = np.bincount(bins, minlength=len(knots) + column.marks_missing) / len(bins)
        bends = len(knots) > 2 and self.shapes.may_bend(column.name)
        return self.setdefault(j, (Bins(share, knots, column.median, bends), bins, np.empty(0)))

    def bins(self, columns: Sequence[int], rows: NDArray) -> NDArray:
        return np.stack([self[j][1].take(rows) for j in columns])


def _knots(values: NDArray, median: float) -> NDArray:
    """Every distinct value, or else round numbers near quantiles that are denser in the tails."""
    ordered, most = np.sort(values), MOST_BINS - 1
    ordered = ordered[: np.searchsorted(ordered, np.nan)] if not np.isnan(ordered[0]) else np.array([median])
    knots = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
    if len(knots) <= most:
        return knots
    # Where many rows share a value, more quantiles are needed to find enough distinct ones.
    for count in (most * 1.3 ** np.arange(24)).astype(int):
        levels = np.sin(np.pi / 2 * (np.arange(count) + 0.5) / count) ** 2
        if len(found := np.unique(ordered[(levels * len(ordered)).astype(int)])) > most:
            break
        knots = found
    if len(knots) < 2:
        return ordered[[0, -1]]
    gaps = np.diff(knots)
    digits = -np.floor(np.log10(np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]) / 4)).astype(int)
    return np.unique(
        [round(knot, places) for knot, places in zip(knots.tolist(), digits.tolist(), strict=True)]
    )


def as_blocks(
    model: Additive, binned: Binned, columns: Sequence[int], rows: NDArray
) -> tuple[dict[AnyBlock, NDArray], NDArray]:
    """Each block's (outputs, terms) coefficients, and the intercepts. The model learned from `rows`."""
    tables = np.split(model.curves.astype(float), model.starts[1:-1])
    pairs: dict[AnyBlock, NDArray] = {}
    for pair, table in zip(model.pairs, model.tables(), strict=True):
        own = [(columns[at], model.axes[at]) for at in pair]
        hats = [_hats(binned[j][0].places(axis), len(axis)) for j, axis in own]
        first, second = binned.bins([j for j, _ in own], rows).astype(np.intp)
        counts = np.bincount(first * len(hats[1]) + second, minlength=len(hats[0]) * len(hats[1]))
        at_knots = table[np.ix_(own[0][1], own[1][1])].astype(float)
        surface, singles = _purified(at_knots, hats, counts.reshape(len(hats[0]), -1))
        for at, single in zip(pair, singles, strict=True):
            tables[at] += single
        if min(surface.shape[:2]) > 1:
            axes = _axis(binned, *own[0]), _axis(binned, *own[1])
            pairs[Pair(name=f"{axes[0].column}:{axes[1].column}", axes=axes)] = surface.reshape(
                -1, surface.shape[2]
            ).T
    coef: dict[AnyBlock, NDArray] = {}
    intercept = model.intercept.astype(float)
    for j, table, curvature in zip(
        columns, tables, np.split(model.curvature, model.starts[1:-1]), strict=True
    ):
        column, (bins, _, order) = binned.columns[j], binned[j]
        if isinstance(column, Category):
            effect = dict(zip((column.levels[level] for level in order), table, strict=True))
            constant: Any = next(
                (effect[level] for level in column.levels if level not in column.indicated), 0
            )
            coef[column] = np.array([effect[level] - constant for level in column.indicated]).T
        else:
            blocks, constant = _line_or_curve(column, bins, table, curvature, binned.shapes.forced)
            coef |= blocks
        intercept = intercept + constant
    return coef | pairs, intercept


def _line_or_curve(
    column: Number, bins: Bins, table: NDArray, curvature: NDArray, forced: bool
) -> tuple[dict[AnyBlock, NDArray], NDArray]:
    """A number's blocks, and what they leave to the intercepts. A curve is 0 at the median."""
    assert bins.knots is not None
    known, weight = table[: len(bins.knots)], (curvature + curvature.sum() * bins.share)[: len(bins.knots)]
    curve: dict[AnyBlock, NDArray] = {}
    terms = np.column_stack([np.ones(len(known)), (bins.knots - column.centre) / column.scale])
    constant, slope = np.linalg.lstsq(terms * np.sqrt(weight)[:, None], known * np.sqrt(weight)[:, None])[0]
    # A bend that moves the log likelihood by less than about 0.1 is left out.
    matters = weight @ ((known - terms @ [constant, slope]) ** 2).mean(axis=1) > 0.25
    if bins.bends and (matters or forced):
        place = np.interp([column.median], bins.knots, np.arange(len(known)))
        constant, slope = _hats(place, len(known))[0] @ known, np.zeros_like(slope)
        axis = Axis(column=column.name, knots=bins.knots.tolist(), missing=place[0])
        curve[Curve(name=column.name, axes=(axis,))] = (known - constant).T
    at_median = constant + slope * (column.median - column.centre) / column.scale
    return {column: np.column_stack([slope, table[-1] - at_median])[:, : column.width], **curve}, constant


def _hats(places: NDArray, n_knots: int) -> NDArray:
    """(places, knots): the weights of linear interpolation."""
    return np.maximum(1 - abs(places[:, None] - np.arange(n_knots)), 0)


def _purified(surface: NDArray, hats: list[NDArray], counts: NDArray) -> tuple[NDArray, list[NDArray]]:
    """A (places, places, outputs) surface without what either column explains alone, and those two parts.

    They are its least-squares fit over the rows, which `counts` holds for each two bins.
    """
    first, second = hats
    weighted = counts[..., None] * np.einsum("ap,pqo,bq->abo", first, surface, second, optimize=True)
    across = first.T @ counts @ second
    own = [
        (hat.T * counts.sum(axis=1 - side)) @ hat + 1e-3 * np.eye(hat.shape[1])
        for side, hat in enumerate(hats)
    ]
    moments = np.vstack([first.T @ weighted.sum(axis=1), second.T @ weighted.sum(axis=0)])
    down, along = np.split(
        np.linalg.solve(np.block([[own[0], across], [across.T, own[1]]]), moments), [len(surface)]
    )
    return surface - down[:, None] - along, [first @ down, second @ along]


def _axis(binned: Binned, j: int, axis: NDArray) -> Axis:
    column, (bins, _, order) = binned.columns[j], binned[j]
    if isinstance(column, Category):
        places = bins.places(axis)[order.argsort()].tolist()
        return Axis(column=column.name, levels=tuple(zip(column.levels, places, strict=True)))
    assert bins.knots is not None
    knots = bins.knots[axis[: len(axis) - bins.has_gaps]]
    missing = len(knots) if bins.has_gaps else np.interp(column.median, knots, np.arange(len(knots)))
    return Axis(column=column.name, knots=knots.tolist(), missing=missing)
