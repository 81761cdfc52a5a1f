"""A root of a correlation matrix as a smooth function of the range, so that sampling factorises nothing.

The matrix is factorised at Chebyshev nodes in log range, in a basis ordered by how much the data say
about each direction. Each column of the factor then traces a curve that lies close to a few fixed
vectors, its atoms. Most columns need two or three atoms where a plain Chebyshev series needs a dozen terms.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array
from numpy.polynomial.chebyshev import chebvander
from scipy import linalg, sparse

from jaxsurv.errors import InputError
from jaxsurv.numerics.span import MOST_NODES, Span, chebyshev_fit
from jaxsurv.spec.kernels import Kernel

JITTER = 1e-6
_CHECKED_ROWS = 96
_ATOM_STEP = 128  # sizes are rounded up, so that like problems share a compilation


@jax.custom_vjp
def product(matrix: Array, transposed: Array, vector: Array) -> Array:
    return matrix @ vector


product.defvjp(
    lambda matrix, transposed, vector: (matrix @ vector, transposed),
    lambda transposed, cotangent: (None, None, transposed @ cotangent),
)


class RangeTable(eqx.Module):
    """root(range) u = atoms @ ((basis @ weights) * u[owner]), with `basis` the Chebyshev polynomials."""

    atoms: Any  # (sites, atoms)
    transposed: Any  # a product with a stored transpose is much faster than a transposed product
    weights: Any  # (nodes, atoms)
    owner: Any  # (atoms,): the column that each atom belongs to, sorted

    def apply(self, basis: Array, u: Array) -> Array:
        """The correlated field for standard normal `u`."""
        spread = u.at[self.owner].get(mode="promise_in_bounds", indices_are_sorted=True)
        return product(self.atoms, self.transposed, (basis @ self.weights) * spread)

    def forward(self, basis: np.ndarray, u: np.ndarray) -> np.ndarray:
        """`apply` on the host, a row of `basis` and `u` at a time."""
        return ((basis @ self.weights) * u[:, self.owner]).astype(self.atoms.dtype) @ self.atoms.T

    def backward(self, basis: np.ndarray, field: np.ndarray) -> np.ndarray:
        """The transpose of `forward`."""
        each = (field.astype(self.atoms.dtype) @ self.atoms) * (basis @ self.weights)
        return np.add.reduceat(each, np.flatnonzero(np.diff(self.owner, prepend=-1)), axis=1)


@dataclass(frozen=True)
class TabulatedRoot:
    table: RangeTable
    directions: np.ndarray  # (sites, sites): the root at the reference range
    log_scale: np.ndarray  # (nodes, sites): each direction's conditional sd at each node
    error: float  # the largest error of a correlation, measured between the nodes

    def information(self, precision: sparse.sparray, explained: np.ndarray) -> np.ndarray:
        """(nodes, sites): each coordinate's curvature under `precision - explained.T @ explained`."""
        own = np.einsum("sc,sc->c", self.directions, precision @ self.directions)
        return np.maximum(own - ((explained @ self.directions) ** 2).sum(0), 0) * np.exp(2 * self.log_scale)


@jax.default_matmul_precision("highest")  # a GPU's default rounding alone would exceed the tolerance
def tabulate_root(
    kernel: Kernel,
    distance: np.ndarray,
    span: Span,
    reference: float,
    precision: sparse.sparray,
    explained: np.ndarray,
    xp: ModuleType = np,
    dtype: Any = np.float32,
) -> TabulatedRoot:
    """Tabulate over `span`, with as many nodes and atoms as the kernel's tolerance needs.

    Directions are ordered by the curvature `precision - explained.T @ explained` of the likelihood, at
    the range `reference`. `xp` is the array library for the cubic work: `jax.numpy` puts it on the device.
    """
    on_device = xp.asarray(distance)
    identity = xp.eye(len(distance))

    def correlation(at_range: float) -> Any:
        return kernel(on_device / at_range) + JITTER * identity

    # One subject more or less at a site decides nothing, and directions that follow it need more atoms.
    # The field's constant part gets none of this floor: mixed with informed directions, it would mix slowly.
    floor, sites = 2 * min(precision.diagonal().mean(), 1), len(distance)
    precision = precision + floor * sparse.eye_array(sites)
    explained = np.vstack([explained, np.full(sites, np.sqrt(floor / sites))])
    lower = xp.linalg.cholesky(correlation(reference))
    weighted = precision @ np.asarray(lower) if xp is np else xp.asarray(precision.toarray()) @ lower
    share = xp.asarray(explained) @ lower
    rotation = xp.linalg.eigh(share.T @ share - lower.T @ weighted)[1]
    solve = linalg.solve_triangular if xp is np else jax.scipy.linalg.solve_triangular
    directions, inverse = lower @ rotation, solve(lower, rotation, lower=True, trans=1)
    del lower, weighted, rotation

    count = _fewest_nodes(kernel, distance, span)
    while True:
        columns, log_scale = [], []
        for at_range in span.nodes(count):
            factor = xp.linalg.cholesky(inverse.T @ correlation(at_range) @ inverse)
            log_scale.append(np.log(np.asarray(xp.diagonal(factor))))
            columns.append(np.asarray(factor.T.astype(dtype) @ directions.T.astype(dtype)))
        table, error = _compress(np.stack(columns, axis=1), kernel, distance, span)
        if error > kernel.tolerance and count == MOST_NODES:
            raise InputError(
                f"Ranges from {span.range_at(-1):.3g} to {span.range_at(1):.3g} are too many to tabulate for "
                f"the {kernel.name} kernel. Narrow the prior of the field's range, or use another kernel."
            )
        if error <= kernel.tolerance:
            return TabulatedRoot(table, np.asarray(directions, dtype), np.stack(log_scale), error)
        count = min(count * 3 // 2, MOST_NODES)


def _fewest_nodes(kernel: Kernel, distance: np.ndarray, span: Span) -> int:
    """Enough nodes for the correlation function alone, with a margin for its root."""
    lags = np.geomspace(distance[distance > 0].min(), distance.max(), 200)
    places = np.linspace(-1, 1, 101)
    exact = kernel(lags / span.range_at(places)[:, None])
    for count in range(4, MOST_NODES):
        series = chebyshev_fit(kernel(lags / span.nodes(count)[:, None]))
        if np.abs(chebvander(places, count - 1) @ series - exact).max() < kernel.tolerance / 6:
            return count
    return MOST_NODES


def _compress(
    columns: np.ndarray, kernel: Kernel, distance: np.ndarray, span: Span
) -> tuple[RangeTable, float]:
    """The fewest atoms that meet the tolerance. `columns` is (column, node, site), and is overwritten."""
    sites, count, _ = columns.shape
    strength, mixing = np.empty((sites, count)), np.empty((sites, count, count))
    for start in range(0, sites, 128):
        part = slice(start, start + 128)
        exact = columns[part].astype(float)
        strength[part], mixing[part] = np.linalg.eigh(exact @ exact.transpose(0, 2, 1))
        columns[part] = mixing[part].transpose(0, 2, 1) @ exact
    series = chebyshev_fit(mixing.transpose(1, 0, 2))  # (order, column, atom)
    strength[:, -1] = np.inf  # every column keeps its first atom
    rank = np.argsort(np.argsort(-strength, axis=None)).reshape(strength.shape)

    # The ends of the span and the gaps between nodes are where a Chebyshev series errs most.
    places = np.cos(np.pi * np.unique(np.linspace(0, count, 7).round()) / count)
    weights = np.tensordot(chebvander(places, count - 1), series, 1).astype(columns.dtype)
    spacing = np.argsort(np.partition(distance, 1, axis=1)[:, 1])
    rows = spacing[np.linspace(0, sites - 1, min(sites, _CHECKED_ROWS)).astype(int)]
    exact = kernel(distance[rows] / span.range_at(places)[:, None, None])

    def error(atoms: int) -> float:
        roots = ((weights * (rank < atoms)).transpose(1, 0, 2) @ columns).transpose(1, 0, 2)
        on_diagonal = np.abs(np.einsum("pcs,pcs->ps", roots, roots) - 1).max()
        return max(on_diagonal, np.abs(roots[:, :, rows].transpose(0, 2, 1) @ roots - exact).max())

    step = _ATOM_STEP * max(1, sites // 512)
    sizes = [*range(-(-sites // step) * step, sites * count, step), sites * count]
    low, high, reached = 0, len(sizes) - 1, error(sizes[-1])
    while low < high and reached <= kernel.tolerance:
        middle = (2 * low + high) // 3
        if (trial := error(sizes[middle])) <= 0.9 * kernel.tolerance:  # the margin is for unchecked rows
            high, reached = middle, trial
        else:
            low = middle + 1
    kept = rank < sizes[high]
    atoms, owner = columns[kept], np.nonzero(kept)[0].astype(np.int32)
    return RangeTable(atoms.T.copy(), atoms, series[:, kept].astype(atoms.dtype), owner), float(reached)
