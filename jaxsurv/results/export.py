"""Writing a table of results for other programs."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from jaxsurv.data.cells import label
from jaxsurv.data.labels import join
from jaxsurv.data.study import Study
from jaxsurv.errors import InputError, quoted
from jaxsurv.files import write_table
from jaxsurv.results import geojson
from jaxsurv.results.tables import column_name


def export(study: Study, table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"`table` must be a table of results, not {type(table).__name__}.")
    if (suffix := Path(path).suffix.lower()) not in (".csv", ".geojson", ".json"):
        raise InputError(f"{quoted([path])} must end in .csv or .geojson.")
    if table.attrs.get("converged") is False:
        table = table.assign(converged=False)
    if suffix == ".csv":
        write_table(table, path)
    else:
        geojson.write(table, _geometries(study, table), path)


def _geometries(study: Study, table: pd.DataFrame) -> Iterable[geojson.Geometry]:
    formula, graph = study.coding.formula, study.graph
    names = [column_name(name) for name in formula.field.coordinates] if formula.field else []
    if formula.field and len(names) in (2, 3) and all(name in table for name in names):
        return geojson.points(table[names].to_numpy(float), formula.field.lonlat)
    for column in (column_name(term.column) for term in formula.groups if term.areal):
        if column in table and graph and graph.polygons:
            codes, regions = pd.factorize(table[column], use_na_sentinel=False)
            positions = join([label(region) for region in regions], graph.labels, f"`{column}`")
            shapes = [geojson.right_handed(graph.polygons[k]) if k >= 0 else None for k in positions]
            return (shapes[code] for code in codes)
    raise InputError(
        "GeoJSON needs a table with the field's coordinates, or with regions whose `graph` was given as "
        "polygons. Write a .csv, and join it to your map by label."
    )
