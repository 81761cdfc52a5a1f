"""One Metropolis-Hastings move, by BlackJAX."""

from collections.abc import Callable
from typing import Any

from blackjax.mcmc import random_walk
from jax import Array


def metropolis(
    key: Array,
    value: Array,
    log_density: Callable[[Array], Array],
    propose: Callable[[Array, Array], Array],
    log_proposal: Callable[[Array, Array], Array] | None = None,
) -> tuple[Array, Array]:
    """The next value and the acceptance probability. A proposal whose density is NaN is rejected.

    `log_proposal(origin, end)` is needed only for the part of the proposal's density that is not symmetric.
    """

    def hastings(origin: Any, end: Any) -> Array | float:
        return log_proposal(origin.position, end.position) if log_proposal else 0.0

    # The other blocks have moved since this one last did, so no density is carried over.
    state = random_walk.init(value, log_density)
    state, info = random_walk.build_rmh()(key, state, log_density, propose, hastings)
    return state.position, info.acceptance_rate
