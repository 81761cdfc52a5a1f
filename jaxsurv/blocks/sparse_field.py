"""The spatial frailty at many places, under Vecchia's approximation.

Given its parents, each value is centred as far as the data near it warrant: not at all where there are
none, and fully where they pin it down. That keeps towns and countryside equally easy to sample.

Small errors in each place's centring add up over thousands of places. If they change with the sd, they move
the mode by many posterior sds, and if they change with the range, they make it stiff.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.chebyshev import chebvander
from scipy.sparse.linalg import LinearOperator, cg

from jaxsurv.blocks.centring import bounded_sd, partially_centre
from jaxsurv.blocks.random import Adapted, Curvature
from jaxsurv.blocks.ridge import ridge_log_sds
from jaxsurv.numerics.messages import Conditionals, Messages
from jaxsurv.numerics.polynomials import chebyshev_basis
from jaxsurv.numerics.span import Span, chebyshev_fit
from jaxsurv.numerics.staged_solve import Schedule, predictions
from jaxsurv.numerics.vecchia import Regressions, sparse_rows, triangular_solver

_MEAN_ERROR = 0.03  # in posterior sds, over all the places together
_MOST_FADING = 0.98  # of a place's information, which then stays finite as the sd goes to zero


class SparseField(eqx.Module):
    """Coordinate 0 is the field's constant direction, and the others are its places.

    The data cannot tell that direction from the baseline, but centring pins it. So the field that is built
    place by place is a stand-in, whose own constant part is an auxiliary variable. That part is then
    swapped for coordinate 0, which leaves the field with exactly its prior.
    """

    schedule: Schedule
    span: Any
    weights: Any  # (order, parent, place + width)
    leaning: Any  # (parent, place + width)
    # For each place: the log of its conditional sd, what a constant field leaves over its parents, and on the
    # ridge its message's log information, the share of that which fades as the sd grows, and its pull.
    series: Any  # (order, 5, place)
    average: Any  # (place,): weights of the mean that the data determine
    total: Any  # that mean's precision
    ridge: Any  # (order,): the log sd on the ridge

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
        lumped = np.asarray(curvature.precision.sum(1)).clip(0)
        average, weights = lumped / lumped.sum(), chebyshev_fit(table.weights)
        basis = chebvander(np.clip(span.place_of(log_hypers[1]), -1, 1), len(weights) - 1)[0]
        step_sd = np.exp(min(log_hypers[0], 3) + basis @ chebyshev_fit(table.log_sd))
        here = Conditionals(table.parents, ends, np.tensordot(basis, weights, 1), step_sd)
        messages = Messages(here, curvature.precision)
        log_sds = ridge_log_sds(messages.information * np.exp(2 * table.log_sd), span, log_hypers)

        def at_node(weights: np.ndarray, log_step: np.ndarray, sd: float) -> np.ndarray:
            prior = Conditionals(table.parents, ends, weights, sd * np.exp(log_step))
            information, fading = messages.under(prior)
            pull = np.exp(log_step) * _pulls(prior, information, messages.leaning, curvature, lumped)
            return np.stack([log_step, 1 - weights.sum(1), np.log(information), fading, pull])

        with ThreadPoolExecutor() as pool:
            series = chebyshev_fit(
                np.array(list(pool.map(at_node, table.weights, table.log_sd, np.exp(log_sds))))
            )
        schedule = Schedule.of(table.parents, ends)
        field = cls(
            schedule,
            np.array([span.low, span.high]),
            schedule.arranged(weights).astype(dtype),
            schedule.arranged(messages.leaning).astype(dtype),
            series.astype(dtype),
            average.astype(dtype),
            lumped.sum(),
            chebyshev_fit(log_sds),
        )
        return Adapted(field, np.r_[np.inf, messages.information * step_sd**2], (span, log_sds))

    @property
    def size(self) -> int:
        return len(self.average) + 1

    def __call__(self, log_hypers: Array, standard: Array) -> tuple[Array, Array]:
        dtype, exact_sd = self.series.dtype, bounded_sd(log_hypers[0])
        exact_basis = chebyshev_basis(Span(*self.span).place_of(log_hypers[1]), len(self.series))
        sd, basis, noise = exact_sd.astype(dtype), exact_basis.astype(dtype), standard[1:].astype(dtype)
        log_step, constant, log_information, fading, pull = jnp.tensordot(basis, self.series, 1)
        excess = (exact_sd**2 * jnp.exp(-2 * exact_basis @ self.ridge) - 1).astype(dtype)
        fading = jnp.clip(fading, 0, _MOST_FADING)
        # What does not fade is a floor. Without it, the density in these coordinates would grow with the sd.
        kept = jnp.where(excess > 0, 1 - fading + fading / (1 + jnp.abs(excess)), 1 / (1 + fading * excess))
        step, information = jnp.exp(log_step), kept * jnp.exp(log_information + 2 * log_step)
        pull *= kept
        shrink = 1 / (1 + information * sd**2)
        offset = step * (shrink * sd * pull + jnp.sqrt(shrink) * noise)
        predicted, leant = predictions(self.schedule, self.weights, self.leaning, basis, shrink, offset)
        pull += information / step * sd * (leant - predicted)
        u, log_density = partially_centre(noise, sd, information, pull)
        stand_in = predicted + step * u

        # `constant / step` is the u of a field that is 1 everywhere.
        sums = jnp.stack([(constant / step) ** 2, constant / step * u, self.average * stand_in])
        precision, along, mean = jnp.sum(sums.astype(jnp.float64), axis=1)
        own_part, miss = along / precision, exact_sd * mean
        variance = 1 / self.total + exact_sd**2 / precision
        auxiliary = (miss - exact_sd * own_part) ** 2 / variance + jnp.log(variance) - self.total * miss**2
        swap = standard[0] / jnp.sqrt(precision) - own_part
        return sd * (stand_in + swap.astype(dtype)), log_density + (auxiliary - standard[0] ** 2) / 2


def _pulls(
    prior: Conditionals,
    information: np.ndarray,
    leaning: np.ndarray,
    curvature: Curvature,
    lumped: np.ndarray,
) -> np.ndarray:
    """The linear terms of the messages that centre the stand-in on its mean, by conjugate gradients."""
    places, total = len(information), lumped.sum()
    shrink = 1 / (1 + information * prior.sd**2)
    posterior = sparse_rows(prior.parents, leaning + shrink[:, None] * (prior.weights - leaning), places)
    matrix, solver = sparse_rows(prior.parents, prior.weights, places), triangular_solver(posterior)
    scale, transposed = prior.sd * np.sqrt(shrink), matrix.T

    def prior_times(w: np.ndarray) -> np.ndarray:
        innovation = (w - matrix @ w) / prior.sd**2
        return innovation - transposed @ innovation

    along = prior_times(np.ones(places))
    own, average = along / along.sum(), lumped / total
    gap, variance = average - own, 1 / total + 1 / along.sum()

    def curved(standard: np.ndarray) -> np.ndarray:
        w = solver.solve(scale * standard)
        data = curvature.times(w[None] - own @ w)[0]
        auxiliary = lumped * (average @ w) - gap * (gap @ w) / variance
        return scale * solver.solve(prior_times(w) + data - own * data.sum() + auxiliary, "T")

    target = scale * solver.solve(curvature.linear - own * curvature.linear.sum(), "T")
    operator = LinearOperator(matrix.shape, curved, dtype=float)
    return cg(operator, target, rtol=0, atol=_MEAN_ERROR, maxiter=200)[0] / scale
