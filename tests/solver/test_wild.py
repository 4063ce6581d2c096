"""Outliers, heavy tails, mixed scales and near-duplicate columns: the solver and the tuner."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import rarefit
from rarefit import LogisticClassifier

pytestmark = pytest.mark.filterwarnings("error")

KINDS = [
    "outlier",
    "opposed outlier",
    "outliers",
    "lognormal",
    "cauchy",
    "scales",
    "duplicates",
    "difference",
]


def wild(kind, rng, n_rows, n_columns, n_classes=2):
    """The first column carries most of the signal."""
    Z, coef = rng.normal(size=(n_rows, n_columns)), np.zeros((n_columns, n_classes))
    coef[0], coef[1:3] = np.linspace(0, 2, n_classes), rng.normal(size=(2, n_classes)) / 2
    y = (Z @ coef + rng.gumbel(size=(n_rows, n_classes)) - np.linspace(0, 2, n_classes)).argmax(axis=1)
    X = Z.copy()
    if kind in ("outlier", "opposed outlier"):
        X[np.argmax(y == (n_classes - 1 if kind == "outlier" else 0)), 0] = 10 ** rng.uniform(3, 9)
    elif kind == "outliers":
        X[rng.integers(n_rows, size=8), rng.integers(n_columns, size=8)] = 1e5 * rng.normal(size=8)
    elif kind == "lognormal":
        X = np.exp(3 * Z)
    elif kind == "cauchy":
        X = Z / np.abs(rng.normal(size=Z.shape))
    elif kind == "scales":
        X = (Z + 3 * rng.normal(size=n_columns)) * 10 ** rng.uniform(-4, 4, n_columns)
    elif kind == "duplicates":
        X[:, 3:5] = Z[:, :2] + Z[:, 3:5] * 10 ** rng.uniform(-6, -2, 2)
    elif kind == "difference":
        X[:, 0] = Z[:, 3] + Z[:, 0] * 10 ** rng.uniform(-4, -2)
    return X, y


def log_losses(logits, y):
    """A single column of logits is the second class's."""
    logits = np.column_stack([np.zeros(len(y)), logits]) if logits.shape[1] == 1 else logits
    return logsumexp(logits - logits[np.arange(len(y)), y][:, None], axis=1)


def gap(model, X, y):
    """How far the model's objective is above the lowest that dense Newton steps find from it, in float64.

    They minimise a smoothed |w|, and double each step while that helps, which carries them past outliers.
    """
    A, ratio = np.column_stack([X.astype(float), np.ones(len(y))]), model.l1_ratio
    theta = start = np.column_stack([model.coef_, model.intercept_]).astype(float).ravel()
    k = len(model.coef_)
    strength, truth = np.tile(np.r_[np.ones(X.shape[1]), 0], k) / model.C, np.eye(y.max() + 1)[y][:, -k:]

    def objective(theta, smoothing=0):
        size = ratio * np.hypot(theta, smoothing) + (1 - ratio) * theta**2 / 2
        return log_losses(A @ theta.reshape(k, -1).T, y).sum() + strength @ size

    for smoothing in np.outer([1e-1, 1e-4, 1e-7] if ratio else [1], np.tile(1 / np.abs(A).max(axis=0), k)):
        for _ in range(40):
            logits, size = A @ theta.reshape(k, -1).T, np.hypot(theta, smoothing)
            risk = softmax(np.column_stack([0 * logits, logits]) if k == 1 else logits, axis=1)[:, -k:]
            gradient = ((risk - truth).T @ A).ravel() + strength * theta * (ratio / size + 1 - ratio)
            pairs = [[A.T * (risk[:, a] * ((a == b) - risk[:, b])) @ A for b in range(k)] for a in range(k)]
            hessian = np.block(pairs) + np.diag(strength * (ratio / size + 1 - ratio))
            step = -np.linalg.solve(hessian + np.diag(1e-14 * hessian.diagonal() + 1e-200), gradient)
            length, before = 1.0, objective(theta, smoothing)
            while length > 1e-9 and objective(theta + length * step, smoothing) > before:
                length /= 4
            while objective(theta + 2 * length * step, smoothing) < objective(
                theta + length * step, smoothing
            ):
                length *= 2
            if objective(theta + length * step, smoothing) > before * (1 - 1e-12):
                break
            theta = theta + length * step
    return objective(start) / objective(theta) - 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("l1_ratio", "n_classes"), [(0, 2), (1, 2), (0, 3), (0.5, 3)])
def test_fits_reach_an_independent_optimum(kind, dtype, l1_ratio, n_classes):
    for seed, form in enumerate([np.asarray, sparse.csr_array]):
        rng = np.random.default_rng([seed, KINDS.index(kind), n_classes, int(2 * l1_ratio)])
        X, y = wild(kind, rng, *[(1000, 8), (200, 12)][seed], n_classes)
        model = LogisticClassifier(10 ** rng.uniform(-1, 3), l1_ratio, standardize=False)
        assert gap(model.fit(form(X.astype(dtype)), y), X.astype(dtype), y) < 1e-5


@pytest.mark.parametrize(("shape", "dtype"), [((100_000, 100), np.float64), ((2000, 20), np.float32)])
@pytest.mark.parametrize("C", [1.0, np.inf])
def test_one_huge_cell_does_not_hide_its_column(shape, dtype, C):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape, dtype)
    y = 2 * X[:, 0] + X[:, 1] / 2 + rng.logistic(size=len(X)) > 2
    without = LogisticClassifier(C, standardize=False).fit(X, y, np.arange(len(y)) != y.argmax()).coef_
    X[y.argmax(), 0] = 999_999
    assert LogisticClassifier(C, standardize=False).fit(X, y).coef_ == pytest.approx(without, abs=5e-3)
    assert without[0, 0] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_nor_does_it_among_too_many_columns_for_a_hessian(l1_ratio, form):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(1600, 1500)) * (rng.random((1600, 1500)) < 0.1)).astype(np.float32)
    y = 5 * X[:, 0] + rng.logistic(size=1600) > 1
    model = LogisticClassifier(0.1, l1_ratio, standardize=False)
    without = model.fit(form(X), y, np.arange(1600) != y.argmax()).coef_
    X[y.argmax(), 0] = 999_999
    assert model.fit(form(X), y).coef_ == pytest.approx(without, abs=1e-2)


def test_float32_columns_a_hundred_thousandth_apart_are_told_apart():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(2000, 2))
    X, y = (Z @ [[1, 1], [0, 1e-5]]).astype(np.float32), (Z[:, 1] + rng.logistic(size=2000) > 0).astype(int)
    assert gap(LogisticClassifier(np.inf, standardize=False).fit(X, y), X, y) < 1e-5


@pytest.mark.parametrize("standardize", [False, True])
def test_without_a_penalty_an_outlier_that_is_fitted_at_once_hides_nothing(standardize):
    X, y = wild("plain", np.random.default_rng(0), 2000, 6)
    X[np.flatnonzero(y)[:3], 0] = 1e10, 1e11, 3e11
    assert gap(LogisticClassifier(np.inf, standardize=standardize).fit(X, y), X, y) < 1e-5


def test_unpenalised_softmax_converges_with_a_level_that_lacks_a_class():
    X, y = wild("plain", np.random.default_rng(0), 20_000, 6, n_classes=3)
    X[:, 3:] = 0
    for column, rows in zip(X.T[3:], np.flatnonzero(y > 0)[:12].reshape(3, 4), strict=True):
        column[rows] = 1
    assert LogisticClassifier(np.inf).fit(X, y).predict_proba(X[X[:, 3] == 1])[:, 0].max() < 1e-6


def test_a_fit_that_runs_out_of_passes_warns(monkeypatch):
    monkeypatch.setattr("rarefit.solver.descent.MAX_PASSES", 6)
    with pytest.warns(ConvergenceWarning):
        LogisticClassifier(1.0).fit(*wild("outlier", np.random.default_rng(0), 1000, 8))


def held_out_losses(model, X, y, splits):
    """Of each row, with each split fitted on its own at the model's C, on columns scaled once."""
    losses = np.empty(len(y))
    for train, test in splits:
        logits = model.fit(X[train], y[train]).decision_function(X[test])
        losses[test] = log_losses(logits.reshape(len(test), -1), y[test])
    return losses


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("l1_ratio", "n_classes", "dtype"), [(0, 2, "f4"), (1, 2, "f8"), (0, 3, "f8")])
def test_the_chosen_penalty_is_within_a_standard_error_of_a_full_search(kind, l1_ratio, n_classes, dtype):
    X, y = wild(kind, np.random.default_rng([KINDS.index(kind), l1_ratio, n_classes]), 600, 12, n_classes)
    X = (X / X.std(axis=0)).astype(dtype)
    splits = list(StratifiedKFold(3, shuffle=True, random_state=0).split(X, y))
    model = LogisticClassifier(l1_ratio=l1_ratio, standardize=False, cv=splits)
    chosen = model.fit(X, y).C_[0]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        full = model.set_params(C=np.logspace(-6, 18, 49)).fit(X.astype(float), y).C_[0]
        ours, best = (held_out_losses(model.set_params(C=C), X, y, splits) for C in (chosen, full))
    assert ours.mean() <= best.mean() + best.std() / np.sqrt(len(y))


@pytest.fixture(scope="module")
def planted():
    """Training rows with one cell at 999 in the strong column, and clean test rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 20))
    y = (2 * X[:, 0] + rng.logistic(size=3000) > 2).astype(int)
    X[y.argmax(), 0] = 999
    return X[:1000], y[:1000], X[1000:], y[1000:]


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_tuning_goes_on_past_a_planted_cell(planted, l1_ratio):
    X, y, test_X, test_y = planted
    assert (
        roc_auc_score(test_y, LogisticClassifier(l1_ratio=l1_ratio).fit(X, y).decision_function(test_X))
        > 0.84
    )


def test_train_goes_on_past_a_planted_cell(planted):
    X, y, test_X, test_y = planted
    sheet, test = (pd.DataFrame(rows).add_prefix("x") for rows in (X, test_X))
    model = rarefit.train(sheet.assign(y=y), labels="y", splines="off").model
    assert roc_auc_score(test_y, model.predict(test)["y_risk"]) > 0.84


def test_a_list_of_penalties_gives_what_fitting_each_one_does(planted):
    X, y = planted[0] / planted[0].std(axis=0), planted[1]
    Cs, splits = np.logspace(-4, 2, 19), list(StratifiedKFold(5).split(X, y))
    losses = [held_out_losses(LogisticClassifier(C, standardize=False), X, y, splits).sum() for C in Cs]
    assert (np.diff(losses[: np.argmin(losses)]) > 0).any()  # The loss rises before it falls.
    assert LogisticClassifier(Cs, standardize=False, cv=splits).fit(X, y).C_ == Cs[np.argmin(losses)] > 1


@pytest.mark.parametrize("Cs", [[1e-5, 1e-4], [1e2, 1e3]])
def test_a_list_that_ends_too_soon_warns(Cs):
    X, y = wild("plain", np.random.default_rng(0), 300, 60)
    with pytest.warns(UserWarning, match="Extend the list"):
        LogisticClassifier(Cs).fit(X, y)


def test_the_automatic_grid_has_no_end_to_stop_at():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(2000, 2))
    X, y = (Z @ [[1, 1], [0, 1e-5]]).astype(np.float32), 2 * Z[:, 1] + rng.logistic(size=2000) > 0
    assert roc_auc_score(y, LogisticClassifier().fit(X, y).decision_function(X)) > 0.84
