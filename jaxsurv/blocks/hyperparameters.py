"""The positive parameters: the variances U, sigma_Z^2 and sigma_W^2, and the decay phi."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.numerics.polynomials import cubic_pieces
from jaxsurv.spec.priors import Hyperprior, Prior

_REACH = 24
_PER_UNIT = 64
_SCORES = np.arange(-_REACH * _PER_UNIT - 1, _REACH * _PER_UNIT + 3) / _PER_UNIT


def distribution(prior: Prior) -> Any:
    """The prior as a NumPyro distribution."""
    from numpyro import distributions as dist  # the engine does without it, and it is slow to import

    def half_student_t(df: float, scale: float) -> Any:
        return dist.FoldedDistribution(dist.StudentT(df, 0.0, scale))

    makers: dict[str, Any] = {
        "normal": dist.Normal,
        "student_t": dist.StudentT,
        "cauchy": dist.Cauchy,
        "exponential": dist.Exponential,
        "half_normal": dist.HalfNormal,
        "half_student_t": half_student_t,
        "half_cauchy": dist.HalfCauchy,
        "lognormal": dist.LogNormal,
        "gamma": dist.Gamma,
        "inverse_gamma": dist.InverseGamma,
        "beta": dist.Beta,
        "uniform": dist.Uniform,
        "loguniform": dist.LogUniform,
    }
    return makers[prior.family](*prior.arguments)


def _power_log_density(value: Array, power: int, hyperprior: Hyperprior) -> Array:
    """The log-density of value = x^power."""
    ratio = hyperprior.power / power
    stated, law = value**ratio, distribution(hyperprior.prior)
    inside = law.support(stated)
    log_density = law.log_prob(jnp.where(inside, stated, law.support.feasible_like(stated)))
    return jnp.where(inside, log_density + jnp.log(abs(ratio) * stated / value), -jnp.inf)


@partial(jax.jit, static_argnums=1)
def variance_log_density(variance: Array, hyperprior: Hyperprior) -> Array:
    """The log prior of U_k, sigma_Z^2 or sigma_W^2, whether it was stated on the variance or the sd."""
    return _power_log_density(variance, 2, hyperprior)


@partial(jax.jit, static_argnums=1)
def decay_log_density(decay: Array, hyperprior: Hyperprior) -> Array:
    """The log prior of phi = 1 / range, whether it was stated on the decay or the range."""
    return _power_log_density(decay, -1, hyperprior)


@partial(jax.jit, static_argnums=1)
def mixing_log_density(mixing: Array, hyperprior: Hyperprior) -> Array:
    """The log prior of BYM2's structured share of the variance."""
    return _power_log_density(mixing, 1, hyperprior)


class Scores(eqx.Module):
    """Hyperparameters as functions of their priors' normal scores.

    One that the data say little about is then exactly Gaussian. The maps are piecewise cubic tables, so
    every prior runs on the same compiled code.
    """

    pieces: Any  # (hyperparameter, piece, [log value, log density], power)

    @classmethod
    def of(cls, hyperpriors: Sequence[Hyperprior]) -> "Scores":
        tables = np.array([_tabulate(hyperprior) for hyperprior in hyperpriors]).reshape(-1, 2, len(_SCORES))
        return cls(cubic_pieces(tables).transpose(0, 2, 1, 3))

    @property
    def size(self) -> int:
        return len(self.pieces)

    def __call__(self, scores: Array) -> tuple[Array, Array]:
        """The hyperparameters' logs, and the scores' log-density up to a constant."""
        inside = jnp.clip(scores, -_REACH, _REACH)
        place = (inside + _REACH) * _PER_UNIT
        piece = jnp.floor(place)
        cubic = self.pieces[jnp.arange(self.size), piece.astype(jnp.int32)]
        x = (place - piece)[:, None]
        both = cubic[..., 0] + x * (cubic[..., 1] + x * (cubic[..., 2] + x * cubic[..., 3]))
        return both[:, 0], jnp.sum(both[:, 1] - (scores - inside) ** 2)

    def log_values(self, scores: np.ndarray) -> np.ndarray:
        """The hyperparameters' logs on the host, to the accuracy that set-up needs."""
        pairs = zip(scores, self.pieces, strict=True)
        return np.array([np.interp(score, _SCORES[1:-2], table[:, 0, 0]) for score, table in pairs])

    def scores(self, log_values: np.ndarray) -> np.ndarray:
        """The inverse of `log_values`."""
        pairs = zip(log_values, self.pieces, strict=True)
        return np.array([np.interp(value, table[:, 0, 0], _SCORES[1:-2]) for value, table in pairs])

    def plausible(self, hyperpriors: Sequence[Hyperprior]) -> np.ndarray:
        """Scores to start from: near each typical value, as far as its prior allows."""
        typical = np.log([0.7 * hyperprior.typical for hyperprior in hyperpriors])
        vague = np.array([hyperprior.vague for hyperprior in hyperpriors], bool)
        return np.where(vague, -1, self.scores(typical).clip(-2, 2))


def _tabulate(hyperprior: Hyperprior) -> tuple[np.ndarray, np.ndarray]:
    if not hyperprior.vague:
        return hyperprior.log_quantile(_SCORES), -(_SCORES**2) / 2
    # Nearly the log scale, stretched far from the typical value so that the long flat tail is in reach.
    log_value = np.log(hyperprior.typical) + 3 * np.sinh(_SCORES / 3)
    jacobian = np.cosh(_SCORES / 3)
    shape, rate = hyperprior.prior.arguments
    log_gamma = log_value * hyperprior.power * (1 if hyperprior.prior.family == "gamma" else -1)
    log_density = shape * log_gamma - np.exp(np.minimum(log_gamma + np.log(rate), 30))
    return log_value, log_density + np.log(jacobian)
