"""A fit as a DataTree, and as the netCDF file that holds that tree and the data."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsurv.draws import Described, Draws, LatentDraws, Sampling
from jaxsurv.errors import InputError
from jaxsurv.files import atomic

if TYPE_CHECKING:
    import xarray as xr

# By family name, what rebuilds a model from its `to_dict()` and its data.
Families = Mapping[str, Callable[[Any, pd.DataFrame], Described]]

FORMAT = 2  # 1 lacks the graph, the subjects' columns and grouped ties, and reads as having none
_DIMENSIONS = ("chain", "draw", "interval", "start", "end")


def _variable_names(names: list[str]) -> dict[str, str]:
    """A DataTree reads "/" as a path, and a variable cannot share a coordinate's name."""
    chosen: dict[str, str] = {}
    for name in names:
        variable = name.replace("/", "\N{DIVISION SLASH}")
        while variable in (*_DIMENSIONS, ".", "..") or variable in chosen.values():
            variable += "_"
        chosen[name] = variable
    return chosen


def to_datatree(definition: Described, draws: Draws, verdict: str) -> "xr.DataTree":
    import xarray as xr

    chain, draw = map(np.arange, draws.shape)
    both, cuts = {"chain": chain, "draw": draw}, definition.cuts
    status = {"converged": int(not draws.sampling.problems), "verdict": verdict}
    variables = _variable_names(list(draws.parameters))
    posterior = {variables[name]: (_DIMENSIONS[: a.ndim], a) for name, a in draws.parameters.items()}
    intervals = {
        "interval": np.arange(1, len(cuts)),
        "start": ("interval", cuts[:-1]),
        "end": ("interval", cuts[1:]),
    }
    study = definition.study
    observed = {"time": study.time, "event": study.event, "start": study.start}
    observed |= {"left": study.left, "weight": study.weight, "subject_index": study.subject}
    groups = {
        "/": xr.Dataset(attrs=status | {"inference_library": "jaxsurv"}),
        "posterior": xr.Dataset(posterior, both | intervals, status),
        "sample_stats": xr.Dataset(
            {name: (("chain", "draw"), a) for name, a in draws.statistics.items()}, both
        ),
        "observed_data": xr.Dataset({name: ("subject", a) for name, a in observed.items() if a is not None}),
    }
    for name, group in _variable_names(list(draws.latents)).items():
        latent = draws.latents[name]
        values = {
            "value": (("chain", "draw", "unit"), latent.values),
            "place": (("unit", "axis"), latent.places),
        }
        groups[f"latent/{group}"] = xr.Dataset(
            values, {"chain": chain, "draw": draw[:: latent.stride]}, status
        )
    return xr.DataTree.from_dict(groups)


def write(definition: Described, draws: Draws, verdict: str, path: str | os.PathLike[str]) -> None:
    import xarray as xr

    tree, frame = to_datatree(definition, draws, verdict), definition.study.frame
    del tree["observed_data"]  # follows from the data
    columns, levels = {}, []
    for k, (_, column) in enumerate(frame.items()):
        is_factor = isinstance(column.dtype, pd.CategoricalDtype)
        columns[f"column_{k}"] = ("row", (column.cat.codes if is_factor else column).to_numpy())
        levels.append(column.cat.categories.tolist() if is_factor else None)
    tree["data"] = xr.Dataset(columns)
    tree["diagnostics"] = xr.Dataset({"value": (("diagnostic", "parameter"), draws.diagnostics)})
    header = {
        "family": definition.family,
        "model": definition.to_dict(),
        "columns": list(zip(frame.columns, levels, strict=True)),
        "parameters": list(draws.parameters),
        "latents": {
            name: {"stride": term.stride, "method": term.method} for name, term in draws.latents.items()
        },
        "sampling": asdict(draws.sampling),
    }
    tree.attrs |= {"jaxsurv_format": FORMAT, "jaxsurv": json.dumps(header)}
    # HDF5 can take the process down when the disk fills, so the file is built in memory.
    checked = {node.path: {name: {"fletcher32": True} for name in node.data_vars} for node in tree.subtree}
    content = tree.to_netcdf(engine="h5netcdf", encoding=checked)
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def read(path: str | os.PathLike[str], families: Families) -> tuple[Described, Draws]:
    import xarray as xr

    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with xr.open_datatree(file.resolve(), engine="h5netcdf", phony_dims="access") as tree:
            if (version := tree.attrs["jaxsurv_format"]) > FORMAT:
                raise InputError(f"{path} has format {version}, from a later jaxsurv. Upgrade to open it.")
            return _from_tree(tree.load(), json.loads(tree.attrs["jaxsurv"]), families)
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a saved fit, or it is damaged ({error!r:.200}).") from error


def _from_tree(tree: "xr.DataTree", header: dict[str, Any], families: Families) -> tuple[Described, Draws]:
    def array(path: str) -> np.ndarray:
        return np.asarray(tree[path].values)

    columns = {}
    for k, (name, levels) in enumerate(header["columns"]):
        values = array(f"data/column_{k}")
        columns[name] = values if levels is None else pd.Categorical.from_codes(values, levels)
    latents = {}
    for name, group in _variable_names(list(header["latents"])).items():
        values, places = (array(f"latent/{group}/{key}") for key in ("value", "place"))
        latents[name] = LatentDraws(values, places=places, **header["latents"][name])
    draws = Draws(
        {
            name: tree["posterior"].data_vars[key].values
            for name, key in _variable_names(header["parameters"]).items()
        },
        array("diagnostics/value"),
        latents,
        {str(name): values.values for name, values in tree["sample_stats"].data_vars.items()},
        Sampling(**header["sampling"] | {"problems": tuple(header["sampling"]["problems"])}),
    )
    return families[header["family"]](header["model"], pd.DataFrame(columns)), draws
