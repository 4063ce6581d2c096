"""The short, seeded form of the simulations in benchmarks/coverage.py."""

import pytest

from benchmarks.coverage import SCORE_METRICS, Study, score_coverage, through_train, validated_coverage


@pytest.mark.parametrize(("positive_patients", "least", "most"), [(50, 0.92, 0.98), (10, 0.90, 1)])
def test_intervals_for_fixed_scores(positive_patients, least, most):
    covered = score_coverage(positive_patients, auroc=0.8, repeats=500)
    for metric in SCORE_METRICS:
        assert least <= covered[metric] <= most, metric
    assert min(covered.values()) >= 0.9


@pytest.mark.parametrize("auroc", [0.5, 0.8])
def test_cross_validated_interval_holds_the_final_models_auroc(auroc):
    reported, plain, _ = validated_coverage(Study(30, 10, auroc), through_train, repeats=40)
    assert reported >= 0.9
    assert auroc > 0.5 or plain < 0.9
