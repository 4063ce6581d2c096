"""DINOv2 with 8-bit weights, which runs faster than in transformers and starts seconds sooner.

Rounding to 8 bits is too coarse for the few channels that carry very large values. So the tokens are
kept in a rotated basis, which spreads those values over all channels, and is folded into the weights.
The same change of basis centres each token, and a layer norm is then a division by its length.
"""

import json
from math import isqrt, log
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy import float32, int32
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import conv2d, gelu, interpolate, linear, rms_norm, scaled_dot_product_attention

from rarefit.images.workers import compiled

_STEP = 1 / 32  # In standard deviations of a normalised token. The rare values beyond 4 are clipped.


class Dense:
    """A linear layer with rounded weights. With `integer`, its inputs are rounded too, which is faster."""

    def __init__(self, weight: Tensor, bias: Tensor, integer: bool) -> None:
        self.scale = weight.abs().amax(1).clamp_min(1e-20) / 127
        rounded = weight.div(self.scale[:, None]).round_()
        self.bias, self.integer, self.sums = bias, integer, rounded.sum(1) * self.scale
        if integer:
            self.zeros = torch.zeros(len(weight), dtype=torch.long)
            self.weight = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), [256, weight.shape[1]])
        else:
            self.weight = rounded * self.scale[:, None]

    def of_normalised(self, tokens: Tensor, epsilon: float, activation: str = "none") -> Tensor:
        """The output for the tokens, each scaled to a mean square of 1."""
        if self.integer:
            levels = _round_normalised(tokens.numpy(), epsilon)
            return self._product(levels, _STEP, 128, self.bias, activation)
        output = linear(rms_norm(tokens, tokens.shape[1:], eps=epsilon), self.weight, self.bias)
        return gelu(output) if activation == "gelu" else output

    def add_to(self, tokens: Tensor, inputs: Tensor) -> None:
        if self.integer:
            levels, grids = _round_rows(inputs.numpy())
            output = self._product(levels, 1.0, 0, None, "none")
            _add_rows(tokens.numpy(), output.numpy(), grids, self.sums.numpy(), self.bias.numpy())
        else:
            tokens.add_(linear(inputs.to(self.weight.dtype), self.weight)).add_(self.bias)

    def _product(self, levels: np.ndarray, step: float, zero: int, bias: Tensor | None, then: str) -> Tensor:
        operands = (torch.from_numpy(levels), step, zero, self.weight, self.scale, self.zeros, bias)
        return torch.ops.onednn.qlinear_pointwise.default(*operands, 1.0, 0, torch.float32, then, [], "none")


def _multiplies_integers(device: torch.device) -> bool:
    """True for x86 processors with VNNI. Those without it overflow silently, which a trial shows."""
    on_x86 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx2")
    if not (on_x86 and torch.backends.mkldnn.is_available()):
        return False
    ones = torch.ones(64, 64)
    return Dense(ones, 0 * ones[0], True).of_normalised(ones, 0.0).allclose(64 * ones)


class Dinov2:
    """`half` says that the device computes in bfloat16, which is then used for attention."""

    def __init__(self, folder: Path, size: int, layers: tuple[int, ...], device: torch.device, half: bool):
        config = json.loads((folder / "config.json").read_bytes())
        weights = load_file(folder / "model.safetensors", str(device))
        self.weights = {name: values.float() for name, values in weights.items()}
        integer = _multiplies_integers(device)
        self.layers, self.half, self.integer = layers, half and integer, integer
        self.heads, self.epsilon = config["num_attention_heads"], config.get("layer_norm_eps", 1e-6)
        self.basis = _centring_rotation(config["hidden_size"]).to(device)
        self.blocks = [self._block(layer) for layer in range(max(layers))]
        self.final = self._after_norm("layernorm", torch.eye(len(self.basis), device=device), 0)
        filters, bias = self._pair("embeddings.patch_embeddings.projection")
        rotated = torch.einsum("oi,ichw->ochw", self.basis, filters)
        self.filters = rotated.contiguous(memory_format=torch.channels_last)
        self.grid = (size // filters.shape[-1],) * 2
        self.start = self._first_tokens(bias) @ self.basis.T
        del self.weights

    def __call__(self, inputs: Tensor, pooled: bool) -> list[Tensor]:
        """For each layer, the patches (rows, columns, width) through the final norm; or just their mean."""
        tokens, outputs = self.start.clone(), []
        tokens[1:] += conv2d(inputs, self.filters, stride=self.filters.shape[-1])[0].flatten(1).T
        for layer, (to_heads, from_heads, expand, contract) in enumerate(self.blocks, 1):
            from_heads.add_to(tokens, self._attend(to_heads.of_normalised(tokens, self.epsilon)))
            contract.add_to(tokens, expand.of_normalised(tokens, self.epsilon, "gelu"))
            if layer in self.layers:
                patches = rms_norm(tokens, tokens.shape[1:], eps=self.epsilon)[1:].view(*self.grid, -1)
                outputs.append(linear(patches.mean((0, 1), keepdim=True) if pooled else patches, *self.final))
        return outputs

    def _attend(self, projected: Tensor) -> Tensor:
        """The queries are scaled so that a score is the base-2 logarithm of its weight."""
        parts = projected.unflatten(1, (3, self.heads, -1)).permute(1, 2, 0, 3)
        if self.half:
            parts[1] -= parts[1].mean(1, keepdim=True)  # The softmax ignores this, and bfloat16 rounds less.
            queries, keys, values = parts.to(torch.bfloat16, memory_format=torch.contiguous_format)
            scores = torch.bmm(queries, keys.mT)
            totals = _exponentiate(scores.view(torch.int16).flatten(0, 1).numpy())
            mixed = torch.bmm(scores, values).float().div_(torch.from_numpy(totals).view(self.heads, -1, 1))
        else:
            mixed = scaled_dot_product_attention(parts[:1], parts[1:2], parts[2:], scale=log(2))[0]
        return mixed.transpose(0, 1).flatten(1).contiguous()

    def _block(self, layer: int) -> list[Dense]:
        name = f"encoder.layer.{layer}"
        query, key, value = (self._pair(f"{name}.attention.attention.{k}") for k in ("query", "key", "value"))
        shrink = (len(self.basis) / self.heads) ** -0.5 / log(2)
        joined = [torch.cat([q * shrink, k, v]) for q, k, v in zip(query, key, value, strict=True)]
        folded = [
            self._after_norm(f"{name}.norm1", *joined),
            self._before_sum(f"{name}.attention.output.dense", f"{name}.layer_scale1"),
            self._after_norm(f"{name}.norm2", *self._pair(f"{name}.mlp.fc1")),
            self._before_sum(f"{name}.mlp.fc2", f"{name}.layer_scale2"),
        ]
        # A few of the first layer's hidden units are so large that 8 bits would round the others away.
        block = [Dense(*pair, self.integer and (layer, k) != (0, 3)) for k, pair in enumerate(folded)]
        if layer == 0 and self.half:
            block[3].weight = block[3].weight.bfloat16()
        return block

    def _after_norm(self, norm: str, weight: Tensor, bias: Tensor | int) -> tuple[Tensor, Tensor]:
        gain, shift = self._pair(norm)
        return (weight * gain) @ self.basis.T, weight @ shift + bias

    def _before_sum(self, layer: str, layer_scale: str) -> tuple[Tensor, Tensor]:
        (weight, bias), scaled = self._pair(layer), self.basis * self.weights[f"{layer_scale}.lambda1"]
        return scaled @ weight, scaled @ bias

    def _first_tokens(self, bias: Tensor) -> Tensor:
        """The class token and the patches' positions, which were learned on another grid."""
        learned = self.weights["embeddings.position_embeddings"][0]
        grid = learned[1:].T.unflatten(1, (isqrt(len(learned) - 1), -1))
        positions = interpolate(grid[None], self.grid, mode="bicubic")[0].flatten(1).T
        return torch.cat([self.weights["embeddings.cls_token"][0] + learned[0], positions + bias])

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]


# The loops below each replace several passes of torch over the tokens.


@compiled
def _round_normalised(tokens: Any, epsilon: float) -> np.ndarray:
    levels: Any = np.empty(tokens.shape, np.uint8)
    for row in range(len(tokens)):
        token, squares = tokens[row], float32(0)
        for k in range(len(token)):
            squares += token[k] * token[k]
        factor = float32(1 / (_STEP * np.sqrt(squares / len(token) + epsilon)))
        for k in range(len(token)):
            levels[row, k] = min(max(int32(token[k] * factor + float32(128.5)), 0), 255)
    return levels


@compiled
def _round_rows(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row in its own range, with its step and the level of zero, which most inputs are near."""
    levels, grids = np.empty(inputs.shape, np.uint8), np.empty((len(inputs), 2), float32)
    for row in range(len(inputs)):
        bits, above, below = inputs.view(int32)[row], int32(0), int32(0)
        for k in range(len(bits)):  # Floats of one sign are in the order of their bits, which compare faster.
            above, below = max(above, bits[k]), max(below, int32(bits[k] ^ -(2**31)))
        high, depth = int32(above).view(float32), int32(below).view(float32)
        factor = float32(254) / (high + depth + float32(1e-20))
        zero = np.ceil(depth * factor)
        grids[row, 0], grids[row, 1] = 1 / factor, zero
        for k in range(len(bits)):
            levels[row, k] = int32(inputs[row, k] * factor + zero + float32(0.5))
    return levels, grids


@compiled
def _add_rows(tokens: Any, output: Any, grids: Any, sums: Any, bias: Any) -> None:
    for row in range(len(tokens)):
        step, zero = grids[row]
        for k in range(len(bias)):
            tokens[row, k] += step * (output[row, k] - zero * sums[k]) + bias[k]


@compiled
def _exponentiate(scores: np.ndarray) -> np.ndarray:
    """Replace the bits of each bfloat16 x by those of 2 ** (x - its row's maximum); return the rows' sums.

    The bits of 2 ** x are 128 (x + 127), less a parabola in the fraction of x. That is right within 0.7%.
    """
    totals = np.zeros(len(scores), float32)
    for row in range(len(scores)):
        bits, top, total = scores[row], np.int16(0), float32(0)  # Centred keys leave a maximum of 0 or more.
        for k in range(len(bits)):
            top = max(top, bits[k])
        shift = int32(top << 16).view(float32) - float32(127)
        for k in range(len(bits)):
            power = max(int32(bits[k] << 16).view(float32) - shift, float32(1))
            part = power - np.floor(power)
            bits[k] = int32((power - float32(0.34) * (part - part * part)) * float32(128) + float32(0.5))
            total += int32(bits[k] << 16).view(float32)
        totals[row] = total
    return totals


def _centring_rotation(width: int) -> Tensor:
    """The Hartley transform, without its first row, which would carry a token's mean."""
    steps = torch.arange(width, dtype=torch.float64)
    angles = torch.outer(steps, steps) * (2 * torch.pi / width)
    return ((angles.cos() + angles.sin()) * (steps[:, None] > 0) / width**0.5).float()
