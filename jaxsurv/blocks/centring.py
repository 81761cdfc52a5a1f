"""Partial centring: a Gaussian block sampled through an approximation to its conditional posterior."""

import jax.numpy as jnp
from jax import Array

# Far outside these bounds on the log of an sd the likelihood is flat or zero, and float32 fails.
_LOG_SD_BOUNDS = (-30.0, 8.0)


def bounded_sd(log_sd: Array) -> Array:
    return jnp.exp(jnp.clip(log_sd, *_LOG_SD_BOUNDS))


def partially_centre(standard: Array, sd: Array, information: Array, pull: Array) -> tuple[Array, Array]:
    """A block u ~ N(0, I), and its log-density in the coordinates `standard`, up to a constant.

    Were the log likelihood pull . (sd u) - information . (sd u)^2 / 2, then `standard` would be standard
    normal in the posterior at every `sd`. The change of variable is exact whatever the likelihood is.
    """
    variance = 1 / (1 + information * sd**2)
    u = variance * sd * pull + jnp.sqrt(variance) * standard
    return u, 0.5 * jnp.sum((jnp.log(variance) - u * u).astype(jnp.float64))
