import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rarefit import RarefitError
from rarefit.losses import class_weights, sigmoid, weighted_log_loss

Y = np.array([1, 1, 1, 0])


def test_sigmoid_worked_example():
    risks = sigmoid(1 - np.array([2, 0.5]))
    assert risks == pytest.approx([0.26894142, 0.62245933], abs=1e-8)
    assert (risks >= 0.5).tolist() == [False, True]


def test_sigmoid_is_accurate_in_the_tails():
    assert sigmoid([-1000, 1000]).tolist() == [0, 1]
    assert sigmoid(-700) == pytest.approx(np.exp(-700), rel=1e-12, abs=0)


def test_weights_make_both_constant_predictions_cost_the_same():
    high, low = np.full(4, 0.9), np.full(4, 0.1)
    assert weighted_log_loss(Y, high, 1, 1) == pytest.approx(2.6187, abs=1e-4)
    assert weighted_log_loss(Y, low, 1, 1) == pytest.approx(7.0131, abs=1e-4)
    assert class_weights(Y) == (0.25, 0.75)
    assert [weighted_log_loss(Y, high), weighted_log_loss(Y, low)] == pytest.approx([1.8060] * 2, abs=1e-4)
    cells = weighted_log_loss(Y, high, reduction="none")
    assert [cells[:3].sum(), cells[3]] == pytest.approx([0.0790, 1.7269], abs=1e-4)


def test_logits_of_a_thousand_give_the_exact_loss():
    assert weighted_log_loss([1, 0, 1, 0], [-1000, 1000, 1000, -1000], 1, 1, from_logits=True) == 2000


@given(st.integers(0, 10**6))
def test_several_labels_sum_their_own_losses_over_known_cells(seed):
    rng = np.random.default_rng(seed)
    labels, logits = rng.choice([0, 1, np.nan], (12, 3)), rng.normal(size=(12, 3))
    known = ~np.isnan(labels)
    apart = sum(
        weighted_log_loss(y[k], sigmoid(z[k])) for y, z, k in zip(labels.T, logits.T, known.T, strict=True)
    )
    assert weighted_log_loss(labels, logits, from_logits=True) == pytest.approx(apart)
    assert weighted_log_loss(labels, sigmoid(logits), reduction="mean") == pytest.approx(apart / known.sum())


@pytest.mark.parametrize(
    ("y", "p", "cause"),
    [
        ([0, 2], [0.5, 0.5], "0, 1 or NaN"),
        ([0, 1], [0.5, 3], "from_logits"),
        ([0, 1], [[0.5], [0.5]], "shape"),
    ],
)
def test_bad_input_names_its_cause(y, p, cause):
    with pytest.raises(RarefitError, match=cause):
        weighted_log_loss(y, p)
