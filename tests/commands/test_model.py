import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarefit import RarefitError, load
from rarefit.model.file import model_json

ODD_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def models(train_clinic):
    return {
        "labels": train_clinic(["died", "relapsed"], splines="on").model,
        "classes": train_clinic("grade", strategy="ovr", decode="accuracy").model,
    }


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("model") / "model.json"


def places(value):
    """Every (container, key) in a JSON document."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


def test_a_new_process_gives_the_same_risks_without_scikit_learn(models, clinic, tmp_path):
    (tmp_path / "model.json").write_text(model_json(models["labels"]))
    clinic.to_csv(tmp_path / "rows.csv", index=False)
    script = (
        "import rarefit, sys; rarefit.load('.').predict('rows.csv').to_parquet('risks.parquet');"
        "assert not {'sklearn', 'matplotlib', 'numba', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "risks.parquet"), models["labels"].predict(clinic)
    )


@pytest.mark.parametrize("kind", ["labels", "classes"])
def test_columns_match_by_name_and_one_row_is_read_like_many(models, clinic, kind):
    whole = models[kind].predict(clinic)
    pd.testing.assert_frame_equal(models[kind].predict(clinic[clinic.columns[::-1]]), whole)
    blank = clinic[clinic["marker"].isna()][:1]
    pd.testing.assert_frame_equal(models[kind].predict(blank), whole.loc[blank.index])


def test_a_missing_column_is_named(models, clinic):
    with pytest.raises(RarefitError, match="'marker'"):
        models["labels"].predict(clinic.drop(columns="marker"))


def test_a_risk_equal_to_the_threshold_is_flagged(models):
    outcome = models["labels"].outcome.but(threshold=np.array([0.5, np.nan]))
    flags = outcome.predict(np.array([[0.0, 0.0], [-1e-9, 0.0]])).decision
    np.testing.assert_array_equal(flags, [[1, np.nan], [0, np.nan]])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged.*not valid JSON"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: '{"name": "another program"}', "not a rarefit model"),
        (lambda text: text.replace('"format_version": 2', '"format_version": 3'), "newer rarefit"),
        (lambda text: text.replace('"intercept": [', '"intercept": [0.5,'), "intercept has 3 entries, not 2"),
        (lambda text: text.replace('"average": [', '"average": [NaN,'), "average.*finite"),
    ],
)
def test_a_damaged_or_newer_model_is_explained(models, file, damage, message):
    file.write_text(damage(model_json(models["labels"])))
    with pytest.raises(RarefitError, match=message):
        load(file)


def test_a_folder_without_a_model_is_explained(tmp_path):
    with pytest.raises(RarefitError, match="rarefit train"):
        load(tmp_path)


@given(st.binary(max_size=30) | ODD_VALUES.map(lambda value: json.dumps(value).encode()))
def test_odd_files_give_our_own_error(file, content):
    file.write_bytes(content)
    with pytest.raises(RarefitError):
        load(file)


@settings(max_examples=400)
@given(st.sampled_from(["labels", "classes"]), st.data())
def test_a_model_with_one_odd_value_predicts_or_gives_our_own_error(models, clinic, file, kind, data):
    content = json.loads(model_json(models[kind]))
    candidates = [place for place in places(content) if place[0] is not content["options"]]
    container, key = candidates[data.draw(st.integers(0, len(candidates) - 1))]
    if data.draw(st.booleans()):
        container[key] = data.draw(ODD_VALUES)
    else:
        del container[key]
    file.write_text(json.dumps(content))
    try:
        with warnings.catch_warnings(action="ignore"):
            risks = load(file).predict(clinic[:5]).filter(like="_risk").to_numpy()
    except RarefitError:
        return
    assert ((risks >= 0) & (risks <= 1)).all()


def test_a_model_predicts_and_prints_itself_without_any_facts_about_training(models, clinic, file):
    for model in models.values():
        content = json.loads(model_json(model))
        needed = ("format_version", "blocks", "coef", "intercept", "outcome")
        file.write_text(json.dumps({key: content[key] for key in needed}))
        bare = load(file)
        pd.testing.assert_frame_equal(*(one.predict(clinic).filter(like="_risk") for one in (bare, model)))
        assert bare.equation == model.equation
