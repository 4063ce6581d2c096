"""How much each column moves the logit: in one row (its contribution), and over all rows (its importance)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import issparse

from rarefit.features import Layout
from rarefit.model import Model
from rarefit.solver.backend import dense


def moments(parts: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of each column of matrices that stand side by side."""
    mean = np.concatenate([part.mean(axis=0, dtype=float) for part in parts])
    square = np.concatenate([_sum_of_squares(part) / part.shape[0] for part in parts])
    return mean, np.sqrt(np.maximum(square - mean**2, 0))


def importance_table(
    layout: Layout, parts: Sequence[Any], names: Sequence[str], coef: np.ndarray, deviation: np.ndarray
) -> pd.DataFrame:
    """`Explanation.importance`, for the models in the rows of `coef`."""
    first = [positions[0] for positions in layout.columns.values()]
    importance = np.abs(coef[:, first]) * deviation[first]  # Right as it is for a column of one term.
    parts = [by_column(part) for part in parts]
    for index, positions in enumerate(layout.columns.values()):
        used = [position for position in positions if coef[:, position].any()]
        if used and used != positions[:1]:
            importance[:, index] = _deviation_of_sums(gather(parts, used), coef[:, used])
    order = np.argsort(-importance, axis=1, kind="stable")
    ranked = np.take_along_axis(importance, order, axis=1)
    total = ranked.sum(axis=1, keepdims=True)
    return pd.DataFrame(
        {
            "label": pd.array(names, dtype=str).repeat(len(first)),
            "column": pd.array(list(layout.columns), dtype=str).take(order.ravel()),
            "importance": ranked.ravel(),
            "share": (ranked / np.where(total > 0, total, np.nan)).ravel(),
        }
    )


def contributions(layout: Layout, parts: Sequence[Any], coef: np.ndarray, average: np.ndarray) -> np.ndarray:
    """(columns, rows, models): how far each column takes each row's logit from that of the `average` row."""
    parts = [by_column(part) for part in parts]
    result = np.empty((len(layout.columns), parts[0].shape[0], len(coef)))
    for own, positions in zip(result, layout.columns.values(), strict=True):
        weights = coef[:, positions].T
        np.subtract(gather(parts, positions) @ weights, average[positions] @ weights, out=own)
    return result


def _sum_of_squares(X: Any) -> np.ndarray:
    return (X * X).sum(axis=0) if issparse(X) else np.einsum("ij,ij->j", X, X, dtype=float)


def _deviation_of_sums(X: Any, coef: np.ndarray) -> np.ndarray:
    """The standard deviation of each column of X @ coef.T, through whichever matrix is smaller."""
    if len(coef) <= X.shape[1] and not issparse(X):
        return (coef @ X.T).std(axis=1)
    square = ((coef @ (X.T @ X)) * coef).sum(axis=1) / X.shape[0]
    return np.sqrt(np.maximum(square - (coef @ dense(X.mean(axis=0))) ** 2, 0))


def gather(parts: Sequence[Any], positions: Sequence[int]) -> Any:
    """Some columns of matrices that stand side by side. It is sparse only if all come from a sparse one."""
    wanted, pieces = np.array(positions), []
    for part in parts:
        inside = wanted[(wanted >= 0) & (wanted < part.shape[1])]
        if len(inside):
            adjacent = inside[-1] - inside[0] == len(inside) - 1
            pieces.append(part[:, inside[0] : inside[-1] + 1] if adjacent else part[:, inside])
        wanted = wanted - part.shape[1]
    if len(pieces) == 1:
        return pieces[0]
    return (
        sparse.hstack(pieces, "csc")
        if all(map(issparse, pieces))
        else np.hstack([dense(piece) for piece in pieces])
    )


def by_column(part: Any) -> Any:
    """The matrix in a form whose columns are quick to take."""
    return part.tocsc() if issparse(part) else part


def explained_logits(model: Model, chosen: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For some labels or classes, the coefficients and the average training row's logits; and that row."""
    average = np.zeros(model.layout.width) if model.average is None else model.average
    coef, intercept = (
        model.outcome.explained(values)[list(chosen)] for values in (model.coef, model.intercept)
    )
    return coef, intercept + coef @ average, average
