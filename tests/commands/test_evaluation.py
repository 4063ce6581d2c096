import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as sk

import rarefit
from rarefit.notes import RarefitError


def make_sheet(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(600, 2))
    risk = expit(1.5 * x - 2)
    y = (rng.random(x.shape) < risk).astype(int)
    return pd.DataFrame(
        {
            "who": [f"p{i // 2}" for i in range(600)],
            "sex": np.repeat(["F", "M"], 300),
            **{"u": x[:, 0], "v": x[:, 1], "a": y[:, 0], "b": y[:, 1]},
            **{"a_pred": risk[:, 0], "b_pred": risk[:, 1]},
        }
    )


@pytest.fixture
def sheet():
    return make_sheet(0)


@pytest.fixture(scope="module")
def trained():
    return rarefit.train(
        make_sheet(1), labels=["a", "b"], features=["u", "v"], group="who", threshold="youden"
    )


def values(run):
    return run.metrics.set_index(["label", "metric"])["value"].sort_index()


def checks(run):
    return set(run.checks["check"])


def test_scores_are_measured_and_saved(sheet, tmp_path):
    run = rarefit.evaluate(
        sheet, "a..b_pred", scores="{label}_pred", group="who", subgroup="sex", out=tmp_path / "r"
    )
    value = values(run)
    assert value["b", "auroc"] == pytest.approx(sk.roc_auc_score(sheet["b"], sheet["b_pred"]))
    assert value["a", "threshold"] == pytest.approx(sheet["a"].mean())
    assert run.predictions["a_flag"].tolist() == (sheet["a_pred"] >= sheet["a"].mean()).tolist()
    assert set(run.subgroups["subgroup"]) == {"sex=F", "sex=M"} and run.labels["patients"].tolist() == [
        300,
        300,
    ]
    assert "warning" not in set(run.checks["severity"])
    saved = {path.name for path in (tmp_path / "r").iterdir()}
    assert {"report.html", "metrics.csv", "predictions.csv", "subgroups.csv", "checks.csv"} <= saved


@pytest.mark.parametrize(("rule", "optimistic"), [("youden", True), ("sensitivity=0.9", True), (0.3, False)])
def test_a_tuned_threshold_is_marked(sheet, rule, optimistic):
    run = rarefit.evaluate(sheet, "a", scores="a_pred", threshold=rule)
    assert ("optimistic_threshold" in checks(run)) == optimistic


def test_scores_that_only_rank(sheet, tmp_path):
    run = rarefit.evaluate(sheet, "a", scores="u", out=tmp_path / "r")
    assert set(values(run).dropna()["a"].index) == {"auroc", "average_precision"}
    assert "not_probabilities" in checks(run)
    flagged = values(rarefit.evaluate(sheet, "a", scores="u", threshold=1.5))
    assert flagged["a", "sensitivity"] == pytest.approx(sk.recall_score(sheet["a"], sheet["u"] >= 1.5))


def test_rows_without_a_score_are_left_out(sheet):
    sheet.loc[:99, "a_pred"] = np.nan
    run, rest = rarefit.evaluate(sheet, "a", scores="a_pred"), sheet[100:]
    assert values(run)["a", "brier"] == pytest.approx(sk.brier_score_loss(rest["a"], rest["a_pred"]))
    assert (run.predictions["split"] == "excluded").sum() == 100 and "missing_scores" in checks(run)


def test_a_constant_score_flags_nobody(sheet):
    run = rarefit.evaluate(sheet.assign(a_pred=0.2), "a", scores="a_pred")
    assert values(run)["a", "auroc"] == 0.5 and run.predictions["a_flag"].isna().all()


def test_scores_are_judged_at_another_prevalence(sheet):
    run = rarefit.evaluate(sheet, "a", scores="a_pred", prevalence=0.01, threshold=0.2)
    value = values(run)["a"]
    found, alarms = 0.01 * value["sensitivity"], 0.99 * (1 - value["specificity"])
    assert (value["threshold"], value["ppv"]) == pytest.approx((0.2, found / (found + alarms)))
    assert "calibration" in checks(run)


@pytest.mark.parametrize("probabilities", [True, False])
def test_scores_for_classes(probabilities, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=300)
    logits = rng.normal(size=(300, 3)) + 2 * np.eye(3)[y]
    scores = softmax(logits, axis=1) if probabilities else logits
    sheet = pd.DataFrame(scores, columns=["p_x", "p_y", "p_z"]).assign(kind=np.array(list("xyz"))[y])
    value = values(rarefit.evaluate(sheet, "kind", scores="p_{label}", out=tmp_path / "r"))["macro"]
    assert value["accuracy"] == pytest.approx((logits.argmax(axis=1) == y).mean())
    assert value["log_loss"] == pytest.approx(
        sk.log_loss(y, scores) if probabilities else np.nan, nan_ok=True
    )


def test_a_class_that_no_row_has_can_still_be_predicted():
    scores = np.full((4, 4), 0.1) + 0.6 * np.eye(4)
    sheet = pd.DataFrame(scores, columns=["p_x", "p_y", "p_z", "p_w"]).assign(kind=list("xyzx"))
    run = rarefit.evaluate(pd.concat([sheet] * 10), "kind", scores="p_{label}")
    assert values(run)["macro", "accuracy"] == 0.75 and run.predictions["predicted"][3] == "w"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "a"}, "Say what to evaluate"),
        ({"scores": "a_pred"}, "--labels"),
        ({"labels": "a", "scores": "{label}_prob"}, "no column 'a_prob'.*a_pred"),
        ({"labels": ["a", "b"], "scores": "a_pred"}, "need one each"),
        ({"labels": "a", "scores": "{label}"}, "names the label column"),
        ({"labels": "a", "scores": "sex"}, "column 'sex': the score 'F'"),
        ({"labels": "a", "scores": "a_pred", "threshold": 50}, "--threshold"),
        ({"labels": "a", "scores": "a_pred", "penalty": "lasso"}, "option of train"),
    ],
)
def test_bad_requests_are_explained(sheet, options, message):
    with pytest.raises(RarefitError, match=message):
        rarefit.evaluate(sheet, **options)


def test_a_saved_model_keeps_its_thresholds_and_patients(sheet, trained, tmp_path):
    sheet["who"] = "other " + sheet["who"]
    run = rarefit.evaluate(sheet, model=trained.save(tmp_path / "model"), out=tmp_path / "r")
    predicted = trained.model.predict(sheet)
    pd.testing.assert_frame_equal(run.predictions.drop(columns=["a_observed", "b_observed"]), predicted)
    assert values(run)["a", "auroc"] == pytest.approx(sk.roc_auc_score(sheet["a"], predicted["a_risk"]))
    assert values(run)["b", "threshold"] == values(trained)["b", "threshold"]
    assert run.labels["patients"].tolist() == [300, 300] and "optimistic_threshold" not in checks(run)


def test_a_model_on_some_of_its_labels_with_a_new_threshold(sheet, trained):
    run = rarefit.evaluate(sheet.drop(columns="a"), model=trained.model, threshold=0.4)
    flagged = trained.model.predict(sheet)["b_risk"] >= 0.4
    assert set(run.metrics["label"]) == {"b"} and "not_evaluated" in checks(run)
    assert values(run)["b", "sensitivity"] == pytest.approx(sk.recall_score(sheet["b"], flagged))
    with pytest.raises(RarefitError, match="none of the model's labels"):
        rarefit.evaluate(sheet, "sex", model=trained.model)


def test_a_prevalence_reweights_the_rows_and_moves_no_risk(sheet, trained):
    run = rarefit.evaluate(sheet, model=trained.model, prevalence=0.01)
    predicted = trained.model.predict(sheet)
    pd.testing.assert_frame_equal(run.predictions[predicted.columns], predicted)
    mean_risk = run.predictions["a_risk"].groupby(sheet["a"]).mean() @ [0.99, 0.01]
    assert values(run)["a", "observed_over_expected"] == pytest.approx(0.01 / mean_risk)


def test_a_model_meets_a_class_it_never_saw():
    rng = np.random.default_rng(0)
    sheet = pd.DataFrame(
        {"x": np.repeat([0, 10, 20, 30], 30) + rng.normal(size=120), "kind": np.repeat(list("abcd"), 30)}
    )
    run = rarefit.evaluate(sheet, model=rarefit.train(sheet[:90], "kind").model)
    assert values(run)["macro"][["accuracy", "balanced_accuracy"]].tolist() == [0.75, 0.75]


def test_the_networks_scores_overstate_risk(shared, reference, tmp_path):
    path, expected = shared / "data/nih/valid_preds.csv", reference["metrics"]["labels"]
    run = rarefit.evaluate(path, list(expected), scores="{label}_pred", out=tmp_path / "r")
    for name, known in expected.items():
        for metric in ("auroc", "brier", "log_loss", "observed_over_expected"):
            assert values(run)[name, metric] == pytest.approx(known[metric], rel=1e-6)
    assert set(run.labels["patients"]) == {529}
    page = (tmp_path / "r" / "report.html").read_text(encoding="utf-8")
    assert "overstate risk for Effusion: observed/expected is 0.35" in page


@pytest.mark.parametrize(
    ("scores", "check"),
    [
        ("1 - a_pred", "reversed_scores"),
        ("0 * a_pred + 0.2", "no_signal"),
        ("1 * (u > 1)", "yes_or_no_scores"),
    ],
)
def test_scores_that_would_mislead_are_named(sheet, scores, check):
    odd = {"reversed_scores", "no_signal", "yes_or_no_scores"}
    assert checks(rarefit.evaluate(sheet.assign(s=sheet.eval(scores)), "a", scores="s")) & odd == {check}
    assert not checks(rarefit.evaluate(sheet, "a", scores="a_pred")) & odd
