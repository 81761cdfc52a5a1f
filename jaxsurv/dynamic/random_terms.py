"""A model's random terms together: their coordinates, and what each takes over from the levels."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.blocks.hyperparameters import Scores
from jaxsurv.blocks.layers import Layers
from jaxsurv.blocks.random import Adapted, Curvature, Latent, Term
from jaxsurv.blocks.ridge import Ridge
from jaxsurv.dynamic.confounding import Cells, Curvatures, Finer, Marginal
from jaxsurv.dynamic.groups import Grouping
from jaxsurv.dynamic.layering import Layering

WATCHED_UNITS = 64  # of each random term


class RandomTerm(eqx.Module):
    latent: Latent | Layers
    shear: Any  # (level, unit): the share of the term's values that the sampled levels include
    watched: Any  # the units whose convergence is checked
    hypers: tuple[int, ...] = eqx.field(static=True)
    name: str = eqx.field(static=True)


def evaluate_terms(
    terms: Sequence[RandomTerm], standards: Sequence[Array], log_hypers: Array, log_stretch: Array
) -> tuple[tuple[Array, ...], tuple[Array, ...], Array | float, Array | float]:
    """Each term's values and omitted variance, their share of the levels, and their log-density."""
    parts: list[tuple[int, Array]] = []  # the fields, and then the layers from the coarsest
    layers, leftovers = [], [jnp.zeros(())] * len(terms)
    log_density: Array | float = 0.0
    for k, (term, standard) in enumerate(zip(terms, standards, strict=True)):
        if isinstance(term.latent, Layers):
            layers += [(k, *pair) for pair in term.latent.paired(standard)]
            continue
        log_sd, *others = (log_hypers[place] for place in term.hypers)
        values, density, leftovers[k] = term.latent(jnp.stack([log_sd - log_stretch, *others]), standard)
        parts, log_density = [*parts, (k, values)], log_density + density
    for k, layer, standard in sorted(layers, key=lambda each: each[1].rank):
        values, density = layer(log_hypers, log_stretch, standard, [values for _, values in parts])
        parts, log_density = [*parts, (k, values)], log_density + density
    stretch = jnp.exp(log_stretch)
    totals = (reduce(jnp.add, (values for own, values in parts if own == k)) for k in range(len(terms)))
    random = tuple(stretch.astype(total.dtype) * total for total in totals)
    shares = sum(term.shear @ values for term, values in zip(terms, random, strict=True))
    return random, tuple(stretch**2 * leftover for leftover in leftovers), shares, log_density


class RowExpansion(NamedTuple):
    """The log likelihood to second order in each row's log hazard."""

    information: np.ndarray  # (row,)
    score: np.ndarray  # (row,)
    level_root: np.ndarray  # of the levels' covariance, given the random terms
    crosses: list[np.ndarray]  # (level, unit): the curvature between the levels and each term


class RandomTerms:
    """The terms on the host, during set-up."""

    def __init__(
        self, terms: Sequence[Term | Grouping], hypers: list[str], scores: Scores, dtype: Any
    ) -> None:
        self.terms, self.scores, self.dtype = terms, scores, dtype
        self.matrices = [term.projection.matrix for term in terms]
        self.places = [[hypers.index(name) for name in term.hypers] for term in terms]
        groupings = [(k, term) for k, term in enumerate(terms) if isinstance(term, Grouping)]
        parts = [part for k, term in groupings for part in term.parts(k, self.places[k])]
        self._cells = Cells(sorted(parts, key=lambda part: part.fineness)) if parts else None

    def leftovers(self, log_hypers: np.ndarray) -> tuple[np.ndarray, ...]:
        pairs = zip(self.terms, self.places, strict=True)
        return tuple(np.asarray(term.leftover(log_hypers[places])) for term, places in pairs)

    def adapted(
        self, random: Sequence[np.ndarray], log_hypers: np.ndarray, rows: RowExpansion
    ) -> tuple[tuple[RandomTerm, ...], list[np.ndarray], tuple[Ridge, ...], np.ndarray]:
        """Coordinates about the values `random`, their strengths and ridges, and those values' shares."""
        explained = [rows.level_root.T @ cross for cross in rows.crosses]
        curvatures, score = Curvatures(self.matrices, rows.information, explained), rows.score
        fields = {k: term for k, term in enumerate(self.terms) if not isinstance(term, Grouping)}
        adapted: dict[int, Adapted] = {}
        finer: list[Finer] = []
        if self._cells:
            layering = Layering(self._cells, curvatures, rows.information, score, random, log_hypers)
            adapted, finer = layering.adapted([(k, random[k]) for k in fields], self.dtype)
            score = layering.score
        for k, field in fields.items():
            marginal = Marginal(curvatures, k, finer)
            curvature = Curvature.at(
                random[k], marginal.precision, marginal.explained, score @ self.matrices[k]
            )
            adapted[k] = field.adapt(log_hypers[self.places[k]], curvature)

        terms, strengths, ridges, shares = [], [], [], np.zeros(len(rows.level_root))
        for k, (term, places, values) in enumerate(zip(self.terms, self.places, random, strict=True)):
            latent, strength, ridge = adapted[k]
            if ridge:
                ridges.append(Ridge.through(log_hypers, tuple(places), *ridge, self.scores))
            shear = (rows.level_root @ explained[k]).astype(self.dtype)
            terms.append(RandomTerm(latent, shear, watched_units(len(values)), tuple(places), term.name))
            strengths.append(strength)
            shares += shear @ values
        return tuple(terms), strengths, tuple(ridges), shares


def watched_units(units: int) -> np.ndarray:
    return np.linspace(0, units - 1, min(units, WATCHED_UNITS)).astype(np.int32)
