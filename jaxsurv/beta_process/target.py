"""The marginal posterior of kappa and the coefficients, in coordinates near a standard normal's."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.beta_process.coordinates import Coordinates
from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.marginal import Marginal
from jaxsurv.blocks.hyperparameters import Scores
from jaxsurv.blocks.walk import FirstValues, first_log_density
from jaxsurv.inference.trace import PARAMETERS, WATCHED

WATCHED_NAMES = ["the sum of the whitened parameters"]


def independent_priors(definition: BetaDefinition) -> FirstValues | None:
    """None stands for Jeffreys' prior."""
    priors = list(definition.priors.coefficients.values())
    return None if definition.priors.jeffreys else FirstValues.of(priors, np.eye(len(priors)))


@jax.jit
def log_prior(coefficients: Array, columns: Array, priors: FirstValues | None) -> Array:
    """Jeffreys' density is det(mean (1 - r)^2 x x')^(1/2). `columns` is x transposed."""
    if priors is not None:
        return first_log_density(coefficients, priors)
    z = columns / (1 + jnp.exp(jnp.minimum(coefficients @ columns, 300.0)))
    information = z @ z.T / columns.shape[1]
    return jnp.log(jnp.diag(jnp.linalg.cholesky(information))).sum()


class Posterior(eqx.Module):
    columns: Any  # (coefficient, subject)
    marginal: Marginal
    coordinates: Coordinates
    priors: FirstValues | None
    scores: Scores | None
    fixed_kappa: float | None = eqx.field(static=True)

    @classmethod
    def of(cls, definition: BetaDefinition, marginal: Marginal, coordinates: Coordinates) -> "Posterior":
        scores = Scores.of([definition.priors.kappa]) if definition.priors.kappa else None
        columns, priors = np.ascontiguousarray(definition.x.T), independent_priors(definition)
        return cls(columns, marginal, coordinates, priors, scores, definition.fixed_kappa)

    def _values(self, point: Array) -> tuple[Any, Array, Any]:
        """kappa, the coefficients, and the log of kappa's prior times the Jacobian."""
        score, coefficients, log_jacobian = self.coordinates(point)
        if self.scores is None:
            return self.fixed_kappa, coefficients, log_jacobian
        log_kappa, log_density = self.scores(score)
        return jnp.exp(log_kappa[0]), coefficients, log_density + log_jacobian

    def log_density(self, point: Array) -> Array:
        kappa, coefficients, log_density = self._values(point)
        log_likelihood = self.marginal.log_likelihood(Risks.of(coefficients @ self.columns, kappa))
        return log_density + log_prior(coefficients, self.columns, self.priors) + log_likelihood

    def report(self, point: Array) -> dict[str, Array]:
        kappa, coefficients, _ = self._values(point)
        parameters = coefficients if self.scores is None else jnp.concatenate([kappa[None], coefficients])
        return {PARAMETERS: parameters, WATCHED: point.sum(keepdims=True)}
