"""A study's rows gathered by subject, with every optional part of the outcome filled in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jaxsurv.data.study import Study
from jaxsurv.errors import InputError


@dataclass(frozen=True, eq=False)
class Roster:
    """Without `id=`, each row is a subject. Arrays have an entry for each row unless they say otherwise."""

    study: Study

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def subject(self) -> np.ndarray:
        return np.arange(len(self.study.time)) if self.study.subject is None else self.study.subject

    @cached_property
    def start(self) -> np.ndarray:
        return np.zeros(len(self.subject)) if self.study.start is None else self.study.start

    @property
    def left(self) -> np.ndarray:
        return self.study.time if self.study.left is None else self.study.left

    @cached_property
    def counts(self) -> np.ndarray:
        """(subject,): its rows."""
        return np.bincount(self.subject)

    @cached_property
    def _order(self) -> np.ndarray:
        return self.subject if self.study.subject is None else np.lexsort((self.study.time, self.subject))

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def last_row(self) -> np.ndarray:
        """(subject,)."""
        return self._order[self._firsts + self.counts - 1]

    @cached_property
    def weight(self) -> np.ndarray:
        """(subject,)."""
        return np.ones(len(self)) if self.study.weight is None else self.study.weight[self.last_row]

    def rows_of(self, subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their rows, subject by subject in order of time, and each row's place in `subjects`."""
        counts = self.counts[subjects]
        owner = np.repeat(np.arange(len(subjects)), counts)
        shifts = self._firsts[subjects] - (np.cumsum(counts) - counts)
        return self._order[np.arange(len(owner)) + shifts[owner]], owner

    def total(self, values: np.ndarray) -> np.ndarray:
        """(subject,): the sum over its rows."""
        return np.bincount(self.subject, values, len(self))

    def index(self, subjects: np.ndarray | None = None) -> pd.Index:
        """What a table calls them: their ids, or else their row numbers."""
        labels = (
            pd.RangeIndex(len(self)) if self.study.subject is None else pd.Index(self.study.subject_labels)
        )
        return (labels if subjects is None else labels[subjects]).rename("subject")

    def find(self, subjects: object) -> np.ndarray:
        """The subjects that a user names as `index` does; all of them for None."""
        if subjects is None:
            return np.arange(len(self))
        given = np.atleast_1d(np.asarray(subjects))
        listed = given.ndim == 1 and len(given) > 0
        if self.study.subject is None:
            if listed and given.dtype.kind in "iu" and given.min() >= 0 and given.max() < len(self):
                return given.astype(np.int64)
            raise InputError(
                f"`subjects` must be a list of row numbers of the fit's data, from 0 to {len(self) - 1:,}."
            )
        found = self.index().astype(str).get_indexer(given.ravel().astype(str))
        if listed and found.min() >= 0:
            return found
        unknown = f", and `{given.ravel()[found < 0][0]!s:.80}` is none" if (found < 0).any() else ""
        raise InputError(f"`subjects` must be a list of the fit's ids, such as `{self.index()[0]}`{unknown}.")


def in_blocks(sizes: np.ndarray, room: int) -> list[slice]:
    """Consecutive items in runs whose sizes add up to at most `room`, which holds the largest."""
    ends, blocks, start = np.r_[0, np.cumsum(sizes)], [], 0
    while start < len(sizes):
        blocks.append(slice(start, start := int(np.searchsorted(ends, ends[start] + room, "right")) - 1))
    return blocks
