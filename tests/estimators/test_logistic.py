import numpy as np
import pandas as pd
import pytest
from scipy import sparse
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


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_tuning_does_not_depend_on_the_scale_of_small_weights(l1_ratio):
    model = LogisticClassifier(l1_ratio=l1_ratio)
    expected = model.fit(X, Y).predict_proba(X)
    assert model.fit(X, Y, np.full(600, 1e-9)).predict_proba(X) == pytest.approx(expected, abs=1e-6)


def test_a_sparse_column_with_a_large_mean_keeps_its_signal():
    years = np.column_stack([np.round(2020 + X[:, 0]), np.eye(600)[:, :9]]).astype(np.float32)
    expected = LogisticClassifier(1.0).fit(years, Y[:, 0]).coef_
    assert LogisticClassifier(1.0).fit(sparse.csr_array(years), Y[:, 0]).coef_ == pytest.approx(
        expected, abs=1e-2
    )
    assert expected[0, 0] > 1


def test_unknowns_may_be_nullable_and_in_a_single_column_and_are_not_scored():
    labels = pd.DataFrame(Y[:, :1]).astype("Int64").mask(np.arange(600)[:, None] < 100)
    model = LogisticClassifier(1.0).fit(X, labels)
    assert model.predict_proba(X).shape == (600, 1)
    assert model.score(X[100:], labels[100:]) == (model.predict(X) == Y[:, :1])[100:].mean()
    assert model.score(X[:100], labels[:100]) == 1


@pytest.mark.parametrize(
    "names", [np.array([3, 1, 2], dtype=object), np.array([0.5, 1.5, 2.5]), np.array(list("bca"))]
)
def test_class_names_come_back_unchanged(names):
    y = names[np.digitize(X[:, 0], [-1, 1])]
    predicted = LogisticClassifier().fit(X[:, :1], y).predict(X[:, :1])
    assert predicted.dtype == y.dtype and (predicted == y).mean() > 0.95
