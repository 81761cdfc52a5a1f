"""The posterior of a single coefficient as a table, filled from a Chebyshev series.

A few hundred evaluations in NumPy then replace thousands in compiled code, and far less is compiled.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.chebyshev import chebval
from scipy import fft

from jaxsurv.beta_process.arrays import polynomial
from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.marginal import Assignment, Marginal
from jaxsurv.beta_process.pilot import Guess
from jaxsurv.beta_process.resolution import Resolution
from jaxsurv.beta_process.target import independent_priors, log_prior
from jaxsurv.inference.frame import Frame
from jaxsurv.inference.trace import PARAMETERS, WATCHED
from jaxsurv.numerics.polynomials import cubic_pieces

_DEPTH = 25  # how far the log-density must have fallen at both ends
_TOLERANCE = 1e-6  # of the log-density
_MOST_TERMS = 512
_MOST_WIDENINGS = 6
_PLACES = np.linspace(-1, 1, 16 * _MOST_TERMS)


class Table(NamedTuple):
    """A point is the coefficient's place between the ends, from -1 to 1."""

    centre: Any
    radius: Any
    pieces: Any  # (piece, power): cubics between `_PLACES`, from the second on

    def log_density(self, point: Array) -> Array:
        place = (point[0] - _PLACES[1]) / (_PLACES[1] - _PLACES[0])
        inside = jnp.clip(place, 0, len(self.pieces) - 1)
        piece = jnp.floor(inside)
        value = polynomial(self.pieces[piece.astype(jnp.int32)][None], inside - piece)[0, 0]
        return value - _DEPTH * jnp.abs(place - inside) / len(self.pieces)

    def report(self, point: Array) -> dict[str, Array]:
        return {PARAMETERS: self.centre + self.radius * point, WATCHED: jnp.zeros(0)}

    def frame(self) -> Frame:
        places, density = _PLACES[1:-2], np.exp(self.pieces[:, 0])
        mean = np.average(places, weights=density)
        sd = np.sqrt(np.average((places - mean) ** 2, weights=density))
        return Frame.identity(1, np.arange(1), 0)._replace(shift=np.array([mean]), root=np.array([[sd]]))


def tabulate(definition: BetaDefinition, guess: Guess) -> Table | None:
    """None where the tails are too long, or the density too rough, for a series to reach the tolerance."""
    ends = guess.mean + guess.root[0] * np.array([-9.0, 9.0])
    for _ in range(_MOST_WIDENINGS):
        resolution = Resolution.around(definition, ends[:, None]).chosen(definition)
        marginal = Marginal.of(definition, Assignment.of(definition, resolution))
        centre, radius = ends.mean(), np.ptp(ends) / 2
        function = partial(_log_densities, definition, marginal, centre, radius)
        values = function(np.cos(np.linspace(0, np.pi, 9)))
        if not (shallow := values[[-1, 0]] > values.max() - _DEPTH).any():
            series = _converged_series(function, values)
            return None if series is None else Table(centre, radius, cubic_pieces(chebval(_PLACES, series)))
        ends = ends + radius * shallow * np.array([-0.6, 0.6])
    return None


def _log_densities(
    definition: BetaDefinition, marginal: Marginal, centre: float, radius: float, places: np.ndarray
) -> np.ndarray:
    columns = definition.x.T
    prior = jax.device_put((columns, independent_priors(definition)))
    return np.array(
        [
            marginal.log_likelihood(Risks.of(point @ columns, definition.fixed_kappa))
            + float(log_prior(point, *prior))
            for point in centre + radius * places[:, None]
        ]
    )


def _converged_series(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray | None:
    """Double the Chebyshev points, at which `function` has `values`, until the last terms are negligible."""
    while (degree := 2 * (len(values) - 1)) <= _MOST_TERMS and np.isfinite(values).all():
        between = function(np.cos(np.pi * np.arange(1, degree, 2) / degree))
        values = np.insert(values, np.arange(1, len(values)), between)
        series = fft.dct(values - values.max(), type=1) / degree
        series[[0, -1]] /= 2
        if np.abs(series[-degree // 4 :]).sum() < _TOLERANCE:
            return series
    return None
