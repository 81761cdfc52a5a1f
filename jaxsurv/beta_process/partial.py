"""The partial likelihood for the relative risks r_kappa, with Breslow's treatment of ties."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from jaxsurv.beta_process.links import log_risk
from jaxsurv.beta_process.risk_sets import RiskSets
from jaxsurv.beta_process.timeline import Timeline


class Local(NamedTuple):
    """A log-likelihood at a point."""

    value: float
    score: np.ndarray
    expected: np.ndarray  # information
    observed: np.ndarray


class Maximum(NamedTuple):
    point: np.ndarray
    local: Local
    found: bool  # false where the likelihood is flat, or keeps rising towards infinity


class PartialLikelihood:
    """`x` is centred, near unit scale and in the timeline's order."""

    def __init__(self, timeline: Timeline, x: np.ndarray) -> None:
        self.timeline, self.x = timeline, x
        self.sets = RiskSets.of(timeline, 2 * timeline.event_rows)
        self.deaths = timeline.deaths[timeline.event_rows]
        # How many event times come before each subject's entry, and up to its exit.
        self._entry, self._exit = (
            np.searchsorted(2 * timeline.event_rows, at) for at in (timeline.first, timeline.stop)
        )

    def breslow(self, risk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Aalen-Breslow estimator's jumps, and the residuals r_j (A(T_j) - A(L_j))."""
        jumps = self.deaths / self.sets.sum(risk)
        hazard = np.r_[0, np.cumsum(jumps)]
        return jumps, risk * (hazard[self._exit] - hazard[self._entry])

    @np.errstate(all="ignore")
    def at(self, coefficients: np.ndarray, kappa: float, with_kappa: bool = False) -> Local:
        """`with_kappa` makes kappa the first parameter; the observed information is then the expected."""
        x, event, deaths = self.x, self.timeline.event, self.deaths
        eta = x @ coefficients
        log_r, p = log_risk(eta, kappa), special.expit(eta)
        log_r = log_r - log_r.max()
        risk = np.exp(log_r)
        jumps, residuals = self.breslow(risk)
        z = (1 - kappa * p)[:, None] * x
        z = np.c_[-np.logaddexp(0, eta), z] if with_kappa else z
        means = self.sets.sum(risk[:, None] * z) * (jumps / deaths)[:, None]
        observed = expected = (z.T * residuals) @ z - (means.T * deaths) @ means
        if kappa and not with_kappa:
            observed = expected + (x.T * ((event - residuals) * kappa * p * (1 - p))) @ x
        value = log_r[event].sum() + deaths @ np.log(jumps / deaths)
        finite = np.isfinite(value) and np.isfinite(observed).all()
        return Local(float(value) if finite else -np.inf, (event - residuals) @ z, expected, observed)

    def maximise(self, kappa: float, start: np.ndarray | None = None) -> Maximum:
        return maximise(
            lambda point: self.at(point, kappa), np.zeros(self.x.shape[1]) if start is None else start
        )


def maximise(function: Callable[[np.ndarray], Local], point: np.ndarray, tolerance: float = 1e-14) -> Maximum:
    """Newton's method with step halving, to within a squared distance of `tolerance` standard errors."""
    local = function(point)
    for _ in range(100):
        if (step := _newton_step(local)) is None:
            break
        if step @ local.score <= tolerance:
            # Where the maximum is at infinity, the steps stay long while the gains vanish.
            return Maximum(point, local, bool(np.abs(step).max(initial=0) < 1e-3))
        step = step / max(1, np.abs(step).max() / (2 + np.abs(point).max()))
        for _ in range(30):
            if (trial := function(point + step)).value >= local.value - 1e-13 * abs(local.value):
                break
            step = step / 2
        else:
            break
        point, local = point + step, trial
    return Maximum(point, local, False)


def _newton_step(local: Local) -> np.ndarray | None:
    for information in (local.observed, local.expected):  # the first can be indefinite
        try:
            factor = linalg.cho_factor(information)
        except (linalg.LinAlgError, ValueError):
            continue
        if (np.diag(factor[0]) > 1e-6).all():
            return linalg.cho_solve(factor, local.score)
    return None
