"""Exact posterior moments with no covariates, where A is BP(c + Y, (c dA0 + dN) / (c + Y))."""

from typing import NamedTuple

import numpy as np

from jaxsurv.beta_process.definition import BetaDefinition


class Moments(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray


def exact_moments(
    definition: BetaDefinition, times: np.ndarray, given: float = 0.0
) -> tuple[Moments, Moments]:
    """Of A(t) - A(given), and of S(t) / S(given)."""
    timeline, process = definition.timeline, definition.process
    cuts = np.unique(np.r_[timeline.cuts, process.concentration.knots, times, given])
    stretches, rows = process.stretches(cuts), timeline.row_of(cuts[1:])
    at_risk = np.where(cuts[1:] <= timeline.cuts[-1], timeline.sizes[2 * rows], 0)
    deaths = np.where(cuts[1:] == timeline.cuts[rows + 1], timeline.deaths[rows], 0)
    first, second = stretches.of_reciprocal(at_risk), stretches.of_reciprocal(at_risk + 1)
    total, rest = stretches.last + at_risk, stretches.last + (at_risk - deaths)

    def accumulated(increments: np.ndarray) -> np.ndarray:
        return np.r_[0, np.cumsum(np.where(cuts[1:] > given, increments, 0))][np.searchsorted(cuts, times)]

    jump_variance = deaths / total * rest / total / (total + 1)
    hazard = Moments(
        accumulated(first + deaths / total), np.sqrt(accumulated(first - second + jump_variance))
    )
    log_mean = accumulated(np.log(rest / total) - first)
    log_excess = accumulated(
        first - second + np.log1p(deaths / (rest * (total + 1)))
    )  # of E S^2 over (E S)^2
    return hazard, Moments(
        np.exp(log_mean), np.exp(log_mean + log_excess / 2) * np.sqrt(-np.expm1(-log_excess))
    )
