"""Folds that keep patients whole and spread every label's positives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit.notes import RarefitError


def assign_folds(y: NDArray, groups: NDArray | None, n_folds: int, seed: Any = 0) -> NDArray:
    """Each row's fold, from 0. No fold is empty.

    `y` is a (rows, labels) matrix of 0, 1 and NaN, or each row's class index; `groups` holds integer
    codes. Patients are dealt greedily, those with the rarest outcomes first, to the fold that holds
    the least of what they bring. Patients who bring the same are dealt together, in random order.
    """
    patient = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    n_patients = int(patient.max(initial=-1)) + 1
    if n_patients < n_folds:
        unit = "rows" if groups is None else "patients"
        raise RarefitError(f"{n_folds} folds need at least {n_folds} {unit}, but there are {n_patients}.")
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(n_patients)
    _, kind, copies = np.unique(
        np.bincount(patient, _fingerprints(y))[shuffled], return_inverse=True, return_counts=True
    )
    places = np.argsort(kind.astype(np.min_scalar_type(len(copies))), kind="stable")
    starts = np.cumsum(copies) - copies
    shares = _shares(y, patient, shuffled[places[starts]], copies)

    fold = np.empty(n_patients, dtype=np.intp)
    held = np.zeros((n_folds, shares.shape[1]))
    for k in np.lexsort((places[starts], -shares.max(axis=1))):
        dealt = _deal(held @ shares[k] / (shares[k] @ shares[k]), copies[k])
        fold[shuffled[places[starts[k] : starts[k] + copies[k]]]] = np.repeat(np.arange(n_folds), dealt)
        held += dealt[:, None] * shares[k]
    return rng.permutation(n_folds)[fold][patient]


def _fingerprints(y: NDArray) -> NDArray:
    """A random whole number for each row, whose sum over a patient tells their counts from others'."""
    rng = np.random.default_rng(0)
    if y.ndim == 1:
        return rng.integers(1, 2**36, y.max() + 1).astype(float)[y]
    marks = rng.integers(1, 2**32, (y.shape[1], 2)).astype(float)
    rows = (np.where(label == 1, yes, no * (label == 0)) for label, (yes, no) in zip(y.T, marks, strict=True))
    return sum(rows, start=np.ones(len(y)))


def _shares(y: NDArray, patient: NDArray, examples: NDArray, copies: NDArray) -> NDArray:
    """For one patient of each kind, their share of all rows and of each outcome."""
    kind_of = np.full(len(patient), -1)
    kind_of[examples] = np.arange(len(examples))
    rows = np.flatnonzero(kind_of[patient] >= 0)
    outcomes = [y[rows, None] == np.arange(y.max() + 1)] if y.ndim == 1 else [y[rows] == 1, y[rows] == 0]
    brought = np.column_stack([np.ones(len(rows)), *outcomes])
    counts = np.zeros((len(examples), brought.shape[1]))
    np.add.at(counts, kind_of[patient[rows]], brought)
    return counts / np.maximum(copies @ counts, 1)


def _deal(levels: NDArray, n_cards: int) -> NDArray:
    """How many each fold gets when each card goes to the lowest level, and raises it by one."""
    levels = np.round(levels, 9)  # Rounding noise must not decide between equal folds.
    water = np.min((n_cards + np.cumsum(np.sort(levels))) / np.arange(1, len(levels) + 1))
    dealt = np.floor(np.maximum(water - levels, 0)).astype(np.intp)
    dealt[np.argsort(levels + dealt, kind="stable")[: n_cards - dealt.sum()]] += 1
    return dealt
