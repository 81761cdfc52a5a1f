"""The spatial frailty W ~ N(0, sigma_W^2 Omega(phi))."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import multivariate_normal
from numpy.polynomial.chebyshev import chebvander

from jaxsurv.blocks.centring import bounded_sd, partially_centre
from jaxsurv.blocks.random import Adapted, Curvature
from jaxsurv.blocks.ridge import ridge_log_sds
from jaxsurv.numerics.polynomials import chebyshev_basis
from jaxsurv.numerics.range_table import JITTER, RangeTable
from jaxsurv.numerics.span import Span, chebyshev_fit, chebyshev_nodes
from jaxsurv.spec.kernels import Kernel


@partial(jax.jit, static_argnums=4)
def field_log_density(field: Array, variance: Array, decay: Array, distance: Array, kernel: Kernel) -> Array:
    """log p(W | sigma_W^2, phi) at distinct sites, by a dense factorisation."""
    correlation = kernel(decay * distance) + JITTER * jnp.eye(len(field))
    return jnp.asarray(multivariate_normal.logpdf(field, jnp.zeros_like(field), variance * correlation))


class Field(eqx.Module):
    """W = sigma_W root(range) u, with u partially centred at every range."""

    root: RangeTable
    span: Any  # the log ranges that the series cover
    log_information: Any  # (order, coordinate)
    pull: Any  # (order, coordinate)

    @classmethod
    def adapted(
        cls,
        root: RangeTable,
        span: Span,
        information: np.ndarray,
        log_hypers: np.ndarray,
        curvature: Curvature,
        dtype: Any,
    ) -> Adapted:
        """Centre on W's conditional mean. `information` holds a row for each node."""
        log_sds = ridge_log_sds(information, span, log_hypers)
        sd = np.exp(log_sds)[:, None]
        stiffness = 1 + sd**2 * information
        pull = _conditional_mean(root, stiffness, sd, curvature) * stiffness
        at_nodes = np.log(information + 1e-9), pull
        series = [chebyshev_fit(values).astype(dtype) for values in at_nodes]
        field = cls(root, np.array([span.low, span.high]), *series)
        return Adapted(field, np.mean(stiffness - 1, axis=0), (span, log_sds))

    @property
    def size(self) -> int:
        return self.pull.shape[1]

    def __call__(self, log_hypers: Array, standard: Array) -> tuple[Array, Array]:
        dtype = self.pull.dtype
        sd = bounded_sd(log_hypers[0]).astype(dtype)
        basis = chebyshev_basis(Span(*self.span).place_of(log_hypers[1]), len(self.pull)).astype(dtype)
        information = jnp.exp(basis @ self.log_information)
        u, log_density = partially_centre(standard.astype(dtype), sd, information, basis @ self.pull)
        return self.root.apply(basis, sd * u), log_density


def _conditional_mean(
    root: RangeTable, stiffness: np.ndarray, sd: np.ndarray, curvature: Curvature
) -> np.ndarray:
    """E(u) / sd at every node at once, by conjugate gradients with `stiffness` as the preconditioner."""
    nodes = len(stiffness)
    basis = chebvander(chebyshev_nodes(nodes), nodes - 1)
    residual = root.backward(basis, np.tile(curvature.linear - curvature.level_pull, (nodes, 1)))
    mean, direction, previous = np.zeros_like(residual), np.zeros_like(residual), np.ones((nodes, 1))
    for _ in range(200):
        size = np.sum(residual**2 / stiffness, axis=1, keepdims=True)
        if np.max(sd.clip(0.1) ** 2 * size) < 1e-2:  # the error in posterior sds, squared and summed
            break
        direction = residual / stiffness + size / previous * direction
        product = direction + sd**2 * root.backward(basis, curvature.times(root.forward(basis, direction)))
        step = size / np.sum(direction * product, axis=1, keepdims=True).clip(1e-300)
        mean, residual, previous = mean + step * direction, residual - step * product, size.clip(1e-300)
    return mean
