"""The short, seeded form of the simulations in benchmarks/coverage.py."""

from functools import partial

import pytest

from benchmarks.coverage import (
    SCORE_METRICS,
    Study,
    bend_coverage,
    censored_results,
    precision_ratios,
    score_coverage,
    through_train,
    validated_coverage,
)


@pytest.mark.parametrize(("positive_patients", "least", "most"), [(50, 0.92, 0.98), (10, 0.90, 1)])
def test_intervals_for_fixed_scores(positive_patients, least, most):
    covered = score_coverage(positive_patients, auroc=0.8, repeats=500)
    for metric in SCORE_METRICS:
        assert least <= covered[metric] <= most, metric
    assert min(covered.values()) >= 0.9


@pytest.mark.parametrize("auroc", [0.5, 0.8])
def test_cross_validated_interval_holds_the_final_models_auroc(auroc):
    reported, plain, _ = validated_coverage(
        Study(30, 10, auroc), partial(through_train, repeats=2), repeats=40
    )
    assert reported >= 0.9
    assert auroc > 0.5 or plain < 0.9


def test_with_half_of_the_patients_censored():
    table = censored_results(600, repeats=150, trained=False)
    ratio, auroc = table.loc["observed_over_expected"], table.loc["auroc"]
    assert ratio["value"] == pytest.approx(ratio["truth"], rel=0.05)
    assert auroc["value"] == pytest.approx(auroc["truth"], abs=0.01)
    assert table["covered"].min() >= 0.9


def test_a_rare_labels_average_precision_is_near_the_truth():
    reported, by_fold = precision_ratios(30, 2000, 3, auroc=0.8, repeats=30)
    assert 0.8 < reported < 1.2 < 1.5 < by_fold


@pytest.mark.parametrize("positives", [20, 50])
def test_the_calibration_band_covers_a_bend(positives):
    assert min(bend_coverage(positives, repeats=300)) > 0.88
