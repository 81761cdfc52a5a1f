"""The dynamic model's posterior density, in coordinates in which it is close to a standard normal."""

from itertools import accumulate
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.blocks.centring import bounded_sd
from jaxsurv.blocks.correlation import CorrelationPrior, below_diagonal
from jaxsurv.blocks.hyperparameters import Scores
from jaxsurv.blocks.ridge import Ridge
from jaxsurv.blocks.stretch import Stretch
from jaxsurv.blocks.walk import FirstValues, Walks, first_log_density
from jaxsurv.dynamic.random_terms import RandomTerm, evaluate_terms
from jaxsurv.inference.trace import PARAMETERS, WATCHED
from jaxsurv.likelihood.rows import Effects, Rows, total_log_likelihood


class Values(NamedTuple):
    """The model's parameters. Effects are those of the cohort's columns."""

    log_hypers: Any
    paths: Any  # (path, interval), the baselines first
    constant: Any
    random: tuple[Any, ...]
    leftovers: tuple[Any, ...]
    correlation_root: Any = None  # of the walks, when U is full


class Coordinates(eqx.Module):
    """A point holds the hyperparameters' scores, the levels, the walks' steps and each random term.

    The scores end with the walks' correlations, if any. Each path and each constant effect has a level.
    """

    scores: Scores
    level_origin: Any
    level_root: Any
    walks: Walks
    terms: tuple[RandomTerm, ...]
    stretch: Stretch
    ridges: tuple[Ridge, ...]
    correlation: CorrelationPrior | None
    walk_sds: tuple[int, ...] = eqx.field(static=True)  # the place of each path's among the hyperparameters

    @property
    def sizes(self) -> list[int]:
        return [
            self.scores.size + (self.correlation.size if self.correlation else 0),
            len(self.level_origin),
            self.walks.size,
            *(t.latent.size for t in self.terms),
        ]

    def __call__(self, point: Array) -> tuple[Values, Array]:
        """The values, and the log-density of all but the first interval's coefficients."""
        scores, levels, steps, *standards = jnp.split(point, list(accumulate(self.sizes[:-1])))
        scores, angles = jnp.split(scores, [self.scores.size])
        for ridge in self.ridges:
            scores = ridge(scores, self.scores(scores)[0])
        log_hypers, log_density = self.scores(scores)
        log_stretch = self.stretch(log_hypers)
        stretch, log_density = jnp.exp(log_stretch), log_density + len(levels) * log_stretch
        levels = self.level_origin + stretch * self.level_root @ levels
        random, leftovers, shares, random_density = evaluate_terms(
            self.terms, standards, log_hypers, log_stretch
        )
        levels, log_density = levels - shares, log_density + random_density
        count = len(self.walks.pull)
        paths, root, log_sds = levels[:count, None], None, log_hypers[np.array(self.walk_sds, int)]
        if self.correlation:
            root, correlation_density = self.correlation(log_sds, angles)
            log_density += correlation_density
        if self.walks.size:
            departures, walk_density = self.walks(log_sds, steps, root)
            paths, log_density = paths + departures, log_density + walk_density
        return Values(log_hypers, paths, levels[count:], random, leftovers, root), log_density


class Likelihood(eqx.Module):
    rows: Rows
    log_units: Any  # (path, interval): what takes each baseline to its whole interval's cumulative hazard
    # The exact events' summed log hazard is linear in the effects, with these weights.
    path_events: Any
    constant_events: Any
    random_events: tuple[Any, ...]
    frailty: int | None = eqx.field(static=True)  # the place of its sd among the hyperparameters

    def effects(self, values: Values) -> Effects:
        variance = None if self.frailty is None else bounded_sd(values.log_hypers[self.frailty]) ** 2
        paths = values.paths + self.log_units
        effects = Effects(paths, values.constant, values.random, values.leftovers, variance)
        return jax.tree.map(lambda array: array.astype(self.rows.events.dtype), effects)

    def __call__(self, values: Values) -> Array:
        # Both terms see the same rounded effects; otherwise the rounding would be multiplied by the events.
        effects = self.effects(values)
        linear = jnp.sum(self.path_events * (effects.paths - self.log_units))
        linear += self.constant_events @ effects.constant
        for events, random in zip(self.random_events, effects.random, strict=True):
            linear += events @ random
        return linear + total_log_likelihood(effects, self.rows)


class Posterior(eqx.Module):
    coordinates: Coordinates
    likelihood: Likelihood
    first: FirstValues
    constant_to_data: Any  # (constant effect, constant effect)
    path_to_data: Any  # (path,)

    def log_density(self, point: Array) -> Array:
        values, log_density = self.coordinates(point)
        first = jnp.concatenate([values.paths[:, 0], values.constant])
        return log_density + first_log_density(first, self.first) + self.likelihood(values)

    def report(self, point: Array) -> dict[str, Array]:
        """In the data's units, and in the order of `Definition.shapes`."""
        values = self.coordinates(point)[0]
        paths = self.path_to_data[:, None] * values.paths
        parameters = [self.constant_to_data @ values.constant, jnp.exp(values.log_hypers), paths.ravel()]
        if (root := values.correlation_root) is not None:
            parameters.insert(2, below_diagonal(root @ root.T))
        terms = list(zip(self.coordinates.terms, values.random, strict=True))
        watched = [jnp.zeros(0), *(random[term.watched] for term, random in terms)]
        latents = {term.name: random for term, random in terms}
        return {PARAMETERS: jnp.concatenate(parameters), WATCHED: jnp.concatenate(watched), **latents}
