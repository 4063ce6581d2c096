"""Follow-up time, sampling weights, sites, repeats and blanks, through the commands."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import rarefit
from rarefit import RarefitError
from rarefit.validation.sites import default_repeats

FOLLOWED = {"time": "years", "horizon": 5}


def cohort(n=1000, seed=0):
    """`risk` is the true risk by five years. Half of the patients leave before that."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    risk = expit(x - 1)
    event, leaving = rng.exponential(5 / -np.log1p(-risk)), rng.exponential(6, n)
    return pd.DataFrame(
        {"x": x, "risk": risk, "years": np.minimum(event, leaving), "died": 1 * (event <= leaving)}
    )


def survey(n=600):
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, n))
    sheet = pd.DataFrame({"x": x, "z": z, "y": 1 * (x + rng.logistic(size=n) > 1)})
    return sheet.assign(w=rng.integers(0, 3, n) + 4 * (sheet["y"] == 0), kind=np.digitize(z + x, [-1, 1]))


def copies(sheet):
    return sheet.loc[sheet.index.repeat(sheet["w"])].drop(columns="w")


def values(table):
    return table.set_index([name for name in table if name not in ("value", "low", "high")])["value"]


def metrics(run):
    return run.metrics.set_index("metric")["value"]


def message(run, check):
    return " ".join(run.checks.query("check == @check")["message"])


def test_censored_metrics_are_those_of_scikit_survival():
    found = metrics(rarefit.evaluate(cohort(), "died", scores="risk", **FOLLOWED))
    # From cumulative_dynamic_auc, brier_score and kaplan_meier_estimator in scikit-survival 0.28.
    assert found[["auroc", "brier", "observed_risk"]].tolist() == pytest.approx(
        [0.715833, 0.1826942, 0.2905276]
    )
    assert found["observed_over_expected"] == pytest.approx(0.2905276 / cohort()["risk"].mean())


def test_each_subgroup_has_its_own_kaplan_meier_risk():
    sheet = cohort().assign(arm=np.arange(1000) % 2)
    sheet = sheet[(sheet["arm"] == 0) | (sheet["years"] > 2) | (sheet["died"] == 1)]
    sheet = sheet.assign(arm=sheet["arm"].mask((sheet["years"] < 1) & (sheet["x"] > 1), 2))
    table = rarefit.evaluate(sheet, "died", scores="risk", subgroup="arm", **FOLLOWED).subgroups
    alone = metrics(rarefit.evaluate(sheet.query("arm == 1"), "died", scores="risk", **FOLLOWED))
    found = table.set_index(["subgroup", "metric"])["value"]
    for name in ("observed_risk", "auroc", "brier"):
        assert found["arm=1", name] == pytest.approx(alone[name])
    assert found["arm=2"].isna().all()  # Nobody in it reached the horizon.


def test_a_model_is_of_the_risk_by_its_horizon_and_is_evaluated_there(tmp_path):
    sheet, new = cohort(6000).drop(columns="risk"), cohort(6000, seed=1)
    run = rarefit.train(sheet, "died", penalty="none", out=tmp_path / "run", **FOLLOWED)
    x = run.effects.set_index("term").loc["x"]
    assert run.model.columns == ["x"] and x["low"] < np.e < x["high"]
    assert run.predictions["died_risk"].mean() == pytest.approx(new["risk"].mean(), rel=0.05)
    assert "independent censoring" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    found = metrics(rarefit.evaluate(new, model=tmp_path / "run"))
    assert found["observed_over_expected"] == pytest.approx(1, abs=0.05)
    in_days = rarefit.evaluate(new.eval("days = 365 * years"), model=run.model, time="days", horizon=1825)
    assert metrics(in_days)["auroc"] == found["auroc"] and "same time" in message(in_days, "horizon")


def test_ties_at_the_horizon_and_blank_times():
    sheet = pd.DataFrame(
        {"years": [5, 5, 7, 2, 2, 1, None], "died": [1, 0, 1, 0, 1, 0, 1], "s": np.arange(7) / 7}
    )
    run = rarefit.evaluate(sheet, "died", scores="s", **FOLLOWED)
    assert run.labels[["rows", "positives"]].to_numpy().tolist() == [[4, 2]]
    assert metrics(run)["observed_risk"] == pytest.approx(1 - 4 / 5 * 2 / 3)
    assert "1 row" in message(run, "no_weight")


def test_rotterdam_validates_on_gbsg(shared):
    rotterdam, gbsg = (pd.read_csv(shared / f"data/clinical/{name}.csv") for name in ("rotterdam", "gbsg"))
    rotterdam["status"] = rotterdam[["recur", "death"]].max(axis=1)
    rotterdam["rfstime"] = rotterdam["rtime"].where(rotterdam["recur"] == 1, rotterdam["dtime"])
    gbsg["size"] = pd.cut(gbsg["size"], [0, 20, 50, 999], labels=["<=20", "20-50", ">50"]).astype(str)
    features = ["age", "meno", "size", "grade", "nodes", "pgr", "er", "hormon"]
    model = rarefit.train(rotterdam, "status", features=features, time="rfstime", horizon=1826).model
    found = metrics(rarefit.evaluate(gbsg, model=model))
    assert found["observed_risk"] == pytest.approx(0.5083551)  # By scikit-survival.
    assert found["auroc"] > 0.7 and found["observed_over_expected"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("label", "other"), [("y", "kind"), ("kind", "y")])
def test_whole_number_weights_give_the_coefficients_of_repeated_rows(label, other):
    sheet, options = (
        survey().assign(x=survey()["x"].round(1)),
        {"ignore": [other, "z"], "penalty": "none", "repeats": 1},
    )
    weighted = rarefit.train(sheet, label, sample_weight="w", **options)
    repeated = rarefit.train(copies(sheet), label, **options)
    assert weighted.effects["coefficient"].tolist() == pytest.approx(repeated.effects["coefficient"].tolist())
    risks = [run.model.predict(sheet).filter(like="_risk") for run in (weighted, repeated)]
    pd.testing.assert_frame_equal(*risks, rtol=1e-5)
    assert weighted.model.outcome.prevalence == pytest.approx(repeated.model.outcome.prevalence)


def test_weighted_errors_are_the_sandwich_whatever_the_scale_of_the_weights():
    sheet = survey().query("w > 0")
    run = rarefit.train(
        sheet.eval("w = 1000 * w"), "y", features="x", sample_weight="w", penalty="none", repeats=1
    )
    X, w = np.column_stack([np.ones(len(sheet)), sheet["x"]]), sheet["w"].to_numpy()
    risk = expit(X @ run.effects["coefficient"])
    bread, scores = (
        np.linalg.inv(X.T * (w * risk * (1 - risk)) @ X),
        X.T * (w * (sheet["y"].to_numpy() - risk)),
    )
    expected = np.sqrt(np.diag(bread @ scores @ scores.T @ bread))
    assert run.effects["standard_error"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("threshold", ["prevalence", "sensitivity=0.8", "f1"])
def test_weighted_metrics_curves_and_subgroups_are_those_of_repeated_rows(threshold):
    sheet = survey().assign(s=lambda rows: expit(rows["x"] - 2))
    options = {"scores": "s", "subgroup": "kind", "threshold": threshold}
    weighted = rarefit.evaluate(sheet, "y", sample_weight="w", **options)
    repeated = rarefit.evaluate(copies(sheet), "y", **options)
    for table in ("metrics", "subgroups"):
        pd.testing.assert_series_equal(values(weighted.tables[table]), values(repeated.tables[table]))
    for curve, column in [("roc", "sensitivity"), ("precision_recall", "precision"), ("grid", "net_benefit")]:
        ours, theirs = (getattr(run.measured["test"], curve)[column] for run in (weighted, repeated))
        pd.testing.assert_series_equal(ours, theirs)


def test_sites_judge_the_model_of_shuffled_folds_within_each_site():
    rng = np.random.default_rng(0)
    site, x = rng.integers(4, size=6000), rng.normal(size=6000)
    y = 1 * (x / 2 + site - 3.5 + rng.logistic(size=6000) > 0)
    sheet = pd.DataFrame({"site": site, "x": x, "y": y, "patient": np.r_[0, np.arange(5999)]})
    by_site = rarefit.train(sheet, "y", folds="site", group="patient")
    plain = rarefit.train(sheet, "y", ignore="site", group="patient")
    assert by_site.model.equation == plain.model.equation and by_site.predictions["split"][1] == "excluded"
    table = by_site.metrics.set_index("metric")
    assert table["value"]["auroc"] == pytest.approx(0.63, abs=0.02)
    assert 0.7 < table["low"]["calibration_slope"] < 1 < table["high"]["calibration_slope"] < 1.5
    assert metrics(by_site)["average_precision"] > 1.2 * y.mean()
    curve = by_site.measured["cv"].calibration
    assert curve["risk"].between(curve["low"], curve["high"]).mean() > 0.8


def test_repeats_steady_the_estimates_and_the_first_is_written():
    sheet = survey(189).drop(columns=["w", "kind"])
    once, repeated = (
        [rarefit.train(sheet, "y", seed=seed, repeats=n) for seed in range(6)] for n in (1, None)
    )
    spreads = [np.std([metrics(run)["auroc"] for run in runs]) for runs in (once, repeated)]
    assert spreads[1] < spreads[0] / 2
    pd.testing.assert_frame_equal(once[0].predictions, repeated[0].predictions, atol=1e-3)
    assert "10 times" in message(repeated[0], "instability") and not message(once[0], "instability")
    counts = repeated[0].measured["cv"].counts.iloc[0]
    assert (counts["rows"], counts["tp"] + counts["fn"]) == (189, sheet["y"].sum())


def test_repeats_fall_off_with_rows_labels_terms_and_folds():
    assert [default_repeats(n, 1, 20, 5) for n in (189, 1000, 1500, 9000)] == [10, 10, 2, 1]
    assert [default_repeats(200, *sizes) for sizes in [(14, 20, 5), (1, 768, 5), (1, 20, 50)]] == [1, 1, 1]


def test_a_comparison_under_weights_and_repeats_is_paired():
    run = rarefit.train(survey(), "y", features="x", sample_weight="w", repeats=2, compare=True)
    rows = run.comparison.query("metric == 'brier'").set_index("variant")
    value, width = rows["value"], rows["high"] - rows["low"]
    assert value["balanced minus none"] == pytest.approx(value["balanced"] - value["none"])
    assert 0 < width["balanced minus none"] < width["none"] / 5


@pytest.fixture(scope="module")
def gappy():
    sheet = survey().assign(ward=lambda rows: np.where(rows["z"] > 0.5, "a", "b"))[["x", "z", "ward", "y"]]
    sheet.loc[:29, "x"], sheet.loc[20:49, "ward"], sheet.loc[100:119, "z"] = np.nan, None, np.nan
    return sheet


def test_missing_chooses_the_terms_and_the_rows(gappy):
    runs = {
        how: rarefit.train(gappy, "y", missing=how, penalty="none", repeats=1)
        for how in ("median", "complete")
    }
    filled = gappy.fillna({"x": gappy["x"].median(), "z": gappy["z"].median(), "ward": "b"})
    for run, sheet in zip(runs.values(), (filled, gappy.dropna()), strict=True):
        pd.testing.assert_frame_equal(
            run.effects, rarefit.train(sheet, "y", penalty="none", repeats=1).effects
        )
        assert "missing_values" not in set(run.checks["check"])
    assert (runs["complete"].predictions["split"] == "excluded").sum() == 70


def test_predict_names_the_risks_that_rest_on_blanks(gappy):
    def notes(model, rows):
        return [note.message for note in rarefit.predict(model, rows)[1] if note.check == "blank_cells"]

    model = rarefit.train(gappy, "y", repeats=1).model
    assert "In 30 rows" in notes(model, gappy)[0] and not notes(model, gappy[30:])
    telling = gappy.assign(z=gappy["z"].mask((gappy["y"] == 1) & (gappy.index % 5 == 0)))
    assert "'z'" in notes(rarefit.train(telling, "y", repeats=1).model, telling[200:])[0]


def test_rileys_count_has_every_slope_and_blames_the_right_side():
    sheet, options = survey(200), {"features": ["x", "z"], "splines": "on", "repeats": 1}
    assert "for 12 parameters" in message(
        rarefit.train(sheet, "kind", strategy="softmax", **options), "sample_size"
    )
    common = rarefit.train(sheet.assign(y=1 * (sheet.index % 5 > 0)), "y", positive=1, **options)
    assert message(common, "sample_size").startswith("Too few patients for 6 parameters")


@pytest.mark.parametrize(
    ("change", "options", "expected"),
    [
        ({}, {"time": "years"}, "go together"),
        ({}, {"time": "years", "horizon": "soon"}, "--horizon cannot be"),
        ({}, {"time": "years", "horizon": 500}, "No patient.*longest"),
        ({}, {"time": "years", "horizon": 1e-9}, "unit of 'years', which runs up to"),
        ({}, {**FOLLOWED, "features": "years"}, "cannot be a label or a feature"),
        ({}, {**FOLLOWED, "prevalence": 0.1}, "--sample-weight"),
        ({"years": -1}, FOLLOWED, "row.*0 or more"),
        ({"years": "soon"}, FOLLOWED, "plain number"),
        ({"died": np.arange(1000) % 3}, FOLLOWED, "one yes-or-no label"),
        ({"w": [None, 1] * 500}, {"sample_weight": "w", "ignore": "years"}, "row.*0 or more"),
        ({"w": 0}, {"sample_weight": "w", "ignore": "years"}, "no value above 0"),
        ({}, {"repeats": 0}, "1 or more"),
        ({}, {"repeats": 999, "ignore": "years"}, "at most 200"),
    ],
)
def test_a_design_that_cannot_apply_is_refused(change, options, expected):
    with pytest.raises(RarefitError, match=expected):
        rarefit.train(cohort().assign(**change), "died", **options)


def test_a_second_follow_up_time_warns_of_its_event():
    sheet = cohort().drop(columns="risk")
    sheet = sheet.assign(time_to_relapse=sheet["years"] * np.where(sheet["died"], 0.5, 1))
    run = rarefit.train(sheet, "died", repeats=1, splines="off", **FOLLOWED)
    warned = run.checks.query("severity == 'warning'").set_index("subject")["message"]
    assert "records the event at that time, --ignore it" in warned["time_to_relapse"]


def test_another_site_is_asked_only_for_options_that_evaluate_has():
    model = rarefit.train(cohort().drop(columns="risk"), "died", penalty="none", repeats=1, **FOLLOWED).model
    site = cohort(seed=1).rename(columns={"died": "status", "years": "followup_years"})
    with pytest.raises(RarefitError, match=r"no column 'died'.*with --labels"):
        rarefit.evaluate(site, model=model)
    with pytest.raises(RarefitError, match="--time followup_years") as error:
        rarefit.evaluate(site, "status", model=model)
    assert "--features" not in str(error.value)


def test_a_follow_up_time_stops_unless_an_option_settles_it():
    sheet = cohort().rename(columns={"years": "followup_years"})
    train = partial(rarefit.train, sheet, "died", repeats=1, splines="off")
    for command in (
        train,
        partial(train, features="*"),
        partial(rarefit.evaluate, sheet, "died", scores="risk"),
    ):
        with pytest.raises(RarefitError, match="--time followup_years with --horizon"):
            command()
    for options in ({"features": "followup_years"}, {"ignore": "followup_years"}):
        assert not message(train(**options), "follow_up")
    assert message(train(features="x"), "follow_up") and message(rarefit.audit(sheet, "died"), "follow_up")


def test_a_second_follow_up_time_is_no_feature_and_a_renamed_one_is_not_overlooked():
    sheet = cohort().drop(columns="risk").eval("survival_days = 365 * years")
    model = rarefit.train(sheet, "died", repeats=1, **FOLLOWED).model
    assert model.columns == ["x"]
    with pytest.raises(RarefitError, match="--time survival_days"):
        rarefit.evaluate(sheet.drop(columns="years"), model=model)


def test_a_code_for_a_missing_time_is_no_long_follow_up():
    sheet = cohort().drop(columns="risk")
    coded, blank = (
        sheet.assign(years=sheet["years"].mask(sheet.index % 9 == 0, gap)) for gap in (9999, np.nan)
    )
    run = rarefit.train(coded, "died", test=coded.head(300), splines="off", repeats=1, **FOLLOWED)
    assert "missing_codes" in set(run.checks["check"])
    expected = rarefit.train(blank, "died", test=blank.head(300), splines="off", repeats=1, **FOLLOWED)
    pd.testing.assert_frame_equal(run.metrics, expected.metrics)


def test_times_that_are_blank_mostly_without_the_event_are_not_left_out_in_silence():
    def checks(blank):
        gaps = sheet.assign(years=sheet["years"].mask(blank))
        return set(rarefit.evaluate(gaps, "died", scores="risk", **FOLLOWED).checks["check"])

    sheet = cohort()
    assert "blank_times" not in checks(sheet.index % 4 == 0)
    assert "blank_times" in checks((sheet.index % 4 == 0) & (sheet["died"] == 0))
    with pytest.raises(RarefitError, match=r"blank for 0.* of those with the event"):
        checks(sheet["died"] == 0)


def test_a_column_that_marks_the_censored_is_not_taken_for_the_event():
    sheet = cohort().assign(CNSR=lambda rows: 1 - rows["died"], cens=lambda rows: rows["died"])
    with pytest.raises(RarefitError, match="--positive"):
        rarefit.evaluate(sheet, "CNSR", scores="risk", **FOLLOWED)
    told = rarefit.evaluate(sheet, "CNSR", scores="risk", positive=0, **FOLLOWED)
    doubted = rarefit.evaluate(sheet, "cens", scores="risk", **FOLLOWED)
    pd.testing.assert_series_equal(metrics(told), metrics(doubted))
    assert "follow_up" in set(doubted.checks.query("severity == 'warning'")["check"])


def test_any_of_the_compared_models_gives_the_horizon():
    table = pd.DataFrame({"term": ["(intercept)", "x"], "coefficient": [-1, 1]})
    published = rarefit.import_equation(table, "died").model
    own = rarefit.train(cohort(), "died", features="x", splines="off", repeats=1, **FOLLOWED).model
    run = rarefit.evaluate(cohort(seed=1), model=[published, own])
    alone = rarefit.evaluate(cohort(seed=1), model=published, **FOLLOWED)
    pd.testing.assert_series_equal(metrics(run), metrics(alone))


def test_an_event_at_time_zero_has_a_weight_of_its_own():
    sheet = cohort().sort_values("years", ascending=False).assign(years=lambda rows: rows["years"] // 0.5 / 2)
    run = rarefit.train(sheet, "died", features="x", penalty="none", repeats=1, **FOLLOWED)
    fitted = run.model.layout.in_sheet_units(run.model.coef, run.model.intercept)[0]
    np.testing.assert_allclose(fitted, run.effects["coefficient"], atol=1e-5)
