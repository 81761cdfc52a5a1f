"""Maps of fields, regions and standardised survival."""

from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsurv.data.graph_sources import graph_from
from jaxsurv.data.labels import join
from jaxsurv.errors import InputError, check_choice, quoted
from jaxsurv.results.figures import layers, marks
from jaxsurv.results.figures.curves import one_estimate
from jaxsurv.results.figures.forest import ESTIMATE, ForestPlots, forest_size, intervals
from jaxsurv.results.figures.marks import BLUE, GUIDE, MOST_VECTOR_MARKS, number, short
from jaxsurv.results.tables import column_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAP_SIZE = (6.0, 5.0)
MOST_NAMED_GROUPS = 40
_SHOWN = {"mean": "", "sd": "sd of ", "lower": "2.5% quantile of ", "upper": "97.5% quantile of "}
_STYLE = ("cmap", "limits", "sites", "polygons", "lonlat", "colorbar")


class MapPlots(ForestPlots):
    """`show` is a column of the table: "mean", "sd", "lower", "upper" or "exceedance". `options` are those
    of `map`, and of the method of the fit that makes the table."""

    def field(
        self, points: object = None, ax: "Axes | None" = None, *, show: str = "mean", **options: Any
    ) -> "Axes":
        """A spatial effect on the log hazard: on a grid that covers the sites, or at `points`."""
        style = _taken(options)
        table = self.fit.field(points, **options)
        return self._effect_map(table, ax, show, options.get("threshold", 0), **style)

    def _effect_map(
        self, table: pd.DataFrame, ax: Any, show: str, threshold: float = 0, **style: Any
    ) -> "Axes":
        fields = {field.name: field for field in self.fit.definition.formula.fields}
        term, what = table.attrs["term"], f"log {self._ratio_name}"
        if term in fields and fields[term].by:
            what = f"change in {what} per unit of {short(fields[term].by, 24)}"
        if show == "exceedance":
            what = f"probability that the {what} is above {number(threshold)}"
        return self.map(table, ax, show=show, label=_SHOWN.get(show, "") + what, centre=0, **style)

    def regions(
        self, term: str | None = None, ax: "Axes | None" = None, *, show: str = "mean", **options: Any
    ) -> "Axes":
        """The effects of `icar()`, `bym2()` or `frailty(g)`: a map if there are polygons, or else ranked."""
        terms = sorted(self.fit.definition.formula.groups, key=lambda each: not each.areal)
        if not terms:
            raise InputError("The model has no regions: no `icar()`, `bym2()` or `frailty(g)` term.")
        check_choice("term", term := term or terms[0].name, [each.name for each in terms])
        return self.field(options.pop("points", None), ax, show=show, term=term, **options)

    def survival_map(
        self,
        time: float | None = None,
        ax: "Axes | None" = None,
        *,
        by: object = None,
        show: str = "mean",
        estimate: str | None = None,
        **options: Any,
    ) -> "Axes":
        """The survival, or RMST, that the whole population would have at each place or in each region.

        `time` defaults to the median event time, and `by` to the field's places or else the first regions.
        With a `contrast` of two settings, the map is of their `estimate`: the "difference" or the "ratio".
        """
        formula, style = self.fit.definition.formula, _taken(options)
        if by is None and not (formula.fields or formula.groups):
            raise InputError("A map needs a model with `gp()`, `icar()`, `bym2()` or `frailty(g)`.")
        if by is None:
            by = "place" if formula.fields else min(formula.groups, key=lambda term: not term.areal).column
        if time is not None and np.size(time) != 1:
            raise InputError("A map is for one `time`.")
        time = self._round_times([0.5])[0] if time is None else time
        options = {"given": self._span[0]} | options
        return self._average_map(self.fit.standardize(time, by=by, **options), ax, show, estimate, **style)

    def _average_map(
        self, whole: pd.DataFrame, ax: Any, show: str = "mean", estimate: str | None = None, **style: Any
    ) -> "Axes":
        table, estimate = one_estimate(whole, estimate or ("difference" if "estimate" in whole else None))
        what = f"{whole.attrs['quantity']} {self._when(table['time'].iloc[0])}"
        centre = {"difference": 0, "ratio": 1}.get(str(estimate))
        if centre is not None:
            what = f"{estimate} in {what}, {short(table['setting'].iloc[0])}"
        return self.map(table, ax, show=show, label=_SHOWN.get(show, "") + what, centre=centre, **style)

    def map(
        self,
        table: pd.DataFrame,
        ax: "Axes | None" = None,
        *,
        show: str = "mean",
        label: str | None = None,
        centre: float | None = None,
        cmap: Any = None,
        limits: tuple[float, float] | None = None,
        sites: bool = False,
        polygons: object = None,
        lonlat: bool | None = None,
        colorbar: bool = True,
    ) -> "Axes":
        """Any table with a row for each place or region.

        Args:
            centre: the value that means no effect, which makes the colours diverge from it.
            limits: the ends of the colour scale, so that several maps can share one.
            sites: mark where the subjects are.
            polygons: the regions' shapes, as `graph=` takes them, in place of the fit's. On a map of places
                they are drawn as borders.
            lonlat: whether the polygons are in degrees; by default, if all their corners could be.
        """
        if not isinstance(table, pd.DataFrame) or not len(table):
            raise InputError("`table` must be a table with rows, such as `fit.field()` gives.")
        check_choice("show", show, list(table.select_dtypes("number")))
        formula, graph = self.fit.definition.formula, self._study.graph
        terms = [term for term in formula.groups if column_name(term.column) in table]
        if polygons is not None:
            graph = graph_from(polygons, None, column=terms[0].column if terms else None)
            if not graph.polygons:
                raise InputError("`polygons` gives neighbours but no shapes. Give a GeoJSON file.")
        coordinates = [column_name(name) for name in formula.field.coordinates] if formula.field else []
        spatial = bool(coordinates) and set(coordinates) <= set(table)
        if not (spatial or terms):
            raise InputError(
                f"The table has neither the model's coordinates nor its regions: {quoted(table)}."
            )
        keys = coordinates if spatial else [column_name(terms[0].column)]
        if table.duplicated(keys).any():
            raise InputError(f"The table has several rows for one {quoted(keys)}. Keep one time and setting.")
        label = label or _SHOWN.get(show, "") + table.attrs.get("quantity", short(show))
        has_shapes = polygons is not None or (graph and graph.polygons and any(t.areal for t in terms))
        if (len(keys) == 1 and spatial) or not (spatial or has_shapes):
            draw = self._along_line if spatial else self._ranked
            return draw(table, keys[0], ax, show, label, centre)
        colours = layers.scale(table[show].to_numpy(float), show, centre, cmap, limits)
        if spatial:
            ax, layer = self._places(table, ax, show, colours, sites, graph if polygons is not None else None)
        else:
            ax, layer = self._regions(table, keys[0], ax, show, colours, graph, lonlat)
        if colorbar:
            layers.colour_bar(ax, layer, label)
        return ax

    def _places(
        self, table: pd.DataFrame, ax: Any, show: str, colours: Any, sites: bool, borders: Any
    ) -> tuple["Axes", Any]:
        field = self.fit.definition.formula.field
        names, values = list(field.coordinates), table[show].to_numpy(float)
        plane = [column_name(name) for name in names[:2]]
        if len(names) == 3 and table.duplicated(plane).any():
            raise InputError(f"A map has two dimensions. Give `points` with one `{names[2]}` at each place.")
        places = table[plane].to_numpy(float)

        def planar(xy: np.ndarray) -> np.ndarray:
            return np.c_[layers.unwrapped(xy[:, 0], places[:, 0]), xy[:, 1]] if field.lonlat else xy

        across, up = ("longitude", "latitude") if field.lonlat else map(self._label, names[:2])
        ax = self._axes(ax, across, up, MAP_SIZE)
        if "cell" in table.attrs:
            layer = layers.cells(ax, places, table.attrs["cell"][:2], values, **colours)
        else:
            layer = layers.points(ax, planar(places), values, **colours)
        if borders:
            layers.polygons(ax, [[planar(ring) for ring in layers.rings_of(g)] for g in borders.polygons])
        if sites:
            x, y = planar(self._study.frame[names[:2]].drop_duplicates().to_numpy(float)).T
            size = float(np.clip(60 / np.sqrt(len(x)), 0.5, 4))
            ax.plot(x, y, "k.", markersize=size, mew=0, alpha=0.6, rasterized=len(x) > MOST_VECTOR_MARKS)
        layers.frame(ax, field.lonlat)
        return ax, layer

    def _regions(
        self, table: pd.DataFrame, key: str, ax: Any, show: str, colours: Any, graph: Any, lonlat: bool | None
    ) -> tuple["Axes", Any]:
        positions = join(table[key].astype(str).tolist(), graph.labels, f"`{key}`")
        if (positions < 0).any():
            raise InputError(f"There is no polygon for {quoted(table[key][positions < 0])} of `{key}`.")
        values = np.full(len(graph.labels), np.nan)
        values[positions] = table[show]
        regions = [layers.rings_of(geometry) for geometry in graph.polygons]
        corners = np.concatenate([ring for rings in regions for ring in rings])
        if lonlat := (np.abs(corners) <= (180, 90)).all() if lonlat is None else lonlat:
            rings = [ring for rings in regions for ring in rings]
            east = np.split(
                layers.unwrapped(corners[:, 0], corners[:, 0]), np.cumsum([*map(len, rings)])[:-1]
            )
            for ring, longitudes in zip(rings, east, strict=True):
                ring[:, 0] = longitudes
        ax = self._axes(ax, "", "", MAP_SIZE)
        layer = layers.polygons(ax, regions, values, **colours)
        layers.frame(ax, bool(lonlat))
        ax.set_axis_off()  # a file of polygons does not say what its coordinates are
        return ax, layer

    def _along_line(
        self, table: pd.DataFrame, key: str, ax: Any, show: str, label: str, centre: Any
    ) -> "Axes":
        ax, table = self._axes(ax, self._label(key), fill(label, 42)), table.sort_values(key)
        if show == "mean" and set(ESTIMATE) <= set(table):
            marks.band(ax, table[key], table, "")
            if centre is not None:
                ax.axhline(centre, **GUIDE)
        else:
            ax.plot(table[key], table[show], color=BLUE)
        return ax

    def _ranked(self, table: pd.DataFrame, key: str, ax: Any, show: str, label: str, centre: Any) -> "Axes":
        table, banded = table.sort_values(show), show == "mean" and set(ESTIMATE) <= set(table)
        null = table["mean"].mean() if centre is None and banded else centre
        if banded and len(table) <= MOST_NAMED_GROUPS and table.attrs.get("named", True):
            ax = self._axes(ax, f"{fill(label, 42)}, with 95% interval", short(key), forest_size(len(table)))
            intervals(ax, table.set_axis([short(level, 24) for level in table[key]])[::-1], null)
            return ax
        ax = self._axes(ax, f"rank of {short(key)}", fill(label, 42))
        some = np.unique(np.linspace(0, len(table) - 1, 1000).round().astype(int))
        rows = table.iloc[some]
        if banded:
            width = float(np.clip(200 / len(rows), 0.4, 1.5))
            ax.vlines(some + 1, rows["lower"], rows["upper"], color=BLUE, alpha=0.35, linewidth=width)
            ax.axhline(null, **GUIDE)
        ax.plot(some + 1, rows[show], ".", color=BLUE, markersize=4)
        return ax


def _taken(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in _STYLE if name in options}
