"""Time at risk, and the cumulative hazard over it."""

from math import gcd
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_LONGEST_SUM = 8192


class Exit(NamedTuple):
    """A stay from time 0. The two parts are kept apart, since their sum would round a small fraction away."""

    interval: Any  # (row,): the number of whole intervals survived
    fraction: Any  # (row,): of the next one

    def at_risk(self, intervals: int) -> Array:
        """(interval, row): the share of each interval spent at risk."""
        each = np.arange(intervals, dtype=self.interval.dtype)[:, None]
        return jnp.clip(self.interval - each + self.fraction, 0, 1)


class Stay(NamedTuple):
    """A stay between any two times. However short it is, nothing is subtracted to find its length."""

    first: Any  # (row,): the interval in which it begins
    head: Any  # the share of that interval that it covers
    last: Any
    tail: Any  # the share of the last interval, or 0 if that is the first

    def at_risk(self, intervals: int) -> Array:
        each = np.arange(intervals, dtype=self.first.dtype)[:, None]
        to_the_end = jnp.clip(self.last - each + self.tail, 0, 1)
        return jnp.where(each > self.first, to_the_end, jnp.where(each == self.first, self.head, 0))


Stays = tuple[Exit | Stay, ...]


@jax.custom_vjp
def hazard_sums(paths: Array, x: Array, stays: Stays) -> tuple[Array, ...]:
    """Each row's cumulative hazard over each stay. `paths` is (column, interval), and `x` (column, row)."""
    return _forward(paths, x, stays)[0]


def _forward(paths: Array, x: Array, stays: Stays) -> tuple[tuple[Array, ...], tuple[Array, Array, Stays]]:
    rates = jnp.exp(paths.T @ x)
    hazards = [stay.at_risk(len(rates)) * rates for stay in stays]
    return tuple(table.sum(0) for table in hazards), (hazards[0] if len(stays) == 1 else rates, x, stays)


def _backward(saved: tuple[Array, Array, Stays], cotangents: tuple[Array, ...]) -> tuple[Array, None, None]:
    table, x, stays = saved
    if len(stays) == 1:
        x = x * cotangents[0]  # scaling x, and not the far larger table, saves a pass over that table
    else:
        table *= sum(stay.at_risk(len(table)) * scale for stay, scale in zip(stays, cotangents, strict=True))
    if (rows := x.shape[1]) <= _LONGEST_SUM:
        return (table @ x.T).T, None, None
    # A GPU gives each product to one group of threads, so a very long one is cut into many.
    pieces = (array.reshape(len(array), -1, gcd(rows, 1024)) for array in (x, table))
    return jnp.einsum("cpr,ipr->pci", *pieces).sum(0), None, None


hazard_sums.defvjp(_forward, _backward)
