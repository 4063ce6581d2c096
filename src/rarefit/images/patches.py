"""An image's patch vectors, whose mean is its vector, with the picture to draw them on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rarefit.images.levels import BadImage
from rarefit.images.network import shared_network
from rarefit.images.pixels import read_file, read_image, to_square
from rarefit.images.provenance import Recipe
from rarefit.notes import RarefitError

_PREVIEW = (512, 512)


def read_patches(
    paths: Sequence[Path], recipe: Recipe, device: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each file, grey pixels in their own proportions, and patches (rows, columns, dimension)."""
    squares, previews, faults = [], [], []
    for path in paths:
        try:
            image = read_image(read_file(path))
        except BadImage as fault:
            faults.append(f"{path} {fault}.")
            continue
        squares.append(to_square(image, recipe.size))
        image.thumbnail(_PREVIEW)
        previews.append(np.asarray(image.convert("L")))
    if faults:
        raise RarefitError("\n".join(faults))
    return zip(previews, map(shared_network(recipe, device).patches, squares), strict=True)
