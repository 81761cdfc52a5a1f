"""Partial centring: a Gaussian block sampled through an approximation to its conditional posterior."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

# Far outside these bounds on the log of an sd the likelihood is flat or zero, and float32 fails.
_LOWEST_LOG_SD, _HIGHEST_LOG_SD = -30.0, 8.0


def bounded_sd(log_sd: Array, highest: float = _HIGHEST_LOG_SD) -> Array:
    return jnp.exp(jnp.clip(log_sd, _LOWEST_LOG_SD, highest))


def partially_centre(standard: Array, sd: Array, information: Array, pull: Array) -> tuple[Array, Array]:
    """A block u ~ N(0, I), and its log-density in the coordinates `standard`, up to a constant.

    Were the log likelihood pull . (sd u) - information . (sd u)^2 / 2, then `standard` would be standard
    normal in the posterior at every `sd`. The change of variable is exact whatever the likelihood is.
    """
    variance = 1 / (1 + information * sd**2)
    u = variance * sd * pull + jnp.sqrt(variance) * standard
    return u, 0.5 * jnp.sum((jnp.log(variance) - u * u).astype(jnp.float64))


def partially_centre_jointly(
    standard: Array, root: Array, information: Array, pull: Array
) -> tuple[Array, Array]:
    """`partially_centre` for one vector root @ u, whose entries the prior correlates."""
    precision = jnp.eye(len(root)) + root.T @ (information[:, None] * root)
    # An upper factor keeps each coordinate with its own entry, however far the data outweigh the prior.
    upper = jnp.flip(jnp.linalg.cholesky(jnp.flip(precision)))
    u = solve_triangular(upper, solve_triangular(upper, root.T @ pull) + standard, trans=1)
    return u, -jnp.sum(jnp.log(jnp.diagonal(upper)) + u * u / 2)
