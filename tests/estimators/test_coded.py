import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from rarefit import CodeClassifier, LogisticClassifier, RarefitError
from rarefit.codes import NAMES

X, Y = make_classification(600, 8, n_informative=6, n_classes=4, weights=[0.5, 0.3, 0.15], random_state=0)
LEARNER = LogisticClassifier(1.0, standardize=False)
PEER = LogisticRegression(solver="newton-cholesky", tol=1e-10)


@pytest.mark.parametrize("code", NAMES)
def test_the_batch_equals_one_learner_at_a_time(code):
    weight, groups = np.arange(600) % 3 + 1.0, np.arange(600) // 2
    batched, looped = (
        CodeClassifier(learner, code, class_weight="balanced").fit(X, Y, weight, groups)
        for learner in (LEARNER, PEER)
    )
    risks = batched.predict_proba(X)
    assert risks == pytest.approx(looped.predict_proba(X), abs=5e-3)
    assert risks.sum(axis=1) == pytest.approx(1)
    assert np.array_equal(batched.predict(X), risks.argmax(axis=1))


def test_agrees_with_scikit_learns_wrappers():
    ours = CodeClassifier(LEARNER, "ovr", calibrate=False).fit(X, Y)
    assert ours.predict_proba(X) == pytest.approx(
        OneVsRestClassifier(PEER).fit(X, Y).predict_proba(X), abs=1e-6
    )
    votes = CodeClassifier(LEARNER, "ovo", "vote").fit(X, Y).predict(X)
    assert (votes == OneVsOneClassifier(PEER).fit(X, Y).predict(X)).mean() > 0.99


@pytest.mark.parametrize(
    ("code", "decode"), [("ovo", "vote"), ("ovr", "minkowski"), ("ovr", "accuracy"), ("ovo", "loss")]
)
@pytest.mark.parametrize("features", [X, np.zeros((600, 1))])
def test_ties_do_not_depend_on_the_classes_names(code, decode, features):
    y, renamed = (
        np.where(np.arange(600) < 600 * (not features.any()), np.arange(600) % 4, Y),
        np.array(list("dbac")),
    )
    model = CodeClassifier(LEARNER, code, decode)
    assert np.array_equal(
        renamed[model.fit(features, y).predict(features)], model.fit(features, renamed[y]).predict(features)
    )


def test_weights_and_groups_reach_every_learner():
    seen = []

    class Spy(LogisticRegression):
        def fit(self, X, y, sample_weight=None, groups=None):
            seen.append((set(sample_weight), np.bincount(groups)))
            return super().fit(X, y, sample_weight)

    model = CodeClassifier(make_pipeline(StandardScaler(), Spy()), "ovr", class_weight={3: 5})
    model.fit(X, Y, np.full(600, 2), np.arange(600) // 4)
    assert len(seen) == 4 * 6
    assert all(weights == {2, 10} and set(rows) <= {0, 4} for weights, rows in seen)
    with pytest.raises(RarefitError, match="takes no sample_weight"):
        CodeClassifier(KNeighborsClassifier(), class_weight="balanced").fit(X, Y)


def test_a_learner_without_probabilities_gets_calibrated_ones():
    risks = CodeClassifier(LinearSVC(), "exhaustive").fit(X, Y).predict_proba(X)
    assert risks.max(axis=1).mean() == pytest.approx((risks.argmax(axis=1) == Y).mean(), abs=0.05)


def test_ordinal_order_never_comes_from_the_alphabet():
    order = ["none", "mild", "moderate", "severe"]
    with pytest.raises(RarefitError, match="class_order"):
        CodeClassifier(code="ordinal").fit(X, np.array(order)[Y])
    named = CodeClassifier(LEARNER, "ordinal", class_order=order).fit(X, np.array(order)[Y])
    categories = pd.Series(pd.Categorical.from_codes(Y, order, ordered=True))
    assert np.array_equal(CodeClassifier(LEARNER, "ordinal").fit(X, categories).code_, named.code_)
    assert np.array_equal(
        named.predict(X), np.array(order)[CodeClassifier(LEARNER, "ordinal").fit(X, Y).predict(X)]
    )


@pytest.mark.parametrize(
    "model", [CodeClassifier(), CodeClassifier(PEER), LogisticClassifier(calibrate=True)]
)
def test_a_class_of_one_row_is_absent_from_a_fold_and_does_no_harm(model):
    risks = model.fit(X, np.where(np.arange(600) == 0, 9, Y)).predict_proba(X)
    assert 0 < risks[:, -1].mean() < 0.02
    assert (risks.argmax(axis=1) == Y).mean() > 0.6


# Test error in percent: scikit-learn's softmax, one-vs-rest, one-vs-one and best output code; the allowance.
PUBLISHED = {
    "satimage": (16.3, 17.8, 14.8, 20.5, 1),
    "pendigits": (7.2, 9.7, 4.7, 21, 1),
    "letter": (22.6, 28.5, 17.1, 55, 1),
    "vowel": (52.6, 64.7, 50.4, 73, 2),
    "segmentation": (7.6, 8.4, 7.0, 16, 2),
    "soybean": (6.9, 6.9, 7.7, 6.9, 2),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_error_on_the_public_splits(shared, name):
    sheet = pd.read_csv(shared / f"data/multiclass/{name}.csv")
    train, y = sheet.pop("split") == "train", sheet.pop("class")
    sheet = sheet.drop(columns=["Sex", "Speaker Number"], errors="ignore")
    table = pd.get_dummies(sheet.astype(str)) if name == "soybean" else sheet
    models = [LogisticClassifier(), *(CodeClassifier(code=code) for code in ("ovr", "ovo", "sparse"))]
    errors = [
        100 - 100 * model.fit(table[train], y[train]).score(table[~train], y[~train]) for model in models
    ]
    *published, allowance = PUBLISHED[name]
    assert (np.subtract(errors, published) <= [allowance] * 3 + [allowance * (name == "soybean")]).all(), (
        errors
    )
