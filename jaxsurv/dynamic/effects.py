"""Draws of the coefficients at given times. Past the last cut the walks go on."""

from collections.abc import Mapping

import numpy as np

from jaxsurv.data.grid import interval_of
from jaxsurv.draws import Draws
from jaxsurv.dynamic.definition import Definition
from jaxsurv.errors import InputError, nearest, quoted

MOST_STEPS = 1e12
_SINGLE_STEPS = 64  # after these, steps are taken together: a 32nd of those so far at a time


def steps_until(definition: Definition, time: float) -> np.ndarray:
    """How many widths of the last interval lie before each further cut, from 0 until `time` is covered."""
    cuts, steps = definition.cuts, [0]
    needed = (time - cuts[-1]) / (cuts[-1] - cuts[-2]) - 1e-9
    if needed > MOST_STEPS:
        raise InputError(f"Time {time:g} is too far past the last cut, {cuts[-1]:g}. Check its unit.")
    while steps[-1] < needed:
        steps.append(steps[-1] + max(1, 2 * steps[-1] // _SINGLE_STEPS))
    return np.array(steps, float)


def cuts_until(definition: Definition, time: float) -> np.ndarray:
    """The model's cuts, continued to `time` or just past it."""
    cuts = definition.cuts
    if definition.intervals == 1:
        return np.array([0, max(time, cuts[-1])])
    return np.r_[cuts[:-1], cuts[-1] + steps_until(definition, time) * (cuts[-1] - cuts[-2])]


def path_draws(
    definition: Definition, parameters: Mapping[str, np.ndarray], seed: int, name: str, times: np.ndarray
) -> np.ndarray:
    """(draw, time), from pooled `parameters`. A time's draws do not depend on the other times."""
    values, last, walk = parameters[name], definition.intervals - 1, definition.path_names.index(name)
    interval = interval_of(times, cuts_until(definition, times.max(initial=0)))
    values = values[:, interval.clip(max=last)]
    if not (count := interval.max(initial=last) - last):
        return values
    noise = np.zeros((count, len(values)))
    # Each source of noise has its own stream, so that separate calls give the walks' joint law.
    for source, loading in _loadings(definition, parameters, walk).items():
        noise += loading * np.random.default_rng([seed, 0, source]).normal(size=noise.shape)
    noise *= np.sqrt(np.diff(steps_until(definition, times.max()))[:count, None] * definition.ticks[-1])
    moved = np.cumsum(noise, axis=0, out=noise)[(interval - last - 1).clip(0)].T * (interval > last)
    return values + parameters[definition.walk_names[walk]][:, None] * moved


def effect_draws(definition: Definition, draws: Draws, name: str, times: np.ndarray) -> np.ndarray:
    """(draw, time), for a constant or a varying effect."""
    names = [*definition.path_names, *definition.constant_names]
    if name not in names:
        raise InputError(
            f"The model has no effect `{name}`.{nearest(str(name), names)} It has {quoted(names)}."
        )
    if name in definition.constant_names:
        return np.broadcast_to(draws.pooled(name)[:, None], (int(np.prod(draws.shape)), len(times)))
    parameters = {each: draws.pooled(each) for each in draws.parameters}
    return path_draws(definition, parameters, draws.sampling.seed, name, times)


def _loadings(
    definition: Definition, parameters: Mapping[str, np.ndarray], walk: int
) -> dict[int, np.ndarray]:
    """A walk's row of each draw's Cholesky factor of the correlations, by column."""
    if not (walk and definition.correlation_names):
        return {walk: np.ones(1)}
    rows, columns = np.tril_indices(walk + 1, -1)
    below = np.column_stack([parameters[name] for name in definition.correlation_names[: len(rows)]])
    # A little more than 1, since a vague prior allows correlations that are singular to rounding.
    correlation = np.tile((1 + 1e-12) * np.eye(walk + 1), (len(below), 1, 1))
    correlation[:, rows, columns] = correlation[:, columns, rows] = below
    row = np.linalg.cholesky(correlation)[:, walk]
    return {source: row[:, source] for source in range(walk + 1)}
