"""The likelihood as the paper writes it, with every frailty explicit."""

import jax
import jax.numpy as jnp
from jax import Array


@jax.jit
def log_likelihood(
    beta: Array, frailty: Array, x: Array, exposure: Array, interval: Array, event: Array
) -> Array:
    """Each subject's log likelihood given its total `frailty` Z_i + W(s_i), in the paper's own form.

    `beta` is (coefficient, interval), `x` (subject, coefficient) and `exposure` (subject, interval).
    """
    log_hazard = x @ beta + frailty[:, None]
    at_exit = jnp.take_along_axis(log_hazard, interval[:, None], axis=1)[:, 0]
    return event * at_exit - jnp.sum(exposure * jnp.exp(jnp.where(exposure > 0, log_hazard, 0)), axis=1)
