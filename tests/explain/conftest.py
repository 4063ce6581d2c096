import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def clinic():
    """600 invented visits, with a bend, gaps, rare levels, a huge mean and awkward names."""
    rng, n = np.random.default_rng(0), 600
    table = pd.DataFrame(
        {
            "age": rng.normal(60, 12, n).round(1),
            'dose "mg" # a day': rng.lognormal(size=n).round(3),
            "clock": 1e9 + rng.normal(size=n).round(3),
            "smoker": rng.integers(2, size=n),
            "ward": rng.choice(["east", "north", "west, old"], n).astype(object),
        }
    )
    logit = ((table["age"] - 60) / 12) ** 2 + table["smoker"] + (table["ward"] == "north") - 2
    logit += 0.5 * (table["clock"] - 1e9) + 0.1 * table['dose "mg" # a day']
    table["sick"] = (logit + rng.logistic(size=n) > 0).astype(int)
    table["frail"] = (table["age"] / 12 + rng.logistic(size=n) > 6).astype(int)
    table["grade"] = np.digitize(logit + rng.logistic(size=n), [-1.5, 0, 1.5])
    table.loc[rng.random(n) < 0.1, "age"] = np.nan
    table.loc[rng.random(n) < 0.1, "ward"] = None
    table.loc[:7, "ward"] = ["annex", "attic"] * 4
    return table
