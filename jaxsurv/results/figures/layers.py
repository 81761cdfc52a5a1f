"""Values on a plane: cells of a grid, points and polygons."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsurv.errors import InputError
from jaxsurv.results.figures.marks import AS_TEXT, MOST_VECTOR_MARKS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Rings = Sequence[np.ndarray]  # a region's outlines and holes, each (point, 2)
NO_VALUE = "0.8"
_MOST_VECTOR_POINTS = 30_000


def unwrapped(longitudes: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Longitudes with the seam moved into the widest gap of `among`, so that the date line splits no map."""
    ordered = np.unique(np.round(among % 360, 1))
    gaps = np.diff(ordered, append=ordered[0] + 360)
    if gaps.max() < 30 or np.ptp(among) <= 360 - gaps.max() + 0.2:
        return longitudes
    seam = (ordered[gaps.argmax()] + gaps.max() / 2) % 360
    return (longitudes - seam) % 360 + seam


def _as_globe(ax: "Axes") -> None:
    """A km east is as long as a km north at the map's middle, and ticks are degrees with a compass letter."""

    def degrees(letters: str) -> Any:
        def text(value: float, _: object) -> str:
            value = round((value + 180) % 360 - 180, 6)
            return f"{abs(value):g}°" + ("" if value in (0, -180) else letters[int(value < 0)])

        return text

    ax.set_aspect(1 / np.cos(np.radians(np.clip(np.mean(ax.get_ylim()), -80, 80))))
    ax.xaxis.set_major_formatter(degrees("EW"))
    ax.yaxis.set_major_formatter(degrees("NS"))


def colour_bar(ax: "Axes", layer: Any, label: str) -> None:
    """Along the map's longer side. It is part of the axes, so it stays there whatever their aspect."""
    from matplotlib.transforms import ScaledTranslation

    shape = float(ax.get_aspect()) * ax.get_data_ratio()  # height over width
    if shape > 0.7:
        bar = ax.figure.colorbar(layer, ax.inset_axes((1 + 0.04 * shape, 0.1, 0.035 * shape, 0.8)))
    else:
        below = ax.transAxes + ScaledTranslation(0, -0.55 if ax.axison else -0.1, ax.figure.dpi_scale_trans)
        room = ax.inset_axes((0.15, -0.03 / shape, 0.7, 0.03 / shape), transform=below)
        bar = ax.figure.colorbar(layer, room, orientation="horizontal")
    bar.set_label(fill(label, 34 if shape > 0.7 else 50), **AS_TEXT)
    bar.outline.set_visible(False)  # type: ignore[operator]


def cells(ax: "Axes", places: np.ndarray, size: Sequence[float], values: np.ndarray, **colours: Any) -> Any:
    """The cells that have values, with a line round them, since a scale's middle is as white as the page."""
    from matplotlib.collections import LineCollection

    low, step = places.min(0), np.asarray(size)
    column, row = np.round((places - low) / step).astype(int).T
    image = np.full((row.max() + 1, column.max() + 1), np.nan)
    image[row, column] = values
    corner = low - step / 2
    far = corner + step * image.shape[::-1]
    extent = (corner[0], far[0], corner[1], far[1])
    drawn = ax.imshow(image, origin="lower", extent=extent, interpolation="nearest", **colours)
    inside, sides = np.pad(np.isfinite(image), 1), []
    for axis, along in ((0, (1, 0)), (1, (0, 1))):
        starts = np.argwhere(np.diff(inside, axis=axis))[:, ::-1] - along
        sides.append(corner + step * np.stack([starts, starts + along], axis=1))
    ax.add_collection(LineCollection(np.concatenate(sides), colors="0.5", linewidths=0.5))  # type: ignore[arg-type]
    drawn.sticky_edges.x.clear()
    drawn.sticky_edges.y.clear()
    return drawn


def points(ax: "Axes", places: np.ndarray, values: np.ndarray, **colours: Any) -> Any:
    few = len(places) <= MOST_VECTOR_MARKS
    area = np.clip(15_000 / len(places), 1, 50)
    x, y = places.T
    return ax.scatter(x, y, area, values, edgecolors="0.4", lw=0.25 * few, rasterized=not few, **colours)


def polygons(ax: "Axes", regions: Sequence[Rings], values: np.ndarray | None = None, **colours: Any) -> Any:
    """Regions filled by their values, or without values their borders alone."""
    from matplotlib.collections import PathCollection
    from matplotlib.path import Path

    paths = [Path.make_compound_path(*(Path(ring, closed=True) for ring in rings)) for rings in regions]
    width = float(np.clip(3 / np.sqrt(len(paths)), 0.05, 0.5))
    layer = PathCollection(paths, edgecolors="0.25", linewidths=width, transform=ax.transData, **colours)
    layer.set_rasterized(sum(len(path) for path in paths) > _MOST_VECTOR_POINTS)
    if values is None:
        layer.set_facecolor("none")
    else:
        layer.set_array(np.ma.masked_invalid(values))
        layer.set_cmap(layer.get_cmap().with_extremes(bad=NO_VALUE))
    ax.add_collection(layer, autolim=False)
    ax.update_datalim(np.concatenate([path.vertices for path in paths]))
    return layer


def rings_of(geometry: Mapping[str, Any]) -> list[np.ndarray]:
    """A GeoJSON geometry's rings, with holes turned against their outline so that they stay unfilled."""
    if geometry["type"] == "GeometryCollection":
        return [ring for part in geometry["geometries"] for ring in rings_of(part)]
    parts = {"Polygon": [geometry["coordinates"]], "MultiPolygon": geometry["coordinates"]}
    rings = []
    for part in parts.get(geometry["type"], ()):
        for k, corners in enumerate(part):
            ring = np.array([corner[:2] for corner in corners], float)
            x, y = (ring - ring[0]).T
            anticlockwise = x[:-1] @ y[1:] > y[:-1] @ x[1:]
            rings.append(ring if anticlockwise == (k == 0) else ring[::-1])
    return rings


def scale(values: np.ndarray, show: str, centre: float | None, cmap: Any, limits: Any) -> dict[str, Any]:
    """ColorBrewer's diverging scales and Matplotlib's uniform ones, all safe for colour-blind readers."""
    from matplotlib.colors import Normalize

    known = values[np.isfinite(values)]
    if not len(known):
        raise InputError(f"`{show}` has no finite value to map.")
    if show == "exceedance":
        default, ends = "PuOr_r", (0.0, 1.0)
    elif centre is None or show == "sd" or not known.min() <= centre <= known.max():
        default, ends = "cividis" if show == "sd" else "viridis", (known.min(), known.max())
    else:
        reach = np.abs(known - centre).max()
        default, ends = "RdBu_r", (centre - reach, centre + reach)
    if limits is not None and not (np.shape(limits) == (2,) and limits[0] < limits[1]):
        raise InputError("`limits` must be two numbers, the smaller first.")
    return {"cmap": cmap or default, "norm": Normalize(*(ends if limits is None else limits))}


def frame(ax: "Axes", lonlat: bool) -> None:
    ax.margins(0.02)
    ax.autoscale()
    ax.locator_params(nbins=5)
    if lonlat:
        _as_globe(ax)
    else:
        ax.set_aspect("equal")
        ax.ticklabel_format(style="plain", useOffset=False)
