"""Heat maps: each patch's exact contribution to each logit.

An image's vector is the mean of its P patch vectors t. With m the average training vector, its logit is

    w·mean(t) + b = (w·m + b) + Σ w·(t - m) / P

The first term is the baseline, the logit of the average training image; the others are the patches'.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarefit.explain.importance import explained_logits
from rarefit.features import EMBEDDING, Features
from rarefit.model import Model

CAUTION = "Heat maps show what the model used. They do not locate disease."


@dataclass(frozen=True)
class HeatMaps:
    """One image in 8-bit grey. A label's `contributions` (rows, columns) and `baseline` sum to its logit."""

    name: str
    pixels: np.ndarray
    labels: Sequence[str]
    baseline: np.ndarray
    contributions: np.ndarray
    risk: np.ndarray


def heat_maps(
    model: Model, chosen: list[int], name: str, pixels: np.ndarray, patches: np.ndarray
) -> HeatMaps:
    """`patches` are (rows, columns, dimension). A model that also reads table columns gives no risk."""
    coef, baseline, average = explained_logits(model, chosen)
    own = model.layout.columns[EMBEDDING]
    excess = (patches - average[own]) @ coef[:, own].T
    risk = np.full(len(model.names), np.nan)
    if not model.columns:
        risk = model.score(Features.of_matrix(patches.mean(axis=(0, 1), dtype=float)[None])).risk[0]
    return HeatMaps(
        name=name,
        pixels=pixels,
        labels=[model.names[label] for label in chosen],
        baseline=baseline,
        contributions=excess.transpose(2, 0, 1) / excess[..., 0].size,
        risk=risk[chosen],
    )


def heat_map_tables(maps: Sequence[HeatMaps]) -> dict[str, pd.DataFrame]:
    tables = {"logits": _logits, "contributions": _contributions}
    return {name: pd.concat(map(table, maps), ignore_index=True) for name, table in tables.items()}


def _logits(maps: HeatMaps) -> pd.DataFrame:
    total = maps.contributions.sum(axis=(1, 2))
    parts = {"logit": maps.baseline + total, "baseline": maps.baseline, "patches": total}
    return pd.DataFrame({"image": maps.name, "label": maps.labels, "risk": maps.risk, **parts})


def _contributions(maps: HeatMaps) -> pd.DataFrame:
    _, n_rows, n_columns = maps.contributions.shape
    levels = [[maps.name], maps.labels, range(n_rows), range(n_columns)]
    index = pd.MultiIndex.from_product(levels, names=["image", "label", "row", "column"])
    return pd.DataFrame({"contribution": maps.contributions.ravel()}, index).reset_index()
