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

    def window(self, array: Array, start: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(array, start, self.width, -1, allow_negative_indices=False)

    def padded(self, array: Array) -> Array:
        return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, self.width)])


def _take(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _put(array: Array, window: Array, start: Array) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(array, window, start, -1, allow_negative_indices=False)


@jax.custom_vjp
def predictions(schedule: Schedule, series: Array, basis: Array, shrink: Array, offset: Array) -> Array:
    """The m with m_i = sum_j weight_ij x[parent_ij] and x = shrink * m + offset.

    The weights are `basis` @ `series`, whose shape is (order, parent, place + width).
    """
    return _forward(schedule, series, basis, shrink, offset)[0]


def _forward(
    schedule: Schedule, series: Array, basis: Array, shrink: Array, offset: Array
) -> tuple[Array, Any]:
    places, weights = len(offset), jnp.tensordot(basis, series, 1)
    shrink, offset = schedule.padded(shrink), schedule.padded(offset)

    def step(state: tuple[Array, Array], start: Array) -> tuple[tuple[Array, Array], None]:
        x, m = state
        terms = schedule.window(weights, start) * _take(x, schedule.window(schedule.parents, start))
        new = reduce(jnp.add, terms)  # unrolled, so that XLA makes one loop of it
        return (
            _put(x, schedule.window(shrink, start) * new + schedule.window(offset, start), start),
            _put(m, new, start),
        ), None

    x, m = jax.lax.scan(step, (jnp.zeros_like(offset),) * 2, schedule.starts)[0]
    return m[:places], (schedule, series, weights, shrink, x, m)


def _backward(saved: Any, cotangent: Array) -> tuple[Any, ...]:
    schedule, series, weights, shrink, x, m = saved
    places, cotangent = len(cotangent), schedule.padded(cotangent)

    def step(on_x: Array, window: tuple[Array, Array]) -> tuple[Array, None]:
        start, length = window
        on_m = schedule.window(cotangent, start) + schedule.window(shrink, start) * schedule.window(
            on_x, start
        )
        shares = schedule.window(weights, start) * jnp.where(jnp.arange(schedule.width) < length, on_m, 0)
        at_parents = on_x.at[schedule.window(schedule.parents, start)]
        return at_parents.add(shares, mode="promise_in_bounds", wrap_negative_indices=False), None

    on_x = jax.lax.scan(step, jnp.zeros_like(x), (schedule.starts, schedule.lengths), reverse=True)[0]
    on_basis = jnp.tensordot(series, (cotangent + shrink * on_x) * _take(x, schedule.parents), 2)
    return None, None, on_basis, (on_x * m)[:places], on_x[:places]


predictions.defvjp(_forward, _backward)
