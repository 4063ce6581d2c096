import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from rarefit.solver.firth import FirthFit, firth_predictor

Z = 1.959963984540054


def penalised_likelihood(estimate, X, y):
    design = np.column_stack([np.ones(len(X)), X])
    z = design @ estimate
    information = design.T * (expit(z) * expit(-z)) @ design
    return y @ log_expit(z) + (1 - y) @ log_expit(-z) + np.linalg.slogdet(information)[1] / 2


def profile(fit, X, y, index, value):
    def loss(others):
        return -penalised_likelihood(np.insert(others, index, value), X, y)

    return -minimize(loss, np.delete(fit.estimate, index), method="BFGS").fun


def sample(seed, rows=60, columns=3, strength=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    X[:, 0] = np.arange(rows) < rows // 5
    return X, (strength * X.sum(axis=1) + rng.logistic(size=rows) > 1).astype(float)


def test_endometrial_estimates_match_brglm2(shared, reference):
    table = pd.read_csv(shared / "reference" / "endometrial.csv")
    fit = FirthFit(table[["NV", "PI", "EH"]].to_numpy(), table["HG"].to_numpy())
    assert fit.converged
    np.testing.assert_allclose(fit.estimate, list(reference["firth"]["coef"].values()), atol=1e-8)


def test_a_two_by_two_table_gains_a_half_in_each_cell():
    x, y = np.repeat([0.0, 0, 1], [15, 5, 8]), np.repeat([0, 1, 1], [15, 5, 8])
    baseline = np.log(5.5 / 15.5)
    np.testing.assert_allclose(FirthFit(x[:, None], y).estimate, [baseline, np.log(8.5 / 0.5) - baseline])


@given(st.integers(0, 10_000), st.integers(12, 400), st.integers(1, 5), st.sampled_from([0, 1, 100]))
def test_the_estimate_is_a_peak_even_under_separation(seed, rows, columns, strength):
    X, y = sample(seed, rows, columns, strength)
    fit = FirthFit(X, y)
    peak = penalised_likelihood(fit.estimate, X, y)
    nudges = 1e-4 * np.vstack([np.eye(columns + 1), -np.eye(columns + 1)])
    assert fit.converged
    assert all(penalised_likelihood(fit.estimate + nudge, X, y) < peak for nudge in nudges)


def test_complete_separation_of_many_rows_converges():
    X = np.random.default_rng(0).normal(size=(20_000, 5))
    fit = FirthFit(X, X[:, 0] > 0.8)
    assert fit.converged
    assert -fit.estimate[0] / fit.estimate[1] == pytest.approx(0.8, abs=1e-3)


def test_a_far_outlier_does_not_hold_the_fit_at_a_false_peak():
    X, y = sample(5, rows=80, strength=2)
    wild_X, wild_y = np.vstack([X, [0, 5000, 0]]), np.append(y, 1)
    np.testing.assert_allclose(FirthFit(wild_X, wild_y).estimate, FirthFit(X, y).estimate, atol=1e-6)


@pytest.mark.parametrize(("rows", "strength"), [(60, 1), (60, 3), (3000, 1)])
def test_profile_limits_lie_where_the_likelihood_has_fallen_by_the_cutoff(rows, strength):
    X, y = sample(1, rows, strength=strength)
    y[X[:, 0] == 1] = 1
    fit = FirthFit(X, y)
    peak = penalised_likelihood(fit.estimate, X, y)
    for index, contrast in enumerate(np.eye(4)):
        limits = [fit.profile_limit(contrast, z) for z in (-Z, Z)]
        assert limits[0] < fit.estimate[index] < limits[1]
        falls = [peak - profile(fit, X, y, index, limit) for limit in limits]
        np.testing.assert_allclose(falls, Z**2 / 2, atol=1e-4)


def test_the_corrected_intercept_restores_the_observed_rate():
    X, y = sample(2, strength=0.1)
    coef, intercept, _ = firth_predictor(X, y)
    assert expit(X @ coef + intercept).mean() == pytest.approx(y.mean(), abs=1e-10)
    assert expit(X @ coef + FirthFit(X, y).estimate[0]).mean() > y.mean() + 0.005


def test_scale_shift_and_redundant_columns_change_no_risk():
    X, y = sample(3)
    awkward = np.column_stack([X * [1, 1e-8, 1e8] + [1e6, 0, 0], X[:, 1] + X[:, 2], np.full(len(X), 0.1)])
    (coef, intercept, _), (other, shift, _) = firth_predictor(X, y), firth_predictor(awkward, y)
    np.testing.assert_allclose(awkward @ other + shift, X @ coef + intercept, atol=1e-6)


def test_weights_are_relative_and_zero_leaves_a_row_out():
    X, y = sample(4)
    used = np.arange(len(y)) % 3 > 0
    np.testing.assert_allclose(FirthFit(X, y, 0.1 * used).estimate, FirthFit(X[used], y[used]).estimate)


def test_a_rare_label_converges_among_many_sparse_terms(monkeypatch):
    """Here the rows of high leverage overstate the curvature, and uncorrected steps fall short."""
    monkeypatch.setattr("rarefit.solver.firth.MAX_STEPS", 35)
    rng = np.random.default_rng(0)
    X, y = (rng.random((1000, 80)) < 0.05).astype(float), np.arange(1000) < 10
    assert FirthFit(X, y).converged


@pytest.mark.parametrize("seed", range(6))
def test_every_profile_limit_is_found_under_complete_separation(seed):
    X, y = sample(seed, rows=40, strength=50)
    X[0, 1] = 10.0**seed
    fit = FirthFit(X, y)
    low, high = np.array([[fit.profile_limit(contrast, z) for contrast in np.eye(4)] for z in (-Z, Z)])
    assert (low < fit.estimate).all() and (fit.estimate < high).all()


def test_a_rough_fit_is_close_to_the_peak():
    X, y = sample(0, rows=600, columns=40, strength=0.3)
    rough, exact = (
        penalised_likelihood(FirthFit(X, y, rough=rough).estimate, X, y) for rough in (True, False)
    )
    assert exact - 1e-4 < rough <= exact + 1e-12
