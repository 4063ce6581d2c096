"""Risk along a column that bends, and along a pair of columns, with every other column at its average."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rarefit.features import Category, Features, Number
from rarefit.losses import sigmoid
from rarefit.metrics.intervals import Z
from rarefit.model import Model
from rarefit.solver.backend import dense

POINTS, BINS = 61, 30
CURVE_COLUMNS = ["label", "column", "value", "risk", "low", "high"]
SPREAD_COLUMNS = ["column", "start", "end", "rows"]
PAIR_COLUMNS = ["label", "pair", "column", "value", "level", "other", "other_value", "risk"]
_LINE_QUANTILES = (0.05, 0.35, 0.65, 0.95)
_MOST_LEVELS_ALONG, _MOST_LINES = 8, 4

Errors = Mapping[int, Callable[[np.ndarray], np.ndarray]]
"""By label: the standard errors of logits, from rows that hold a 1 and then the encoded terms."""


class Profiles:
    """A model's terms at chosen values of a column or two. `features` holds its training rows."""

    def __init__(self, model: Model, features: Features, average: np.ndarray) -> None:
        self._model, self._values, self._average = model, features.values, average
        self._baseline = model.coef @ average + model.intercept
        self._readers = {block.name: block for block in model.blocks if isinstance(block, Number | Category)}
        self._spans: dict[frozenset[str], list] = {}
        for block, span in model.layout.spans:
            self._spans.setdefault(frozenset(block.columns), []).append((block, span))
        self.bent = model.layout.used(model.coef, "splines", "curves")

    def terms(self, **values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the terms that these columns alone decide, and those terms."""
        keys = dict.fromkeys([*(frozenset([name]) for name in values), frozenset(values)])
        spans = sorted(
            (own for key in keys for own in self._spans.get(key, ())), key=lambda own: own[1].start
        )
        parts = Features(tuple(block for block, _ in spans), values).parts
        return np.r_[*(span for _, span in spans)], np.hstack([dense(part) for part in parts])

    def known(self, column: str) -> np.ndarray:
        return np.sort(self._values[column][~np.isnan(self._values[column])])

    def curves(self, errors: Errors) -> tuple[pd.DataFrame, pd.DataFrame]:
        """`Explanation.curves` and `Explanation.spread`. A label in `errors` gets a pointwise 95% band."""
        curves: list[list[np.ndarray]] = []
        spread: list[tuple] = []
        for column, models in self.bent.items():
            ordered = self.known(column)
            counts, edges = _histogram(ordered)
            spread += [(column, *bin_) for bin_ in zip(edges[:-1], edges[1:], counts, strict=True)]
            grid = np.linspace(max(edges[0], ordered[0]), min(edges[-1], ordered[-1]), POINTS)
            own, terms = self.terms(**{column: grid})
            logits, risk = self._predict(own, terms)
            shown, band = self._shown(models), np.full((2, *risk.shape), np.nan)
            for k in errors.keys() & set(shown):
                X = np.tile(np.r_[1, self._average], (POINTS, 1))
                X[:, 1 + own] = terms
                band[:, :, k] = sigmoid(logits[:, k] + np.outer([-Z, Z], errors[k](X)))
            curves.append(self._long(shown, [column, grid], [risk, *band]))
        return _stacked(curves, CURVE_COLUMNS), pd.DataFrame(spread, columns=SPREAD_COLUMNS)

    def pairs(self) -> pd.DataFrame:
        """`Explanation.pairs`. The column with more values runs along, and the other gives the lines."""
        model, tables = self._model, []
        columns = {block.name: block.columns for block in model.blocks}
        for pair, models in model.layout.used(model.coef, "products", "pairs").items():
            column, other = sorted(columns[pair], key=lambda name: -len(self._along(name)[0]))
            (along, levels), (across, lines) = self._along(column), self._lines(other)
            values = {column: np.tile(along, len(across)), other: across.repeat(len(along))}
            risk, shown = self._predict(*self.terms(**values))[1], self._shown(models)
            place = np.arange(len(along)) if levels[0] else along
            cells = [pair, column, place, levels, other, np.repeat(lines, len(along))]
            tables.append(self._long(shown, cells, [risk]))
        return _stacked(tables, PAIR_COLUMNS)

    def _long(self, shown: list[int], cells: list[Any], lines: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The columns of a table with a row for each label shown and point. `lines` are (points, labels)."""
        labels = np.array(self._model.names, object)[shown].repeat(len(lines[0]))
        shared = (np.resize(cell, len(labels)) for cell in cells)
        return [labels, *shared, *(line[:, shown].T.ravel() for line in lines)]

    def _along(self, column: str) -> tuple[np.ndarray, list[str]]:
        """The values to draw a column at, and their names if it is a category."""
        if isinstance(reader := self._readers[column], Category):
            sizes = np.bincount(self._values[column], minlength=len(reader.levels))
            common = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_LEVELS_ALONG])
            return common, [reader.levels[level] for level in common]
        ordered = self.known(column)
        if len(distinct := np.unique(ordered)) <= _MOST_LINES:
            return distinct, [""]
        return np.linspace(*_range(ordered), POINTS), [""]

    def _lines(self, column: str) -> tuple[np.ndarray, list[str]]:
        values, names = self._along(column)
        if names[0]:
            common = np.sort(
                np.argsort(-np.bincount(self._values[column])[values], kind="stable")[:_MOST_LINES]
            )
            return values[common], [names[k] for k in common]
        if len(values) > _MOST_LINES:
            typical = np.unique(np.quantile(self.known(column), _LINE_QUANTILES, method="nearest"))
            values = typical if len(typical) > 1 else values[[0, -1]]
        return values, [short_number(value, np.ptp(values)) for value in values]

    def _predict(self, own: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outcome = self._model.outcome
        logits = self._baseline + (terms - self._average[own]) @ self._model.coef[:, own].T
        return logits, outcome.risks(outcome.scores(logits))

    def _shown(self, models: np.ndarray) -> list[int]:
        """The labels whose own model has a block. Every class's risk depends on every learner."""
        every = self._model.task == "multiclass"
        return list(range(len(self._model.outcome.names))) if every else np.flatnonzero(models).tolist()


def quartiles(ordered: np.ndarray) -> np.ndarray:
    """The 25th and 75th percentiles. Where most rows share one value, a wider two."""
    ends = (np.quantile(ordered, [tail, 1 - tail]) for tail in (0.25, 0.05, 0))
    return next(both for both in ends if both[0] < both[1])


def short_number(value: float, step: float) -> str:
    """With digits enough to show a hundredth of `step`."""
    return f"{round(value, 2 - int(np.floor(np.log10(step or 1)))) + 0.0:.12g}"


def _range(ordered: np.ndarray) -> tuple[float, float]:
    """The 1st to the 99th percentile, so that no outlier sets the scale."""
    low, high = ordered[[len(ordered) // 100, -1 - len(ordered) // 100]]
    return (low, high) if low < high else (ordered[0], ordered[-1])


def _histogram(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bins are a whole number of the values' own steps wide, or rounded values would fill them unevenly."""
    (low, high), gaps = _range(ordered), np.diff(ordered)
    step = min(np.median(gaps[gaps > 0]), (high - low) / 5)
    width = step * np.ceil((high - low) / BINS / step)
    edges = np.arange(low - step / 2, high + width, width)
    return np.diff(np.searchsorted(ordered, edges)), edges


def _stacked(parts: list[list[np.ndarray]], names: list[str]) -> pd.DataFrame:
    columns = map(np.concatenate, zip(*parts, strict=True))
    return pd.DataFrame(dict(zip(names, columns, strict=False)), columns=names)
