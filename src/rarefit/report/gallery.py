"""Writes each of a report's charts once, as SVG that serves both the page and a file."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from html import escape
from itertools import count, pairwise
from typing import Any
from unicodedata import east_asian_width

import numpy as np

from rarefit.report.html import Figure
from rarefit.report.style import INK, RULE, SOFT, Chart, Trace, short

_FONT_SIZE, _LINE_HEIGHT, _GAP = 12, 18, 7
_FITS_A_PHONE, _NARROWEST_PLOT = 400, 110  # Beside long names, the bars and intervals give up some room.
_FITS_PAPER = 690  # At this width or less, 12 pixels print as 9 points.


class Gallery:
    """The figures drawn so far. `files` maps each one's path in the run folder to its SVG."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}

    def draw(self, name: str, chart: Chart, *, title: str, alt: str, caption: str = "") -> Figure:
        """`name` gives a safe file name, which differs from the others in more than letter case."""
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:80].strip("-")
        paths = (f"figures/{stem}-{n}.svg" if n > 1 else f"figures/{stem}.svg" for n in count(1))
        path, layout = next(path for path in paths if path not in self.files), _Svg(chart)
        self.files[path] = layout.markup(title)
        if len(layout.side_ticks) < len(chart.y.ticks):
            caption += " There is room to name only some of the rows and columns."
        return Figure(path, self.files[path], round(layout.width), title, caption, alt)


class _Svg:
    """A chart's plotting area, within margins that fit the text around it."""

    def __init__(self, chart: Chart) -> None:
        self.chart, (across, self.down) = chart, chart.size
        self.left = _widest(chart.y.ticks.values()) + _GAP + (_LINE_HEIGHT + 2 if chart.y.title else 2)
        right = max(_LINE_HEIGHT, _widest(chart.values) + _GAP + 2)
        room = max(_FITS_A_PHONE - self.left - right, _NARROWEST_PLOT)
        digits = _widest(one.text for one in chart.lettering)
        on_paper = max(_FITS_PAPER - self.left - right, digits * len(chart.x.ticks))
        self.across = min(across, room if chart.values else on_paper)
        if not chart.values and not chart.lettering:
            self.down = min(self.down, self.across)
        self.width = self.left + self.across + right
        self.top, self.legend = _legend(chart, self.width)
        below = _widest(chart.x.ticks.values()) + _GAP if chart.x.rotated else _LINE_HEIGHT
        below = below if chart.x.ticks else 0
        self.height = self.top + self.down + below + (_LINE_HEIGHT + 6 if chart.x.title else 4)
        self.side_ticks = _uncrowded(chart.y.ticks, self._y, lambda _: _FONT_SIZE)

    def markup(self, title: str) -> str:
        area = f"{self.left:.1f} {self.top:.1f} {self.across:.1f} {self.down:.1f}"
        frame = 'x="{}" y="{}" width="{}" height="{}"'.format(*area.split())
        placed = [(trace, self._placed(trace.points)) for trace in self.chart.traces]
        lines = (_path(trace, points) for trace, points in placed if trace.width)
        dots = (_dots(trace, points) for trace, points in placed if trace.dot)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {self.width:.0f} {self.height:.0f}" '
            f'width="{self.width:.0f}" height="{self.height:.0f}" font-size="{_FONT_SIZE}" fill="{SOFT}" '
            f'font-family="Helvetica, Arial, sans-serif"><title>{escape(short(title, 200))}</title>'
            f'{self._grid()}<svg {frame} viewBox="{area}">{"".join(lines)}</svg>{"".join(dots)}'
            f"{self.legend}{''.join(self._texts())}</svg>"
        )

    def _x(self, value: Any) -> Any:
        return self.left + self.across * (value - self.chart.x.start) / (
            self.chart.x.end - self.chart.x.start
        )

    def _y(self, value: Any) -> Any:
        return self.top + self.down * (self.chart.y.end - value) / (self.chart.y.end - self.chart.y.start)

    def _placed(self, points: np.ndarray) -> list[list[list[float]]]:
        """In pixels, without the points that are undefined."""
        pixels = np.stack([self._x(points[..., 0]), self._y(points[..., 1])], axis=-1)
        known = np.isfinite(pixels).all(axis=2)
        return pixels.tolist() if known.all() else [a[b].tolist() for a, b in zip(pixels, known, strict=True)]

    def _grid(self) -> str:
        x, y = self.chart.x, self.chart.y
        lines = [f"M{self._x(at):.1f} {self.top:.1f}v{self.down:.1f}" for at in x.ticks if x.grid]
        lines += [f"M{self.left:.1f} {self._y(at):.1f}h{self.across:.1f}" for at in y.ticks if y.grid]
        return f'<path stroke="{RULE}" d="{"".join(lines)}"/>'

    def _texts(self) -> Iterator[str]:
        x, y, bottom = self.chart.x, self.chart.y, self.top + self.down
        for at, tick in _uncrowded(x.ticks, self._x, (lambda _: _FONT_SIZE) if x.rotated else _width):
            below, anchor = (_GAP, "end") if x.rotated else (_FONT_SIZE, "middle")
            yield _text(self._x(at), bottom + below, tick, anchor, rotated=x.rotated)
        middle = min(self.left + self.across / 2, self.width - _width(x.title) / 2)
        yield _text(middle, self.height - 10, x.title)
        yield from (_text(self.left - _GAP, self._y(at), tick, "end", INK) for at, tick in self.side_ticks)
        yield _text(8, self.top + self.down / 2, y.title, rotated=True)
        for one in self.chart.lettering:
            yield _text(self._x(one.x), self._y(one.y), one.text, colour=one.colour)
        for row, value in enumerate(self.chart.values):
            yield _text(self.left + self.across + _GAP, self._y(row), value, "start")


def _uncrowded(
    ticks: dict[float, str], place: Callable[[float], float], size: Callable[[str], float]
) -> list[tuple[float, str]]:
    """The ticks, or every second or third where their texts would touch. Zero stays."""
    items = list(ticks.items())
    needs = ((size(one) + size(two)) / 2 / abs(place(b) - place(a)) for (a, one), (b, two) in pairwise(items))
    stride = math.ceil(max(needs, default=1)) or 1
    return items[(list(ticks).index(0) if 0 in ticks else 0) % stride :: stride]


def _legend(chart: Chart, width: float) -> tuple[float, str]:
    """Its height and its markup. It runs above the plot, over as many lines as it needs."""
    if not (named := [trace for trace in chart.traces if trace.name]):
        return 8, ""
    x, y = _width(chart.legend_title) + _GAP if chart.legend_title else 0, _LINE_HEIGHT / 2
    markup = _text(0, y, chart.legend_title, "start")
    for trace in named:
        if x + (needed := 34 + _width(trace.name)) > width:
            x, y = 0, y + _LINE_HEIGHT
        markup += _path(trace, [[[x, y], [x + 22, y]]]) + _text(x + 26, y, trace.name, "start", INK)
        x += needed
    return y + _LINE_HEIGHT, markup


def _path(trace: Trace, lines: list[list[list[float]]]) -> str:
    outline = "".join("M" + " ".join([f"{x:.1f} {y:.1f}" for x, y in line]) for line in lines if line)
    if trace.fill:
        return f'<path fill="{trace.colour}" fill-opacity="{trace.fill:.3g}" d="{outline}"/>'
    dashes = " ".join(f"{dash * trace.width:.1f}" for dash in trace.dashes) or "none"
    look = f'stroke-width="{trace.width}" stroke-linejoin="round" stroke-dasharray="{dashes}"'
    return f'<path fill="none" stroke="{trace.colour}" {look} d="{outline}"/>'


def _dots(trace: Trace, lines: list[list[list[float]]]) -> str:
    look = f'r="{trace.dot / 2}" fill="{trace.colour}"'
    return "".join(f'<circle cx="{x:.1f}" cy="{y:.1f}" {look}/>' for line in lines for x, y in line)


def _text(
    x: float, y: float, text: str, anchor: str = "middle", colour: str = SOFT, rotated: bool = False
) -> str:
    look = f' transform="rotate(-90 {x:.1f} {y:.1f})"' if rotated else ""
    look += f' text-anchor="{anchor}"' + ("" if colour == SOFT else f' fill="{colour}"')
    return text and f'<text x="{x:.1f}" y="{y:.1f}" dy="4"{look}>{escape(text)}</text>'


def _widest(texts: Iterable[str]) -> float:
    return max(map(_width, texts), default=0)


@lru_cache(1024)
def _width(text: str) -> float:
    """A generous estimate, since the reader's browser chooses the font."""
    wide = sum(each in "mwMW%@…—" or east_asian_width(each) in "WF" for each in text)
    narrow = sum(each in "fijlrt .,:;'()/" for each in text)
    return _FONT_SIZE * (0.6 * len(text) + 0.42 * wide - 0.24 * narrow + 0.12 * sum(map(str.isupper, text)))
