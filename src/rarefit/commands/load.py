"""`load`: a saved model, with the commands that use it as its methods."""

import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from rarefit.commands.explain import explain
from rarefit.commands.predict import predict
from rarefit.commands.run import Run
from rarefit.model import Model
from rarefit.model.file import read_model
from rarefit.sheets import Source


class Predictor(Model):
    """The `Model` that users hold. It adds no data."""

    def predict(self, data: Source, **options: Any) -> pd.DataFrame:
        """Risks and flags, or classes, for a sheet, a DataFrame or a folder of images. One row for each.

        Columns are matched by name. The options are those of `rarefit predict`.
        """
        table, notes = predict(self, data, **options)
        for note in notes:
            if note.severity == "warning":
                warnings.warn(f"{note.subject}: {note.message}", stacklevel=2)
        if isinstance(data, pd.DataFrame) and len(data) == len(table):
            table.index = data.index
        return table

    def explain(self, data: Source | list[str | Path], **options: Any) -> Run:
        """Each row's contributions by column, or heat maps for an image or a folder of images."""
        return explain(self, data, **options)


def load(source: str | Path | Model) -> Predictor:
    """Open a run folder or its model.json."""
    model = read_model(source)
    return Predictor(**{name: getattr(model, name) for name in Model.model_fields})
