"""The deviance information criterion (Spiegelhalter, Best, Carlin & van der Linde 2002)."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jaxsurv.draws import Draws
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.kept import Kept
from jaxsurv.dynamic.subjects import Hazards, Subjects
from jaxsurv.errors import check_choice

LIKELIHOODS = {
    "marginal": "individual frailty integrated out, given the coefficients and the field",
    "conditional": "given the coefficients, the field and the individual frailty",
}
MOST_DRAWS = 4000


class Criterion(NamedTuple):
    dic: float  # mean_deviance + p_dic; smaller is better
    p_dic: float  # the effective number of parameters: mean_deviance - deviance_at_mean
    mean_deviance: float
    deviance_at_mean: float
    likelihood: str


def deviance_information(definition: Definition, draws: Draws, likelihood: str) -> Criterion:
    check_choice("likelihood", likelihood, list(LIKELIHOODS))
    subjects, kept = Subjects(definition, draws), Kept.of(draws).thinned(MOST_DRAWS)
    rows, random = np.arange(subjects.count), np.random.default_rng([draws.sampling.seed, 2])
    total, mean_frailty = 0.0, np.zeros(subjects.count)
    for hazards in subjects.hazards(kept, rows):
        if likelihood == "marginal":
            total += _marginal(hazards)
        else:
            frailty = hazards.draw_total(random)
            total += _conditional(hazards, frailty)
            mean_frailty += frailty.sum(0) / len(kept)
    (hazards,) = subjects.hazards(kept.mean(), rows)
    at_mean = _marginal(hazards) if likelihood == "marginal" else _conditional(hazards, mean_frailty)
    mean = total / len(kept)
    return Criterion(
        2 * mean - at_mean, mean - at_mean, mean, at_mean, f"{likelihood}: {LIKELIHOODS[likelihood]}"
    )


def _conditional(hazards: Hazards, frailty: np.ndarray | float) -> float:
    """The deviance, summed over draws."""
    each = hazards.events * (hazards.log_at_exit + frailty) - np.exp(hazards.log_cumulative + frailty)
    return float(-2 * each.sum())


def _marginal(hazards: Hazards) -> float:
    if not (variance := hazards.variance).any():
        return _conditional(hazards, 0.0)
    variance, log_cumulative = variance.clip(1e-30), hazards.log_cumulative.clip(-100)
    integral = _integral_by_draw()(hazards.events, log_cumulative, variance, variance.mean(1))
    return float(-2 * np.sum(hazards.events * hazards.log_at_exit + np.asarray(integral)))


@cache
def _integral_by_draw() -> Any:
    import jax  # a fit opens without it

    from jaxsurv.numerics.frailty_integral import log_frailty_integral

    compiled = jax.jit(jax.vmap(log_frailty_integral, (None, 0, 0, 0)))

    def in_float64(*arguments: np.ndarray) -> Any:
        with jax.enable_x64(True):
            return compiled(*arguments)

    return in_float64
