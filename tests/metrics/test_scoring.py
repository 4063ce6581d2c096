from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from rarefit.metrics.intervals import Cohort, Z, average, difference
from rarefit.metrics.risks import odds_factor, restate
from rarefit.metrics.scoring import ScoredLabel, are_probabilities

PEERS = {
    "average_precision": lambda y, risk, w: sk.average_precision_score(y, risk, sample_weight=w),
    "brier": lambda y, risk, w: sk.brier_score_loss(y, risk, sample_weight=w),
    "log_loss": lambda y, risk, w: sk.log_loss(y, risk, sample_weight=w),
    "observed_over_expected": lambda y, risk, w: (w @ y) / (w @ risk),
    "sensitivity": lambda y, risk, w: sk.recall_score(y, risk >= 0.2, sample_weight=w),
    "specificity": lambda y, risk, w: sk.recall_score(~y, risk < 0.2, sample_weight=w),
    "ppv": lambda y, risk, w: sk.precision_score(y, risk >= 0.2, sample_weight=w),
    "npv": lambda y, risk, w: sk.precision_score(~y, risk < 0.2, sample_weight=w),
    "f1": lambda y, risk, w: sk.f1_score(y, risk >= 0.2, sample_weight=w),
}


def study(seed, n=300, level=-2):
    """Right risks, rounded so that some tie."""
    rng = np.random.default_rng(seed)
    risk = expit(rng.normal(level, 1.3, n).round(1))
    return rng.random(n) < risk, risk


def scored(y, risk, groups=None, fold=None, population=None, weight=None, by_site=False):
    if population and 0 < (share := (y == 1).sum() / max((y >= 0).sum(), 1)) < 1:
        weight = np.where(y, 1, odds_factor(population, share))
    cohort = replace(Cohort.of(len(y), groups, fold, weight=weight), by_site=by_site)
    return ScoredLabel.of(y, risk, risk >= 0.2, cohort, probabilities=are_probabilities(risk))


@pytest.mark.parametrize("population", [None, 0.01])
@pytest.mark.parametrize("seed", range(3))
def test_estimates_match_scikit_learn(seed, population):
    y, risk = study(seed)
    prevalence = population or y.mean()
    weights = np.where(y, prevalence / y.mean(), (1 - prevalence) / (1 - y.mean()))
    found = scored(y, risk, population=population).estimates()
    assert found["auroc"].value == pytest.approx(sk.roc_auc_score(y, risk))
    for metric, peer in PEERS.items():
        assert found[metric].value == pytest.approx(peer(y, risk, weights)), metric


def test_draws_are_the_metrics_of_resampled_patients():
    y, risk = study(0)
    patient = np.arange(300) // 3
    label = scored(y, risk, patient)
    found, cohort = label.estimates(), label.ranking.cohort
    for draw in range(3):
        weights = cohort.multiplicity[cohort.bundle, draw].astype(float)
        assert weights.sum() == 300 and (weights.reshape(-1, 3).std(axis=1) == 0).all()
        for metric, peer in PEERS.items():
            expected, value = peer(y, risk, weights), found[metric].value
            if metric == "average_precision":  # Its draws follow the tangent.
                expected = value + 1e6 * (peer(y, risk, 1 + (weights - 1) / 1e6) - value)
            assert found[metric].draws[draw] == pytest.approx(expected, rel=1e-5), metric


def test_bundles_and_tangents_keep_the_variance_of_average_precision():
    rng = np.random.default_rng(0)
    risk = expit(rng.normal(-2, 1.3, 4000))
    y = rng.random(4000) < risk
    resamples = rng.integers(4000, size=(300, 4000))
    plain = np.std([sk.average_precision_score(y[rows], risk[rows]) for rows in resamples])
    assert scored(y, risk).estimates()["average_precision"].draws.std() == pytest.approx(plain, rel=0.15)


def test_copies_of_a_patients_row_add_no_certainty():
    y, risk = study(1, 500)
    once = scored(y, risk).estimates()
    copied = scored(y.repeat(4), risk.repeat(4), np.arange(500).repeat(4)).estimates()
    for metric, estimate in once.items():
        width = copied[metric].high - copied[metric].low
        assert width == pytest.approx(estimate.high - estimate.low, rel=0.15), metric


@pytest.mark.parametrize("rows_each", [1, 5])
def test_three_of_three_is_not_certainty(rows_each):
    y, patient = np.repeat(np.arange(100) < 3, rows_each), np.repeat(np.arange(100), rows_each)
    found = scored(y, np.where(y, 0.9, 0.1), patient).estimates()
    assert (found["sensitivity"].value, found["sensitivity"].low) == pytest.approx((1, 0.438503))
    for metric in ("auroc", "average_precision", "ppv", "f1"):
        assert (found[metric].value, found[metric].high) == (1, 1) and found[metric].low < 0.7
    assert not found["calibration_slope"].defined
    assert average([found["sensitivity"]] * 2).low < 0.7
    assert difference(found["auroc"], found["auroc"]).low < -0.3


def test_a_nearly_perfect_auroc_is_no_more_certain_than_a_perfect_one():
    y, score = np.arange(1000) >= 970, np.arange(1000.0)
    perfect = scored(y, score).estimates()["auroc"]
    score[[969, 970]] = 970, 969
    assert scored(y, score).estimates()["auroc"].low < perfect.low


def test_auroc_compares_rows_within_their_fold_and_precision_pools_them():
    y, risk = study(2, 600)
    fold = np.repeat([0, 1, 2], [100, 200, 300])
    label = scored(y, risk + fold / 10, fold=fold)
    parts = [(y[fold == k], risk[fold == k]) for k in range(3)]
    area = np.average(
        [sk.roc_auc_score(*p) for p in parts], weights=[p[0].sum() * (~p[0]).sum() for p in parts]
    )
    precision = sk.average_precision_score(y, risk + fold / 10)
    assert label.estimates()["auroc"].value == pytest.approx(area)
    assert label.estimates()["average_precision"].value == pytest.approx(precision)
    roc, recall = label.curves()["roc"], label.curves()["precision_recall"]
    assert np.trapezoid(roc["sensitivity"], roc["false_positive_rate"]) == pytest.approx(area, abs=0.003)
    assert recall["precision"][1:].mean() == pytest.approx(precision, abs=0.02)


def test_a_model_that_knows_only_the_prevalence_is_at_chance():
    y, fold = np.arange(500) < 7, np.arange(500) % 5
    risk = np.array([y[fold != k].mean() for k in range(5)])[fold]
    assert sk.roc_auc_score(y, risk) < 0.42
    area = scored(y, risk, fold=fold).estimates()["auroc"]
    assert area.low < area.value == 0.5 < area.high


def test_widening_fades_as_the_signal_outgrows_the_features():
    y, risk = study(3, 20_000)
    assert scored(y, risk[::-1]).ranking.widened_z(10) == pytest.approx(Z * np.sqrt(3))
    ranking = scored(y, risk).ranking
    assert Z < ranking.widened_z(10) < 1.02 * Z < 1.2 * Z < ranking.widened_z(2000)


def test_restated_risks_are_calibrated_for_the_population():
    y, risk = study(4, 100_000, level=-4)
    kept = y | (np.arange(len(y)) % 20 == 0)
    label, whole = scored(y[kept], risk[kept], population=y.mean()), scored(y, risk).estimates()
    for metric, estimate in label.estimates().items():
        assert estimate.low < whole[metric].value < estimate.high, metric
    curve = pd.DataFrame(label.curves()["calibration"])
    assert curve["risk"].between(curve["low"], curve["high"]).mean() > 0.8


def test_risks_rounded_to_zero_do_not_flatten_the_slope():
    y, risk = study(7, 20_000, level=-4)
    assert (risk.round(2)[y] == 0).any()
    assert scored(y, risk.round(2)).estimates()["calibration_slope"].value == pytest.approx(1, abs=0.1)


def test_the_calibration_curve_shows_inflated_risks():
    y, risk = study(5, 50_000)
    curve = scored(y, restate(risk, 0.2, 0.5)).curves()["calibration"]
    errors = np.abs(curve["observed"] - restate(curve["risk"], 0.5, 0.2))
    assert errors.mean() < 0.015 and (errors < curve["high"] - curve["low"]).all()


def test_the_calibration_curve_does_not_smooth_over_a_sparse_middle():
    rng = np.random.default_rng(0)
    risk = np.r_[expit(rng.normal(-5, 1.5, 900)), expit(rng.normal(5, 1.5, 300)), np.linspace(0.3, 0.7, 20)]
    y = (rng.random(len(risk)) < risk) & (np.abs(risk - 0.5) > 0.21)
    curve = pd.DataFrame(scored(y, risk).curves()["calibration"]).query("0.4 < risk < 0.6")
    assert len(curve) > 2 and (curve["observed"] < 0.1).all() and (curve["high"] < curve["risk"]).all()


def test_the_slope_within_sites_has_an_intercept_for_each():
    (y, risk), rng = study(8, 900), np.random.default_rng(0)
    site, weight = np.arange(900) % 3, rng.uniform(0.2, 3, 900)
    logit = 2 * np.log(risk / (1 - risk)) + site
    found = scored(y, expit(logit), fold=site, weight=weight, by_site=True).estimates()
    peer = LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    slope = peer.fit(np.column_stack([logit, np.eye(3)[site]]), y, weight).coef_[0, 0]
    assert found["calibration_slope"].value == pytest.approx(slope)


@pytest.mark.parametrize("seed", range(3))
def test_weighted_estimates_match_scikit_learn_and_their_scale_plays_no_part(seed):
    (y, risk), weight = study(seed), np.random.default_rng(seed).lognormal(size=300)
    found, scaled = (scored(y, risk, weight=weight * scale).estimates() for scale in (1, 1e4))
    assert found["auroc"].value == pytest.approx(sk.roc_auc_score(y, risk, sample_weight=weight))
    for metric, peer in PEERS.items():
        assert found[metric].value == pytest.approx(peer(y, risk, weight)), metric
    for metric, one in found.items():
        assert (scaled[metric].low, scaled[metric].high) == pytest.approx((one.low, one.high), rel=1e-4), (
            metric
        )


def test_the_grid_and_the_histogram_count_every_row():
    y, risk = study(6)
    curves = scored(y, risk).curves(threshold=risk[0])
    grid, spread = curves["grid"], curves["spread"]
    assert risk[0] in grid["threshold"]
    assert grid["tp"].tolist() == [(risk[y] >= t).sum() for t in grid["threshold"]]
    assert grid["tn"].tolist() == [(risk[~y] < t).sum() for t in grid["threshold"]]
    assert (spread["positives"].sum(), spread["negatives"].sum()) == (y.sum(), (~y).sum())


cells = st.tuples(
    st.sampled_from([0, 1, np.nan]),
    st.sampled_from([0, 1e-300, 0.1, 0.3, 0.5, 1, np.nan]),
    st.integers(0, 5),
)


@pytest.mark.filterwarnings("error")
@given(st.lists(cells, min_size=1, max_size=25), st.sampled_from([None, 0.01]), st.sampled_from([1, 3]))
def test_odd_little_studies_give_ordered_intervals_or_nothing(rows, population, n_folds):
    y, risk, patient = map(np.array, zip(*rows, strict=True))
    label = scored(y, risk, patient, patient % n_folds, population=population)
    for metric, estimate in label.estimates().items():
        if estimate.defined:
            assert -np.inf < estimate.low <= estimate.value <= estimate.high < np.inf, metric
            assert estimate.low < estimate.high, metric
    if curves := label.curves():
        assert curves["spread"]["positives"].sum() == label.ranking.y.sum()
