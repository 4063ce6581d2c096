"""Reading, checking and encoding a sheet, beside pandas and scikit-learn doing the plain part of the job."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import best_time, print_table
from rarefit import audit
from rarefit.checks import check_study
from rarefit.features import Features
from rarefit.features.learning import learn_columns
from rarefit.options import Options
from rarefit.sheets import read_sheet, read_study

Job = Callable[[], object]

NUMBERS = [f"lab_{i}" for i in range(15)]
CATEGORIES = [f"group_{i}" for i in range(5)]


def findings_sheet(n_rows: int) -> pd.DataFrame:
    """Shaped like ChestX-ray14's: image names, patients, and 14 findings joined by pipes."""
    rng = np.random.default_rng(0)
    found = rng.random((n_rows, 14)) < np.geomspace(0.18, 0.003, 14)
    return pd.DataFrame(
        {
            "Image": [f"{i:08}.png" for i in range(n_rows)],
            "Findings": [
                "|".join(f"Finding {j}" for j in np.flatnonzero(row)) or "No Finding" for row in found
            ],
            "Patient ID": np.sort(rng.integers(0, n_rows // 4, n_rows)),
            "Age": rng.integers(18, 90, n_rows),
            "View": rng.choice(["AP", "PA"], n_rows),
            "Width": rng.integers(2000, 3000, n_rows),
        }
    )


def clinical_table(n_rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    numbers = np.where(rng.random((n_rows, 15)) < 0.02, np.nan, rng.lognormal(size=(n_rows, 15)).round(3))
    categories = {name: rng.choice(list("abcd"), n_rows) for name in CATEGORIES}
    return pd.DataFrame(numbers, columns=NUMBERS).assign(**categories, y=rng.binomial(1, 0.07, n_rows))


def plain_encoder() -> ColumnTransformer:
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    return ColumnTransformer([("numbers", numbers, NUMBERS), ("levels", OneHotEncoder(), CATEGORIES)])


def encode(path: Path) -> Features:
    study = check_study(read_study(path, Options.of("train", labels="y")))
    return learn_columns(study.training.sheet, study.features)


def cases(folder: Path) -> Iterator[tuple[str, Job, str, Job]]:
    findings, table, many = folder / "findings.csv", folder / "table.csv", clinical_table(1_000_000)
    findings_sheet(112_120).to_csv(findings, index=False)
    many[:40_000].to_csv(table, index=False)
    yield (
        "Audit 112,120 rows of listed findings (tables and checks)",
        lambda: audit(findings, "Findings"),
        "read_csv, get_dummies",
        lambda: pd.read_csv(findings)["Findings"].str.get_dummies(),
    )
    yield (
        "Read, check and encode 40,000 x 20",
        lambda: encode(table),
        "read_csv, ColumnTransformer",
        lambda: plain_encoder().fit_transform(pd.read_csv(table)),
    )
    continental = folder / "continental.csv"
    many[:40_000].to_csv(continental, index=False, sep=";", decimal=",")
    yield (
        "The same, with semicolons and decimal commas",
        lambda: encode(continental),
        "read_csv, ColumnTransformer",
        lambda: plain_encoder().fit_transform(pd.read_csv(continental, sep=";", decimal=",")),
    )
    ours, theirs = encode(table), plain_encoder().fit(many[:40_000])
    for name, rows in (("one row", many[:1]), ("1,000,000 rows", many)):
        yield (
            f"Encode {name} of a DataFrame",
            lambda rows=rows: Features.read(ours.blocks, read_sheet(rows)).parts,
            "ColumnTransformer",
            lambda rows=rows: theirs.transform(rows),
        )


def timings(folder: Path) -> Iterator[tuple[object, ...]]:
    for name, our_job, peer, their_job in cases(folder):
        ours, theirs = best_time(our_job)[0], best_time(their_job)[0]
        yield name, ours, peer, theirs, theirs / ours


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["Job", "rarefit, s", "Peer", "Peer, s", "Times as fast"], timings(Path(scratch)))
