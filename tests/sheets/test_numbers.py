import numpy as np
import pytest

from rarefit.options import Options
from rarefit.sheets import read_sheet
from rarefit.sheets.numbers import Numbers, missing_codes, parse_numbers
from rarefit.sheets.spelling import Levels


def parse(cells, decimal=None):
    return parse_numbers(Levels(np.arange(len(cells)), cells), decimal, 2, {})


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


@pytest.mark.parametrize(
    "cells, values",
    [
        (["4.1", "3.9", "5.3 H", "2.1 L", "6*"], [4.1, 3.9, 5.3, 2.1, 6]),
        (["5.3 mmol/L H", "4.1 mmol/L"], [5.3, 4.1]),
        (["55%", "60%", "0.35", "45", "20%", "30%"], [55, 60, 35, 45, 20, 30]),
        (["0.55", "0.6", "35%"], [0.55, 0.6, 0.35]),
        (["2", "9", "14", "7 months"], [2, 9, 14, np.nan]),
        (["2 years", "9 years", "6 months"], [2, 9, 0.5]),
        (["60", "90", "75", "70 kg", "170 lb"], [60, 90, 75, 70, np.nan]),
        (["500 mL", "250 mL", "2 L", "0"], [500, 250, np.nan, 0]),
    ],
)
def test_a_column_is_read_on_one_scale(cells, values):
    np.testing.assert_allclose(parse(cells).values, values)


AGES, RNG = list(range(18, 91)) * 2, np.random.default_rng(0)


@pytest.mark.parametrize(
    "values, codes",
    [
        ([*AGES, 999], [999]),
        ([*AGES, -99, 9999], [-99, 9999]),
        ([*AGES, 88, 99, 997, 998, 999, 999], [997, 998, 999]),
        ([*AGES, -1, -1, -1], [-1]),
        ([*AGES, 999, 999, 999, 4550], [999]),
        ([*np.linspace(17, 42, 99), 99.9, 99.9, 99.9], [99.9]),
        ([1, 2] * 9 + [7, 9, 9], [7, 9]),
        ([*AGES, 99, 99, 99], []),
        ([*RNG.lognormal(4, 1, 500).round(), 999], []),
        ([0] * 900 + [*RNG.integers(500, 28_000, 70), *[99999] * 30], []),
        ([-1, 0, 1, 2, 3] * 9, []),
        ([-1, 1] * 9, []),
        ([6, 7, 7, 8, 9] * 9, []),
        ([1, 3, 9] * 9, []),
        ([92, 95, 99] * 9, []),
    ],
)
def test_only_a_usual_code_far_from_the_rest_is_missing(values, codes):
    assert missing_codes(Numbers(np.array(values, float))) == codes


def test_dropping_the_text_of_a_measurement_keeps_its_values(tmp_path):
    lines = [f"{k / 8:.3f},{k % 3}.50" for k in range(2000)]
    (path := tmp_path / "tall.csv").write_text("\n".join(["dose,grade", "?,0.50", *lines]))
    sheet = read_sheet(path, Options())
    before = sheet["dose"].numbers.values
    sheet.drop_text(sheet.names)
    assert not sheet["dose"].is_text
    np.testing.assert_array_equal(sheet["dose"].numbers.values, before)
    assert sheet["dose"].categories.n_missing == 1
    assert sheet["grade"].categories.names == ["0.50", "1.50", "2.50"]
