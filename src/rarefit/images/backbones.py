"""Find a backbone's files, on the hub or in a folder, and read its recipe from them."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars

from rarefit.images.provenance import Precision, Recipe
from rarefit.notes import RarefitError

# No Python file and no pickle is ever fetched.
_CONFIG, _PREPROCESSOR, _WEIGHTS = "config.json", "preprocessor_config.json", "model*.safetensors*"


def backbone_folder(backbone: str, revision: str | None) -> Path:
    """A hub model is downloaded on first use, and works offline after that."""
    if Path(backbone).is_dir():
        return Path(backbone)
    try:
        with disable_progress_bars():
            files = [_CONFIG, _PREPROCESSOR, _WEIGHTS]
            return Path(snapshot_download(backbone, revision=revision, allow_patterns=files))
    except Exception as error:  # The hub client, its HTTP library and the disk each raise their own.
        raise RarefitError(
            f"The backbone {backbone!r} is no folder here, and could not be fetched from the Hugging Face "
            f"hub ({first_line(error)}). Check the name and the connection, or give --backbone "
            "a folder that holds the model."
        ) from error


def first_line(error: Exception) -> str:
    """Of a library's message, which often runs to a page."""
    return str(error).strip().partition("\n")[0].rstrip(".")


def read_recipe(backbone: str, precision: Precision, revision: str | None = None) -> Recipe:
    folder = backbone_folder(backbone, revision)
    local = Path(backbone).is_dir()
    try:
        settings = json.loads((folder / _PREPROCESSOR).read_bytes())
        mean, std = _normalisation(settings)
        return Recipe(
            backbone=str(folder.resolve()) if local else backbone,
            revision=None if local else folder.name,
            checksum=_checksum(folder),
            size=_input_size(settings),
            mean=mean,
            std=std,
            precision=precision,
        )
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise RarefitError(
            f"{backbone} cannot serve as a backbone ({first_line(error)}). It must be an image model "
            f"saved by transformers, with {_CONFIG}, {_PREPROCESSOR} and model.safetensors."
        ) from error


def _normalisation(settings: dict[str, Any]) -> list[Any]:
    """Each channel's mean and standard deviation, restated for pixels from 0 to 1."""
    white = 255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1)
    stated = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize", True) else (0, 1)
    return [(np.broadcast_to(values, 3) / white).tolist() for values in stated]


def _input_size(settings: dict[str, Any]) -> int:
    """The side of the square that the network was trained to see."""
    size = settings["crop_size" if settings.get("do_center_crop") else "size"]
    return size if isinstance(size, int) else size.get("height") or size["shortest_edge"]


def _checksum(folder: Path) -> str:
    total = hashlib.sha256()
    for path in [folder / _CONFIG, *(sorted(folder.glob(_WEIGHTS)) or [folder / "model.safetensors"])]:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]
