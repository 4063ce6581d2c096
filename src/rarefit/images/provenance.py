"""How vectors were made. A model means nothing for vectors made another way."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from rarefit.notes import Note, RarefitError

DEFAULT_BACKBONE = "facebook/dinov2-small"

Precision = Literal["float32", "bfloat16"]
Spread = Annotated[float, Field(gt=0)]


class Recipe(BaseModel):
    """Everything that decides an image's vector.

    `backbone` (a hub name or a folder) and `revision` (the hub's commit) say where to find the
    network; `checksum`, of its weights and configuration, says which one it is.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backbone: str
    revision: str | None
    checksum: str
    size: Annotated[int, Field(gt=0, le=2048)]
    mean: tuple[float, float, float]
    std: tuple[Spread, Spread, Spread]
    precision: Precision
    # Rename this with any change to the pixels or the pooling: it retires caches and refuses old models.
    pipeline: str = "8-bit display, bicubic to a square, mean of patches"

    @property
    def essentials(self) -> dict[str, object]:
        """Without the location, since a copy of a backbone gives the same vectors."""
        return self.model_dump(exclude={"backbone", "revision"})

    def require_same(self, other: "Recipe", subject: str, remedy: str) -> None:
        if differing := [name for name, value in self.essentials.items() if other.essentials[name] != value]:
            shown = ["backbone", *differing] if self.backbone != other.backbone else differing
            details = "; ".join(f"{name} {getattr(other, name)}, not {getattr(self, name)}" for name in shown)
            raise RarefitError(f"{subject} differs from what the model was trained on: {details}. {remedy}")


class Provenance(BaseModel):
    """`recipe` is None for vectors that another program made."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    dimension: PositiveInt
    recipe: Recipe | None

    def admit(self, new: "Provenance", file: str) -> list[Note]:
        """Refuse an embeddings file that does not suit a model trained on these vectors."""
        if self.recipe is not None:
            remedy = "Give --images in place of --embeddings, and the model makes its own vectors."
            if new.recipe is None:
                raise RarefitError(
                    f"{file} does not say how its vectors were made, and the model needs those of "
                    f"{self.recipe.backbone} as `rarefit embed` writes them. {remedy}"
                )
            self.recipe.require_same(new.recipe, file, remedy)
        if new.dimension != self.dimension:
            raise RarefitError(
                f"{file} holds vectors of {new.dimension} numbers, and the model was trained on "
                f"{self.dimension}. Make them the way the training vectors were made."
            )
        if self.recipe is None:
            message = "The training vectors named no backbone. These are assumed to be made the same way."
            return [Note("note", "embeddings", file, message)]
        return []
