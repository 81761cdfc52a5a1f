"""How every effect's posterior widens as the individual frailty grows."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.blocks.centring import bounded_sd


class Stretch(eqx.Module):
    """A factor that is 1 at the frailty variance for which the coordinates were fitted.

    More variance dilutes each subject's information c at the rate c^2. Levels and random terms are sampled
    in units that follow it. Otherwise they would form a funnel with the frailty's sd.
    """

    at_zero: Any
    rate: Any
    frailty: int | None = eqx.field(static=True)  # the place of its sd among the hyperparameters

    @classmethod
    def at(
        cls, log_hypers: np.ndarray, frailty: int | None, information: np.ndarray, weight: np.ndarray
    ) -> "Stretch":
        variance = 0 if frailty is None else np.exp(2 * min(log_hypers[frailty], 8))
        rate = min(np.sum(information**2 / weight) / information.sum(), 0.9 / max(variance, 1e-9))
        return cls(np.array(1 - rate * variance), np.array(rate), frailty)

    def __call__(self, log_hypers: Array) -> Array:
        """The factor's log."""
        if self.frailty is None:
            return jnp.zeros(())
        return jnp.log(self.at_zero + self.rate * bounded_sd(log_hypers[self.frailty]) ** 2) / 2
