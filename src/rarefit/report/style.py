"""A chart as plain data, which goes onto a caller's matplotlib axes or, many times faster, into SVG.

Colours stay apart under colour blindness and in greyscale.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK, SOFT, RULE = "#1b2733", "#55626f", "#e4e8ec"
BLUE, SKY, ORANGE, GREY, GREEN = "#0b5c9e", "#86c3ec", "#d55e00", "#98a4af", "#00795a"


class Trace(NamedTuple):
    """A line through the points, or several if `x` and `y` have a row for each."""

    x: Any
    y: Any
    colour: str = BLUE
    width: float = 2.2
    dashes: tuple[float, ...] = ()  # In multiples of the width.
    dot: float = 0  # The diameter of a dot at each point.
    fill: float = 0  # The opacity of the area that the points enclose, which then has no line.
    name: str = ""  # For the legend.

    @property
    def points(self) -> np.ndarray:
        """(lines, points, 2)."""
        both = np.broadcast_arrays(np.atleast_2d(np.asarray(self.x, float)), np.asarray(self.y, float))
        return np.stack(both, axis=-1)


class Lettering(NamedTuple):
    x: float
    y: float
    text: str
    colour: str = SOFT


class Ruler(NamedTuple):
    """An axis from `start` to `end`, with the text of each tick by its place."""

    title: str
    start: float
    end: float
    ticks: dict[float, str]
    grid: bool = True
    rotated: bool = False


@dataclass(frozen=True)
class Chart:
    """`values` stand to the right, one for each row. `size` is that of the plotting area, in pixels."""

    x: Ruler
    y: Ruler
    traces: Sequence[Trace]
    size: tuple[float, float] = (215, 175)
    values: Sequence[str] = ()
    lettering: Sequence[Lettering] = ()
    legend_title: str = ""

    def draw(self, ax: Axes) -> Axes:
        from matplotlib.collections import PolyCollection

        named: dict[Any, str] = {}
        for trace in self.traces:
            if trace.fill:
                ax.add_collection(PolyCollection(list(trace.points), fc=trace.colour, alpha=trace.fill, lw=0))
                continue
            look: dict[str, Any] = {
                "lw": trace.width,
                "ls": (0, trace.dashes),
                "marker": "o",
                "ms": trace.dot,
            }
            lines = ax.plot(*trace.points.T, color=trace.colour, clip_on=bool(trace.width), **look)
            named |= {lines[0]: trace.name} if trace.name else {}
        for axis, ruler in ((ax.xaxis, self.x), (ax.yaxis, self.y)):
            texts = list(ruler.ticks.values())
            axis.set_ticks(list(ruler.ticks), texts, parse_math=False, rotation=90 if ruler.rotated else 0)
            axis.set_label_text(ruler.title, parse_math=False, color=SOFT)
            axis.set_tick_params(tick1On=False, length=2, gridOn=ruler.grid, grid_color=RULE)
        ax.set(xlim=(self.x.start, self.x.end), ylim=(self.y.start, self.y.end), axisbelow=True)
        ax.spines[:].set_visible(False)
        for x, y, text, colour in self.lettering:
            ax.text(x, y, text, color=colour, size="small", ha="center", va="center_baseline")
        for row, value in enumerate(self.values):
            ax.text(1.03, row, value, color=SOFT, transform=ax.get_yaxis_transform(), va="center_baseline")
        if named:
            legend = ax.legend(list(named), list(named.values()), title=self.legend_title, frameon=False)
            for name in (legend.get_title(), *legend.get_texts()):
                name.set_parse_math(False)
        return ax


def short(name: object, most: int = 38) -> str:
    """A name on one line of printable characters. Both ends are kept, since either may tell names apart."""
    text = "".join(each if each.isprintable() else " " for each in str(name))
    tail = 3 * most // 8
    return text if len(text) <= most else f"{text[: most - tail - 1]}…{text[-tail:]}"
