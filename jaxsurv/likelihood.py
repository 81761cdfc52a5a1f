"""The piecewise exponential likelihood, with the individual frailty integrated out."""

from functools import reduce
from math import gcd
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.numerics.blockwise import Blocks, fold_blocks, sum_over_blocks
from jaxsurv.numerics.frailty_integral import frailty_integral, log_frailty_integral

TILE = 64  # sums run in the rows' precision within a tile, and in float64 across tiles
_LONGEST_SUM = 8192
_TINY = 1e-30


class Effects(NamedTuple):
    """Everything that the likelihood depends on."""

    paths: (
        Array  # (column, interval); the first is the log of each whole interval's cumulative baseline hazard
    )
    constant: Array  # (column,)
    random: tuple[Array, ...]  # each random term's values
    leftovers: tuple[Array, ...]  # the mean variance that each term's values omit
    variance: Array | None  # of the individual frailty


@jax.jit
def log_likelihood(
    beta: Array, frailty: Array, x: Array, exposure: Array, interval: Array, event: Array
) -> Array:
    """Each subject's log likelihood given its total `frailty` Z_i + W(s_i), in the paper's own form.

    `beta` is (coefficient, interval), `x` (subject, coefficient) and `exposure` (subject, interval).
    """
    log_hazard = x @ beta + frailty[:, None]
    at_exit = jnp.take_along_axis(log_hazard, interval[:, None], axis=1)[:, 0]
    return event * at_exit - jnp.sum(exposure * jnp.exp(jnp.where(exposure > 0, log_hazard, 0)), axis=1)


class Exit(NamedTuple):
    """Kept apart, since their sum would round a small fraction away."""

    interval: Any  # (row,): the number of whole intervals survived
    fraction: Any  # (row,): of the next one


def _at_risk(exit: Exit, intervals: int) -> Array:
    """(interval, row): the share of each interval spent at risk."""
    return jnp.clip(
        exit.interval - np.arange(intervals, dtype=exit.interval.dtype)[:, None] + exit.fraction, 0, 1
    )


def _interval_hazards(paths: Array, x: Array, exit: Exit) -> Array:
    """(interval, row): the cumulative hazard within each interval."""
    return _at_risk(exit, paths.shape[1]) * jnp.exp(paths.T @ x)


@jax.custom_vjp
def _hazard_sum(paths: Array, x: Array, exit: Exit) -> Array:
    return _interval_hazards(paths, x, exit).sum(0)


def _hazard_sum_forward(paths: Array, x: Array, exit: Exit) -> tuple[Array, tuple[Array, Array]]:
    hazards = _interval_hazards(paths, x, exit)
    return hazards.sum(0), (hazards, x)


def _hazard_sum_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, None, None]:
    # Scaling x by the cotangent, and not the far larger table of hazards, saves a pass over that table.
    hazards, scaled = saved[0], saved[1] * cotangent
    if len(cotangent) <= _LONGEST_SUM:
        return (hazards @ scaled.T).T, None, None
    # A GPU gives each product to one group of threads, so a very long one is cut into many.
    pieces = (array.reshape(len(array), -1, gcd(len(cotangent), 1024)) for array in (scaled, hazards))
    return jnp.einsum("cpr,ipr->pci", *pieces).sum(0), None, None


_hazard_sum.defvjp(_hazard_sum_forward, _hazard_sum_backward)


class Link(eqx.Module):
    """A random term's share of the rows' log hazards. The rows of one tile draw on the same few values."""

    index: Any  # (tile, k)
    weight: Any  # (tile, k, row in tile)
    leftover: Any  # (row,), or None

    def __call__(self, values: Array) -> Array:
        near = values.at[self.index].get(mode="promise_in_bounds", wrap_negative_indices=False)
        if self.weight.shape[-1] == 1:
            return reduce(jnp.add, (near[:, k] * self.weight[:, k, 0] for k in range(near.shape[1])))
        return jnp.einsum("tk,tkr->tr", near, self.weight).ravel()


class Patterns(eqx.Module):
    """When the varying columns take few values, a row's cumulative hazard is looked up in a small table."""

    x: Any  # (column, pattern)
    look_up: Link  # interpolates between the table's entries at two cuts

    def __call__(self, paths: Array) -> Array:
        cumulative = (
            jnp.exp(self.x.T @ paths) @ jnp.tri(paths.shape[1] + 1, paths.shape[1], -1, paths.dtype).T
        )
        return self.look_up(cumulative.ravel())


class Rows(Blocks):
    """One block of rows, or with leading axes on every array, all of them.

    A block is cut into equal groups, and a group's rows exit within its first `reach` intervals.
    """

    exit: Exit
    events: Any  # (row,)
    weight: Any  # (row,): how many subjects the row stands for; 0 for padding
    varying: Any  # (column, row), the first column being ones
    constant: Any  # (column, row)
    links: tuple[Link, ...]
    patterns: Patterns | None
    reach: tuple[int, ...] = eqx.field(static=True)

    def hazard_sum(self, effects: Effects) -> Array:
        """Each row's cumulative hazard, before the factor that `shift` gives."""
        if self.patterns is not None:
            return self.patterns(effects.paths)
        if len(self.varying) == 1:
            return jnp.exp(effects.paths[0]) @ _at_risk(self.exit, effects.paths.shape[1])
        columns = (jnp.split(array, len(self.reach), -1) for array in (self.varying, *self.exit))
        groups = zip(self.reach, *columns, strict=True)
        return jnp.concatenate(
            [_hazard_sum(effects.paths[:, :reach], x, Exit(*exit)) for reach, x, *exit in groups]
        )

    def shift(self, effects: Effects) -> Array:
        """The part of each row's log hazard that is the same at all times."""
        random = (link(values) for link, values in zip(self.links, effects.random, strict=True))
        return sum(random, start=effects.constant @ self.constant)

    def variances(self, effects: Effects) -> tuple[Array, Array] | None:
        """The variance that is integrated out, by row and on average."""
        each = typical = effects.variance
        for link, leftover in zip(self.links, effects.leftovers, strict=True):
            if link.leftover is not None:
                each = link.leftover * leftover + (0 if each is None else each)
                typical = leftover + (0 if typical is None else typical)
        return None if each is None or typical is None else (each + _TINY**0.5, typical)

    def log_likelihood(self, effects: Effects) -> Array:
        """By row, less the events' log hazards, which are linear in the effects and summed beforehand."""
        total, shift = self.hazard_sum(effects), self.shift(effects)
        if (variances := self.variances(effects)) is None:
            return -total * jnp.exp(shift)
        return log_frailty_integral(self.events, jnp.log(total + _TINY) + shift, *variances)


def _block_sum(effects: Effects, block: Rows) -> Array:
    each = block.weight * block.log_likelihood(effects)
    return jnp.sum(each.reshape(-1, TILE).sum(1).astype(jnp.float64))


def total_log_likelihood(effects: Effects, blocks: Rows) -> Array:
    """`Rows.log_likelihood`, summed over all blocks."""
    return sum_over_blocks(_block_sum, effects, blocks)


class RowCurvature(NamedTuple):
    expected: Array  # (shard, block, row): minus the derivative in the row's log hazard
    information: Array  # (shard, block, row): minus the second derivative
    path_expected: Array  # (path, interval), the baseline first: the same for each path
    path_information: Array  # (path, interval, interval)


def row_curvature(effects: Effects, blocks: Rows) -> RowCurvature:
    """The first two derivatives of `total_log_likelihood`, in closed form."""

    def of_block(block: Rows) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        hazards = _interval_hazards(effects.paths, block.varying, block.exit)
        total = hazards.sum(0) + _TINY
        log_hazard = jnp.log(total) + block.shift(effects)
        if (variances := block.variances(effects)) is None:
            expected = information = jnp.exp(log_hazard)
        else:
            integral = frailty_integral(block.events, log_hazard, *variances)
            expected = -integral.d_log_hazard
            # A Gaussian average obeys the heat equation, which gives the second derivative for free.
            information = jnp.clip((block.events - expected) ** 2 - 2 * integral.d_variance, 0, expected)
        expected, information = block.weight * expected, block.weight * information
        share, x = hazards / total, block.varying
        diagonal = (x**2 * expected) @ share.T
        coupling = jax.lax.map(lambda weight: (share * weight) @ share.T, x**2 * (expected - information))
        paths = diagonal[:, :, None] * jnp.eye(len(share), dtype=x.dtype) - coupling
        totals = ((x * expected) @ share.T).astype(jnp.float64), paths.astype(jnp.float64)
        return totals, (expected, information)

    with jax.default_matmul_precision("highest"):
        totals, by_row = fold_blocks(of_block, blocks)
    return RowCurvature(*by_row, *totals)
