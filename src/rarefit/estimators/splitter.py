"""Cross-validation that is grouped and multi-label stratified at once."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.validation import check_consistent_length

from rarefit.estimators.inputs import encode_classes, encode_groups, is_label_matrix, label_matrix, seed_of
from rarefit.notes import RarefitError
from rarefit.validation import assign_folds


class GroupedStratifiedKFold(BaseCrossValidator):
    """Shuffled folds that keep each group whole and spread every label's positives. None is empty.

    `y` is a column of classes, or a 0/1 matrix in which NaN is unknown. Without `groups`, each row
    is its own group.
    """

    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(self, n_splits: int = 5, random_state: Any = 0) -> None:
        if not isinstance(n_splits, Integral) or n_splits < 2:
            raise RarefitError(f"n_splits must be a whole number of at least 2, not {n_splits!r}.")
        self.n_splits: int = int(n_splits)
        self.random_state: Any = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def _iter_test_masks(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[NDArray]:
        check_consistent_length(X, y, groups)
        if y is None:
            raise RarefitError("GroupedStratifiedKFold needs y, to spread its positives.")
        strata = label_matrix(y) if is_label_matrix(y) else encode_classes(np.ravel(y))[1]
        fold = assign_folds(
            strata, encode_groups(groups, len(strata)), self.n_splits, seed_of(self.random_state)
        )
        return (fold == k for k in range(self.n_splits))
