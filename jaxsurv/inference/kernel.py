"""The one compiled HMC transition. It serves set-up, warm-up and sampling."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import hmc
from jax import Array

from jaxsurv.inference.device import Plan
from jaxsurv.inference.frame import Frame
from jaxsurv.inference.integrator import Splitting

State: TypeAlias = hmc.HMCState


class Target(Protocol):
    """A posterior over flat vectors. It is a pytree, so its data are arguments of the compiled code."""

    def log_density(self, point: Array) -> Array: ...

    def report(self, point: Array) -> dict[str, Array]:
        """The vectors to keep of a draw."""
        ...


class Outcome(NamedTuple):
    acceptance: Array
    divergent: Array
    proposal: State


def over_chains(function: Callable[..., Any], at_once: int, *arguments: Any) -> Any:
    """`function` of each chain's arguments, `at_once` chains at a time, which must divide their number."""
    with jax.default_matmul_precision("highest"):  # GPUs would otherwise round products to 10 bits
        if at_once >= len(arguments[0]):
            return jax.vmap(function)(*arguments)
        chains = len(arguments[0])
        batches = jax.tree.map(
            lambda array: array.reshape(chains // at_once, at_once, *array.shape[1:]), arguments
        )
        results = jax.lax.map(lambda batch: jax.vmap(function)(*batch), batches)
        return jax.tree.map(lambda array: array.reshape(chains, *array.shape[2:]), results)


def _transition(
    keys: Array, state: State, sizes: Array, splitting: Splitting, frame: Frame, target: Target, at_once: int
) -> tuple[State, Outcome]:
    kernel = hmc.build_kernel(splitting.integrator)

    def log_density(y: Array) -> Array:
        point, log_volume = frame(y)
        return target.log_density(point) + log_volume

    def of_chain(key: Array, state: State, size: Array) -> tuple[State, Outcome]:
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
        mass = jnp.ones_like(state.position)
        state, info = kernel(key, state, log_density, size, mass, 1)
        end = info.proposal
        return state, Outcome(
            info.acceptance_rate, info.is_divergent, State(end.position, end.logdensity, end.logdensity_grad)
        )

    return over_chains(of_chain, at_once, keys, state, sizes)


def _report(positions: Array, frame: Frame, target: Target, at_once: int) -> dict[str, Array]:
    return over_chains(lambda y: target.report(frame(y)[0]), at_once, positions)


class Kernel:
    """A target on its devices, with the compiled functions for a fixed number of chains."""

    def __init__(self, target: Target, plan: Plan) -> None:
        self.plan, self.chains = plan, plan.chains
        self.target = plan.shared(target)
        self._transition, self._report = plan.jit(_transition, "at_once"), plan.jit(_report, "at_once")

    def transition(
        self, keys: np.ndarray, state: State, sizes: np.ndarray, splitting: Splitting, frame: Frame
    ) -> tuple[State, Outcome]:
        """Move every chain along `splitting`, at its own mean step size. `frame` comes from `plan.shared`."""
        return self._transition(keys, state, sizes, splitting, frame, self.target, self.plan.chains_at_once)

    def report(self, positions: Any, frame: Frame) -> dict[str, Array]:
        return self._report(self.plan.by_chain(positions), frame, self.target, self.plan.chains_at_once)

    def start(self, positions: np.ndarray, frame: Frame) -> State:
        """The state at `positions`: the end of a step of length zero, which needs no second compilation."""
        zeros = np.zeros(self.chains)
        state = self.plan.by_chain(State(positions, zeros, np.zeros_like(positions)))
        keys = np.zeros((self.chains, 2), np.uint32)
        return self.transition(keys, state, zeros, Splitting.even(1), frame)[1].proposal
