"""Heat maps: each patch's exact contribution to each logit.

An image's vector is the mean of its P patch vectors t. Each patch has a reference r, and the references'
mean is the average training vector m. So the logit is

    w·mean(t) + b = (w·m + b) + Σ w·(t - r) / P

The first term is the baseline, the logit of the average training image; the others are the patches'.
With r = m, a map would mostly show where each patch lies and how bright it is. So r = m + u - mean(u),
where u are the patches of a blurred copy. The P patches of a volume or a case are those of all its slices.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rarefit.explain.importance import explained_logits
from rarefit.features import EMBEDDING, Features
from rarefit.model import Model

CAUTION = "Heat maps show what the model used. They do not locate disease."


@dataclass(frozen=True)
class HeatMaps:
    """A label's `contributions` (slices, rows, columns) and `baseline` sum to its logit.

    `slices` are their numbers in the file, or the names of a case's files. `top` is the position of the
    slice that adds most to each label, and `pixels` holds those slices in 8-bit grey.
    """

    name: str
    slices: Sequence[int | str]
    top: np.ndarray
    pixels: dict[int, np.ndarray]
    labels: Sequence[str]
    baseline: np.ndarray
    contributions: np.ndarray
    risk: np.ndarray


def heat_maps(
    model: Model, chosen: list[int], name: str, files: dict[str, tuple[dict[int, Any], np.ndarray]]
) -> HeatMaps:
    """Each of a case's `files` has its slices by number, and their t - u + mean(u) from `read_patches`.

    Files count alike, however many slices they have. A model that also reads columns gives no risk.
    """
    coef, baseline, average = explained_logits(model, chosen)
    own, slices = model.layout.columns[EMBEDDING], dict[Any, Any]()
    parts = [
        (patches - average[own]) @ coef[:, own].T / patches[..., 0].size for _, patches in files.values()
    ]
    excess, risk = np.moveaxis(np.concatenate(parts), 3, 0) / len(files), np.full(len(model.names), np.nan)
    if not model.columns:
        vectors = [patches.mean(axis=(0, 1, 2), dtype=float) for _, patches in files.values()]
        risk = model.score(Features.of_matrix(np.mean(vectors, axis=0)[None])).risk[0]
    for file, (numbered, _) in files.items():
        for k, image in numbered.items():
            slices[k if len(files) == 1 else file if len(numbered) == 1 else f"{file} #{k}"] = image
    top, images = excess.sum(axis=(2, 3)).argmax(axis=1), list(slices.values())
    return HeatMaps(
        name=name,
        slices=list(slices),
        top=top,
        pixels={k: np.asarray(images[k].convert("L").reduce(max(images[k].size) // 768 + 1)) for k in top},
        labels=[model.names[label] for label in chosen],
        baseline=baseline,
        contributions=excess,
        risk=risk[chosen],
    )


def heat_map_tables(maps: Sequence[HeatMaps]) -> dict[str, pd.DataFrame]:
    """Slices are named only if a file has several."""
    logits, patches = (pd.concat(map(table, maps), ignore_index=True) for table in (_logits, _contributions))
    if all(len(each.slices) == 1 for each in maps):
        return {"logits": logits.drop(columns="top_slice"), "contributions": patches.drop(columns="slice")}
    slices = patches.groupby(["image", "label", "slice"], sort=False)["contribution"].sum().reset_index()
    return {"logits": logits, "slices": slices, "contributions": patches}


def _logits(maps: HeatMaps) -> pd.DataFrame:
    total, top = maps.contributions.sum(axis=(1, 2, 3)), [maps.slices[k] for k in maps.top]
    parts = {"logit": maps.baseline + total, "baseline": maps.baseline, "patches": total, "top_slice": top}
    return pd.DataFrame({"image": maps.name, "label": maps.labels, "risk": maps.risk, **parts})


def _contributions(maps: HeatMaps) -> pd.DataFrame:
    levels = [[maps.name], maps.labels, maps.slices, *map(range, maps.contributions.shape[2:])]
    index = pd.MultiIndex.from_product(levels, names=["image", "label", "slice", "row", "column"])
    return pd.DataFrame({"contribution": maps.contributions.ravel()}, index).reset_index()
