"""The part of a field that its knots leave out.

At an address with one row it joins the individual frailty's integral. At a shared address it is the same
for everyone there, so it is sampled.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxsurv.blocks.centring import bounded_sd, partially_centre
from jaxsurv.numerics.polynomials import chebyshev_basis
from jaxsurv.numerics.span import Span


class Leftover(eqx.Module):
    span: Any
    log_share: Any  # a Chebyshev series in the log range: the sites' mean share of the field's variance

    def __call__(self, log_hypers: Array) -> Array:
        basis = chebyshev_basis(Span(*self.span).place_of(log_hypers[1]), len(self.log_share))
        return bounded_sd(log_hypers[0]) ** 2 * jnp.exp(basis @ self.log_share)


class Knots(eqx.Module):
    """A field at knots, with the variance that it leaves out; none, if the knots are the sites."""

    field: Any
    leftover: Leftover | None

    @property
    def size(self) -> int:
        return self.field.size

    def __call__(self, log_hypers: Array, standard: Array) -> tuple[Array, Array, Array]:
        values, log_density = self.field(log_hypers, standard)
        return values, log_density, self.leftover(log_hypers) if self.leftover else jnp.zeros(())


class SharedLeftovers(eqx.Module):
    leftover: Leftover
    scale: Any  # (address,): its sd over that of the mean leftover
    information: Any
    pull: Any

    @property
    def size(self) -> int:
        return len(self.scale)

    def __call__(self, log_hypers: Array, standard: Array) -> tuple[Array, Array, Array]:
        sd = jnp.sqrt(self.leftover(log_hypers)).astype(self.scale.dtype) * self.scale
        u, log_density = partially_centre(standard.astype(sd.dtype), sd, self.information, self.pull)
        return sd * u, log_density, jnp.zeros(())


class PerUnit(eqx.Module):
    """A `by=` field, which is sampled as the effect of a typical departure of its covariate."""

    latent: Any
    unit: Any

    @property
    def size(self) -> int:
        return self.latent.size

    def __call__(self, log_hypers: Array, standard: Array) -> tuple[Array, Array, Array]:
        values, *rest = self.latent(log_hypers.at[0].add(jnp.log(self.unit)), standard)
        return values / self.unit.astype(values.dtype), *rest
