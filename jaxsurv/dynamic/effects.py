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
        random = np.random.default_rng([draws.sampling.seed, 0, names.index(name)])
        noise = random.normal(size=(len(distinct), len(values))).T
        walk = np.cumsum(noise * np.sqrt(np.diff(distinct, prepend=0) * definition.ticks[-1]), axis=1)
        values = values + draws.pooled(f"{name}.walk_sd")[:, None] * walk[:, place]
    return values
