"""Any scikit-learn binary classifier as the learner of a code's columns."""

from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object

from rarefit.notes import RarefitError

_SUREST = 1e-6


def fit_learners(
    estimator: Any, X: Any, rows: NDArray, signs: NDArray, weight: NDArray | None, groups: NDArray | None
) -> list[Any]:
    """A clone fitted on `rows` for each of the (learners, len(rows)) `signs`, without the rows that sit out.

    Where a side has no rows, the learner is just a constant logit.
    """
    names = _argument_names(estimator)
    if weight is not None and "sample_weight" not in names:
        raise RarefitError(
            f"{type(estimator).__name__} takes no sample_weight, so no sample or class weight can reach it."
        )
    given = {"sample_weight": weight, "groups": groups}
    learners = []
    for column in signs:
        own, y = rows[column != 0], (column[column != 0] > 0).astype(int)
        if y.all() or not y.any():
            learners.append(np.log((y.sum() + 0.5) / (len(y) - y.sum() + 0.5)))
            continue
        arguments = {
            names[key]: values[own] for key, values in given.items() if key in names and values is not None
        }
        learners.append(clone(estimator).fit(_safe_indexing(X, own), y, **arguments))
    return learners


def learner_logits(learners: list[Any], X: Any) -> NDArray:
    """(rows, learners) scores on the logit scale, positive where a learner says yes."""
    return np.column_stack([_logit(learner, X) for learner in learners])


def _logit(learner: Any, X: Any) -> NDArray:
    if isinstance(learner, float):
        return np.full(np.shape(X)[0], learner)
    if hasattr(learner, "decision_function"):
        return np.ravel(learner.decision_function(X))
    risk = learner.predict_proba(X)[:, 1] if hasattr(learner, "predict_proba") else learner.predict(X)
    risk = np.clip(np.asarray(risk, dtype=float), _SUREST, 1 - _SUREST)
    return np.log(risk / (1 - risk))


def _argument_names(estimator: Any) -> dict[str, str]:
    """Under which names `estimator.fit` takes sample_weight and groups, if it does."""
    parameters = signature(estimator.fit).parameters
    direct = {key: key for key in ("sample_weight", "groups") if key in parameters}
    if get_config()["enable_metadata_routing"]:
        routed = get_routing_for_object(estimator).consumes("fit", ["sample_weight", "groups"])
        return direct | {key: key for key in routed}
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return {key: f"{step}__{name}" for key, name in _argument_names(last).items()}
    if hasattr(estimator, "refit"):  # A search gives groups to its splitter, and the rest to its estimator.
        return _argument_names(estimator.estimator) | {"groups": "groups"}
    return direct
