"""Identical images under different names, which would otherwise be scored by a model that saw them."""

import numpy as np
import pandas as pd

from rarefit.notes import Note


def copies_in_test(
    fingerprints: np.ndarray, is_train: np.ndarray, is_test: np.ndarray, sheet: str
) -> tuple[np.ndarray, list[Note]]:
    """Mark the training rows whose image is also in the test set."""
    leaked = is_train & np.isin(fingerprints, fingerprints[is_test])
    message = f"{leaked.sum():,} training images are identical to a test image, and left the training set."
    return leaked, [Note("warning", "identical images", sheet, message)] if leaked.any() else []


def keep_copies_together(
    fingerprints: np.ndarray, groups: np.ndarray | None, sheet: str
) -> tuple[np.ndarray | None, list[Note]]:
    """Groups for the folds, in which patients who share an image are one."""
    image, distinct = pd.factorize(fingerprints)
    if not (n_copies := len(image) - len(distinct)):
        return groups, []
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    patient = np.arange(len(image)) if groups is None else groups
    first_owner = patient[np.unique(image, return_index=True)[1]][image]
    links = coo_array((np.ones(len(image)), (patient, first_owner)), shape=(patient.max() + 1,) * 2)
    merged = connected_components(links, directed=False)[1][patient]
    message = f"{n_copies:,} images are identical to an earlier one. Copies were kept in one fold."
    return pd.factorize(merged)[0], [Note("note", "identical images", sheet, message)]
