"""Curves and pairs, through `train` and `AdditiveClassifier`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import chi2
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import rarefit
from rarefit import AdditiveClassifier, RarefitError
from rarefit.features import Pair


def invented(n, seed=0):
    """A bend in `age`, a step in `dose` that only one ward feels, a straight `weight`, and noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 4)), columns=["age", "dose", "weight", "noise"])
    table["ward"] = rng.choice(["east", "north", "west"], n)
    truth = table.age**2 + 3 * (table.dose > 0.5) * (table.ward == "north") + 0.7 * table.weight - 2.5
    table.loc[rng.random(n) < 0.05, "noise"] = np.nan
    return table.assign(y=(truth + rng.logistic(size=n) > 0).astype(int)), truth.to_numpy()


def excess_loss(risk, truth):
    """The mean Kullback-Leibler divergence from the true risks."""
    p = expit(truth)
    return np.mean(p * np.log(p / risk) + (1 - p) * np.log((1 - p) / (1 - risk)))


def pairs_of(model):
    return {frozenset(block.columns) for block in model.blocks if isinstance(block, Pair)}


@pytest.fixture(scope="module")
def table():
    return invented(4000)[0]


@pytest.fixture(scope="module")
def run(table):
    return rarefit.train(table, labels="y")


def test_the_default_finds_the_bend_and_the_pair(run, table):
    new, truth = invented(5000, seed=1)
    straight = rarefit.train(table, labels="y", splines="off")
    assert {block.group for block in straight.model.blocks} == {"columns"}
    found, missed = (excess_loss(one.model.predict(new)["y_risk"], truth) for one in (run, straight))
    assert found < 0.015 < 0.1 < missed
    importance = run.explanation.importance
    assert importance[importance["column"].str.contains(":")]["column"].iloc[0] == "dose:ward"
    assert not pairs_of(rarefit.train(table, labels="y", pairs="off").model)


def test_contributions_sum_to_the_logit_and_a_pair_holds_nothing_of_a_single_column(run, table):
    parts = run.model.explain(table).contributions
    total = parts["baseline"] + parts.filter(like="_contribution").sum(axis=1)
    np.testing.assert_allclose(total, logit(run.model.predict(table)["y_risk"]), atol=1e-8)
    pair = parts["dose:ward_contribution"]
    assert pair.std() > 0.3
    for single in (table["ward"], pd.qcut(table["dose"], 4)):
        assert pair.groupby(single, observed=True).mean().abs().max() < 0.05


def test_a_curve_states_the_odds_ratio_between_its_quartiles(table):
    skewed = table.assign(age=np.exp(table["age"]))
    for options in ({"pairs": "off"}, {"penalty": "none", "splines": "age"}):
        run = rarefit.train(skewed, labels="y", **options)
        (row,) = run.effects[run.effects["term"].str.match(r"age \(.* vs .*\)")].itertuples()
        rows = skewed.head(1).iloc[[0, 0]].assign(age=skewed["age"].quantile([0.25, 0.75]).to_numpy())
        assert row.coefficient == pytest.approx(
            np.diff(logit(run.model.predict(rows)["y_risk"]))[0], abs=1e-5
        )
        assert (row.low < row.odds_ratio < row.high) == ("penalty" in options)


def test_the_report_draws_every_curve_and_pair(run, tmp_path):
    figures = {path.name for path in (run.save(tmp_path / "run") / "figures").iterdir()}
    shapes = [block.name for block in run.model.blocks if block.group in ("curves", "pairs")]
    assert {f"risk-of-y-by-{name.replace(':', '-')}.svg" for name in shapes} <= figures
    assert {"age", "dose:ward"} <= set(shapes)


def test_only_the_named_columns_bend(table):
    run = rarefit.train(table, labels="y", splines="dose")
    assert set(run.explanation.curves["column"]) == {"dose"}
    assert pairs_of(run.model) == {frozenset(["dose", "ward"])}
    assert run.effects.set_index("term")["odds_ratio"][["age", "weight"]].notna().all()


@pytest.mark.parametrize("penalty", ["none", "firth"])
def test_a_named_pair_has_the_textbooks_terms_intervals_and_joint_test(table, penalty):
    run = rarefit.train(table, labels="y", features=["dose", "ward"], pairs="dose:ward", penalty=penalty)
    X = pd.get_dummies(table["ward"], prefix="ward", prefix_sep="=", drop_first=True, dtype=float)
    X = X.join(X.mul(table["dose"], axis=0).add_prefix("dose:")).assign(dose=table["dose"])
    fit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, table["y"])
    risk, design = fit.predict_proba(X)[:, 1], np.column_stack([X, np.ones(len(X))])
    covariance = np.linalg.inv(design.T * (risk * (1 - risk)) @ design)
    effects, close = (
        run.effects.set_index("term").loc[[*X, "(intercept)"]],
        1e-5 if penalty == "none" else 0.01,
    )
    np.testing.assert_allclose(effects["coefficient"], [*fit.coef_[0], *fit.intercept_], atol=close)
    np.testing.assert_allclose(effects["standard_error"], np.sqrt(covariance.diagonal()), rtol=close)
    assert (effects["low"] < effects["high"]).all()
    statistic = fit.coef_[0, 2:4] @ np.linalg.solve(covariance[2:4, 2:4], fit.coef_[0, 2:4])
    (message,) = run.checks.query("check == 'joint_test'")["message"]
    assert float(message.split("chi-square ")[1].split(",")[0]) == pytest.approx(statistic, rel=0.01)
    assert penalty == "firth" or f"2 degrees of freedom, p = {chi2.sf(statistic, 2):.3g}" in message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": "age:nothing"}, "two different features"),
        ({"pairs": "age:age"}, "two different features"),
        ({"pairs": "age:y"}, "two different features"),
        ({"pairs": ["off", "age:dose"]}, "cannot go with"),
        ({"pairs": "auto", "penalty": "none"}, "needs a tuned penalty"),
        ({"splines": "ward"}, "only a numeric feature"),
        ({"splines": "nothing"}, "no column 'nothing'"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(table, options, message):
    with pytest.raises(RarefitError, match=message):
        rarefit.train(table, labels="y", **options)


@pytest.mark.parametrize(
    "options", [{}, {"penalty": "lasso"}, {"weights": "balanced"}, {"wide": 150}], ids=str
)
def test_a_folds_labels_change_neither_its_pairs_nor_its_risks(options):
    table, rng = invented(1500)[0].assign(site=np.arange(1500) % 5), np.random.default_rng(2)
    table = table.join(pd.DataFrame(rng.normal(size=(1500, options.get("wide", 1)))).add_prefix("x"))
    # In the first site alone, the changed labels follow another pair.
    changed = table.assign(
        y=table["y"].mask(table["site"] == 0, (table["weight"] * table["x0"] > 0).astype(int))
    )
    given = {name: value for name, value in options.items() if name != "wide"}
    before, after = (rarefit.train(rows, labels="y", folds="site", **given) for rows in (table, changed))
    assert frozenset(["dose", "ward"]) in pairs_of(before.model)
    difference = (before.predictions["y_risk"] - after.predictions["y_risk"]).abs()
    assert difference[table["site"] == 0].max() < 1e-5 < 0.05 < difference.max()


def test_on_noise_auroc_is_a_coins_and_pairs_are_seldom_kept():
    aurocs, kept = [], 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        noise = pd.DataFrame(rng.normal(size=(1000, 8))).add_prefix("x").assign(y=rng.random(1000) < 0.3)
        run = rarefit.train(noise, labels="y")
        aurocs.append(run.metrics.query("metric == 'auroc'")["value"].item())
        kept += bool(pairs_of(run.model))
    assert abs(np.mean(aurocs) - 0.5) < 0.025 and kept <= 2


def test_each_label_gets_its_own_pairs_and_classes_share_theirs(table):
    rng = np.random.default_rng(3)
    other = (2 * table["weight"] * table["age"] + rng.logistic(size=len(table)) > 1).astype(int)
    run = rarefit.train(table.assign(z=other), labels=["y", "z"])
    strongest = (
        run.explanation.importance.query("column.str.contains(':')").groupby("label")["column"].first()
    )
    assert strongest.tolist() == ["dose:ward", "age:weight"]
    classes = rarefit.train(table.assign(y=np.where(other, 2, table["y"])), labels="y")
    assert {frozenset(["dose", "ward"]), frozenset(["age", "weight"])} <= pairs_of(classes.model)


def test_curves_and_pairs_stand_beside_an_embedding(tmp_path):
    (table, truth), rng = invented(6000), np.random.default_rng(4)
    vectors = rng.normal(size=(6000, 20)).astype(np.float32)
    truth = truth + vectors[:, :4].sum(axis=1) / 2
    table = table.assign(id=[f"image-{k}" for k in range(6000)], y=truth + rng.logistic(size=6000) > 0)
    pd.DataFrame({"id": table["id"], "embedding": list(vectors)}).to_parquet(
        file := tmp_path / "vectors.parquet"
    )
    run = rarefit.train(table[:4000], labels="y", features="age..ward", embeddings=file)
    assert frozenset(["dose", "ward"]) in pairs_of(run.model)
    assert excess_loss(run.model.predict(table[4000:], embeddings=file)["y_risk"], truth[4000:]) < 0.02


def test_sampling_a_large_class_keeps_the_risks_right(table, monkeypatch):
    monkeypatch.setattr("rarefit.validation.flexible.MOST_ROWS", 400)
    model = AdditiveClassifier().fit(table.drop(columns="y"), table["y"])
    assert model.predict_proba(table.drop(columns="y"))[:, 1].mean() == pytest.approx(
        table["y"].mean(), rel=0.06
    )


def test_the_estimator_takes_a_dataframe_as_it_is(table):
    X = table.drop(columns="y").assign(
        ward=table["ward"].astype("category"), note=None, adult=table["age"] > 0
    )
    model = AdditiveClassifier().fit(X, np.where(table["y"], "sick", "well"))
    new, truth = invented(5000, seed=1)
    new = new.drop(columns="y").assign(note=None, adult=new["age"] > 0)
    assert excess_loss(model.predict_proba(new)[:, 0], truth) < 0.015
    assert ("dose", "ward") in model.pairs_ and set(model.predict(new)) == {"sick", "well"}
    assert AdditiveClassifier(pairs=[("x0", "x2")]).fit(X.iloc[:, :4].to_numpy(), table["y"]).pairs_ == [
        ("x0", "x2")
    ]


def test_the_public_tables_are_fitted_better_than_by_explainable_boosting(shared):
    peers = pd.read_csv(shared / "data/tables/peers.csv").pivot(
        index="table", columns="model", values="log_loss"
    )
    for name in peers.index:
        rows = pd.read_csv(shared / f"data/tables/{name}.csv.gz")
        X, train = rows.drop(columns=["y", "split"]), rows["split"] == "train"
        risk = AdditiveClassifier().fit(X[train], rows["y"][train]).predict_proba(X[~train])
        peers.loc[name, "ours"] = log_loss(rows["y"][~train], risk)
    assert np.log(peers["ours"] / peers["ebm"]).mean() < np.log(0.98)
    assert (peers["ours"] < 1.01 * peers["rarefit-0.1"]).all()


@pytest.mark.filterwarnings("error")
def test_the_estimator_learns_nothing_from_an_index_or_an_empty_column(table):
    rows = table[:400].sort_values("y").reset_index(drop=True).rename_axis("row")
    model = AdditiveClassifier().fit(rows[["age", "dose"]].assign(unmeasured=np.nan), rows["y"])
    assert model.model_.columns == ["age", "dose"]
