"""Heat maps: each patch's contribution to a logit, drawn over its image."""

from __future__ import annotations

import base64
import io
import re
import warnings
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from rarefit.explain.heatmaps import CAUTION, HeatMaps
from rarefit.notes import Note
from rarefit.report.html import Card, Page, Pictures, Section
from rarefit.report.style import BLUE, ORANGE, short
from rarefit.text import percent, significant

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap


_MOST_LABELS, _MOST_COLUMNS = 14, 5
_PANEL_INCHES, _DPI = 2.6, 100


def plot_heat_map(
    pixels: np.ndarray, contributions: np.ndarray, ax: Axes, limit: float | None = None
) -> Axes:
    """Orange patches raise the logit and blue ones lower it, at full colour by `limit`. Zero is clear."""
    limit = limit or float(np.abs(contributions).max()) or 1
    extent = ax.imshow(pixels, cmap="gray", vmin=0, vmax=255).get_extent()
    ax.imshow(
        contributions, cmap=_colours(), vmin=-limit, vmax=limit, extent=extent, interpolation="bilinear"
    )
    ax.set_axis_off()
    return ax


def heat_map_files(maps: Sequence[HeatMaps], notes: Sequence[Note]) -> dict[str, str | bytes]:
    """report.html, and a picture of each image's maps in figures/."""
    files: dict[str, str | bytes] = {}
    grids = []
    for number, each in enumerate(maps, start=1):
        files[_path(number, each.name)], panels = _picture(each)
        grids.append(Pictures(each.name, panels, _caption(each), large=True))
    reading = [
        "Orange patches raise a label’s risk and blue ones lower it. The maps of one image share a scale.",
        "Each patch is compared with the same place in a blurred copy, so the maps show detail, not layout.",
        "Added to the logit of the average training image, the patches give this image’s logit exactly.",
    ]
    distrust = [
        CAUTION,
        "The network sees the whole image from every patch, so a finding can colour patches far from it. "
        "Colour on letters, tubes or the border suggests that the model has learned a shortcut.",
        *(note.message for note in notes if note.severity == "warning"),
    ]
    page = Page(
        kind="Explanation",
        title="Heat maps",
        lead="How much each part of an image adds to the model’s answer.",
        tiles=[],
        cards=[Card("How to read them", reading), Card("What to distrust", distrust, warning=True)],
        picture=None,
        sections=[Section("Images", grids)],
        holds_rows=True,
    )
    return {"report.html": page.html(), **files}


def _path(number: int, name: str) -> str:
    return f"figures/{number:03}-{re.sub(r'[^a-z0-9_]+', '-', PurePath(name).stem.lower())[:80]}.png"


def _shown(maps: HeatMaps) -> tuple[np.ndarray, float]:
    """The labels that the image raises most, and the contribution that gets full colour."""
    shown = np.argsort(-maps.contributions.sum(axis=(1, 2, 3)), kind="stable")[:_MOST_LABELS]
    return shown, float(np.abs(maps.contributions[shown]).max())


def _caption(maps: HeatMaps) -> str:
    caption = f"At full colour, a patch moves the logit by {significant(_shown(maps)[1], 2)}. "
    if len(maps.slices) > 1:
        caption += (
            f"Of the {len(maps.slices)} slices used, each label shows the one that raises it most. "
            "A file’s slices are counted from 0, in its order."
        )
    elif len(maps.labels) > 1:
        caption += "The labels start with the one that the image raises most."
    return caption


def _picture(maps: HeatMaps) -> tuple[bytes, list[tuple[str, str, str]]]:
    """The bare image beside its maps: as one PNG, and as panels that a page can arrange to fit its screen."""
    from matplotlib.figure import Figure as Canvas

    shown, limit = _shown(maps)
    titles = [("", "The image alone")]
    n_columns = min(len(shown) + 1, _MOST_COLUMNS)
    n_rows = len(shown) // n_columns + 1
    inches = _PANEL_INCHES * (1.5 if n_columns < 4 else 1)
    canvas = Canvas((inches * n_columns + 0.9, (inches + 0.25) * n_rows + 0.3), _DPI, layout="constrained")
    axes = [canvas.add_subplot(n_rows, n_columns, place + 1) for place in range(len(shown) + 1)]
    plot_heat_map(maps.pixels[maps.top[shown[0]]], np.zeros((1, 1)), axes[0])
    for ax, label in zip(axes[1:], shown, strict=True):
        top = maps.top[label]
        plot_heat_map(maps.pixels[top], maps.contributions[label, top], ax, limit)
        where = f", slice {str(maps.slices[top])[-16:]}" if len(maps.slices) > 1 else ""
        risk = "" if np.isnan(maps.risk[label]) else f": {percent(maps.risk[label])}"
        ax.set_title(short(maps.labels[label]) + risk + where, parse_math=False, size=11)
        titles.append(((risk.replace(":", "Risk") + where).removeprefix(", "), maps.labels[label]))
    canvas.colorbar(
        axes[-1].images[-1], ax=axes, label="A patch’s part of the logit", aspect=15 * n_rows, pad=0.01
    )
    canvas.supxlabel(CAUTION, size=11)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        canvas.savefig(buffer := io.BytesIO(), format="png", dpi=_DPI)
    whole = Image.open(buffer).convert("RGB")
    return buffer.getvalue(), [(_panel(whole, ax), *title) for ax, title in zip(axes, titles, strict=True)]


def _panel(whole: Image.Image, ax: Axes) -> str:
    left, bottom, right, top = ax.get_window_extent().extents
    panel = whole.crop((left + 1, whole.height - top + 1, right - 1, whole.height - bottom - 1))
    panel.save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return base64.b64encode(buffer.getvalue()).decode()


def _colours() -> Colormap:
    from matplotlib.colors import LinearSegmentedColormap, to_rgba

    stops = [(0, BLUE, 0.9), (0.5, BLUE, 0), (0.5, ORANGE, 0), (1, ORANGE, 0.9)]
    return LinearSegmentedColormap.from_list(
        "signed", [(at, to_rgba(hue, alpha)) for at, hue, alpha in stops]
    )
