"""Metropolis within Gibbs in many chains at once, with the tuning of its proposals."""

from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.inference.device import Plan
from jaxsurv.inference.kernel import over_chains

ACCEPTANCE_TARGET = 0.45  # far enough inside 30 to 80% that a block stays there once tuning ends
WARM_UP = 100  # draws
_FIRST_SCALE = 0.2
_MORE_SWEEPS = 3  # the factor by which each new warm-up thins the chains


class Target(Protocol):
    """A pytree, so its data are arguments of the compiled code."""

    def __call__(self, key: Array, state: Any, scales: Array) -> tuple[Any, Array]:
        """One sweep, with a scale for each Metropolis move. Gives each one's acceptance probability."""
        ...

    def log_density(self, state: Any) -> Array: ...
    def report(self, state: Any) -> dict[str, Array]: ...


class Tuning(NamedTuple):
    iteration: int
    age: int  # of this warm-up
    sweeps: int  # for each draw
    log_scales: np.ndarray


@partial(jax.jit, static_argnames="at_once")
def _advance(keys: Array, states: Any, scales: Array, sweeps: Array, target: Target, at_once: int) -> Any:
    def of_chain(key: Array, state: Any) -> Any:
        key = jax.random.wrap_key_data(key, impl="threefry2x32")

        def sweep(count: Array, carried: tuple[Any, Array]) -> tuple[Any, Array]:
            state, rates = target(jax.random.fold_in(key, count), carried[0], scales)
            return state, carried[1] + rates

        state, total = jax.lax.fori_loop(0, sweeps, sweep, (state, jnp.zeros_like(scales)))
        return state, total / sweeps, target.log_density(state), target.report(state)

    return over_chains(of_chain, at_once, keys, states)


class Gibbs:
    """Keeps one draw in `sweeps`. The chains share their scales, which are fixed after warm-up."""

    superchains = 0

    def __init__(
        self, target: Target, states: Any, statistics: list[str], sweeps: int, plan: Plan, seed: int
    ) -> None:
        """`statistics` names each Metropolis move's acceptance rate."""
        self.plan, self.chains, self.seed, self.statistics = plan, plan.chains, seed, statistics
        self.target, self.states = plan.shared(target), plan.by_chain(states)
        self.tuning = Tuning(0, 0, sweeps, np.full(len(statistics), np.log(_FIRST_SCALE)))

    def _move(self) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        tuning = self.tuning
        random = np.random.default_rng([self.seed, 1 + tuning.iteration])
        keys = random.integers(2**32, size=(self.chains, 2), dtype=np.uint32)
        self.states, *outcome = _advance(
            keys, self.states, np.exp(tuning.log_scales), tuning.sweeps, self.target, self.plan.chains_at_once
        )
        self.tuning = tuning._replace(iteration=tuning.iteration + 1)
        # A draw is long, so waiting for it costs nothing, and Ctrl-C need not wait for a queue of them.
        return self.plan.fetch(tuple(outcome))

    @property
    def warming(self) -> bool:
        return self.tuning.age < WARM_UP

    def warm_up(self) -> None:
        error = self._move()[0].mean(0) - ACCEPTANCE_TARGET
        age, log_scales = self.tuning.age, self.tuning.log_scales
        gain = 2 / (1 + max(age - 15, 0)) ** 0.7
        self.tuning = self.tuning._replace(age=age + 1, log_scales=log_scales + gain * error)

    def adapt_again(self, diverged: bool) -> None:
        self.tuning = self.tuning._replace(age=0, sweeps=_MORE_SWEEPS * self.tuning.sweeps)

    def draw(self) -> tuple[dict[str, Any], dict[str, Any]]:
        rates, log_density, report = self._move()
        statistics = {
            "diverging": np.zeros(self.chains, bool),
            "lp": log_density,
            "n_steps": np.full(self.chains, self.tuning.sweeps),
        }
        return report, statistics | dict(zip(self.statistics, rates.T, strict=True))

    def snapshot(self) -> tuple[Tuning, Any]:
        return self.tuning, self.plan.fetch(self.states)

    def restore(self, snapshot: tuple[Tuning, Any]) -> None:
        self.tuning, self.states = snapshot[0], self.plan.by_chain(snapshot[1])
