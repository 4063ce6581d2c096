"""The frozen backbone: a square of pixels -> patch vectors -> their mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from math import isqrt
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from rarefit.images.dinov2 import Dinov2
from rarefit.images.recipes import Recipe, backbone_folder, count_layers
from rarefit.images.workers import find_device, first_line
from rarefit.notes import RarefitError

_LOADING = Lock()
_FINAL_NORMS = ("layernorm", "post_layernorm", "norm")


class Network:
    """Threads may share one. It takes one image at a time, so no vector depends on another image."""

    def __init__(self, recipe: Recipe, device: str) -> None:
        self.device, half = find_device(device)
        rows = [[recipe.mean] * recipe.size, [recipe.std] * recipe.size]  # Whole rows broadcast faster.
        self.mean, self.std = torch.tensor(rows, device=self.device)
        folder = backbone_folder(recipe.backbone, recipe.revision)
        try:
            if recipe.precision == "int8":
                self.layers: Any = Dinov2(folder, recipe.size, recipe.layers, self.device, half)
            else:
                with _quiet_transformers():
                    self.layers = _Pretrained(folder, recipe, self.device, half)
                    if not recipe.is_format_1:
                        self._check_preprocessing(folder, recipe.size)
                        self._check_grid(recipe.size)
            self.vector(Image.new("L", (recipe.size, recipe.size)))
        except MemoryError:
            raise
        except Exception as error:  # transformers, safetensors and torch have no common class of error.
            raise RarefitError(
                f"{recipe.backbone} cannot serve as a backbone: {first_line(error)}. Give a --backbone that "
                "makes patch vectors of a colour image. A model's own code is never run."
            ) from error

    @torch.inference_mode()
    def vector(self, image: Image.Image) -> np.ndarray:
        return torch.cat([grid.mean((0, 1)) for grid in self.layers(self._inputs(image), True)]).cpu().numpy()

    @torch.inference_mode()
    def patches(self, image: Image.Image) -> np.ndarray:
        """Shape (rows, columns, dimension), on the last layer's grid. Their mean is the image's vector."""
        grids = [grid.cpu().numpy() for grid in self.layers(self._inputs(image), False)]
        return np.dstack([_resampled(grid, len(grids[-1])) for grid in grids])

    def _inputs(self, image: Image.Image) -> Tensor:
        pixels = torch.from_numpy(np.array(image.convert("RGB"))).to(self.device)
        return ((pixels[None] / 255 - self.mean) / self.std).permute(0, 3, 1, 2)

    def _check_preprocessing(self, folder: Path, size: int) -> None:
        from transformers import AutoImageProcessor

        try:
            processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        except (ImportError, ValueError):  # Some need torchvision, and cannot be checked.
            return
        flat = Image.new("RGB", (size, size), (40, 130, 250))
        theirs, ours = processor(flat, return_tensors="pt").pixel_values, self._inputs(flat).cpu()
        if theirs.shape != ours.shape or not torch.allclose(theirs, ours, atol=0.02):
            raise ValueError("its own preprocessing has a step that rarefit cannot follow")

    @torch.inference_mode()
    def _check_grid(self, size: int) -> None:
        """Whitening the image's right edge must change the right column of the first layer's input."""
        (striped := Image.new("L", (size, size))).paste(255, (size * 3 // 4, 0, size, size))
        images = [self._inputs(image) for image in (Image.new("L", (size, size)), striped)]
        with torch.autocast(self.device.type, torch.bfloat16, self.layers.half):
            before, after = (self.layers.model(x, output_hidden_states=True).hidden_states[0] for x in images)
        change = _as_grid((after - before).float()).norm(dim=2)
        if before.ndim == 3 and not change[:, -1].min() > change[:, 0].max():
            raise ValueError("it hides, shuffles or adds patches, so they do not form a grid")


def _resampled(grid: np.ndarray, side: int) -> np.ndarray:
    """Each new patch is the mean over its area, which keeps the mean of them all."""
    shares = np.eye(len(grid), dtype=np.float32).repeat(side, 0).reshape(side, len(grid), -1).mean(1)
    return np.einsum("ri,cj,ijd->rcd", shares, shares, grid, optimize=True)


def shared_network(recipe: Recipe, device: str) -> Network:
    """One network for each process, however many threads ask at once."""
    with _LOADING:
        return _last_network(recipe, device)


_last_network = lru_cache(maxsize=1)(Network)


class _Pretrained:
    """Any image model that transformers has the code of."""

    def __init__(self, folder: Path, recipe: Recipe, device: torch.device, half: bool) -> None:
        from transformers import AutoConfig, AutoModel  # It takes seconds to import.

        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        vision = getattr(config, "vision_config", config)  # CLIP and its kin have a text half too.
        if recipe.layers and not hasattr(vision, "depths"):
            vision.num_hidden_layers = max(recipe.layers)
        safely = {"trust_remote_code": False, "use_safetensors": True, "output_loading_info": True}
        model, loading = AutoModel.from_pretrained(folder, config=config, dtype=torch.float32, **safely)
        if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
            raise ValueError(f"its weights lack {missing[0]}")
        self.model = getattr(model, "vision_model", model).to(device, memory_format=torch.channels_last)
        depth = count_layers(vision.to_dict())
        if recipe.layers and vision.model_type in ("resnet", "convnext", "convnextv2", "regnet"):
            del self.model.encoder.stages[(depth := max(recipe.layers)) :]
        self.from_end, self.norms = [layer - depth - 1 for layer in recipe.layers], {}
        # A convolutional network's bfloat16 is emulated if need be, since float32 would give other vectors.
        self.half = recipe.precision == "bfloat16" and (half or not hasattr(vision, "num_attention_heads"))
        for name, norm in self.model.named_children():
            if recipe.layers and name in _FINAL_NORMS and isinstance(norm, nn.LayerNorm):
                self.norms[norm.normalized_shape] = norm
                setattr(self.model, name, nn.Identity())  # Some models would apply it to the last layer.
        if recipe.precision == "bfloat16":
            # The first layer's edge filters subtract nearly equal pixels, so it stays in float32.
            first, *others = (m for m in self.model.modules() if isinstance(m, nn.Conv2d | nn.Linear))
            first.forward = torch.autocast(device.type, enabled=False)(first.forward)
            for layer in others:
                layer.bfloat16().to(torch.bfloat16 if self.half else torch.float32)

    def __call__(self, inputs: Tensor, pooled: bool) -> list[Tensor]:
        with torch.autocast(inputs.device.type, torch.bfloat16, self.half):
            output = self.model(pixel_values=inputs, output_hidden_states=bool(self.from_end))
        states = [self._normalised(output.hidden_states[layer].float()) for layer in self.from_end]
        return [_as_grid(state) for state in states or [output.last_hidden_state.float()]]

    def _normalised(self, state: Tensor) -> Tensor:
        if state.ndim == 4:
            return state
        return self.norms.get(width := state.shape[2:], partial(layer_norm, normalized_shape=width))(state)


def _as_grid(state: Tensor) -> Tensor:
    """Convolutions give (1, width, rows, columns). A transformer's patches are its last tokens."""
    if state.ndim == 4:
        return state[0].permute(1, 2, 0)
    side = isqrt(state.shape[1])
    return state[0, -(side**2) :].unflatten(0, (side, side))


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Without this, loading prints a progress bar and a table of the weights left unused."""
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
