"""Whatever the input, the reader succeeds or raises its own error."""

import csv
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarefit.checks import check_sample_size, check_study, count_missing
from rarefit.features import Features
from rarefit.features.learning import learn_columns, learn_splines
from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.sheets import read_sheet, read_study

ODD = [
    "",
    " ",
    "?",
    "0",
    "1",
    "-1",
    "yes",
    "No",
    "1,234",
    "1.234,5",
    "<0.01",
    "1e999",
    "1e-320",
    "inf",
    "V57",
]
ODD += [
    "a|b",
    "['a', 'b']",
    "[]",
    "[",
    "2020-01-31",
    "060Y",
    "5 mg",
    "(other)",
    "(missing)",
    "٣",
    "²",
    "x.png",
]
NAMES = ["x", "id", "patient_id", "site_code", "date", "split", "", "0", "a|b"]

cells = st.sampled_from(ODD) | st.text(max_size=4) | st.floats().map(str)
objects = (
    cells | st.none() | st.floats() | st.integers() | st.booleans() | st.dates() | st.lists(cells, max_size=2)
)
options = st.fixed_dictionaries(
    {},
    optional={
        "labels": st.sampled_from(["y", "*"]),
        "categorical": st.just("*"),
        "positive": st.just("1"),
        "blank": st.just("negative"),
        "long": st.booleans(),
    },
)


@st.composite
def tables(draw, values):
    n_rows = draw(st.integers(1, 24))
    columns = {
        "y": st.sampled_from([["0", "1"], ["a", "b", "c", ""]]) | st.lists(values, min_size=1, max_size=4)
    }
    for name in draw(st.lists(st.sampled_from(NAMES), max_size=3)):
        columns[name] = st.lists(values, min_size=1, max_size=10)
    return {name: (draw(pool) * n_rows)[:n_rows] for name, pool in columns.items()}


def use(source, given_options, penalised=True, new=None):
    with suppress(RarefitError):
        study = read_study(source, Options.of("train", **given_options), [] if new is None else [new])
        study = check_study(study)
        study.describe(), study.keys(study.cases), count_missing(study)
        study.require_trainable()
        features = learn_columns(study.training.sheet, study.features, penalised)
        features = features.adding(learn_splines(features))
        check_sample_size(study, features.layout.width)
        assert all(np.isfinite(part).all() for part in features.parts)
        stored = [type(block).model_validate_json(block.model_dump_json()) for block in features.blocks]
        np.testing.assert_equal(Features.read(stored, study.training.sheet).parts, features.parts)
        if new is not None:
            assert not any(np.isnan(part).any() for part in Features.read(stored, read_sheet(new)).parts)


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue().encode()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("odd")


@settings(max_examples=100)
@given(tables(cells), st.sampled_from(",;\t"), options, st.booleans())
def test_odd_cells_in_a_file(folder, table, delimiter, given_options, penalised):
    (folder / "sheet.csv").write_bytes(as_csv([list(table), *zip(*table.values(), strict=True)], delimiter))
    use(folder / "sheet.csv", given_options, penalised)


@settings(max_examples=100)
@given(tables(objects), options, st.none() | tables(objects))
def test_odd_objects_in_a_dataframe(table, given_options, new):
    use(pd.DataFrame(table), given_options, new=new and pd.DataFrame(new))


@settings(max_examples=100)
@given(
    st.binary(max_size=60) | st.text(',;"\n\r\t\0 y01é', max_size=40).map(str.encode),
    st.sampled_from(["csv", "csv", "csv", "csv.gz", "xz", "zst", "zip", "xlsx", "xls", "parquet"]),
    st.booleans(),
)
def test_odd_bytes(folder, data, suffix, no_header):
    (folder / f"sheet.{suffix}").write_bytes(data)
    use(folder / f"sheet.{suffix}", {"no_header": no_header})


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=20), st.sampled_from([(",", "."), (";", ",")]))
def test_numbers_survive_a_file_exactly(folder, values, style):
    delimiter, mark = style
    rows = [[repr(value).replace(".", mark), f"0{mark}5"] for value in values]
    (folder / "numbers.csv").write_bytes(as_csv([["x", "half"], *rows], delimiter))
    assert read_sheet(folder / "numbers.csv")["x"].numbers.values.tolist() == values
