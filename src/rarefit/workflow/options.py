"""The options of `train`, with their defaults, checked before any work starts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from rarefit.errors import RarefitError
from rarefit.sheets import SheetOptions
from rarefit.sheets.options import Texts
from rarefit.validation.options import Search


def as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _as_references(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(column): str(level) for column, level in value.items()}
    pairs = [str(item).partition("=") for item in as_list(value)]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("write it as COLUMN=LEVEL")
    return {column: level for column, _, level in pairs}


class TrainOptions(SheetOptions):
    """Those for reading the sheet, and those for fitting and validating. See docs/commands.md."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    images: str | Path | None = None
    embeddings: str | Path | None = None
    backbone: str | Path | None = None
    skip_bad_images: bool = False

    penalty: Literal["ridge", "lasso", "elastic-net", "none", "firth"] = "ridge"
    weights: Literal["auto", "none", "balanced"] = "auto"
    splines: Literal["auto", "on", "off"] = "auto"
    reference: Annotated[dict[str, str], BeforeValidator(_as_references)] = Field(default={})
    threshold: str | float = "prevalence"
    prevalence: Any = None
    strategy: Any = "auto"
    decode: Literal["probability", "vote", "accuracy", "minkowski", "loss"] = "probability"

    test: Annotated[tuple[Any, ...], BeforeValidator(as_list)] = ()
    folds: Annotated[int | str, Field(union_mode="left_to_right")] = 5
    compare: bool = False
    subgroup: Texts = ()

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: str = "auto"
    scheduler: str | None = None

    def refuse(self, name: str, cause: str) -> None:
        """An option that would have no effect is an error, unless it is at its default."""
        value = getattr(self, name)
        if not isinstance(value, str) or value != type(self).model_fields[name].default:
            raise RarefitError(f"--{name} {cause}. Leave --{name} out.")

    @property
    def search(self) -> Search:
        splines: Literal["auto", "on"] = "on" if self.splines == "on" else "auto"
        return Search(self.penalty, self.weights, splines, self.compare, self.device, self.seed)

    @property
    def wants_curves(self) -> bool:
        return self.splines == "on" or (self.splines == "auto" and self.search.penalised)

    @property
    def site_column(self) -> str | None:
        return self.folds if isinstance(self.folds, str) else None

    def to_record(self, only_given: bool = False) -> dict[str, Any]:
        """For the model and the report. Where the work ran is no part of the result."""
        names = [name for name in type(self).model_fields if name in self.model_fields_set or not only_given]
        return {name: getattr(self, name) for name in names if name != "scheduler"}
