"""The SQL, in real databases, and the calculator, in Chromium, give the risks of `predict`."""

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import rarefit
from rarefit import RarefitError
from rarefit.features import Number
from rarefit.model import Labels, Model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FORMATS = Path(__file__).parents[1] / "formats"
NAME, LEVELS = "</script>o'clock\"; --", ["it's", 'a "b"', "<img src=x>", "\\", "__proto__"]
BINARY, CLASSES = {"labels": "sick"}, {"labels": "grade", "splines": "age"}
TRAINED = {
    "straight": BINARY | {"splines": "off", "prevalence": 0.02, "missing": "median"},
    "splines and products": BINARY
    | {"penalty": "none", "splines": "on", "pairs": ["age:ward", "stage:clock"]},
    "curves and pairs": {"labels": ["sick", NAME + "?"], "pairs": ["age:ward", "age:clock", "smoker:stage"]},
    "softmax": {"labels": "grade", "strategy": "softmax", "splines": "on"},
    **{code: CLASSES | {"strategy": code} for code in ("ovo", "ovr", "ordinal", "sparse")},
}
KINDS = [*TRAINED, "updated", "imported"]


@pytest.fixture(scope="module")
def sheet(clinic):
    rng = np.random.default_rng(1)
    sheet = clinic.rename(columns={"frail": NAME + "?"}).assign(stage=rng.integers(1, 4, len(clinic)))
    sheet[NAME] = rng.choice(LEVELS, len(sheet))
    sheet.loc[20:40, "age"] = 999
    return sheet


@pytest.fixture(scope="module")
def rows(sheet):
    """With gaps, codes, new levels, other spellings, and values that would overflow."""
    rows = sheet.iloc[4:34].copy()
    rows.loc[10, ["ward", "age", "stage", NAME]] = "never seen", 130, 7, "new"
    rows.loc[11, ["ward", "age", "smoker", "clock", "stage", NAME]] = None, *[np.nan] * 4, None
    rows.loc[12:15, "age"] = 1e6, -1e12, -99, 9999
    rows.loc[16:18, "ward"] = "NORTH", " east ", "N/A"
    rows.loc[19, "clock"] = 0
    return rows


@pytest.fixture(scope="module")
def model_of(sheet):
    @cache
    def make(kind):
        if kind == "updated":
            return rarefit.update(make("ovo"), sheet[sheet["smoker"] == 1], repeats=1).model
        if kind == "imported":
            terms = {"(intercept)": -3, "age": 0.03, "age (missing)": 2, "stage=2": 1, "stage=(missing)": 0.5}
            table = pd.DataFrame({"term": list(terms), "coefficient": terms.values()})
            return rarefit.import_equation(table, "sick").model
        features = [name for name in sheet if name not in ("sick", "grade", NAME + "?")]
        return rarefit.train(sheet, features=features, categorical="stage", repeats=1, **TRAINED[kind]).model

    return make


def in_sqlite(sql, rows):
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("patients", database, index=False)
        return pd.read_sql(sql, database)


def in_duckdb(sql, rows):
    with duckdb.connect() as database:
        database.register("patients", rows)
        return database.sql(sql).df()


DATABASES = pytest.mark.parametrize("database", [in_sqlite, in_duckdb])


def query(model, folder):
    return rarefit.export(model, folder / "risk.sql", force=True).read_text(encoding="utf-8")


def assert_predicts(found, model, rows):
    expected = model.predict(rows).filter(regex="_risk$")
    np.testing.assert_allclose(found[expected.columns].astype(float), expected, atol=1e-7, rtol=0)


@DATABASES
@pytest.mark.parametrize("kind", KINDS)
def test_the_sql_gives_the_risks_of_predict(model_of, rows, kind, database, tmp_path):
    model = model_of(kind)
    rows = rows[rows["age"].fillna(0).between(0, 140)] if kind == "imported" else rows
    found = database(query(model, tmp_path), rows)
    assert_predicts(found, model, rows)
    assert found["ward"].fillna("").tolist() == rows["ward"].fillna("").tolist()


@DATABASES
def test_the_sql_reads_numbers_stored_as_text(model_of, rows, database, tmp_path):
    model, text = model_of("curves and pairs"), rows.astype("string").fillna("").astype(object)
    text.loc[5:7, "age"] = "NA", " <61.5 ", "6.15E+01"
    text["smoker"] = text["smoker"].map({"1.0": "Yes", "0.0": "false", "": "?"})
    assert_predicts(database(sql := query(model, tmp_path), text), model, text)
    text.loc[4:6, "age"] = "6 0", "60 years", "40-50"
    assert database(sql, text)["sick_risk"].isna().tolist() == [True] * 3 + [False] * 27


@DATABASES
def test_the_sql_gives_no_risk_where_an_imported_equation_lacks_a_value(database, tmp_path):
    table = pd.DataFrame({"term": ["(intercept)", "age", "sex=male"], "coefficient": [-1, 0.1, 1]})
    rows = pd.DataFrame({"age": [10, None, 10], "sex": ["female", "male", None]})
    found = database(query(rarefit.import_equation(table, "y").model, tmp_path), rows)
    np.testing.assert_allclose(found["y_risk"].astype(float), [0.5, np.nan, np.nan])


def test_sqlite_does_not_take_a_lacking_column_for_text(model_of, rows, tmp_path):
    with pytest.raises(Exception, match="no such column"):
        in_sqlite(query(model_of("straight"), tmp_path), rows.drop(columns="ward"))


@pytest.mark.parametrize("path", sorted(FORMATS.glob("1/*.json")), ids=lambda path: path.stem)
def test_format_1_models_are_exported(path, tmp_path):
    if (model := rarefit.load(path)).embedding:
        with pytest.raises(RarefitError, match="needs a backbone"):
            rarefit.export(path, tmp_path / "risk.html")
    else:
        rows = pd.read_csv(FORMATS / "1" / "rows.csv")
        assert_predicts(in_sqlite(query(path, tmp_path), rows), model, rows)


def test_a_wide_model_stays_within_the_limits_of_a_database(tmp_path):
    def wide(width):
        fields = {"median": 0, "centre": 0, "scale": 1, "low": -5, "high": 5, "marks_missing": False}
        blocks = [Number(name=f"x{k}", **fields) for k in range(width)]
        coef = np.full((1, width), 0.01)
        return rarefit.load(Model(blocks=blocks, coef=coef, intercept=[0], outcome=Labels.of(["y"])))

    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 1200))).add_prefix("x")
    assert_predicts(in_sqlite(query(wide(1200), tmp_path), rows), wide(1200), rows)
    with pytest.raises(RarefitError, match="databases allow 1,600"):
        rarefit.export(wide(1700), tmp_path / "wider.sql")
    assert [path.name for path in tmp_path.iterdir()] == ["risk.sql"]


def test_other_formats_and_existing_files_are_refused(model_of, tmp_path):
    with pytest.raises(RarefitError, match="for a calculator"):
        rarefit.export(model_of("imported"), tmp_path / "risk.xlsx")
    rarefit.export(model_of("imported"), tmp_path / "risk.html")
    with pytest.raises(RarefitError, match="--force"):
        rarefit.export(model_of("imported"), tmp_path / "risk.html")


@pytest.fixture
def calculator(browser, tmp_path):
    """Opens a model's page on a phone. It must raise no error, and ask for nothing but itself."""
    address, faults = (tmp_path / "risk.html").as_uri(), []
    with browser.new_context(viewport={"width": 360, "height": 740}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("request", lambda request: request.url == address or faults.append(request.url))

        def open_(model):
            rarefit.export(model, tmp_path / "risk.html")
            page.goto(address)
            return page

        yield open_
    assert faults == []


TYPE_EACH_ROW = """rows => rows.map(row => {
    for (const [name, text] of row) for (const field of document.getElementsByName(name)) {
        field.value = text;
        if (field.value !== text) field.value = "(other)";
        field.dispatchEvent(new Event("input", { bubbles: true }));
    }
    return [...document.querySelectorAll("output")].map(output => Number(output.dataset.risk));
})"""


@pytest.mark.parametrize("kind", KINDS)
def test_the_calculator_gives_the_risks_of_predict(model_of, rows, kind, calculator):
    model, rows = (
        model_of(kind),
        rows.drop(index=[16, 17, 18]).replace({"stage": {7: 3}, NAME: {"new": "\\"}}),
    )
    rows = rows[rows["age"].fillna(0).between(0, 140)] if kind == "imported" else rows
    page, cells = calculator(model), rows.convert_dtypes().astype("string").fillna("")
    risks = page.evaluate(TYPE_EACH_ROW, [list(map(list, row.items())) for row in cells.to_dict("records")])
    assert_predicts(pd.DataFrame(risks, columns=[f"{name}_risk" for name in model.names]), model, rows)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_calculator_explains_and_warns(model_of, calculator):
    page = calculator(model := model_of("straight"))
    expect(page.locator("header")).to_contain_text("not a medical device")
    expect(page.locator("output")).to_have_text("–")
    page.get_by_label("smoker").select_option("1")
    page.get_by_label("age", exact=True).fill("70,5")
    rows = pd.DataFrame({"age": 70.5, "smoker": [1, 0]}).reindex(columns=model.columns)
    risk, if_not = model.predict(rows)["sick_risk"]
    expect(page.locator("output")).to_have_text(f"{risk:.1%}")
    expect(page.locator(".raises", has_text="smoker")).to_contain_text(f"+{100 * (risk - if_not):.1f}")
    expect(page.locator(".doubtful")).to_have_count(0)
    page.get_by_label("age", exact=True).fill("140")
    expect(page.locator(".doubtful")).to_contain_text("Outside the training range")
    page.get_by_label("age", exact=True).fill("1,250")
    expect(page.locator("output")).to_have_text("–")
    assert page.get_by_label(NAME).locator("option").all_text_contents()[1:] == sorted(LEVELS)


def test_an_export_holds_no_id(sheet, tmp_path):
    named = sheet.assign(patient_id=[f"secret-{k // 2}" for k in range(len(sheet))])
    folder = rarefit.train(named, "sick", features=["age", "ward"], repeats=1).save(tmp_path / "run")
    for name in ("risk.html", "risk.sql"):
        assert "secret" not in rarefit.export(folder, tmp_path / name).read_text(encoding="utf-8")


def test_a_column_may_have_the_name_of_the_querys_own_row_number(tmp_path):
    table = pd.DataFrame({"term": ["(intercept)", "rarefit_row"], "coefficient": [-1, 0.5]})
    model, rows = rarefit.import_equation(table, "sick").model, pd.DataFrame({"rarefit_row": [3, 3, -2]})
    assert_predicts(in_sqlite(query(model, tmp_path), rows), model, rows)
