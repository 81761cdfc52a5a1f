"""Reading the subjects that a prediction is for."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from jaxsurv.data.predictors import PredictorCoding
from jaxsurv.data.table import Table, read_table
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.spec.expression import Role, clean_name

Roles = Mapping[str, Role]


@dataclass(frozen=True)
class Columns:
    """What a model reads of a new table."""

    roles: Roles
    optional: Collection[str] = ()  # the model averages over those that are left out

    @classmethod
    def of(cls, coding: PredictorCoding) -> "Columns":
        # An effect that varies in space has no one variance to be averaged over.
        needed = {name for field in coding.formula.fields if field.by for name in field.coordinates}
        return cls(coding.roles, sorted(coding.optional - needed))

    def read(
        self, new: object, what: str = "new", also: Roles | None = None, spare: Collection[str] = ()
    ) -> Table:
        """The model's columns and those in `also`. `spare` ones will be replaced, so they are not read."""
        roles = {name: role for name, role in self.roles.items() if name not in spare}
        optional = [name for name in self.optional if name in roles and name not in (also or ())]
        if new is None and (needed := [name for name in roles if name not in optional]):
            raise InputError(f"`{what}` must be a table of subjects, with {quoted(needed)}.")
        new = as_table({} if new is None else new, what)
        if not (roles or also):
            return Table(pd.DataFrame(index=range(max(len(new), 1) if isinstance(new, pd.DataFrame) else 1)))
        # A misspelt place or group would otherwise be averaged over without a word. A file's columns are
        # found only by asking for them, so there the usual changes of case are tried.
        roles = {**(also or {}), **roles}
        cases = {c for name in optional for c in (name.lower(), name.upper(), name.capitalize())}
        cases = cases - {*roles, *self.roles} if isinstance(new, str | os.PathLike) else set()
        table = _read(new, roles | dict.fromkeys(cases, "key"), [*optional, *cases], what)
        found = [name for name in table.frame if name in cases]
        table = replace(table, frame=table.frame.drop(columns=found))
        others = {name.casefold(): name for name in (*_names(new), *found) if name not in self.roles}
        for name in (name for name in optional if name not in table.frame):
            for near in get_close_matches(name.casefold(), others, 1, 0.85):
                raise InputError(f"`{what}` has `{others[near]}`, and the model needs `{name}`. Rename it.")
        return table

    def read_pairs(self, new: object, reference: object) -> tuple[Table, Table, np.ndarray]:
        """The distinct pairs of a subject and itself with the reference's values, and each subject's pair."""
        table, changes = self.read(new), self.read_some(reference, "reference")
        if len(changes) not in (1, len(table)):
            raise InputError(
                f"`reference` has {len(changes):,} rows. Give one, or one for each row of `new`."
            )
        if absent := [name for name in changes if name not in table.frame]:
            raise InputError(f"`reference` gives {quoted(absent)}, so `new` must too.")
        pairs = distinct(table)[1] * len(changes) + distinct(Table(changes))[1]
        _, first, which = np.unique(pairs, return_index=True, return_inverse=True)
        above, below = (replace(t, frame=t.frame.iloc[first]) for t in (table, with_values(table, changes)))
        return above, below, which

    def read_some(self, settings: object, what: str) -> pd.DataFrame:
        """A table that holds some of the model's columns. Any other in a dict is a mistake."""
        data = as_table(settings, what)
        for name in _names(data) if isinstance(settings, Mapping) else ():
            if name not in self.roles:
                raise InputError(
                    f"`{what}` names {quoted([name])}, which is not in the model.{nearest(name, self.roles)}"
                )
        frame = _read(data, self.roles, self.roles, what).frame
        if frame.columns.empty:
            raise InputError(
                f"`{what}` has none of the model's columns: {quoted(self.roles) or 'it has none'}."
            )
        return frame[sorted(frame, key=[*_names(data), *frame].index)].reset_index(drop=True)


def as_table(new: object, what: str) -> object:
    """A dict's scalars stand for every row, and a frame's row for one subject."""
    if isinstance(new, pd.Series) and all(isinstance(name, str) for name in new.index):
        new = new.to_dict()
    if isinstance(new, Mapping):
        columns = {clean_name(name): values for name, values in new.items()}
        try:
            return pd.DataFrame(columns, None if any(map(np.ndim, columns.values())) else [0])
        except ValueError as error:
            raise InputError(f"`{what}` must be columns of equal length: {error}.") from None
    if isinstance(new, list | tuple) and new and all(isinstance(row, Mapping) for row in new):
        return pd.DataFrame(new)
    if isinstance(new, pd.Series) or not (
        isinstance(new, str | os.PathLike | pd.DataFrame) or hasattr(new, "__arrow_c_stream__")
    ):
        hint = " Give times as `times=`." if what == "new" else ""
        raise InputError(f"`{what}` is a table of subjects or places: a frame, a dict or a file.{hint}")
    return new


def _names(data: object) -> list[str]:
    return [clean_name(name) for name in getattr(data, "columns", ())]


def _read(data: object, roles: Roles, optional: Collection[str], what: str) -> Table:
    table = read_table(data, roles, optional=optional).complete(drop=False, remedy="Fill them in.")
    if not len(table):
        raise InputError(f"`{what}` has no rows.")
    return table


def distinct(table: Table, names: Iterable[str] | None = None) -> tuple[Table, np.ndarray]:
    """The rows that differ in `names`, in order of first appearance, and which of them each row is."""
    names = list(table.frame if names is None else names)
    if names:
        which = table.frame.reset_index(drop=True).groupby(names, sort=False).ngroup().to_numpy()
    else:
        which = np.zeros(len(table), int)
    return replace(table, frame=table.frame[names].iloc[np.unique(which, return_index=True)[1]]), which


def with_values(table: Table, values: pd.DataFrame) -> Table:
    """`table` with the columns of `values`, which has one row or as many."""
    rows = np.arange(len(table)) if len(values) > 1 else np.zeros(len(table), int)
    frame = table.frame.copy(deep=False)
    for name in values:
        frame[name] = values[name].array.take(rows)
    return replace(table, frame=frame)
