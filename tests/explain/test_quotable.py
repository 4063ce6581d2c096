"""Which odds ratios are given, and for what step."""

import numpy as np
import pandas as pd
import pytest

import rarefit


@pytest.fixture(scope="module")
def patients():
    rng, n = np.random.default_rng(0), 800
    age, killip = rng.integers(30, 90, n), rng.choice(["I", "II", "III", "IV"], n)
    hospital = rng.integers(16, size=n)
    table = pd.DataFrame(
        {
            "age": age,
            "killip": killip,
            "shock": np.isin(killip, ["III", "IV"]).astype(int),
            "band": np.array(["young", "middle", "elderly"])[np.digitize(age, [50, 70])],
            "extreme": ((age < 35) | (age > 85)).astype(int),
            "squared": (age - 60) ** 2,
            "related": age + rng.normal(size=n),
            "unit": [f"unit {chr(65 + k)}" for k in hospital],
            "beds": rng.integers(50, 900, 16)[hospital],
            "rare": (age + rng.random(n) > 89.7).astype(int),
            "narrow": rng.uniform(0.1, 0.5, n),
            "molar": rng.normal(5e-6, 1e-6, n),
            "dose": rng.choice([0, 25, 50], n),
            "coded": rng.choice([1, 2], n, p=[0.95, 0.05]),
        }
    )
    logit = (age - 60) / 15 + table["shock"] + 5e5 * table["molar"] - 3.5
    return table.assign(died=(logit + rng.logistic(size=n) > 0).astype(int))


def train(patients, features, **options):
    options = {"splines": "off", "repeats": 1, "group": "none"} | options
    return rarefit.train(patients, labels="died", features=features.split(), **options)


@pytest.mark.parametrize(
    ("features", "options", "without"),
    [
        ("age shock killip", {}, ["shock", "killip=III", "killip=IV"]),
        ("age shock killip", {"penalty": "none"}, ["shock", "killip=III"]),  # IV is left out.
        ("age killip shock", {"penalty": "none"}, []),  # The whole of shock is left out.
        ("age band killip", {}, ["band=middle", "band=young"]),
        ("age extreme", {"penalty": "none"}, ["extreme"]),
        ("age squared shock", {"penalty": "none"}, ["age", "squared"]),
        ("age related rare dose killip", {}, []),
    ],
)
def test_a_term_that_cannot_change_alone_has_no_odds_ratio(patients, features, options, without):
    run = train(patients, features, **options)
    effects = run.effects.set_index("term")
    assert effects.index[effects["odds_ratio"].isna()].tolist() == without
    assert effects.loc[without, ["low", "high"]].isna().all(axis=None)
    assert effects["coefficient"].notna().all()
    files = run.draw()
    assert not any(f">{term} " in files["figures/odds-ratios.svg"] for term in without)
    assert ("No odds ratio is given for" in files["report.html"].split("<h2>Checks")[0]) == bool(without)


def test_a_curve_across_its_own_bands_and_a_property_of_a_site_have_no_ratio(patients):
    effects = train(patients, "age band unit beds shock", splines="age").effects
    assert effects.dropna(subset="odds_ratio")["term"].tolist() == ["(intercept)", "shock"]


def test_gusto_gives_no_ratio_for_killip_beside_shock(shared):
    table = pd.read_csv(shared / "data" / "clinical" / "gusto.csv")[::10]
    run = rarefit.train(table, labels="day30", features=["sho", "Killip", "age"], splines="off", repeats=1)
    assert run.effects.dropna(subset="odds_ratio")["term"].tolist() == ["(intercept)", "Killip=II", "age"]


def test_steps_are_ones_that_the_column_can_take(patients):
    run = train(patients, "age narrow molar dose coded", penalty="none")
    effects = run.explanation.effects.set_index("term").drop("(intercept)")
    assert effects["step"].to_dict() == {"age": 10, "narrow": 0.1, "molar": 1e-6, "dose": 25, "coded": 1}
    np.testing.assert_allclose(effects["step_ratio"], np.exp(effects["coefficient"] * effects["step"]))
    assert ">molar per 1e-06<" in run.draw()["figures/odds-ratios.svg"]
    table = run.draw()["report.html"].split("Odds ratios as a table")[1].split("</table>")[0]
    assert "per 0.1<" in table and f"{effects.loc['narrow', 'step_ratio']:#.4g}" in table


def test_the_model_section_opens_with_its_finding(patients):
    run = train(patients, "age dose")
    ratio = run.effects.set_index("term").loc["age", "odds_ratio"] ** 10
    opening = run.draw()["report.html"].split("<h2>Model</h2>")[1].split("</p>")[0]
    assert "rests most on “age”" in opening and f"of age per 10 is {ratio:.2f}." in opening
