"""Separation: columns that predict the outcome perfectly, in every row (complete) or in some (quasi)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from rarefit.features import EMBEDDING, Layout
from rarefit.notes import Note
from rarefit.solver.backend import dense
from rarefit.text import counted, quoted

SCREENED_ROWS = 500  # Of each outcome. Overlap among these clears most columns without a full pass.
CONSEQUENCES = {
    "none": "No finite estimate exists for the terms involved, so effects.csv leaves them empty, and "
    "risks come from a fit with a weak ridge penalty. --penalty firth gives finite estimates with intervals.",
    "firth": "Firth's penalty keeps the estimates finite. Read their profile-likelihood intervals, which are "
    "lopsided, rather than the standard errors.",
}
UNDER_A_PENALTY = (
    "The penalty keeps the effect finite, and decides its size. Check that the value is known before the "
    "outcome; --penalty firth gives estimates with intervals."
)


@dataclass(frozen=True)
class Separation:
    """The terms at `positions` separate `label`, or a softmax's classes. `rows` is None if in all rows."""

    label: str | None
    positions: Sequence[int]
    rows: int | None = None

    def note(self, layout: Layout, penalty: str) -> Note:
        owner = {position: column for column, own in layout.columns.items() for position in own}
        columns = list(dict.fromkeys(owner[position] for position in self.positions))
        one_each = len(columns) == len(self.positions) and EMBEDDING not in columns
        names = quoted([layout.terms[position].name for position in self.positions] if one_each else columns)
        what = (
            "some class is ruled out by" if self.label is None else f"{self.label!r} follows perfectly from"
        )
        kind, rows = ("Quasi-complete", counted(self.rows, "row")) if self.rows else ("Complete", "every row")
        message = f"{kind} separation: {what} {names} in {rows}. {CONSEQUENCES.get(penalty, UNDER_A_PENALTY)}"
        serious = not self.rows or penalty in CONSEQUENCES
        return Note("warning" if serious else "note", "separation", ", ".join(columns[:6]), message)


def screen(label: str, X: Any, y: np.ndarray, coef: np.ndarray, n_labels: int) -> Separation | None:
    """The separation that shows without another fit, and that chance does not explain.

    `y` is 1, 0 or NaN. With rare labels, many a rare level has no positive by chance, and
    with more terms than positives some combination always separates: neither is news under a penalty.
    """
    positive, negative = np.flatnonzero(y == 1), np.flatnonzero(y == 0)
    if not (len(positive) and len(negative)):
        return None
    counts = np.array([len(positive), len(negative)])
    positions, decided = _single_terms(X, positive, negative)
    telling = np.log(counts / counts.sum()) @ decided < np.log(0.01 / (X.shape[1] * n_labels))
    complete = telling & (decided.sum(axis=0) == counts.sum())
    if complete.any():
        return Separation(label, positions[complete].tolist())
    if counts.min() > X.shape[1] and (together := _fewest_terms(X, coef, positive, negative)):
        return Separation(label, together)
    if not telling.any():
        return None
    sides = [dense(X[:, positions[telling]][rows]) for rows in (positive, negative)]
    shared, _ = _overlap(*sides)
    n_rows = sum(int((side != shared).any(axis=1).sum()) for side in sides)
    return Separation(label, positions[telling].tolist(), n_rows)


def complete_separators(X: Any, y: np.ndarray, coef: np.ndarray) -> list[int]:
    """The terms to name, where the coefficients `coef` are known to separate every row."""
    positive, negative = np.flatnonzero(y == 1), np.flatnonzero(y == 0)
    positions, decided = _single_terms(X, positive, negative)
    return positions[decided.sum(axis=0) == len(y)].tolist() or _fewest_terms(X, coef, positive, negative)


def _single_terms(X: Any, positive: np.ndarray, negative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The terms whose outcomes overlap in one value at most, and the (2, terms) rows off that value."""
    some = [rows[:: 1 + len(rows) // SCREENED_ROWS] for rows in (positive, negative)]
    suspects = np.flatnonzero(np.subtract(*_overlap(X[some[0]], X[some[1]])) >= 0)
    values = X[:, suspects]
    sides = values[positive], values[negative]
    start, end = _overlap(*sides)
    decided = [side.shape[0] - _count_equal(side, start) * (start == end) for side in sides]
    return suspects[start >= end], np.array(decided)[:, start >= end]


def _overlap(first: Any, second: Any) -> tuple[np.ndarray, np.ndarray]:
    """Where the range that both sides share starts and ends, in each column. A gap ends before it starts."""
    start = np.maximum(dense(first.min(axis=0)), dense(second.min(axis=0)))
    return start, np.minimum(dense(first.max(axis=0)), dense(second.max(axis=0)))


def _count_equal(X: Any, value: np.ndarray) -> np.ndarray:
    if not issparse(X):
        return (value == X).sum(axis=0)
    stored = np.bincount(X.indices, minlength=len(value))
    equal = np.bincount(X.indices, X.data == value[X.indices], len(value))
    return equal + (value == 0) * (X.shape[0] - stored)


def _fewest_terms(X: Any, coef: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> list[int]:
    """The largest terms of a logit, as many as it takes to separate; none if the whole logit does not."""

    def separates(logits: np.ndarray) -> bool:
        return logits[positive].min() > logits[negative].max()

    order = np.argsort(-np.abs(coef))
    if separates(X @ coef):
        logits = np.zeros(X.shape[0])
        for count, position in enumerate(order, start=1):
            logits += coef[position] * dense(X[:, [position]])[:, 0]
            if separates(logits):
                return order[:count].tolist()
    return []
