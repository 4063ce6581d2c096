import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rarefit import RarefitError
from rarefit.images.matching import as_text, find_id_column, match

NAMES = ["top.png", "train/p1/view.jpg", "train/p2/view.jpg", "train/p2/only.DCM", "old/top.png", "1.2.840.5"]


def positions(ids, names=NAMES):
    return match(as_text(pd.Series(ids)), pa.array(names), "sheet.csv", "images").tolist()


@pytest.mark.parametrize(
    "id, position",
    [
        ("top.png", 0),
        ("top", 0),
        (" ./old/top.png", 4),
        ("p1/view.jpg", 1),
        ("p2\\view", 2),
        ("only", 3),
        ("/data/CheXpert/train/p2/view.jpg", 2),
        ("1.2.840.5.dcm", 5),
        ("1.2.840", -1),
        ("test/p1/view.jpg", -1),
        ("nly.DCM", -1),
        (None, -1),
    ],
)
def test_an_id_may_have_more_or_less_of_the_path(id, position):
    assert positions([id]) == [position]


@pytest.mark.parametrize(
    "ids, names",
    [
        (["view.jpg"], NAMES),
        (["a"], ["a.png", "a.jpg"]),
        (["a"], ["a", "b", "a"]),
        (["p1/view.jpg", "p2/view.jpg"], ["view.jpg"]),
    ],
)
def test_an_ambiguous_id_is_refused(ids, names):
    with pytest.raises(RarefitError, match="ambiguous"):
        positions(ids, names)


def test_numbers_match_as_written():
    assert positions([2.0, np.nan, 1.0], ["1.png", "2.png"]) == [1, -1, 0]
    assert positions(["001", "0001"], ["0001.png", "001.png"]) == [1, 0]


@given(st.permutations(range(20)))
def test_order_does_not_matter(order):
    assert positions([str(k) for k in order], [f"folder{k % 3}/{k}.png" for k in range(20)]) == order


def test_the_id_column_is_the_one_that_matches():
    names = pa.array([f"{k}.png" for k in range(100)])
    table = pd.DataFrame({"age": np.arange(100) % 60, "x": np.linspace(0, 1, 100), "scan": range(99, -1, -1)})
    assert find_id_column(table, names, "sheet.csv", "images") == "scan"
    assert find_id_column(table.assign(file=table["scan"].map("{}.png".format)), names, "", "") == "scan"
    with pytest.raises(RarefitError, match="'scan' and 'row' each match"):
        find_id_column(table.assign(row=range(100)), names, "sheet.csv", "images")
    for columns in ["age", "x"], ["x"]:
        with pytest.raises(RarefitError, match="no column"):
            find_id_column(table[columns], names, "sheet.csv", "images")
