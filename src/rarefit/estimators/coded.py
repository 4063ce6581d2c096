"""Multiclass classification by a code matrix of binary learners."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from rarefit.codes import NAMES, check_code, make_code
from rarefit.estimators import inputs
from rarefit.estimators.learners import fit_learners, learner_logits
from rarefit.estimators.logistic import SHARED_CONSTRAINTS, LogisticClassifier, penalty_of
from rarefit.features import Features
from rarefit.model import Classes
from rarefit.model.decoding import DECODERS, check_decoder, class_precedence
from rarefit.notes import RarefitError
from rarefit.rows import Rows, in_row_blocks
from rarefit.solver import Targets
from rarefit.validation import Candidates, Search, validate
from rarefit.validation.plan import Plan
from rarefit.validation.trial import calibrate_classes


class CodeClassifier(ClassifierMixin, BaseEstimator):
    """One-vs-one, one-vs-rest and error-correcting codes, all with probabilities.

    Parameters
    ----------
    estimator : binary classifier or None
        The learner. A `LogisticClassifier`, the default, fits every column in one batch, under one
        shared penalty chosen on this estimator's `cv`.
    code : str or (classes, learners) matrix
        "ovo", "ovr", "ordinal", "exhaustive", "dense", "sparse", or a matrix of -1, +1 and 0 (the
        class sits out) whose rows follow `classes_`.
    decode : str
        "probability" (the most probable class; only this always agrees with `predict_proba`), "vote",
        "accuracy" (of the one-vs-rest learners that say yes, the most accurate held out),
        "minkowski" (the nearest code word) or "loss". Ties go to the more probable class.
    p : float
        The order of the Minkowski distance.
    class_weight : None, "balanced" or dict
        Weights for the classes, which move the predictions.
    class_order : list or None
        The classes from lowest to highest, for the ordinal code. Numbers and ordered categories need none.
    calibrate : bool
        Fit the probabilities' temperature on held-out rows.
    cv, random_state
        As in `LogisticClassifier`; `random_state` also draws the dense and sparse codes.

    Attributes
    ----------
    classes_, code_, temperature_
    coef_, intercept_, C_ : with the batched learner; one row for each column of `code_`
    estimators_ : with any other learner
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    _parameter_constraints: ClassVar = SHARED_CONSTRAINTS | {
        "estimator": [None, HasMethods(["fit", "predict"])],
        "code": [StrOptions(set(NAMES)), "array-like"],
        "decode": [StrOptions(set(DECODERS))],
        "p": [Interval(Real, 0, np.inf, closed="right")],
        "class_order": [None, "array-like"],
    }

    def __init__(
        self,
        estimator: Any = None,
        code: Any = "ovo",
        decode: str = "probability",
        p: float = 2,
        class_weight: Any = None,
        class_order: Any = None,
        calibrate: bool = True,
        cv: Any = 5,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.code = code
        self.decode = decode
        self.p = p
        self.class_weight = class_weight
        self.class_order = class_order
        self.calibrate = calibrate
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Weights and `groups` (each row's patient) reach every learner and every inner split."""
        self._validate_params()
        batched = self._batched_learner()
        device = inputs.device_for(X, batched.device) if batched else "cpu"
        X = self._features(X, reset=True)
        self.classes_, classes = inputs.class_column(y)
        check_consistent_length(X, classes)
        self.code_ = self._code(y)
        check_decoder(self.decode, self.code_)
        precedence = class_precedence(classes, len(self.classes_))
        outcome = Classes.of(
            self.classes_, matrix=self.code_, precedence=precedence, decode=self.decode, p=self.p
        )
        rows = Rows(
            classes,
            inputs.encode_groups(groups, len(classes)),
            inputs.sample_weights(sample_weight, len(classes)),
        )
        judged = self.calibrate or self.decode == "accuracy"
        tuned = batched is not None and not penalty_of(batched).fixed
        plan = inputs.inner_plan(self, X, y, classes, groups, needed=judged or tuned)
        search = Search(
            {"": outcome},
            Candidates(weighted=[True]),
            class_weight=inputs.weights_by_class(self.class_weight, self.classes_),
            calibration="temperature" if self.calibrate else "none",
            device=device,
        )
        if batched:
            self._outcome = self._fit_batch(batched, X, rows, plan, search)
        else:
            targets = plan.class_targets(
                classes, len(self.classes_), self.code_, rows.weights, search.class_weight
            )
            fit = partial(self._fit_learners, X, targets, classes, rows.patients)
            self.estimators_, self._outcome = fit(0), outcome
            if judged:
                weighted, held_out = replace(rows, weights=targets.row_weights(0)), _held_out_by(fit, X, plan)
                self._outcome = calibrate_classes(outcome, held_out, weighted, plan, 0, search.calibration)[2]
        self.temperature_ = float(1 / self._outcome.slope[0])
        return self

    def _fit_batch(self, learner: LogisticClassifier, X: Any, rows: Rows, plan: Plan, search: Search) -> Any:
        sides = inputs.weights_by_class(learner.class_weight, np.arange(2))
        search = replace(
            search, penalty=penalty_of(learner), learner_weight=sides, standardize=learner.standardize
        )
        fitted = validate(Features.of_matrix(X), rows, plan, search)
        self.coef_, self.intercept_, self.C_ = fitted.model.coef, fitted.model.intercept, float(fitted.C[0])
        inputs.warn_unconverged(fitted.converged, fitted.C, "learners")
        return fitted.model.outcome

    def predict_log_proba(self, X: Any) -> NDArray:
        scores = np.concatenate([self._outcome.scores(logits) for logits in self._logits(X)])
        return self._outcome.log_risks(scores)

    def predict_proba(self, X: Any) -> NDArray:
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: Any) -> NDArray:
        """Log probabilities, or for two classes the second's log odds."""
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs

    def predict(self, X: Any) -> NDArray:
        index = np.concatenate([self._outcome.predict(logits).decision for logits in self._logits(X)])
        return self.classes_[index]

    def _logits(self, X: Any) -> Iterator[NDArray]:
        check_is_fitted(self)
        X, batched = self._features(X, reset=False), self._batched_learner()
        for rows in in_row_blocks(
            np.shape(X)[0], self.code_.shape[1] if batched else self.code_.shape[1] // 8
        ):
            if batched:
                yield inputs.linear_logits(X[rows], self.coef_, self.intercept_)
            else:
                yield learner_logits(self.estimators_, _safe_indexing(X, rows))

    def _batched_learner(self) -> LogisticClassifier | None:
        learner = LogisticClassifier() if self.estimator is None else self.estimator
        return learner if type(learner) is LogisticClassifier and not learner.calibrate else None

    def _features(self, X: Any, reset: bool) -> Any:
        if self._batched_learner():
            return inputs.features(self, X, reset)
        # The learner judges the values: it may take NaN or text, and may pick a table's columns by name.
        table = hasattr(X, "columns")
        checks = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}
        return validate_data(self, X, reset=reset, skip_check_array=table, **checks)

    def _code(self, y: Any) -> NDArray:
        n_classes = len(self.classes_)
        if not isinstance(self.code, str):
            return check_code(self.code, n_classes)
        code = make_code(self.code, n_classes, inputs.seed_of(self.random_state))
        if self.code != "ordinal":
            return code
        names = self.classes_.tolist()
        stated = y.dtype.categories if getattr(getattr(y, "dtype", None), "ordered", False) else None
        stated = stated if self.class_order is None else self.class_order
        if stated is None:
            if n_classes > 2 and not all(isinstance(name, Real) for name in names):
                raise RarefitError(
                    f"An ordinal code needs the order of the classes {names}: give class_order."
                )
            return code
        order = [name for name in stated if name in names]
        if sorted(order) != names:
            raise RarefitError(f"class_order must list each of the classes {names} once.")
        return code[[order.index(name) for name in names]]

    def _fit_learners(
        self, X: Any, targets: Targets, classes: NDArray, groups: NDArray | None, subset: int
    ) -> list[Any]:
        weight = targets.row_weights(subset)
        rows = weight.nonzero()[0]
        weighted = (weight[rows] != 1).any()
        signs = self.code_.T[:, classes[rows]]
        return fit_learners(self.estimator, X, rows, signs, weight if weighted else None, groups)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        learner = get_tags(LogisticClassifier() if self.estimator is None else self.estimator).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = learner.sparse, learner.allow_nan
        return tags


def _held_out_by(
    fit: Callable[[int], list[Any]], X: Any, plan: Plan
) -> Callable[[Any], tuple[NDArray, NDArray]]:
    """Like `Fits.held_out`, for learners that `fit(subset)` makes."""

    @cache
    def logits(split: int) -> tuple[NDArray, NDArray]:
        rows = plan.rows(plan.split_held[split]).nonzero()[0]
        return rows, learner_logits(fit(plan.split_train[split]), _safe_indexing(X, rows))

    def held_out(read: Callable[[NDArray], NDArray]) -> tuple[NDArray, NDArray]:
        rows, values = zip(*map(logits, plan.splits_of(0)), strict=True)
        return np.concatenate(rows), read(np.concatenate(values))

    return held_out
