"""A model's random terms together: their coordinates, and what each takes over from the levels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.blocks.hyperparameters import Scores
from jaxsurv.blocks.random import Curvature, Latent, Term
from jaxsurv.blocks.ridge import Ridge

WATCHED_UNITS = 64  # of each random term


class RandomTerm(eqx.Module):
    latent: Latent
    shear: Any  # (level, unit): the share of the term's values that the sampled levels include
    watched: Any  # the units whose convergence is checked
    hypers: tuple[int, ...] = eqx.field(static=True)
    name: str = eqx.field(static=True)


def evaluate_terms(
    terms: Sequence[RandomTerm], standards: Sequence[Array], log_hypers: Array, log_stretch: Array
) -> tuple[tuple[Array, ...], tuple[Array, ...], Array | float, Array | float]:
    """Each term's values and omitted variance, their share of the levels, and their log-density."""
    stretch, random, leftovers = jnp.exp(log_stretch), [], []
    shares: Array | float = 0.0
    log_density: Array | float = 0.0
    for term, standard in zip(terms, standards, strict=True):
        log_sd, *others = (log_hypers[k] for k in term.hypers)
        values, term_density, leftover = term.latent(jnp.stack([log_sd - log_stretch, *others]), standard)
        values, leftover = stretch.astype(values.dtype) * values, stretch**2 * leftover
        shares, log_density = shares + term.shear @ values, log_density + term_density
        random.append(values)
        leftovers.append(leftover)
    return tuple(random), tuple(leftovers), shares, log_density


class RowExpansion(NamedTuple):
    """The log likelihood to second order in each row's log hazard."""

    information: np.ndarray  # (row,)
    score: np.ndarray  # (row,)
    level_root: np.ndarray  # of the levels' covariance, given the random terms
    crosses: list[np.ndarray]  # (level, unit): the curvature between the levels and each term


class RandomTerms:
    """The terms on the host, during set-up."""

    def __init__(self, terms: Sequence[Term], hypers: list[str], scores: Scores, dtype: Any) -> None:
        self.terms, self.scores, self.dtype = terms, scores, dtype
        self.matrices = [term.projection.matrix for term in terms]
        self.places = [[hypers.index(name) for name in term.hypers] for term in terms]

    def leftovers(self, log_hypers: np.ndarray) -> tuple[np.ndarray, ...]:
        pairs = zip(self.terms, self.places, strict=True)
        return tuple(np.asarray(term.leftover(log_hypers[places])) for term, places in pairs)

    def adapted(
        self, random: Sequence[np.ndarray], log_hypers: np.ndarray, rows: RowExpansion
    ) -> tuple[tuple[RandomTerm, ...], list[np.ndarray], tuple[Ridge, ...], np.ndarray]:
        """Coordinates about the values `random`, their strengths and ridges, and those values' shares."""
        terms, strengths, ridges, shares = [], [], [], np.zeros(len(rows.level_root))
        for term, matrix, places, cross, values in zip(
            self.terms, self.matrices, self.places, rows.crosses, random, strict=True
        ):
            explained, precision = rows.level_root.T @ cross, (matrix.T * rows.information) @ matrix
            curvature = Curvature.at(values, precision, explained, rows.score @ matrix)
            latent, strength, ridge = term.adapt(log_hypers[places], curvature)
            if ridge:
                ridges.append(Ridge.through(log_hypers, tuple(places), *ridge, self.scores))
            shear = (rows.level_root @ explained).astype(self.dtype)
            terms.append(RandomTerm(latent, shear, watched_units(len(values)), tuple(places), term.name))
            strengths.append(strength)
            shares += shear @ values
        return tuple(terms), strengths, tuple(ridges), shares


def watched_units(units: int) -> np.ndarray:
    return np.linspace(0, units - 1, min(units, WATCHED_UNITS)).astype(np.int32)
