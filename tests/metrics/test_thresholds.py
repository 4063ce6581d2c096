import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rarefit.metrics.risks import restate
from rarefit.metrics.thresholds import ThresholdRule, implied_cost
from rarefit.notes import RarefitError

Y = np.array([1, 0, 1, 1, 0, 0, 0, 1, 0, 0.0])
RISK = np.array([0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05])


@pytest.mark.parametrize(
    ("rule", "threshold"),
    [
        ("prevalence", 0.4),
        ("0.25", 0.25),
        (0.25, 0.25),
        ("youden", 0.6),
        (" F1", 0.6),
        ("sensitivity=0.75", 0.6),
        ("sensitivity = 0.9", 0.2),
        ("specificity=0.5", 0.4),
        ("specificity=1", 0.9),
        ("cost=9", 0.2),
        ("cost=0.25", 0.9),
    ],
)
def test_worked_example(rule, threshold):
    assert ThresholdRule.parse(rule).choose(Y, RISK) == threshold


@pytest.mark.parametrize(
    "text", ["", "best", "1.5", "nan", "sensitivity", "sensitivity=90", "cost=0", "f1=2"]
)
def test_what_is_no_rule_is_refused(text):
    with pytest.raises(RarefitError, match="--threshold"):
        ThresholdRule.parse(text)


def test_scores_on_any_scale_take_any_number():
    assert ThresholdRule.parse("-1.5", any_scale=True).choose(Y, RISK) == -1.5


@pytest.mark.parametrize("text", ["prevalence", "0.25", "cost=9", "sensitivity=0.9"])
def test_a_rule_prints_as_it_was_given(text):
    assert str(ThresholdRule.parse(text)) == text


def test_unknown_labels_are_not_negatives():
    assert ThresholdRule.parse("prevalence").choose(np.append(Y, [np.nan] * 10), np.tile(RISK, 2)) == 0.4


def test_one_class_settles_nothing():
    assert np.isnan(ThresholdRule.parse("youden").choose(np.zeros(10), RISK))


def test_a_specificity_out_of_reach_flags_nobody():
    assert ThresholdRule.parse("specificity=0.9").choose(1 - Y, RISK) > RISK.max()


@given(st.integers(0, 10_000), st.sampled_from([None, 0.02]))
def test_searches_find_the_best_of_all_distinct_scores(seed, population):
    rng = np.random.default_rng(seed)
    y = np.append([0, 1], rng.random(40) < 0.3).astype(float)
    risk = np.round(rng.random(42) * 0.7 + 0.3 * y, 1)
    prevalence = population or y.mean()

    def merits(threshold):
        sensitivity, alarms = (risk[y == 1] >= threshold).mean(), (risk[y == 0] >= threshold).mean()
        tp, fp = prevalence * sensitivity, (1 - prevalence) * alarms
        return {"youden": sensitivity - alarms, "f1": tp / (tp + prevalence + fp), "cost=4": 4 * tp - fp}

    for rule in ("youden", "f1", "cost=4"):
        chosen = ThresholdRule.parse(rule).choose(y, risk, population)
        assert merits(chosen)[rule] == pytest.approx(max(merits(t)[rule] for t in [*risk, 2]))


@pytest.mark.parametrize(("rule", "restated"), [("0.1", 0.1), ("prevalence", 0.02)])
def test_thresholds_hold_in_the_population(rule, restated):
    assert restate(ThresholdRule.parse(rule).choose(Y, RISK, 0.02), 0.4, 0.02) == pytest.approx(restated)


def test_restating_follows_bayes_rule():
    # A likelihood ratio of 4, at prior odds of 1 and of 1 to 9.
    assert restate([0, 0.8, 1], 0.5, 0.1) == pytest.approx([0, 4 / 13, 1])


def test_implied_cost():
    assert implied_cost(0.1) == pytest.approx(9)
