"""Tables of places or regions as GeoJSON."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.files import atomic

Geometry = dict[str, Any] | None


def points(coordinates: np.ndarray, lonlat: bool) -> Iterator[Geometry]:
    if lonlat:
        east = coordinates[:, 0]
        coordinates = np.c_[np.where(np.abs(east) > 180, (east + 180) % 360 - 180, east), coordinates[:, 1]]
    return ({"type": "Point", "coordinates": place.tolist()} for place in coordinates)


def right_handed(geometry: dict[str, Any]) -> Geometry:
    """With outer rings anticlockwise and holes clockwise, as RFC 7946 asks."""

    def turned(rings: list) -> list:
        return [ring if (_area(ring) > 0) == (k == 0) else ring[::-1] for k, ring in enumerate(rings)]

    if geometry["type"] == "Polygon":
        return {"type": "Polygon", "coordinates": turned(geometry["coordinates"])}
    if geometry["type"] == "MultiPolygon":
        return {"type": "MultiPolygon", "coordinates": [turned(part) for part in geometry["coordinates"]]}
    return geometry


def _area(ring: list) -> float:
    x, y = (np.array(ring, float) - ring[0]).T[:2]
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1])


def write(table: pd.DataFrame, geometries: Iterable[Geometry], path: str | os.PathLike[str]) -> None:
    """A feature for each row. JSON has no infinity or NaN, so those become null."""
    names = [str(name) for name in table]
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for k, (row, geometry) in enumerate(zip(table.itertuples(index=False), geometries, strict=True)):
            properties = dict(zip(names, map(_plain, row), strict=True))
            feature = {"type": "Feature", "geometry": geometry, "properties": properties}
            file.write(
                "," * bool(k) + "\n" + json.dumps(feature, ensure_ascii=False, allow_nan=False, default=str)
            )
        file.write("\n]}\n")


def _plain(cell: Any) -> Any:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return None if cell is pd.NA or (isinstance(cell, float) and not np.isfinite(cell)) else cell
