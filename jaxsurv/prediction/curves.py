"""Curves of a piecewise constant hazard, averaged over a log-normal frailty, on the device.

With Z ~ N(0, v) and H the cumulative hazard at Z = 0, survival is S(H) = E exp(-H e^Z). Where the hazard is
a constant h, the area under S between two times is the fall in e^(v / 2) S(H e^-v), over h.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsurv.numerics.marginal_survival import Marginal

_LARGEST_LOG = 60.0  # of a hazard: sums of such stay finite in float32
_NEWTON_STEPS = 7


class Segments(NamedTuple):
    """Follow-up from entry, cut wherever the hazard changes. Times are in a unit near the data's span."""

    baselines: Any  # (segment, draw, stratum)
    effects: Any  # (segment, draw, column)
    widths: Any  # (segment,): the time spent in each after `given`
    before: Any  # the same from entry to `given`; None if that selects no one
    after: Any  # (point, segment): the same from `given` to each time, or for rmst and quantile, to each edge
    asked: Any  # hazard: each time's segment. rmst: (time, segment) of 0 or 1. quantile: -log(1 - p)


def _averaged(cumulative: Array, frailty: Marginal | None) -> tuple[Array, Array]:
    """-log S(H), and its slope: the survivors' mean of e^Z."""
    return (cumulative, jnp.ones_like(cumulative)) if frailty is None else frailty(cumulative)


def _areas(cumulative: Array, rises: Array, widths: Array, frailty: Marginal | None) -> Array:
    """Under S / S(start) in each segment, from H at the start and at each segment's end."""
    tilt = 1.0 if frailty is None else jnp.exp(-frailty.variance)
    loss, slope = _averaged(cumulative * tilt, frailty)
    left = jnp.exp(loss[0] - loss) / slope[0]
    alive = jnp.minimum(left * slope, 1)
    step = loss[1:] - loss[:-1]
    fall = jnp.where(step < 0.02, left[:-1] * step * (1 - step / 2 + step**2 / 6), left[:-1] - left[1:])
    exact = fall / jnp.maximum(rises * tilt, 1e-30)
    flat = alive[1:] >= 0.98 * alive[:-1]  # where the closed form cancels, a trapezoid is as good
    return widths * jnp.where(flat, (alive[:-1] + alive[1:]) / 2, exact)


def _hazard_reaching(loss: Array, frailty: Marginal | None) -> Array:
    """The H with -log S(H) = `loss`. In logs that is concave, so Newton's method climbs to it from below."""
    if frailty is None:
        return loss

    def step(_: int, cumulative: Array) -> Array:
        found, slope = _averaged(cumulative, frailty)
        return cumulative * (loss / found) ** (found / (slope * cumulative))

    return jax.lax.fori_loop(0, _NEWTON_STEPS, step, loss * jnp.exp(-frailty.variance / 2))


@jax.jit
def _sums(weights: Array, values: Array) -> Array:
    return jnp.tensordot(weights, values, 1, precision="highest")


def curves(
    quantity: str, segments: Segments, x: Array, stratum: Array, shift: Array, frailty: Marginal | None
) -> Array:
    """(time, draw, row), from x (column, row) and the rest of the log hazard (draw, row)."""
    found = _curves(quantity, segments, x, stratum, shift, frailty)
    # On a CPU, whatever is fused with this sum, or with a transposition, is not vectorised.
    return _sums(segments.asked, found) if quantity == "rmst" else found


@partial(jax.jit, static_argnums=0)
def _curves(
    quantity: str, segments: Segments, x: Array, stratum: Array, shift: Array, frailty: Marginal | None
) -> Array:
    baselines, effects, widths, before, after, asked = segments
    baseline, widths = (
        baselines if baselines.shape[2] == 1 else baselines[..., stratum],
        widths[:, None, None],
    )
    hazard = jnp.exp(jnp.clip(baseline + _sums(effects, x) + shift, -_LARGEST_LOG, _LARGEST_LOG))
    start, gained = jnp.zeros_like(shift) if before is None else _sums(before, hazard), _sums(after, hazard)
    if quantity == "hazard":
        return hazard[asked] * _averaged(start + gained, frailty)[1]
    if quantity == "rmst":
        return _areas(start + gained, widths * hazard, widths, frailty)
    lost = start if before is None else _averaged(start, frailty)[0]
    if quantity == "quantile":
        needed = _hazard_reaching(lost + asked[:, None, None], frailty) - start
        spent = jnp.clip((needed - gained[:-1, None]) / hazard[:, None], 0, widths[:, None]).sum(0)
        return jnp.where(needed > gained[-1], jnp.inf, spent)
    loss = jnp.where(gained > 0, jnp.maximum(_averaged(start + gained, frailty)[0] - lost, 0), 0)
    return jnp.exp(-loss) if quantity == "survival" else loss
