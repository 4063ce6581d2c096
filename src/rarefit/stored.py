"""The base of everything that is saved in model.json, and so is checked on loading."""

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    """A part of the saved model."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
