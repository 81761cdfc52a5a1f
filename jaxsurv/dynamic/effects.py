"""Draws of the coefficients at given times."""

import numpy as np

from jaxsurv.data.grid import interval_of
from jaxsurv.draws import Draws
from jaxsurv.dynamic.definition import Definition
from jaxsurv.errors import InputError, nearest, quoted


def effect_draws(definition: Definition, draws: Draws, name: str, times: np.ndarray) -> np.ndarray:
    """(draw, time). Past the last cut a walk goes on, with a step for each width of the last interval."""
    names = [*definition.path_names, *definition.constant_names]
    if name not in names:
        raise InputError(
            f"The model has no effect `{name}`.{nearest(str(name), names)} It has {quoted(names)}."
        )
    values, cuts = draws.pooled(name), definition.cuts
    if values.ndim == 1:
        return np.broadcast_to(values[:, None], (len(values), len(times)))
    values = values[:, interval_of(times, cuts)]
    steps = np.ceil((times - cuts[-1]) / (cuts[-1] - cuts[-2]) - 1e-9).clip(0)
    if steps.any() and definition.intervals > 1:
        distinct, place = np.unique(steps, return_inverse=True)
        noise = np.zeros((len(values), len(distinct)))
        # Each source of noise has its own stream, so that separate calls give the walks' joint law.
        for source, loading in _loadings(definition, draws, names.index(name)).items():
            random = np.random.default_rng([draws.sampling.seed, 0, source])
            noise += loading * random.normal(size=(len(distinct), len(values))).T
        walk = np.cumsum(noise * np.sqrt(np.diff(distinct, prepend=0) * definition.ticks[-1]), axis=1)
        values = values + draws.pooled(f"{name}.walk_sd")[:, None] * walk[:, place]
    return values


def _loadings(definition: Definition, draws: Draws, walk: int) -> dict[int, np.ndarray]:
    """A walk's row of each draw's Cholesky factor of the correlations, by column."""
    if not (walk and definition.correlation_names):
        return {walk: np.ones((1, 1))}
    rows, columns = np.tril_indices(walk + 1, -1)
    below = np.column_stack([draws.pooled(name) for name in definition.correlation_names[: len(rows)]])
    # A little more than 1, since a vague prior allows correlations that are singular to rounding.
    correlation = np.tile((1 + 1e-12) * np.eye(walk + 1), (len(below), 1, 1))
    correlation[:, rows, columns] = correlation[:, columns, rows] = below
    row = np.linalg.cholesky(correlation)[:, walk]
    return {source: row[:, [source]] for source in range(walk + 1)}
