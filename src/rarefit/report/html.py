"""The parts that a page is made of, and their conversion to one HTML file.

Every string is plain text and is escaped on the way out. The only markup is a figure's SVG.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined


@dataclass(frozen=True)
class Cell:
    """A table entry with more than text: an interval below it, a link, or a bar of length 0 to 1."""

    text: str
    detail: str = ""
    anchor: str = ""
    bar: float | None = None


TableRow = Sequence[str | Cell]


@dataclass(frozen=True)
class Table:
    """The first `n_text` columns hold words and the others numbers. A `compact` one is not stretched."""

    title: str
    header: Sequence[str]
    rows: Sequence[TableRow]
    caption: str = ""
    n_text: int = 1
    compact: bool = False


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Literal["body", "finding", "aside", "warning", "code"] = "body"
    title: str = ""


@dataclass(frozen=True)
class Figure:
    """`alt` tells someone who cannot see the figure what it shows; `caption` says how to read it."""

    path: str
    svg: str
    width: int
    title: str
    caption: str
    alt: str


@dataclass(frozen=True)
class Pictures:
    """Square pictures in rows, each as (its JPEG in base 64, its name, a remark)."""

    title: str
    pictures: Sequence[tuple[str, str, str]]
    caption: str = ""
    large: bool = False


@dataclass(frozen=True)
class Crowd:
    """A thousand cases as dots, in the order found, missed, false alarms, cleared."""

    title: str
    counts: Sequence[int]


@dataclass(frozen=True)
class Slider:
    """Each position, by rising threshold, holds the texts that page.js names and then a `Crowd`'s counts."""

    name: str
    unit: str
    positions: Sequence[Sequence[str | int]]
    start: int
    caption: str


@dataclass(frozen=True)
class SideBySide:
    """Elements side by side, as far as the screen allows: two across, or three if `narrow`."""

    blocks: Sequence[Element]
    narrow: bool = False


@dataclass(frozen=True)
class Drawer:
    """Elements under a heading that opens and closes. Paper has it open, unless it is not to be `printed`."""

    title: str
    blocks: Sequence[Element]
    detail: str = ""
    anchor: str = ""
    open: bool = False
    printed: bool = True


Element = Table | Paragraph | Figure | Pictures | Crowd | Slider | SideBySide | Drawer


@dataclass(frozen=True)
class Section:
    """A section without blocks is left out."""

    title: str
    blocks: Sequence[Element]


@dataclass(frozen=True)
class Tile:
    """A headline number."""

    name: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Card:
    """A question of the first screen, and its answer in a few sentences."""

    title: str
    sentences: Sequence[str]
    warning: bool = False


@dataclass(frozen=True)
class Page:
    kind: str
    title: str
    lead: str
    tiles: Sequence[Tile]
    cards: Sequence[Card]
    picture: Element | None
    sections: Sequence[Section]
    holds_rows: bool = False

    def html(self) -> str:
        return TEMPLATES.get_template("page.html").render(page=self)


TEMPLATES = Environment(
    loader=PackageLoader("rarefit.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
