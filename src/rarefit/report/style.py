"""The look that all figures share. Colours stay apart under colour blindness and in greyscale."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK, SOFT, RULE = "#1b2733", "#55626f", "#e4e8ec"
BLUE, SKY, ORANGE, GREY = "#0b5c9e", "#86c3ec", "#d55e00", "#98a4af"
GREEN = "#00795a"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 1.1, "linestyle": (0, (4, 3))}
VALUE_COLUMN = "value-column"  # Marks the texts to the right of the axes, which need a margin.
_LONGEST_NAME = 38


def short(name: object, most: int = _LONGEST_NAME) -> str:
    """A name on one line of printable characters. Both ends are kept, since either may tell names apart."""
    text = "".join(each if each.isprintable() else " " for each in str(name))
    tail = 3 * most // 8
    return text if len(text) <= most else f"{text[: most - tail - 1]}…{text[-tail:]}"


def dress(ax: Axes, xlabel: str, ylabel: str = "", grid: str = "xy") -> None:
    """Name the axes, and replace the frame and tick marks by a faint grid."""
    ax.spines[:].set_visible(False)
    ax.set_axisbelow(True)
    for name, axis, label in (("x", ax.xaxis, xlabel), ("y", ax.yaxis, ylabel)):
        axis.set_label_text(label, parse_math=False, color=SOFT)
        axis.set_tick_params(tick1On=False, length=2, gridOn=name in grid, grid_color=RULE)


def as_percent(share: float, _position: float) -> str:
    return f"{100 * share:.3g}%"


def name_rows(ax: Axes, names: Iterable[object], values: Iterable[str] = ()) -> range:
    """Give each name a row, the first on top, with its value written to the right of the axes."""
    labels = [short(name) for name in names]
    rows = range(len(labels))
    ax.set_yticks(rows, labels, parse_math=False)
    ax.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    for row, value in enumerate(values):
        ax.text(
            1.03,
            row,
            value,
            transform=ax.get_yaxis_transform(),
            va="center_baseline",
            color=SOFT,
            gid=VALUE_COLUMN,
        )
    return rows
