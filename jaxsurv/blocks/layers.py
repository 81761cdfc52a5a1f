"""Shared and areal terms as layers of values, sampled from the coarsest to the finest.

Wards overlap with a field, and hospitals with their districts, so the data fix only their sum. Each layer is
therefore centred on its distribution given the coarser ones, with the finer ones integrated out.
"""

from collections.abc import Sequence
from functools import reduce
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
from jaxsurv.numerics.staged_solve import take

_SPARSE_COST = 16  # of an entry of a sparse matrix, over that of a dense one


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
    """The curvature between a layer and a coarser term: a sparse matrix, less a dense one of low rank."""

    weights: Any  # of the sparse matrix's entries
    columns: Any
    rows: Any  # None when there is one entry in each
    left: Any  # (rank, unit)
    right: Any  # (rank, coarser unit)

    def __matmul__(self, values: Array) -> Array:
        terms = self.weights * take(values, self.columns)
        if self.rows is not None:
            terms = jax.ops.segment_sum(terms, self.rows, self.left.shape[1], True, mode="promise_in_bounds")
        return terms - (self.right @ values) @ self.left


def overlap(
    matrix: sparse.csr_array, left: np.ndarray, right: np.ndarray, dtype: Any
) -> Overlap | np.ndarray:
    """`matrix - left.T @ right`, in the form that is the quicker to multiply by."""
    if np.prod(matrix.shape) <= _SPARSE_COST * matrix.nnz + left.size + right.size:
        return (matrix.toarray() - left.T @ right).astype(dtype)
    counts, low_rank = np.diff(matrix.indptr), (left.astype(dtype), right.astype(dtype))
    if counts.max() <= 1:
        columns = np.zeros(len(counts), np.int32)
        columns[counts > 0] = matrix.indices
        return Overlap(matrix.sum(1).astype(dtype), columns, None, *low_rank)
    rows = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return Overlap(matrix.data.astype(dtype), matrix.indices.astype(np.int32), rows, *low_rank)


class Shear(eqx.Module):
    """The slope in a layer's values that the coarser terms take away, by departing from their estimates."""

    overlaps: tuple[Any, ...]
    estimates: tuple[Any, ...]

    def __call__(self, coarser: Sequence[Array]) -> Array:
        each = zip(self.overlaps, coarser, self.estimates, strict=True)
        return reduce(jnp.add, (matrix @ (values - estimate) for matrix, values, estimate in each))


class Basis(Protocol):
    def __call__(
        self, sd: Array, standard: Array, information: Array, pull: Array, taken: Array | None
    ) -> tuple[Array, Array]:
        """The values and the log-density of `standard`. `taken` is what a `Shear` gives."""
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
        return self.basis(
            sd, standard, jnp.exp(log_information), pull, self.shear(coarser) if self.shear else None
        )


class Layers(eqx.Module):
    """One term's layers. Its values are their sum."""

    layers: tuple[Layer, ...]

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    def paired(self, standard: Array) -> list[tuple[Layer, Array]]:
        ends = np.cumsum([layer.size for layer in self.layers])
        return list(zip(self.layers, jnp.split(standard, ends[:-1]), strict=True))
