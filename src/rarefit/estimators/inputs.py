"""Checking what the estimators are given, and putting it in the form that validation takes."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from rarefit.losses import as_labels
from rarefit.notes import RarefitError
from rarefit.solver.backend import is_dask
from rarefit.validation import assign_folds
from rarefit.validation.plan import Plan


def features(estimator: Any, X: Any, reset: bool) -> Any:
    """X as the solver takes it. Large data is not read here: NaN shows in the first pass over it."""
    X = on_host(X)
    if is_dask(X) and np.isnan(X.shape[0]):
        X = X.compute_chunk_sizes()
    if (is_dask(X) or isinstance(X, np.memmap)) and X.ndim == 2 and X.size:
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    floats = [np.float64, np.float32]
    return validate_data(
        estimator, X, reset=reset, accept_sparse="csr", dtype=floats, ensure_all_finite=False
    )


def on_host(array: Any) -> Any:
    """A torch tensor as a NumPy array, which has no bfloat16."""
    if not hasattr(array, "detach"):
        return array
    narrow = array.is_floating_point() and array.element_size() < 4
    return (array.float() if narrow else array).detach().cpu().numpy()


def device_for(X: Any, device: str) -> str:
    """A torch tensor is fitted where it lives if there is room, unless told otherwise."""
    return f"auto:{X.device}" if device == "auto" and hasattr(X, "detach") else device


def in_precision_of(X: Any, coef: NDArray, intercept: NDArray) -> tuple[NDArray, NDArray]:
    """float32 for float32 data, unless its terms are so large that their rounding would show in a logit."""
    first_rows = slice(max(10**6 // X.shape[1], 8))
    if X.dtype == np.float32 and (abs(X[first_rows]) @ np.abs(coef.T).astype(np.float32)).max() < 1e3:
        return coef.astype(np.float32), intercept.astype(np.float32)
    return coef, intercept


def linear_logits(X: Any, coef: NDArray, intercept: NDArray) -> NDArray:
    with np.errstate(invalid="ignore"):
        logits = np.asarray(X @ coef.T)
    logits += intercept
    if not np.isfinite(logits).all():
        raise RarefitError("Input X contains NaN or infinity. Fill in missing values first.")
    return logits


def is_label_matrix(y: Any) -> bool:
    """A single column is a matrix only if it holds unknowns, which a column of classes cannot."""
    y = on_host(y) if hasattr(y, "shape") else np.asarray(y)
    return len(y.shape) == 2 and (y.shape[1] > 1 or bool(pd.isna(np.asarray(y)).any()))


def label_matrix(y: Any) -> NDArray:
    return as_labels(y.toarray() if sparse.issparse(y) else on_host(y))


def class_column(y: Any) -> tuple[NDArray, NDArray]:
    """The classes of a target column, and each row's index among them."""
    if y is None:
        raise RarefitError("This classifier requires y to be passed, but the target y is None.")
    names, index = encode_classes(column_or_1d(np.asarray(on_host(y)), warn=True))
    if names.dtype.kind == "f" and (names % 1).any() and len(names) > np.clip(len(index) / 5, 2, 30):
        raise RarefitError(
            f"Unknown label type: continuous. y holds {len(names)} values, which do not look like classes."
        )
    if len(names) < 2:
        raise RarefitError(f"At least two classes are needed, but y holds one class: {names.tolist()}.")
    return names, index


def encode_classes(y: NDArray) -> tuple[NDArray, NDArray]:
    if pd.isna(y).any() or (y.dtype.kind == "f" and np.isinf(y).any()):
        raise RarefitError("Input y contains NaN or infinity. Only a matrix of labels may hold unknowns.")
    try:
        names = np.array(sorted(set(y)), dtype=object) if y.dtype == object else np.unique(y)
    except TypeError as error:
        raise RarefitError(
            "y mixes values that cannot be sorted together, such as text and numbers."
        ) from error
    return names, np.searchsorted(names, y)


def encode_groups(groups: Any, n_rows: int) -> NDArray | None:
    if groups is None:
        return None
    codes = pd.factorize(column_or_1d(np.asarray(on_host(groups))))[0]
    check_consistent_length(codes, np.empty(n_rows))
    if (codes < 0).any():
        raise RarefitError(f"groups is missing in row {codes.argmin()}; every row needs one.")
    return codes


def sample_weights(weight: Any, n_rows: int) -> NDArray | None:
    if weight is None:
        return None
    weight = np.asarray(on_host(weight), dtype=float)
    if weight.shape not in ((), (n_rows,)):
        raise RarefitError(f"sample_weight has shape {weight.shape}, but there are {n_rows} rows.")
    if not (np.isfinite(weight) & (weight >= 0)).all() or not weight.any():
        raise RarefitError("sample_weight must be finite and not negative, and not every weight may be zero.")
    return np.broadcast_to(weight, n_rows)


def weights_by_class(class_weight: Any, names: NDArray) -> NDArray | str | None:
    """None and "balanced" as they are; a dict as an array over `names`."""
    if not isinstance(class_weight, dict):
        return class_weight
    listed = names.tolist()
    if (strangers := set(class_weight) - set(listed)) and not set(listed) <= set(class_weight):
        raise RarefitError(
            f"class_weight names {strangers.pop()!r}, which is not among the classes {listed}."
        )
    return np.array([class_weight.get(name, 1.0) for name in listed], dtype=float)


def inner_plan(estimator: Any, X: Any, y: Any, strata: NDArray, groups: Any, needed: bool) -> Plan:
    """The splits on which `estimator` tunes and calibrates. With too few patients, there are fewer."""
    patients = encode_groups(groups, len(strata))
    if not needed:
        return Plan.of_splits([], len(strata))
    if not isinstance(estimator.cv, Integral):
        return Plan.of_splits(check_cv(estimator.cv).split(X, on_host(y), on_host(groups)), len(strata))
    n_folds = min(int(estimator.cv), len(strata) if patients is None else max(patients.max() + 1, 2))
    return Plan.of_folds(
        assign_folds(strata, patients, n_folds, seed_of(estimator.random_state)), nested=False
    )


def seed_of(random_state: Any) -> int:
    return int(
        random_state
        if isinstance(random_state, Integral)
        else check_random_state(random_state).randint(2**31)
    )


def warn_unconverged(converged: NDArray, C: NDArray, kind: str) -> None:
    if not converged.all():
        which = f"{kind} {np.flatnonzero(~converged).tolist()[:10]}" if len(converged) > 1 else "the model"
        warnings.warn(
            f"The fit of {which} did not converge at C={C[~converged][0]:g}. The classes may be perfectly "
            "separated, or the columns' scales extreme. Use a smaller C, or check the largest values.",
            ConvergenceWarning,
            stacklevel=3,
        )
