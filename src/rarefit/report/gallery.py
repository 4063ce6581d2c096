"""Draws each of a report's figures once, as SVG that serves both the page and a file."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Iterable, Sized
from typing import TYPE_CHECKING, Any

from rarefit.report.html import Figure
from rarefit.report.style import INK, SOFT, VALUE_COLUMN

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

Size = tuple[float, float]  # Of the axes alone, in points; the margins follow from the text around them.
_FONT_SIZE = 12
_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",  # Text stays text: quick, small, searchable, and in the reader's own fonts.
    "font.size": _FONT_SIZE,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": INK,
    "text.parse_math": False,
    "xtick.labelcolor": SOFT,
    "ytick.labelcolor": INK,
    "axes.titley": 1.0,  # Placed titles and labels spare a pass that measures every tick.
    "axes.facecolor": "none",
    "path.simplify_threshold": 0.2,
}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
# Numbered ids would repeat within the page, and hundredths of a point are precision enough.
_NEEDLESS = re.compile(r'(?<=<g) id="[^"]*"| transform="rotate\(-?0 [^"]*"|\n +(?=<)')
_PATH_DATA = re.compile(r' d="[^"]*"')
_SPARE_DIGITS = re.compile(r"(?<=\.\d\d)\d+|\n")


class Gallery:
    """The figures drawn so far. `files` maps each one's path in the run folder to its SVG."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self._idle: dict[Callable[..., Any], Axes] = {}

    def draw(
        self,
        name: str,
        plot: Callable[..., Axes],
        table: object,
        size: Size,
        *,
        title: str,
        caption: str,
        alt: str,
        reuse: bool = False,
        **options: Any,
    ) -> Figure:
        """Draw `plot(table, ax, **options)`.

        Making axes and their ticks is half the cost of a figure, so a plot that sets its own limits and
        ticks may `reuse` the axes of its last call.
        """
        import matplotlib

        path = self._free_path(name)
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcdefaults()  # A user's own settings would upset the layout.
            matplotlib.rcParams.update(_SETTINGS | {"svg.hashsalt": path})
            warnings.filterwarnings("ignore", "Glyph .* missing from")  # The browser draws the text.
            ax = self._idle.pop(plot, None) or _new_axes()
            plot(table, ax, **options)
            width = _lay_out(ax, *size)
            self.files[path] = _to_svg(ax)
        if reuse:
            for artist in [*ax.lines, *ax.collections, *ax.texts]:
                artist.remove()
            self._idle[plot] = ax
        return Figure(path, self.files[path], round(width), title, caption, alt)

    def _free_path(self, name: str) -> str:
        """A safe file name that differs from the others in more than letter case."""
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:80].strip("-")
        candidates = (f"figures/{stem}{f'-{n}' * (n > 1)}.svg" for n in range(1, len(self.files) + 2))
        return next(path for path in candidates if path not in self.files)


def rows_size(rows: Sized, width: float = 260) -> Size:
    """The size for a chart with a line for each of `rows`."""
    return width, 21 * max(len(rows), 2)


def _new_axes() -> Axes:
    from matplotlib.figure import Figure as Canvas

    return Canvas(dpi=72).add_axes((0, 0, 1, 1))


def _lay_out(ax: Axes, width: float, height: float) -> float:
    """Give the axes their size, with margins that fit their text. Returns the figure's width."""
    columns = ax.get_xticklabels()
    left = _widest(ax.get_yticklabels()) + (32 if ax.get_ylabel() else 10)
    right = max(18, _widest(text for text in ax.texts if text.get_gid() == VALUE_COLUMN) + 0.03 * width)
    bottom = (_widest(columns) if columns[0].get_rotation() else _FONT_SIZE) + (32 if ax.get_xlabel() else 10)
    whole_width, whole_height = left + width + right, bottom + height + 8
    ax.figure.set_size_inches(whole_width / 72, whole_height / 72)  # type: ignore[union-attr]
    ax.set_position((left / whole_width, bottom / whole_height, width / whole_width, height / whole_height))
    ax.xaxis.set_label_coords(0.5, (18 - bottom) / height)
    ax.yaxis.set_label_coords((16 - left) / width, 0.5)
    return whole_width


def _widest(texts: Iterable[Text]) -> float:
    from matplotlib.textpath import text_to_path

    longest = sorted(texts, key=lambda text: len(text.get_text().encode()))[-3:]
    measure = text_to_path.get_text_width_height_descent
    return max((measure(text.get_text(), text.get_fontproperties(), False)[0] for text in longest), default=0)


def _to_svg(ax: Axes) -> str:
    from matplotlib.backends.backend_svg import FigureCanvasSVG

    buffer = io.StringIO()
    FigureCanvasSVG(ax.get_figure(root=True)).print_svg(buffer, metadata=_NO_METADATA)
    return _PATH_DATA.sub(lambda data: _SPARE_DIGITS.sub("", data[0]), _NEEDLESS.sub("", buffer.getvalue()))
