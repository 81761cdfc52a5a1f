"""Each row's follow-up and how it ended, measured in the model's intervals."""

from typing import NamedTuple

import numpy as np

from jaxsurv.data.grid import interval_of
from jaxsurv.data.study import Study
from jaxsurv.likelihood.exposure import Stay
from jaxsurv.numerics.outcome import Ending


class BinnedFollowUp(NamedTuple):
    survived: Stay
    events: np.ndarray  # exact ones with no background, which fall in the last interval survived
    # For any other event, its window. That of an exact one is its whole interval, whose cumulative hazard is
    # the hazard in the units of `ending.background`.
    window: Stay | None = None
    ending: Ending | None = None

    @classmethod
    def of(cls, study: Study, cuts: np.ndarray, rows: np.ndarray) -> "BinnedFollowUp":
        time, event = study.time[rows], study.event[rows]
        left = time if study.left is None else study.left[rows]
        survived = stay(np.zeros(len(rows)) if study.start is None else study.start[rows], left, cuts)
        windowed = left < time
        if study.background is None and not windowed.any():
            return cls(survived, event.astype(float))
        closes, window, background = windowed, stay(left, time, cuts), None
        if study.background is not None:
            closes, window = event, window._replace(head=np.where(windowed, window.head, event))
            background = study.background[rows] * np.where(windowed, time - left, np.diff(cuts)[window.last])
        ending = Ending(closes, windowed if windowed.any() else None, background)
        return cls(survived, (event & ~closes).astype(float), window, ending)

    @property
    def last(self) -> np.ndarray:
        """The last interval that the row reaches."""
        return (self.window or self.survived).last

    @property
    def all_events(self) -> np.ndarray:
        return self.events if self.ending is None else self.events + self.ending.closes


def stay(start: np.ndarray, stop: np.ndarray, cuts: np.ndarray) -> Stay:
    last, widths = interval_of(stop, cuts).astype(np.int16), np.diff(cuts)
    first = np.minimum(np.searchsorted(cuts, start, side="right") - 1, last).astype(np.int16)
    within = first == last
    head = (np.where(within, stop, cuts[first + 1]) - start) / widths[first]
    return Stay(
        first, head.clip(0, 1), last, np.where(within, 0, (stop - cuts[last]) / widths[last]).clip(0, 1)
    )


def crude_log_rates(
    follow_up: BinnedFollowUp,
    weight: np.ndarray,
    risk: np.ndarray | float,
    stratum: np.ndarray,
    strata: int,
    cuts: np.ndarray,
) -> np.ndarray:
    """(stratum, interval): events over exposure times `risk`. A window's event is spread over it."""
    widths, survived, window = np.diff(cuts), follow_up.survived, follow_up.window
    shape = strata, len(widths)
    at_exit = Stay(survived.last, follow_up.events, survived.last, np.zeros(len(weight)))
    events = _total_shares(at_exit, weight, stratum, shape)
    at_risk = _total_shares(survived, weight * risk, stratum, shape)
    if window and follow_up.ending:
        length = (window.last - window.first - 1).clip(0) + window.head + window.tail
        events += _total_shares(window, weight / length.clip(1e-12), stratum, shape)
        if follow_up.ending.windowed is not None:
            at_risk += _total_shares(window, weight * risk * follow_up.ending.windowed / 2, stratum, shape)
    exposure = at_risk * widths
    rate = (events.sum(0) + 0.5) / (exposure.sum(0) + 0.5 * exposure.sum() / events.sum())
    return np.log(rate * ((events.sum(1) + 0.5) / (exposure @ rate + 0.5))[:, None])


def _total_shares(stay: Stay, weight: np.ndarray, group: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """(group, interval): the weighted sum of the share of each interval that the rows cover."""

    def total(interval: np.ndarray, values: np.ndarray) -> np.ndarray:
        place = np.ravel_multi_index((group, interval), shape)
        return np.bincount(place, weight * values, np.prod(shape)).reshape(shape)

    spans = stay.last > stay.first
    whole = np.cumsum(total(stay.first + spans, spans) - total(stay.last, spans), axis=1)
    return whole.clip(0) + total(stay.first, stay.head) + total(stay.last, stay.tail)
