"""Hamiltonian paths that follow a standard normal's flow exactly, and kick with what is left of the gradient.

Leapfrog's step must shrink as the dimension grows, even for a Gaussian. This one's depends only on how far
the posterior is from one. It is symplectic and reversible, and needs a unit mass matrix.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc.integrators import IntegratorState
from jax import Array
from scipy import special

MOST_STEPS = 256


class Splitting(NamedTuple):
    """Where along a path the kicks fall, and how hard, in mean steps. Each step costs one gradient."""

    steps: Any
    drifts: Any  # (MOST_STEPS,)
    kicks: Any  # (MOST_STEPS + 1,)

    @classmethod
    def _of(cls, times: np.ndarray, weights: np.ndarray) -> "Splitting":
        steps = len(times) - 1
        drifts, kicks = (
            np.pad(steps * a / a.sum(), (0, MOST_STEPS - steps)) for a in (np.diff(times), weights)
        )
        return cls(np.int32(steps), drifts, kicks)

    @classmethod
    @cache
    def even(cls, steps: int) -> "Splitting":
        """The trapezoid rule, which stays stable longest in a stiff direction."""
        return cls._of(np.arange(steps + 1.0), np.r_[1, np.full(steps - 1, 2.0), 1])

    @classmethod
    @cache
    def lobatto(cls, steps: int) -> "Splitting":
        """Gauss-Lobatto quadrature, which leaves next to no error of first order in the kicks.

        That is most of the error when very many coordinates are each a little off a standard normal.
        """
        times = np.r_[-1, special.roots_jacobi(steps - 1, 1, 1)[0] if steps > 1 else [], 1]
        return cls._of(times, special.eval_legendre(steps, times) ** -2.0)

    def integrator(self, log_density: Callable[[Array], Array], kinetic_energy: Any) -> Callable[..., Any]:
        """For BlackJAX, to which the whole path is one step."""
        value_and_gradient = jax.value_and_grad(log_density)
        drifts, kicks = jnp.asarray(self.drifts), jnp.asarray(self.kicks)

        def kicked(state: Any, time: Array) -> IntegratorState:
            return state._replace(momentum=state.momentum + time * (state.logdensity_grad + state.position))

        def path(start: Any, size: Array) -> IntegratorState:
            def step(index: Array, state: Any) -> IntegratorState:
                cos, sin = jnp.cos(size * drifts[index]), jnp.sin(size * drifts[index])
                position = cos * state.position + sin * state.momentum
                momentum = cos * state.momentum - sin * state.position
                moved = IntegratorState(position, momentum, *value_and_gradient(position))
                return kicked(moved, size * kicks[index + 1])

            return jax.lax.fori_loop(0, self.steps, step, kicked(start, size * kicks[0]))

        return path
