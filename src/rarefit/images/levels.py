"""Stored values -> 8 bits, for every format, in DICOM's order: rescale, window, invert."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from math import isqrt
from typing import Any

import numpy as np
from PIL import Image

from rarefit.images.recipes import MAX_SLICES, Window
from rarefit.images.workers import compiled
from rarefit.notes import RarefitError

MAX_PIXELS = 80_000_000  # A mammogram has under 30 million.
MAX_BYTES = 10**9

Curve = Callable[[np.ndarray], np.ndarray]


class BadImage(RarefitError):
    """The message completes a sentence that starts with the file's name."""


@dataclass
class Picture:
    """8-bit slices by their number in the file, from 0, and some of the `Joined.facts` about the file."""

    slices: dict[int, Image.Image]
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Frame:
    """Stored values, and how their file says to show them. `window` gives 0 for black and 1 for white."""

    stored: np.ndarray
    rescale: Curve = np.asarray
    window: Curve | None = None
    padding: tuple[int, ...] = ()  # One stored value, or the ends of a range.
    inverted: bool = False

    def is_tissue(self, stored: np.ndarray) -> np.ndarray:
        low, high = min(self.padding, default=np.inf), max(self.padding, default=-np.inf)
        return np.isfinite(stored) & ((stored < low) | (stored > high))

    def sample(self, count: int) -> np.ndarray:
        """At least about `count` rescaled values, on a regular grid."""
        step = max(1, isqrt(self.stored.size // count))
        stored = self.stored[::step, ::step].astype(float)
        return self.rescale(stored[self.is_tissue(stored)])

    def show(self, window: Curve) -> Image.Image:
        if self.stored.itemsize > 2 or self.stored.dtype.kind == "f":
            return Image.fromarray(self._to_8_bits(self.stored, window))
        # Millions of pixels share a few thousand levels, so transform the levels and look the pixels up.
        levels, table = np.arange(int(self.stored.min()), int(self.stored.max()) + 1), np.empty(2**16, "u1")
        table[levels] = self._to_8_bits(levels, window)
        grey = np.empty(self.stored.shape, np.uint8)
        compiled(_look_up)(table, self.stored.astype(np.uint16, copy=False).ravel(), grey.ravel())
        return Image.fromarray(grey)

    def _to_8_bits(self, stored: np.ndarray, window: Curve) -> np.ndarray:
        unit = window(self.rescale(stored.astype(float)))
        grey = np.rint(255 * (1 - unit if self.inverted else unit))
        return np.where(self.is_tissue(stored), grey, 0).astype(np.uint8)


def _look_up(table: np.ndarray, levels: np.ndarray, grey: np.ndarray) -> None:
    for k in range(len(levels)):
        grey[k] = table[levels[k]]


def show(frames: dict[int, Frame], window: Window | None) -> Picture:
    """Through the user's window, else the file's, else the range of the pixels, which all frames share."""
    if window is not None:
        return Picture({number: frame.show(linear_window(*window)) for number, frame in frames.items()})
    samples = {number: frame.sample(2**15 // len(frames)) for number, frame in frames.items()}
    if not (values := np.concatenate(list(samples.values()))).size:
        raise BadImage("holds pixels that are not finite numbers, or only padding")
    stated = {number: frame.window for number, frame in frames.items() if frame.window}
    ends = range_in_use(values)
    if missed := bool(stated) and all(_misses(stated[number], samples[number], ends) for number in stated):
        stated = {}
    slices = {number: frame.show(stated.get(number) or ramp(*ends)) for number, frame in frames.items()}
    return Picture(slices, {"window_missed": missed, "revised": len(stated) < len(frames)})


def ramp(black: float, white: float) -> Curve:
    return lambda values: np.clip((values - black) / ((white - black) or 1), 0, 1)


def linear_window(centre: float, width: float, exact: bool = False) -> Curve:
    """PS3.3 C.11.2.1.2 and C.11.2.1.3.2. A width of 1 or less only makes sense in the exact form."""
    return ramp(centre - width / 2, centre + width / 2 - (0 if exact or width <= 1 else 1))


def range_in_use(values: np.ndarray) -> tuple[float, float]:
    """The darkest and brightest values, without those that lie far outside the middle 98%.

    Burned-in text and unmarked padding can cover more than 1% of an image, but they have one value
    each, so the middle is found without the lowest and the highest value.
    """
    for bulk in values[(values > values.min()) & (values < values.max())], values:
        low, high = np.quantile(bulk, [0.01, 0.99]) if bulk.size else (0, 0)
        if margin := (high - low) / 8:
            values = values[(values >= low - margin) & (values <= high + margin)]
            break
    return float(values.min()), float(values.max())


def _misses(window: Curve, values: np.ndarray, ends: tuple[float, float]) -> bool:
    """Whether the pixels differ, and yet all but a few extreme ones get the same grey."""
    darkest, brightest = np.rint(255 * window(np.array(ends)))
    flat = ends[0] < ends[1] and darkest == brightest
    return flat and np.sum(np.rint(255 * window(values)) != darkest) <= values.size / 1000


def quiet_readers() -> warnings.catch_warnings:
    """The readers warn about harmless oddities of a header, once for each file and without its name."""
    return warnings.catch_warnings(action="ignore")


def choose_slices(width: int, height: int, count: int) -> list[int]:
    """Evenly spaced. Called before any pixel is decoded, to refuse what is too large."""
    if width * height > (limit := min(MAX_PIXELS, MAX_BYTES // min(count, MAX_SLICES))):
        raise BadImage(f"has {width:,} x {height:,} pixels, over the limit of {limit:,}; reduce it")
    return np.linspace(0, count - 1, min(count, MAX_SLICES)).round().astype(int).tolist()
