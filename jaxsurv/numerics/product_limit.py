"""The nonparametric estimate of survival: Kaplan and Meier's, which is Turnbull's if events lie in windows.

Time is cut into the cells that can hold mass, and cell m has the log loss a_m = -log(1 - its hazard). With
c_m the weight that is known to survive it, the log likelihood is concave in a:

    -sum_m c_m a_m + sum over windows of weight log(1 - exp(-(the sum of a over the window)))
"""

from typing import NamedTuple

import numpy as np

_CERTAIN = 30.0  # the log loss that stands for a hazard of 1
_TOLERANCE = 1e-9  # of the change in any survival probability over one step
_MOST_STEPS = 5000


class Spans(NamedTuple):
    """A row is at risk over (start, left]. Its event, if any, is in (left, time], or at `time` if they meet.

    `event` may be a share: the rest of the row's weight is then censored in that window.
    """

    start: np.ndarray
    left: np.ndarray
    time: np.ndarray
    event: np.ndarray
    weight: np.ndarray

    def select(self, rows: np.ndarray) -> "Spans":
        return Spans(*(column[rows] for column in self))

    @property
    def windowed(self) -> bool:
        return bool((self.left < self.time).any())

    def at_risk(self, times: np.ndarray) -> np.ndarray:
        """The weight at risk just before each time. A window counts half."""
        entered, *gone = (_weight_before(ends, self.weight, times) for ends in self[:3])
        return (entered - (gone[0] + gone[1]) / 2).round(6)


def _weight_before(ends: np.ndarray, weight: np.ndarray, times: np.ndarray) -> np.ndarray:
    order = np.argsort(ends)
    return np.r_[0, np.cumsum(weight[order])][np.searchsorted(ends[order], times)]


class Curve(NamedTuple):
    """Cell m lies from `starts[m]` to `ends[m]`, and is a point if they are equal."""

    starts: np.ndarray
    ends: np.ndarray
    losses: np.ndarray

    def survival(self, times: np.ndarray) -> np.ndarray:
        """The data do not say where in a cell its mass lies, so it is spread evenly."""
        passed = np.searchsorted(self.ends, times, side="right")
        levels = np.exp(-np.r_[0, np.cumsum(self.losses), self.losses.sum()])
        start, width = np.r_[self.starts, 0][passed], np.r_[self.ends - self.starts, 0][passed]
        share = np.divide(times - start, width, out=np.zeros(len(passed)), where=width > 0).clip(0, 1)
        return levels[passed] + share * (levels[passed + 1] - levels[passed])


def product_limit(spans: Spans) -> Curve:
    # Place 2 k is just before the k-th distinct time, and place 2 k + 1 is at it.
    times, index = np.unique(np.r_[spans.start, spans.left, spans.time], return_inverse=True)
    start, left, time = np.split(2 * index + 1, 3)
    opens = np.where(left < time, left, time - 1)
    failing, spared = spans.weight * spans.event, spans.weight * (1 - spans.event) / 2
    places, weights = np.r_[start, opens, left, time], np.r_[spans.weight, -failing, -spared, -spared]
    surviving = np.cumsum(np.bincount(places, weights, 2 * len(times))).clip(0)
    opens, closes, failing = opens[failing > 0], time[failing > 0], failing[failing > 0]

    # Mass loses nothing by moving earlier until someone leaves, or later until a window closes or one enters.
    early, late = np.unique(np.r_[opens, left[spared > 0], time[spared > 0]]), np.unique(np.r_[closes, start])
    bounds = np.union1d(early, late)
    useful = np.isin(bounds[:-1], early) & np.isin(bounds[1:], late)
    first, last = bounds[:-1][useful], bounds[1:][useful]
    keys = np.searchsorted(first, opens) * (len(first) + 1) + np.searchsorted(last, closes, side="right")
    keys, window = np.unique(keys, return_inverse=True)
    windows = _Windows(*np.divmod(keys, len(first) + 1), np.bincount(window, failing), surviving[first])
    losses = windows.best() if len(keys) else np.zeros(len(first))
    return Curve(times[first[losses > 0] // 2], times[last[losses > 0] // 2], losses[losses > 0])


class _Windows(NamedTuple):
    first: np.ndarray  # (window,) cell
    stop: np.ndarray
    weight: np.ndarray
    surviving: np.ndarray  # (cell,)

    def best(self) -> np.ndarray:
        """EM steps, each followed by one of the iterative convex minorant (Wellner & Zhan 1997)."""
        covered = self._over_cells(np.ones(len(self.weight)))
        if (self.stop - self.first == 1).all():
            deaths = np.bincount(self.first, self.weight, len(covered))
            return _losses(deaths, deaths + self.surviving)
        losses = (covered > 0) / len(covered)
        for _ in range(_MOST_STEPS):
            before, losses = losses, self._minorant(self._expectation(losses))
            if np.abs(np.exp(-np.cumsum(before)) - np.exp(-np.cumsum(losses))).max() < _TOLERANCE:
                break
        return losses

    def _at_ends(self, opening: np.ndarray, closing: np.ndarray) -> np.ndarray:
        size = len(self.surviving) + 1
        return np.bincount(self.first, opening, size) + np.bincount(self.stop, closing, size)

    def _over_cells(self, values: np.ndarray) -> np.ndarray:
        return np.cumsum(self._at_ends(values, -values))[:-1].clip(0)

    def _gaps(self, losses: np.ndarray) -> np.ndarray:
        total = np.r_[0, np.cumsum(losses)]
        return (total[self.stop] - total[self.first]).clip(1e-100, 10 * _CERTAIN)

    def _log_likelihood(self, losses: np.ndarray) -> float:
        return self.weight @ np.log(-np.expm1(-self._gaps(losses))) - self.surviving @ losses

    def _expectation(self, losses: np.ndarray) -> np.ndarray:
        """Every cell of a window is given its own chance to fail, of which at least one was taken."""
        pull = self._over_cells(self.weight / -np.expm1(-self._gaps(losses)))
        return _losses(-np.expm1(-losses) * pull, self.surviving + self._over_cells(self.weight))

    def _minorant(self, losses: np.ndarray) -> np.ndarray:
        """A Newton step in the running total of the losses, with a diagonal curvature, kept increasing."""
        from scipy.optimize import isotonic_regression

        odds = 1 / np.expm1(self._gaps(losses))
        pull, bend = self.weight * odds, self.weight * odds * (1 + odds)
        slope = self._at_ends(-pull, pull)[1:] + np.diff(self.surviving, append=0)
        curvature = self._at_ends(bend, bend)[1:] + 1e-3 * self.weight.min()
        total = isotonic_regression(np.cumsum(losses) + slope / curvature, weights=curvature).x.clip(0)
        target, now = np.diff(total, prepend=0).clip(max=_CERTAIN), self._log_likelihood(losses)
        for share in 0.5 ** np.arange(12):
            if self._log_likelihood(trial := losses + share * (target - losses)) > now:
                return trial
        return losses


def _losses(deaths: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    return -np.log1p(-(deaths / at_risk.clip(1e-300)).clip(0, -np.expm1(-_CERTAIN)))
