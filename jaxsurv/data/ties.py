"""Times that were rounded to a unit, and the windows that they stand for."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

import numpy as np

from jaxsurv.data.outcome import FollowUp
from jaxsurv.data.subjects import Subjects
from jaxsurv.errors import InputError
from jaxsurv.spec.terms import Formula, IntervalCensored

CHOICES = ("auto", "exact", "grouped")
HEAVY_TIE = 0.05  # of the events

_MOST_STEPS, _STEPS_AT_ONCE, _MOST_TRIES = 1_000_000, 20_000, 1_000
_ARITHMETIC, _SIX_DIGITS = 1e-13, 5e-6  # errors, relative to the largest time
_LARGEST_NOISE = 0.11  # of a unit; 37 calendar months can fall 0.105 short
_ROUNDED, _CALENDAR = 0.5, 3.25  # errors, in fine units: of rounding, and of whole months between two dates
_CHANCE = 1e-3
_STRAY_SHARE = 0.05  # of the events, which may lie off the lattice
_STRAY_START = 0.1  # of the next time's events: fewer at 0 are no sign of rounding down
_MANY_VALUES = 10  # distinct times, which share a pattern by chance about once in a thousand


@dataclass(frozen=True)
class Lattice:
    """A time t stands for the window that is `unit` wide and ends at t + `shift` units."""

    unit: float
    shift: float = 0.0  # 0 if times were rounded up, 1 if down, and 0.5 if they are midpoints

    def group(self, follow_up: FollowUp, subjects: Subjects) -> FollowUp:
        """A window for each event that ends a subject's follow-up; half a unit for the censored."""
        time, event, entry = follow_up.time, follow_up.event, follow_up.entry
        place = time / self.unit + self.shift
        if self.shift == 1:
            place[time < (1 - 2 * _LARGEST_NOISE) * self.unit] = 1  # 0, or what was put in its place
        steps = np.rint(place)
        end, final = steps * self.unit, _final(follow_up, subjects)
        rounded = final & (np.abs(place - steps) <= _LARGEST_NOISE)
        windowed, halved = rounded & event & (end > entry), rounded & ~event
        # Those still followed at the largest time were cut off by the study's end, not lost within a unit.
        if not (self.shift and (steps[event] == steps.max()).any()):
            cut_off = halved & (steps == steps.max())
            time = np.where(cut_off, np.maximum(end - self.shift * self.unit, entry), time)
            halved &= ~cut_off
        time = np.select([windowed, halved], [end, np.maximum(end - self.unit / 2, entry)], time)
        left = np.where(windowed, np.maximum((steps - 1) * self.unit, entry), time)
        return FollowUp(time, event, follow_up.start, left if windowed.any() else None)


def choose(ties: str, formula: Formula, follow_up: FollowUp, subjects: Subjects) -> Lattice | None:
    """The lattice on which ties are to be grouped, if they are."""
    if isinstance(formula.outcome, IntervalCensored) and ties == "grouped":
        raise InputError(
            '`ties="grouped"` is for `Surv()`: `Interval()` states its own windows. Leave it out.'
        )
    if isinstance(formula.outcome, IntervalCensored) or ties == "exact":
        return None
    values, index = np.unique(follow_up.time[follow_up.event], return_inverse=True)
    events = np.bincount(index, None if subjects.weight is None else subjects.weight[follow_up.event])
    # Times that differ only by the arithmetic that made them are one value.
    tie = np.cumsum(np.diff(values, prepend=0) > 1e3 * _ARITHMETIC * values)
    counts, rows = np.bincount(tie, events), np.bincount(tie[index])
    if ties == "auto" and not ((counts > HEAVY_TIE * counts.sum()) & (np.maximum(counts, rows) >= 2)).any():
        return None
    final_times, stray = np.unique(follow_up.time[_final(follow_up, subjects)]), _strays(values, events)
    lattice = _find(values[~stray], np.setdiff1d(final_times, values[stray]))
    if lattice is None and ties == "grouped":
        raise InputError(
            f'`ties="grouped"` needs times that are multiples of one unit, and `{formula.outcome.time.text}` '
            "has none. Give each event's window with `Interval(left, right)`, or leave `ties` out."
        )
    return lattice


def _final(follow_up: FollowUp, subjects: Subjects) -> np.ndarray:
    """The rows known to end a subject's follow-up. Without ids, another row may continue a censored one."""
    if subjects.codes is None and follow_up.entry.any():
        return follow_up.event
    return subjects.last


def _strays(values: np.ndarray, events: np.ndarray) -> np.ndarray:
    """The rare times off the lattice of the rest, such as a few that are known to the day among years."""
    rarest = np.argsort(events, kind="stable")
    rare = np.zeros(len(values), bool)
    rare[rarest[np.cumsum(events[rarest]) <= _STRAY_SHARE * events.sum()]] = True
    common = values[~rare & (values > 0)]
    if len(common) < 2 or not rare.any() or not (unit := _unit(common)):
        return np.zeros(len(values), bool)
    stray = rare & (np.abs(values / unit - np.rint(values / unit)) > _LARGEST_NOISE)
    if stray.any() and (_unit(values[values > 0]) or 0) > unit / 1.5:
        stray[:] = False  # the common times alone fixed the unit too roughly
    if values[0] <= 0.501 * unit:
        stray[0] = rare[0] and events[0] < _STRAY_START * events[1]
    return stray


def _find(event_times: np.ndarray, final_times: np.ndarray) -> Lattice | None:
    """Events alone set the unit where there are enough of them, since censoring may be known more finely."""
    many = len(event_times) >= _MANY_VALUES
    values = event_times if many else np.union1d(event_times, final_times)
    unit = _unit(values[values > 0])
    if event_times[0] == 0:
        return Lattice(unit, 1) if unit else None
    if many and (rest := _unit(values[1:])) and values[0] <= 0.501 * rest and values[1] < 1.5 * rest:
        return Lattice(rest, 1)  # such as 0.5 months in place of 0
    if unit and len(values) >= _MANY_VALUES and (np.rint(values / unit) % 2 == 1).all():
        return Lattice(2 * unit, 0.5)
    return Lattice(unit) if unit else None


def _unit(values: np.ndarray) -> float | None:
    """The largest unit of which the sorted positive `values` are multiples, but for their rounding."""
    if len(values) < 2:
        return float(values[0]) if len(values) else None
    # Months in whole days, or in years with two decimals, lie on a fine lattice and near a coarse one.
    fine = _coarsest(values, _ARITHMETIC * values[-1])
    for error in (_ROUNDED, _CALENDAR) if fine else (0,):
        coarse = _coarsest(values, max((fine or 0) * error * (1 + 1e-9), _SIX_DIGITS * values[-1]))
        if coarse and not (fine and coarse < 1.5 * fine):
            return coarse
    return fine


def _sieve(values: np.ndarray, noise: float) -> Iterator[float]:
    """The numbers of units in the largest value that a sample of the others allows, fewest first."""
    most = min(_MOST_STEPS, int(_LARGEST_NOISE * values[-1] / noise))
    for first in range(1, most + 1, _STEPS_AT_ONCE):
        steps = np.arange(first, min(first + _STEPS_AT_ONCE, most + 1), dtype=float)
        for value in values[:: -(-len(values) // 20)]:
            units = values[-1] / steps
            steps = steps[np.abs(value - np.maximum(np.rint(value / units), 1) * units) <= 2 * noise]
        yield from steps


def _coarsest(values: np.ndarray, noise: float) -> float | None:
    """The largest unit that fits to within `noise`. A fit that chance explains is no lattice."""
    for count in islice(_sieve(values, noise), _MOST_TRIES):
        multiples = np.rint(values / values[-1] * count).clip(1)
        low, high = ((values - noise) / multiples).max(), ((values + noise) / multiples).min()
        if low <= high:
            middle = Fraction((low + high) / 2)  # 1/12 is likelier than 0.08334
            simple = (float(middle.limit_denominator(10**digits)) for digits in range(5))
            unit = next((each for each in simple if low <= each <= high), float(middle))
            # One or two clusters of values fit some unit however many they hold.
            evidence = len(values) if (clusters := len(np.unique(multiples))) > 2 else clusters
            chance = count * (4 * noise / unit) ** (evidence - 1)
            return unit if chance < _CHANCE else None
    return None
