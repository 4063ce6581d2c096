"""How vectors are made, and from which backbone. A model means nothing for vectors made another way."""

import hashlib
import json
from contextlib import suppress
from math import ceil
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from rarefit.images.workers import find_device, first_line
from rarefit.notes import Note, RarefitError
from rarefit.options import Options

DEFAULT_BACKBONE = "facebook/dinov2-small"
MAX_SLICES = 64  # Of a volume, and of the images of one case.

# Rename this with any change to the pixels or the pooling, which retires the caches.
PIPELINE = "8-bit display by window or range, bicubic to a square, mean of patches and slices"
_PIPELINE_OF_FORMAT_1 = "8-bit display, bicubic to a square, mean of patches"

# No Python file and no pickle is ever fetched.
_CONFIG, _PROCESSORS, _WEIGHTS = "config.json", "*processor_config.json", "model*.safetensors*"

Window = tuple[float, PositiveFloat]
"""Centre and width."""


class Recipe(BaseModel):
    """Everything that decides an image's vector.

    `backbone` (a hub name or a folder) and `revision` (the hub's commit) say where to find the network;
    `checksum` says which one it is. `precision` is that of its weights. No `layers` means its own output.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backbone: str
    revision: str | None
    checksum: str
    size: Annotated[int, Field(gt=0, le=2048)]
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    precision: Literal["float32", "bfloat16", "int8"]
    layers: tuple[PositiveInt, ...] = ()
    window: Window | None = None
    pipeline: Literal[PIPELINE, _PIPELINE_OF_FORMAT_1] = PIPELINE  # type: ignore[valid-type]

    @property
    def essentials(self) -> dict[str, object]:
        """Without the location, since a copy of a backbone gives the same vectors."""
        shown = {"layers": _listed(self.layers) or "last", "window": _listed(self.window or ()) or "none"}
        return self.model_dump(exclude={"backbone", "revision", "pipeline"}) | shown

    @property
    def is_format_1(self) -> bool:
        return self.pipeline != PIPELINE

    def require_same(self, other: "Recipe", subject: str, remedy: str) -> None:
        ours, theirs = ({"backbone": recipe.backbone} | recipe.essentials for recipe in (self, other))
        if self.essentials != other.essentials:
            details = "; ".join(f"{k} {theirs[k]}, not {ours[k]}" for k in ours if ours[k] != theirs[k])
            raise RarefitError(f"{subject} differs from what the model was trained on: {details}. {remedy}")


class Provenance(BaseModel):
    """`recipe` is None for another program's vectors. `revised`: release 0.1 read some images differently."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    dimension: PositiveInt
    recipe: Recipe | None
    revised: bool = False

    def admit(self, new: "Provenance", source: str) -> list[Note]:
        """Refuse vectors that do not suit a model trained on these."""
        if self.recipe is not None:
            wanted = {"backbone": self.recipe.backbone} | self.recipe.essentials
            names = ["backbone", "layers", "window"] if self.recipe.window else ["backbone", "layers"]
            options = " ".join(f"--{name} {wanted[name]}" for name in names)
            remedy = f"Give --images in place of --embeddings, or run rarefit embed with {options} first."
            if new.recipe is None:
                raise RarefitError(f"{source} does not say how its vectors were made. {remedy}")
            self.recipe.require_same(new.recipe, source, remedy)
            revised = (self.recipe.is_format_1 and new.revised) or (new.recipe.is_format_1 and self.revised)
            return [REVISED_PIXELS] if revised else []
        if new.dimension != self.dimension:
            raise RarefitError(
                f"{source} holds vectors of {new.dimension} numbers, and the model was trained on "
                f"{self.dimension}. Make them the way the training vectors were made."
            )
        message = "The training vectors named no backbone. These are assumed to be made the same way."
        return [Note("note", "embeddings", source, message)]


REVISED_PIXELS = Note(
    "warning",
    "revised_pixels",
    "images",
    "The model or its vectors come from rarefit 0.1, which scaled images like some of these differently, "
    "so their risks may be wrong. Embed the images again and retrain the model.",
)


def read_recipe(options: Options) -> Recipe:
    """For new vectors."""
    place = _locate(backbone := options.backbone or DEFAULT_BACKBONE, None)
    folder = backbone_folder(backbone, place["revision"])
    try:
        config, settings = json.loads((folder / _CONFIG).read_bytes()), _preprocessing(folder)
        layers = _choose_layers(options.layers, config.get("vision_config", config), backbone)
        precision = _precision(folder, config, layers, options.device)
        return Recipe(**place, **settings, precision=precision, layers=layers, window=options.window)
    except (RarefitError, MemoryError):
        raise
    except Exception as error:  # The files can be wrong in any way.
        raise _unusable(backbone, error) from error


def find_again(trained_on: Recipe, backbone: str | Path | None) -> Recipe:
    """A model's recipe, checked against the backbone as it is now, or against a copy of it."""
    backbone = str(backbone or trained_on.backbone)
    revision = trained_on.revision if backbone == trained_on.backbone else None
    recipe = trained_on.model_copy(update=_locate(backbone, revision))
    trained_on.require_same(recipe, f"The backbone {backbone}", "Give --backbone the original, or retrain.")
    return recipe


def _locate(backbone: str, revision: str | None) -> dict[str, Any]:
    """The fields of a recipe that say where the backbone is, and which one it is."""
    folder, total = backbone_folder(backbone, revision), hashlib.sha256()
    try:
        for path in [folder / _CONFIG, *(sorted(folder.glob(_WEIGHTS)) or [folder / "model.safetensors"])]:
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        raise _unusable(backbone, error) from error
    name, revision = (str(folder.resolve()), None) if Path(backbone).is_dir() else (backbone, folder.name)
    return {"backbone": name, "revision": revision, "checksum": total.hexdigest()[:16]}


def backbone_folder(backbone: str, revision: str | None) -> Path:
    """The hub is asked only for a model that is not yet on this machine."""
    if Path(backbone).is_dir():
        return Path(backbone)
    from huggingface_hub import constants

    # The hub's client is slow to import, and the layout of its cache is documented.
    home = Path(constants.HF_HUB_CACHE, f"models--{backbone.replace('/', '--')}")
    files = [_CONFIG, _PROCESSORS, _WEIGHTS]
    with suppress(OSError, ValueError):
        folder = home / "snapshots" / (revision or (home / "refs/main").read_text())
        if all(any(folder.glob(pattern)) for pattern in files):
            return folder
    from huggingface_hub import errors, snapshot_download, utils

    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        with utils.disable_progress_bars():
            return Path(snapshot_download(backbone, revision=revision, allow_patterns=files))
    except Exception as error:  # The hub client, its HTTP library and the disk each raise their own.
        remedy = "Check the name and the connection, or give --backbone a folder that holds the model."
        if any(isinstance(cause, errors.GatedRepoError) for cause in (error, error.__cause__)):
            remedy = f"It is gated: accept its terms at huggingface.co/{backbone}, then run `hf auth login`."
        raise RarefitError(
            f"The backbone {backbone!r} is no folder here, and could not be fetched from the Hugging Face "
            f"hub ({first_line(error)}). {remedy}"
        ) from error


def _unusable(backbone: str, error: Exception) -> RarefitError:
    return RarefitError(
        f"{backbone} cannot serve as a backbone ({first_line(error)}). It must be an image model "
        f"saved by transformers, with {_CONFIG}, preprocessor_config.json and model.safetensors."
    )


def count_layers(config: dict[str, Any]) -> int:
    """The stages of a network that has them, or a transformer's layers; else 0."""
    is_transformer = "num_attention_heads" in config
    return len(config.get("depths", ())) or (config.get("num_hidden_layers", 0) if is_transformer else 0)


def _choose_layers(layers: Any, config: dict[str, Any], backbone: str) -> tuple[int, ...]:
    """By default, those a third, a half and two thirds of the way through the network."""
    depth = count_layers(config)
    if layers is None:
        layers = tuple(sorted({ceil(depth * sixths / 6) for sixths in (2, 3, 4)}))
    if layers in ("last", (depth,)):
        return ()
    if max(layers) > depth:
        choices = f"layers from 1 to {depth}, or last" if depth else "only last"
        raise RarefitError(f"--layers cannot be {_listed(layers)}: {backbone} offers {choices}.")
    return layers


def _precision(folder: Path, config: dict[str, Any], layers: tuple[int, ...], device: str) -> Any:
    """The same on every machine, for the middle layers of a transformer.

    The last layer alone must give release 0.1's vectors, and convolutions give others in bfloat16.
    """
    if not layers or not any("heads" in name for name in config.get("vision_config", config)):
        return "bfloat16" if find_device(device)[1] else "float32"
    if config["model_type"] != "dinov2" or not (folder / "model.safetensors").exists():
        return "bfloat16"
    from safetensors import safe_open

    names = safe_open(folder / "model.safetensors", "numpy").keys()
    plain = {"encoder.layer.0.attention.attention.query.bias", "encoder.layer.0.mlp.fc1.bias"} <= set(names)
    return "int8" if plain and config.get("hidden_act", "gelu") == "gelu" else "bfloat16"


def _preprocessing(folder: Path) -> dict[str, Any]:
    """The side of the network's square, and its normalisation restated for pixels from 0 to 1."""
    files = [json.loads(path.read_bytes()) for path in sorted(folder.glob(_PROCESSORS))]
    settings = files[-1].get("image_processor") or files[0]  # transformers 5 nests them in another file.
    size = settings["crop_size" if settings.get("do_center_crop") else "size"]
    white = 255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1)
    stated = [settings["image_mean"], settings["image_std"]] if settings.get("do_normalize", True) else [0, 1]
    # EfficientNet subtracts 1 more, and divides twice.
    mean = np.add(stated[0], settings.get("rescale_offset", 0))
    std = np.multiply(stated[1], settings["image_std"] if settings.get("include_top") else 1)
    mean, std = ((np.broadcast_to(values, 3) / white).tolist() for values in (mean, std))
    side = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
    return {"size": side, "mean": mean, "std": std}


def _listed(numbers: tuple[float, ...]) -> str:
    return ",".join(f"{number:.12g}" for number in numbers)
