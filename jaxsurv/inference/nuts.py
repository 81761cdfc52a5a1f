"""NumPyro's NUTS with its own warm-up, a draw at a time, so that the runner can drive it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from jaxsurv.inference.device import Plan
from jaxsurv.inference.kernel import Target, over_chains

ACCEPTANCE_TARGETS = (0.9, 0.96, 0.99, 0.997)  # the next is taken after divergences
WARM_UP = 400  # draws
_DEPTHS = (8, 10)  # the deepest tree in warm-up, and after it


class Tuning(NamedTuple):
    age: int = 0  # of this warm-up
    caution: int = 0  # an index into ACCEPTANCE_TARGETS
    warm_ups: int = 0  # before this one


def _kernel(target: Target, acceptance: Array, key: Array, start: ParamInfo) -> tuple[Any, Any]:
    """NumPyro's first state and its transition, which only `initialise` makes usable."""
    initialise, transition = hmc(lambda point: -target.log_density(point), algo="NUTS")
    options = {"target_accept_prob": acceptance, "max_tree_depth": _DEPTHS, "trajectory_length": None}
    return initialise(start, WARM_UP, step_size=0.1, rng_key=key, **options), transition


@partial(jax.jit, static_argnames="at_once")
def _start(keys: Array, points: Array, acceptance: Array, target: Target, at_once: int) -> Any:
    def of_chain(key: Array, point: Array) -> Any:
        state = _kernel(target, acceptance, key, ParamInfo(point, None, None))[0]
        # Weak types would be lost in a checkpoint or a transition, and each change compiles anew.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)

    return over_chains(of_chain, at_once, keys, points)


@partial(jax.jit, static_argnames="at_once")
def _advance(states: Any, acceptance: Array, target: Target, at_once: int) -> Any:
    def of_chain(_: Array, state: Any) -> Any:
        here = ParamInfo(state.z, state.potential_energy, state.z_grad)
        state = _kernel(target, acceptance, state.rng_key, here)[1](state)
        return state, target.report(state.z)

    return over_chains(of_chain, at_once, states.i, states)


class NUTS:
    """Each chain has its own step size and diagonal mass matrix."""

    superchains = 0

    def __init__(self, target: Target, points: np.ndarray, plan: Plan, seed: int) -> None:
        self.plan, self.chains, self.seed = plan, plan.chains, seed
        self.target, self.tuning = plan.shared(target), Tuning()
        self._enter(points)

    @property
    def _settings(self) -> tuple[Any, ...]:
        return np.float64(ACCEPTANCE_TARGETS[self.tuning.caution]), self.target, self.plan.chains_at_once

    def _enter(self, points: np.ndarray) -> None:
        random = np.random.default_rng([self.seed, 1 + self.tuning.warm_ups])
        keys = random.integers(2**32, size=(self.chains, 2), dtype=np.uint32)
        self.states = self.plan.by_chain(self.plan.fetch(_start(keys, points, *self._settings)))

    def _move(self) -> dict[str, np.ndarray]:
        self.states, report = _advance(self.states, *self._settings)
        return self.plan.fetch(report)

    @property
    def warming(self) -> bool:
        return self.tuning.age < WARM_UP

    def warm_up(self) -> None:
        self._move()
        self.tuning = self.tuning._replace(age=self.tuning.age + 1)

    def adapt_again(self, diverged: bool) -> None:
        caution = min(self.tuning.caution + diverged, len(ACCEPTANCE_TARGETS) - 1)
        self.tuning = Tuning(0, caution, self.tuning.warm_ups + 1)
        self._enter(self.plan.fetch(self.states.z))

    def draw(self) -> tuple[dict[str, Any], dict[str, Any]]:
        report, states = self._move(), self.states
        statistics = {
            "diverging": states.diverging,
            "acceptance_rate": states.accept_prob,
            "lp": -self.plan.fetch(states.potential_energy),
            "step_size": states.adapt_state.step_size,
            "n_steps": states.num_steps,
        }
        return report, statistics

    def snapshot(self) -> tuple[Tuning, list[np.ndarray]]:
        return self.tuning, jax.tree.leaves(self.plan.fetch(self.states))

    def restore(self, snapshot: tuple[Tuning, list[np.ndarray]]) -> None:
        self.tuning = snapshot[0]
        self.states = self.plan.by_chain(jax.tree.unflatten(jax.tree.structure(self.states), snapshot[1]))
