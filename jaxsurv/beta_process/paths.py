"""Draws of the cumulative hazard A given the risks, as lists of jumps in continuous time.

Given the risks, A is the sum of independent parts. At each event time there is a jump whose density is the
integrand of K. Elsewhere each of the prior's jumps remains with the chance that all at risk survive it.
In the power model, with v = -log(1 - s), that chance is exp(-v sum_R w), and the density of v is proportional
to exp(-(c + sum_V w) v) prod_D (1 - exp(-w v)) / (1 - exp(-v)).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxsurv.beta_process.arrays import polynomial
from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.marginal import Assignment, Marginal
from jaxsurv.beta_process.resolution import Resolution
from jaxsurv.beta_process.risk_sets import RiskSets
from jaxsurv.beta_process.series import Series, gamma_reach

_FINER = 8  # than the grid that integrates
_SERIES_PLACES = 600
_CELLS_AT_ONCE = 1 << 21


class Path(NamedTuple):
    times: np.ndarray  # sorted
    v: np.ndarray  # -log(1 - jump)

    @property
    def s(self) -> np.ndarray:
        return -np.expm1(-self.v)

    def jumps_by(self, times: np.ndarray | float) -> np.ndarray:
        """The number of jumps up to each time."""
        return np.searchsorted(self.times, times, side="right")

    def after(self, time: float) -> "Path":
        return Path(self.times[self.jumps_by(time) :], self.v[self.jumps_by(time) :])

    def baseline(self, times: np.ndarray) -> np.ndarray:
        return np.r_[0, np.cumsum(self.s)][self.jumps_by(times)]


def repeatable_paths(
    definition: BetaDefinition, points: np.ndarray, key: tuple[int, int], horizon: float = 0.0
) -> Iterator[Path]:
    """One for each of `points`, and the same whenever `key` is."""
    paths = Paths(definition, points)
    for index, point in enumerate(points):
        yield paths.draw(np.random.default_rng([*key, index]), point, horizon)


class Paths:
    """For any parameters among `points`."""

    def __init__(self, definition: BetaDefinition, points: np.ndarray) -> None:
        self.definition, timeline = definition, definition.timeline
        self.at_risk = RiskSets.of(timeline, 2 * np.arange(timeline.rows))
        self.event_rows = timeline.event_rows
        if not definition.conjugate:
            rows = Assignment.of(definition, Resolution.around(definition, points).chosen(definition))
            rows = rows._replace(grid_rows=rows.grid_rows[:0], large_rows=rows.large_rows[:0])
            self.marginal, self.lattice = Marginal.of(definition, rows, _FINER), rows.lattice
            self.event_rows = np.r_[rows.grid_events, rows.expanded_events, rows.series_events]

    def draw(self, random: np.random.Generator, point: np.ndarray, horizon: float = 0.0) -> Path:
        """A up to the last time in the data, or the `horizon` if that is later."""
        definition, timeline = self.definition, self.definition.timeline
        kappa, coefficients = definition.split(point)
        risks, end = Risks.of(definition.x @ coefficients, kappa), timeline.cuts[-1]
        parts = [(timeline.cuts[self.event_rows + 1], self._event_jumps(random, risks))]
        times, v = definition.process.draw_jumps(random, 0.0, end, risks.value.sum())
        kept = self._survived(risks, timeline.row_of(times), v, random.exponential(size=len(v)))
        parts.append((times[kept], v[kept]))
        if horizon > end:
            parts.append(definition.process.draw_jumps(random, end, horizon, 1.0))
        times, v = np.concatenate(parts, axis=1)
        order = np.argsort(times, kind="stable")
        return Path(times[order], v[order])

    def _survived(self, risks: Risks, rows: np.ndarray, v: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Whether G_R is below each jump's threshold. Two power sums bound it closely enough for most."""
        if not risks.thinning:
            return self.at_risk.sum(risks.value)[rows] * v < thresholds
        (first, second), s = self.at_risk.power_sums(risks.value, 2)[rows].T, -np.expm1(-v)
        kept = first * s + second * (v - s) < thresholds
        unsure = np.flatnonzero(~kept & (first * s + second * s**2 / 2 < thresholds))
        step = max(1, _CELLS_AT_ONCE // len(risks.value))
        for start in range(0, len(unsure), step):
            some = unsure[start : start + step]
            failures = self.definition.timeline.holds(2 * rows[some]) * risks.value * s[some, None]
            kept[some] = np.prod(1 - failures, axis=1) > np.exp(-thresholds[some])
        return kept

    def _event_jumps(self, random: np.random.Generator, risks: Risks) -> np.ndarray:
        if self.definition.conjugate:
            return self._beta_jumps(random)
        _, _, grid, expansion, series = self.marginal
        v, z = [], [np.zeros(0)]
        for terms in grid.event_terms(risks, grid.exponents(risks)) if grid else ():
            v.append(self.lattice.at(_pick(random, terms) * (self.lattice.size - 1)).v)
        if expansion:
            # The first-order map from a Gamma(d) variable to the density z^(d - 1) exp(-a_1 z - a_2 z^2).
            a, d = expansion.sums(risks)[1], expansion.events.deaths
            t = random.gamma(d)
            z.append(t / (a[:, 0] + a[:, 1] / a[:, 0] * (t + d + 1)))
        if series:
            z.append(_series_jumps(random, series, risks))
        small = np.concatenate(z)
        return np.concatenate([*v, -np.log1p(-small) if risks.thinning else small])

    def _beta_jumps(self, random: np.random.Generator) -> np.ndarray:
        """Beta(d, c + Y - d), from the logs of two gamma variables, since the second can underflow."""
        timeline, rows = self.definition.timeline, self.event_rows
        rest = self.definition.stretches.last[rows] + timeline.sizes[2 * rows + 1]
        log_rest = np.log(random.gamma(rest + 1)) - random.exponential(size=len(rows)) / rest
        return np.logaddexp(0, np.log(random.gamma(timeline.deaths[rows])) - log_rest)


def _pick(random: np.random.Generator, log_weights: np.ndarray) -> np.ndarray:
    """A draw from each row's density, given at equally spaced places from 0 to 1."""
    totals = np.cumsum(np.exp(log_weights - log_weights.max(1, keepdims=True)), axis=1)
    chance, offset = random.random((2, len(totals)))
    node = np.sum(totals < (chance * totals[:, -1])[:, None], axis=1)
    return (node + offset - 0.5) / (totals.shape[1] - 1)


def _series_jumps(random: np.random.Generator, series: Series, risks: Risks) -> np.ndarray:
    (a, scale), d = series.expand(risks), series.events.deaths
    low = np.log(d * scale) - 9 / np.sqrt(d) - 10 / d
    width = np.log((gamma_reach(d) + 2 * np.sqrt(d)) * scale) - low
    log_z = low[:, None] + width[:, None] * np.linspace(0, 1, _SERIES_PLACES)
    z = np.exp(log_z)
    return np.exp(low + width * _pick(random, d[:, None] * log_z - z * polynomial(a, z)))
