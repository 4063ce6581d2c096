import json
import math
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

import rarefit

pytestmark = pytest.mark.filterwarnings("ignore:.*(training median|has not learned|far outside)")

FUNCTIONS = {
    "exp": math.exp,
    "ln": math.log,
    "nth_largest": lambda n, *x: sorted(x)[-n],
    "interpolate": np.interp,
    "surface": lambda i, j, table: np.interp(
        i, range(len(table)), [np.interp(j, range(len(row)), row) for row in table]
    ),
}


def risks_by_hand(equation, row):
    """Follow the printed text for one row. It knows the notation, and nothing of the model."""
    texts = {}
    quoted = re.sub(r'"(?:[^"\\]|\\.)*"', lambda m: f"§{texts.setdefault(m[0], len(texts))}", equation)
    text = [json.loads(name) for name in texts]
    values, formulas = dict(row), {}

    def read(token):
        return text[int(token[1:])] if token[0] == "§" else float(token)

    for line in re.sub(r"#.*", "", quoted).replace("\n  ", " ").splitlines():
        if rule := re.fullmatch(
            r"§(\d+): missing counts as ([^; ]+)(?:; anything but {(.*)} as (.*))?", line
        ):
            name, known = text[int(rule[1])], [read(level) for level in re.findall(r"§\d+", rule[3] or "")]
            if pd.isna(row[name]):
                values[name] = read(rule[2])
            elif rule[4] and row[name] not in known:
                values[name] = read(rule[4])
        elif line.strip():
            name, formula = line.split(" = ")
            formulas[name] = formula

    @cache
    def compute(name):
        formula = formulas[name].replace("^", "**")
        formula = re.sub(r"(logit|weight|spline\d)\(§\d+\)|total", lambda m: f"({compute(m[0])})", formula)
        formula = re.sub(r"\[§(\d+) is missing]", lambda m: str(pd.isna(row[text[int(m[1])]])), formula)
        formula = re.sub(
            r"\[§(\d+) is §(\d+)]", lambda m: str(values[text[int(m[1])]] == text[int(m[2])]), formula
        )
        formula = re.sub(r"§(\d+)", lambda m: f"({values[text[int(m[1])]]})", formula)
        return eval(formula, dict(FUNCTIONS))

    return {f"{text[int(name[6:-1])]}_risk": compute(name) for name in formulas if name.startswith("risk(")}


def assert_equation_predicts(run, rows):
    equation = run.explanation.equation
    by_hand = pd.DataFrame([risks_by_hand(equation, row) for row in rows.to_dict("records")])
    predicted = run.model.predict(rows).filter(like="_risk")
    np.testing.assert_allclose(by_hand[predicted.columns], predicted, atol=2e-6)


@pytest.fixture
def new_rows(clinic):
    rows = clinic.iloc[4:30].copy()
    rows.loc[10, ["ward", "age"]] = "never seen", 130
    rows.loc[11, ["ward", "age", "smoker", "clock"]] = None, np.nan, np.nan, np.nan
    return rows


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"splines": "on", "weights": "balanced"},
        {"penalty": "lasso", "splines": "on"},
        {"penalty": "none", "reference": {"ward": "north"}, "splines": "on"},
        {"penalty": "firth", "prevalence": 0.02},
        {"pairs": ["age:ward", "smoker:clock", "age:clock"]},
        {"pairs": ["age:ward", "smoker:clock", "ward:smoker"], "splines": "off"},
        {"pairs": ["age:ward", "smoker:clock"], "penalty": "none", "splines": "age"},
    ],
    ids=str,
)
def test_the_printed_equation_gives_each_labels_risk(clinic, new_rows, options):
    assert_equation_predicts(
        rarefit.train(clinic, labels=["sick", "frail"], ignore="grade", **options), new_rows
    )


@pytest.mark.parametrize("strategy", ["softmax", "ovo", "ovr", "ordinal", "exhaustive"])
def test_the_printed_equation_gives_each_classes_risk(clinic, new_rows, strategy):
    run = rarefit.train(clinic, labels="grade", ignore=["sick", "frail"], strategy=strategy, splines="on")
    assert_equation_predicts(run, new_rows)


def test_the_equation_of_a_real_table_with_gaps_and_outliers(shared):
    sick = pd.read_csv(shared / "data" / "clinical" / "sick.csv")
    rows = pd.concat([sick.head(20), sick.nlargest(2, "TSH"), sick.nlargest(1, "age")], ignore_index=True)
    assert_equation_predicts(rarefit.train(sick, labels="Class", splines="on"), rows)
