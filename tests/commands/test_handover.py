"""What comes after training: comparing, importing and updating, and never testing on training rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import chi2, norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import rarefit
from rarefit import RarefitError
from rarefit.explain.likelihood import Sample, ratio_test
from rarefit.metrics.measure import measure
from rarefit.rows import Predictions, Rows


def cohort(seed, n=1500, shift=0.0, slope=1.0):
    rng = np.random.default_rng(seed)
    sheet = pd.DataFrame({"age": rng.normal(60, 10, n).round(1), "marker": rng.normal(size=n)})
    sheet["sex"] = rng.choice(["female", "male"], n)
    sheet["truth"] = (sheet["age"] - 60) / 10 + sheet["marker"] + 0.5 * (sheet["sex"] == "male") - 2
    sheet["died"] = (shift + slope * sheet["truth"] + rng.logistic(size=n) > 0).astype(int)
    return sheet.assign(new=expit(sheet["truth"]), old=expit((sheet["age"] - 60) / 10 - 1.5))


def equation(**terms):
    terms = {"(intercept)": -8, "age": 0.1, "marker": 1, "sex=male": 0.5} | terms
    return pd.DataFrame({"term": list(terms), "coefficient": list(terms.values())})


@pytest.fixture(scope="module")
def published():
    return rarefit.import_equation(equation(), "died").model


FEATURES = {"features": ["age", "marker", "sex"], "penalty": "none", "repeats": 1}


def compared(run, variant, label="died"):
    return run.comparison.query("variant == @variant and label == @label").set_index("metric")


def said(run, check):
    return " ".join(run.checks.query("check == @check")["message"])


def test_the_paired_auroc_interval_is_delongs():
    sheet = cohort(0)
    run, y = rarefit.evaluate(sheet, "died", scores=["old", "new"]), sheet["died"] == 1
    wins = [
        np.sign(sheet[name][y].to_numpy()[:, None] - sheet[name][~y].to_numpy()) / 2
        for name in ("new", "old")
    ]
    gain = wins[0] - wins[1]
    error = np.sqrt(gain.mean(axis=1).var(ddof=1) / y.sum() + gain.mean(axis=0).var(ddof=1) / (~y).sum())
    found = compared(run, "new minus old")
    expected = gain.mean() + norm.ppf([0.5, 0.025, 0.975]) * error
    np.testing.assert_allclose(found.loc["auroc", ["value", "low", "high"]].astype(float), expected)
    t, page = y.mean(), run.draw()["report.html"]
    benefit = [((sheet[name] >= t) * np.where(y, 1, -t / (1 - t))).mean() for name in ("new", "old")]
    assert found["value"]["net_benefit"] == pytest.approx(benefit[0] - benefit[1])
    assert found["value"]["log_loss"] == pytest.approx(log_loss(y, sheet["new"]) - log_loss(y, sheet["old"]))
    assert "“new” is better than “old” in AUROC, Brier score, log loss and net benefit." in page
    assert "ROC curves for died: old and new" in page


def test_paired_intervals_cover_with_repeated_patients():
    def study(seed, n):
        rng, patient = np.random.default_rng(seed), np.repeat(np.arange(n), 4)
        first, second = (rng.normal(size=n)[patient] + 0.3 * rng.normal(size=4 * n) for _ in range(2))
        y = (first + second - 1.5 + rng.logistic(size=n)[patient] > 0)[:, None].astype(float)
        risks = {"a": expit(first - 1.3)[:, None], "b": expit(first + second - 1.5)[:, None]}
        variants = {name: Predictions(risk, 1.0 * (risk > 0.25)) for name, risk in risks.items()}
        found = measure(
            ["y"], Rows(y, patient), variants["a"], thresholds=np.array([0.25]), variants=variants
        )
        table = found.comparison.query("variant == 'b minus a'").set_index("metric")
        return table.loc[["auroc", "brier", "log_loss", "net_benefit"]]

    truth = study(0, 50_000)["value"]
    covered = [truth.between(one["low"], one["high"]) for one in (study(seed, 150) for seed in range(1, 101))]
    assert np.mean(covered, axis=0).min() >= 0.9


def test_models_come_first_and_all_share_their_rows(published, tmp_path):
    sheet = cohort(1).assign(points=lambda rows: (rows["age"] // 10).mask(rows.index < 100))
    folder = rarefit.import_equation(equation(), "died").save(tmp_path / "paper")
    run = rarefit.evaluate(sheet, scores=["points", "new"], model=[folder / "model.json", published])
    names = ["paper", "model", "points", "new"]
    assert run.comparison["variant"].unique().tolist() == names + [f"{one} minus paper" for one in names[1:]]
    assert run.labels["rows"].tolist() == [1400] and run.predictions["died_observed"].tolist() == [
        *sheet["died"]
    ]
    assert compared(run, "new minus paper")["value"]["brier"] == pytest.approx(0)
    assert np.isnan(compared(run, "points")["value"]["brier"])
    assert "“model” and “paper” cannot be told apart" in run.draw()["report.html"]


def test_weights_count_in_a_comparison_as_repeated_rows_do():
    sheet = cohort(2, 500).assign(w=lambda rows: 1 + 2 * (rows["sex"] == "male"))
    weighted = rarefit.evaluate(sheet, "died", scores=["old", "new"], sample_weight="w")
    repeated = rarefit.evaluate(sheet.loc[sheet.index.repeat(sheet["w"])], "died", scores=["old", "new"])
    metrics = ["auroc", "brier", "log_loss", "net_benefit"]
    np.testing.assert_allclose(
        *(compared(run, "new minus old")["value"][metrics] for run in (weighted, repeated))
    )


def test_scales():
    sheet = cohort(3).assign(percent=lambda rows: 100 * rows["new"])
    run = rarefit.evaluate(sheet, "died", scores=["percent", "truth"], scale=["percent", "logit"])
    np.testing.assert_allclose(run.predictions["died_risk"], sheet["new"])
    assert compared(run, "truth minus percent")["value"]["log_loss"] == pytest.approx(0)
    with pytest.raises(RarefitError, match="which --scale probability does not allow"):
        rarefit.evaluate(sheet, "died", scores="percent", scale="probability")


def test_models_of_different_things_are_not_compared(published):
    sheet = cohort(4).assign(stroke=lambda rows: 1 - rows["died"])
    with pytest.raises(RarefitError, match="predicts 'stroke', and cannot be measured on 'died'"):
        rarefit.evaluate(sheet, model=[published, rarefit.import_equation(equation(), "stroke").model])
    models = [rarefit.train(sheet, "died", positive=value, **FEATURES).model for value in (1, 0)]
    with pytest.raises(RarefitError, match="opposite values"):
        rarefit.evaluate(sheet, model=models)


@pytest.mark.parametrize(
    "options", [{"penalty": "none"}, {"pairs": ["age:marker"], "splines": "marker"}], ids=str
)
def test_an_added_marker_is_judged_against_the_model_without_it(options):
    sheet, same = cohort(5, 500), {"features": ["age", "sex"], "test": cohort(6, 500), "repeats": 2}
    run = rarefit.train(sheet, "died", added="marker", **same, **options)
    without = rarefit.train(sheet, "died", **same, penalty=options.get("penalty"), splines="off")
    for variant, alone in (("without", without), ("with", run)):
        found = compared(run, variant).set_index("split", append=True)["value"]
        expected = alone.metrics.set_index(["metric", "split"])["value"]
        np.testing.assert_allclose(found["log_loss"], expected["log_loss"])
    assert (compared(run, "with minus without")["value"]["log_loss"] < 0).all()
    assert "“with” is better than “without”" in run.draw()["report.html"]


def test_the_likelihood_ratio_is_that_of_two_plain_fits():
    sheet = cohort(7, 400).assign(male=lambda rows: rows["sex"] == "male")
    deviance = [
        2
        * log_loss(
            sheet["died"],
            LogisticRegression(C=np.inf, solver="newton-cholesky").fit(X, sheet["died"]).predict_proba(X),
            normalize=False,
        )
        for X in (sheet[["age", "marker"]], sheet[["age", "marker", "male"]])
    ]
    run, ratio = rarefit.train(sheet, "died", added="sex", **FEATURES), deviance[0] - deviance[1]
    assert f"chi-square {ratio:.2f}, degrees of freedom 1, p = {chi2.sf(ratio, 1):.3g}" in said(run, "added")


def test_the_likelihood_ratio_keeps_its_level_with_repeated_patients_and_weights():
    rng, patient, rejected = np.random.default_rng(0), np.repeat(np.arange(200), 4), 0
    for _ in range(200):
        X = np.c_[np.ones(200), rng.normal(size=(200, 3))][patient]
        y = (X[:, 1] + rng.logistic(size=200)[patient] > 0).astype(int)
        weights = rng.uniform(0.2, 1.8, 200)[patient]
        rejected += ratio_test(Sample(X, y, 2, weights, patient), np.array([2, 3]))[2] < 0.05
    assert 4 <= rejected <= 18


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"added": "age", "features": "age"}, "other feature"),
        ({"added": "age", "compare": True}, "--compare"),
    ],
)
def test_an_added_marker_needs_something_to_compare(options, message):
    with pytest.raises(RarefitError, match=message):
        rarefit.train(cohort(0, 200), "died", **options)


@pytest.mark.parametrize("column", ["coefficient", "odds_ratio"])
def test_importing_effects_gives_the_models_risks(clinic, column, tmp_path):
    sheet = clinic.dropna().rename(columns={"marker": "-log p"})
    features = ["age", "-log p", "smoker", "site"]
    run = rarefit.train(sheet, ["died", "relapsed"], features=features, penalty="none", out=tmp_path / "run")
    table = tmp_path / "run" / "effects.csv"
    table = table if column == "coefficient" else pd.read_csv(table).drop(columns="coefficient")
    rarefit.import_equation(table, "died", out=tmp_path / "imported")
    imported, notes = rarefit.predict(tmp_path / "imported", sheet)
    np.testing.assert_allclose(imported["died_risk"], run.model.predict(sheet)["died_risk"], atol=1e-7)
    assert imported["died_flag"].isna().all() and not notes


def test_an_imported_equation_guesses_nothing(published):
    rows = pd.DataFrame({"age": [60, 60, 60], "marker": ["yes", "no", "no"], "sex": ["Male", "female", "x"]})
    with pytest.warns(UserWarning, match="does not list"):
        np.testing.assert_allclose(logit(published.predict(rows)["died_risk"]), [-0.5, -2, -2])
    for column in rows:
        with pytest.raises(RarefitError, match=f"no term '{column} \\(missing\\)'"):
            published.predict(rows.assign(**{column: rows[column].mask(rows.index == 1)}))
    with pytest.raises(RarefitError, match="rarefit update"):
        published.predict(rows, prevalence=0.1)
    run = rarefit.evaluate(cohort(0).replace({"died": {0: "alive", 1: "dead"}}), model=published)
    assert "states no prevalence" in run.draw()["report.html"] and "nan%" not in run.draw()["report.html"]
    assert "average case" not in published.explain(rows).draw()["report.html"]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"age (70 vs 52)": 1}, "describes a curve"),
        ({"age'": 1}, "describes a curve"),
        ({"age:sex (surface)": np.nan}, "describes a curve"),
        ({"age:sex=male": 1}, "product of terms"),
        ({"sex=male * age": 1}, "product of terms"),
        ({"marker": np.nan}, "needs a plain number"),
        ({"Intercept": 1}, "needs one row"),
        ({"age=old": 1}, "either one term"),
        ({"sex=(other)": 1}, "row for the reference"),
    ],
    ids=str,
)
def test_terms_that_cannot_be_imported(terms, message):
    with pytest.raises(RarefitError, match=message):
        rarefit.import_equation(equation(**terms), "died")


def test_update_restores_a_wrong_intercept_and_slope(published, tmp_path):
    sheet = cohort(8, 20_000, shift=0.3, slope=0.6)
    run = rarefit.update(published, sheet, out=tmp_path / "local")
    plain = LogisticRegression(C=np.inf, tol=1e-9).fit(sheet[["truth"]], sheet["died"])
    risk = rarefit.load(tmp_path / "local").predict(sheet)["died_risk"]
    np.testing.assert_allclose(risk, plain.predict_proba(sheet[["truth"]])[:, 1], atol=1e-4)
    np.testing.assert_allclose(risk, expit(0.3 + 0.6 * sheet["truth"]), atol=0.02)
    before, after = (compared(run, name)["value"]["calibration_slope"] for name in ("before", "after"))
    assert (before, after) == pytest.approx((0.6, 1), abs=0.03)
    (step,) = json.loads((tmp_path / "local" / "model.json").read_text())["updated_from"]
    assert (step["model"], step["method"]) == ("model", "slope") and step["slope"] == pytest.approx(
        [before], 1e-3
    )
    assert run.model.outcome.threshold == run.model.outcome.prevalence == pytest.approx(sheet["died"].mean())


def test_the_result_after_updating_never_saw_its_fold(published):
    sheet = cohort(9, 600, shift=1).assign(patient_id=np.arange(600) // 3)
    run = rarefit.update(published, sheet, method="intercept")
    fold = run.predictions["fold"].to_numpy(int)
    assert (pd.Series(fold).groupby(sheet["patient_id"]).nunique() == 1).all()
    elsewhere = rarefit.update(published, sheet[fold > 0], method="intercept").model
    np.testing.assert_allclose(
        run.predictions["died_risk"][fold == 0], elsewhere.predict(sheet[fold == 0])["died_risk"]
    )
    np.testing.assert_allclose(run.model.coef, published.coef)


def test_update_allows_for_censoring_and_sampling(published):
    sheet, rng = cohort(10, 20_000, shift=0.5), np.random.default_rng(0)
    event, left = np.where(sheet["died"], rng.uniform(0, 5, len(sheet)), 9), rng.exponential(6, len(sheet))
    followed = sheet.assign(years=np.minimum(event, left), died=(event < np.minimum(left, 9)).astype(int))
    sampled = sheet[(sheet["died"] == 1) | (sheet.index % 4 == 0)].assign(w=lambda rows: 4 - 3 * rows["died"])
    for rows, options in (
        (followed, {"time": "years", "horizon": 5}),
        (sampled, {"sample_weight": "w"}),
        (sampled, {"prevalence": sheet["died"].mean()}),
    ):
        model = rarefit.update(published, rows, method="intercept", **options).model
        assert model.updated_from[0].shift == pytest.approx([0.5], abs=0.08)
        assert model.horizon == options.get("horizon")


def test_a_label_that_is_too_rare_or_absent_is_not_updated(clinic, train_clinic):
    model = train_clinic(["died", "relapsed"], repeats=1).model
    for sheet in (clinic.drop(columns="relapsed"), clinic.assign(relapsed=(clinic.index < 3) * 1)):
        run = rarefit.update(model, sheet, repeats=1)
        assert "'relapsed' were not changed" in said(run, "not_updated") and run.draw()
        assert (run.model.coef[1] == model.coef[1]).all() and (run.model.coef[0] != model.coef[0]).any()
    with pytest.raises(RarefitError, match="Nothing can be updated"):
        rarefit.update(model, clinic.assign(died=1 - clinic["died"], relapsed=0))


@pytest.mark.parametrize("strategy", ["softmax", "ovo"])
def test_classes_of_an_image_model_are_updated(strategy, tmp_path):
    rng = np.random.default_rng(0)
    vectors, ids = rng.normal(size=(6000, 3)), [f"scan{k}.png" for k in range(6000)]
    pd.DataFrame({"id": ids, "embedding": list(vectors)}).to_parquet(tmp_path / "vectors.parquet")
    scores = np.r_[2 * vectors[:3000], vectors[3000:] + np.array([1, 0, -1])]
    sheet = pd.DataFrame({"image": ids, "kind": (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)})
    given = {"embeddings": tmp_path / "vectors.parquet"}
    rarefit.train(sheet[:3100], "kind", strategy=strategy, out=tmp_path / "run", **given)
    run = rarefit.update(tmp_path / "run", sheet[3000:], **given)
    risks = run.model.predict(sheet[3000:], **given).filter(like="_risk")
    assert np.abs(risks - softmax(scores[3000:], axis=1)).to_numpy().mean() < 0.02
    assert "Left out 100 rows" in said(run, "shared_images") and run.draw()
    assert run.predictions["observed"].tolist() == sheet["kind"][3000:].tolist()


def test_a_prevalence_that_the_rows_contradict_points_to_update():
    model, sheet = rarefit.train(cohort(0), "died", **FEATURES).model, cohort(1)
    older = sheet[sheet["age"] > 68]
    with pytest.warns(UserWarning, match="cases were oversampled.*rarefit update"):
        model.predict(older, prevalence=older["died"].mean())
    assert not rarefit.predict(model, sheet, prevalence=sheet["died"].mean())[1]


@pytest.mark.parametrize("ids", ["numbers", "text", "patients"])
def test_rows_that_trained_the_model_are_left_out(ids, tmp_path):
    sheet = cohort(0, 900)
    column = {
        "numbers": sheet.index + 1,
        "text": "R" + sheet.index.astype(str),
        "patients": sheet.index % 600,
    }
    sheet.insert(0, "patient_id" if ids == "patients" else "record_id", column[ids])
    training = sheet[:600] if ids != "patients" else sheet[sheet["patient_id"] < 100]
    training = training[:150] if ids == "patients" else training
    folder = rarefit.train(training, "died", **FEATURES).save(tmp_path / "run")
    for model in (folder, folder / "model.json", rarefit.load(folder)):
        run = rarefit.evaluate(sheet, model=model)
        trained = sheet.iloc[:, 0].isin(training.iloc[:, 0])
        assert (run.predictions["split"] == "excluded").tolist() == trained.tolist()
    with pytest.raises(RarefitError, match=r"Every row .* trained run"):
        rarefit.update(folder, training)


def test_cohorts_that_both_count_from_one_are_different_people(shared, tmp_path):
    rotterdam, gbsg = (pd.read_csv(shared / f"data/clinical/{name}.csv") for name in ("rotterdam", "gbsg"))
    rotterdam = rotterdam.rename(columns={"rtime": "rfstime", "recur": "status"})
    design = {"features": ["age", "nodes", "pgr"], "time": "rfstime", "horizon": 1826, "penalty": "none"}
    for group in (None, "pid"):
        folder = rarefit.train(rotterdam, "status", group=group, **design).save(tmp_path / "run", force=True)
        run = rarefit.evaluate(gbsg, model=folder)
        assert (run.predictions["split"] == "test").all() and "other people" in said(run, "none_shared")
        with pytest.raises(RarefitError, match="Every row"):
            rarefit.evaluate(rotterdam.sample(686, random_state=0), model=folder)


def test_rows_that_are_merely_equal_stay(tmp_path):
    folder = rarefit.train(sheet := cohort(0, 400), "died", **FEATURES).save(tmp_path / "run")
    run = rarefit.evaluate(sheet, model=folder)
    assert (run.predictions["split"] == "test").all() and "too good" in said(run, "shared_rows")
    assert not said(rarefit.evaluate(cohort(1, 400), model=folder), "shared_rows")


@pytest.mark.parametrize("score, code", [("new", -99), ("age", 999)])
def test_a_code_for_a_missing_score_is_no_score(score, code):
    sheet = cohort(0, 400)
    coded, blank = (
        rarefit.evaluate(sheet.assign(s=sheet[score].mask(sheet.index < 30, gap)), "died", scores="s")
        for gap in (code, np.nan)
    )
    pd.testing.assert_frame_equal(coded.metrics, blank.metrics)
    assert str(code) in said(coded, "missing_codes")


@pytest.mark.parametrize("threshold, score", [(0.3, "new"), (65, "age")])
def test_a_threshold_applies_only_to_the_scores_on_its_scale(threshold, score):
    sheet = cohort(0, 400)
    run = rarefit.evaluate(sheet, "died", scores=["new", "age"], threshold=threshold)
    found = run.comparison.query("metric == 'sensitivity'").set_index("variant")["value"]
    assert found[score] == pytest.approx((sheet[score][sheet["died"] == 1] >= threshold).mean())
    assert score == "age" or np.isnan(found.get("age", np.nan))


@pytest.mark.parametrize(
    "changes, check",
    [
        ({}, None),
        ({"sex": "female"}, None),
        ({"sex": "M"}, "new_level"),
        ({"marker": [1, 2] * 25}, "other_units"),
        ({"age": lambda rows: 12 * rows["age"]}, "other_units"),
    ],
)
def test_an_imported_equation_notices_another_coding_or_unit(published, changes, check):
    _, notes = rarefit.predict(published, cohort(0, 50).assign(**changes))
    assert [note.check for note in notes] == ([check] if check else [])


@pytest.mark.parametrize("reference", ["Ref.", "1.00 (reference)"])
def test_a_level_can_be_marked_as_the_reference(reference):
    ratios = {"(intercept)": "0.25", "sex=female": reference, "sex=male": "4", "smoker": "1"}
    table = pd.DataFrame({"term": list(ratios), "odds_ratio": list(ratios.values())})
    model = rarefit.import_equation(table, "died").model
    risks = model.predict(pd.DataFrame({"sex": ["female", "male"], "smoker": 0}))["died_risk"]
    np.testing.assert_allclose(risks, [0.2, 0.5])


def test_an_update_warns_that_it_undoes_a_correction_for_oversampling():
    model = rarefit.train(cohort(0, 400), "died", prevalence=0.02, **FEATURES).model
    assert "give --prevalence again" in said(rarefit.update(model, cohort(1, 400), repeats=1), "sampling")
    assert not said(rarefit.update(model, cohort(1, 400), repeats=1, prevalence=0.02), "sampling")


@pytest.fixture(scope="module")
def graded():
    def rows(seed):
        sheet = cohort(seed, 400)
        noisy = sheet["truth"] + np.random.default_rng(seed).logistic(size=400)
        return sheet.assign(grade=pd.cut(noisy, [-99, -3, -1, 99], labels=["I", "II", "III"]).astype(str))

    return rarefit.train(rows(0), "grade", **FEATURES).model, rows(1)


def test_a_model_of_classes_is_measured_on_the_classes_that_count_as_positive(graded):
    model, sheet = graded
    options = {"positive": ["II", "III"], "threshold": 0.6}
    summed = sheet.assign(score=model.predict(sheet)[["II_risk", "III_risk"]].sum(axis=1))
    expected = rarefit.evaluate(summed, "grade", scores="score", **options)
    run = rarefit.evaluate(sheet, model=model, **options)
    pd.testing.assert_frame_equal(run.metrics, expected.metrics)
    assert "report.html" in run.draw()
    with pytest.raises(RarefitError, match="--positive applies to one finding"):
        rarefit.update(model, sheet, positive="III")


def test_classes_whose_risks_point_the_wrong_way_are_not_updated(graded):
    model, sheet = graded
    with pytest.raises(RarefitError, match="Nothing can be updated"):
        rarefit.update(model, sheet.replace({"grade": {"I": "III", "III": "I"}}))
