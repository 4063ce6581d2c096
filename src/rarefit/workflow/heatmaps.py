"""`rarefit explain MODEL IMAGE...`: each patch's exact contribution to each logit.

An image's vector is the mean of its P patch vectors t. With m the average training vector, its logit is

    w·mean(t) + b = (w·m + b) + Σ w·(t - m) / P

The first term is the baseline, the logit of the average training image; the others are the patches'.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from rarefit.images.extras import require_extra
from rarefit.images.folders import list_images
from rarefit.notes import Note, Progress, RarefitError, silent
from rarefit.report.heatmaps import CAUTION, HeatMaps, heat_map_files
from rarefit.workflow.explaining import chosen_labels, logit_of_each_label
from rarefit.workflow.model import Model
from rarefit.workflow.run import Run

MAX_IMAGES = 100

_COLUMNS_LEFT_OUT = (
    "The model also uses table columns. The logits take them at their average, so no risk is given."
)


def explain_images(
    model: Model,
    files: Sequence[str | Path],
    *,
    labels: str | Sequence[str] | None = None,
    backbone: str | Path | None = None,
    device: str = "auto",
    progress: Progress = silent,
    **for_sheets: object,
) -> Run:
    """Heat maps for image files, or for all images in folders. Tables: `logits` and `contributions`."""
    if for_sheets:
        option = next(iter(for_sheets)).replace("_", "-")
        raise RarefitError(f"--{option} goes with a sheet, not with image files. Leave it out.")
    if model.embedding is None or model.embedding.recipe is None:
        raise RarefitError("Heat maps need a model trained with --images, or on a file from `rarefit embed`.")
    paths, chosen = _expand(files), chosen_labels(labels, model.names)
    require_extra("images")
    from rarefit.images.embedder import find_again
    from rarefit.images.patches import read_patches

    recipe, maps = find_again(model.embedding.recipe, backbone), []
    for path, (pixels, patches) in zip(paths, read_patches(paths, recipe, device), strict=True):
        maps.append(_heat_maps(model, chosen, str(path), pixels, patches))
        progress("Explaining images", len(maps), len(paths))
    notes = [Note("note", "heat_maps", "images", CAUTION)]
    if model.encoder:
        notes.append(Note("warning", "heat_maps", "images", _COLUMNS_LEFT_OUT))
    tables = {
        "logits": pd.concat(map(_logits, maps), ignore_index=True),
        "contributions": pd.concat(map(_contributions, maps), ignore_index=True),
    }
    return Run(tables, notes, partial(heat_map_files, maps, notes))


def _expand(files: Sequence[str | Path]) -> list[Path]:
    paths = []
    for given in map(Path, files):
        paths += [given / name for name in list_images(given)] if given.is_dir() else [given]
    if not 0 < len(paths) <= MAX_IMAGES:
        raise RarefitError(f"Heat maps are drawn for 1 to {MAX_IMAGES} images at a time, not {len(paths):,}.")
    return paths


def _heat_maps(
    model: Model, chosen: list[int], name: str, pixels: np.ndarray, patches: np.ndarray
) -> HeatMaps:
    start = len(model.encoder.terms) if model.encoder else 0
    block = slice(start, start + patches.shape[2])
    coef, intercept = (values[chosen] for values in logit_of_each_label(model))
    average = np.array(model.average)
    excess = (patches - average[block]) @ coef[:, block].T
    return HeatMaps(
        name=name,
        pixels=pixels,
        labels=[model.names[label] for label in chosen],
        baseline=intercept + coef @ average,
        contributions=excess.transpose(2, 0, 1) / excess[..., 0].size,
        risk=_risk(model, patches.mean(axis=(0, 1), dtype=float))[chosen],
    )


def _risk(model: Model, vector: np.ndarray) -> np.ndarray:
    if model.encoder:
        return np.full(len(model.names), np.nan)
    return model.head.predict(vector[None] @ model.coef.T + model.intercept).risk[0]


def _logits(maps: HeatMaps) -> pd.DataFrame:
    total = maps.contributions.sum(axis=(1, 2))
    parts = {"logit": maps.baseline + total, "baseline": maps.baseline, "patches": total}
    return pd.DataFrame({"image": maps.name, "label": maps.labels, "risk": maps.risk, **parts})


def _contributions(maps: HeatMaps) -> pd.DataFrame:
    _, n_rows, n_columns = maps.contributions.shape
    levels = [[maps.name], maps.labels, range(n_rows), range(n_columns)]
    index = pd.MultiIndex.from_product(levels, names=["image", "label", "row", "column"])
    return pd.DataFrame({"contribution": maps.contributions.ravel()}, index).reset_index()
