"""A graph from whatever describes one. Regions are always known by label, never by position."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxsurv.data import graph_files, graph_tables
from jaxsurv.data.graph import Graph
from jaxsurv.data.labels import join, region_label
from jaxsurv.data.polygons import from_features
from jaxsurv.data.table import read_content, read_table
from jaxsurv.errors import InputError, quoted
from jaxsurv.spec.expression import clean_name

_FORMS = "an edge list, a labelled matrix, a dict of neighbours, polygons, or the path of a graph file"


def read_graph(
    source: object, *, label: str | None = None, regions: object = None, encoding: str | None = None
) -> Graph:
    """Read the neighbours of regions, for a model's `graph=`.

    Args:
        source: an edge list (a frame, or pairs), a matrix (a frame labelled both ways), a dict of neighbours,
            polygons (GeoJSON or a GeoDataFrame), or the path of one of these or a GAL, INLA or BayesX file.
        label: the property of the polygons, or the column of `regions`, that names each region.
        regions: all the regions, as labels or as a table. Those that `source` lacks are islands.
        encoding: a text file's encoding.
    """
    graph = graph_from(source, encoding, label)
    if regions is None:
        return graph
    names = _region_names(regions, label, encoding)
    islands = [names[k] for k in np.flatnonzero(join(names, graph.labels, "`regions`") < 0)]
    if unlisted := [graph.labels[k] for k in np.flatnonzero(join(graph.labels, names, "the graph") < 0)]:
        raise InputError(f"`regions` must list every region, and it lacks {quoted(unlisted)}.")
    if islands and graph.polygons:
        raise InputError(f"`regions` has {quoted(islands)}, which no polygon has.")
    return Graph.of([*graph.labels, *islands], graph.edges, graph.polygons)


def graph_from(
    source: Any, encoding: str | None, label: str | None = None, column: str | None = None
) -> Graph:
    """`column` holds the regions in the data. Polygons are labelled by its namesake, if `label` is None."""
    if isinstance(source, Graph):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        try:
            return graph_from(_read_file(path, encoding), encoding, label, column)
        except InputError as error:
            raise InputError(f"The graph `{path.name}`: {error}") from None
    source = getattr(source, "__geo_interface__", source)
    if isinstance(source, Mapping) and isinstance(source.get("type"), str):
        return from_features(source, label, column)
    if isinstance(source, pd.DataFrame):
        return graph_tables.from_frame(source)
    if isinstance(source, Mapping):
        return _from_mapping(source)
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        return graph_tables.from_frame(pa.table(source).to_pandas(integer_object_nulls=True))
    return _from_pairs(source)


def _read_file(path: Path, encoding: str | None) -> object:
    if path.suffix.lower() in (".shp", ".gpkg"):
        raise InputError("Pass `geopandas.read_file(...)`, or save the polygons as GeoJSON.")
    content = read_content(path, encoding)
    if content is None:
        try:
            frame = pd.read_parquet(path)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"The file cannot be read: {error}.") from None
        if "geometry" in frame:
            raise InputError("For GeoParquet, pass `geopandas.read_parquet(...)`.")
        return frame
    text = content.decode()
    if not text.strip():
        raise InputError("The file is empty.")
    if text.lstrip()[0] in "{[" or path.suffix.lower() in (".json", ".geojson"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"The file is not valid JSON: {error}.") from None
    if graph_files.is_neighbour_file(text, path.suffix):
        return graph_files.from_text(text)
    return graph_tables.from_text(text)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _from_mapping(neighbours: Mapping[Any, Any]) -> Graph:
    for region, others in neighbours.items():
        if not _is_list(others):
            raise InputError(f"The neighbours of {quoted([region])} must be a list, not {others!r:.80}.")
    if graph_tables.end_columns(list(neighbours)) and len({len(ends) for ends in neighbours.values()}) == 1:
        return graph_tables.from_frame(pd.DataFrame(dict(neighbours)))
    pairs = [(region, other) for region, others in neighbours.items() for other in (None, *others)]
    return _from_pairs(pairs)


def _from_pairs(source: Any) -> Graph:
    shape: tuple[int, ...] = getattr(source, "shape", ())
    if len(shape) == 2 and shape[0] == shape[1] > 2:
        raise graph_tables.unlabelled_matrix()
    if not _is_list(source):
        raise InputError(f"`graph` must be {_FORMS}, not {type(source).__name__}.")
    pairs = [list(pair) if _is_list(pair) else pair for pair in source]
    for pair in pairs:
        if not isinstance(pair, list) or len(pair) not in (1, 2) or any(map(_is_list, pair)):
            raise InputError(f"`graph` must be {_FORMS}. An edge is a pair of labels, not {pair!r:.80}.")
    return graph_tables.from_ends(
        pd.DataFrame([[*pair, None][:2] for pair in pairs], columns=[0, 1], dtype=object)
    )


def _region_names(regions: Any, column: str | None, encoding: str | None) -> list[str]:
    if isinstance(regions, str | os.PathLike | Mapping) or len(getattr(regions, "shape", ())) == 2:
        if not isinstance(column, str):
            raise InputError("With a table of `regions`, `label` must name its column of labels.")
        name = clean_name(column)
        regions = read_table(regions, {name: "key"}, encoding).complete(False, "Fill them in.").values(name)
    if not _is_list(regions):
        raise InputError(f"`regions` must be a list of labels or a table, not {type(regions).__name__}.")
    return list(dict.fromkeys(map(region_label, regions)))
