"""A guess is local: one spoiled cell, or one more column, changes how nothing else is read."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarefit.options import Options
from rarefit.sheets import read_study

N = 60
STYLES = {
    "whole": lambda rng: rng.integers(20, 90, N),
    "three decimals": lambda rng: [f"{value:.3f}" for value in rng.uniform(1, 9, N)],
    "decimal commas": lambda rng: [f"{value:.1f}".replace(".", ",") for value in rng.uniform(1, 90, N)],
    "few values": lambda rng: rng.choice([5, 5.5, 6, 6.5], N),
    "flag": lambda rng: rng.integers(0, 2, N),
    "unit": lambda rng: [f"{value} mg" for value in rng.integers(1, 50, N)],
    "limit": lambda rng: [f"{value:.2f}" if value > 0.2 else "<0.2" for value in rng.random(N)],
    "coded gaps": lambda rng: np.where(np.arange(N) % 6, rng.integers(20, 90, N), 999),
    "padded codes": lambda rng: rng.choice(["0389", "0071", "5990"], N),
    "words": lambda rng: rng.choice(["left", "right", "both"], N),
    "row numbers": lambda rng: np.arange(N),
    "dates": lambda rng: [f"2020-01-{day:02}" for day in rng.integers(1, 29, N)],
}
ODD = [
    "",
    "H9.1",
    "not run",
    "1,2",
    "0.5",
    "4.950",
    "7 months",
    "55%",
    "007",
    "-3",
    "1e9",
    "V57",
    "2020-01-31",
]
ODD += ["999", ".a", "NI", "5 g", "<1", "x.png", "12 H"]

styles = st.lists(st.sampled_from(list(STYLES)), min_size=1, max_size=3)
cells = st.sampled_from(ODD) | st.text("0123456789.,-%<a ", max_size=6)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("stable") / "sheet.csv"

    def read(table, delimiter):
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([list(table), *zip(*table.values(), strict=True)])
        return read_study(path, Options.of("train", labels="y"))

    return read


def table_of(names, seed):
    rng = np.random.default_rng(seed)
    return {"y": list(np.arange(N) % 2)} | {f"c{j}": list(STYLES[name](rng)) for j, name in enumerate(names)}


def assert_read_alike(before, after, names, rows):
    """Where a separator has become ambiguous, training stops; it never goes on with another number."""
    for name in names:
        assert after.features.get(name) == before.features.get(name)
        old, new = (study.cases.sheet[name].numbers for study in (before, after))
        if before.features.get(name) == "number" and not (old.ambiguous or new.ambiguous):
            np.testing.assert_array_equal(new.values[rows], old.values[rows])


@settings(max_examples=200)
@given(styles, st.integers(0, 99), st.sampled_from(",;\t"), st.integers(0, N - 1), cells)
def test_one_spoiled_cell_changes_no_other(read, names, seed, delimiter, row, cell):
    table = table_of(names, seed)
    before = read(table, delimiter)
    table["c0"][row] = cell
    assert_read_alike(before, read(table, delimiter), list(table)[1:], np.arange(N) != row)


@settings(max_examples=150)
@given(styles, st.integers(0, 99), st.sampled_from(",;\t"), st.lists(cells, min_size=1, max_size=5))
def test_an_unrelated_column_changes_no_other(read, names, seed, delimiter, pool):
    table = table_of(names, seed)
    extended = table | {"extra": np.random.default_rng(seed + 100).choice(pool, N)}
    assert_read_alike(read(table, delimiter), read(extended, delimiter), list(table)[1:], slice(None))
