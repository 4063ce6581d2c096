import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rarefit.features.learning import learn_columns
from rarefit.losses import sigmoid
from rarefit.options import Options
from rarefit.rows import Rows
from rarefit.sheets import LabelScheme, read_sheet
from rarefit.validation import Plan, Search, assign_folds, validate


def validated(X, targets, fold, patients=None, time=None, **given):
    options, sheet = Options.of("train", **given), read_sheet(pd.DataFrame(X).add_prefix("x"))
    features = learn_columns(sheet, dict.fromkeys(sheet, "number"))
    names = tuple(map(str, range(targets.shape[1] if targets.ndim == 2 else targets.max() + 1)))
    scheme = LabelScheme(
        layout="list" if targets.ndim == 2 else "classes", columns=["y"], names=names, values=names
    )
    features, search = Search.of(options, scheme, sheet, dict.fromkeys(sheet, "number")).over(features)
    return validate(features, Rows(targets, patients, time=time), Plan.of_folds(fold, nested=True), search)


def test_five_folds_nest_in_sixteen_fits_and_none_sees_its_test_fold():
    plan = Plan.of_folds(np.arange(50) % 5, nested=True)
    assert len({*plan.train, *plan.split_train}) == 16
    for round_, test in enumerate(plan.test):
        splits = plan.splits_of(round_)
        used = plan.member[[plan.train[round_], *plan.split_train[splits], *plan.split_held[splits]]]
        assert not (used @ plan.member[test]).any()


@pytest.mark.parametrize(
    "options", [{}, {"weights": "balanced"}, *({"penalty": name} for name in ("lasso", "none", "firth"))]
)
def test_changing_one_folds_labels_changes_none_of_its_risks_or_thresholds(options):
    rng = np.random.default_rng(0)
    X, fold = rng.normal(size=(600, 6)), np.arange(600) % 5
    Y = (X @ rng.normal(size=(6, 4)) + X[:, :1] ** 2 + rng.logistic(size=(600, 4)) > 2).astype(float)
    Y[:, 2], Y[:, 3] = np.arange(600) < 11, np.arange(600) < 2  # at the edges of tuning and of fitting
    changed = np.where(fold[:, None] == 1, rng.random(Y.shape) < 0.5, Y)
    before, after = (
        validated(X, labels, fold, threshold="sensitivity=0.9", **options).held_out for labels in (Y, changed)
    )
    assert after.risk[fold == 1] == pytest.approx(before.risk[fold == 1], abs=1e-7)
    assert np.array_equal(after.decision[fold == 1], before.decision[fold == 1], equal_nan=True)
    assert np.abs(after.risk - before.risk)[fold != 1].max() > 0.05


def test_changing_one_folds_classes_changes_none_of_its_risks():
    rng = np.random.default_rng(0)
    X, fold = rng.normal(size=(500, 4)), np.arange(500) % 5
    y = (X @ rng.normal(size=(4, 4)) + rng.gumbel(size=(500, 4)) + [1, 0, 0, -3]).argmax(axis=1)
    before, after = (validated(X, classes, fold).held_out.risk for classes in (y, np.where(fold == 1, 3, y)))
    assert after[fold == 1] == pytest.approx(before[fold == 1], abs=1e-7)


def test_near_duplicate_rows_of_a_patient_teach_nothing():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(300), 4)
    X = rng.normal(size=(300, 100))[patient] + rng.normal(size=(1200, 100)) / 100
    Y = (rng.random((300, 1)) < 0.3)[patient].astype(float)

    def auroc(groups):
        fold = assign_folds(Y, groups, 5)
        return roc_auc_score(Y, validated(X, Y, fold, groups, splines="off").held_out.risk)

    assert abs(auroc(patient) - 0.5) < 0.07 < 0.2 < auroc(None) - 0.5


@pytest.fixture(scope="module")
def rare():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 5))
    logits = np.column_stack([X[:, 0] - 3, X[:, 0] ** 2 - 4])
    Y = np.column_stack([rng.random(logits.shape) < sigmoid(logits), np.arange(4000) < 6, np.zeros(4000)])
    return X, Y, assign_folds(Y, None, 5)


def test_simpler_wins_ties_and_rare_labels_borrow_or_keep_their_base_rate(rare):
    X, Y, fold = rare
    result = validated(X, Y, fold)
    assert [bool(one.blocks) for one in result.chosen[:2]] == [False, True]
    assert not any(one.weighted for one in result.chosen)
    assert result.tuning.tolist() == ["tuned", "tuned", "borrowed", "base rate"]
    assert result.enough.tolist() == [True, True, True, False]
    assert np.isnan(result.model.outcome.threshold).tolist() == [False, False, False, True]


def test_recalibration_undoes_the_weights(rare):
    X, Y, fold = rare
    result = validated(X, Y[:, :1], fold, weights="balanced", splines="off")
    final = sigmoid((X - X.mean(axis=0)) / X.std(axis=0) @ result.model.coef.T + result.model.intercept)
    assert [final.mean(), result.held_out.risk.mean()] == pytest.approx([Y[:, 0].mean()] * 2, rel=0.05)
    assert result.weighting[1, 1, 0] < 0.25


def test_weighted_classes_are_recalibrated_to_their_sizes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    y = (X + rng.gumbel(size=X.shape) + [3, 1, 0]).argmax(axis=1)
    for strategy in ("softmax", "ovo"):
        result = validated(X, y, np.arange(3000) % 5, weights="balanced", strategy=strategy, splines="off")
        assert result.held_out.risk.sum(axis=0) == pytest.approx(np.bincount(y), rel=0.05)


def test_repeats_are_the_single_runs_and_the_final_round_tunes_on_them_all(rare):
    X, Y = rare[0][:600], rare[1][:600, :2]
    folds = np.stack([assign_folds(Y, None, 5, seed) for seed in range(3)])
    plan = Plan.of_folds(folds, nested=True)
    assert len({*plan.train, *plan.split_train}) == 46
    assert (plan.member[plan.split_held[plan.splits_of(15)]].sum(axis=0) == 3).all()
    singles = [validated(X, Y, fold) for fold in folds]
    together = validated(X, Y, folds)
    expected = np.concatenate([single.held_out.risk for single in singles])
    assert together.held_out.risk == pytest.approx(expected, abs=1e-3)
    assert together.model.outcome.prevalence == pytest.approx(Y.mean(axis=0))


def test_a_site_is_tuned_on_folds_that_cut_across_the_other_sites():
    site, fold = np.arange(120) % 4 - 1, np.arange(120) % 5
    plan = Plan.of_sites(site, fold)
    for left_out, test in enumerate(plan.test):
        assert np.array_equal(plan.rows(test), site == left_out)
        splits = plan.splits_of(left_out)
        for subset in (plan.train[left_out], *plan.split_train[splits], *plan.split_held[splits]):
            assert set(site[plan.rows(subset)]) == {0, 1, 2} - {left_out}


def test_one_folds_follow_up_changes_none_of_its_risks():
    rng = np.random.default_rng(0)
    X, fold = rng.normal(size=(600, 3)), np.arange(600) % 5
    event, leaving = rng.exponential(2 * np.exp(-X[:, 0])), rng.exponential(1.5, 600)

    def risks(leaving):
        time = np.minimum(np.minimum(event, leaving), 1)
        y = np.where(time == 1, 0, np.where(event <= leaving, 1, np.nan))
        return validated(X, y[:, None], fold, time=time).held_out.risk

    before, after = risks(leaving), risks(np.where(fold == 1, leaving / 5, leaving))
    assert after[fold == 1] == pytest.approx(before[fold == 1], abs=1e-7)
    assert before.mean() == pytest.approx((event <= 1).mean(), rel=0.1)


@pytest.mark.parametrize("classes", [False, True])
def test_no_risk_comes_from_an_infinite_estimate(classes):
    rng = np.random.default_rng(0)
    X, fold = np.column_stack([rng.normal(size=400), np.arange(400) < 4]), np.arange(400) % 5
    y = np.digitize(X[:, 0] + rng.logistic(size=400), [0, 1.5] if classes else [1]) * (X[:, 1] == 0)
    result = validated(X, y if classes else y[:, None].astype(float), fold, penalty="none")
    assert 1e-4 < result.held_out.risk.min() < result.held_out.risk.max() < 0.999
    assert np.abs(result.model.coef).max() < 3 and result.converged.all()


def test_an_extreme_risk_from_a_finite_estimate_is_left_alone():
    rng = np.random.default_rng(0)
    X = np.append(rng.normal(size=399), -60)[:, None]
    result = validated(
        X, (X + rng.logistic(size=X.shape) > 1).astype(float), np.arange(400) % 5, penalty="none"
    )
    assert np.isinf(result.C).all() and result.held_out.risk.min() < 1e-15
