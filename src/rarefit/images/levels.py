"""What every image format shares: the limits, and the step from stored values to 8 bits."""

import numpy as np

from rarefit.notes import RarefitError

MAX_PIXELS = 80_000_000
"""A mammogram has under 30 million. The limit is checked before any pixel is decoded."""

MAX_BYTES = 10**9


class BadImage(RarefitError):
    """The message completes a sentence that starts with the file's name."""


def check_shape(width: int, height: int, frames: int) -> None:
    if frames > 1:
        raise BadImage(f"holds {frames} frames; save the one you want as a file of its own")
    if width * height > MAX_PIXELS:
        raise BadImage(f"has {width:,} x {height:,} pixels, over the limit of {MAX_PIXELS:,}; reduce it")


def range_in_use(values: np.ndarray) -> tuple[float, float]:
    """Black and white for a file that does not state them. 16-bit files often hold 10, 12 or 14 bits."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise BadImage("holds pixels that are not finite numbers")
    if values.dtype.kind != "u":
        return low, high
    return 0, next(2**bits - 1 for bits in range(8, 65, 2) if high < 2**bits)


def to_8_bits(values: np.ndarray, black: float, white: float, inverted: bool = False) -> np.ndarray:
    unit = np.clip(np.subtract(values, black, dtype=float) / ((white - black) or 1), 0, 1)
    return np.rint(255 * (1 - unit if inverted else unit)).astype(np.uint8)
