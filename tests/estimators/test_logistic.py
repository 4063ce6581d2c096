import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score

from rarefit import LogisticClassifier, RarefitError
from rarefit.losses import sigmoid

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 30))
Y = (X[:, :3] * [3, 1, 0] + RNG.logistic(size=(600, 3)) > 2).astype(float)


def test_a_label_matrix_has_one_model_for_each_column():
    unknown = np.where(np.arange(600)[:, None] % 3 == np.arange(3), np.nan, Y)
    model = LogisticClassifier(class_weight="balanced", calibrate=True).fit(X, unknown)
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.predict_proba(X) == pytest.approx(sigmoid(X @ model.coef_.T + model.intercept_))
    assert model.predict_proba(X).mean(axis=0) == pytest.approx(np.nanmean(unknown, axis=0), rel=0.15)
    assert model.C_[0] > model.C_[1] > model.C_[2]


def test_a_risk_equal_to_the_threshold_is_flagged():
    model = LogisticClassifier(1.0).fit(X, Y[:, 0])
    risk = model.predict_proba(X[:1])[0, 1]
    assert model.set_params(threshold=risk).predict(X[:1]) == [1]
    assert model.set_params(threshold=np.nextafter(risk, 1)).predict(X[:1]) == [0]


@pytest.mark.parametrize("cv", [KFold(4), ShuffleSplit(4, test_size=0.25, random_state=0)])
def test_the_penalty_with_the_lowest_held_out_loss_is_chosen(cv):
    Cs = np.logspace(-3, 3, 7)
    model = LogisticClassifier(list(Cs), standardize=False, cv=cv).fit(X, Y)
    for y, chosen in zip(Y.T, model.C_, strict=True):
        scores = [
            cross_val_score(LogisticRegression(C=C), X, y, cv=cv, scoring="neg_log_loss").mean() for C in Cs
        ]
        assert chosen == Cs[np.argmax(scores)]


def test_tuning_finds_a_signal_beyond_a_rise_in_the_loss():
    # The loud columns are noise, so weakening the penalty only hurts until the quiet column is heard.
    quiet = X * np.r_[0.003, np.ones(29)]
    model = LogisticClassifier(standardize=False).fit(quiet[:400], Y[:400, 0])
    assert log_loss(Y[400:, 0], model.predict_proba(quiet[400:])) < 0.5


def test_standardize_scales_only_the_columns_that_are_not_0_or_1():
    table = np.column_stack([X[:, 0] * 50 + 7, X[:, 1] > 1])
    scaled = table / [table[:, 0].std(), 1]
    expected = LogisticRegression(C=0.01, tol=1e-10).fit(scaled, Y[:, 0]).predict_proba(scaled)
    assert LogisticClassifier(0.01).fit(table, Y[:, 0]).predict_proba(table) == pytest.approx(
        expected, abs=1e-6
    )


def test_groups_keep_tuning_from_rewarding_memory():
    patient = np.repeat(np.arange(100), 5)
    rows, y = RNG.normal(size=(100, 120))[patient], (np.arange(100) % 2)[patient]
    assert (
        LogisticClassifier().fit(rows, y, groups=patient).C_ < 0.1 < 10 < LogisticClassifier().fit(rows, y).C_
    )


def test_a_label_without_positives_stops_no_other():
    risks = (
        LogisticClassifier(calibrate=True).fit(X, np.column_stack([Y[:, 0], np.zeros(600)])).predict_proba(X)
    )
    assert risks[:, 0].std() > 0.2 and 0 < risks[:, 1].max() < 1 / 600


def test_missing_values_are_refused_when_fitting_and_predicting():
    holed = np.where(np.arange(30) == 4, np.nan, X)
    with pytest.raises(RarefitError, match=r"NaN.*column 4"):
        LogisticClassifier().fit(holed, Y)
    with pytest.raises(RarefitError, match="NaN"):
        LogisticClassifier(1.0).fit(X, Y).predict(holed)
