"""The default table model of `train`, as a scikit-learn estimator."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data

from rarefit.estimators import inputs
from rarefit.estimators.logistic import SHARED_CONSTRAINTS
from rarefit.features import Features
from rarefit.features.learning import learn_columns
from rarefit.options import Options
from rarefit.rows import Rows
from rarefit.sheets import LabelScheme, Sheet, read_sheet
from rarefit.sheets.cells import Column, Kind
from rarefit.sheets.kinds import choose_kind
from rarefit.validation import Search, validate


class AdditiveClassifier(ClassifierMixin, BaseEstimator):
    """A logistic model with a curve for each column and a few pairs, each kept only where it wins held out.

    `X` is an array, or a DataFrame that may hold text and gaps. `y` is binary, multiclass, or a 0/1 matrix
    in which NaN is unknown. Risks are calibrated.

    Parameters
    ----------
    pairs : "auto", "off" or list
        Interactions. A list names them, as "a:b" or (a, b); an array's columns are "x0", "x1" and so on.
    cv : int, splitter or list of splits
        For choosing and calibrating. A number gives shuffled, stratified folds that keep `groups` whole.
    random_state : int, RandomState or None
        Shuffles the folds.

    Attributes
    ----------
    classes_ : the classes, or `arange(labels)` for a matrix
    model_ : the fitted model, whose `equation` writes it out
    pairs_ : the pairs of columns that it kept
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    _parameter_constraints: ClassVar = {
        "pairs": [str, list, tuple],
        **{name: SHARED_CONSTRAINTS[name] for name in ("cv", "random_state")},
    }

    def __init__(self, pairs: Any = "auto", cv: Any = 5, random_state: Any = 0) -> None:
        self.pairs = pairs
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` names each row's patient, so that the inner folds keep patients whole."""
        self._validate_params()
        sheet = self._sheet(X, reset=True)
        self._multilabel = inputs.is_label_matrix(y)
        if self._multilabel:
            strata = inputs.label_matrix(y)
            self.classes_ = np.arange(strata.shape[1])
        else:
            self.classes_, strata = inputs.class_column(y)
        check_consistent_length(sheet.origin.rows, strata)
        names, binary = tuple(map(str, self.classes_)), not self._multilabel and len(self.classes_) == 2
        names = names[1:] if binary else names
        scheme = LabelScheme(
            layout="list" if binary or self._multilabel else "classes",
            columns=("y",),
            names=names,
            values=names,
        )
        weights = inputs.sample_weights(sample_weight, len(strata))
        rows = Rows(
            strata[:, None] * 1.0 if binary else strata, inputs.encode_groups(groups, len(strata)), weights
        )

        pairs = [self.pairs] if isinstance(self.pairs, str) else self.pairs or ["off"]
        options = Options.of("train", weights="none", pairs=None if pairs == ["auto"] else pairs)
        kinds = {name: kind for name, column in sheet.items() if (kind := _kind(column))}
        features, search = Search.of(options, scheme, sheet, kinds).over(learn_columns(sheet, kinds))
        plan = inputs.inner_plan(self, X, y, strata, groups, needed=True)
        # Scaling by the weighted rows makes a whole-number weight the same as repeating its row.
        self.model_ = validate(features, rows, plan, replace(search, standardize=weights is not None)).model
        self.pairs_ = list(
            dict.fromkeys(block.columns for block in self.model_.blocks if len(block.columns) == 2)
        )
        return self

    def predict_proba(self, X: Any) -> NDArray:
        """(rows, classes), or each label's risk as (rows, labels)."""
        check_is_fitted(self)
        risk = self.model_.score(Features.read(self.model_.blocks, self._sheet(X, reset=False))).risk
        return risk if self._multilabel or risk.shape[1] > 1 else np.hstack([1 - risk, risk])

    def predict(self, X: Any) -> NDArray:
        risk = self.predict_proba(X)
        return (risk >= 0.5).astype(np.intp) if self._multilabel else self.classes_[risk.argmax(axis=1)]

    def _sheet(self, X: Any, reset: bool) -> Sheet:
        """Columns count by their place, as in every scikit-learn estimator. An index is no column."""
        if not (isinstance(X, pd.DataFrame) and X.size):
            X = check_array(X, ensure_all_finite="allow-nan")
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)])
        return read_sheet(pd.DataFrame(X).set_axis(names, axis=1).reset_index(drop=True))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.input_tags.allow_nan = True
        return tags


def _kind(column: Column) -> Kind | None:
    """A DataFrame's types are taken at their word. Text is read as `train` reads it."""
    if column.categorical:
        return "category"
    return choose_kind(column, declared=False, insisted=False)[0] if column.is_text else "number"
