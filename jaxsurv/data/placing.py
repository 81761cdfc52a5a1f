"""Where a study's follow-up is cut, so that the data say something about every interval."""

from collections.abc import Sequence

import numpy as np

from jaxsurv.data.grid import is_count, make_cuts
from jaxsurv.data.quantiles import quantiles
from jaxsurv.data.study import Study

_POINTS = 200  # quantiles that stand for the inspection times, and pass over stragglers
_SMALLEST_ROUND = 0.015  # of the inspections
_IN_ROUNDS = 0.9


def place_cuts(study: Study, intervals: int | Sequence[float]) -> np.ndarray:
    """Cuts from 0 to the end: those given, or about as many as are asked for."""
    end = float(study.time.max())
    if not is_count(intervals):
        # Cuts that reach the last time as it was written must also reach the end of its window.
        slack = (study.lattice.shift + 0.1) * study.lattice.unit if study.lattice else 0
        cuts = make_cuts(np.array([end - slack]), np.array([True]), intervals)
        return np.r_[cuts[:-1], max(cuts[-1], end)] if slack else cuts
    if study.left is None or study.unit:
        cuts = make_cuts(study.time, study.event, intervals, study.weight)
        inner = np.rint(cuts[:-1] / study.unit) * study.unit if study.unit else cuts[:-1]
        return np.unique(np.r_[inner[inner < end], end])
    weight = np.ones(len(study.time)) if study.weight is None else study.weight
    ends, weight = np.r_[study.left[study.event], study.time[study.event]], np.tile(weight[study.event], 2)
    ends, weight = ends[ends > 0], weight[ends > 0]
    inner = make_cuts(ends, ends > 0, intervals, weight)[1:-1]
    if (rounds := _round_ends(ends, weight)) is not None:
        inner = rounds if len(rounds) < intervals else np.r_[rounds, end][np.searchsorted(rounds, inner)]
    return np.unique([0, *inner, end])


def _round_ends(times: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    """If inspections came in rounds, the end of each but the last.

    The data then give survival at each round and little else. A cut just after a round leaves one
    interval for each; a cut midway would tie the hazard after a round to that before it.
    """
    points = quantiles(times, (np.arange(_POINTS) + 0.5) / _POINTS, weight, "lower")
    for gap in points[-1] / np.array([64, 32, 16, 8, 4]):
        runs = np.split(points, np.flatnonzero(np.diff(points) > gap) + 1)
        rounds = [run for run in runs if len(run) >= _SMALLEST_ROUND * _POINTS]
        first, last = (np.array([run[k] for run in rounds]) for k in (0, -1))
        before = first - np.r_[0, last[:-1]]
        tight = 1.5 * (last - first) < np.minimum(before, np.r_[before[1:], np.inf])
        if sum(len(run) for run, kept in zip(rounds, tight, strict=True) if kept) >= _IN_ROUNDS * _POINTS:
            ordered = np.sort(times)
            return ordered[np.searchsorted(ordered, last[:-1] + before[1:] / 4, "right") - 1]
    return None
