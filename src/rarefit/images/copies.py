"""Identical images under different names, which would otherwise be scored by a model that saw them."""

import numpy as np

from rarefit.notes import Note


def copies_in_test(
    fingerprints: np.ndarray, is_train: np.ndarray, is_test: np.ndarray, sheet: str
) -> tuple[np.ndarray, list[Note]]:
    """Mark the training rows whose image is also in the test set."""
    leaked = is_train & np.isin(fingerprints, fingerprints[is_test])
    message = f"{leaked.sum():,} training images are identical to a test image, and left the training set."
    return leaked, [Note("warning", "identical_images", sheet, message)] if leaked.any() else []
