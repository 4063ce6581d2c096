"""Each awkward table, from its file to its run."""

import numpy as np
import pandas as pd
import pytest

from rarefit import RarefitError, train


@pytest.fixture(scope="module")
def fit(shared):
    return lambda name, labels="y", **options: train(shared / f"hard/{name}.csv", labels=labels, **options)


def risks(run):
    return run.predictions["y_risk"].to_numpy()


def warned(run):
    return set(run.checks.query("severity == 'warning'")["subject"])


def said(run):
    return " ".join(run.checks["subject"] + " " + run.checks["message"])


def test_baseline_has_the_reference_coefficients_and_no_alarm(fit):
    coefficients = fit("baseline", penalty="none").effects["coefficient"]
    assert list(coefficients) == pytest.approx([-1.516670, 1.377199, -0.812290], abs=1e-5)
    assert not warned(fit("baseline"))


@pytest.mark.parametrize("name", ["constant_empty", "scales", "large_mean"])
def test_harmless_changes_give_the_baseline_risks(fit, name):
    np.testing.assert_allclose(risks(fit(name)), risks(fit("baseline")), atol=2e-6)


def test_constant_and_empty_columns_are_named(fit):
    assert {"constant", "empty"} <= set(fit("constant_empty").checks["subject"])


def test_redundant_columns_are_named_and_dropped(fit):
    run = fit("collinear", penalty="none")
    assert {"a_copy", "a_plus_b"} <= warned(run)
    np.testing.assert_allclose(risks(run), risks(fit("baseline", penalty="none")), atol=1e-6)


@pytest.mark.parametrize("penalty", ["ridge", "firth", "none"])
def test_separation_is_named_and_gets_no_wald_interval(fit, penalty):
    run = fit("separation", penalty=penalty)
    assert "a" in warned(run)
    effect = run.effects.set_index("term").loc["a"]
    if penalty == "firth":  # A profile interval, so lopsided.
        low, high = np.log(effect[["low", "high"]].astype(float))
        assert high - effect["coefficient"] > 1.2 * (effect["coefficient"] - low) > 0
    else:
        assert effect[["low", "high"]].isna().all()
    assert np.isfinite(risks(run)).all()


def test_wide_noise_is_warned_of_and_scores_like_noise(fit, metric):
    run = fit("wide")
    assert warned(run)
    assert set(run.metrics["split"]) == {"cv"}
    assert metric(run, "auroc") < 0.75


def test_rare_labels_are_named_and_do_not_stop_the_common_one(fit, metric):
    run, rare = fit("rare_labels", "common..one_patient"), {"never", "once", "one_patient"}
    assert set(run.checks.query("check == 'not_validated'")["subject"]) == rare
    assert all(np.isnan(metric(run, "auroc", label)) for label in rare)
    assert metric(run, "auroc", "macro") == metric(run, "auroc", "common") > 0.7


def test_unknown_is_never_negative(fit):
    labels = fit("unknown_labels", ["y", "y2"]).labels
    assert (list(labels["rows"]), labels["positives"][0]) == ([160, 200], 41)


def test_a_chexpert_sheet_asks_what_blank_means(fit):
    with pytest.raises(RarefitError, match="--blank"):
        fit("chexpert_style", "Edema")
    run = fit("chexpert_style", "Edema", blank="negative")
    assert list(run.labels.loc[0, ["rows", "positives"]]) == [169, 46]
    assert run.predictions["Path"].nunique() == 200
    assert run.predictions.groupby(run.predictions["Path"].str.split("/").str[1])["fold"].nunique().max() == 1


@pytest.mark.parametrize(("name", "labels"), [("pipe", "labels"), ("list", "labels"), ("long", "label")])
def test_every_layout_of_findings_gives_the_same_labels(fit, name, labels):
    run = fit(f"labels_{name}", labels)
    assert run.labels.set_index("label")["positives"].to_dict() == {"Mass": 46, "Lung Mass, Left": 59}
    assert len(run.predictions) == 200


def test_leading_zeros_tell_patients_apart_and_are_written_back(fit, shared, tmp_path):
    assert fit("leading_zero_ids", out=tmp_path / "run").labels["patients"][0] == 100
    paths = tmp_path / "run/predictions.csv", shared / "hard/leading_zero_ids.csv"
    written, given = (pd.read_csv(path, dtype=str)["patient"] for path in paths)
    assert written.equals(given)


def test_none_is_a_level(fit):
    (therapy,) = (column for column in fit("none_category").model.blocks if column.name == "therapy")
    assert {"None", "Oral", "Insulin", "(missing)"} <= set(therapy.levels)


def test_classes_that_differ_by_case_stay_apart(fit, tmp_path):
    run = fit("case_classes", out=tmp_path / "run")
    assert set(run.predictions["predicted"]) <= set(run.model.names) == {"hid", "hId", "HID"}
    assert "hId" in said(run)
    names = [str(path).casefold() for path in tmp_path.rglob("*")]
    assert len(set(names)) == len(names)


def test_censored_values_are_numbers(fit):
    run = fit("censored_lab")
    assert "14" in " ".join(run.checks.query("subject == 'troponin'")["message"])
    table = run.model.predict(pd.DataFrame({"troponin": ["<0.01", "0.005", ">1", "1", "0.5"], "b": 0.0}))
    first, second, third, fourth, fifth = table["y_risk"]
    assert first == second != third == fourth != fifth


def test_a_copy_of_the_outcome_is_named(fit):
    assert "billing_flag" in warned(fit("outcome_copy"))


def test_a_new_category_is_predicted_with_a_warning(fit, shared):
    with pytest.warns(UserWarning, match="site.*west"):
        table = fit("new_category_train").model.predict(shared / "hard/new_category_predict.csv")
    assert np.isfinite(table["y_risk"]).sum() == 4


def test_markup_in_labels_stays_text(fit, tmp_path):
    names = ["<b>Mass</b> & co", "=1+1", r"$\notacommand$", "CT/MRI"]
    assert fit("markup_labels", names, out=tmp_path / "run").model.names == names
    assert list(pd.read_csv(tmp_path / "run/labels.csv")["label"]) == [names[0], "'=1+1", *names[2:]]
    assert "'=1+1_risk" in pd.read_csv(tmp_path / "run/predictions.csv")
    assert "<b>Mass</b>" not in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert all(path.is_file() for path in (tmp_path / "run/figures").iterdir())


@pytest.mark.parametrize("penalty", ["ridge", "none"])
@pytest.mark.parametrize("options", [{"missing": "median"}, {"missing": "complete"}, {"sample_weight": "w"}])
def test_a_category_with_one_level_left_is_left_out(train_clinic, clinic, penalty, options):
    ticked = clinic["site"] != "north"
    sheet = clinic.assign(box=np.where(ticked, "ticked", None), w=1 * ticked)
    given = {"data": sheet, "penalty": penalty, "repeats": 1, "splines": "off", **options}
    run = train_clinic(features=["age", "box"], **given)
    assert run.model.columns == ["age"]
    assert run.checks.query("check == 'constant'")["subject"].tolist() == ["box"]
    with pytest.raises(RarefitError, match="Every feature is constant"):
        train_clinic(features="box", **given)
