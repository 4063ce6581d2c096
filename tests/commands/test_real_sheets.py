"""Default options on public data reach the accuracy of carefully built pipelines."""

import pytest

from rarefit import train

GUSTO = {"labels": "day30", "ignore": ["regl", "grpl", "grps", "tpa"]}
SICK = {"labels": "Class"}
MI = {"labels": "FIBR_PREDS..P_IM_STEN", "ignore": ["ID", "LET_IS", "R_AB_*_n", "NA_R_*_n", "NOT_NA_*_n"]}


@pytest.mark.parametrize(
    ("name", "options", "label", "least"),
    [
        ("gusto", GUSTO, "day30", 0.828),
        ("sick", SICK, "Class", 0.945),
        ("mammography", {"labels": "column_7", "no_header": True}, "column_7", 0.93),
        ("mi_complications", MI, "macro", 0.68),
    ],
)
def test_cross_validated_auroc(shared, metric, name, options, label, least):
    assert metric(train(shared / f"data/clinical/{name}.csv", **options), "auroc", label) >= least


@pytest.mark.parametrize(("name", "options"), [("gusto", GUSTO), ("sick", SICK)])
def test_class_weights_do_not_inflate_risks(shared, metric, name, options):
    run = train(shared / f"data/clinical/{name}.csv", weights="balanced", **options)
    assert 0.9 <= metric(run, "observed_over_expected") <= 1.1


@pytest.mark.parametrize(("name", "most_error"), [("satimage", 0.155), ("pendigits", 0.05), ("letter", 0.17)])
def test_the_default_strategy_on_the_customary_test_split(shared, metric, name, most_error):
    run = train(shared / f"data/multiclass/{name}.csv", labels="class", split="split")
    assert 1 - metric(run, "accuracy", "macro", "test") <= most_error
    assert metric(run, "log_loss", "macro", "test") <= 0.6


@pytest.mark.parametrize(
    ("path", "labels", "tiny"),
    [
        ("multiclass/ecoli.csv", "class", {"imL", "imS"}),
        ("clinical/hypothyroid.csv", "Class", {"secondary_hypothyroid"}),
    ],
)
def test_classes_of_two_rows_train_and_are_named(shared, metric, path, labels, tiny):
    run = train(shared / "data" / path, labels=labels)
    assert set(run.checks.query("check == 'not_validated'")["subject"]) == tiny
    assert run.predictions.filter(like="_risk").sum(axis=1).to_numpy() == pytest.approx(1)
    assert metric(run, "accuracy", "macro") > 0.83
