"""A saved model reads new rows as training read its own, and notices a column that has changed."""

import numpy as np
import pandas as pd
import pytest

import rarefit
from rarefit.cli.results import show_results
from rarefit.notes import RarefitError

N = 300


@pytest.fixture(scope="module")
def clean():
    rng = np.random.default_rng(1)
    age, lactate = rng.integers(30, 90, N), rng.normal(4, 1, N).clip(1.1).round(2)
    frame = pd.DataFrame({"age": age, "lactate": lactate, "smokes": rng.integers(0, 2, N)})
    frame["crp"], frame["ward"] = rng.lognormal(2, 1.5, N).round(2), rng.choice(["east", "west"], N)
    return frame.assign(y=(rng.logistic(size=N) < (age - 68) / 12 + 1.2 * (lactate - 4)).astype(int))


def train(data, labels="y", **options):
    return rarefit.train(data, labels, penalty="none", splines="off", weights="none", **options)


@pytest.fixture(scope="module")
def model(clean):
    return train(clean).model


def every(k, column, value):
    return column.astype(object).mask(column.index % k == 0, value)


def risks(model, rows, **options):
    return rarefit.predict(model, rows, **options)[0]["y_risk"].to_numpy()


def warnings(model, rows):
    return {
        (note.check, note.subject) for note in rarefit.predict(model, rows)[1] if note.severity == "warning"
    }


@pytest.mark.parametrize(
    "column, code, options",
    [
        ("age", 999, {}),
        ("age", ".a", {}),
        ("age", "7 months", {}),
        ("age", 0, {"missing_code": "age=0"}),
        ("ward", "n.k.", {"missing_code": "n.k."}),
    ],
)
def test_what_was_missing_in_training_is_missing_in_one_new_row(clean, tmp_path, column, code, options):
    coded, blank = (clean.assign(**{column: every(20, clean[column], value)}) for value in (code, None))
    train(coded, out=tmp_path / "run", **options)
    expected = risks(train(blank).model, blank)
    np.testing.assert_allclose(risks(tmp_path / "run", coded), expected)
    np.testing.assert_allclose(risks(tmp_path / "run", coded[:1]), expected[:1])


def test_a_fraction_among_percentages_is_converted_in_one_new_row_too(clean):
    written = [f"{age}%" if row % 4 else str(age / 100) for row, age in enumerate(clean["age"])]
    mixed = clean.assign(age=written)
    np.testing.assert_allclose(risks(train(mixed).model, mixed[:1]), risks(train(clean).model, clean[:1]))


def test_a_code_that_training_never_met_is_missing_unless_detection_is_off(clean, model):
    row = clean[:1].assign(age=999)
    assert risks(model, row) == risks(model, row.assign(age=np.nan))
    assert ("missing_codes", "age") in warnings(model, row)
    assert risks(model, row, missing_code="none") > 0.999
    assert risks(model, row, missing_code="age=none") > 0.999
    assert risks(model, row.assign(other=1), missing_code="other=none") == risks(model, row)
    assert risks(train(clean, missing_code="none").model, row) > 0.999
    assert risks(model, row.assign(age=0), missing_code={"age": 0}) == risks(model, row)
    as_in_format_1 = model.but(blocks=[block.model_dump(exclude={"detects_codes"}) for block in model.blocks])
    assert risks(as_in_format_1, row) > 0.999


@pytest.mark.parametrize("column, factor", [("lactate", 1 / 9), ("lactate", 9), ("crp", 1 / 10)])
def test_a_whole_column_in_another_unit_is_noticed(clean, model, column, factor):
    assert ("other_units", column) in warnings(model, clean.assign(**{column: clean[column] * factor}))


def test_another_coding_is_noticed(clean, model):
    recoded = clean.assign(smokes=clean["smokes"] + 1)
    with pytest.raises(RarefitError, match="'smokes' holds 1 and 2, but training had 0 and 1"):
        rarefit.evaluate(recoded, model=model)
    assert warnings(model, recoded[recoded["smokes"] == 2][:1]) == {("out_of_range", "smokes")}
    assert ("other_units", "smokes") in warnings(train(recoded).model, clean)


@pytest.mark.parametrize("rows", [slice(1), slice(5), slice(30), slice(None)])
def test_ordinary_rows_draw_no_warning(clean, model, rows):
    assert warnings(model, clean[rows]) == set()


def test_every_command_takes_the_reading_options(clean, model, tmp_path):
    path = tmp_path / "odd.txt"
    odd = clean.assign(y_pred=risks(model, clean), città=1)
    odd.to_csv(path, sep=":", decimal=",", index=False, encoding="mac_roman", float_format="%.3f")
    options = {"delimiter": ":", "decimal": ",", "encoding": "mac_roman", "missing_code": "città=7"}
    np.testing.assert_allclose(risks(model, path, **options), odd["y_pred"])
    np.testing.assert_allclose(risks(train(path, ignore="y_pred", **options).model, clean), odd["y_pred"])
    assert rarefit.audit(path, "y", **options).labels["rows"].tolist() == [N]
    for scored in ({"model": model}, {"labels": "y", "scores": "y_pred"}):
        assert rarefit.evaluate(path, **scored, **options).labels["rows"].tolist() == [N]


def test_evaluate_takes_the_positive_value_of_another_site(clean, model):
    recoded = clean.assign(y=clean["y"].map({1: 2, 0: 1}))
    expected = rarefit.evaluate(clean, model=model).metrics
    pd.testing.assert_frame_equal(rarefit.evaluate(recoded, model=model, positive=2).metrics, expected)
    assert rarefit.evaluate(clean, model=model, positive=0).labels["positives"][0] == N - clean["y"].sum()


@pytest.mark.parametrize("present", ["abc", "abcd"])
def test_a_score_column_is_a_class_only_if_it_completes_the_others(present):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.dirichlet(np.ones(4), 90).round(3), columns=[f"{name}_pred" for name in "abcd"])
    frame = frame.assign(old_model_pred=rng.random(90), y=np.resize(list(present), 90))
    assert rarefit.evaluate(frame, "y", scores="{label}_pred").labels["label"].tolist() == list("abcd")


def test_one_odd_cell_does_not_become_the_reference_level(clean):
    effects = train(clean.assign(ward=every(N, clean["ward"], "<b>east</b>"))).effects.set_index("term")
    assert 0.2 < effects.loc["ward=west", "odds_ratio"] < 5


def test_a_unit_on_every_cell_is_only_noted(clean):
    run = train(clean.assign(lactate=clean["lactate"].astype(str) + " mmol/L"))
    assert [note.message for note in run.notes if note.check == "unit"] == [
        "'lactate' was read as numbers in 'mmol/l'."
    ]


def test_the_terminal_names_the_three_columns_that_carry_the_model(clean, capsys):
    show_results(train(clean))
    line = " ".join(capsys.readouterr().out.split()).split("The model rests most on ")[1]
    assert line.startswith("'lactate' (") and "'age' (" in line and line.count("%)") == 3


@pytest.mark.parametrize("top", [2, 4])
def test_answers_that_count_from_another_number_are_noticed(clean, top):
    graded = clean.assign(grade=np.minimum(1 + np.arange(len(clean)) % 8, top))
    model = train(graded).model
    assert not warnings(model, graded)
    assert ("other_units", "grade") in warnings(model, graded.assign(grade=graded["grade"] - 1))


def test_a_negative_amount_is_noticed(clean, model):
    assert warnings(model, clean[:1].assign(crp=-1)) == {("out_of_range", "crp")}
