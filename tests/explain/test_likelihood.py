import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

from rarefit.explain.likelihood import Sample, maximise, uncertainties


def test_softmax_errors_of_a_table_are_those_of_its_cell_counts():
    counts = np.array([[30, 12, 7], [9, 21, 16]])
    x, y = np.divmod(np.repeat(np.arange(6), counts.ravel()), 3)
    peak = maximise(Sample(np.column_stack([np.ones(len(x)), x]), y, n_classes=3))
    for k, spread in enumerate(uncertainties(peak), start=1):
        cells = counts[:, [0, k]]
        assert peak.coef[k - 1, 1] == pytest.approx(
            np.log(cells[0, 0] * cells[1, 1] / cells[0, 1] / cells[1, 0])
        )
        assert spread.standard_errors(np.eye(2))[1] == pytest.approx(np.sqrt((1 / cells).sum()))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_copying_each_patients_row_adds_no_certainty(n_classes, form):
    rng = np.random.default_rng(0)
    X, y = np.column_stack([np.ones(80), rng.normal(size=(80, 2))]), rng.integers(n_classes, size=80)
    patient = np.tile(np.arange(80), 3)
    once = uncertainties(maximise(Sample(X, y, n_classes, weights=np.ones(80))))
    thrice = uncertainties(maximise(Sample(form(X[patient]), y[patient], n_classes, groups=patient)))
    for single, copied in zip(once, thrice, strict=True):
        np.testing.assert_allclose(copied.covariance, single.covariance * 80 / 79)
        np.testing.assert_allclose(copied.model_based, single.model_based / 3)


@given(st.integers(0, 10_000), st.integers(8, 60), st.integers(1, 4))
def test_the_likelihood_is_flat_exactly_where_linear_programming_finds_separation(seed, rows, columns):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), np.arange(rows) < 3, rng.normal(size=(rows, columns))])
    y = (2 * X[:, 2] + rng.logistic(size=rows) > 0).astype(int)
    signed = X * (2 * y - 1)[:, None]
    escape = linprog(-signed.sum(axis=0), A_ub=-signed, b_ub=np.zeros(rows), bounds=(-1, 1))
    (spread,) = uncertainties(maximise(Sample(X, y)))
    assert bool(spread.flat.size) == (escape.fun < -1e-7)
