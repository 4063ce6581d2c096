"""Square tables of counts, shaded. Each function returns `ax`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rarefit.report.style import INK, dress, name_rows, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NUMBERED = 30  # Columns; in a larger matrix the numbers could not be read.


def plot_confusion(table: pd.DataFrame, ax: Axes) -> Axes:
    """Counts with true classes down and predicted classes across, shaded by their share of the row."""
    _matrix(ax, table, table.to_numpy().sum(axis=1))
    dress(ax, "Predicted class", "True class", grid="")
    return ax


def plot_cooccurrence(table: pd.DataFrame, ax: Axes) -> Axes:
    """Rows with both of two labels, shaded by their share of the row label's positives (the diagonal)."""
    _matrix(ax, table, np.diag(table))
    dress(ax, "", grid="")
    return ax


def _matrix(ax: Axes, table: pd.DataFrame, totals: np.ndarray) -> None:
    counts = table.to_numpy()
    shade = np.sqrt(counts / np.maximum(totals, 1)[:, None])  # The root lets small shares be seen.
    ax.imshow(shade, cmap="Blues", vmin=0, vmax=1.08, interpolation="none", aspect="auto")
    name_rows(ax, table.index)
    names = [short(name) for name in table.columns]
    upright = max(map(len, names)) <= max(2, 36 // len(names))
    ax.set_xticks(range(len(names)), names, parse_math=False, rotation=0 if upright else 90)
    if len(names) <= _MOST_NUMBERED:
        size = "medium" if len(names) <= 8 else "small"
        for row, column in np.argwhere(counts):
            colour = "white" if shade[row, column] > 0.62 else INK
            ax.text(
                column,
                row,
                f"{counts[row, column]:.0f}",
                color=colour,
                size=size,
                ha="center",
                va="center_baseline",
            )
