"""A first guess at the posterior, from the partial likelihood. It needs no compilation."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.partial import Local, PartialLikelihood, maximise

_TOLERANCE = 0.01


class Guess(NamedTuple):
    """A normal law at a mode."""

    mean: np.ndarray
    root: np.ndarray  # of the covariance; lower triangular
    log_mass: float  # Laplace's approximation, up to a constant


def kappa_of(definition: BetaDefinition, score: np.ndarray) -> np.ndarray:
    """kappa, from its normal score under its prior."""
    assert definition.priors.kappa
    return np.exp(definition.priors.kappa.log_quantile(np.clip(score, -20, 20)))


class Pilot:
    """The partial likelihood times normal priors."""

    def __init__(self, definition: BetaDefinition) -> None:
        self.definition, self.sd = definition, definition.covariates.sd
        self.likelihood = PartialLikelihood(definition.timeline, definition.x / self.sd)
        priors = definition.priors.coefficients.values()
        self.means, self.scales = np.array([prior.arguments[-2:] for prior in priors]).T * self.sd

    def mode(self, kappa: float | None, start: np.ndarray | float = 0.0) -> Guess:
        """Of the coefficients given `kappa`. With None, kappa's normal score comes before them."""
        free = int(kappa is None)
        units, centre = np.r_[[1.0] * free, self.sd], np.r_[[0.0] * free, self.means]
        precision = np.diag(np.r_[[1.0] * free, self.scales**-2])

        def penalised(point: np.ndarray) -> Local:
            slopes, at = np.ones(len(point)), kappa
            if at is None:
                below, at, above = kappa_of(self.definition, point[0] + np.array([-1e-4, 0, 1e-4]))
                slopes[0] = (above - below) / 2e-4
            value, score, *informations = self.likelihood.at(point[free:], at, with_kappa=bool(free))
            pull = precision @ (point - centre)
            informations = [np.outer(slopes, slopes) * part + precision for part in informations]
            return Local(value - pull @ (point - centre) / 2, slopes * score - pull, *informations)

        point, local, _ = maximise(penalised, start * units, _TOLERANCE)
        if not np.isfinite(local.value):  # the start was too far out
            return self.mode(kappa)
        root = linalg.cholesky(linalg.inv(local.expected), lower=True) / units[:, None]
        return Guess(point / units, root, local.value + np.log(np.diag(root)).sum())


def first_guess(definition: BetaDefinition) -> Guess:
    """Of the coefficients, in a model whose kappa is not learnt."""
    return Pilot(definition).mode(1.0 if definition.thinning else definition.fixed_kappa)


def misses_mirror(definition: BetaDefinition, points: np.ndarray) -> bool:
    """r is even in eta at kappa = 2, so near there the posterior has a second mode at minus the first."""
    kappas, coefficients = definition.split(points)
    if kappas is None or (kappa := float(np.quantile(kappas, 0.95))) <= 1:
        return False
    pilot = Pilot(definition)
    here = pilot.mode(kappa, np.median(coefficients, axis=0))
    mirror = pilot.mode(kappa, -here.mean)
    distances = np.linalg.norm(linalg.solve(mirror.root, (coefficients - mirror.mean).T), axis=0)
    return bool(mirror.log_mass > here.log_mass - 5 and distances.min() > np.sqrt(len(here.mean)) + 2)
