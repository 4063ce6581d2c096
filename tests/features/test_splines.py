import numpy as np

from rarefit.features.splines import place_knots, spline_basis


def test_basis_is_harrells_formula():
    x, t = np.linspace(-5, 20, 101), (1.0, 2.5, 6.0, 11.0)
    c = [np.maximum(x - knot, 0) ** 3 for knot in t]
    expected = [
        (c[j] - c[2] * (t[3] - t[j]) / (t[3] - t[2]) + c[3] * (t[2] - t[j]) / (t[3] - t[2]))
        / (t[3] - t[0]) ** 2
        for j in (0, 1)
    ]
    np.testing.assert_allclose(spline_basis(x, t), np.transpose(expected), atol=1e-10)


def test_knots_avoid_a_value_that_most_rows_share():
    knots = place_knots(np.r_[np.zeros(900), np.arange(101.0) + 1])
    np.testing.assert_allclose(knots, [6, 36, 66, 96])


def test_few_values_get_no_curve():
    assert place_knots(np.repeat(np.arange(5.0), 100)) == ()
