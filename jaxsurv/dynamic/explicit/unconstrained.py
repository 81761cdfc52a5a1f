"""The explicit model in non-centred coordinates: one flat vector with no constraint."""

from itertools import accumulate
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.blocks.hyperparameters import Scores
from jaxsurv.blocks.walk import first_log_density
from jaxsurv.dynamic.explicit.joint import Joint, State


class Noise(NamedTuple):
    """The Gaussian blocks, each standard normal under the prior. Those that the model lacks are empty."""

    steps: Any  # (path * (intervals - 1),)
    frailty: Any
    field: Any

    @classmethod
    def sizes(cls, joint: Joint) -> "Noise":
        subjects, paths = joint.x.shape
        frailties, sites = subjects if joint.frailty_prior else 0, len(joint.distance) if joint.kernel else 0
        return cls(paths * len(joint.ticks), frailties, sites)


def non_centred(joint: Joint, first: Array, log_hypers: Array, root: Array | None, noise: Noise) -> State:
    """`log_hypers` follow `Priors.hypers`, and `root` is the Cholesky factor of any correlations."""
    count = joint.x.shape[1]
    state = State(first[:count, None], first[count:])
    if joint.walk_priors:
        sd, steps = jnp.exp(log_hypers[:count]), noise.steps.reshape(count, -1) * jnp.sqrt(joint.ticks)
        steps = sd[:, None] * (steps if root is None else root @ steps)
        state = state._replace(
            paths=jnp.cumsum(jnp.hstack([state.paths, steps]), axis=1),
            walk_variance=sd**2,
            walk_correlation=None if root is None else root @ root.T,
        )
    if joint.frailty_prior:
        sd = jnp.exp(log_hypers[len(joint.walk_priors)])
        state = state._replace(frailty=sd * noise.frailty, frailty_variance=sd**2)
    if joint.kernel:
        sd, decay = jnp.exp(log_hypers[-2]), jnp.exp(-log_hypers[-1])
        field = sd * (joint.field_root(decay) @ noise.field)
        state = state._replace(field=field, field_variance=sd**2, decay=decay)
    return state


class Unconstrained(eqx.Module):
    """A point holds the first values, the hyperparameters' scores, the correlations and the `Noise`."""

    joint: Joint
    scores: Scores
    origin: Any  # the first values at a point of zeros: the crude rate, and no effects
    scale: Any  # of the first values

    @classmethod
    def of(cls, joint: Joint) -> "Unconstrained":
        scale = np.r_[1, 1 / np.hstack([joint.x[:, 1:], joint.x_constant]).std(0)]
        origin = np.r_[np.log(joint.event.sum() / joint.exposure.sum()), np.zeros(len(scale) - 1)]
        return cls(joint, Scores.of(joint.hyperpriors), origin, scale)

    @property
    def sizes(self) -> list[int]:
        correlations = self.joint.correlation.size if self.joint.correlation else 0
        return [len(self.origin), self.scores.size, correlations, *Noise.sizes(self.joint)]

    @property
    def initial_point(self) -> np.ndarray:
        scores = self.scores.plausible(self.joint.hyperpriors)
        return np.r_[np.zeros(len(self.origin)), scores, np.zeros(sum(self.sizes[2:]))]

    def starts(self, count: int, seed: int) -> tuple[np.ndarray, State]:
        """Dispersed points for `count` chains, and their states. The Gaussian blocks follow their priors."""
        spread = np.repeat([0.3, 0.4, 0.4, 1, 1, 1], self.sizes)
        offsets = spread * np.random.default_rng(seed).normal(size=(count, len(spread)))
        events = self.joint.event.sum()
        lowest = events * (self.origin[0] - 1) - 2 * events - 20  # well below the crude rate's log likelihood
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
            root, correlation_density = correlation(log_hypers[: correlation.walks], angles)
            log_prior += correlation_density
        return non_centred(self.joint, first, log_hypers, root, Noise(*noise)), log_prior

    @jax.jit
    def state(self, point: Array) -> State:
        return self._evaluate(point)[0]

    @jax.jit
    def log_density(self, point: Array) -> Array:
        state, log_prior = self._evaluate(point)
        return log_prior + jnp.sum(self.joint.log_likelihood(state))

    def report(self, point: Array) -> dict[str, Array]:
        return self.joint.report(self.state(point))
