"""Importance and spline curves, checked against the model's own predictions."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import rarefit
from rarefit.features import Features
from rarefit.sheets import read_sheet

pytestmark = pytest.mark.filterwarnings("ignore:.*has not learned")


@pytest.fixture(scope="module")
def run(clinic):
    return rarefit.train(
        clinic, labels="sick", features=["age", "smoker", "ward"], penalty="none", splines="on"
    )


def logits(run, rows):
    return logit(run.model.predict(rows)["sick_risk"].to_numpy())


def test_importance_is_the_spread_of_the_logit_when_one_column_varies(run, clinic):
    fixed = {"age": 60, "smoker": 0, "ward": "east"}
    expected = {name: logits(run, clinic.assign(**fixed | {name: clinic[name]})).std() for name in fixed}
    importance = run.explanation.importance
    assert dict(zip(importance["column"], importance["importance"], strict=True)) == pytest.approx(expected)
    assert importance["importance"].is_monotonic_decreasing
    assert importance["share"].sum() == pytest.approx(1)


def test_a_curve_is_the_risk_at_the_average_logit_of_everyone_given_that_value(run, clinic):
    curve = run.explanation.curves
    assert set(curve["column"]) == {"age"}
    for point in curve.iloc[::20].itertuples():
        assert logit(point.risk) == pytest.approx(logits(run, clinic.assign(age=point.value)).mean())
    assert curve.loc[curve["risk"].idxmin(), "value"] == pytest.approx(60, abs=4)


def test_a_curves_band_is_the_wald_interval_of_its_logit(clinic):
    known = clinic.dropna(subset="age")
    run = rarefit.train(known, labels="sick", features="age", penalty="none", splines="on")
    curve = run.explanation.curves

    def design(rows):
        return np.column_stack([np.ones(len(rows)), *Features.read(run.model.blocks, read_sheet(rows)).parts])

    risk = run.model.predict(known)["sick_risk"].to_numpy()
    X, grid = design(known), design(pd.DataFrame({"age": curve["value"]}))
    error = np.sqrt(np.diag(grid @ np.linalg.solve(X.T * (risk * (1 - risk)) @ X, grid.T)))
    np.testing.assert_allclose(logit(curve["high"]) - logit(curve["low"]), 2 * 1.959964 * error, rtol=1e-4)


def test_the_spread_counts_measured_values_and_not_the_medians_filled_in(run, clinic):
    spread = run.explanation.spread
    assert spread["rows"].sum() == clinic["age"].between(spread["start"].min(), spread["end"].max()).sum()
    assert spread["rows"].sum() > 0.97 * clinic["age"].count()


def test_the_spread_of_evenly_spread_whole_numbers_is_even(clinic):
    table = clinic[["sick"]].assign(days=np.arange(len(clinic)) % 40)
    spread = rarefit.train(table, labels="sick", splines="on", penalty="none").explanation.spread
    assert spread["rows"].tolist() == [30] * 20


@pytest.mark.parametrize("penalty", ["ridge", "none"])
def test_a_wide_sparse_table_is_explained_as_a_dense_one_would_be(penalty):
    rng = np.random.default_rng(0)
    code = rng.integers(210, size=8000)
    table = pd.DataFrame({"dx": [f"d{c}" for c in code], "age": rng.normal(60, 10, 8000)})
    table["sick"] = (code % 2 + (table["age"] - 60) / 10 + rng.logistic(size=8000) > 0.5).astype(int)
    run = rarefit.train(table, labels="sick", penalty=penalty, weights="none", splines="off", folds=3)
    assert not isinstance(Features.read(run.model.blocks, read_sheet(table)).parts[0], np.ndarray)
    importance = run.explanation.importance.set_index("column")["importance"]
    assert importance["dx"] == pytest.approx(logits(run, table.assign(age=60)).std())
    assert importance["age"] == pytest.approx(logits(run, table.assign(dx="d0")).std())
    assert run.effects["standard_error"].notna().all() == (penalty == "none")


@pytest.mark.parametrize(
    ("name", "options", "least"),
    [
        ("gusto.csv", {"labels": "day30", "ignore": ["regl", "grpl", "grps", "tpa"]}, 0.828),
        ("sick.csv", {"labels": "Class"}, 0.945),
        ("mammography.csv", {"labels": "column_7", "no_header": True}, 0.93),
    ],
)
def test_the_default_model_finds_the_bends_in_real_tables(shared, name, options, least):
    metrics = rarefit.train(shared / "data" / "clinical" / name, **options).metrics
    assert metrics.query("metric == 'auroc'")["value"].min() >= least


def test_the_default_model_loses_nothing_where_splines_do_not_help(shared):
    path = shared / "data" / "clinical" / "mi_complications.csv"
    options = {
        "labels": "FIBR_PREDS..P_IM_STEN",
        "ignore": ["ID", "LET_IS", "R_AB_*_n", "NA_R_*_n", "NOT_NA_*_n"],
    }
    default, linear = (
        rarefit.train(path, splines=splines, **options).metrics.set_index(["label", "metric"])["value"]
        for splines in ("auto", "off")
    )
    assert default["macro", "auroc"] >= linear["macro", "auroc"] - 0.005
