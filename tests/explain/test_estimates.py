"""effects.csv, through `train`: the values that R gives, and what is left empty."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import rarefit

Z = 1.959963984540054
FEATURES = ["age", "sex", "Killip", "sysbp", "pulse", "pmi", "miloc"]
INTERVAL = ["standard_error", "low", "high"]


@pytest.fixture(scope="module")
def train_gusto(shared):
    def train(**options):
        path = shared / "data" / "clinical" / "gusto.csv"
        return rarefit.train(path, labels="day30", features=FEATURES, penalty="none", folds=3, **options)

    return train


def assert_as_in_r(effects, column, expected):
    names = effects["term"].str.replace("=", "").replace("(intercept)", "(Intercept)")
    assert dict(zip(names, effects[column], strict=True)) == pytest.approx(expected, abs=1e-7)


def test_gusto_matches_glm(train_gusto, reference):
    effects, glm = train_gusto().effects, reference["gusto"]["glm"]
    assert list(effects) == ["label", "term", "coefficient", "standard_error", "odds_ratio", "low", "high"]
    assert_as_in_r(effects, "coefficient", glm["coef"])
    assert_as_in_r(effects, "standard_error", glm["se"])
    for column, z in {"low": -Z, "odds_ratio": 0, "high": Z}.items():
        assert_as_in_r(effects, column, {t: np.exp(b + z * glm["se"][t]) for t, b in glm["coef"].items()})


def test_repeated_patients_get_cluster_robust_errors(train_gusto, reference):
    run = train_gusto(group="regl")
    assert_as_in_r(run.effects, "standard_error", reference["gusto"]["cluster_se"]["hc0_cadjust"])
    assert "few_clusters" in set(run.checks["check"])


def test_class_weights_get_sandwich_errors(train_gusto, reference):
    effects, weighted = train_gusto(weights="balanced").effects, reference["gusto"]["class_weighted"]
    assert_as_in_r(effects, "coefficient", weighted["coef"])
    assert_as_in_r(effects, "standard_error", weighted["se_hc0"])


def test_splines_match_rms_and_have_no_odds_ratio(train_gusto, reference, shared):
    run, splines = train_gusto(splines="on"), reference["gusto"]["splines"]
    between_quartiles = run.effects["term"].str.contains(" vs ")
    assert between_quartiles.sum() == len(splines["knots"])
    assert_as_in_r(run.effects[~between_quartiles], "coefficient", splines["coef"])
    curved = run.effects["term"].str.rstrip("'").isin(splines["knots"])
    assert run.effects["odds_ratio"].isna().equals(curved)
    first_rows = pd.read_csv(shared / "data" / "clinical" / "gusto.csv", nrows=10)
    np.testing.assert_allclose(
        run.model.predict(first_rows)["day30_risk"], splines["first_10_risks"], atol=1e-5
    )


def test_firth_matches_brglm2_and_predicts_with_a_corrected_intercept(shared, reference):
    table = pd.read_csv(shared / "reference" / "endometrial.csv")
    run = rarefit.train(table, labels="HG", penalty="firth")
    assert_as_in_r(run.effects, "coefficient", reference["firth"]["coef"])
    assert_as_in_r(run.effects, "standard_error", reference["firth"]["se"])
    nv = run.effects.set_index("term").loc["NV"]
    assert 1 < nv["low"] < nv["odds_ratio"] < nv["high"] / 100  # Wald's would hold 1, and be symmetric.
    assert run.model.predict(table)["HG_risk"].mean() == pytest.approx(table["HG"].mean())


def test_firth_intervals_do_not_narrow_when_each_patients_row_is_copied(clinic):
    visits = clinic[["smoker", "clock", "sick"]].assign(patient=[f"p{i}" for i in clinic.index])
    copied = pd.concat([visits, visits.assign(clock=visits["clock"] + 1e-4)] * 2, ignore_index=True)
    once, repeated = (
        rarefit.train(t, labels="sick", group="patient", penalty="firth") for t in (visits, copied)
    )
    np.testing.assert_allclose(repeated.effects[INTERVAL][1:], once.effects[INTERVAL][1:], rtol=0.1)


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "elastic-net"])
def test_penalised_effects_have_no_interval_and_reproduce_the_model(clinic, penalty):
    options = {"features": ["smoker", "ward"], "reference": {"ward": "north"}, "penalty": penalty}
    run = rarefit.train(clinic, labels="sick", **options)
    effects = run.effects.set_index("term")
    assert effects[INTERVAL].isna().all(axis=None)
    assert run.checks["message"].str.contains("--penalty none or --penalty firth.*ward=north").any()
    rows = pd.DataFrame({"smoker": [0, 1, 0], "ward": ["north", "north", "east"]})
    north, smoker, east = logit(run.model.predict(rows)["sick_risk"])
    stated = effects.loc[["(intercept)", "smoker", "ward=east"], "coefficient"]
    np.testing.assert_allclose(stated, [north, smoker - north, east - north])
    assert "ward=north" not in effects.index


@pytest.mark.parametrize(
    ("strategy", "label", "ratio"),
    [
        ("softmax", "c vs a", 16 / 9 / (7 / 30)),
        ("ovo", "b vs c", 21 / 16 / (12 / 7)),
        ("ovr", "a vs rest", 9 / 37 / (30 / 19)),
    ],
)
def test_multiclass_effects_say_which_classes_they_compare(strategy, label, ratio):
    exposed, kind = np.divmod(np.repeat(np.arange(6), [30, 12, 7, 9, 21, 16]), 3)
    table = pd.DataFrame({"exposed": exposed, "kind": np.array(list("abc"))[kind]})
    effects = rarefit.train(table, labels="kind", strategy=strategy, penalty="none").effects
    assert effects.set_index(["label", "term"]).loc[(label, "exposed"), "odds_ratio"] == pytest.approx(ratio)


def test_unknown_labels_sit_out_and_a_label_with_no_positive_has_no_effects(clinic):
    table = clinic[["smoker"]].assign(sick=clinic["sick"].mask(clinic.index < 200), never=0)
    effects = rarefit.train(table, labels=["sick", "never"], penalty="none").effects
    assert set(effects["label"]) == {"sick"}
    rates = table.groupby("smoker")["sick"].mean()
    np.testing.assert_allclose(expit(effects["coefficient"].cumsum()), rates)


def test_redundant_columns_are_named_and_leave_the_baseline_effects(shared):
    run = rarefit.train(shared / "hard" / "collinear.csv", labels="y", penalty="none")
    assert {"a_copy", "a_plus_b"} <= set(run.checks["subject"])
    assert_as_in_r(
        run.effects.round(6), "coefficient", {"(Intercept)": -1.516670, "a": 1.377199, "b": -0.812290}
    )


def test_wide_noise_is_penalised_warned_about_and_scored_on_held_out_rows(shared):
    run = rarefit.train(shared / "hard" / "wide.csv", labels="y")
    assert run.effects[INTERVAL].isna().all(axis=None)
    assert "warning" in set(run.checks["severity"])
    assert set(run.metrics["split"]) == {"cv"}
    assert run.metrics.query("metric == 'auroc'")["value"].max() < 0.75


def test_a_fit_too_wide_for_a_covariance_keeps_its_odds_ratios_and_says_why(clinic, monkeypatch):
    options = {"labels": "sick", "features": ["smoker", "ward"], "penalty": "none"}
    whole = rarefit.train(clinic, **options).effects
    monkeypatch.setattr("rarefit.explain.explanation.MOST_INFERRED", 2)
    run = rarefit.train(clinic, **options)
    np.testing.assert_allclose(run.effects["coefficient"], whole["coefficient"], atol=1e-4)
    assert run.effects[INTERVAL].isna().all(axis=None)
    assert run.checks["message"].str.contains("at most 2 coefficients").any()
