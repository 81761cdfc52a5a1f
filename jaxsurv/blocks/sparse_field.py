"""The spatial frailty at many places, under Vecchia's approximation.

Given its parents, each value is centred as far as the data near it warrant: not at all where there are
none, and fully where they pin it down. That keeps towns and countryside equally easy to sample.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from jaxsurv.blocks.centring import bounded_sd, partially_centre
from jaxsurv.blocks.random import Adapted, Curvature
from jaxsurv.blocks.ridge import ridge_log_sds
from jaxsurv.numerics.polynomials import chebyshev_basis
from jaxsurv.numerics.span import Span, chebyshev_fit
from jaxsurv.numerics.staged_solve import Schedule, predictions
from jaxsurv.numerics.vecchia import Regressions, sparse_rows, triangular_solver

_PROBES = 32


class SparseField(eqx.Module):
    """Coordinate 0 is the field's constant direction, and the others are its places.

    The data cannot tell that direction from the baseline, but centring pins it. So the field that is built
    place by place is a stand-in, whose own constant part is an auxiliary variable. That part is then
    swapped for coordinate 0, which leaves the field with exactly its prior.
    """

    schedule: Schedule
    span: Any
    weights: Any  # (order, parent, place + width)
    # For each place: the log of its conditional sd, what a constant field leaves over its parents, the log
    # of the information that the data at and after it have about its value, and their pull.
    series: Any  # (order, 4, place)
    average: Any  # (place,): weights of the mean that the data determine
    mean: Any  # (order,): that mean's expected value
    total: Any  # its precision

    @classmethod
    def adapted(
        cls,
        table: Regressions,
        ends: np.ndarray,
        span: Span,
        log_hypers: np.ndarray,
        curvature: Curvature,
        dtype: Any,
    ) -> Adapted:
        sd, lumped = np.exp(min(log_hypers[0], 3)), np.asarray(curvature.precision.sum(1)).clip(0)
        own, average = (lumped + curvature.precision.diagonal()) / 2, lumped / lumped.sum()

        node = np.argmin(np.abs(np.log(span.nodes(len(table.weights))) - log_hypers[1]))
        nearest = sparse_rows(table.parents, table.weights[node], len(own))
        passed = _passed_down(nearest, ends, own, sd * np.exp(table.log_sd[node]))
        log_sds = ridge_log_sds(passed * np.exp(2 * table.log_sd), span, log_hypers)

        def at_node(weights: np.ndarray, log_step: np.ndarray, sd: float) -> tuple[np.ndarray, float]:
            matrix, step = sparse_rows(table.parents, weights, len(own)), np.exp(log_step)
            information = _passed_down(matrix, ends, own, sd * step) + 1e-9
            shrink = 1 / (1 + information * (sd * step) ** 2)
            mean = _conditional_mean(matrix, step, shrink, sd, curvature)
            pull = (mean / shrink - matrix @ mean) / step
            return np.stack([log_step, 1 - weights.sum(1), np.log(information), pull]), sd**2 * average @ mean

        with ThreadPoolExecutor() as pool:
            series, mean = (
                chebyshev_fit(np.array(a))
                for a in zip(*pool.map(at_node, table.weights, table.log_sd, np.exp(log_sds)), strict=True)
            )
        schedule = Schedule.of(table.parents, ends)
        weights = np.pad(chebyshev_fit(table.weights).swapaxes(1, 2), ((0, 0), (0, 0), (0, schedule.width)))
        weights, series, average = (array.astype(dtype) for array in (weights, series, average))
        field = cls(schedule, np.array([span.low, span.high]), weights, series, average, mean, lumped.sum())
        strength = np.r_[np.inf, passed * (sd * np.exp(table.log_sd[node])) ** 2]
        return Adapted(field, strength, (span, log_sds))

    @property
    def size(self) -> int:
        return len(self.average) + 1

    def __call__(self, log_hypers: Array, standard: Array) -> tuple[Array, Array]:
        dtype, exact_sd = self.series.dtype, bounded_sd(log_hypers[0])
        exact_basis = chebyshev_basis(Span(*self.span).place_of(log_hypers[1]), len(self.series))
        sd, basis, noise = exact_sd.astype(dtype), exact_basis.astype(dtype), standard[1:].astype(dtype)
        log_step, constant, log_information, pull = jnp.tensordot(basis, self.series, 1)
        step, information = jnp.exp(log_step), jnp.exp(log_information + 2 * log_step)
        shrink = 1 / (1 + information * sd**2)
        offset = step * (shrink * sd * pull + jnp.sqrt(shrink) * noise)
        predicted = predictions(self.schedule, self.weights, basis, shrink, offset)
        u, log_density = partially_centre(noise, sd, information, pull - information / step * sd * predicted)
        stand_in = predicted + step * u

        # `constant / step` is the u of a field that is 1 everywhere.
        sums = jnp.stack([(constant / step) ** 2, constant / step * u, self.average * stand_in])
        precision, along, mean = jnp.sum(sums.astype(jnp.float64), axis=1)
        own_part, miss = along / precision, exact_sd * mean - exact_basis @ self.mean
        variance = 1 / self.total + exact_sd**2 / precision
        auxiliary = (miss - exact_sd * own_part) ** 2 / variance + jnp.log(variance) - self.total * miss**2
        swap = standard[0] / jnp.sqrt(precision) - own_part
        return sd * (stand_in + swap.astype(dtype)), log_density + (auxiliary - standard[0] ** 2) / 2


def _passed_down(
    matrix: sparse.csr_array, ends: np.ndarray, own: np.ndarray, step_sd: np.ndarray
) -> np.ndarray:
    """Each place's information, with what its descendants pass on, as the variance of random scores."""
    scores = np.sqrt(own)[:, None] * np.random.default_rng(0).choice([-1.0, 1.0], (len(own), _PROBES))
    information = np.empty_like(own)
    for start, end in zip(np.r_[0, ends][-2::-1], ends[::-1], strict=True):
        information[start:end] = np.mean(scores[start:end] ** 2, axis=1)
        passed = scores[start:end] / np.sqrt(1 + information[start:end] * step_sd[start:end] ** 2)[:, None]
        scores[:start] += matrix[start:end, :start].T @ passed
    return information


def _conditional_mean(
    matrix: sparse.csr_array, step: np.ndarray, shrink: np.ndarray, sd: float, curvature: Curvature
) -> np.ndarray:
    """E(W) / sd^2, by conjugate gradients in the centred coordinates."""
    solver = triangular_solver(sparse.diags_array(shrink) @ matrix)
    scale, transposed = step * np.sqrt(shrink), matrix.T

    def curved(standard: np.ndarray) -> np.ndarray:
        x = solver.solve(scale * standard)
        innovation = (x - matrix @ x) / step**2
        return scale * solver.solve(
            innovation - transposed @ innovation + sd**2 * curvature.times(x[None])[0], "T"
        )

    operator = LinearOperator(matrix.shape, curved, dtype=float)
    target = scale * solver.solve(curvature.linear, "T")
    return solver.solve(scale * cg(operator, target, rtol=0, atol=0.1 / max(sd, 0.1), maxiter=200)[0])
