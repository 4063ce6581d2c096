"""Logistic regression for one label, many labels or many classes."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from rarefit.estimators import inputs
from rarefit.features import Features
from rarefit.losses import log_softmax, sigmoid
from rarefit.model import Classes, Labels
from rarefit.notes import RarefitError
from rarefit.rows import Rows
from rarefit.validation import Candidates, Search, validate
from rarefit.validation.tuning import Penalty

SHARED_CONSTRAINTS: dict[str, list[Any]] = {
    "class_weight": [None, dict, StrOptions({"balanced"})],
    "calibrate": ["boolean"],
    "cv": [Interval(Integral, 2, None, closed="left"), "cv_object"],
    "random_state": ["random_state"],
}


class LogisticClassifier(ClassifierMixin, BaseEstimator):
    """Logistic regression that tunes its own penalty, for all labels and folds in one batch.

    `y` is binary, multiclass (softmax), or a 0/1 matrix in which NaN is unknown.

    Parameters
    ----------
    C : float, list of floats or "auto"
        The inverse of the penalty's strength, as in scikit-learn; `np.inf` is no penalty. From a list,
        or with "auto", each label takes the value with the lowest held-out log loss.
    l1_ratio : float
        0 is ridge, 1 the lasso, and between them the elastic net.
    class_weight : None, "balanced" or dict
        Weights move the predictions, unless `calibrate` undoes that.
    calibrate : bool
        Recalibrate on held-out logits, so that `predict_proba` gives risks even under class weights.
    standardize : bool
        Penalise as if the columns that are not 0/1 had unit variance. `coef_` is in the units of `X`.
    threshold : float
        `predict` flags a row when its risk is at least this. Multiclass ignores it.
    cv : int, splitter or list of splits
        For tuning and calibration. A number gives shuffled, stratified folds that keep `groups` whole.
    device : str
        "auto", "cpu", or a torch device such as "cuda".
    random_state : int, RandomState or None
        Shuffles the folds.

    Attributes
    ----------
    classes_ : the classes, or `arange(labels)` for a matrix
    coef_, intercept_ : one row for a binary target, and otherwise one for each label or class
    C_ : the penalty of each label; softmax has one
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    _parameter_constraints: ClassVar = SHARED_CONSTRAINTS | {
        "C": [StrOptions({"auto"}), Interval(Real, 0, np.inf, closed="right"), "array-like"],
        "l1_ratio": [Interval(Real, 0, 1, closed="both")],
        "standardize": ["boolean"],
        "threshold": [Interval(Real, 0, 1, closed="both")],
        "device": [str],
    }

    def __init__(
        self,
        C: Any = "auto",
        l1_ratio: float = 0.0,
        class_weight: Any = None,
        calibrate: bool = False,
        standardize: bool = True,
        threshold: float = 0.5,
        cv: Any = 5,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
        self.calibrate = calibrate
        self.standardize = standardize
        self.threshold = threshold
        self.cv = cv
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` names each row's patient, so that the inner folds keep patients whole."""
        penalty, device = penalty_of(self), inputs.device_for(X, self.device)
        X = inputs.features(self, X, reset=True)
        self._multilabel = inputs.is_label_matrix(y)
        if self._multilabel:
            strata = inputs.label_matrix(y)
            self.classes_ = np.arange(strata.shape[1])
        else:
            self.classes_, strata = inputs.class_column(y)
        check_consistent_length(X, strata)
        weight = inputs.sample_weights(sample_weight, len(strata))
        plan = inputs.inner_plan(self, X, y, strata, groups, needed=self.calibrate or not penalty.fixed)
        class_weight = inputs.weights_by_class(
            self.class_weight, np.arange(2) if self._multilabel else self.classes_
        )

        outcome = Classes.of(self.classes_) if self._softmax else Labels.of(range(strata[0].size))
        targets = strata if self._softmax else strata.reshape(len(strata), -1)
        search = Search(
            {"": outcome},
            Candidates(weighted=[class_weight is not None]),
            penalty=penalty,
            class_weight=class_weight,
            calibration="full" if self.calibrate else "none",
            standardize=self.standardize,
            device=device,
        )
        rows = Rows(targets, inputs.encode_groups(groups, len(targets)), weight)
        fitted = validate(Features.of_matrix(X), rows, plan, search)
        self.coef_, self.intercept_ = inputs.in_precision_of(X, fitted.model.coef, fitted.model.intercept)
        self.C_ = fitted.C
        inputs.warn_unconverged(fitted.converged, self.C_, "labels")
        return self

    def decision_function(self, X: Any) -> NDArray:
        """Logits: (rows,) for a binary target, and otherwise (rows, labels or classes)."""
        check_is_fitted(self)
        logits = inputs.linear_logits(inputs.features(self, X, reset=False), self.coef_, self.intercept_)
        return logits[:, 0] if len(self.coef_) == 1 and not self._multilabel else logits

    def predict_proba(self, X: Any) -> NDArray:
        """(rows, classes), or each label's risk as (rows, labels)."""
        logits = self.decision_function(X)
        if self._softmax:
            return np.exp(log_softmax(logits))
        return sigmoid(logits if self._multilabel else np.stack([-logits, logits]).T)

    def predict_log_proba(self, X: Any) -> NDArray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray:
        logits = self.decision_function(X)
        if self._softmax:
            return self.classes_[logits.argmax(axis=1)]
        flags = (sigmoid(logits) >= self.threshold).astype(np.intp)
        return flags if self._multilabel else self.classes_[flags]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. For a matrix, the share of rows in which every known label is right."""
        check_is_fitted(self)
        if not self._multilabel:
            return super().score(X, y, sample_weight)
        return float(
            np.average((self.predict(X) != 1 - inputs.label_matrix(y)).all(axis=1), weights=sample_weight)
        )

    @property
    def _softmax(self) -> bool:
        return not self._multilabel and len(self.classes_) > 2

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.input_tags.sparse = True
        return tags


def penalty_of(learner: LogisticClassifier) -> Penalty:
    learner._validate_params()
    if isinstance(learner.C, str):
        return Penalty(None, learner.l1_ratio)
    Cs = np.unique(np.asarray(learner.C, dtype=float))
    if not Cs.size or not (Cs > 0).all():
        raise RarefitError(f"C must hold positive numbers, not {learner.C!r}.")
    return Penalty(Cs, learner.l1_ratio)
