import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as sk

from rarefit.metrics.measure import CrossValidation, measure
from rarefit.metrics.subgroups import find_subgroups
from rarefit.notes import RarefitError
from rarefit.rows import Predictions, Rows
from rarefit.sheets import read_sheet

N = 1200
NAMES = ["common", "rare", "never"]
PATIENT = np.arange(N) // 2
CV = CrossValidation(PATIENT % 3, n_features=5)


def subgroups_of(columns, training=None):
    return find_subgroups(read_sheet(columns), ["*"], None if training is None else read_sheet(training))


def predicted(risk):
    return Predictions(risk, (risk >= 0.1).astype(float))


@pytest.fixture(scope="module")
def labels():
    rng = np.random.default_rng(0)
    risk = expit(rng.normal([-1.5, -4.5, -30], 1.3, (N, 3)))
    return (rng.random((N, 3)) < risk).astype(float), risk


@pytest.fixture(scope="module")
def classes():
    rng = np.random.default_rng(1)
    risk = softmax(rng.normal([1, 0, -1], 1.5, (N, 3)), axis=1)
    return (risk.cumsum(axis=1) < rng.random((N, 1))).sum(axis=1), Predictions(risk, risk.argmax(axis=1))


def values(table, *keys):
    return table.set_index([*keys, "label", "metric"])["value"].sort_index()


def test_undefined_values_are_empty_and_stay_out_of_macro(labels):
    Y, risk = labels
    measured = measure(NAMES, Rows(Y, PATIENT), predicted(risk))
    value = values(measured.metrics)
    assert value["never"][["auroc", "average_precision", "sensitivity", "ppv", "f1"]].isna().all()
    for metric in ("auroc", "specificity", "brier"):
        assert value["macro", metric] == pytest.approx((value["common", metric] + value["rare", metric]) / 2)
    assert [(note.check, note.subject) for note in measured.notes] == [("not_measured", "never")]
    assert set(measured.roc["label"]) == {"common", "rare"}


def test_one_label_has_no_macro_and_unknown_is_not_negative(labels):
    Y, risk = labels[0][:, :1].copy(), labels[1][:, :1]
    Y[::3] = np.nan
    measured, known = measure(["y"], Rows(Y), predicted(risk)), ~np.isnan(Y)
    assert set(measured.metrics["label"]) == {"y"}
    assert values(measured.metrics)["y", "brier"] == pytest.approx(sk.brier_score_loss(Y[known], risk[known]))
    assert measured.counts["rows"].item() == 800


def test_cross_validation_withholds_what_it_cannot_estimate(labels):
    Y, risk = labels
    measured = measure(
        NAMES, Rows(Y, PATIENT), predicted(risk), cv=CV, validated=np.array([True, True, False])
    )
    value = values(measured.metrics)
    assert set(measured.metrics["split"]) == {"cv"} and value["never"].isna().all()
    assert value["common", "calibration_slope"] == pytest.approx(1, abs=0.2)
    assert np.isnan(value["rare", "calibration_slope"])
    assert [(note.check, note.subject) for note in measured.notes] == [("calibration_slope", "rare")]


def test_no_flags_give_no_flag_metrics(labels):
    Y, risk = labels
    value = values(measure(NAMES, Rows(Y), Predictions(risk, np.full_like(risk, np.nan))).metrics)
    assert value["common"][["threshold", "sensitivity", "specificity", "ppv", "npv", "f1"]].isna().all()


def test_the_macro_interval_follows_the_correlation_of_the_labels(labels):
    Y, risk = labels[0][:, [0, 0]], labels[1][:, [0, 0]]

    def narrowing():
        table = measure(["a", "b"], Rows(Y), predicted(risk)).metrics.query("metric == 'auroc'")
        width = (table["high"] - table["low"]).to_numpy()
        return width[2] / width[0]

    assert narrowing() == pytest.approx(1)
    Y[:, 1], risk[:, 1] = Y[::-1, 0], risk[::-1, 0]
    assert narrowing() == pytest.approx(np.sqrt(0.5), rel=0.06)


def test_differences_are_paired(labels):
    Y, risk = labels
    jittered = risk * np.random.default_rng(2).uniform(0.8, 1, risk.shape)
    variants = {"none": predicted(risk), "balanced": predicted(jittered)}
    table = measure(NAMES, Rows(Y, PATIENT), variants["none"], variants=variants).comparison
    for label in ("common", "macro"):
        rows = table[(table["label"] == label) & (table["metric"] == "auroc")].set_index("variant")
        value, width = rows["value"], rows["high"] - rows["low"]
        assert value["balanced minus none"] == pytest.approx(value["balanced"] - value["none"])
        assert 0 < width["balanced minus none"] < width["none"] / 5


def test_subgroups_and_sites_are_measured_on_their_own_rows(labels):
    Y, risk = labels
    sex = np.where(PATIENT % 2, "F", "M")
    sites = CrossValidation(CV.fold, 5, "site", ["north", "east", "west"])
    subgroups = subgroups_of(pd.DataFrame({"sex": sex}))
    measured = measure(NAMES, Rows(Y, PATIENT), predicted(risk), cv=sites, subgroups=subgroups)
    value, east, women = values(measured.subgroups, "subgroup"), CV.fold == 1, sex == "F"
    assert value["site=east", "common", "auroc"] == pytest.approx(sk.roc_auc_score(Y[east, 0], risk[east, 0]))
    assert value["sex=F", "rare", "brier"] == pytest.approx(sk.brier_score_loss(Y[women, 1], risk[women, 1]))
    counts = measured.subgroup_counts.set_index(["subgroup", "label"]).loc["sex=F", "common"]
    assert counts[["rows", "patients", "positives"]].tolist() == [600, 300, Y[women, 0].sum()]


def test_predictive_values_are_restated_for_each_subgroup(labels):
    Y, risk = labels[0][:, :1], labels[1][:, :1]
    y, flag, high = Y[:, 0], risk[:, 0] >= 0.1, risk[:, 0] > 0.08
    subgroups = {"high": np.flatnonzero(high)}
    measured = measure(["y"], Rows(Y), predicted(risk), population=np.array([0.01]), subgroups=subgroups)
    weights = np.where(y, 0.01 / y.mean(), 0.99 / (1 - y.mean()))
    expected = sk.precision_score(y[high], flag[high], sample_weight=weights[high])
    assert values(measured.subgroups)["y", "ppv"] == pytest.approx(expected)
    counts = measured.counts.iloc[0]
    assert counts["found_per_1000"] + counts["missed_per_1000"] == pytest.approx(10)
    assert counts["flagged_share"] == pytest.approx(np.average(flag, weights=weights))


def test_a_restated_subgroup_is_no_more_certain_than_its_events(labels):
    Y, risk = labels[0][:, :1], labels[1][:, :1]
    subgroups = {"first": np.arange(200)}
    table = measure(
        ["y"], Rows(Y), predicted(risk), population=np.array([0.01]), subgroups=subgroups
    ).subgroups
    ratio = table.set_index("metric").loc["observed_over_expected"]
    assert np.log(ratio["high"] / ratio["low"]) / 3.92 == pytest.approx(Y[:200].sum() ** -0.5, rel=0.25)


def test_subgroup_levels():
    columns = pd.DataFrame({"stage": ["10", "2", None, "2"] * 25, "age": np.arange(100.0)})
    assert {name: len(rows) for name, rows in subgroups_of(columns).items()} == {
        "stage=2": 50,
        "stage=10": 25,
        "stage=(missing)": 25,
        "age=under 25": 25,
        "age=25 to under 50": 25,
        "age=50 to under 75": 25,
        "age=75 and over": 25,
    }
    with pytest.raises(RarefitError, match="--subgroup name has 200"):
        subgroups_of(pd.DataFrame({"name": [f"p{i}" for i in range(200)]}))


def test_multiclass_metrics_match_scikit_learn(classes):
    y, predictions = classes
    measured = measure(
        list("abc"),
        Rows(y, PATIENT),
        predictions,
        variants={"ovr": predictions, "ovo": predictions},
        costs={name: {"learners": 3, "seconds": 0.5} for name in ("ovr", "ovo")},
    )
    value, chosen = values(measured.metrics), predictions.decision
    assert value["macro", "accuracy"] == pytest.approx(sk.accuracy_score(y, chosen))
    assert value["macro", "balanced_accuracy"] == pytest.approx(sk.balanced_accuracy_score(y, chosen))
    assert value["macro", "log_loss"] == pytest.approx(sk.log_loss(y, predictions.risk))
    assert value["macro", "f1"] == pytest.approx(sk.f1_score(y, chosen, average="macro"))
    assert value["macro", "auroc"] == pytest.approx(sk.roc_auc_score(y, predictions.risk, multi_class="ovr"))
    assert value["c", "ppv"] == pytest.approx(sk.precision_score(y == 2, chosen == 2))
    assert (measured.confusion.to_numpy() == sk.confusion_matrix(y, chosen)).all()
    compared = values(measured.comparison, "variant")["ovo", "macro"]
    assert compared[["error", "learners", "seconds"]].tolist() == pytest.approx(
        [(y != chosen).mean(), 3, 0.5]
    )


def test_a_class_never_trained_on_counts_as_an_error_and_an_unknown_one_does_not(classes):
    y, predictions = classes[0].copy(), classes[1]
    y[:100], y[100:200] = 3, -1
    measured = measure(list("abc"), Rows(y), predictions)
    value = values(measured.metrics)
    assert value["macro", "accuracy"] == pytest.approx((y == predictions.decision).sum() / (N - 100))
    assert value["macro", "log_loss"] == pytest.approx(sk.log_loss(y[200:], predictions.risk[200:]))
    balanced = sk.balanced_accuracy_score(y[y >= 0], predictions.decision[y >= 0])
    assert value["macro", "balanced_accuracy"] == pytest.approx(balanced)
    assert measured.confusion.to_numpy().sum() == N - 200


def test_the_seed_moves_only_intervals(labels):
    Y, risk = labels
    first, again, other = (measure(NAMES, Rows(Y), predicted(risk), seed=seed).metrics for seed in (0, 0, 1))
    pd.testing.assert_frame_equal(first, again, check_exact=True)
    pd.testing.assert_series_equal(first["value"], other["value"])
    assert not first["low"].equals(other["low"])


def test_a_test_set_is_cut_at_the_quartiles_of_the_training_rows():
    found = subgroups_of(pd.DataFrame({"age": [10, 80, 90]}), pd.DataFrame({"age": np.arange(100.0)}))
    assert {name: rows.tolist() for name, rows in found.items()} == {
        "age=under 25": [0],
        "age=75 and over": [1, 2],
    }


def test_a_class_called_macro_is_kept_apart_from_the_average(classes):
    y, predictions = classes
    named, plain = (
        values(measure([name, "b", "c"], Rows(y), predictions).metrics) for name in ("macro", "a")
    )
    assert named["macro (label)", "auroc"] == plain["a", "auroc"]
    assert named["macro", "auroc"] == plain["macro", "auroc"]


def test_one_unknown_cell_leaves_a_subgroup_column_in_bands():
    found = subgroups_of(pd.DataFrame({"age": ["?", *map(str, range(20, 90))]}))
    assert [len(rows) for rows in found.values()] == [18, 17, 17, 18, 1]
