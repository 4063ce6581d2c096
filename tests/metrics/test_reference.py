"""Against values computed in R, on a network's scores for 1,000 chest X-rays of 529 patients."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from rarefit.metrics.intervals import Cohort, Z
from rarefit.metrics.risks import CalibrationLine
from rarefit.metrics.scoring import FN, FP, TN, TP, ScoredLabel
from rarefit.metrics.thresholds import ThresholdRule
from rarefit.solver.newton import fit_line

each_label = pytest.mark.parametrize("name", ["Cardiomegaly", "Effusion", "Edema", "Mass"])


def close(expected):
    return pytest.approx(expected, rel=1e-6)


@pytest.fixture(scope="module")
def sheet(shared):
    return pd.read_csv(shared / "data/nih/valid_preds.csv")


@pytest.fixture
def expected(reference, name):
    return reference["metrics"]["labels"][name]


def scored(sheet, name, threshold=0.5, grouped=False, column=None):
    score = sheet[column or f"{name}_pred"].to_numpy()
    cohort = Cohort.of(len(sheet), sheet["PatientId"].to_numpy() if grouped else None)
    return ScoredLabel.of(sheet[name], score, score >= threshold, cohort)


@each_label
def test_estimates(sheet, name, expected):
    found = scored(sheet, name, grouped=True).estimates()
    for metric in ("auroc", "brier", "log_loss", "observed_over_expected"):
        assert found[metric].value == close(expected[metric])
    for part in ("intercept", "slope"):
        assert found[f"calibration_{part}"].value == close(expected["calibration"][part])


@each_label
def test_calibration_line_and_its_model_errors(sheet, name, expected):
    y, logits, line = (
        sheet[name].to_numpy() == 1,
        logit(sheet[f"{name}_pred"].to_numpy()),
        expected["calibration"],
    )
    unheld = fit_line(y, logits, None, slope_sd=1e6)
    assert tuple(map(float, unheld)) == close((line["intercept_of_slope_model"], line["slope"]))
    # With draws that never vary, the model's own error is all that is left.
    cohort = Cohort.of(len(y))
    fitted = CalibrationLine(y, logits, replace(cohort, multiplicity=np.ones_like(cohort.multiplicity)))
    for part, estimate in {"intercept": fitted.intercept(1), "slope": fitted.slope(1)}.items():
        assert estimate.high - estimate.value == close(line[f"{part}_se"])


@each_label
@pytest.mark.parametrize("grouped", [False, True])
def test_auroc_variance_is_the_one_behind_the_interval(sheet, name, expected, grouped):
    ranking = scored(sheet, name, grouped=grouped).ranking
    variance = expected["clustered"]["variance"] if grouped else expected["delong_variance"]
    assert ranking.auroc_variance == close(variance)
    area = ranking.auroc(Z)
    reach = Z * math.sqrt(variance) / (area.value * (1 - area.value))
    assert logit([area.low, area.high]) == close(logit(area.value) + np.array([-reach, reach]))


@each_label
def test_bootstrap_error_is_near_the_reference(sheet, name, expected):
    draws = scored(sheet, name, grouped=True).estimates()["auroc"].draws
    assert draws.std() == pytest.approx(math.sqrt(expected["clustered"]["bootstrap"]["variance"]), rel=0.1)


@each_label
@pytest.mark.parametrize(
    ("rule", "key"), [("youden", "youden"), ("sensitivity=0.9", "sensitivity_90"), ("0.5", "at_half")]
)
def test_operating_points(sheet, name, expected, rule, key):
    point = expected[key]
    threshold = ThresholdRule.parse(rule).choose(sheet[name].to_numpy(), sheet[f"{name}_pred"].to_numpy())
    assert threshold == close(point["threshold"])
    label = scored(sheet, name, threshold)
    assert label.tally.counts[[TP, FP, FN, TN], 0].tolist() == [
        point[cell] for cell in ("tp", "fp", "fn", "tn")
    ]
    for metric in ("sensitivity", "specificity"):
        assert label.estimates()[metric].value == close(point[metric])


@each_label
def test_intervals_are_wilsons_when_no_patient_repeats(sheet, name, expected):
    found = scored(sheet, name).estimates()
    for metric in ("sensitivity", "specificity"):
        assert [found[metric].low, found[metric].high] == close(expected["at_half"][f"{metric}_ci"])


@each_label
def test_net_benefit(sheet, name, expected):
    grid = pd.DataFrame(scored(sheet, name).curves()["grid"]).set_index("threshold")
    for point in expected["net_benefit"]:
        row = grid.loc[point["threshold"]]
        assert (row["net_benefit"], row["treat_all"]) == close((point["model"], point["treat_all"]))


def test_paired_delong(sheet, reference):
    for pair in reference["metrics"]["paired"]:
        first, second = (
            scored(sheet, pair["label"], column=pair[key]).ranking for key in ("first", "second")
        )
        variance = first.paired_variance(second)
        assert (first.auroc(Z).value - second.auroc(Z).value) / math.sqrt(variance) == close(pair["z"])
        assert (first.auroc_variance + second.auroc_variance - variance) / 2 == close(pair["covariance"])
