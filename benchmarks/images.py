"""From 1,024-pixel PNG files to vectors, beside a plain batched float32 transformers loop.

Give a folder of images as the argument, or pictures are generated. Both sides have their network
loaded before the clock starts, and ours starts from an empty cache.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from benchmarks.harness import best_time, print_table
from rarefit.images import folder_sheet, open_source

BACKBONES = ["facebook/dinov2-small", "facebook/dinov2-base", "microsoft/resnet-50"]
N_IMAGES, BATCH, SIZE = 64, 16, 224


def write_images(folder: Path, originals: list[Path]) -> None:
    """Each file differs from the others, or the cache would do the work."""
    rng = np.random.default_rng(0)
    for number in range(N_IMAGES):
        if originals:
            pixels = np.roll(Image.open(originals[number % len(originals)]).convert("L"), number, axis=1)
        else:
            shapes = Image.fromarray(rng.integers(30, 220, (12, 12), np.uint8)).resize((1024, 1024))
            pixels = np.asarray(shapes) + rng.integers(4, size=(1024, 1024), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number:03}.png")


def plain_loop(folder: Path, processor, model) -> np.ndarray:
    paths, vectors = sorted(folder.iterdir()), []
    for start in range(0, len(paths), BATCH):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
        squares = [image.resize((SIZE, SIZE), Image.Resampling.BICUBIC) for image in images]
        with torch.inference_mode():
            hidden = model(**processor(squares, return_tensors="pt")).last_hidden_state
        vectors.append(hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, 1:].mean(1))
    return torch.cat(vectors).numpy()


def ours(folder: Path, backbone: str):
    with TemporaryDirectory() as os.environ["RAREFIT_CACHE"]:
        return open_source(folder, backbone=backbone, device="cpu").join(folder_sheet(folder)["image"], "")


def compare(folder: Path, backbone: str) -> list:
    processor = AutoImageProcessor.from_pretrained(backbone, do_resize=False, do_center_crop=False)
    model = AutoModel.from_pretrained(backbone)
    ours(folder, backbone)
    our_time, joined = best_time(lambda: ours(folder, backbone))
    plain_time, expected = best_time(lambda: plain_loop(folder, processor, model))
    cosine = torch.cosine_similarity(torch.tensor(joined.vectors), torch.tensor(expected)).min()
    rates = [N_IMAGES / our_time, N_IMAGES / plain_time, plain_time / our_time]
    return [backbone, joined.provenance.recipe.precision, *rates, f"{cosine:.4f}"]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        write_images(Path(scratch), sorted(Path(sys.argv[1]).iterdir()) if sys.argv[1:] else [])
        print_table(
            ["Backbone", "Precision", "rarefit, images/s", "Plain loop, images/s", "Ratio", "Lowest cosine"],
            (compare(Path(scratch), backbone) for backbone in BACKBONES),
        )
