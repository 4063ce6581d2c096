"""The solver against scikit-learn and R."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from rarefit import LogisticClassifier
from rarefit.losses import sigmoid, softplus

pytestmark = pytest.mark.filterwarnings("error")


def peer(C, **options):
    return LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12, max_iter=500, **options)


def objective(X, y, weight, coef, intercept, C):
    logit = X @ coef.astype(float) + intercept
    return weight @ (softplus(logit) - y * logit) + coef @ coef / (2 * C)


@given(st.integers(0, 10**6), st.sampled_from([np.float32, np.float64]), st.sampled_from([None, "balanced"]))
@pytest.mark.filterwarnings("ignore::Warning:sklearn")
def test_ridge_matches_scikit_learn_over_shapes_weights_masks_and_scales(seed, dtype, class_weight):
    rng = np.random.default_rng(seed)
    n, d, n_labels = rng.choice([30, 400, 9000]), rng.integers(1, 50), rng.integers(2, 5)
    Z = rng.normal(size=(n, d)) + rng.normal(size=(n, 1)) * rng.uniform(0, 2)
    X = ((Z + rng.normal(size=d)) * 10 ** rng.uniform(-2, 2, d)).astype(dtype)
    Y = (Z @ rng.normal(size=(d, n_labels)) / d**0.5 + rng.logistic(size=(n, n_labels)) > 2).astype(float)
    Y[rng.random(Y.shape) < 0.2] = np.nan
    Y[0], Y[1] = 0, 1
    weight, C = rng.exponential(size=n), 10 ** rng.uniform(-3, 2)

    model = LogisticClassifier(C, class_weight=class_weight, standardize=False).fit(X, Y, weight)
    for y, coef, intercept in zip(Y.T, model.coef_, model.intercept_, strict=True):
        X_known, y_known, w = X[y >= 0].astype(float), y[y >= 0], weight[y >= 0]
        best = peer(C, class_weight=class_weight).fit(X_known, y_known, w)
        if class_weight:
            w = w * w.sum() / 2 / np.bincount(y_known.astype(int), w)[y_known.astype(int)]
        ours = objective(X_known, y_known, w, coef, intercept, C)
        optimum = objective(X_known, y_known, w, best.coef_[0], best.intercept_[0], C)
        assert ours / optimum - 1 < (1e-5 if dtype == np.float32 else 1e-9)


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_softmax_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    n, d, n_classes = rng.choice([100, 8000]), rng.integers(1, 12), rng.integers(3, 7)
    X = rng.normal(size=(n, d))
    y = (X @ rng.normal(size=(d, n_classes)) + rng.gumbel(size=(n, n_classes))).argmax(axis=1)
    y[:n_classes], weight, C = np.arange(n_classes), rng.exponential(size=n), 10 ** rng.uniform(-2, 2)
    ours = LogisticClassifier(C, class_weight="balanced", standardize=False).fit(X, y, weight)
    best = peer(C, class_weight="balanced").fit(X, y, weight)
    assert ours.predict_proba(X) == pytest.approx(best.predict_proba(X), abs=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n", "d"), [(400, 20), (150, 3000)])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_optimality_conditions_hold_with_exact_zeros(form, n, d, l1_ratio):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(n, d)) + rng.normal(size=(n, 1)) + 1) * (rng.random((n, d)) < 0.4)
    y, C = X[:, 0] - X[:, 1] + rng.logistic(size=n) > 1, 0.2
    model = LogisticClassifier(C, l1_ratio, standardize=False).fit(form(X), y)
    coef, residual = model.coef_[0], model.predict_proba(X)[:, 1] - y
    slope = C * residual @ X + (1 - l1_ratio) * coef
    assert abs(residual.sum()) < 1e-3
    assert slope[coef != 0] == pytest.approx(-l1_ratio * np.sign(coef[coef != 0]), abs=1e-3)
    assert (np.abs(slope[coef == 0]) <= l1_ratio + 1e-3).all()
    assert (coef == 0).any() == (l1_ratio > 0)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_optimality_conditions_hold_on_weighted_word_counts(n_classes, l1_ratio):
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.poisson(5 / np.arange(1, 2001), (800, 2000)).astype(float))
    y = (X[:, 5:50] @ rng.normal(size=(45, n_classes)) + rng.gumbel(size=(800, n_classes))).argmax(axis=1)
    weight = rng.integers(3, size=800)
    model = LogisticClassifier(1.0, l1_ratio, standardize=False).fit(X, y, weight)
    coef = model.coef_
    residual = (weight * (model.predict_proba(X) - np.eye(n_classes)[y]).T)[-len(coef) :]
    slope = residual @ X + (1 - l1_ratio) * coef
    assert np.abs(residual.sum(axis=1)).max() < 1e-3 and 50 < np.count_nonzero(coef) < coef.size / 2
    assert slope[coef != 0] == pytest.approx(-l1_ratio * np.sign(coef[coef != 0]), abs=1e-3)
    assert (np.abs(slope[coef == 0]) <= l1_ratio + 1e-3).all()


@pytest.fixture(scope="module")
def gusto(shared, reference):
    sheet = pd.read_csv(shared / "data/clinical/gusto.csv")
    X = pd.get_dummies(sheet[["age", "sex", "Killip", "sysbp", "pulse", "pmi", "miloc"]], prefix_sep="")
    return X[list(reference["gusto"]["glm"]["coef"])[1:]].astype(float), sheet["day30"]


@pytest.mark.parametrize(("entry", "class_weight"), [("glm", None), ("class_weighted", "balanced")])
def test_unpenalised_gusto_matches_r(gusto, reference, entry, class_weight):
    model = LogisticClassifier(np.inf, class_weight=class_weight).fit(*gusto)
    expected = list(reference["gusto"][entry]["coef"].values())
    assert [*model.intercept_, *model.coef_[0]] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("entry", ["ridge", "lasso", "elastic_net"])
def test_penalised_gusto_matches_glmnet(gusto, reference, entry):
    (X, y), fit = gusto, reference["gusto"]["glmnet"][entry]
    model = LogisticClassifier(1 / (len(y) * fit["lambda"]), fit["alpha"], standardize=False)
    coef = model.fit((X - X.mean()) / X.std(ddof=0), y).coef_[0] / X.std(ddof=0)
    assert [model.intercept_[0] - coef @ X.mean(), *coef] == pytest.approx(
        list(fit["coef"].values()), abs=1e-4 if fit["alpha"] else 3e-6
    )
    assert (coef == 0).sum() == fit["n_zero"]


@pytest.mark.parametrize("name", ["scales", "large_mean"])
@pytest.mark.parametrize("options", [{}, {"C": np.inf, "standardize": False}])
def test_scales_and_large_means_give_the_baseline_risks(shared, name, options):
    def risks(name):
        sheet = pd.read_csv(shared / f"hard/{name}.csv")
        return (
            LogisticClassifier(**options).fit(sheet[["a", "b"]], sheet["y"]).predict_proba(sheet[["a", "b"]])
        )

    assert risks(name) == pytest.approx(risks("baseline"), abs=1e-6)


def test_redundant_and_constant_columns_leave_the_unpenalised_risks_alone():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = rng.random(300) < sigmoid(X @ [1, -1])
    padded = np.column_stack([X, X[:, 0], X.sum(axis=1), np.ones(300), np.full(300, 0.1)])
    model = LogisticClassifier(np.inf).fit(padded, y)
    assert model.predict_proba(padded) == pytest.approx(peer(np.inf).fit(X, y).predict_proba(X), abs=1e-7)
    assert model.coef_[0, -2:].tolist() == [0, 0]


def test_separation_without_a_penalty_warns():
    X = np.arange(20.0)[:, None]
    with pytest.warns(ConvergenceWarning, match="separated"):
        LogisticClassifier(np.inf).fit(X, X[:, 0] > 12)
