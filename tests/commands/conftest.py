import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def clinic():
    """400 visits of 200 patients at four sites. Age, smoking and nothing else drive the outcomes."""
    rng = np.random.default_rng(0)
    patient = np.arange(400) // 2
    age, smoker = rng.normal(60, 10, 400).round(1), rng.choice(["never", "former", "current"], 400)
    logit = (age - 60) / 6 + (smoker == "current")
    return pd.DataFrame(
        {
            "visit_id": [f"visit-{row:04}" for row in range(400)],
            "patient_id": [f"person-{number:04}" for number in patient],
            "site": np.array(["north", "south", "east", "west"])[patient % 4],
            "age": age,
            "marker": np.where(rng.random(400) < 0.1, np.nan, rng.normal(size=400)),
            "smoker": smoker,
            "died": (logit - 2 + rng.logistic(size=400) > 0).astype(int),
            "relapsed": (logit - 4.5 + rng.logistic(size=400) > 0).astype(int),
            "grade": 10 * np.digitize(logit + rng.logistic(size=400), [-1, 1.5]),
        }
    )


@pytest.fixture(scope="session")
def train_clinic(clinic):
    """`train` on the clinic's three features."""
    from rarefit import train

    return lambda labels="died", data=clinic, **options: train(
        data, labels=labels, **{"features": ["age", "marker", "smoker"], **options}
    )


@pytest.fixture(scope="session")
def metric():
    def value(run, name, label=None, split="cv"):
        table = run.metrics[run.metrics["split"] == split].set_index(["label", "metric"])["value"]
        return table[label or run.model.names[0], name]

    return value
