"""From the logits of a code's learners back to a score for each class."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rarefit.codes import distances
from rarefit.losses import sigmoid, softplus
from rarefit.notes import RarefitError

DECODERS = ("probability", "vote", "accuracy", "minkowski", "loss")


def check_decoder(decode: str, code: NDArray | None) -> None:
    """Refuse a decoder that does not exist, or that cannot read `code`."""
    if decode not in DECODERS:
        raise RarefitError(f"There is no decoder called {decode!r}. Choose from {', '.join(DECODERS)}.")
    if decode == "accuracy" and (code is None or not (_is_one_vs_rest(code) or code.shape == (2, 1))):
        raise RarefitError("The 'accuracy' decoder compares one-vs-rest learners; use it with 'ovr'.")


def class_precedence(classes: NDArray, n_classes: int) -> NDArray:
    """Larger classes first, then those met first in the rows, so that names play no part."""
    first_row = np.full(n_classes, len(classes))
    np.minimum.at(first_row, classes, np.arange(len(classes)))
    return np.lexsort((-first_row, np.bincount(classes, minlength=n_classes))).argsort()


def scoring_rule(code: NDArray | None) -> Literal["softmax", "pairs", "one-vs-rest", "cumulative", "loss"]:
    """How logits become scores. It follows from the matrix, so a user's copy of a code acts alike."""
    if code is None:
        return "softmax"
    if (np.abs(code).sum(axis=0) == 2).all():
        return "pairs"
    if _is_one_vs_rest(code):
        return "one-vs-rest"
    steps = np.where((code > 0).sum(axis=1)[:, None] > np.arange(len(code) - 1), 1, -1)
    return "cumulative" if np.array_equal(code, steps) else "loss"


def class_scores(code: NDArray | None, logits: NDArray) -> NDArray:
    """(rows, classes) log probabilities before calibration, up to a constant for each row."""
    logits = np.asarray(logits, dtype=float)
    if code is None:
        return logits
    match scoring_rule(code):
        case "pairs":
            return _coupled(code, logits)
        case "one-vs-rest":
            return -softplus(-logits)[:, (code > 0).argmax(axis=1)]
        case "cumulative":
            return _cumulative(logits)[:, (code > 0).sum(axis=1)]
    return -_mean_loss(code, logits) * np.log2(len(code))


def class_merits(decode: str, code: NDArray, logits: NDArray, p: float, accuracy: NDArray | None) -> NDArray:
    """(rows, classes) values, of which a decoder other than "probability" takes the highest."""
    if decode == "loss":
        return -_mean_loss(code, logits)
    says = np.sign(np.round(logits, 12))  # An undecided learner abstains.
    if decode == "minkowski":
        return -distances(code, says, p)
    if decode == "vote":
        return says @ code.T / np.abs(code).sum(axis=1)
    return np.where(says > 0, 1.0 if accuracy is None else accuracy, -1.0)[:, (code > 0).argmax(axis=1)]


def _is_one_vs_rest(code: NDArray) -> bool:
    positive = code > 0
    return bool(code.all() and (positive.sum(axis=0) == 1).all() and (positive.sum(axis=1) == 1).all())


def _mean_loss(code: NDArray, logits: NDArray) -> NDArray:
    """The learners' mean log loss if each class were the true one."""
    return (softplus(logits) @ np.abs(code.T) - logits @ (code.T > 0)) / np.abs(code).sum(axis=1)


def _coupled(code: NDArray, logits: NDArray) -> NDArray:
    """Pairwise coupling: 1 / p_i = 1 + Σ_j odds of j against i, exact when the pairs agree."""
    odds = np.exp(np.clip(logits.T, -500, 500), order="C")
    against = [(1 / odds[word > 0]).sum(axis=0) + odds[word < 0].sum(axis=0) for word in code]
    return -np.log1p(against).T


def _cumulative(logits: NDArray) -> NDArray:
    """Ordinal learners give P(class > k); sorted, so that they cannot cross, their steps are the classes."""
    above = sigmoid(-np.sort(-logits, axis=1))
    return np.log(np.maximum(-np.diff(above, axis=1, prepend=1, append=0), 1e-6))
