import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rarefit import GroupedStratifiedKFold, RarefitError
from rarefit.validation import assign_folds


@given(st.integers(0, 10**6), st.integers(2, 8))
def test_patients_stay_whole_and_no_fold_is_empty(seed, n_folds):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(n_folds + rng.integers(20)), 1)
    groups = rng.permutation(np.repeat(groups, rng.geometric(0.2, len(groups))))
    fold = assign_folds(
        rng.choice([0, 1, np.nan], (len(groups), 3), p=[0.8, 0.1, 0.1]), groups, n_folds, seed
    )
    assert set(fold) == set(range(n_folds))
    assert pd.Series(fold).groupby(groups).nunique().max() == 1


@given(st.integers(0, 10**6))
def test_five_positive_patients_land_in_five_folds(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(150, size=500)
    Y = rng.random((500, 4)) < 0.2
    Y[:, 0] = np.isin(groups, rng.choice(np.unique(groups), 5, replace=False))
    assert set(assign_folds(Y, groups, 5, seed)[Y[:, 0]]) == set(range(5))


def test_sorted_rows_are_shuffled_and_class_names_play_no_part():
    y = np.repeat([0, 1, 2], [500, 50, 7])
    fold = assign_folds(y, None, 5)
    assert np.ptp(pd.crosstab(y, fold).to_numpy(), axis=1).max() <= 1
    assert len(set(fold[:30])) == 5
    assert np.array_equal(fold, assign_folds(2 - y, None, 5))
    assert not np.array_equal(fold, assign_folds(y, None, 5, seed=1))


def test_the_full_nih_sheet_is_spread_evenly(shared):
    sheet = pd.read_csv(shared / "data/nih/Data_Entry_2017_v2020.csv.gz")
    Y = sheet["Finding Labels"].str.get_dummies().drop(columns="No Finding")
    tests = [test for _, test in GroupedStratifiedKFold().split(Y, Y, sheet["Patient ID"])]
    shares = np.array([[len(test) / len(Y), *(Y.iloc[test].sum() / Y.sum())] for test in tests])
    assert np.abs(shares - 0.2).max() < 0.01


def test_too_few_patients_is_an_error():
    with pytest.raises(RarefitError, match="5 patients, but there are 2"):
        list(GroupedStratifiedKFold().split(np.zeros((6, 1)), [0, 1] * 3, list("aaabbb")))
