import copy
import json

import numpy as np
import pandas as pd
import pytest

from rarefit import RarefitError, load, train
from rarefit.model.file import model_json


def predicted(table):
    return table.drop(columns=table.filter(like="observed"))


@pytest.fixture(scope="module")
def run(train_clinic):
    return train_clinic()


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    return run.save(tmp_path_factory.mktemp("runs") / "run")


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_vectors(path, ids, vectors):
    pd.DataFrame({"id": list(ids), "embedding": list(vectors.astype(np.float32))}).to_parquet(path)
    return path


def test_the_run_folder_has_the_promised_files_and_columns(folder):
    headers = {path.name: path.read_text().partition("\n")[0] for path in folder.glob("*.csv")}
    assert headers == {
        "metrics.csv": "split,label,metric,value,low,high",
        "predictions.csv": "visit_id,patient_id,split,fold,died_risk,died_flag,died_observed",
        "labels.csv": "label,rows,positives,patients,positive_patients,prevalence,w_pos,w_neg",
        "table1.csv": "column,level,statistic,training,training: positive,training: negative",
        "flow.csv": "set,step,removed,remaining",
        "checks.csv": "severity,check,subject,message",
        "effects.csv": "label,term,coefficient,standard_error,odds_ratio,low,high",
    }
    others = {path.name for path in folder.iterdir()} - set(headers)
    assert others == {"report.html", "figures", "model.json", "equation.txt", ".rarefit"}


def test_only_predictions_and_checks_hold_ids(folder):
    naming = {name for name, data in files(folder).items() if b"person-0" in data or b"visit-0" in data}
    assert "predictions.csv" in naming
    assert naming <= {"predictions.csv", "checks.csv"}


def test_patients_stay_in_one_fold_and_rows_in_order(run, clinic):
    assert list(run.predictions["visit_id"]) == list(clinic["visit_id"])
    assert run.predictions.groupby("patient_id")["fold"].nunique().max() == 1
    assert sorted(run.predictions["fold"].unique()) == [0, 1, 2, 3, 4]


def test_the_same_seed_gives_the_same_files_and_another_gives_other_folds(
    run, folder, train_clinic, tmp_path
):
    train_clinic(out=tmp_path / "again")
    assert files(tmp_path / "again") == files(folder)
    assert not train_clinic(seed=1).predictions["fold"].equals(run.predictions["fold"])


def test_a_run_shows_its_report_in_a_notebook_and_can_be_copied(run):
    assert run._repr_html_().startswith("<iframe")
    assert "died" in run._repr_html_()
    assert copy.deepcopy(run).metrics.equals(run.metrics)
    assert not hasattr(run, "comparison")


def test_near_duplicate_rows_of_a_patient_do_not_leak_shuffled_labels(metric):
    rng = np.random.default_rng(0)
    patient = np.arange(900) // 6
    X = rng.normal(size=(150, 120))[patient] + rng.normal(0, 0.01, (900, 120))
    sheet = pd.DataFrame(X).add_prefix("x").assign(patient_id=patient, y=rng.permutation(150)[patient] % 2)
    assert metric(train(sheet, labels="y"), "auroc") == pytest.approx(0.5, abs=0.12)
    assert metric(train(sheet, labels="y", group="none", ignore="patient_id"), "auroc") > 0.85


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "balanced", "threshold": "youden"},
        {"penalty": "lasso", "splines": "on"},
        {"prevalence": 0.01, "threshold": "cost=20"},
    ],
    ids=str,
)
@pytest.mark.parametrize("outcome", [0, 1])
def test_a_folds_labels_change_none_of_its_own_predictions(train_clinic, clinic, options, outcome):
    sheet = clinic.assign(rare=np.isin(np.arange(400), [0, 2, 4, 6, 8, 16]).astype(int))
    labels, held = ["died", "relapsed", "rare"], sheet["site"] == "north"
    changed = sheet.copy()
    changed.loc[held, labels] = outcome
    before, after = (
        train_clinic(labels, data, folds="site", **options).predictions for data in (sheet, changed)
    )
    pd.testing.assert_frame_equal(predicted(before[held]), predicted(after[held]), rtol=1e-4, atol=1e-7)
    assert not np.allclose(before.loc[~held, "died_risk"], after.loc[~held, "died_risk"], atol=0.01)


def test_a_folds_classes_change_none_of_its_own_predictions(train_clinic, clinic):
    held = clinic["site"] == "north"
    changed = clinic.assign(grade=clinic["grade"].mask(held, 0))
    before, after = (train_clinic("grade", data, folds="site").predictions for data in (clinic, changed))
    pd.testing.assert_frame_equal(predicted(before[held]), predicted(after[held]), rtol=1e-4, atol=1e-7)


def test_test_rows_come_last_and_their_patients_leave_training(train_clinic, clinic):
    run = train_clinic(data=clinic[:301], test=clinic[301:])
    table = run.predictions
    assert list(table["split"]) == ["cv"] * 300 + ["excluded"] + ["test"] * 99
    assert table.loc[300, ["fold", "died_risk", "died_flag"]].isna().all()
    np.testing.assert_allclose(table["died_risk"][301:], run.model.predict(clinic[301:])["died_risk"])
    fitted = {"blocks", "coef", "intercept", "outcome"}
    assert run.model.model_dump(include=fitted) == train_clinic(data=clinic[:300]).model.model_dump(
        include=fitted
    )
    assert set(run.metrics["split"]) == {"cv", "test"}


def test_a_patient_seen_at_two_sites_is_kept_at_one(train_clinic, clinic):
    run = train_clinic(data=clinic.assign(site=clinic["site"].mask(clinic.index == 1, "east")), folds="site")
    assert list(run.predictions["split"][:3]) == ["cv", "excluded", "cv"]
    assert list(run.predictions["fold"][2:10:2]) == [2, 0, 3, 1]
    assert set(run.subgroups["subgroup"]) == {"site=north", "site=south", "site=east", "site=west"}


def test_a_prevalence_moves_every_odds_by_one_factor_and_no_flag(run, train_clinic, clinic):
    plain, rarer = run.model.predict(clinic), train_clinic(prevalence=0.01).model.predict(clinic)
    odds = [table["died_risk"] / (1 - table["died_risk"]) for table in (rarer, plain)]
    sample = clinic["died"].mean()
    np.testing.assert_allclose(odds[0] / odds[1], (0.01 / 0.99) / (sample / (1 - sample)))
    assert rarer["died_flag"].equals(plain["died_flag"])
    pd.testing.assert_frame_equal(run.model.predict(clinic, prevalence="died=1%"), rarer)


def test_class_shares_restate_class_risks_by_bayes_rule(train_clinic, clinic):
    model, trained = train_clinic("grade").model, clinic["grade"].value_counts(normalize=True).sort_index()
    shares = np.append(0.99 * trained[:2] / trained[:2].sum(), 0.01)
    expected = model.predict(clinic).filter(like="_risk") * (shares / trained.to_numpy())
    restated = model.predict(clinic, prevalence={20: 0.01}).filter(like="_risk")
    np.testing.assert_allclose(restated, expected.div(expected.sum(axis=1), axis=0))
    with pytest.raises(RarefitError, match="add up to 1"):
        model.predict(clinic, prevalence=0.1)


def test_a_numeric_threshold_is_a_risk_in_the_population(train_clinic):
    run = train_clinic(prevalence=0.02, threshold=0.05)
    assert run.model.outcome.threshold.tolist() == [pytest.approx(0.05)]
    assert list(run.predictions["died_flag"]) == list(run.predictions["died_risk"] >= 0.05)


@pytest.mark.parametrize("classes", [[0, 10, 20], [0.5, 1.5, 2.5], ["=low", "007", "Hoch, später"]], ids=str)
def test_classes_come_back_unchanged(train_clinic, clinic, classes, tmp_path):
    run = train_clinic("grade", clinic.assign(grade=np.array(classes)[clinic["grade"] // 10]), strategy="ovr")
    (tmp_path / "model.json").write_text(model_json(run.model), encoding="utf-8")
    table = load(tmp_path).predict(clinic)
    risks = table[[f"{name}_risk" for name in classes]].to_numpy()
    assert table["predicted"].tolist() == [classes[best] for best in risks.argmax(axis=1)]
    np.testing.assert_allclose(risks.sum(axis=1), 1)


def test_a_class_found_only_in_the_test_set_is_reported_and_counts_as_wrong(train_clinic, clinic, metric):
    test = clinic[300:].assign(grade=lambda rows: rows["grade"].mask(rows.index >= 380, 45))
    run = train_clinic("grade", clinic[:300], test=test)
    assert run.checks["message"].str.contains("'45'").any()
    right = run.predictions["predicted"][300:].to_numpy() == test["grade"].to_numpy()
    assert metric(run, "accuracy", "macro", "test") == pytest.approx(right.mean())


def test_a_code_file_is_read_by_class_name(train_clinic, tmp_path):
    (tmp_path / "code.csv").write_text("class,first,second\n20,1,1\n0,-1,0\n10,1,-1\n")
    assert train_clinic("grade", strategy=tmp_path / "code.csv").model.outcome.code.tolist() == [
        [-1, 0],
        [1, -1],
        [1, 1],
    ]


def test_embeddings_join_by_id_and_copies_stay_on_one_side(clinic, tmp_path, metric):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(400, 8)) + 2 * clinic[["died"]].to_numpy()
    vectors[10], vectors[399] = vectors[50], vectors[0]
    order = rng.permutation(400)
    file = write_vectors(tmp_path / "vectors.parquet", clinic["visit_id"][order], vectors[order])
    run = train(clinic[:300], labels="died", embeddings=file, features="age", test=clinic[300:])
    assert metric(run, "auroc") > 0.97
    assert run.predictions["split"][0] == "excluded"
    assert run.predictions["fold"][10] == run.predictions["fold"][50]
    again = run.model.predict(clinic[300:][::-1], embeddings=file)
    np.testing.assert_allclose(again["died_risk"].sort_index(), run.predictions["died_risk"][300:])


def test_a_cluster_gives_the_local_result(clinic, tmp_path):
    distributed = pytest.importorskip("distributed")
    vectors = np.random.default_rng(0).normal(size=(400, 8)) + clinic[["died"]].to_numpy()
    options = {
        "features": "age",
        "embeddings": write_vectors(tmp_path / "v.parquet", clinic["visit_id"], vectors),
    }
    options |= {"folds": 3, "weights": "none", "splines": "off"}
    local = train(clinic, labels="died", **options)
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        spread = train(clinic, labels="died", scheduler=cluster.scheduler_address, **options)
        assert cluster.scheduler.n_tasks > 10
    np.testing.assert_allclose(spread.predictions["died_risk"], local.predictions["died_risk"], atol=1e-3)


def test_the_model_names_files_but_not_their_folders(clinic, train_clinic, tmp_path):
    clinic[300:].to_csv(tmp_path / "later.csv", index=False)
    text = model_json(train_clinic(data=clinic[:300], test=tmp_path / "later.csv").model)
    assert json.loads(text)["options"]["test"] == ["later.csv"]
    assert str(tmp_path) not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": None}, "--labels"),
        ({"lables": "died"}, "Did you mean 'labels'"),
        ({"penalty": "rigde"}, "--penalty cannot be 'rigde'.*'ridge'"),
        ({"folds": 2}, "from 3 to"),
        ({"folds": "marker", "features": "age"}, "'marker' is empty"),
        ({"threshold": "1.5"}, "--threshold"),
        ({"prevalence": 5}, "between 0 and 1"),
        ({"prevalence": "dead=0.1"}, "'dead' is not a label"),
        ({"strategy": "ovo"}, "three classes or more"),
        ({"labels": "grade", "strategy": "ovx"}, "softmax"),
        ({"labels": "site", "strategy": "ordinal"}, "--class-order"),
        ({"reference": "smoker"}, "COLUMN=LEVEL"),
        ({"subgroup": "sight"}, "site"),
        ({"seed": -1}, "--seed"),
        ({"data": pd.DataFrame({"age": [1.5, 2.5] * 9, "died": 0}), "features": "age"}, "nothing to learn"),
        ({"test": pd.DataFrame({"patient_id": ["new"], "age": 1, "died": 0})}, "test set needs.*'marker'"),
    ],
)
def test_a_bad_option_is_named(train_clinic, options, message):
    with pytest.raises(RarefitError, match=message):
        train_clinic(**options)


def test_ordered_classes_can_have_curves(train_clinic):
    run = train_clinic("grade", strategy="ordinal", splines="age", repeats=1)
    risks = run.explanation.curves.pivot(index="value", columns="label", values="risk")
    assert list(risks) == ["0", "10", "20"]
    np.testing.assert_allclose(risks.sum(axis=1), 1)
