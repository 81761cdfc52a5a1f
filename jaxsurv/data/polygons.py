"""Neighbours from polygons: regions that touch, if only at a point."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsurv.data.graph import Graph
from jaxsurv.data.labels import region_label
from jaxsurv.errors import InputError, nearest, quoted

_ROW_NUMBERS = {"objectid", "fid", "gid", "ogc_fid", "index"}
_GAP = 1e-9  # of the map's width: borders that were computed may miss each other by this


def from_features(collection: Mapping[str, Any], label: str | None, column: str | None) -> Graph:
    """From GeoJSON. Features that share a label are the parts of one region."""
    features = collection.get("features")
    if (
        not isinstance(features, list | tuple)
        or not features
        or not all(isinstance(f, Mapping) for f in features)
    ):
        raise InputError("Polygons must be a GeoJSON `FeatureCollection`, with a feature for each region.")
    parts: defaultdict[str, list[Any]] = defaultdict(list)
    for name, feature in zip(_labels(features, label, column), features, strict=True):
        parts[name] += _polygons(feature.get("geometry"), name)
    # Through JSON, so that tuples become lists and a saved fit gives back just the same.
    geometries = json.loads(
        json.dumps([_geometry(polygons) for polygons in parts.values()], default=np.ndarray.tolist)
    )
    return Graph.of(list(parts), _touching(geometries, list(parts)), geometries)


def _labels(features: Any, label: str | None, column: str | None) -> list[str]:
    rows: list[Mapping[str, Any]] = [
        f["properties"] if isinstance(f.get("properties"), Mapping) else {} for f in features
    ]
    values = {str(key): [row.get(key) for row in rows] for key in rows[0]}
    ids = [feature.get("id") for feature in features]
    if None not in ids and [str(each) for each in ids] != [str(k) for k in range(len(ids))]:
        values.setdefault("id", ids)
    if label is None:
        naming = (
            [key for key in values if key == column]
            or [key for key in values if key.casefold() == (column or "").casefold()]
            or [key for key in values if _names_regions(key, values[key])]
        )
        if len(naming) != 1:
            raise InputError(
                f"Say which property of the polygons names the regions: "
                f"{quoted(naming or values, 20) or 'they have none'}. "
                f'Pass `graph=js.read_graph(polygons, label="...")`, or set `graph_label` in a config.'
            )
        label = naming[0]
    if label not in values:
        raise InputError(
            f"The polygons have no property `{label}`.{nearest(str(label), values)} "
            f"They have {quoted(values, 20)}."
        )
    names = ["" if value is None or value != value else region_label(value) for value in values[label]]
    if "" in names:
        raise InputError(f"Feature {names.index('') + 1} has no `{label}`. Label it, or remove it.")
    return names


def _names_regions(key: str, values: list[Any]) -> bool:
    plain = all(isinstance(v, str | int) or (isinstance(v, float) and v.is_integer()) for v in values)
    return plain and len(set(values)) == len(values) and key.casefold() not in _ROW_NUMBERS


def _polygons(geometry: Any, name: str) -> list[Any]:
    kind = geometry.get("type") if isinstance(geometry, Mapping) else None
    if kind == "GeometryCollection" and isinstance(members := geometry.get("geometries"), list | tuple):
        areas = [m for m in members if isinstance(m, Mapping) and "Polygon" in str(m.get("type"))]
        if areas:
            return [polygon for area in areas for polygon in _polygons(area, name)]
    coordinates = geometry.get("coordinates") if kind else None
    if (
        kind not in ("Polygon", "MultiPolygon")
        or not isinstance(coordinates, list | tuple)
        or not coordinates
    ):
        raise InputError(f"The region {quoted([name])} has no polygon. For points, use `gp()`.")
    return [coordinates] if kind == "Polygon" else list(coordinates)


def _geometry(polygons: list[Any]) -> dict[str, Any]:
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}


def _touching(geometries: list[dict[str, Any]], names: list[str]) -> np.ndarray:
    try:
        import shapely
    except ImportError:
        raise InputError('Polygons need the `polygons` extra: pip install "jaxsurv[polygons]".') from None
    shapes = shapely.from_geojson([json.dumps(geometry) for geometry in geometries], on_invalid="ignore")
    if (bad := shapely.is_missing(shapes) | shapely.is_empty(shapes)).any():
        raise InputError(
            f"The polygon of {quoted(np.array(names)[bad])} is malformed. A ring is a closed list of points."
        )
    west, south, east, north = shapely.total_bounds(shapes)
    gap = _GAP * max(east - west, north - south)
    return shapely.STRtree(shapes).query(shapes, predicate="dwithin", distance=gap).T
