"""Whatever the input, the reader succeeds or raises its own error."""

import csv
import gzip
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rarefit.checks import check_overlap, check_sample_size, check_study, count_missing, find_follow_up_time
from rarefit.features import Features
from rarefit.features.learning import learn_columns
from rarefit.notes import RarefitError
from rarefit.options import Options
from rarefit.sheets import read_sheet, read_study
from rarefit.validation.shapes import Shapes

ODD = ["", " ", "?", "0", "1", "-1", "999", ".a", "yes", "No", "1,234", "1.234,5", "<0.01", "1e999", "1e-320"]
ODD += ["inf", "V57", "a|b", "['a', 'b']", "[]", "[", "2020-01-31", "060Y", "5 mg", "5%", "(other)"]
ODD += ["(missing)", "٣", "²", "x.png"]
SUFFIXES = ["csv", "csv", "csv.gz", "xz", "zst", "zip", "xlsx", "xls", "parquet", "dta", "sav", "xpt"]
NAMES = ["x", "id", "patient_id", "site_code", "date", "split", "age", "sex", "", "0", "a|b"]

cells = st.sampled_from(ODD) | st.text(max_size=4) | st.floats().map(str)
objects = (
    cells | st.none() | st.floats() | st.integers() | st.booleans() | st.dates() | st.lists(cells, max_size=2)
)
options = st.fixed_dictionaries(
    {"labels": st.just("y")},
    optional={
        "categorical": st.just("*"),
        "positive": st.just("1"),
        "blank": st.just("negative"),
        "missing_code": st.sampled_from(["none", "-1"]),
    },
)


@st.composite
def tables(draw, values):
    """A sound label and measurement, either of which may have an odd cell, beside columns of odd cells."""
    n_rows = draw(st.integers(6, 40))
    table = {"y": draw(st.sampled_from([["0", "1"], ["1", "2", "3", ""], ["1|2", "1", "none"]])) * n_rows}
    table["dose"] = [str(row * 7 % 11) for row in range(n_rows)]
    for name in draw(st.lists(st.sampled_from(NAMES), max_size=4)):
        table[name] = draw(st.lists(values, min_size=1, max_size=10)) * n_rows
    table[draw(st.sampled_from(["dose", "dose", "y"]))][draw(st.integers(0, n_rows - 1))] = draw(values)
    return {name: column[:n_rows] for name, column in table.items()}


@pytest.fixture
def use():
    """Reads, checks and encodes a sheet. Most examples must get as far as the assertions."""
    reached = []

    def use(source, given_options, penalised=True, new=None):
        reached.append(False)
        with suppress(RarefitError):
            study = read_study(source, Options.of("train", **given_options), [] if new is None else [new])
            study = check_study(check_overlap(study))
            study.describe(), study.keys(study.cases), count_missing(study), find_follow_up_time(study)
            study.require_trainable()
            features = learn_columns(study.training.sheet, study.features, penalised)
            features = Shapes().extend(features, of_classes=False)[0]
            check_sample_size(study, features.layout.width)
            assert all(np.isfinite(part).all() for part in features.parts)
            stored = [type(block).model_validate_json(block.model_dump_json()) for block in features.blocks]
            np.testing.assert_equal(Features.read(stored, study.training.sheet).parts, features.parts)
            if new is not None:
                assert not any(np.isnan(part).any() for part in Features.read(stored, read_sheet(new)).parts)
            reached[-1] = True

    yield use
    assert np.mean(reached) > 0.5


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue().encode()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("odd")


counted_together = settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
noise = st.binary(max_size=60) | st.text(',;"\n\r\t\0 y01é', max_size=40).map(str.encode)


@counted_together
@given(tables(cells), st.sampled_from(",;\t"), options, st.booleans())
def test_odd_cells_in_a_file(use, folder, table, delimiter, given_options, penalised):
    (folder / "sheet.csv").write_bytes(as_csv([list(table), *zip(*table.values(), strict=True)], delimiter))
    use(folder / "sheet.csv", given_options, penalised)


@counted_together
@given(tables(objects), options, st.none() | objects)
def test_odd_objects_in_a_dataframe(use, table, given_options, odd):
    new = pd.DataFrame({**table, "dose": [odd, *table["dose"][1:]]})[:6]
    use(pd.DataFrame(table), given_options, new=None if odd is None else new)


@counted_together
@given(st.integers(0, 400), noise.map(lambda data: data[:3]), st.sampled_from(["csv", "csv.gz"]))
def test_odd_bytes_in_a_sound_file(use, folder, position, data, suffix):
    sound = as_csv(
        [["note", "dose", "y"], *([f"seen on ward {i % 3}", i * 7 % 11, i % 2] for i in range(20))]
    )
    spoiled = sound[:position] + data + sound[position:]
    (folder / f"sheet.{suffix}").write_bytes(gzip.compress(spoiled) if suffix == "csv.gz" else spoiled)
    use(folder / f"sheet.{suffix}", {"labels": "y"})


@settings(max_examples=100)
@given(noise, st.sampled_from(SUFFIXES), st.booleans())
def test_noise_is_a_table_or_is_refused_by_name(folder, data, suffix, no_header):
    (folder / f"sheet.{suffix}").write_bytes(data)
    try:
        sheet = read_sheet(folder / f"sheet.{suffix}", Options(no_header=no_header))
    except RarefitError as error:
        assert f"sheet.{suffix}" in str(error)
    else:
        assert {len(column.numbers.values) for column in sheet.values()} == {sheet.n_rows}


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=20), st.sampled_from([(",", "."), (";", ",")]))
def test_numbers_survive_a_file_exactly(folder, values, style):
    delimiter, mark = style
    rows = [[repr(value).replace(".", mark), f"0{mark}5"] for value in values]
    (folder / "numbers.csv").write_bytes(as_csv([["x", "half"], *rows], delimiter))
    assert read_sheet(folder / "numbers.csv")["x"].numbers.values.tolist() == values
