"""`rarefit demo`: a whole run on data that come with scikit-learn, so that nothing is downloaded."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sklearn.datasets import load_breast_cancer

from rarefit.commands.run import Run
from rarefit.commands.train import train


def demo(**options: Any) -> Run:
    """Tell malignant from benign in the Wisconsin breast-cancer data (Wolberg, Street and Mangasarian)."""
    bundled = load_breast_cancer(as_frame=True)
    table = bundled.data.assign(diagnosis=bundled.target_names[bundled.target])
    with TemporaryDirectory() as folder:
        sheet = Path(folder, "breast_cancer.csv")
        table.to_csv(sheet, index=False)
        return train(sheet, labels="diagnosis", positive="malignant", **options)
