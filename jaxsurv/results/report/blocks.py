"""The pieces of a page. They hold plain text, which only the template turns into HTML."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

PANEL = (4.4, 3.1)  # inches: text keeps about its size on a phone, and two panels fill a printed page
MAP = (4.4, 3.9)
MOST_TABLE_ROWS = 100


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
class Picture:
    kind: ClassVar[str] = "picture"
    caption: str
    svg: str  # in base64. As an image it can hold no markup of the page's
    wide: bool

    @classmethod
    def of(cls, caption: str, draw: Callable[[Any], object], size: tuple[float, float] = PANEL) -> "Picture":
        """`draw` takes the axes. The figure is unknown to pyplot, so it needs no screen."""
        from matplotlib.backends.backend_svg import FigureCanvasSVG
        from matplotlib.figure import Figure

        canvas, file = FigureCanvasSVG(figure := Figure(size, dpi=150)), io.BytesIO()
        draw(figure.add_subplot())
        figure.tight_layout(pad=0.6)  # one pass, where `savefig` with a layout engine makes four
        canvas.print_svg(file, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return cls(caption, base64.b64encode(file.getvalue()).decode(), size[0] > PANEL[0])


Block = Text | Note | Table | Picture
