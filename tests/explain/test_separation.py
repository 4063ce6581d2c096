import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import rarefit
from rarefit.explain.separation import screen


def separations(run):
    return run.checks.query("check == 'separation'")


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "firth", "none"])
def test_complete_separation_is_named_and_gets_no_wald_interval(shared, penalty):
    run = rarefit.train(shared / "hard" / "separation.csv", labels="y", penalty=penalty)
    assert separations(run)[["severity", "subject"]].to_numpy().tolist() == [["warning", "a"]]
    a = run.effects.set_index("term").loc["a"]
    assert np.isfinite(a["coefficient"]) == (penalty != "none")
    assert np.isfinite(a["low"]) == (penalty == "firth")


@pytest.mark.parametrize("penalty", ["ridge", "firth", "none"])
def test_quasi_complete_separation_is_named_with_its_rows(shared, penalty):
    run = rarefit.train(shared / "reference" / "endometrial.csv", labels="HG", penalty=penalty)
    (message,) = separations(run)["message"]
    assert message.startswith("Quasi-complete separation: 'HG' follows perfectly from 'NV' in 13 rows.")


def test_the_terms_that_do_not_separate_keep_the_estimates_of_the_other_rows(shared):
    table = pd.read_csv(shared / "reference" / "endometrial.csv")
    whole = rarefit.train(table, labels="HG", penalty="none").effects.set_index("term")
    rest = rarefit.train(table.query("NV == 0"), labels="HG", ignore="NV", penalty="none").effects
    assert whole.loc["NV", "coefficient":].isna().all()
    pd.testing.assert_frame_equal(whole.drop("NV"), rest.set_index("term"), rtol=1e-6)


@pytest.mark.parametrize("penalty", ["ridge", "none"])
def test_columns_that_separate_only_together_are_named_together(penalty):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "noise", "b"])
    table = table[(table["a"] - table["b"]).abs() > 0.3].eval("y = a > b")
    (subject,) = separations(rarefit.train(table, labels="y", penalty=penalty))["subject"]
    assert set(subject.split(", ")) == {"a", "b"}


def test_a_rare_level_with_no_positive_alarms_only_where_it_breaks_the_estimate(clinic):
    table = clinic[["age", "sick"]].assign(site=np.where(clinic.index % 2, "b", "c"))
    table.loc[table.query("sick == 0").index[:6], "site"] = "a"
    assert separations(rarefit.train(table, labels="sick")).empty
    run = rarefit.train(table, labels="sick", penalty="none")
    assert separations(run)["subject"].tolist() == ["site"]
    assert run.effects.dropna()["term"].tolist() == ["age", "age (missing)"]


@given(st.integers(0, 10_000), st.sampled_from([0.0, 1.0]), st.sampled_from([np.asarray, sparse.csr_array]))
def test_one_contrary_row_undoes_a_separation(seed, outcome, form):
    rng = np.random.default_rng(seed)
    X, y = (rng.random((3000, 5)) < 0.05).astype(float), rng.choice([0, 1, np.nan], 3000)
    column = seed % 5
    marked = np.flatnonzero(X[:, column])
    y[marked] = outcome
    found = screen("y", form(X), y, np.zeros(5), n_labels=1)
    assert (found.positions, found.rows) == ([column], len(marked))
    y[rng.choice(marked)] = 1 - outcome
    assert screen("y", form(X), y, np.zeros(5), n_labels=1) is None
