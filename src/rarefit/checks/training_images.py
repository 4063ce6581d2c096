"""The images that trained a saved model, known again by the hashes in its run folder."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarefit.checks.images import COPIED_SHARE
from rarefit.images.likeness import hash_distances, have_copies
from rarefit.model import Model
from rarefit.notes import RarefitError

TABLE = "training_images"
_COLUMNS = ["image", "patient", "hash"]


@dataclass(frozen=True)
class Recognised:
    """The rows that are `copies` of training images, and those whose DICOM `patients` trained the model.

    With `reused_names`, other pictures bear the training images' names, as in two exports from one system.
    """

    copies: np.ndarray
    patients: np.ndarray
    reused_names: bool = False


def training_table(images: pd.DataFrame, updated: Model | None = None) -> dict[str, pd.DataFrame]:
    """The run's table, if these images have any hash. An `updated` model's own images stay in it."""
    rows = images.groupby("patient")["row"].transform("nunique")
    patients = images["patient"].where(rows <= max(3, images["row"].nunique() / 3))  # Not a placeholder.
    table = images.assign(image=images["name"], patient=patients)[_COLUMNS].astype("string")
    table = pd.concat([_read(updated), table], ignore_index=True) if updated else table
    return {TABLE: table} if table[["patient", "hash"]].notna().any(axis=None) else {}


def recognise(model: Model, images: pd.DataFrame | None, n_rows: int, by_patient: bool) -> Recognised:
    if images is None or (known := _read(model)).empty:
        return Recognised(*np.zeros((2, n_rows), bool))
    hashed = images.dropna(subset="hash")
    is_copy = pd.Series(have_copies(hashed["hash"], known["hash"].dropna()), hashed["row"])
    copies = is_copy.groupby(level=0).mean().reindex(range(n_rows)) > COPIED_SHARE
    patients = images["row"][images["patient"].isin(known["patient"].dropna()) & by_patient]
    return Recognised(copies.to_numpy(), np.isin(range(n_rows), patients), _reused(model, hashed, known))


def _reused(model: Model, images: pd.DataFrame, known: pd.DataFrame) -> bool:
    """Without headers, a case's folder may be named for a patient who came back, whatever the pixels."""
    pairs = images.merge(known.dropna(subset="hash"), left_on="name", right_on="image", suffixes=("", "_old"))
    other_pixels = hash_distances(pairs["hash"], pairs["hash_old"]) > 0.25
    has_headers = pairs["patient"].notna() & pairs["patient_old"].notna()
    other = other_pixels & np.where(has_headers, pairs["patient"] != pairs["patient_old"], model.per is None)
    return bool(other.sum() > len(pairs) / 2)


def _read(model: Model) -> pd.DataFrame:
    if not (path := model.run_file(f"{TABLE}.csv")):
        return pd.DataFrame(columns=_COLUMNS, dtype="str")
    try:
        table = pd.read_csv(path, dtype="str", keep_default_na=False, na_values=[""], usecols=_COLUMNS)
        if not table["hash"].dropna().str.fullmatch("[0-9a-f]{64}").all():
            raise ValueError("a hash is not 64 hexadecimal digits")
    except (OSError, ValueError) as error:
        raise RarefitError(f"{path} is damaged ({error}). Restore it, or delete it to go on.") from error
    return table
