"""The integrals over jump sizes in large risk sets, from a few power sums of the risks.

Jumps are then small, and K's integrand is z^(d - 1) exp(-a_1 z - a_2 z^2 - ...), times c prod_D risk.
In the thinning model z = s and a_m = (c - 1 + sum_V r^m) / m. In the power model z = v, and the a_m come from
the series of log((1 - exp(-w v)) / (w v)), with c + sum_V w added to a_1.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxsurv.beta_process.arrays import group_sums, held, library, log_sum_exp, polynomial, powers, take
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.process import Stretches
from jaxsurv.beta_process.risk_sets import RiskSets
from jaxsurv.beta_process.timeline import Timeline

_GAUSS_NODES = 16


def gamma_reach(deaths: np.ndarray) -> np.ndarray:
    """Beyond the last node of the Gauss rule for a Gamma(deaths) variable, and beyond all of its mass."""
    return deaths + 7 * np.sqrt(deaths) + 52


class EventRows(NamedTuple):
    deaths: Any
    c: Any
    failing: tuple[Any, Any] | None  # as `Timeline.failing`, in the power model

    @classmethod
    def of(cls, timeline: Timeline, stretches: Stretches, rows: np.ndarray, thinning: bool) -> "EventRows":
        failing = None if thinning else timeline.failing(rows)
        return cls(timeline.deaths[rows].astype(float), stretches.last[rows], failing)

    def coefficients(self, risks: Risks, survivors: Any, terms: int) -> Any:
        """a by (row, power), given the power sums over V."""
        xp, m = library(survivors), np.arange(1, terms + 1)
        if self.failing is None:
            return (survivors + (self.c - 1)[:, None]) / m
        each = xp.stack(powers(take(risks.value, self.failing[0]), terms), axis=1)
        series = special.bernoulli(terms)[1:] / (-m * special.factorial(m))
        own = (group_sums(each, self.failing[1], len(self.c)) - 1) * series
        return own + (m == 1) * (survivors + self.c[:, None])


class Expansion(NamedTuple):
    """Rows in which jumps are so nearly gamma variables that closed forms to third order do."""

    sets: RiskSets  # R of each row, then V of each event row
    mass: Any  # (row,): the integral of c dA0
    c_mean: Any
    c_variance: Any
    events: EventRows
    constant: Any

    @classmethod
    def of(
        cls, timeline: Timeline, stretches: Stretches, rows: np.ndarray, events: np.ndarray, thinning: bool
    ) -> "Expansion":
        own = stretches.select(rows)
        return cls(
            RiskSets.of(timeline, np.r_[2 * rows, 2 * events + 1]),
            own.mass,
            own.last + own.drop / 2,
            own.drop**2 / 12,
            EventRows.of(timeline, stretches, events, thinning),
            own.of_digamma().sum() + special.gammaln(timeline.deaths[events]).sum(),
        )

    def sums(self, risks: Risks) -> tuple[Any, Any]:
        """The rows' power sums, and the event rows' coefficients."""
        sums = self.sets.power_sums(risks.value, 3 if risks.thinning else 1)
        return sums[: len(self.mass)], self.events.coefficients(risks, sums[len(self.mass) :], 3)

    def log_likelihood(self, risks: Risks) -> Any:
        xp, (sums, a) = library(risks.value), self.sums(risks)
        # rho needs E digamma(c + N), where N is a sum of Bernoulli(r) variables, or just sum w.
        k2, k3 = self.c_variance, 0.0
        if risks.thinning:
            k2, k3 = k2 + sums[:, 0] - sums[:, 1], sums[:, 0] - 3 * sums[:, 1] + 2 * sums[:, 2]
        mean = self.c_mean + sums[:, 0]
        e = 1 / mean
        digamma = xp.log(mean) - e * (
            1 / 2 + e * (1 / 12 + k2 / 2 + e * (k2 / 2 - k3 / 3 + e * 0.75 * k2**2))
        )
        return self.constant - self.mass @ digamma + self.event_terms(a).sum()

    def event_terms(self, a: Any) -> Any:
        """log K / (c Gamma(d) prod_D risk), by the cumulants of a_2 z^2 + a_3 z^3 with a_1 z ~ Gamma(d)."""
        d, scale = self.events.deaths, 1 / a[:, 0]
        second, third = a[:, 1] * scale**2, a[:, 2] * scale**3
        return d * (library(a).log(scale) - (d + 1) * (second + third * (d + 2) - second**2 * (2 * d + 3)))


def _gauss_rule(shape: float) -> np.ndarray:
    """The nodes and log weights for a Gamma(shape) variable, from its Jacobi matrix."""
    k = np.arange(_GAUSS_NODES)
    nodes, vectors = np.linalg.eigh(np.diag(2.0 * k) + np.diag(np.sqrt(k * (k + shape - 1))[1:], -1))
    return np.stack([nodes + shape, 2 * np.log(np.abs(vectors[0]))])


class Series(NamedTuple):
    """Heavily tied event rows: a longer series, integrated by a Gauss rule that follows the peak."""

    sets: RiskSets  # V of each
    events: EventRows
    orders: Any  # 1, 2, ..., one for each term
    nodes: Any  # (row, node)
    log_weights: Any  # for the integral of t^(d - 1) f(t)

    @classmethod
    def of(
        cls, timeline: Timeline, stretches: Stretches, rows: np.ndarray, terms: int, thinning: bool
    ) -> "Series":
        events = EventRows.of(timeline, stretches, rows, thinning)
        shapes, index = np.unique(events.deaths, return_inverse=True)
        nodes, log_weights = np.stack([_gauss_rule(shape) for shape in shapes], axis=1)[:, index]
        log_weights += nodes + special.gammaln(events.deaths)[:, None]
        return cls(RiskSets.of(timeline, 2 * rows + 1), events, np.arange(1.0, terms + 1), nodes, log_weights)

    def expand(self, risks: Risks) -> tuple[Any, Any]:
        """The coefficients, and the scale of the gamma density that peaks where the integrand does."""
        xp, terms, d, m = library(risks.value), len(self.orders), self.events.deaths, self.orders
        a = self.events.coefficients(
            risks, self.sets.power_sums(risks.value, terms if risks.thinning else 1), terms
        )
        fixed = held(a)
        peak = d / fixed[:, 0]
        for _ in range(4):  # Newton's method
            parts = m * fixed * xp.exp(m * xp.log(peak)[:, None])
            peak = peak * (1 + (d - parts.sum(1)) / (parts @ m))
        return a, peak / d

    def log_likelihood(self, risks: Risks) -> Any:
        a, scale = self.expand(risks)
        z = scale[:, None] * self.nodes
        terms = self.log_weights - z * polynomial(a, z)
        return (self.events.deaths * library(a).log(scale) + log_sum_exp(terms)).sum()
