"""Models that earlier releases saved must give the same risks. Their files are never made again.

Each numbered folder holds one format's models, trained on invented rows and cartoon images.
"""

from pathlib import Path

import pandas as pd
import pytest

import rarefit
from rarefit.model.file import FORMAT_VERSION

SAVED = sorted(Path(__file__).parent.glob("*/*.json"))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Some rows are odd on purpose.
@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_gives_its_saved_predictions(path):
    model, folder = rarefit.load(path), path.parent
    if model.embedding:
        predicted = model.predict(folder / "images.csv", embeddings=folder / "images.parquet")
    else:
        predicted = model.predict(folder / "rows.csv")
    expected = pd.read_csv(path.with_suffix(".expected.csv"), dtype=predicted.dtypes.to_dict())
    pd.testing.assert_frame_equal(predicted, expected, rtol=1e-5)


def test_every_format_has_saved_models():
    assert {int(path.parent.name) for path in SAVED} == set(range(1, FORMAT_VERSION + 1))
