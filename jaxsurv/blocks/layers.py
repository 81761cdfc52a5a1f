"""Shared and areal terms as layers of values, sampled from the coarsest to the finest.

Wards overlap with a field, and hospitals with their districts, so the data fix only their sum. Each layer is
therefore centred on its distribution given the coarser ones, with the finer ones integrated out.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxsurv.blocks.centring import bounded_sd
from jaxsurv.numerics.polynomials import chebyshev_basis
from jaxsurv.numerics.span import Span

_DENSE_FROM = 1 / 16  # the share of a matrix that is filled


class Scale(eqx.Module):
    """A layer's sd among the hyperparameters. BYM2's two layers divide one variance between them."""

    sd: int = eqx.field(static=True)
    mixing: int | None = eqx.field(static=True, default=None)
    structured: bool = eqx.field(static=True, default=False)

    def log_sd(self, log_hypers: Any) -> Any:
        if self.mixing is None:
            return log_hypers[self.sd]
        xp = log_hypers.__array_namespace__()
        log_mixing = xp.minimum(log_hypers[self.mixing], -1e-12)
        return log_hypers[self.sd] + (log_mixing if self.structured else xp.log(-xp.expm1(log_mixing))) / 2


class Dilution(eqx.Module):
    """How a layer's log information and pull change with the sd of a finer layer."""

    scale: Scale
    floor: Any  # a variance below which the finer layer makes little difference
    span: Any  # of log(floor + variance)
    series: Any  # (order, 2, coordinate)

    def __call__(self, log_hypers: Array, log_stretch: Array) -> Array:
        variance = bounded_sd(self.scale.log_sd(log_hypers) - log_stretch) ** 2
        basis = chebyshev_basis(Span(*self.span).place_of(jnp.log(self.floor + variance)), len(self.series))
        return jnp.tensordot(basis.astype(self.series.dtype), self.series, 1)


class Overlap(eqx.Module):
    """A matrix that averages a coarser term's values within each of a layer's units."""

    weight: Any  # the whole matrix, if there are no `columns`
    columns: Any
    rows: Any  # None when there is one entry in each
    units: int = eqx.field(static=True)

    @classmethod
    def of(cls, matrix: sparse.csr_array, dtype: Any) -> "Overlap":
        units, counts = matrix.shape[0], np.diff(matrix.indptr)
        if counts.max() <= 1:
            columns = np.zeros(units, np.int32)
            columns[counts > 0] = matrix.indices
            return cls(matrix.sum(1).astype(dtype), columns, None, units)
        if matrix.nnz >= _DENSE_FROM * np.prod(matrix.shape):
            return cls(matrix.toarray().astype(dtype), None, None, units)
        rows = np.repeat(np.arange(units, dtype=np.int32), counts)
        return cls(matrix.data.astype(dtype), matrix.indices.astype(np.int32), rows, units)

    def __call__(self, values: Array) -> Array:
        if self.columns is None:
            return self.weight @ values
        terms = self.weight * values.at[self.columns].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
        if self.rows is None:
            return terms
        return jax.ops.segment_sum(terms, self.rows, self.units, True, mode="promise_in_bounds")


class Shear(eqx.Module):
    """What the coarser terms add to each unit's mean log hazard, beyond what they did at set-up."""

    overlaps: tuple[Overlap, ...]
    responses: tuple[
        Any, ...
    ]  # (level, coarser unit): the levels' response, as seen within this layer's units
    means: Any  # (level, unit): each level's column, averaged within the units
    origin: Any  # (unit,)

    def __call__(self, coarser: Sequence[Array]) -> Array:
        direct = sum(overlap(values) for overlap, values in zip(self.overlaps, coarser, strict=True))
        levels = sum(response @ values for response, values in zip(self.responses, coarser, strict=True))
        return direct - levels @ self.means - self.origin


class Basis(Protocol):
    def __call__(
        self, sd: Array, standard: Array, information: Array, pull: Array, offset: Array | None
    ) -> tuple[Array, Array]:
        """The values and the log-density of `standard`. `offset` is what a `Shear` gives."""
        ...


class Layer(eqx.Module):
    basis: Basis
    centring: Any  # (2, coordinate): the log information and the pull, as the basis defines them
    scale: Scale
    dilutions: tuple[Dilution, ...]
    shear: Shear | None
    rank: int = eqx.field(static=True)  # its place among all the model's layers

    @property
    def size(self) -> int:
        return self.centring.shape[1]

    def __call__(
        self, log_hypers: Array, log_stretch: Array, standard: Array, coarser: Sequence[Array]
    ) -> tuple[Array, Array]:
        log_information, pull = sum(
            (change(log_hypers, log_stretch) for change in self.dilutions), self.centring
        )
        sd = bounded_sd(self.scale.log_sd(log_hypers) - log_stretch)
        return self.basis(sd, standard, jnp.exp(log_information), pull, self.shear and self.shear(coarser))


class Layers(eqx.Module):
    """One term's layers. Its values are their sum."""

    layers: tuple[Layer, ...]

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    def paired(self, standard: Array) -> list[tuple[Layer, Array]]:
        ends = np.cumsum([layer.size for layer in self.layers])
        return list(zip(self.layers, jnp.split(standard, ends[:-1]), strict=True))
