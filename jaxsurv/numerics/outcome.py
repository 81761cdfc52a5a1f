"""A subject's log likelihood under any outcome form, with a log-normal frailty integrated out.

With I_d(H) = E exp(d Z - H e^Z), a subject with d exact events and cumulative hazard H has I_d(H), times
those events' hazards. One more event may close its follow-up:

    in a window that holds the cumulative hazard G    I_d(H) - I_d(H + G)
    exactly, at the hazard G                          G I_(d+1)(H)

A background hazard can cause that event too.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.numerics.frailty_integral import log_frailty_integral

_GAUSS_NODES = (1 + np.array([-1, 1]) / np.sqrt(3)).tolist()  # on (0, 2)
_NARROW = 0.2  # how far the integrand's log may fall across a window that two nodes integrate
_LARGEST_LOG = 80.0  # of a hazard, short of float32's end
_TINY = 1e-30


class Ending(NamedTuple):
    """The events that are not among the exact ones, since their likelihood is not a power of the hazard."""

    closes: Any  # (subject,) bool: such an event ends the follow-up
    windowed: Any = None  # (subject,) bool: it lies in a window. None if it never does
    background: Any = None  # (subject,): that hazard, in the units of G, and summed over any window


def log_outcome(
    events: Array,
    log_hazard: Array,
    variances: tuple[Array, Array] | None,
    ending: Ending | None = None,
    log_gap: Array | None = None,
) -> Array:
    """Each subject's log likelihood, less the exact events' log hazards and the background's survival.

    `log_hazard` is log H and `log_gap` is log G, which must be finite even where nothing closes.
    `variances` are Z's, by subject and on average, or None if there is no Z.
    """
    if ending is None or log_gap is None:
        if variances is None:
            return -jnp.exp(log_hazard)
        return log_frailty_integral(events, log_hazard, *variances)
    log_gap = jnp.minimum(log_gap, _LARGEST_LOG)
    if variances is None:
        either = jnp.exp(log_gap) + (_TINY if ending.background is None else ending.background + _TINY)
        if ending.windowed is not None:
            either = jnp.where(ending.windowed, -jnp.expm1(-either), either)
        return jnp.where(ending.closes, jnp.log(either), 0) - jnp.exp(log_hazard)
    if ending.windowed is None:
        closed = log_gap + log_frailty_integral(events + 1, log_hazard, *variances)
    else:
        closed = _windows(events, log_hazard, log_gap, variances, ending)
        if ending.background is None:
            return closed
    alive, background, spared = log_frailty_integral(events, log_hazard, *variances), ending.background, 0
    if ending.windowed is not None:
        spared = jnp.where(ending.windowed, -background, 0)  # type: ignore[assignment]
        background = jnp.where(ending.windowed, -jnp.expm1(-background), background)
    return jnp.where(ending.closes, jnp.logaddexp(jnp.log(background) + alive, spared + closed), alive)


def _windows(
    events: Array, log_hazard: Array, log_gap: Array, variances: tuple[Array, Array], ending: Ending
) -> Array:
    """The likelihood without a background, from two integrals a subject.

    Across a wide window they are I_d at its ends, whose logs are far apart. Across a narrow one those would
    cancel, so the difference is taken as the integral of I_(d+1), by two-point Gauss quadrature.
    """
    variance, hazard = variances[0], jnp.exp(jnp.minimum(log_hazard, _LARGEST_LOG))
    gap = jnp.where(ending.windowed, jnp.exp(log_gap), 0)
    # About I_(d+1) / I_(d+2): the added hazard that takes one off the integrand's log.
    scale = jnp.exp(-(events + 1.5) * variance) + hazard * variance / (2 + (events + 1) * variance)
    narrow = ending.closes & (gap <= _NARROW * scale)
    wide = ending.closes & ~narrow
    first, second = (
        log_frailty_integral(
            events + narrow, jnp.log(hazard + gap * jnp.where(narrow, node / 2, end) + _TINY), *variances
        )
        for node, end in zip(_GAUSS_NODES, (0, 1), strict=True)
    )
    fall = jnp.expm1(-jnp.maximum(first - second, jnp.where(wide, _TINY, -1)))
    share = jnp.where(wide, -fall, jnp.where(narrow, 1 + fall / 2, 1))
    return first + jnp.log(share) + jnp.where(narrow, log_gap, 0)
