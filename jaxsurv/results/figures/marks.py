"""The colours, marks and scales that every figure shares. Nothing here knows of a fit."""

import re
from collections.abc import Iterator
from itertools import cycle, product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's
BLUE, RED = COLOURS[:2]
GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": ":", "linewidth": 1}
MOST_CURVES = 12
MOST_VECTOR_MARKS = 2000  # beyond this, marks are pixels even in a PDF or SVG file
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


def short(text: object, most: int = 40) -> str:
    """A user's name or value, cut to fit a figure, and without characters that no file format takes."""
    text = _UNPRINTABLE.sub(" ", str(text)).replace("\n", " ")
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def since(given: float) -> str:
    """What a curve's label gains when it is for those alive at `given`."""
    return f", from {number(given, 4)}" if given else ""


def number(value: float, digits: int = 3) -> str:
    """Rounded to significant digits, in plain notation over the range in which people write it."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.15g}" if 1e-4 <= abs(rounded) < 1e9 or not rounded else f"{rounded:.{digits}g}"


def styles() -> Iterator[dict[str, Any]]:
    """A colour for each curve, and then a dash as well."""
    return cycle({"color": c, "linestyle": dash} for dash, c in product(("-", "--"), COLOURS))


def band(ax: "Axes", x: Any, table: pd.DataFrame, label: str, step: Any = None, **style: Any) -> None:
    """The table's posterior mean as a line, in its 95% band."""
    style = {"color": BLUE} | style
    ax.plot(x, table["mean"], label=label, drawstyle=f"steps-{step}" if step else "default", **style)
    ax.fill_between(x, table["lower"], table["upper"], color=style["color"], alpha=0.18, lw=0, step=step)


def rug(ax: "Axes", values: np.ndarray) -> None:
    marks = np.quantile(values, np.linspace(0, 1, min(len(values), 200)), method="nearest")
    ax.plot(
        marks, np.full(len(marks), 0.015), "|", color="0.3", alpha=0.4, transform=ax.get_xaxis_transform()
    )


def with_legend(ax: "Axes", **options: Any) -> "Axes":
    """Labels that start with an underscore are shown too, which Matplotlib would take as hidden."""
    artists: list[Any] = [*ax.lines, *ax.patches, *ax.collections, *ax.containers]
    handles = [
        a for a in artists if not re.fullmatch(r"|_child\d+|_container\d+|_nolegend_", str(a.get_label()))
    ]
    legend = ax.legend(handles, [a.get_label() for a in handles], frameon=False, fontsize="small", **options)
    for text in legend.get_texts():
        text.set(**AS_TEXT)
    return ax


def plain_log_ticks(axis: "Axis", low: float, high: float, most: int = 6) -> None:
    """Round numbers on a log scale, written out: 0.5, 1 and 2 in place of powers of ten."""
    from matplotlib import ticker

    decades = np.log10(high) - np.log10(low)
    most -= 2 * (axis is axis.axes.xaxis and not 0.005 < low < high < 5000)  # long numbers need more room
    if decades < 0.45:
        axis.set_major_locator(ticker.MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]))
    else:
        choices = [(1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3)]
        steps = next((each for each in choices if len(each) * decades < most + 1), (1,))
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=most + 3))
    axis.set_major_formatter(lambda value, _: number(value, 4))
    axis.set_minor_locator(ticker.NullLocator())


def log_scale(ax: "Axes", which: str) -> None:
    """Call it once everything is drawn, since the ticks follow the limits."""
    ax.set(**{f"{which}scale": "log"})
    plain_log_ticks(*((ax.xaxis, *ax.get_xlim()) if which == "x" else (ax.yaxis, *ax.get_ylim())))


def log_time_scale(ax: "Axes", first: float, end: float) -> None:
    """A log scale that reaches 0, by being linear up to a power of ten below `first`."""
    knee = 10 ** np.floor(np.log10(max(first, end * 1e-5)))
    ticks = knee * 10.0 ** np.arange(np.log10(end / knee) + 1e-9)
    ticks = np.sort(np.r_[ticks, 3 * ticks]) if len(ticks) < 3 else ticks
    ticks = np.r_[0, ticks[ticks <= end]]
    ax.set_xscale("symlog", linthresh=knee, linscale=0.35)
    ax.set_xticks(ticks, [number(tick) for tick in ticks])
    ax.minorticks_off()
