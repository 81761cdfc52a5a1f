"""Follow-up cut at every entry and exit into rows (a, b], within which the risk set is constant."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxsurv.data.study import Study

_TIE_TOLERANCE = 1e-11  # relative: times that differ only by rounding are tied


def exposure(study: Study) -> np.ndarray:
    return study.time if study.start is None else study.time - study.start


@dataclass(frozen=True, eq=False)
class Timeline:
    """Row k has two sets: set 2k is at risk in it (R), and set 2k + 1 is R without those who fail at b (V).

    Subjects with any time at risk are numbered from the last to leave to the first.
    """

    cuts: np.ndarray
    source: np.ndarray  # each subject's row of the study
    first: np.ndarray  # the first set that holds each subject
    stop: np.ndarray  # one past the last

    @classmethod
    def of(cls, study: Study, knots: Sequence[float] = ()) -> "Timeline":
        source = np.flatnonzero(exposure(study) > 0)
        time = study.time[source]
        start = np.zeros(1) if study.start is None else study.start[source]
        times, index = np.unique(
            np.r_[time, start, 0, [knot for knot in knots if knot < time.max()]], return_inverse=True
        )
        distinct = np.r_[True, np.diff(times) > _TIE_TOLERANCE * times[1:]]
        cut = (np.cumsum(distinct) - 1)[index]
        stop = 2 * cut[: len(time)] - study.event[source]
        first = 2 * np.minimum(cut[len(time) : len(time) + len(start)], cut[: len(time)] - 1)
        order = np.argsort(-stop, kind="stable")
        return cls(times[distinct], source[order], first[order], stop[order])

    def __len__(self) -> int:
        return len(self.source)

    @property
    def rows(self) -> int:
        return len(self.cuts) - 1

    @cached_property
    def event(self) -> np.ndarray:
        return self.stop % 2 == 1

    @cached_property
    def deaths(self) -> np.ndarray:
        """The number of events in each row."""
        return np.bincount(self.stop[self.event] // 2, minlength=self.rows)

    @cached_property
    def event_rows(self) -> np.ndarray:
        return np.flatnonzero(self.deaths)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of subjects in each set."""
        entered, left = (np.bincount(ends, minlength=2 * self.rows + 1) for ends in (self.first, self.stop))
        return np.cumsum(entered - left)[:-1]

    def holds(self, sets: np.ndarray) -> np.ndarray:
        """Whether each of `sets` holds each subject."""
        return (self.first <= sets[:, None]) & (sets[:, None] < self.stop)

    def row_of(self, time: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.cuts[1:-1], time)

    def failing(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The subjects who fail in `rows`, row by row, and the place of each one's row in `rows`."""
        counts = self.deaths[rows]
        place = np.repeat(np.arange(len(rows)), counts)
        offsets = np.searchsorted(-self.stop, -(2 * rows + 1)) - (np.cumsum(counts) - counts)
        return np.arange(len(place)) + offsets[place], place
