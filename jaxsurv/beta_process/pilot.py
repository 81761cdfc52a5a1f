"""A first guess at the posterior, from the partial likelihood. It needs no compilation."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.partial import Local, PartialLikelihood, maximise


class Guess(NamedTuple):
    """A normal law for kappa's normal score under its prior, if kappa is learnt, and the coefficients."""

    mean: np.ndarray
    root: np.ndarray  # lower triangular


def kappa_of(definition: BetaDefinition, score: np.ndarray) -> np.ndarray:
    assert definition.priors.kappa
    return np.exp(definition.priors.kappa.log_quantile(np.clip(score, -20, 20)))


def first_guess(definition: BetaDefinition) -> Guess:
    sd, free = definition.covariates.sd, int(bool(definition.priors.kappa))
    likelihood = PartialLikelihood(definition.timeline, definition.x / sd)
    means, scales = (
        np.array([prior.arguments[-2:] for prior in definition.priors.coefficients.values()]).T * sd
    )
    centre, precision = np.r_[[0.0] * free, means], np.diag(np.r_[[1.0] * free, scales**-2])

    def penalised(point: np.ndarray) -> Local:
        if free:
            below, kappa, above = kappa_of(definition, point[0] + np.array([-1e-4, 0, 1e-4]))
            slopes = np.r_[(above - below) / 2e-4, np.ones(len(sd))]
        else:
            kappa, slopes = 1.0 if definition.thinning else definition.fixed_kappa, np.ones(len(sd))
        value, score, *informations = likelihood.at(point[free:], kappa, with_kappa=bool(free))
        pull = precision @ (point - centre)
        informations = [np.outer(slopes, slopes) * information + precision for information in informations]
        return Local(value - pull @ (point - centre) / 2, slopes * score - pull, *informations)

    point, local, _ = maximise(penalised, np.zeros(len(centre)), tolerance=0.01)
    units = np.r_[[1.0] * free, sd]
    return Guess(point / units, linalg.cholesky(linalg.inv(local.expected), lower=True) / units[:, None])
