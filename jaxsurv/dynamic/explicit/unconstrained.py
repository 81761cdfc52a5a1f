"""The explicit model in non-centred coordinates: one flat vector with no constraint."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.blocks.hyperparameters import Scores
from jaxsurv.blocks.walk import first_log_density
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.explicit.joint import Joint
from jaxsurv.dynamic.explicit.state import State


def noise_sizes(joint: Joint) -> list[int]:
    """The Gaussian blocks, each standard normal under the prior: the walks' steps, then each term."""
    return [joint.observed.x.shape[1] * len(joint.ticks), *(term.structure.rank for term in joint.terms)]


def non_centred(
    joint: Joint, first: Array, log_hypers: Array, root: Array | None, noise: Sequence[Any]
) -> State:
    """`log_hypers` follow `Priors.hypers`, and `root` is the Cholesky factor of any correlations."""
    count = joint.observed.x.shape[1]
    state = State(first[:count, None], first[count:])
    if joint.walk_priors:
        sd = jnp.exp(log_hypers[: len(joint.walk_priors)])
        steps = noise[0].reshape(count, -1) * jnp.sqrt(joint.ticks)
        steps = joint.by_path(sd)[:, None] * (steps if root is None else root @ steps)
        state = state._replace(
            paths=jnp.cumsum(jnp.hstack([state.paths, steps]), axis=1),
            walk_variance=sd**2,
            walk_correlation=None if root is None else root @ root.T,
        )
    named = {prior.name: log_hypers[k] for k, prior in enumerate(joint.hyperpriors)}
    for term, standard in zip(joint.terms, noise[1:], strict=True):
        state = term.placed(state, named, standard)
    return state


class Unconstrained(eqx.Module):
    """A point holds the first values, the hyperparameters' scores, the correlations and the noise."""

    joint: Joint
    scores: Scores
    origin: Any  # the first values at a point of zeros: the crude rate, and no effects
    scale: Any  # of the first values
    events: Any
    frailty_order: Any  # so that a point means the same whatever the order of the rows; None without Z

    @classmethod
    def of(cls, definition: Definition) -> "Unconstrained":
        joint, study, baselines = Joint.of(definition), definition.study, len(definition.baseline_names)
        sds = definition.scaling.sd
        return cls(
            joint,
            Scores.of(joint.hyperpriors),
            origin=np.r_[np.full(baselines, definition.log_rate), np.zeros(len(sds))],
            scale=np.r_[np.ones(baselines), 1 / sds[np.argsort(~definition.varying, kind="stable")]],
            events=np.asarray(study.total(study.event)),
            frailty_order=joint.observed.copies.ranks(study) if definition.formula.frailty else None,
        )

    @property
    def sizes(self) -> list[int]:
        correlations = self.joint.correlation.size if self.joint.correlation else 0
        return [len(self.origin), self.scores.size, correlations, *noise_sizes(self.joint)]

    @property
    def initial_point(self) -> np.ndarray:
        scores = self.scores.plausible(self.joint.hyperpriors)
        return np.r_[np.zeros(len(self.origin)), scores, np.zeros(sum(self.sizes[2:]))]

    def starts(self, count: int, seed: int) -> tuple[np.ndarray, State]:
        """Dispersed points for `count` chains, and their states. The Gaussian blocks follow their priors."""
        spread = np.repeat([0.3, 0.4, 0.4, *np.ones(len(self.sizes) - 3)], self.sizes)
        offsets = spread * np.random.default_rng(seed).normal(size=(count, len(spread)))
        at_crude_rate = self._states(self.initial_point + 0 * offsets)[1][0]
        lowest = float(at_crude_rate - 2 * self.events - 20)
        for _ in range(60):
            states, log_likelihoods = jax.device_get(self._states(points := self.initial_point + offsets))
            # A wide prior gives hazards so absurd that no chain finds its way back.
            if not (absurd := ~(log_likelihoods > lowest)).any():
                break
            offsets[absurd] /= 2
        return points, states

    @jax.jit
    def _states(self, points: Array) -> tuple[State, Array]:
        states = jax.lax.map(lambda point: self.state(point), points)
        return states, jax.lax.map(lambda state: self.joint.log_likelihood(state).sum(), states)

    def _evaluate(self, point: Array) -> tuple[State, Array]:
        """The state, and the point's log prior up to a constant."""
        first, scores, angles, *noise = jnp.split(point, list(accumulate(self.sizes[:-1])))
        first, root = self.origin + self.scale * first, None
        log_hypers, log_prior = self.scores(scores)
        log_prior += first_log_density(first, self.joint.first) - sum(each @ each for each in noise) / 2
        if correlation := self.joint.correlation:
            root, correlation_density = correlation(self.joint.by_path(log_hypers), angles)
            log_prior += correlation_density
        if self.frailty_order is not None:  # Z is the first term
            noise[1] = noise[1][self.frailty_order]
        return non_centred(self.joint, first, log_hypers, root, noise), log_prior

    @jax.jit
    def state(self, point: Array) -> State:
        return self._evaluate(point)[0]

    @jax.jit
    def log_density(self, point: Array) -> Array:
        state, log_prior = self._evaluate(point)
        return log_prior + jnp.sum(self.joint.log_likelihood(state))

    def report(self, point: Array) -> dict[str, Array]:
        return self.joint.report(self.state(point))
