"""The auxiliary-variable Gibbs sampler of the thinning model. It uses no quadrature.

Its state is the coefficients and the jump U_k at each event time. A sweep draws
1. b_jk ~ Bernoulli(r_j (1 - U_k) / (1 - r_j U_k)) for each survivor, then U_k ~ Beta(d_k, c + sum_j b_jk);
2. the prior's jumps between events, keeping each with the chance that all who are at risk survive it;
3. the coefficients given all the jumps, by random-walk Metropolis.
"""

import jax
import numpy as np

from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.host import HostSampler
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.target import independent_priors, log_prior
from jaxsurv.inference.device import Plan
from jaxsurv.inference.session import Prepared

_WARM_UP = 150
_ACCEPTANCE = 0.35
_log_priors = jax.jit(jax.vmap(log_prior, (0, None, None)))


class Gibbs(HostSampler):
    def __init__(self, definition: BetaDefinition, prepared: Prepared, plan: Plan, seed: int) -> None:
        super().__init__(plan, seed, _WARM_UP)
        timeline, (mean, self.root, _) = definition.timeline, prepared.start
        self.timeline, self.process, self.x = timeline, definition.process, definition.x
        self.deaths, self.c = (
            timeline.deaths[timeline.event_rows],
            definition.stretches.last[timeline.event_rows],
        )
        self.events, self.survivors = np.nonzero(timeline.holds(2 * timeline.event_rows + 1))
        self.prior = jax.device_put((definition.x.T, independent_priors(definition)))
        self.steps = 1 + len(mean)
        starts = np.random.default_rng(seed).normal(size=(self.chains, len(mean)))
        self.state |= {
            "coefficients": mean + starts @ self.root.T,
            "jumps": np.tile(
                self.deaths / (self.deaths + self.c + timeline.sizes[2 * timeline.event_rows + 1]),
                (self.chains, 1),
            ),
            "step": 2.4 / np.sqrt(len(mean)),
        }

    def _draw_jumps(
        self, random: np.random.Generator, coefficients: np.ndarray, jumps: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """New jumps at the event times; and every pair of a subject and a jump that it has survived."""
        timeline, r = self.timeline, Risks.of(self.x @ coefficients, None).value
        risk, jump = r[self.survivors], jumps[self.events]
        exposed = random.random(len(risk)) * (1 - risk * jump) < risk * (1 - jump)
        jumps = random.beta(self.deaths, self.c + np.bincount(self.events, exposed, len(self.deaths)))
        times, v = self.process.draw_jumps(random, 0.0, timeline.cuts[-1], len(timeline))
        s, at_risk = -np.expm1(-v), timeline.holds(2 * timeline.row_of(times))
        kept = random.random(len(s)) < np.prod(1 - at_risk * r * s[:, None], axis=1)
        which, subjects = np.nonzero(at_risk[kept])
        return jumps, (np.r_[self.survivors, subjects], np.r_[jumps[self.events], s[kept][which]])

    def _log_densities(
        self, points: np.ndarray, survived: tuple[tuple[np.ndarray, np.ndarray], ...]
    ) -> np.ndarray:
        risks = Risks.of(points @ self.x.T, None)
        with np.errstate(divide="ignore"):
            pairs = zip(risks.value, survived, strict=True)
            survivals = [np.log(1 - r[subjects] * sizes).sum() for r, (subjects, sizes) in pairs]
        return np.asarray(_log_priors(points, *self.prior)) + risks.log @ self.timeline.event + survivals

    def _sweep(self, random: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        state, points = self.state, self.state["coefficients"]
        chains = zip(points, state["jumps"], strict=True)
        jumps, survived = zip(*(self._draw_jumps(random, *chain) for chain in chains), strict=True)
        values, acceptance = self._log_densities(points, survived), np.zeros(self.chains)
        for _ in range(self.steps):
            proposals = points + state["step"] * random.normal(size=points.shape) @ self.root.T
            proposed = self._log_densities(proposals, survived)
            accepted = proposed > values - random.exponential(size=self.chains)
            points, values = (
                np.where(accepted[:, None], proposals, points),
                np.where(accepted, proposed, values),
            )
            acceptance += accepted / self.steps
        if self.warming:
            state["step"] = state["step"] * np.exp(0.1 * (acceptance.mean() - _ACCEPTANCE))
        state |= {"coefficients": points, "jumps": np.array(jumps)}
        return points, {"acceptance_rate": acceptance}
