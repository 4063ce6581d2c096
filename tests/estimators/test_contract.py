import numpy as np
import pytest
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from rarefit import AdditiveClassifier, CodeClassifier, GroupedStratifiedKFold, LogisticClassifier


@parametrize_with_checks(
    [
        LogisticClassifier(),
        LogisticClassifier(C=1.0, l1_ratio=0.5, standardize=False),
        AdditiveClassifier(),
        CodeClassifier(),
        CodeClassifier(LogisticRegression(tol=1e-10, solver="newton-cholesky"), code="ovr", calibrate=False),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture
def patients():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    return X, (X[:, 0] + rng.logistic(size=300) > 1).astype(int), np.repeat(np.arange(100), 3)


def test_works_in_a_pipeline_inside_a_grid_search(patients):
    X, y, groups = patients
    pipeline = make_pipeline(StandardScaler(), LogisticClassifier())
    grid = {"logisticclassifier__C": [1e-6, 1.0]}
    search = GridSearchCV(pipeline, grid, cv=GroupedStratifiedKFold(), scoring="neg_log_loss")
    assert search.fit(X, y, groups=groups).best_params_ == {"logisticclassifier__C": 1.0}


def test_routed_groups_reach_the_inner_splits(patients):
    X, y, groups = patients
    seen = []

    class Recording(GroupedStratifiedKFold):
        def split(self, X, y=None, groups=None):
            seen.append(len(set(groups)))
            return super().split(X, y, groups)

    with config_context(enable_metadata_routing=True):
        model = LogisticClassifier(cv=Recording())
        cross_validate(model, X, y, cv=GroupedStratifiedKFold(2), params={"groups": groups})
    assert len(seen) == 2 and sum(seen) == 100
