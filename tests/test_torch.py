import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rarefit import RarefitError
from rarefit.losses import class_weights, sigmoid, weighted_log_loss
from rarefit.torch import WeightedBCELoss


def test_worked_example():
    y = torch.tensor([1, 1, 1, 0])
    assert WeightedBCELoss(y)(torch.full((4,), 0.9).logit(), y).item() == pytest.approx(1.8060, abs=1e-4)


@given(
    st.integers(0, 999),
    st.sampled_from([(30,), (30, 1), (30, 4)]),
    st.sampled_from(["sum", "mean"]),
    st.sampled_from([1, 1000]),
)
def test_loss_and_gradient_match_numpy(seed, shape, reduction, scale):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, np.nan], shape, p=[0.6, 0.2, 0.2])
    y, z = labels[:20], scale * rng.normal(size=shape)[:20]
    w_pos, w_neg = class_weights(labels)
    logits = torch.tensor(z, requires_grad=True)
    loss = WeightedBCELoss(labels, reduction)(logits, torch.tensor(y))
    loss.backward()

    assert loss.item() == pytest.approx(weighted_log_loss(y, z, w_pos, w_neg, reduction, from_logits=True))
    gradient = np.nan_to_num(np.where(y == 1, w_pos, w_neg) * (sigmoid(z) - y))
    divisor = np.isfinite(y).sum() if reduction == "mean" else 1
    np.testing.assert_allclose(logits.grad, gradient / divisor, atol=1e-12)


def test_a_batch_of_unknown_labels_costs_nothing():
    assert WeightedBCELoss([0, 1], "mean")(torch.ones(3), torch.full((3,), torch.nan)).item() == 0


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(RarefitError, match="shape"):
        WeightedBCELoss([0, 1])(torch.zeros(3, 1), torch.zeros(3))
