"""Subjects' survival, cumulative hazard, restricted mean and quantiles along one draw of A."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxsurv.beta_process.arrays import powers
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.paths import Path

_SMALL = 0.03  # of risk times jump, below which the series is right to 1e-10
_CELLS_AT_ONCE = 1 << 20
_ORDERS = np.arange(1, 7)


class Summand(NamedTuple):
    """A function of risk times jump, with its Taylor coefficients. None stands for the identity."""

    function: Callable[[np.ndarray], np.ndarray] | None
    series: np.ndarray


_IDENTITY = Summand(None, np.ones(1))
_LOG_OF_SURVIVING = Summand(lambda x: -np.log1p(-x.clip(max=1 - 1e-16)), 1 / _ORDERS)
_CHANCE_OF_FAILING = Summand(lambda x: -np.expm1(-x), -((-1.0) ** _ORDERS) / special.factorial(_ORDERS))


class JumpSums:
    """Running sums over a path's jumps. The small ones enter through power sums that subjects share."""

    def __init__(self, path: Path, risks: Risks, summand: Summand) -> None:
        top = risks.value.max()
        sizes, shares = top * (path.s if risks.thinning else path.v), risks.value / top
        large = sizes > (_SMALL if summand.function else np.inf)
        terms = len(summand.series)
        self.shared = np.cumsum(powers(np.r_[0, np.where(large, 0, sizes)], terms), axis=1).T
        self.weights = np.stack(powers(shares, terms), axis=1) * summand.series
        self.large_so_far = np.r_[0, np.cumsum(large)]
        own = shares[:, None] * np.r_[0, sizes[large]]
        self.own = np.cumsum(summand.function(own), axis=1) if summand.function else own

    def common(self, counts: np.ndarray) -> np.ndarray:
        """(subject, count): the sums over the first `counts` jumps."""
        return self.weights @ self.shared[counts].T + self.own[:, self.large_so_far[counts]]

    def each(self, counts: np.ndarray) -> np.ndarray:
        """The sums, with a count for each subject."""
        own = self.own[np.arange(len(counts)), self.large_so_far[counts]]
        return np.sum(self.weights * self.shared[counts], axis=1) + own


def log_losses(path: Path, risks: Risks) -> JumpSums:
    return JumpSums(path, risks, _LOG_OF_SURVIVING if risks.thinning else _IDENTITY)


def hazard_sums(path: Path, risks: Risks) -> JumpSums:
    return JumpSums(path, risks, _IDENTITY if risks.thinning else _CHANCE_OF_FAILING)


def survival(path: Path, risks: Risks, times: np.ndarray) -> np.ndarray:
    """The product integral of 1 - dA_j, by (subject, time)."""
    return np.exp(-log_losses(path, risks).common(path.jumps_by(times)))


def cumulative_hazard(path: Path, risks: Risks, times: np.ndarray) -> np.ndarray:
    """The sum of dA_j, by (subject, time)."""
    return hazard_sums(path, risks).common(path.jumps_by(times))


def rmst(path: Path, risks: Risks, start: float, times: np.ndarray) -> np.ndarray:
    """The area under survival from `start`, before which `path` has no jump, by (subject, time)."""
    losses, edges = log_losses(path, risks), np.r_[start, path.times[: path.jumps_by(times.max())], np.inf]
    areas = np.zeros((len(risks.value), len(times)))
    step = max(1, _CELLS_AT_ONCE // max(areas.shape))
    for first in range(0, len(edges) - 1, step):
        counts = np.arange(first, min(first + step, len(edges) - 1))
        spent = np.minimum(edges[counts + 1, None], times) - edges[counts, None]
        areas += np.exp(-losses.common(counts)) @ spent.clip(0)
    return areas


def quantile(path: Path, risks: Risks, probability: float, horizon: float) -> np.ndarray:
    """inf{t : S(t) <= 1 - probability} for each subject, or infinity if t is past the horizon."""
    losses, jumps = log_losses(path, risks), int(path.jumps_by(horizon))
    passed = np.zeros(len(risks.value), int)  # the most jumps that leave more alive than that
    for step in 2 ** np.arange(jumps.bit_length())[::-1]:
        trial = np.minimum(passed + step, jumps)
        passed = np.where(losses.each(trial) < -np.log1p(-probability), trial, passed)
    return np.r_[path.times[:jumps], np.inf][passed]


def median_residual_life(path: Path, risks: Risks, start: float, horizon: float) -> np.ndarray:
    """inf{t : S(t) / S(start) <= 1/2} - start for each subject, or infinity if t is past the horizon."""
    return quantile(path.after(start), risks, 0.5, horizon) - start
