"""A full evolution matrix U = D R D: the prior of the walks' correlations R, given their sds D.

An inverse Wishart U is an inverse gamma prior on each variance times such a conditional, so both priors
on U leave the variances to `blocks.hyperparameters`.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from scipy import special

from jaxsurv.spec.priors import Prior

_SPREAD = 0.5  # of a partial correlation's inverse tanh, for each unit of its coordinate


class CorrelationPrior(eqx.Module):
    constant: Any
    power: Any  # of R's determinant
    scale: Any  # the inverse Wishart's, or None for LKJ
    walks: int = eqx.field(static=True)

    @classmethod
    def of(cls, prior: Prior, walks: int) -> "CorrelationPrior":
        if prior.family == "lkj":
            (concentration,), counts = prior.arguments, np.arange(1, walks)
            shape = concentration + (counts - 1) / 2
            constant = -counts @ ((2 * shape - 1) * np.log(2) + special.betaln(shape, shape))
            return cls(np.asarray(constant), np.asarray(concentration - 1), None, walks)
        df, scale = prior.arguments
        constant = walks * ((walks - 1) / 2 * np.log(scale / 2) + special.gammaln((df - walks + 1) / 2))
        constant -= special.multigammaln(df / 2, walks)
        return cls(np.asarray(constant), np.asarray(-(df + walks + 1) / 2), np.asarray(scale), walks)

    @property
    def size(self) -> int:
        return self.walks * (self.walks - 1) // 2

    def __call__(self, log_sd: Array, point: Array) -> tuple[Array, Array]:
        """R's Cholesky factor from `size` free coordinates, and their log-density up to a constant."""
        below = np.tril_indices(self.walks, -1)
        angle = jnp.zeros((self.walks, self.walks)).at[below].set(_SPREAD * point)
        log_rest = np.log(2) - jnp.logaddexp(angle, -angle)  # of sqrt(1 - partial correlation^2)
        root = (jnp.tanh(angle) + jnp.eye(self.walks)) * jnp.exp(jnp.cumsum(log_rest, axis=1) - log_rest)
        log_jacobian = jnp.sum(log_rest * (self.walks - np.arange(self.walks)))
        return root, correlation_log_density(root, log_sd, self) + log_jacobian


@jax.jit
def correlation_log_density(root: Array, log_sd: Array, prior: CorrelationPrior) -> Array:
    """log p(R | D) over the entries below R's diagonal, from its Cholesky factor `root`."""
    log_density = prior.constant + 2 * prior.power * jnp.sum(jnp.log(jnp.diagonal(root)))
    if prior.scale is None:
        return log_density
    inflation = jnp.sum(solve_triangular(root, jnp.eye(prior.walks), lower=True) ** 2, axis=0)
    by_walk = (prior.walks - 1) * log_sd + prior.scale / 2 * (inflation - 1) * jnp.exp(-2 * log_sd)
    return log_density - jnp.sum(by_walk)


def below_diagonal(correlation: Array) -> Array:
    """The correlations in the order of `Definition.correlation_names`."""
    return correlation[np.tril_indices(len(correlation), -1)]
