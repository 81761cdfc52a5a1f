"""Curves of a piecewise constant hazard, averaged over a log-normal frailty, on the device.

With Z ~ N(0, v) and H the cumulative hazard at Z = 0, survival is S(H) = E exp(-H e^Z). Where the hazard is
a constant h, the area under S between two times is the fall in e^(v / 2) S(H e^-v), over h.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsurv.numerics.frailty_integral import frailty_integral

_LARGEST_LOG = 60.0  # of a hazard: sums of such stay finite in float32
_NEWTON_STEPS = 7


class Segments(NamedTuple):
    """Follow-up from entry, cut wherever the hazard changes. Times are in a unit near the data's span."""

    baselines: Any  # (draw, segment, stratum)
    effects: Any  # (draw, segment, column)
    widths: Any  # (segment,): the time spent in each after `given`
    before: Any  # the same from entry to `given`; None if that selects no one
    after: Any  # (point, segment): the same from `given` to each time, or for rmst and quantile, to each edge
    asked: Any  # hazard: each time's segment. rmst: (time, segment) of 0 or 1. quantile: -log(1 - p)


def _averaged(cumulative: Array, variance: Array | None) -> tuple[Array, Array]:
    """-log S(H), and its slope: the survivors' mean of e^Z."""
    if variance is None:
        return cumulative, jnp.ones_like(cumulative)
    mean, safe = jnp.exp(variance / 2), jnp.maximum(cumulative, 1e-30)
    found = frailty_integral(jnp.zeros((), safe.dtype), jnp.log(safe), variance, variance)
    # The integral's error is absolute, so the first two cumulants do better where H is tiny.
    small, bend = cumulative < 0.01 * jnp.exp(-2 * variance), cumulative * mean * jnp.expm1(variance)
    return (
        jnp.where(small, cumulative * mean * (1 - bend / 2), -found.value),
        jnp.where(small, mean * (1 - bend), -found.d_log_hazard / safe),
    )


def _areas(cumulative: Array, rises: Array, widths: Array, variance: Array | None) -> Array:
    """Under S / S(start) in each segment, from H at the start and at each segment's end."""
    tilt = 1.0 if variance is None else jnp.exp(-variance)
    loss, slope = _averaged(cumulative * tilt, variance)
    left = jnp.exp(loss[0] - loss) / slope[0]
    alive = jnp.minimum(left * slope, 1)
    exact = left[:-1] * -jnp.expm1(loss[:-1] - loss[1:]) / jnp.maximum(rises * tilt, 1e-30)
    flat = alive[1:] >= 0.98 * alive[:-1]  # where the closed form cancels, a trapezoid is as good
    return widths[:, None] * jnp.where(flat, (alive[:-1] + alive[1:]) / 2, exact)


def _hazard_reaching(loss: Array, variance: Array | None) -> Array:
    """The H with -log S(H) = `loss`. In logs that is concave, so Newton's method climbs to it from below."""
    if variance is None:
        return loss

    def step(_: int, cumulative: Array) -> Array:
        found, slope = _averaged(cumulative, variance)
        return cumulative * (loss / found) ** (found / (slope * cumulative))

    return jax.lax.fori_loop(0, _NEWTON_STEPS, step, loss * jnp.exp(-variance / 2))


def _one_draw(
    quantity: str, segments: Segments, x: Array, stratum: Array, shift: Array, variance: Array | None
) -> Array:
    baselines, effects, widths, before, after, asked = segments
    log_hazard = (baselines if baselines.shape[1] == 1 else baselines[:, stratum]) + effects @ x + shift
    hazard = jnp.exp(jnp.clip(log_hazard, -_LARGEST_LOG, _LARGEST_LOG))
    start, gained = jnp.zeros_like(shift) if before is None else before @ hazard, after @ hazard
    if quantity == "hazard":
        return hazard[asked] * _averaged(start + gained, variance)[1]
    if quantity == "rmst":
        return asked @ _areas(start + gained, widths[:, None] * hazard, widths, variance)
    lost = 0.0 if before is None else _averaged(start, variance)[0]
    if quantity == "quantile":
        needed = (
            _hazard_reaching(jnp.broadcast_to(lost + asked[:, None], (len(asked), len(shift))), variance)
            - start
        )
        spent = jnp.clip((needed[:, None] - gained[:-1]) / hazard, 0, widths[:, None]).sum(1)
        return jnp.where(needed > gained[-1], jnp.inf, spent)
    loss = jnp.where(gained > 0, jnp.maximum(_averaged(start + gained, variance)[0] - lost, 0), 0)
    return jnp.exp(-loss) if quantity == "survival" else loss


@partial(jax.jit, static_argnums=0)
def curves(
    quantity: str, segments: Segments, x: Array, stratum: Array, shift: Array, variance: Array | None
) -> Array:
    """(row, time, draw), from x (column, row), the rest of the log hazard (row, draw) and v (draw,)."""
    axes = Segments(0, 0, None, None, None, None), None, None, 1, 0
    with jax.default_matmul_precision("highest"):
        values = jax.vmap(partial(_one_draw, quantity), axes)(segments, x, stratum, shift, variance)
    return values.transpose(2, 1, 0)
