"""The base of everything that is saved in model.json, and so is checked on loading."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator


class Stored(BaseModel):
    """A part of the saved model."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def _array(n_axes: int, gaps: bool = False) -> PlainValidator:
    def read(value: Any) -> np.ndarray:
        try:
            array = np.asarray(value, dtype=float)
        except (TypeError, OverflowError) as error:
            raise ValueError(error) from None
        if array.ndim != n_axes or (np.isinf(array) if gaps else ~np.isfinite(array)).any():
            raise ValueError(f"it must be a {'table' if n_axes == 2 else 'list'} of finite numbers")
        return array

    return PlainValidator(read)


_AS_LISTS = PlainSerializer(np.ndarray.tolist)
Vector = Annotated[np.ndarray, _array(1), _AS_LISTS]
VectorWithGaps = Annotated[np.ndarray, _array(1, gaps=True), _AS_LISTS]  # NaN is saved as null.
Matrix = Annotated[np.ndarray, _array(2), _AS_LISTS]


def require_length(length: int, **arrays: Any) -> None:
    for name, values in arrays.items():
        if values is not None and len(values) != length:
            raise ValueError(f"{name} has {len(values)} entries, not {length}")
