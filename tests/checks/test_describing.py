"""Table 1 and the flow of rows."""

import numpy as np
import pandas as pd
import pytest

import rarefit


def patients(n_rows, seed):
    rng = np.random.default_rng(seed)
    age = rng.normal(60, 10, n_rows).round(1)
    return pd.DataFrame(
        {
            "patient_id": [f"MRN-{seed}-{k // 2}" for k in range(n_rows)],
            "age": np.where(rng.random(n_rows) < 0.1, np.nan, age),
            "sex": rng.integers(1, 3, n_rows),
            "ward": rng.choice(["east", "=west", None], n_rows),
            "died": ((age - 62) / 5 + rng.logistic(size=n_rows) > 0).astype(float),
        }
    )


def train(data, labels="died", **options):
    return rarefit.train(data, labels, **{"repeats": 1, "splines": "off", "weights": "none"} | options)


def lines(run):
    return run.table1.set_index(["column", "level", "statistic"]).sort_index()


def steps(run):
    """By set, each step's text and what it removed; for a total, what is left."""
    flow = run.flow
    for _, own in flow.groupby("set"):
        assert (-own["remaining"].diff()).tolist()[1:] == own["removed"].tolist()[1:]
    return [(row.step, row.removed or row.remaining) for row in flow.itertuples()]


def test_table_1_agrees_with_pandas_in_every_group(tmp_path):
    sheet, test = patients(200, 0), patients(80, 1)
    sheet.loc[:3, "died"] = test.loc[:5, "died"] = np.nan
    run = train(sheet, test=test, out=tmp_path / "run")
    table = lines(run)
    assert len(table.columns) == 6
    for name, whole in (("training", sheet), ("test", test)):
        for suffix, outcomes in (("", [0, 1]), (": positive", [1]), (": negative", [0])):
            rows, own = whole[whole["died"].isin(outcomes)], table[name + suffix]
            assert own["", ""].to_dict() == {"rows": len(rows), "patients": rows["patient_id"].nunique()}
            age = own["age", ""][["lower_quartile", "median", "upper_quartile", "missing"]]
            assert age.tolist() == pytest.approx(
                [*rows["age"].quantile([0.25, 0.5, 0.75]), rows["age"].isna().sum()]
            )
            assert own["sex", "2", "count"] == (rows["sex"] == 2).sum()
            assert own["ward", "east", "percent"] == pytest.approx(
                100 * (rows["ward"].dropna() == "east").mean()
            )
            assert own["ward", "", "missing"] == rows["ward"].isna().sum()
    written = (tmp_path / "run/table1.csv").read_text(encoding="utf-8")
    assert "'=west" in written and "MRN" not in written
    median = sheet.dropna(subset="died")["age"].median()
    assert f"{median:.1f}" in (tmp_path / "run/report.html").read_text(encoding="utf-8").split("Table 1")[1]


def test_a_group_of_a_few_patients_shows_only_its_size():
    sheet = patients(120, 0).assign(rare=lambda own: (own.index < 6) * 1)
    table = lines(train(sheet, ["died", "rare"]))
    assert list(table.columns) == ["training", "training: died", "training: rare"]
    assert table["training: rare"].dropna().to_dict() == {("", "", "patients"): 3, ("", "", "rows"): 6}


def test_scores_are_described_by_age_sex_and_subgroups():
    sheet = patients(100, 0).assign(score=np.linspace(0, 1, 100), note="x")
    table = rarefit.evaluate(sheet, "died", scores="score", subgroup="ward").table1
    assert set(table["column"]) == {"", "age", "sex", "ward"}


def test_the_flow_names_every_reason_and_adds_up():
    sheet = patients(200, 0).assign(years=6.0, part=["train"] * 160 + ["test"] * 40)
    sheet["age"] = sheet["age"].fillna(60)
    sheet.loc[[0, 1, 2, 199], "died"] = np.nan
    sheet.loc[10:11, "patient_id"] = sheet.loc[170, "patient_id"]
    sheet.loc[20:23, "age"], sheet.loc[30, "years"] = np.nan, np.nan
    sheet.loc[40:46, ["years", "died"]] = 1, 0
    sheet.loc[sheet["died"] == 1, "years"] *= 0.5
    run = train(sheet, features="age", split="part", missing="complete", time="years", horizon=5)
    assert steps(run) == [
        ("Read from the DataFrame", 200),
        ("Set aside as the test set", 40),
        ("Left out: without a known label", 3),
        ("Left out: whose patient is also in the test set", 2),
        ("Left out: with a missing predictor", 4),
        ("Left out: with a blank follow-up time or a weight of 0", 1),
        ("Used for training", 150),
        ("Censored: follow-up ended before the horizon", 7),
        ("With a known outcome at the horizon", 143),
        ("In the test set", 40),
        ("Left out: without a known label", 1),
        ("Used for testing", 39),
    ]
    assert [each.counts["rows"].item() for each in run.measured.values()] == [143, 39]


def test_the_flow_follows_images_into_cases(tmp_path):
    names = [f"{k}.png" for k in range(120)]
    sheet = pd.DataFrame({"image": names, "study": np.arange(120) // 2, "y": np.arange(120) // 2 % 2})
    vectors = np.random.default_rng(0).normal(size=(114, 4)).astype(np.float32)
    pd.DataFrame({"id": names[6:], "embedding": list(vectors)}).to_parquet(file := tmp_path / "v.parquet")
    run = rarefit.train(sheet, "y", embeddings=file, per="study", skip_bad_images=True, repeats=1)
    assert [n for _, n in steps(run)] == [120, 60, 3, 57]
    assert "without a usable image" in run.flow["step"][2]


def test_an_evaluation_accounts_for_rows_that_trained_the_model_or_lack_a_score(tmp_path):
    old, new = patients(100, 0), patients(60, 1)
    train(old, out=tmp_path / "run")
    sheet = pd.concat([old[:8], new], ignore_index=True).assign(score=np.linspace(0, 1, 68))
    sheet.loc[[0, 20, 21], "score"], sheet.loc[30, "died"] = np.nan, np.nan
    run = rarefit.evaluate(sheet, model=tmp_path / "run", scores="score")
    assert [n for _, n in steps(run)] == [68, 1, 8, 2, 57]
    assert run.measured["test"].counts["rows"].item() == lines(run)["evaluation"]["", "", "rows"] == 57
