"""The beta-process model straight from its definition, by brute force. It uses none of the package."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logsumexp


def simulate(n, covariates=1, levels=0, entry=False, seed=0):
    """A formula and data with hazard expit(x'gamma), |gamma| = 1; with `levels`, that many distinct times."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, covariates))
    life = random.exponential(size=n) / expit(x.sum(1) / np.sqrt(covariates))
    start = random.uniform(0, 3, n) * (random.random(n) < 0.5) * entry
    follow_up = random.uniform(0, 6, n)
    stop = start + np.minimum(life, follow_up)
    if levels:
        start, stop = np.floor(start * levels / 6), np.ceil(stop * levels / 6)
    names = [f"x{k}" for k in range(covariates)]
    data = pd.DataFrame(x, columns=names).assign(start=start, stop=stop, event=life < follow_up)
    return f"Surv({'start, ' * entry}stop, event) ~ {' + '.join(names)}", data


def log_partial_likelihood(data, eta, kappa):
    r = np.exp(eta) / (1 + np.exp(eta)) ** kappa
    start, stop = data["start"].to_numpy(), data["stop"].to_numpy()
    return sum(
        np.log(r[j] / r[(start < stop[j]) & (stop[j] <= stop)].sum()) for j in np.flatnonzero(data["event"])
    )


@dataclass
class Reference:
    """Integrals over a jump are plain sums on a long even grid in log v, where v = -log(1 - s)."""

    data: pd.DataFrame
    c: Callable
    hazard: Callable
    kappa: float | None = None  # None thins
    knots: tuple = ()
    step: float = 0.05

    def __post_init__(self):
        self.v = np.exp(np.arange(-32, 12, self.step))
        self.s = -np.expm1(-self.v)
        self.start, self.stop, self.event = (
            self.data[name].to_numpy() for name in ("start", "stop", "event")
        )

    def chances(self, eta):
        """Logs of the chances of surviving and of failing, by (subject, jump size)."""
        eta = np.asarray(eta, float)[:, None]
        if self.kappa is None:
            return np.logaddexp(log_expit(-eta), log_expit(eta) - self.v), log_expit(eta) + np.log(self.s)
        w = np.exp(eta) * (2 / (1 + np.exp(eta))) ** self.kappa
        return -w * self.v, np.log(-np.expm1(-w * self.v))

    def log_intensity(self, c):
        return np.log(self.step * c * self.v / self.s) - c * self.v

    def parts(self, eta, until=np.inf):
        """Each interval's prior jumps and log chance that all survive one; each event's log density."""
        survive, fail = self.chances(eta)
        end = self.stop.max() if np.isinf(until) else until
        cuts = np.unique(np.r_[0, self.start, self.stop, self.knots, end])
        quiet, events = [], []
        for a, b in pairwise(cuts[cuts <= end]):
            at_risk = (self.start < b) & (b <= self.stop)
            nodes, weights = np.polynomial.legendre.leggauss(8)
            times = (a + b) / 2 + nodes * (b - a) / 2
            slopes = (self.hazard(times * (1 + 1e-6)) - self.hazard(times * (1 - 1e-6))) / (2e-6 * times)
            weights *= slopes * (self.hazard(b) - self.hazard(a)) / (weights @ slopes)
            prior = sum(
                w * np.exp(self.log_intensity(self.c(t))) for t, w in zip(times, weights, strict=True)
            )
            quiet.append((prior, survive[at_risk].sum(0)))
            if (dead := at_risk & self.event & (self.stop == b)).any():
                events.append(
                    self.log_intensity(self.c(b)) + fail[dead].sum(0) + survive[at_risk & ~dead].sum(0)
                )
        return quiet, events

    def log_marginal(self, eta):
        quiet, events = self.parts(eta)
        return sum(prior @ np.expm1(spared) for prior, spared in quiet) + sum(map(logsumexp, events))

    def moments(self, eta, new_eta, time):
        """The posterior mean and variance, given eta, of A(time), and of a new subject's A and S."""
        quiet, events = self.parts(eta, time)
        rate = sum(prior * np.exp(spared) for prior, spared in quiet)
        laws = np.reshape([np.exp(log - logsumexp(log)) for log in events], (-1, len(self.v)))
        survive, fail = np.exp(self.chances([new_eta]))[:, 0]

        def of_sum(f):
            return rate @ f + np.sum(laws @ f), rate @ f**2 + np.sum(laws @ f**2 - (laws @ f) ** 2)

        first, second = (np.exp(rate @ (f - 1)) * np.prod(laws @ f) for f in (survive, survive**2))
        return of_sum(self.s), of_sum(fail), (first, second - first**2)
