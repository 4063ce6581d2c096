"""Code matrices, which split a multiclass task into binary ones.

A code is (classes, learners): +1 and -1 put a class on a learner's positive or negative side, and
with 0 it sits out.
"""

from itertools import count, product
from math import ceil, log2
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rarefit.notes import RarefitError

NAMES = ("ovr", "ovo", "ordinal", "exhaustive", "dense", "sparse")
MAX_EXHAUSTIVE_CLASSES = 13
_DRAWS_PER_COLUMN = 48


def make_code(name: str, n_classes: int, random_state: Any = 0) -> NDArray[np.int8]:
    """The code called `name`. Rows are distinct, and no column is constant, repeated or mirrored."""
    if name not in NAMES:
        raise RarefitError(f"There is no code called {name!r}. Choose from {', '.join(NAMES)}.")
    if n_classes < 2:
        raise RarefitError(f"A code needs at least 2 classes, not {n_classes}.")
    rank = np.arange(n_classes)
    if name == "ordinal" or n_classes == 2:
        code = np.where(rank[:, None] > rank[:-1], 1, -1)
    elif name == "ovr":
        code = np.where(rank[:, None] == rank, 1, -1)
    elif name == "ovo":
        first, second = np.triu_indices(n_classes, 1)
        code = (rank[:, None] == first).astype(np.int8) - (rank[:, None] == second)
    elif name == "exhaustive":
        code = _exhaustive(n_classes)
    else:
        code = _searched(n_classes, name == "sparse", np.random.default_rng(random_state))
    return code.astype(np.int8)


def check_code(matrix: ArrayLike, n_classes: int) -> NDArray[np.int8]:
    """A user's matrix as a code. It is refused only if it cannot work."""
    code = np.asarray(matrix)
    if code.ndim != 2 or len(code) != n_classes or not code.size:
        raise RarefitError(
            f"A code needs one row for each of the {n_classes} classes and a column for each learner, "
            f"but its shape is {code.shape}."
        )
    if not np.isin(code, (-1, 0, 1)).all():
        raise RarefitError("A code holds only -1, +1 and 0 (the learner does not use the class).")
    code = code.astype(np.int8)
    one_sided = np.flatnonzero((code.min(axis=0) != -1) | (code.max(axis=0) != 1))
    if one_sided.size:
        raise RarefitError(f"Column {one_sided[0] + 1} of the code needs both a +1 and a -1 class.")
    alike = np.argwhere(np.triu(_opposed(code) == 0, 1))
    if alike.size:
        first, second = alike[0] + 1
        raise RarefitError(
            f"The code cannot tell the classes in rows {first} and {second} apart: "
            "no column gives them opposite signs."
        )
    return code


def distances(code: ArrayLike, words: ArrayLike, p: float = 2) -> NDArray:
    """Minkowski distances of order `p`: (words, classes), or (classes,) for a single word.

    A class's zeros are left out, and its distance is scaled to the code's full length.
    """
    code, words = np.asarray(code, dtype=float), np.asarray(words, dtype=float)
    if not p > 0:
        raise RarefitError(f"The order p must be positive, not {p}.")
    if words.shape[-1:] != code.shape[1:]:
        raise RarefitError(f"Words of shape {words.shape} do not fit a code of shape {code.shape}.")
    gaps = (np.abs(words[..., row != 0] - row[row != 0]) for row in code)
    return np.stack([_power_mean(gap, p) for gap in gaps], axis=-1) * code.shape[1] ** (1 / p)


def _power_mean(gaps: NDArray, p: float) -> NDArray:
    widest = gaps.max(axis=-1, keepdims=True)  # Dividing by it keeps high powers finite.
    return widest[..., 0] * ((gaps / np.where(widest > 0, widest, 1)) ** p).mean(axis=-1) ** (1 / p)


def _opposed(code: NDArray) -> NDArray:
    """For each pair of classes, the number of columns that give them opposite signs."""
    counts = (code > 0).astype(np.float32) @ (code < 0).T.astype(np.float32)
    return counts + counts.T


def _exhaustive(n_classes: int) -> NDArray:
    if n_classes > MAX_EXHAUSTIVE_CLASSES:
        raise RarefitError(
            f"An exhaustive code for {n_classes} classes has too many learners (2^{n_classes - 1} - 1); "
            f"the limit is {MAX_EXHAUSTIVE_CLASSES} classes. Use 'dense' or 'sparse'."
        )
    return np.array([(1, *rest) for rest in product((-1, 1), repeat=n_classes - 1)][:-1]).T


def _searched(n_classes: int, sparse: bool, rng: np.random.Generator) -> NDArray:
    """Grow a random code by the column that best parts the closest rows, then revisit each column."""
    existing = (3**n_classes - 2 ** (n_classes + 1) + 1) // 2 if sparse else 2 ** (n_classes - 1) - 1
    length = min(ceil((15 if sparse else 10) * log2(n_classes)), existing)
    code = np.zeros((n_classes, length), dtype=np.float32)
    opposed = _opposed(code)
    for column in [*range(length)] * 2:
        opposed -= _opposed(code[:, [column]])
        code[:, column] = 0
        drawn = _unused_columns(code, sparse, rng)
        closeness = np.exp(opposed[~np.eye(n_classes, dtype=bool)].min() - opposed)
        gain = ((closeness @ (drawn > 0)) * (drawn < 0)).sum(axis=0)
        code[:, column] = drawn[:, gain.argmax()]
        opposed += _opposed(code[:, [column]])
    return code


def _unused_columns(code: NDArray, sparse: bool, rng: np.random.Generator) -> NDArray:
    """Random columns with both signs that are neither in `code` nor mirror a column of it."""
    shape = (len(code), _DRAWS_PER_COLUMN)
    for attempt in count():
        drawn = rng.choice([-1, 1], shape).astype(np.float32)
        if sparse:
            # Few classes run out of half-empty columns; after that the zeros fall freely.
            half = np.arange(len(code))[:, None] < (len(code) + rng.integers(2)) // 2
            drawn *= (
                rng.permuted(np.broadcast_to(half, shape), axis=0) if attempt < 8 else rng.random(shape) < 0.5
            )
        longer = np.maximum(np.abs(drawn).sum(axis=0)[:, None], np.abs(code).sum(axis=0))
        used = (np.abs(drawn.T @ code) == longer).any(axis=1)
        usable = (drawn.min(axis=0) < 0) & (drawn.max(axis=0) > 0) & ~used
        if usable.any():
            break
    return drawn[:, usable]
