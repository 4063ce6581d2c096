import numpy as np
import pytest

from rarefit import RarefitError
from rarefit.codes import make_code
from rarefit.losses import log_softmax
from rarefit.model import Classes
from rarefit.model.decoding import check_decoder


def classes(code, **options):
    return Classes.of(range(len(code)), matrix=code, precedence=np.arange(len(code)), **options)


def decide(name, decode, logits, **options):
    code = make_code(name, 3 if len(logits) == 3 else 4)
    return classes(code, decode=decode, **options).predict(np.array([logits])).decision[0]


def test_the_nearest_word_wins():
    code = np.array([[1, -1, 1, -1], [-1, -1, 1, -1], [-1, -1, -1, 1], [-1, 1, -1, 1]])
    assert classes(code, decode="minkowski").predict(np.array([[1.0, -1, 1, 1]])).decision == [0]


def test_vote_by_hand():
    # Pairs (0,1) (0,2) (0,3) (1,2) (1,3) (2,3): class 0 wins three narrowly, class 1 two by far.
    logits = [0.1, 0.1, 0.1, 5, 5, 1]
    assert (decide("ovo", "vote", logits), decide("ovo", "probability", logits)) == (0, 1)
    # 0 beats 1, 1 beats 2 and 2 beats 0: one vote each, and the class that lost most narrowly has it.
    assert decide("ovo", "vote", [0.2, -3, 2]) == 1


def test_accuracy_by_hand():
    accuracy = np.array([0.7, 0.9, 0.99])
    assert decide("ovr", "accuracy", [3, 0.5, -1], accuracy=accuracy) == 1
    assert decide("ovr", "accuracy", [-0.5, -2, -1], accuracy=accuracy) == 0
    with pytest.raises(RarefitError, match="one-vs-rest"):
        check_decoder("accuracy", make_code("ovo", 3))


def test_pairs_that_agree_give_back_their_probabilities():
    scores, code = np.random.default_rng(0).normal(size=(20, 5)) * 5, make_code("ovo", 5)
    assert np.log(classes(code).predict(scores @ code).risk) == pytest.approx(log_softmax(scores))


def test_ordinal_learners_give_the_steps_between_them():
    above = np.array([[0.9, 0.6, 0.1]])
    risks = classes(make_code("ordinal", 4)).predict(np.log(above / (1 - above))).risk
    assert risks[0] == pytest.approx([0.1, 0.3, 0.5, 0.1])
