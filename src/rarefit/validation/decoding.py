"""From the learners' logits back to class probabilities and classes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rarefit.codes import distances
from rarefit.losses import log_softmax, sigmoid, softplus
from rarefit.notes import RarefitError

DECODERS = ("probability", "vote", "accuracy", "minkowski", "loss")
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Decoder:
    """Reads (rows, learners) logits. Without a `code` they are softmax logits, one for each class.

    probabilities = softmax(class_scores(code, logits) / temperature + offset).
    """

    code: NDArray | None
    precedence: NDArray  # (classes,): the last resort in a tie; the highest wins
    decode: str = "probability"
    p: float = 2
    temperature: float = 1.0
    offset: NDArray | float = 0.0
    accuracy: NDArray | None = None  # (learners,), held out; only the "accuracy" decoder needs it

    def __post_init__(self) -> None:
        check_decoder(self.decode, self.code)

    def log_probabilities(self, logits: NDArray) -> NDArray:
        return log_softmax(class_scores(self.code, logits) / self.temperature + self.offset)

    def probabilities(self, logits: NDArray) -> NDArray:
        return np.exp(self.log_probabilities(logits))

    def decide(self, logits: NDArray) -> NDArray:
        """Each row's class index. Ties go to the more probable class, never to the first."""
        tied = np.ones((len(logits), len(self.precedence)), dtype=bool)
        for merit in (self._merit(logits), self.log_probabilities(logits), self.precedence):
            contenders = np.where(tied, merit, -np.inf)
            tied &= contenders >= contenders.max(axis=1, keepdims=True) - 1e-12
        return tied.argmax(axis=1)

    def _merit(self, logits: NDArray) -> NDArray | float:
        if self.code is None or self.decode == "probability":
            return 0.0
        if self.decode == "loss":
            return -_mean_loss(self.code, logits)
        says = np.sign(np.round(logits, 12))  # An undecided learner abstains.
        if self.decode == "minkowski":
            return -distances(self.code, says, self.p)
        if self.decode == "vote":
            return says @ self.code.T / np.abs(self.code).sum(axis=1)
        own = (self.code > 0).argmax(axis=1)
        return np.where(says > 0, self.accuracy if self.accuracy is not None else 1.0, -1.0)[:, own]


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


def in_row_blocks(n_rows: int, width: int) -> list[slice]:
    """Slices of the rows, so short that `width` numbers for each row stay small."""
    step = max(1, _CELLS_AT_ONCE // max(width, 1))
    return [slice(start, start + step) for start in range(0, max(n_rows, 1), step)]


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
