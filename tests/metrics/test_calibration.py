import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit

from rarefit.model import Labels
from rarefit.rows import Rows
from rarefit.solver.newton import fit_line


@given(st.integers(0, 10_000), st.sampled_from([0.01, 1, 30]), st.sampled_from([3, 0.5]))
def test_no_optimiser_finds_a_better_line(seed, scale, slope_sd):
    rng = np.random.default_rng(seed)
    truth = rng.normal(-2, 1.5, 200)
    y, weights = rng.random(200) < expit(truth), rng.random(200) * 2
    logit = scale * (rng.choice([-1, 1]) * truth + rng.normal(3, 1, 200))

    def objective(line):
        z = line[0] + line[1] * logit
        return weights @ (np.logaddexp(0, z) - y * z) + ((line[1] - 1) / slope_sd) ** 2 / 2

    line = fit_line(y, logit, weights, slope_sd)
    best = minimize(objective, [0, 0], bounds=[(None, None), (0, None)])
    assert objective(line) <= best.fun + 1e-8
    assert line[1] >= 0


@pytest.mark.parametrize("slope_sd", [3, 0.5])
@pytest.mark.parametrize("scale", [1, 1000])
def test_separated_labels_give_a_finite_line(slope_sd, scale):
    logit = np.linspace(-3, 3, 50) * scale
    intercept, slope = fit_line(logit > 2 * scale, logit, None, slope_sd)
    assert np.isfinite([intercept, slope]).all()
    assert expit(intercept + slope * logit).sum() == pytest.approx((logit > 2 * scale).sum(), abs=1e-3)


def test_constant_logits_move_to_the_prevalence():
    intercept, slope = fit_line(np.arange(10) < 2, np.full(10, 3.0), None, 0.5)
    assert (expit(intercept + 3), slope) == pytest.approx((0.2, 1))


def test_labels_of_one_kind_expect_about_half_a_row():
    logit = np.linspace(-1, 1, 100)
    intercept, slope = fit_line(np.zeros(100), logit, None, 0.5)
    assert expit(intercept + slope * logit).sum() == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize("logit", [np.repeat([-36.0, 36.0], [90, 10]), np.linspace(-500, 900, 100)])
def test_the_intercept_matches_the_count_however_extreme_the_logits(logit):
    y = (np.arange(100) % 4 == 0).astype(float)
    assert expit(fit_line(y, logit, None, 0)[0] + logit).sum() == pytest.approx(25)


@pytest.mark.parametrize("outlier", [0, 1e6])
def test_pooling_many_rows_in_bins_gives_the_same_line(outlier):
    rng = np.random.default_rng(0)
    logits = rng.normal([-3, 0], [1.5, 0.01], (20_000, 2))
    y = np.where(rng.random(logits.shape) < 0.1, np.nan, rng.random(logits.shape) < expit(0.8 * logits - 1))
    logits[0], y[0], weights = outlier, 1, rng.random(len(y))
    pooled = Labels.of("ab").calibrated(logits, Rows(y, weights=weights))
    np.testing.assert_allclose([pooled.shift, pooled.slope], fit_line(y.T, logits.T, weights, 0.5), atol=2e-3)
