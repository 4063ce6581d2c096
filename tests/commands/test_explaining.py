import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax

import rarefit


@pytest.fixture(scope="module")
def visits():
    rng, n = np.random.default_rng(0), 300
    table = pd.DataFrame(
        {
            "visit_id": [f"v{i:03}" for i in range(n)],
            "age": rng.normal(60, 12, n).round(1),
            "risk": rng.integers(2, size=n),  # Named like a column of the result.
            "ward": rng.choice(["east", "north", "west"], n),
        }
    )
    score = (table["age"] - 60) / 8 + table["risk"] + (table["ward"] == "north")
    table["sick"], table["frail"] = (score.to_numpy() + rng.logistic(size=(2, n)) > 1).astype(int)
    table["grade"] = np.array(["low", "mid", "top"])[np.digitize(score + rng.logistic(size=n), [0, 2])]
    table.loc[::9, "age"] = np.nan
    return table


@pytest.fixture(scope="module")
def model(visits):
    return rarefit.train(visits, labels=["sick", "frail"], ignore="grade", splines="on").model


def summed(table):
    return table["baseline"] + table.filter(like="_contribution").sum(axis=1)


def test_contributions_by_original_column_sum_to_the_predicted_logit(model, visits):
    table = model.explain(visits).contributions
    parts = ["age_contribution", "risk_contribution", "ward_contribution"]
    assert list(table) == ["visit_id", "label", "risk", "logit", "baseline", *parts]
    assert table["visit_id"].tolist() == visits["visit_id"].repeat(2).tolist()
    predicted = model.predict(visits)[["sick_risk", "frail_risk"]].to_numpy().ravel()
    np.testing.assert_allclose(table["risk"], predicted)
    np.testing.assert_allclose([summed(table), table["logit"]], [logit(predicted)] * 2, atol=1e-9)
    np.testing.assert_allclose(table.groupby("label")[parts].mean(), 0, atol=1e-9)


def test_a_pair_has_a_bar_of_its_own(visits):
    model = rarefit.train(visits, labels="sick", features=["age", "ward"], pairs="age:ward", repeats=1).model
    assert ">age:ward</text>" in model.explain(visits.head(1)).draw()["report.html"]


def test_changing_one_cell_changes_only_that_columns_contribution(model, visits):
    rows = visits.iloc[[1, 1]].drop(columns="visit_id").assign(age=[45.5, np.nan])
    table = model.explain(rows, labels="frail").contributions
    assert table[["row", "label"]].to_numpy().tolist() == [[1, "frail"], [2, "frail"]]
    changed = table.filter(like="_contribution").nunique() > 1
    assert changed[changed].index.tolist() == ["age_contribution"]


def test_softmax_contributions_give_the_class_risks(visits):
    model = rarefit.train(visits, labels="grade", ignore=["sick", "frail"], strategy="softmax").model
    logits = summed(model.explain(visits).contributions).to_numpy().reshape(-1, 3)
    np.testing.assert_allclose(softmax(logits, axis=1), model.predict(visits).filter(like="_risk"))
    shares = visits["grade"].value_counts(normalize=True)[model.names]
    np.testing.assert_allclose(logits @ shares, 0, atol=1e-9)  # So a tiny class cannot colour the others.


def test_a_class_of_a_code_is_explained_by_the_mean_log_odds_in_its_favour(visits):
    run = rarefit.train(visits, labels="grade", features="risk", strategy="ovo", penalty="none")
    table = run.model.explain(pd.DataFrame({"risk": [0, 1]}), labels="mid").contributions
    counts = pd.crosstab(visits["risk"], visits["grade"])
    others = counts[["low", "top"]]  # Each counts by its size.
    expected = np.average(np.log(others.rdiv(counts["mid"], axis=0)), axis=1, weights=others.sum())
    np.testing.assert_allclose(summed(table), expected, atol=1e-4)


def test_an_embedding_counts_as_one_column(visits, tmp_path):
    vectors = 5 + np.random.default_rng(1).normal(size=(len(visits), 8)) + 2 * visits[["sick"]].to_numpy()
    path = tmp_path / "vectors.parquet"
    pd.DataFrame({"id": visits["visit_id"], "embedding": list(vectors.astype("float32"))}).to_parquet(path)
    run = rarefit.train(visits, labels="sick", features="age", embeddings=path, splines="on")
    table = run.model.explain(visits, embeddings=path).contributions
    assert list(table.filter(like="_contribution")) == ["age_contribution", "(embedding)_contribution"]
    predicted = run.model.predict(visits, embeddings=path)["sick_risk"]
    np.testing.assert_allclose(summed(table), logit(predicted), atol=1e-5)
    leading = run.explanation.importance.iloc[0]
    assert leading["column"] == "(embedding)"
    assert leading["importance"] == pytest.approx(table["(embedding)_contribution"].std(ddof=0))


def test_the_saved_folder_has_the_table_and_a_chart_for_each_case_even_with_one_id(model, visits, tmp_path):
    rows = visits.head(2).assign(visit_id="v001")
    out = model.explain(rows, labels="sick").save(tmp_path / "why")
    assert len(pd.read_csv(out / "contributions.csv")) == 2
    assert len(list((out / "figures").iterdir())) == 2
    assert visits.loc[1, "visit_id"] in (out / "report.html").read_text()


def test_a_misspelt_label_and_too_large_a_table_are_refused_with_a_remedy(model, visits, monkeypatch):
    with pytest.raises(rarefit.RarefitError, match="Did you mean 'frail'"):
        model.explain(visits, labels="frial")
    monkeypatch.setattr("rarefit.commands.explain.MOST_CONTRIBUTIONS", 1000)
    with pytest.raises(rarefit.RarefitError, match="--labels"):
        model.explain(visits)
    assert len(model.explain(visits, labels="sick").contributions) == len(visits)
