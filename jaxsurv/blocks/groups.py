"""Coordinates for a layer of values by group or region: rotated if they are few, and diagonal if many."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from scipy import linalg, sparse

from jaxsurv.blocks.centring import partially_centre
from jaxsurv.blocks.layers import Basis
from jaxsurv.blocks.random import Curvature
from jaxsurv.numerics.range_table import product

LEAST_INFORMATION = 1e-9


class Sums(NamedTuple):
    """The log likelihood's curvature and slope in each unit's value, with the finer layers integrated out."""

    information: np.ndarray
    slope: np.ndarray


@dataclass(frozen=True)
class Evidence:
    """What the data say about a layer's values, about their estimate `values`.

    To a good approximation they observe each value plus `loadings.T @ nuisance`, with the precision
    `sums.information`. The nuisances are the directions in which the levels can stand in for the layer: the
    constant, and any covariate that varies little within units.
    """

    values: np.ndarray
    sums: Sums
    curvature: Curvature
    loadings: np.ndarray  # (nuisance, unit)
    within: np.ndarray  # (nuisance,): the precision that it has from elsewhere

    @classmethod
    def of(
        cls, values: np.ndarray, sums: Sums, curvature: Curvature, candidates: np.ndarray, count: int
    ) -> "Evidence":
        """With the `count` directions in the span of `candidates` that the diagonal overrates most."""
        sizes, rotation = np.linalg.eigh((candidates * sums.information) @ candidates.T)
        real = sizes > 1e-10 * sizes[-1]
        directions = (rotation[:, real] / np.sqrt(sizes[real])).T @ candidates
        kept, rotation = np.linalg.eigh(curvature.times(directions) @ directions.T)
        within, loadings = np.ones(count), np.zeros((count, len(values)))
        within[: len(kept)] = kept[:count].clip(1e-9, 1)
        loadings[: len(kept)] = rotation[:, :count].T @ directions
        return cls(values, sums, curvature, loadings * np.sqrt(1 - within)[:, None], within)

    def slope(self, sums: Sums) -> np.ndarray:
        """That of other `sums`, after the nuisances have taken up their share of the change."""
        weighted, change = self.loadings * sums.information, sums.slope - self.sums.slope
        precision = np.diag(self.within) + weighted @ self.loadings.T
        return sums.slope - np.linalg.solve(precision, self.loadings @ change) @ weighted


class Fitted(NamedTuple):
    basis: Basis
    centring: Callable[[Sums], np.ndarray]  # the basis's log information and pull
    strength: np.ndarray  # (coordinate,): how much it gains from being whitened jointly with others
    directions: (
        Any  # (unit, k): independent parts of the prior, each of unit variance, the best informed first
    )


class Rotated(eqx.Module):
    """Directions that are independent under both the prior and the data, and so at every sd."""

    directions: Any  # (unit, coordinate)
    transposed: Any
    fitted_information: Any  # (coordinate,)

    @classmethod
    def fitted(cls, root: np.ndarray, evidence: Evidence, sd: float, dtype: Any) -> Fitted:
        """`root` is that of the prior's covariance at an sd of 1."""
        curved = evidence.curvature.times(root.T)
        information, rotation = linalg.eigh(-curved @ root, driver="evd")
        information, directions = (-information).clip(LEAST_INFORMATION), root @ rotation
        at_estimate, squares = (curved @ evidence.values) @ rotation, directions**2
        own, level_pull = evidence.sums.information @ squares, evidence.curvature.level_pull

        def centring(sums: Sums) -> np.ndarray:
            ratio = sums.information @ squares / own
            pull = (evidence.slope(sums) - level_pull) @ directions + ratio * at_estimate
            return np.stack([np.log(information * ratio), pull])

        basis = cls(
            directions.astype(dtype), directions.T.astype(dtype, order="C"), information.astype(dtype)
        )
        return Fitted(basis, centring, information * sd**2, sd * directions)

    def __call__(
        self, sd: Array, standard: Array, information: Array, pull: Array, taken: Array | None
    ) -> tuple[Array, Array]:
        sd = sd.astype(pull.dtype)
        if taken is not None:
            pull -= information / self.fitted_information * product(self.transposed, self.directions, taken)
        u, log_density = partially_centre(standard.astype(pull.dtype), sd, information, pull)
        return product(self.directions, self.transposed, sd * u), log_density


class Independent(eqx.Module):
    """Independent values, each centred by its own information, and widened along the nuisances' directions.

    Its pull is the value that the data observe.
    """

    loadings: Any
    within: Any
    linear: Any  # (nuisance,): their slope from elsewhere
    fitted_information: Any  # (unit,)

    @classmethod
    def fitted(cls, evidence: Evidence, sd: float) -> Fitted:
        def centring(sums: Sums) -> np.ndarray:
            return np.stack([np.log(sums.information), evidence.values + sums.slope / sums.information])

        # At the mode a nuisance has no slope in all. One that the data leave free has none from elsewhere.
        linear = -evidence.loadings @ evidence.sums.slope * np.minimum(10 * evidence.within, 1)
        order = np.argsort(-evidence.sums.information, kind="stable")
        directions = sparse.csc_array((np.full(len(order), sd), (order, np.arange(len(order)))))
        return Fitted(
            cls(evidence.loadings, evidence.within, linear, evidence.sums.information),
            centring,
            np.zeros(len(order)),
            directions,
        )

    def __call__(
        self, sd: Array, standard: Array, information: Array, pull: Array, taken: Array | None
    ) -> tuple[Array, Array]:
        # In float64: along the constant, the data's curvature cancels to leave only the prior's.
        observed, information = pull.astype(jnp.float64), information.astype(jnp.float64)
        if taken is not None:  # as the change in the values that would take the same slope away
            observed -= (
                taken / self.fitted_information
                + (self.loadings @ taken / (self.within + 1e-5)) @ self.loadings
            )
        variance = 1 / (1 + information * sd**2)
        spread, weight = jnp.sqrt(variance), information * variance
        standard, log_slope = _skewed(standard, sd**3 * weight * spread)
        noise = spread * standard
        # The nuisances' precision given the values, and with the values integrated out.
        both = jnp.einsum("ku,bu,lu->bkl", self.loadings, jnp.stack([information, weight]), self.loadings)
        given, marginal = jnp.linalg.cholesky(both + jnp.diag(self.within), symmetrize_input=False)
        seen, stirred = jnp.stack([weight * observed, information * sd * noise]) @ self.loadings.T
        nuisance = solve_triangular(marginal, seen + self.linear, lower=True)
        nuisance -= solve_triangular(given + marginal, stirred, lower=True)
        nuisance = solve_triangular(marginal, nuisance, lower=True, trans=1)
        u = sd * weight * (observed - nuisance @ self.loadings) + noise
        log_volume = jnp.sum(jnp.log(jnp.diagonal(given) / jnp.diagonal(marginal)))
        return (sd * u).astype(pull.dtype), log_volume + jnp.sum(log_slope + jnp.log(spread) - u * u / 2)


def _skewed(standard: Array, third: Array) -> tuple[Array, Array]:
    """From a normal to the log-density -x^2 / 2 - `third` x^3 / 6, to first order, with the log slope.

    A group with few events has a long tail on the left. Left in, it would shorten the steps as groups grow
    in number. The parabola straightens out into a hyperbola, which is monotone.
    """
    amount, radius = third / jnp.sqrt(1 + (third / 0.7) ** 2), jnp.sqrt(9 + standard**2)
    return standard - amount * (radius - 3 + 1 / 3), jnp.log1p(-amount * standard / radius)
