"""The frozen backbone: pixels -> patch vectors -> their mean."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from math import isqrt
from threading import Lock

import numpy as np
import torch
from PIL import Image

from rarefit.images.backbones import backbone_folder, first_line
from rarefit.images.provenance import Precision, Recipe
from rarefit.notes import RarefitError

_LOADING = Lock()


def resolve_device(device: str) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        cause = first_line(error)
        raise RarefitError(f"The device {device!r} cannot be used ({cause}). Use --device cpu.") from error


def native_precision(device: str) -> Precision:
    """bfloat16 only where the hardware computes it, because emulating it is slower than float32."""
    if resolve_device(device).type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bfloat16" if native else "float32"


class Network:
    """Threads may share one: nothing changes after loading."""

    def __init__(self, recipe: Recipe, device: str) -> None:
        self.device = resolve_device(device)
        self.reduced = recipe.precision == "bfloat16"
        self.mean = torch.tensor(recipe.mean, device=self.device)
        self.std = torch.tensor(recipe.std, device=self.device)
        self.model = _pretrained(recipe).to(self.device, memory_format=torch.channels_last)
        if self.reduced:
            _reduce_precision(self.model, self.device)
        try:
            self.patches(Image.new("L", (recipe.size, recipe.size)))
        except Exception as error:  # transformers also loads models that take other input or give no patches.
            raise RarefitError(
                f"{recipe.backbone} cannot serve as a backbone: it makes no patch vectors of a colour "
                f"image ({first_line(error)}). Choose another --backbone."
            ) from error

    def vectors(self, images: Sequence[Image.Image]) -> np.ndarray:
        """Shape (images, dimension), float32."""
        return self._patches(images).mean(dim=(1, 2)).cpu().numpy()

    def patches(self, image: Image.Image) -> np.ndarray:
        """Shape (rows, columns, dimension); the image's vector is the mean over rows and columns."""
        return self._patches([image])[0].cpu().numpy()

    def _patches(self, images: Sequence[Image.Image]) -> torch.Tensor:
        pixels = torch.from_numpy(np.stack([np.asarray(image.convert("RGB")) for image in images]))
        inputs = ((pixels.to(self.device) / 255 - self.mean) / self.std).permute(0, 3, 1, 2)
        with torch.inference_mode(), torch.autocast(self.device.type, torch.bfloat16, self.reduced):
            hidden = self.model(pixel_values=inputs).last_hidden_state.float()
        if hidden.ndim == 4:  # A convolutional network: (images, dimension, rows, columns).
            return hidden.permute(0, 2, 3, 1)
        side = isqrt(hidden.shape[1])  # A transformer: class and register tokens come before the patches.
        return hidden[:, -(side**2) :].unflatten(1, (side, side))


def shared_network(recipe: Recipe, device: str) -> Network:
    """One network for each process, however many threads ask at once."""
    with _LOADING:
        return _last_network(recipe, device)


_last_network = lru_cache(maxsize=1)(Network)


def _pretrained(recipe: Recipe) -> torch.nn.Module:
    from transformers import AutoModel  # Seconds to import, and not needed when every vector is cached.

    folder = backbone_folder(recipe.backbone, recipe.revision)
    unusable = f"{recipe.backbone} cannot serve as a backbone"
    try:
        with _quiet_transformers():
            model, loading = AutoModel.from_pretrained(
                folder,
                dtype=torch.float32,
                trust_remote_code=False,
                use_safetensors=True,
                output_loading_info=True,
            )
    except Exception as error:  # transformers and safetensors have no common class of error.
        raise RarefitError(
            f"{unusable}: {first_line(error)}. Choose a model that transformers "
            "itself supports; a model's own code is never run."
        ) from error
    # Either fault would give random vectors without a sign. The pooler is not used.
    if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
        raise RarefitError(f"{unusable}: its weights lack {missing[0]}. Choose another --backbone.")
    if getattr(model.config, "mask_ratio", 0):
        raise RarefitError(f"{unusable}: it hides patches at random. Choose another --backbone.")
    return getattr(model, "vision_model", model)  # CLIP and its kin have a text half too.


def _reduce_precision(model: torch.nn.Module, device: torch.device) -> None:
    """Round the weights of the products once, which autocast would do for every batch.

    The first layer stays in float32: its edge filters subtract nearly equal pixels, so rounding there
    would cause most of the error.
    """
    first, *others = (
        layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear)
    )
    first.forward = torch.autocast(device.type, enabled=False)(first.forward)
    for layer in others:
        layer.bfloat16()


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Without this, loading prints a progress bar and a table of the classifier weights left unused."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
