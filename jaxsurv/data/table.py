"""The needed columns of a frame or file, each as float64, int64, bool or a categorical of text."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from jaxsurv.data import delimited
from jaxsurv.data.cells import DATE_REMEDY, TextColumn, label, usual_decimal_mark
from jaxsurv.data.rows import Table
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.spec.expression import Role, clean_name

__all__ = ["Table", "read_content", "read_table"]

_OTHER_FORMATS = {b"PK\x03\x04": "an Excel or zip", b"\xd0\xcf\x11\xe0": "an Excel", b"\x1f\x8b": "a gzip"}
_NUMERIC_OBJECTS = ("boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float")
_TEMPORAL = ("date", "datetime", "datetime64", "period", "time", "timedelta", "timedelta64")

# The columns to read, and whether the data must have each.
Needed = Mapping[str, bool]


def read_table(
    data: object, roles: Mapping[str, Role], encoding: str | None = None, optional: Collection[str] = ()
) -> Table:
    """Copy the columns in `roles` from a frame, a dict of columns, or a CSV, TSV or Parquet file.

    Those that are `optional` are left out if the data lack them.
    """
    separator, needed = None, {name: name not in optional for name in roles}
    if isinstance(data, str | os.PathLike):
        table, separator = _read_file(Path(os.path.expanduser(data)), needed, encoding)
    else:
        table = Table(_select(data, needed))
    columns = {name: _typed(table.frame[name], name) for name in table.frame}
    table = replace(table, frame=pd.DataFrame(columns, table.frame.index, copy=False))
    texts = [
        TextColumn(table, name, roles[name], from_file=separator is not None)
        for name, column in columns.items()
        if not isinstance(column, np.ndarray)
    ]
    mark = usual_decimal_mark(texts, separator)
    columns |= {text.name: text.parse(mark) for text in texts}
    return replace(table, frame=pd.DataFrame(columns, table.frame.index, copy=False))


def read_content(path: Path, encoding: str | None) -> bytes | None:
    """A text file as UTF-8, or None for a Parquet file."""
    try:
        with path.open("rb") as file:
            signature = file.peek(4)[:4]
            if signature == b"PAR1":
                return None
            for start, kind in _OTHER_FORMATS.items():
                if signature.startswith(start):
                    raise InputError(
                        f"`{path}` is {kind} file. Save it as CSV or Parquet, or pass a DataFrame."
                    )
            return delimited.decode(file.read(), encoding)
    except FileNotFoundError:
        beside = [entry.name for entry in path.parent.glob("*")]
        raise InputError(f"There is no file `{path}`.{nearest(path.name, beside)}") from None
    except OSError as error:
        raise InputError(f"{quoted([path])} cannot be read: {error.strerror or error}.") from None


def _read_file(path: Path, needed: Needed, encoding: str | None) -> tuple[Table, str | None]:
    """The file's needed columns and, for a text file, its separator."""
    content = read_content(path, encoding)
    if content is None:
        try:
            return Table(_read_parquet(path, needed)), None
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{quoted([path])} cannot be read: {error}.") from None
    header = delimited.find_header(content, needed)
    return Table(
        delimited.read_cells(content, header, _locate(header.names, needed)), "line"
    ), header.separator


def _read_parquet(path: Path, needed: Needed) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        names = file.schema_arrow.names
        frame = _select(file.read([names[i] for i in _locate(names, needed).values()]), needed)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _select(data: object, needed: Needed) -> pd.DataFrame:
    if isinstance(data, Mapping):
        try:
            data = pd.DataFrame(dict(data))
        except ValueError as error:
            raise InputError(f"The data must be columns of equal length: {error}.") from None
    if isinstance(data, pd.DataFrame):
        positions = _locate(list(data.columns), needed)
        frame = data.iloc[:, list(positions.values())]
    elif hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.Series):
        arrow = pa.table(data)
        positions = _locate(arrow.column_names, needed)
        frame = arrow.select(list(positions.values())).to_pandas(ignore_metadata=True)
    else:
        raise InputError(
            "The data must be a pandas or polars DataFrame, or the path of a CSV, TSV or Parquet file, "
            f"not {type(data).__name__}."
        )
    return frame.set_axis(list(positions), axis="columns")


def _locate(header: Sequence[object], needed: Needed) -> dict[str, int]:
    names = [clean_name(name) for name in header]
    if absent := [name for name in needed if needed[name] and name not in names]:
        hint = nearest(absent[0], set(names).difference(needed))
        raise InputError(
            f"The data have no column {quoted(absent)}.{hint} "
            f"Their columns are {quoted(filter(None, names), 30)}."
        )
    if repeated := [name for name in needed if names.count(name) > 1]:
        raise InputError(
            f"The data have more than one column named {quoted(repeated)}. Rename or remove one."
        )
    return {name: names.index(name) for name in needed if name in names}


def _typed(column: pd.Series, name: str) -> np.ndarray | pd.api.extensions.ExtensionArray:
    """Numbers as a NumPy array of our own; text and categoricals as they are, still to be parsed."""
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.array(column).to_pandas()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    kind = types.infer_dtype(column)
    if kind in _TEMPORAL:
        raise InputError(f"`{name}` holds dates or durations, which have no unit. {DATE_REMEDY}")
    if kind in ("complex", "bytes"):
        raise InputError(f"`{name}` holds {kind} values. Convert it to real numbers or text.")
    if kind not in _NUMERIC_OBJECTS:
        return (column if kind == "string" else column.map(label, na_action="ignore")).astype("str").array
    if kind == "boolean" and not column.hasnans:
        return column.to_numpy(bool, copy=True)
    if (
        kind == "integer"
        and not column.hasnans
        and len(column)
        and -(2**63) <= column.min() <= column.max() < 2**63
    ):
        return column.to_numpy(np.int64, copy=True)
    return column.to_numpy(np.float64, copy=True, na_value=np.nan)
