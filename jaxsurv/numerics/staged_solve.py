"""A sparse triangular solve in compiled code, a stage at a time, with its adjoint."""

from functools import reduce
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_WINDOWS = 64  # roughly, besides those of the first small stages


class Schedule(eqx.Module):
    """Windows of one width that cover the stages in order.

    A window may run past its stage's end. What it computes there is overwritten by later windows.
    """

    parents: Any  # (parent, place + width)
    starts: Any  # (window,)
    lengths: Any  # (window,): how much of the window lies in its stage
    width: int = eqx.field(static=True)

    @classmethod
    def of(cls, parents: np.ndarray, ends: np.ndarray) -> "Schedule":
        width = 32 * max(1, round(len(parents) / (32 * _WINDOWS)))
        stages = zip(np.r_[0, ends], ends, strict=False)
        starts = np.concatenate([np.arange(start, end, width) for start, end in stages]).astype(np.int32)
        lengths = np.diff(starts, append=len(parents)).astype(np.int32)
        return cls(np.pad(parents.T, ((0, 0), (0, width))), starts, lengths, width)

    def arranged(self, weights: np.ndarray) -> np.ndarray:
        """From (..., place, parent) to the layout of `parents`."""
        return np.pad(weights.swapaxes(-1, -2), [(0, 0)] * (weights.ndim - 1) + [(0, self.width)])

    def window(self, array: Array, start: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(array, start, self.width, -1, allow_negative_indices=False)

    def padded(self, array: Array) -> Array:
        return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, self.width)])


def take(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _put(array: Array, window: Array, start: Array) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(array, window, start, -1, allow_negative_indices=False)


@jax.custom_vjp
def predictions(
    schedule: Schedule, series: Array, fixed: Array, basis: Array, shrink: Array, offset: Array
) -> tuple[Array, Array]:
    """Each place's two weighted sums m and t over x[parents], where x = shrink m + (1 - shrink) t + offset.

    The weights of t are `fixed`, (parent, place + width), and those of m are `basis` @ `series`.
    """
    return _forward(schedule, series, fixed, basis, shrink, offset)[0]


def _forward(
    schedule: Schedule, series: Array, fixed: Array, basis: Array, shrink: Array, offset: Array
) -> tuple[tuple[Array, Array], Any]:
    places, weights, window = len(offset), jnp.tensordot(basis, series, 1), schedule.window
    shrink, offset = schedule.padded(shrink), schedule.padded(offset)

    def step(state: Any, start: Array) -> tuple[Any, None]:
        at_parents = take(state[0], window(schedule.parents, start))
        # Unrolled, so that XLA makes one loop of each.
        m, t = (reduce(jnp.add, window(each, start) * at_parents) for each in (weights, fixed))
        x = t + window(shrink, start) * (m - t) + window(offset, start)
        return tuple(_put(old, new, start) for old, new in zip(state, (x, m, t), strict=True)), None

    x, m, t = jax.lax.scan(step, (jnp.zeros_like(offset),) * 3, schedule.starts)[0]
    return (m[:places], t[:places]), (schedule, series, fixed, weights, shrink, x, m - t)


def _backward(saved: Any, cotangents: tuple[Array, Array]) -> tuple[Any, ...]:
    schedule, series, fixed, weights, shrink, x, gap = saved
    places, window = len(cotangents[0]), schedule.window
    on_m, on_t = map(schedule.padded, cotangents)

    def step(on_x: Array, bounds: tuple[Array, Array]) -> tuple[Array, None]:
        start, length = bounds
        inside, here, share = jnp.arange(schedule.width) < length, window(on_x, start), window(shrink, start)
        shares = window(weights, start) * jnp.where(inside, window(on_m, start) + share * here, 0)
        shares += window(fixed, start) * jnp.where(inside, window(on_t, start) + (1 - share) * here, 0)
        at_parents = on_x.at[window(schedule.parents, start)]
        return at_parents.add(shares, mode="promise_in_bounds", wrap_negative_indices=False), None

    on_x = jax.lax.scan(step, jnp.zeros_like(x), (schedule.starts, schedule.lengths), reverse=True)[0]
    on_basis = jnp.tensordot(series, (on_m + shrink * on_x) * take(x, schedule.parents), 2)
    return None, None, None, on_basis, (on_x * gap)[:places], on_x[:places]


predictions.defvjp(_forward, _backward)
