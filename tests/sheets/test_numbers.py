import numpy as np
import pytest

from rarefit.sheets.levels import Levels
from rarefit.sheets.numbers import parse_numbers


def parse(cells, decimal=None):
    return parse_numbers(Levels(np.arange(len(cells)), cells), decimal)


@pytest.mark.parametrize(
    "cell, value",
    [
        ("12,5", 12.5),
        ("1.234,5", 1234.5),
        ("1,234.5", 1234.5),
        ("1 234,5", 1234.5),
        ("1,234,567", 1234567),
        ("−2e3", -2000),
        ("(2.5)", -2.5),
        ("１２", 12),
        ("<0.01", 0.005),
        (">= 60", 60),
        ("12.5 mg/dL", 12.5),
        ("$3.50", 3.5),
        ("060Y", 60),
        ("006M", 0.5),
    ],
)
def test_a_typed_number(cell, value):
    assert parse([cell]).values.tolist() == [value]


def test_other_cells_say_what_a_lone_separator_means():
    assert parse(["1,234", "0,5"]).values[0] == 1.234
    assert parse(["1,234", "0.5"]).values[0] == 1234
    assert parse(["1.234"], decimal=",").values[0] == 1234
    assert parse(["1,234"]).ambiguous == "1,234"


def test_what_is_no_number_is_missing_and_counted():
    numbers = parse(["5 mg", "6 mg", "1 g", "about 3", "1e999", "?", "-"])
    assert np.isnan(numbers.values).tolist() == [False, False, True, True, True, True, True]
    assert list(numbers.words) == ["1 g", "about 3", "1e999"]
