import csv

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from rarefit.commands.output import write_csv


def written(table, folder):
    write_csv(table, folder / "table.csv")
    with (folder / "table.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_formulas_gain_an_apostrophe_and_numbers_do_not(tmp_path):
    text = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\tx", " =1", "-1", "007", "a=b"]
    rows = written(pd.DataFrame({"=name": text, "number": -1.5}), tmp_path)
    assert rows[0] == ["'=name", "number"]
    assert [row[0] for row in rows[1:]] == ["'" + each for each in text[:6]] + text[6:]
    assert {row[1] for row in rows[1:]} == {"-1.5"}


def test_missing_is_empty_and_every_digit_is_kept(tmp_path):
    table = pd.DataFrame({"risk": [1 / 3, np.nan], "flag": pd.array([1, None], "Int8"), "id": ["a", None]})
    write_csv(table, tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text() == f"risk,flag,id\n{1 / 3!r},1,a\n,,\n"


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, max_size=4))
def test_any_text_comes_back_and_never_starts_a_formula(tmp_path_factory, text):
    rows = written(pd.DataFrame({"text": text, "n": 1}), tmp_path_factory.mktemp("csv"))
    for (cell, _), original in zip(rows[1:], text, strict=True):
        assert cell in (original, "'" + original)
        assert not cell.startswith(("=", "@"))
