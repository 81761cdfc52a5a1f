"""The cuts that divide follow-up into intervals (a, b]."""

from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from jaxsurv.data.quantiles import quantiles
from jaxsurv.errors import InputError

MAX_INTERVALS = 1_000

# A change of unit may round a time and the cut it lies on differently.
_SLACK = 1 + 8 * np.finfo(np.float64).eps


def is_count(intervals: object) -> TypeGuard[int]:
    return isinstance(intervals, int | np.integer) and not isinstance(intervals, bool)


def make_cuts(
    time: np.ndarray, event: np.ndarray, intervals: int | Sequence[float], weight: np.ndarray | None = None
) -> np.ndarray:
    """Float64 cuts from 0 to the end: at event quantiles for a count (ties merge), or those given."""
    time = np.asarray(time, np.float64)
    if not is_count(intervals):
        return _checked_cuts(intervals, float(time.max()))
    _check_count(int(intervals))
    event, levels = np.asarray(event, bool), np.arange(1, intervals) / intervals
    inner = quantiles(time[event], levels, None if weight is None else weight[event], "lower")
    return np.unique([0.0, *inner, time.max()])


def interval_of(time: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The interval (a, b] of each time, from 0. Time 0 is in the first; a time past the end, in the last."""
    return np.searchsorted(np.asarray(cuts, np.float64)[1:-1] * _SLACK, np.asarray(time, np.float64))


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_INTERVALS:
        raise InputError(f"`intervals` must give from 1 to {MAX_INTERVALS:,} intervals, not {count:,}.")


def _checked_cuts(given: object, last_time: float) -> np.ndarray:
    try:
        cuts = np.array(given, np.float64)
    except (TypeError, ValueError):
        cuts = np.array(np.nan)
    if cuts.ndim != 1 or len(cuts) < 2 or not np.isfinite(cuts).all():
        raise InputError(
            "`intervals` must be a whole number, or a list of all the cuts as finite numbers, "
            f"such as [0, {last_time / 2:g}, {last_time!r}]."
        )
    _check_count(len(cuts) - 1)
    if cuts[0] != 0:
        raise InputError(f"The cuts in `intervals` must start at 0, not {cuts[0]:g}. Give them all.")
    for index in np.flatnonzero(np.diff(cuts) <= 0):
        raise InputError(
            f"The cuts in `intervals` must increase, but {cuts[index + 1]:g} follows {cuts[index]:g}."
        )
    if cuts[-1] * _SLACK < last_time:
        raise InputError(
            f"`intervals` ends at {cuts[-1]:g}, before the last time. Add a cut at {last_time!r} or later."
        )
    return cuts
