"""The coefficients beta: their first-interval values, and the random walks that follow."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import norm
from scipy import special

from jaxsurv.blocks.centring import bounded_sd, partially_centre, partially_centre_jointly
from jaxsurv.spec.priors import Prior

# The likelihood of a walk with one step falls only as 1 / sd. Held level from any lower bound than this,
# it would let a vague prior's long tail outweigh the rest of the posterior.
_HIGHEST_LOG_SD = 40.0


@jax.jit
def walk_log_density(beta: Array, variance: Array, ticks: Array) -> Array:
    """log p(beta_2 ... beta_J | beta_1, U), with beta_j ~ N(beta_{j-1}, d_j U) and U diagonal.

    `beta` is (coefficient, interval), `variance` is U's diagonal and `ticks` is d_2 ... d_J.
    """
    return jnp.sum(norm.logpdf(jnp.diff(beta), scale=jnp.sqrt(variance[:, None] * ticks)))


@jax.jit
def correlated_walk_log_density(beta: Array, variance: Array, root: Array, ticks: Array) -> Array:
    """`walk_log_density` for a full U, given as its diagonal and its correlations' Cholesky factor."""
    independent = solve_triangular(root, beta / jnp.sqrt(variance)[:, None], lower=True)
    log_volume = len(ticks) * jnp.sum(jnp.log(jnp.diagonal(root)) + jnp.log(variance) / 2)
    return walk_log_density(independent, jnp.ones_like(variance), ticks) - log_volume


class FirstValues(eqx.Module):
    """Independent normal or Student t priors on `matrix @ values`."""

    matrix: Any
    mean: Any
    scale: Any
    df: Any  # 0 stands for the normal
    constant: Any

    @classmethod
    def of(cls, priors: Sequence[Prior], matrix: np.ndarray) -> "FirstValues":
        fixed_df = {"normal": (0.0,), "cauchy": (1.0,), "student_t": ()}
        df, mean, scale = np.array([fixed_df[prior.family] + prior.arguments for prior in priors]).T
        t_constant = special.betaln(0.5, df.clip(1e-300) / 2) + np.log(df.clip(1e-300)) / 2
        constant = -np.sum(np.log(scale) + np.where(df > 0, t_constant, np.log(2 * np.pi) / 2))
        return cls(matrix, mean, scale, df, np.asarray(constant))

    @property
    def precision(self) -> np.ndarray:
        whitened = self.matrix / self.scale[:, None]
        return whitened.T @ whitened


@jax.jit
def first_log_density(values: Array, prior: FirstValues) -> Array:
    """log p(beta_1): every coefficient's value in the first interval, the baseline first."""
    square = ((prior.matrix @ values - prior.mean) / prior.scale) ** 2
    heavy = (prior.df + 1) * jnp.log1p(square / jnp.where(prior.df > 0, prior.df, 1))
    return prior.constant - 0.5 * jnp.sum(jnp.where(prior.df > 0, heavy, square))


class Walks(eqx.Module):
    """Each walk's departure from its level, in directions ordered by how much the data say about them."""

    directions: Any  # (walk, interval, step)
    information: Any  # (walk, step)
    pull: Any  # (walk, step)

    @classmethod
    def adapted(
        cls,
        step_scale: np.ndarray,
        paths: np.ndarray,
        curvature: np.ndarray,
        score: np.ndarray,
        correlated: bool = False,
    ) -> tuple["Walks", np.ndarray]:
        """Coordinates for the likelihood's `curvature` and `score` at `paths`, and the paths' levels.

        `step_scale` (walk, step) is each step's sd when the walk's own sd is 1. A level is the average of
        a path that the data determine best, which leaves it uncorrelated with the departures.
        Walks that are `correlated` all take the first one's directions in time.
        """
        intervals = paths.shape[1]
        average = curvature.sum(2).clip(0) + 1e-12
        average /= average.sum(1, keepdims=True)
        steps = np.tri(intervals, intervals - 1, -1) * step_scale[:, None, :]
        steps -= average[:, None, :] @ steps
        rotation = np.linalg.eigh(-steps.transpose(0, 2, 1) @ curvature @ steps)[1]
        directions = steps @ (rotation[0] if correlated else rotation)
        information = np.sum(directions * (curvature @ directions), axis=1)
        levels = np.sum(average * paths, axis=1)
        linear = np.einsum("wij,wj->wi", curvature, paths - levels[:, None]) + score
        return cls(directions, information.clip(0), np.einsum("wis,wi->ws", directions, linear)), levels

    @property
    def size(self) -> int:
        return self.pull.size

    def __call__(self, log_sd: Array, standard: Array, root: Array | None = None) -> tuple[Array, Array]:
        """The departures (walk, interval) and the log-density of `standard`.

        `root` is the Cholesky factor of the walks' correlations, if they have any.
        """
        # In units of the largest direction, since the sd's own units are the data's.
        unit = jnp.max(jnp.abs(self.directions), axis=(1, 2), initial=1e-150)
        sd = (bounded_sd(log_sd + jnp.log(unit), _HIGHEST_LOG_SD) / unit)[:, None]
        standard = standard.reshape(self.pull.shape)
        if root is None:
            u, log_density = partially_centre(standard, sd, self.information, self.pull)
        else:
            by_direction = jax.vmap(partially_centre_jointly, (1, None, 1, 1), (1, 0))
            u, log_density = by_direction(standard, sd * root, self.information, self.pull)
            u, log_density = root @ u, log_density.sum()
        return jnp.einsum("wis,ws->wi", self.directions, sd * u), log_density
