"""The data in the engine's own units, with rows that the likelihood cannot tell apart merged."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.data.grid import interval_of
from jaxsurv.dynamic.definition import Definition

_ROWS_AT_ONCE = 1 << 16
_SAMPLE = 20_000


@dataclass(frozen=True, eq=False)
class Cohort:
    """Columns are centred and of unit variance. The varying ones come first; the rest are uncorrelated."""

    source: np.ndarray  # (row,): a row of the study that this row stands for
    interval: np.ndarray  # (row,): of the exit
    fraction: np.ndarray  # (row,): the share of that interval spent at risk
    events: np.ndarray  # (row,): for each subject that the row stands for
    weight: np.ndarray  # (row,)
    x: np.ndarray  # (column, row)
    to_data: np.ndarray  # (design column, column): from effects of these columns to those of the design's
    intervals: int

    @classmethod
    def of(cls, definition: Definition, mergeable: bool, dtype: Any) -> "Cohort":
        """`mergeable` says that nothing is integrated out by subject, so that exposures can be added."""
        study, cuts = definition.study, definition.cuts
        source = np.flatnonzero(study.time > 0)
        time, events, weight = study.time[source], study.event[source].astype(dtype), np.ones(len(source))
        interval = interval_of(time, cuts)
        fraction = ((time - cuts[interval]) / np.diff(cuts)[interval]).clip(0, 1)

        keys = [interval, *([] if mergeable else [fraction, events])]
        keys += [definition.sites.of_row[source]] if definition.formula.field else []
        if (group := _groups(study.x, source, keys)) is not None:
            weight, first = np.bincount(group).astype(float), np.unique(group, return_index=True)[1]
            fraction, events = (np.bincount(group, values) / weight for values in (fraction, events))
            source, interval = source[first], interval[first]

        to_data = _whitening(definition)
        x = np.empty((len(to_data), len(source)), dtype)
        for start in range(0, len(source), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            x[:, rows] = ((study.x[source[rows]] - definition.scaling.mean) @ to_data).T
        return cls(source, interval, fraction, events, weight, x, to_data, definition.intervals)

    def __len__(self) -> int:
        return len(self.source)


def equal_rows(columns: list[np.ndarray]) -> np.ndarray:
    """A label from 0 for each set of rows that agree in every column."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return table.groupby(list(table), sort=False).ngroup().to_numpy()


def _groups(x: np.ndarray, source: np.ndarray, keys: list[np.ndarray]) -> np.ndarray | None:
    """`equal_rows` of the design and the keys, or None if a sample shows that there are next to none."""

    def label(rows: slice) -> np.ndarray:
        return equal_rows([*(key[rows] for key in keys), *x[source[rows]].T])

    sample = label(slice(None, None, -(-len(source) // _SAMPLE)))
    return label(slice(None)) if sample.max() + 1 < 0.995 * len(sample) else None


def _whitening(definition: Definition) -> np.ndarray:
    varying, scaling = definition.varying, definition.scaling
    matrix, count = np.zeros((len(varying), len(varying))), varying.sum()
    matrix[varying, :count] = np.eye(count)
    lower = np.linalg.cholesky(scaling.correlation[np.ix_(~varying, ~varying)])
    matrix[~varying, count:] = np.linalg.inv(lower).T
    return matrix / scaling.sd[:, None]
