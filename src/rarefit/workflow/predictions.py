"""predictions.csv: one row for each case, in the sheet's order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rarefit.sheets import LabelScheme
from rarefit.workflow.measuring import Predictions


def prediction_table(
    scheme: LabelScheme,
    keys: pd.DataFrame,
    split: np.ndarray | str,
    predictions: Predictions,
    fold: np.ndarray | None = None,
) -> pd.DataFrame:
    """`keys` holds the id and group columns. A `fold` of -1 is left empty."""
    index = pd.RangeIndex(len(predictions.risk))
    fold = np.full(len(index), -1) if fold is None else fold
    columns = {"split": split, "fold": pd.arrays.IntegerArray(fold.astype(np.int64), fold < 0)}
    for position, name in enumerate(scheme.names):
        columns[f"{name}_risk"] = predictions.risk[:, position]
        if scheme.task != "multiclass":
            flag = predictions.decision[:, position]
            columns[f"{name}_flag"] = pd.arrays.IntegerArray((flag == 1).astype(np.int8), np.isnan(flag))
    if scheme.task == "multiclass":
        columns["predicted"] = _class_values(scheme, predictions.decision)
    named = {f"{name}_in_sheet" if name in columns else name: cells.array for name, cells in keys.items()}
    return pd.DataFrame(named | columns, index=index, copy=False)


def concatenate(blocks: Sequence[Predictions]) -> Predictions:
    risk = np.concatenate([block.risk for block in blocks])
    return Predictions(risk, np.concatenate([block.decision for block in blocks]))


def spread(predictions: Predictions, scored: np.ndarray) -> Predictions:
    """Put the predictions at the `scored` rows. The others get NaN, or the class -1."""
    nothing = -1 if predictions.decision.ndim == 1 else np.nan
    return Predictions(place(predictions.risk, scored, np.nan), place(predictions.decision, scored, nothing))


def place(values: np.ndarray, mask: np.ndarray, fill: float) -> np.ndarray:
    if mask.all():
        return values
    placed = np.full((len(mask), *values.shape[1:]), fill, dtype=values.dtype)
    placed[mask] = values
    return placed


def _class_values(scheme: LabelScheme, index: np.ndarray) -> pd.Series:
    """Classes keep their type. Whole numbers would turn to decimals beside a NaN, so they get pd.NA."""
    classes = pd.Series(list(scheme.values))
    classes = classes if (index >= 0).all() else classes.convert_dtypes()
    return classes.reindex(index).reset_index(drop=True)
