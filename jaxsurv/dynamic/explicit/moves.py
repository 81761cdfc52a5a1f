"""One sweep of the block sampler of Bastos & Gamerman (2006)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import log_ndtr, ndtr, ndtri

from jaxsurv.dynamic.explicit.joint import Joint
from jaxsurv.dynamic.explicit.state import State
from jaxsurv.dynamic.explicit.terms import Term
from jaxsurv.dynamic.priors import CORRELATION
from jaxsurv.inference.metropolis import metropolis
from jaxsurv.spec.priors import Hyperprior, Prior

Moved = tuple[State, Array]  # with each Metropolis move's acceptance probability
Move = Callable[[Array, State, Array], Moved]  # of a key, the state and those moves' scales


def is_conjugate(hyperprior: Hyperprior) -> bool:
    return hyperprior.power == 2 and hyperprior.prior.family == "inverse_gamma"


def draw_variance(key: Array, hyperprior: Hyperprior, count: int, squares: Array) -> Array:
    """The conjugate draw, given `count` independent normal values with this sum of `squares`."""
    shape, scale = hyperprior.prior.arguments
    return (scale + squares / 2) / random.gamma(key, shape + count / 2)


def draw_covariance(key: Array, prior: Prior, steps: Array) -> Array:
    """The conjugate draw of U from `steps` (walk, step) of unit tick. It is U^-1 that is Wishart."""
    (df, scale), (walks, count) = prior.arguments, steps.shape
    diagonal_key, below_key = random.split(key)
    diagonal = jnp.sqrt(random.chisquare(diagonal_key, df + count - jnp.arange(walks)))
    bartlett = jnp.diag(diagonal) + jnp.tril(random.normal(below_key, (walks, walks)), -1)
    half = solve_triangular(
        bartlett, jnp.linalg.cholesky(scale * jnp.eye(walks) + steps @ steps.T).T, lower=True
    )
    return half.T @ half


def move_decay(
    key: Array, decay: Array, log_density: Callable[[Array], Array], sd: Array
) -> tuple[Array, Array]:
    """Propose from N(decay, sd^2) cut off at zero. Hastings' factor is Phi(current / sd) / Phi(new / sd)."""

    def propose(key: Array, current: Array) -> Array:
        return current - sd * ndtri(random.uniform(key) * ndtr(current / sd))

    return metropolis(key, decay, log_density, propose, lambda origin, _: -log_ndtr(origin / sd))


class Sweep(eqx.Module):
    """Every block in turn. A Metropolis move's scale is the root of the paper's V."""

    joint: Joint

    def moves(self) -> list[tuple[Move, list[Any]]]:
        """Each move, with a name for each Metropolis step in it, or the number of its path or column."""
        joint, observed = self.joint, self.joint.observed
        paths, columns = observed.x.shape[1], observed.x_constant.shape[1]
        of_block: dict[str, tuple[Move, list[Any]]] = {
            "paths": (self._move_paths, list(range(paths))),
            "constant": (self._move_constant, list(range(paths, paths + columns))),
            "walk_variance": (
                self._move_walk_variance,
                [joint.walk_priors[k].name for k in self.metropolis_walks],
            ),
            "walk_correlation": (self._move_walk_correlation, [] if joint.wishart else [CORRELATION]),
        }
        moves = [of_block[block] for block in joint.blocks if block in of_block]
        for term in joint.terms:
            moves.append((partial(self._move_values, term), [term.label]))
            moves.append(
                (
                    partial(self._move_variance, term),
                    [] if is_conjugate(term.sd_prior) else [term.sd_prior.name],
                )
            )
            if term.shape_prior:
                moves.append((partial(self._move_shape, term), [term.shape_prior.name]))
        return moves

    def log_density(self, state: State) -> Array:
        return self.joint.log_density(state)

    def report(self, state: State) -> dict[str, Array]:
        return self.joint.report(state)

    def __call__(self, key: Array, state: State, scales: Array) -> Moved:
        rates, start, moves = [], 0, self.moves()
        for move_key, (move, steps) in zip(random.split(key, len(moves)), moves, strict=True):
            state, rate = move(move_key, state, scales[start : start + len(steps)])
            rates.append(rate)
            start += len(steps)
        return state, jnp.hstack(rates)

    def _step(
        self,
        key: Array,
        state: State,
        block: str,
        colour: Callable[[Array], Array],
        index: Any = None,
        shape: tuple[int, ...] = (),
    ) -> Moved:
        """A symmetric proposal: the value plus `colour` of standard normal noise of its shape, or `shape`."""
        value, rate = metropolis(
            key,
            state.part(block, index),
            self.joint.full_conditional(block, state, index),
            lambda key, current: current + colour(random.normal(key, shape or current.shape)),
        )
        return state.replaced(block, value, index), rate

    def _each_row(
        self, key: Array, state: State, block: str, sds: Array, colour: Callable[[Array], Array]
    ) -> Moved:
        def move(state: State, row: tuple[Array, Array, Array]) -> Moved:
            row_key, index, sd = row
            return self._step(row_key, state, block, lambda noise: colour(sd * noise), index)

        return jax.lax.scan(move, state, (random.split(key, len(sds)), jnp.arange(len(sds)), sds))

    def _first_sds(self) -> Array:
        """Each first value's prior sd given the others."""
        first = self.joint.first
        return jnp.sum((first.matrix / first.scale[:, None]) ** 2, axis=0) ** -0.5

    def _move_paths(self, key: Array, state: State, scales: Array) -> Moved:
        """A path's proposal has its prior's covariance Lambda_k^-1, so it is itself a random walk."""
        sds = self._first_sds()[: len(scales), None]
        if self.joint.walk_priors:
            variance = self.joint.by_path(state.walk_variance)
            if self.joint.correlation:
                variance = variance / jnp.diagonal(jnp.linalg.inv(state.walk_correlation))
            sds = jnp.hstack([sds, jnp.sqrt(variance[:, None] * self.joint.ticks)])
        return self._each_row(key, state, "paths", scales[:, None] * sds, jnp.cumsum)

    def _move_constant(self, key: Array, state: State, scales: Array) -> Moved:
        return self._each_row(key, state, "constant", scales * self._first_sds()[-len(scales) :], jnp.asarray)

    def _move_on_log(self, key: Array, state: State, block: str, scale: Array, index: Any = None) -> Moved:
        conditional = self.joint.full_conditional(block, state, index)
        log_value, rate = metropolis(
            key,
            jnp.log(state.part(block, index)),
            lambda log_value: conditional(jnp.exp(log_value)) + log_value,
            lambda key, current: current + scale * random.normal(key),
        )
        return state.replaced(block, jnp.exp(log_value), index), rate

    def _unit_steps(self, state: State) -> Array:
        return jnp.diff(state.paths) / jnp.sqrt(self.joint.ticks)

    def _move_walk_variance(self, key: Array, state: State, scales: Array) -> Moved:
        joint, steps = self.joint, self._unit_steps(state)
        if joint.wishart:
            covariance = draw_covariance(key, joint.wishart, steps)
            variance = jnp.diagonal(covariance)
            correlation = covariance / jnp.sqrt(jnp.outer(variance, variance))
            return state._replace(walk_variance=variance, walk_correlation=correlation), jnp.zeros(0)
        keys, others = random.split(key, len(steps)), self.metropolis_walks
        for k, prior in enumerate(joint.walk_priors):
            if k not in others:
                own = steps[np.equal(joint.walk_of_path, k)]
                variance = draw_variance(keys[k], prior, own.size, jnp.sum(own**2))
                state = state.replaced("walk_variance", variance, k)
        if not others:
            return state, jnp.zeros(0)

        def move(state: State, row: tuple[Array, Array]) -> Moved:
            return self._move_on_log(keys[row[0]], state, "walk_variance", row[1], row[0])

        return jax.lax.scan(move, state, (jnp.array(others), scales))

    @property
    def metropolis_walks(self) -> list[int]:
        """The walks whose variances have no conjugate draw. Beside an LKJ prior, none has."""
        joint = self.joint
        if joint.correlation:
            return [] if joint.wishart else list(range(len(joint.walk_priors)))
        return [k for k, prior in enumerate(joint.walk_priors) if not is_conjugate(prior)]

    def _move_walk_correlation(self, key: Array, state: State, scales: Array) -> Moved:
        if self.joint.wishart:  # it was drawn with the variances
            return state, jnp.zeros(0)

        # A proposal that is not positive definite has no density, and is rejected.
        def symmetric(noise: Array) -> Array:
            return scales[0] * (jnp.tril(noise, -1) + jnp.tril(noise, -1).T)

        return self._step(key, state, "walk_correlation", symmetric)

    def _move_values(self, term: Term, key: Array, state: State, scales: Array) -> Moved:
        sd, blocks = scales[0] * jnp.sqrt(term.variance(state)), term.blocks

        def colour(noise: Array) -> Array:
            return sd * term.structure.colour(noise, term.shape(state))

        return self._step(key, state, blocks.values, colour, blocks.key, (term.structure.rank,))

    def _move_variance(self, term: Term, key: Array, state: State, scales: Array) -> Moved:
        if len(scales):
            return self._move_on_log(key, state, term.blocks.variance, scales[0], term.blocks.key)
        variance = draw_variance(key, term.sd_prior, term.structure.rank, term.squares(state))
        return state.replaced(term.blocks.variance, variance, term.blocks.key), jnp.zeros(0)

    def _move_shape(self, term: Term, key: Array, state: State, scales: Array) -> Moved:
        block, index = term.blocks.shape, term.blocks.key
        assert block and term.shape_prior
        if not term.has_range:
            return self._move_on_log(key, state, block, scales[0], index)
        conditional, sd = (
            self.joint.full_conditional(block, state, index),
            scales[0] / term.shape_prior.typical,
        )
        decay, rate = move_decay(key, term.shape(state), conditional, sd)
        return state.replaced(block, decay, index), rate
