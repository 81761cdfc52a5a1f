"""The ridge between a field's sd and its range.

The data fix a field's roughness far better than either, so their posterior is a narrow curve. The field is
centred on that curve at every range, and the sd is sampled as its departure from it.
"""

from typing import Any

import equinox as eqx
import numpy as np
from jax import Array
from numpy.polynomial.chebyshev import chebval

from jaxsurv.blocks.hyperparameters import Scores
from jaxsurv.numerics.polynomials import chebyshev_basis
from jaxsurv.numerics.span import Span, chebyshev_fit

_HALF_FOLLOWED = 20  # informed directions; with far fewer, the prior rules and there is no ridge


def ridge_log_sds(information: np.ndarray, span: Span, log_hypers: np.ndarray) -> np.ndarray:
    """The log sd at each node that keeps the informed directions as rough as they are at `log_hypers`.

    `information` (node, direction) is the data's curvature in each direction of unit prior variance.
    """
    log_sd, place = min(log_hypers[0], 3), np.clip(span.place_of(log_hypers[1]), -1, 1)
    logs = np.log(information + 1e-9)
    here = chebval(place, chebyshev_fit(logs))
    informed = (1 - 1 / (1 + np.exp(here + 2 * log_sd))) ** 2
    followed = informed.sum() ** 2 / (informed.sum() ** 2 + _HALF_FOLLOWED**2)
    return log_sd + followed * (here - logs) @ informed / (2 * informed.sum() + 1e-300)


class Ridge(eqx.Module):
    span: Any
    series: Any  # what is added to the sd's score, as a Chebyshev series in the log range
    hypers: tuple[int, ...] = eqx.field(static=True)  # the places of the sd and the range

    @classmethod
    def through(
        cls, log_hypers: np.ndarray, hypers: tuple[int, ...], span: Span, log_sds: np.ndarray, scores: Scores
    ) -> "Ridge":
        """The curve with `log_sds` at the nodes, which adds nothing at `log_hypers`."""
        is_sd = np.arange(len(log_hypers)) == hypers[0]
        at_nodes = [scores.scores(np.where(is_sd, log_sd, log_hypers))[hypers[0]] for log_sd in log_sds]
        series = chebyshev_fit(np.clip(at_nodes, -6, 6))
        series[0] -= cls(np.array([span.low, span.high]), series, hypers).on_host(log_hypers)[hypers[0]]
        return cls(np.array([span.low, span.high]), series, hypers)

    def __call__(self, scores: Array, log_hypers: Array) -> Array:
        """The scores with the sd's shifted. The range's is not, so volume is kept."""
        place = Span(*self.span).place_of(log_hypers[self.hypers[1]])
        return scores.at[self.hypers[0]].add(chebyshev_basis(place, len(self.series)) @ self.series)

    def on_host(self, log_hypers: np.ndarray) -> np.ndarray:
        """What `__call__` adds."""
        place = np.clip(Span(*self.span).place_of(log_hypers[self.hypers[1]]), -1, 1)
        return chebval(place, self.series) * (np.arange(len(log_hypers)) == self.hypers[0])
