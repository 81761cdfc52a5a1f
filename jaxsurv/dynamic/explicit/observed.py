"""A study's rows, and their likelihood given every frailty."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.data.grid import interval_of
from jaxsurv.data.study import Study
from jaxsurv.dynamic.definition import Definition
from jaxsurv.likelihood import log_likelihood
from jaxsurv.numerics.outcome import Ending, log_outcome


class Copies(NamedTuple):
    """With `frailty()`, a subject of weight 2 is two, since each has its own Z."""

    row: np.ndarray  # (row,): the study's row that each one copies
    subject: np.ndarray  # (row,): the study's subject
    copy: np.ndarray  # (row,): from 0, with a subject's copies together
    weight: np.ndarray  # (row,): what is left of it

    @classmethod
    def of(cls, study: Study, expanded: bool) -> "Copies":
        rows = np.arange(len(study.time))
        subject = rows if study.subject is None else study.subject
        weight = np.ones(len(rows)) if study.weight is None else study.weight
        if not expanded:
            return cls(rows, subject, subject, weight)
        counts = np.zeros(subject.max() + 1, int)
        counts[subject] = repeats = weight.astype(int)
        row = np.repeat(rows, repeats)
        which = np.arange(len(row)) - (np.cumsum(repeats) - repeats)[row]
        return cls(row, subject[row], (np.cumsum(counts) - counts)[subject[row]] + which, np.ones(len(row)))

    def ranks(self, study: Study) -> np.ndarray:
        """Each copy's place in an order that depends on neither the rows' order nor how they are split."""
        by_exit = np.lexsort([-study.time[self.row], self.copy])
        last = self.row[by_exit[np.unique(self.copy[by_exit], return_index=True)[1]]]
        labels = [each.codes for each in (study.stratum, *study.groups.values()) if each is not None]
        columns = [study.time, study.event, study.left, study.x, study.coordinates, study.offset]
        columns += [study.background, *study.by.values(), *labels]
        if study.subject_labels is None:
            columns.append(study.start)
        else:
            columns.append(np.argsort(np.argsort(study.subject_labels))[study.subject])
        keys = np.column_stack([column[last] for column in columns if column is not None])
        return np.argsort(np.lexsort(keys.T[::-1]))


class Closing(NamedTuple):
    """The rows whose event lies in a window, or may be the background's."""

    rows: Any
    exposure: Any  # (row, interval): within the window, or for an exact event, 1 in its interval
    ending: Ending


class Observed(eqx.Module):
    x: Any  # (row, path): each stratum's indicator, then the centred `tv()` columns
    x_constant: Any  # (row, column), centred
    exposure: Any  # (row, interval): at risk for certain
    interval: Any  # (row,): of the exit
    event: Any  # (row,): 1 for an event that is not `closing`
    offset: Any  # (row,)
    closing: Closing | None
    copies: Copies
    subjects: int = eqx.field(static=True)

    @classmethod
    def of(cls, definition: Definition, copies: Copies) -> "Observed":
        study, cuts, varying, row = definition.study, definition.cuts, definition.varying, copies.row

        def taken(column: np.ndarray | None, default: Any = 0.0) -> np.ndarray:
            return np.broadcast_to(default, row.shape) if column is None else column[row]

        def within(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
            return (np.minimum(stop[:, None], cuts[1:]) - np.maximum(start[:, None], cuts[:-1])).clip(0)

        time, event, centred = study.time[row], study.event[row], study.x[row] - definition.scaling.mean
        left, background, interval = taken(study.left, time), taken(study.background), interval_of(time, cuts)
        stratum = taken(study.stratum.codes if study.stratum else None, 0)
        closes, closing = event & ((left < time) | (background > 0)), None
        if len(rows := np.flatnonzero(closes)):
            width = (time - left)[rows]
            at_exit = interval[rows, None] == np.arange(definition.intervals)
            closing = Closing(
                rows,
                np.where(width[:, None] > 0, within(left[rows], time[rows]), at_exit),
                Ending(closes[rows], width > 0, background[rows] * np.where(width > 0, width, 1)),
            )
        return cls(
            x=np.hstack([np.eye(len(definition.baseline_names))[stratum], centred[:, varying]]),
            x_constant=centred[:, ~varying],
            exposure=within(taken(study.start), left),
            interval=interval,
            event=(event & ~closes).astype(float),
            offset=taken(study.offset).copy(),
            closing=closing,
            copies=copies,
            subjects=int(copies.subject.max()) + 1,
        )

    @property
    def cells(self) -> int:
        """How many hazards the likelihood evaluates."""
        return self.exposure.size + (self.closing.exposure.size if self.closing else 0)

    def log_likelihood(self, paths: Array, shift: Array) -> Array:
        """By subject. `shift` (row,) is the part of the log hazard that is the same at all times."""
        by_row = log_likelihood(paths, shift, self.x, self.exposure, self.interval, self.event)
        if self.closing:
            rows, exposure, ending = self.closing
            gap = -log_likelihood(paths, shift[rows], self.x[rows], exposure, self.interval[rows], 0.0)
            none = jnp.zeros(())  # events or hazard before the ending, which `by_row` has
            by_row = by_row.at[rows].add(log_outcome(none, jnp.log(none), None, ending, jnp.log(gap)))
        return jnp.zeros(self.subjects).at[self.copies.subject].add(self.copies.weight * by_row)
