"""The pieces of a page. They hold plain text, which only the template turns into HTML."""

import base64
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from jaxsurv.errors import InputError

PANEL = (4.4, 3.1)  # inches: text keeps about its size on a phone, and two panels fill a printed page
MAP = (4.4, 3.9)
MOST_TABLE_ROWS = 100
MOST_PANELS = 8  # of one kind


@dataclass(frozen=True)
class Text:
    kind: ClassVar[str] = "text"
    lines: Sequence[str]


@dataclass(frozen=True)
class Note:
    """Why something is left out."""

    kind: ClassVar[str] = "note"
    text: str


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int  # how many of the first columns hold words; the rest hold numbers

    @classmethod
    def of(
        cls,
        caption: str,
        header: Sequence[str],
        rows: Iterable[Sequence[str]],
        words: int = 1,
        total: int = 0,
    ) -> "Table":
        """`total` counts the rows, where the caller has left some out."""
        rows = list(rows)
        total, rows = max(total, len(rows)), rows[:MOST_TABLE_ROWS]
        cut = f" Only the first {len(rows)} of {total:,} rows are shown." if total > len(rows) else ""
        return cls(caption + cut, header, rows, words)


@dataclass(frozen=True)
class Image:
    kind: ClassVar[str] = "image"
    caption: str
    svg: str  # in base64. As an image it can hold no markup of the page's
    wide: bool


@dataclass(frozen=True)
class Picture:
    """A figure that is still to be drawn. `draw` takes the axes."""

    caption: str
    draw: Callable[[Any], object]
    size: tuple[float, float] = PANEL

    def drawn(self) -> Image | Note:
        """The figure is unknown to pyplot, so it needs no screen."""
        from matplotlib.backends.backend_svg import FigureCanvasSVG
        from matplotlib.figure import Figure

        canvas, file = FigureCanvasSVG(figure := Figure(self.size, dpi=150)), io.BytesIO()
        try:
            self.draw(ax := figure.add_subplot())
        except InputError as error:
            return Note(f"A figure is missing here. {error}")
        figure.tight_layout(pad=0.6)  # one pass, where `savefig` with a layout engine makes four
        if ax.get_aspect() != "auto":  # a wide map leaves room above and below
            used = ax.get_tightbbox()
            assert used is not None
            figure.set_figheight(min(self.size[1], used.height / figure.dpi + 0.25))
            figure.tight_layout(pad=0.6)
        canvas.print_svg(file, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return Image(self.caption, base64.b64encode(file.getvalue()).decode(), self.size[0] > PANEL[0])


Block = Text | Note | Table | Picture | Image


def panels(names: list[str], caption: str, draw: Callable[[str, Any], object]) -> Iterator[Block]:
    for name in names[:MOST_PANELS]:
        yield Picture(caption.format(name), partial(draw, name))
    if len(names) > MOST_PANELS:
        yield Note(f"These are the first {MOST_PANELS} of {len(names):,}. `fit.plot` draws the others.")
