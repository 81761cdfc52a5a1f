"""The data in the engine's own units, with rows that the likelihood cannot tell apart merged."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxsurv.data.study import Study
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.follow_up import BinnedFollowUp

_ROWS_AT_ONCE = 1 << 16
_SAMPLE = 20_000


@dataclass(frozen=True, eq=False)
class Cohort:
    """Columns are centred and of unit variance. The varying ones come first; the rest are uncorrelated."""

    source: np.ndarray  # (row,): a row of the study that this row stands for
    follow_up: BinnedFollowUp  # for each subject that the row stands for
    weight: np.ndarray  # (row,)
    lead: np.ndarray | None  # (row,): the last row of its subject, where several share an individual frailty
    stratum: np.ndarray | None  # (row,)
    offset: np.ndarray | None  # (row,)
    x: np.ndarray  # (column, row)
    to_data: np.ndarray  # (design column, column): from effects of these columns to those of the design's

    @classmethod
    def of(cls, definition: Definition, mergeable: bool, dtype: Any) -> "Cohort":
        """`mergeable` says that nothing is integrated out by subject, so that exposures can be added."""
        study = definition.study
        source = np.flatnonzero(study.time > (0 if study.start is None else study.start))
        follow_up = BinnedFollowUp.of(study, definition.cuts, source)
        weight = np.ones(len(source)) if study.weight is None else study.weight[source].astype(float)
        lead = None if mergeable else _leads(study, source)

        if lead is None and (group := _groups(definition, source, follow_up, mergeable)) is not None:
            total, first = np.bincount(group, weight), np.unique(group, return_index=True)[1]
            stay, events = follow_up.survived, follow_up.events
            head, tail, events = (
                np.bincount(group, a * weight) / total for a in (stay.head, stay.tail, events)
            )
            source, weight, follow_up = source[first], total, jax.tree.map(lambda a: a[first], follow_up)
            follow_up = follow_up._replace(
                survived=follow_up.survived._replace(head=head, tail=tail), events=events
            )

        to_data = _whitening(definition)
        x = np.empty((len(to_data), len(source)), dtype)
        for start in range(0, len(source), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            x[:, rows] = ((study.x[source[rows]] - definition.scaling.mean) @ to_data).T
        stratum = None if study.stratum is None else study.stratum.codes[source]
        offset = None if study.offset is None else study.offset[source]
        return cls(source, follow_up, weight, lead, stratum, offset, x, to_data)

    def __len__(self) -> int:
        return len(self.source)

    @property
    def strata(self) -> np.ndarray:
        """`stratum`, or zeros."""
        return np.zeros(len(self), np.int8) if self.stratum is None else self.stratum

    @property
    def mean_offset(self) -> float:
        """It is moved into the baseline, so that neither overflows float32 alone."""
        return 0.0 if self.offset is None else float(self.offset.mean())

    def by_subject(self, values: np.ndarray) -> np.ndarray:
        """Each subject's total at its lead, and zero at its other rows."""
        return values if self.lead is None else np.bincount(self.lead, values, len(self))


def equal_rows(columns: list[np.ndarray]) -> np.ndarray:
    """A label from 0 for each set of rows that agree in every column."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return table.groupby(list(table), sort=False).ngroup().to_numpy()


def _leads(study: Study, source: np.ndarray) -> np.ndarray | None:
    if study.subject is None or np.bincount(subject := study.subject[source]).max() == 1:
        return None
    order = np.lexsort((study.time[source], subject))
    return order[np.searchsorted(subject[order], subject, side="right") - 1]


def _groups(
    definition: Definition, source: np.ndarray, follow_up: BinnedFollowUp, mergeable: bool
) -> np.ndarray | None:
    """A label for the rows that can be merged, or None if a sample shows that there are next to none."""
    study, stay = definition.study, follow_up.survived
    keys = [stay.first, stay.last, *jax.tree.leaves((follow_up.window, follow_up.ending))]
    keys += [] if mergeable else [stay.head, stay.tail, follow_up.events]
    columns = [*study.x.T, *study.by.values(), *(labels.codes for labels in study.groups.values())]
    columns += [] if study.offset is None else [study.offset]
    columns += [] if study.stratum is None else [study.stratum.codes]
    columns += [definition.sites.of_row] if definition.formula.field else []

    def label(rows: slice) -> np.ndarray:
        return equal_rows([*(key[rows] for key in keys), *(column[source[rows]] for column in columns)])

    sample = label(slice(None, None, -(-len(source) // _SAMPLE)))
    return label(slice(None)) if sample.max() + 1 < 0.995 * len(sample) else None


def _whitening(definition: Definition) -> np.ndarray:
    varying, scaling = definition.varying, definition.scaling
    matrix, count = np.zeros((len(varying), len(varying))), varying.sum()
    matrix[varying, :count] = np.eye(count)
    lower = np.linalg.cholesky(scaling.correlation[np.ix_(~varying, ~varying)])
    matrix[~varying, count:] = np.linalg.inv(lower).T
    return matrix / scaling.sd[:, None]
