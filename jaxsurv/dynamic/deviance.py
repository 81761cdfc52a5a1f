"""The parts of the deviance information criterion (Spiegelhalter, Best, Carlin & van der Linde 2002).

Each function gives the log likelihood's posterior mean, and its value at the posterior mean.
"""

from collections.abc import Iterable

import numpy as np

from jaxsurv.assessment import Block
from jaxsurv.dynamic.hazards import Hazards, log_likelihood
from jaxsurv.dynamic.kept import Kept
from jaxsurv.dynamic.subjects import Subjects

LIKELIHOODS = {
    "marginal": "individual frailty integrated out, given the coefficients and the field",
    "conditional": "given the coefficients, the field and the individual frailty",
}


def marginal(blocks: Iterable[Block], weight: np.ndarray) -> tuple[float, float]:
    parts = [weight[subjects] @ np.c_[values.mean(1), at_mean] for subjects, values, at_mean in blocks]
    return tuple(np.sum(parts, axis=0))


def conditional(source: Subjects, kept: Kept, random: np.random.Generator) -> tuple[float, float]:
    def total(hazards: Hazards, frailty: np.ndarray) -> float:
        given = hazards.shifted(frailty)._replace(frailty_variance=None)
        return source.roster.weight @ log_likelihood(given).sum(1)

    everyone = np.arange(len(source.roster))
    mean, mean_frailty = 0.0, np.zeros(len(everyone))
    for hazards in source.hazards(kept, everyone):
        frailty = hazards.draw_total(random)
        mean += total(hazards, frailty) / len(kept)
        mean_frailty += frailty.sum(0) / len(kept)
    (hazards,) = source.hazards(kept.mean(), everyone)
    return mean, total(hazards, mean_frailty)
