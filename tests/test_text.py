import math

import pytest

from rarefit.text import count, decimal, percent, significant, with_interval


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (0, "0.0%"),
        (0.00003, "0.003%"),
        (0.0698, "7.0%"),
        (0.99999, ">99.9%"),
        (1, "100.0%"),
        (-0.012, "−1.2%"),
    ],
)
def test_only_none_and_all_read_as_0_and_100_percent(share, text):
    assert percent(share) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.2, "1.20"),
        (0.001234, "0.00123"),
        (1234.6, "1,235"),
        (-0.5, "−0.500"),
        (99.96, "100"),
        (math.inf, "∞"),
    ],
)
def test_significant_digits(value, text):
    assert significant(value) == text


@pytest.mark.parametrize("style", [count, decimal, significant, percent])
def test_an_undefined_value_is_never_zero(style):
    assert with_interval(math.nan, math.nan, math.nan, style) == "–"
