"""Reading what `standardize` is asked: who is averaged, in which subgroups, and under which settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.data.cells import label
from jaxsurv.data.study import Study
from jaxsurv.data.table import Table
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.prediction.new import Columns, distinct
from jaxsurv.prediction.standardize import Population

NO_CHANGE = pd.DataFrame(index=[0])


def moves(study: Study, columns: Columns, by: object) -> pd.DataFrame:
    """A row for each value that everyone is moved to."""
    if by is None:
        return NO_CHANGE
    names = [by] if isinstance(by, str) else by
    if (
        isinstance(by, str)
        and by not in columns.roles
        and not by.lower().endswith((".csv", ".tsv", ".txt", ".parquet"))
    ):
        raise InputError(
            f"`by` names `{by}`, which the model does not use.{nearest(by, columns.roles)} For subgroups of "
            "a `population`, use `within`."
        )
    if (
        isinstance(names, list | tuple)
        and names
        and all(isinstance(n, str) and n in columns.roles for n in names)
    ):
        return _sorted(Table(study.frame), list(names))[0]
    return columns.read_some(by, "by")


def estimates(settings: pd.DataFrame, quantity: str) -> pd.DataFrame:
    """The labels of `standardize.with_contrasts`."""
    rows = settings.to_dict("records")
    texts = [", ".join(f"{name} = {label(value)}" for name, value in row.items()) for row in rows]
    against = [f"{text} vs {texts[0]}" for text in texts[1:]]
    kinds = np.repeat([quantity, "difference", "ratio"], [len(texts), len(against), len(against)])
    return pd.DataFrame({"setting": texts + 2 * against, "estimate": kinds})


def read(
    study: Study,
    columns: Columns,
    population: object,
    weights: str | None,
    within: str | Sequence[str] | None,
    moves: pd.DataFrame,
    settings: pd.DataFrame,
) -> tuple[Population, pd.DataFrame]:
    """The population without the columns that will be set, and its subgroups' labels."""
    groups: list[Any] = (
        [] if within is None else list(within) if isinstance(within, list | tuple) else [within]
    )
    if not all(isinstance(name, str) for name in groups) or not isinstance(weights, str | None):
        raise InputError("`within` and `weights` take names of columns.")
    if twice := [name for name in moves if name in (*settings, *groups)]:
        raise InputError(f"{quoted(twice)} is in `by`, so it cannot be in `contrast` or `within` too.")
    changed = [*moves, *settings]
    if population is None:
        if weights is not None:
            raise InputError("`weights` names a column of `population`. The fitted subjects have their own.")
        table, counts = fitted_subjects(study)
        for name in (name for name in groups if name not in table.frame):
            raise InputError(
                f"The fit holds no column `{name}`.{nearest(name, table.frame)} Give a `population`."
            )
    else:
        also: dict[str, Any] = {name: columns.roles.get(name, "key") for name in groups} | (
            {weights: "number"} if weights else {}
        )
        table = columns.read(population, "population", also, changed)
        counts = np.asarray(table.values(weights), float) if weights else np.ones(len(table))
        table.refuse(counts < 0, f"`{weights}` is negative", "Correct it.")
        if not counts.any():
            raise InputError(f"`{weights}` is zero in every row.")
        table, counts = table.rows(counts > 0), counts[counts > 0]
    labels, subgroup = _sorted(table, groups)
    names = [name for name in columns.roles if name in table.frame and name not in changed]
    return Population.of(table, names, counts, subgroup), labels


def fitted_subjects(study: Study) -> tuple[Table, np.ndarray]:
    """Each subject's first row, and its weight."""
    rows = np.arange(len(study.time))
    if study.subject is not None:
        order = np.argsort(study.time, kind="stable")
        rows = order[np.unique(study.subject[order], return_index=True)[1]]
    return Table(study.frame.iloc[rows]), np.ones(len(rows)) if study.weight is None else study.weight[rows]


def _sorted(table: Table, names: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct values of some columns in order, and which of them each row has."""
    found, which = distinct(table, names)
    labels = found.frame.reset_index(drop=True).sort_values(names)
    return labels.reset_index(drop=True), np.argsort(labels.index.to_numpy())[which]
