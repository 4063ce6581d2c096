"""The sigmoid and the class-weighted log loss, for one label or many. NaN marks an unknown label."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rarefit.notes import RarefitError


def sigmoid(z: ArrayLike) -> Any:
    """1 / (1 + exp(-z)), with full relative accuracy in the lower tail."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(np.asarray(z) * -1.0))


def softplus(z: ArrayLike) -> Any:
    """ln(1 + exp(z)): the loss of a negative at logit z, and of a positive at -z."""
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


def log_softmax(scores: NDArray) -> NDArray:
    """Log probabilities from (rows, classes) scores."""
    shifted = scores - scores.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def class_weights(y: ArrayLike) -> tuple[Any, Any]:
    """(w_pos, w_neg): the shares of negatives and of positives among each label's known values.

    `y` is (rows,) or (rows, labels). A label with no known value gets zeros.
    """
    labels = as_labels(y)
    positives, negatives = (labels == 1).sum(axis=0), (labels == 0).sum(axis=0)
    known = np.maximum(positives + negatives, 1)
    return negatives / known, positives / known


def weighted_log_loss(
    y: ArrayLike,
    p: ArrayLike,
    w_pos: ArrayLike | None = None,
    w_neg: ArrayLike | None = None,
    reduction: Literal["sum", "mean", "none"] = "sum",
    from_logits: bool = False,
) -> Any:
    """-Σ [w_pos·y·ln p + w_neg·(1-y)·ln(1-p)] over the known cells of `y`.

    A weight is a number or one for each label; None takes it from `class_weights(y)`, and 1 and 1
    give the plain loss. "mean" divides by the number of known cells, and "none" returns every
    cell's loss. `p` holds probabilities, or logits with `from_logits`.
    """
    if reduction not in ("sum", "mean", "none"):
        raise RarefitError(f"reduction must be 'sum', 'mean' or 'none', not {reduction!r}.")
    labels, scores = as_labels(y), np.asarray(p, dtype=float)
    if scores.ndim and scores.shape != labels.shape:
        raise RarefitError(f"y has shape {labels.shape} but p has shape {scores.shape}; they must match.")
    known, positive = ~np.isnan(labels), labels == 1
    scores = np.where(known, scores, 0.5)
    default_pos, default_neg = class_weights(labels)
    weight = known * np.where(
        positive, default_pos if w_pos is None else w_pos, default_neg if w_neg is None else w_neg
    )
    surprise = softplus(np.where(positive, -scores, scores)) if from_logits else _surprise(positive, scores)
    cells = weight * np.where(weight == 0, 0, surprise)
    if reduction == "none":
        return cells
    return float(cells.sum() / (max(known.sum(), 1) if reduction == "mean" else 1))


def _surprise(positive: NDArray, p: NDArray) -> NDArray:
    if not ((p >= 0) & (p <= 1)).all():
        raise RarefitError("p must hold probabilities from 0 to 1. For logits, pass from_logits=True.")
    # A probability rounded to exactly 0 or 1 costs a large loss, not an infinite one.
    floor = np.finfo(float).eps
    with np.errstate(divide="ignore"):
        surprise = -np.where(positive, np.log(p), np.log1p(-p))
    return np.where(np.isinf(surprise), -np.log(floor), surprise)


def as_labels(y: Any) -> NDArray:
    """`y` as floats, which must be 0, 1 or NaN. A table's own missing values become NaN."""
    labels = np.asarray(y.astype(float) if hasattr(y, "astype") and hasattr(y, "isna") else y, dtype=float)
    if labels.ndim not in (1, 2):
        raise RarefitError(f"y must be (rows,) or (rows, labels), not of shape {labels.shape}.")
    odd = labels[(labels != 0) & (labels != 1) & ~np.isnan(labels)]
    if odd.size:
        raise RarefitError(f"Labels must be 0, 1 or NaN (unknown), but y holds {odd[0]:g}.")
    return labels
