"""The individual frailty Z. The engine integrates it out; see `numerics.frailty_integral`."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm


@jax.jit
def frailty_log_density(frailty: Array, variance: Array) -> Array:
    """log p(Z | sigma_Z^2), with the Z_i independent N(0, sigma_Z^2)."""
    return jnp.sum(norm.logpdf(frailty, scale=jnp.sqrt(variance)))
