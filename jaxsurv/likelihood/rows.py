"""The engine's likelihood, block by block, with the individual frailty integrated out."""

from functools import reduce
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsurv.likelihood.exposure import Stays, hazard_sums
from jaxsurv.numerics.blockwise import Blocks, sum_over_blocks
from jaxsurv.numerics.outcome import Ending, log_outcome

TILE = 64  # sums run in the rows' precision within a tile, and in float64 across tiles
TINY = 1e-30


class Effects(NamedTuple):
    """Everything that the likelihood depends on."""

    paths: Array  # (column, interval); the baselines come first, as logs of each whole interval's hazard
    constant: Array  # (column,)
    random: tuple[Array, ...]  # each random term's values
    leftovers: tuple[Array, ...]  # the mean variance that each term's values omit
    variance: Array | None  # of the individual frailty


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
    look_ups: tuple[Link, ...]  # for each stay, in the table (pattern, [up to a cut, in an interval])

    def __call__(self, paths: Array) -> tuple[Array, ...]:
        intervals = paths.shape[1]
        spans = np.r_[np.tri(intervals + 1, intervals, -1), np.eye(intervals)].astype(paths.dtype)
        table = (jnp.exp(self.x.T @ paths) @ spans.T).ravel()
        return tuple(look_up(table) for look_up in self.look_ups)


class Rows(Blocks):
    """One block of rows, or with leading axes on every array, all of them.

    A block is cut into equal groups, and a group's rows exit within its first `reach` intervals. Rows that
    share an individual frailty are in one block, and one of them, the lead, stands for the subject.
    """

    stays: Stays  # the time survived for certain, and then any window that holds an event
    ending: Ending | None
    events: Any  # (row,): the subject's exact events
    weight: Any  # (row,): how many subjects the row stands for; 0 for padding and for rows that do not lead
    lead: Any  # (row,): the place of the subject's lead, or None if every row is a subject
    stratum: Any  # (row,), or None
    varying: Any  # (column, row), the first column being ones unless there are strata
    constant: Any  # (column, row)
    offset: Any  # (row,), or None
    links: tuple[Link, ...]
    patterns: Patterns | None
    reach: tuple[int, ...] = eqx.field(static=True)

    def path_columns(self, paths: int) -> Array:
        """(path, row): what each path is multiplied by."""
        if self.stratum is None:
            return self.varying
        member = self.stratum == np.arange(paths - len(self.varying), dtype=self.stratum.dtype)[:, None]
        return jnp.concatenate([member.astype(self.varying.dtype), self.varying])

    def hazard_sums(self, paths: Array) -> tuple[Array, ...]:
        """Each row's cumulative hazard over each stay, before the factor that `shift` gives."""
        if self.patterns is not None:
            return self.patterns(paths)
        if len(paths) == 1:
            return tuple(jnp.exp(paths[0]) @ stay.at_risk(paths.shape[1]) for stay in self.stays)
        leaves, tree = jax.tree.flatten((self.path_columns(len(paths)), self.stays))
        groups = zip(self.reach, *(jnp.split(leaf, len(self.reach), -1) for leaf in leaves), strict=True)
        sums = [hazard_sums(paths[:, :reach], *jax.tree.unflatten(tree, group)) for reach, *group in groups]
        return tuple(map(jnp.concatenate, zip(*sums, strict=True)))

    def shift(self, effects: Effects) -> Array:
        """The part of each row's log hazard that is the same at all times."""
        random = (link(values) for link, values in zip(self.links, effects.random, strict=True))
        shift = sum(random, start=effects.constant @ self.constant)
        return shift if self.offset is None else shift + self.offset

    def variances(self, effects: Effects) -> tuple[Array, Array] | None:
        """The variance that is integrated out, by row and on average."""
        each = typical = effects.variance
        for link, leftover in zip(self.links, effects.leftovers, strict=True):
            if link.leftover is not None:
                each = link.leftover * leftover + (0 if each is None else each)
                typical = leftover + (0 if typical is None else typical)
        return None if each is None or typical is None else (each + TINY**0.5, typical)

    def by_subject(self, values: Array) -> Array:
        """Each subject's total over the last axis, at its lead."""
        if self.lead is None:
            return values
        return jnp.zeros_like(values).at[..., self.lead].add(values, mode="promise_in_bounds")

    def log_outcome(self, logs: list[Array], variances: tuple[Array, Array] | None) -> Array:
        """By lead, from the log of the subject's cumulative hazard over each stay."""
        return log_outcome(self.events, logs[0], variances, self.ending, *logs[1:])

    def log_likelihood(self, effects: Effects) -> Array:
        """By lead, less the exact events' log hazards, which are linear and summed beforehand."""
        sums, shift, variances = self.hazard_sums(effects.paths), self.shift(effects), self.variances(effects)
        if variances is None and self.ending is None:
            return -sums[0] * jnp.exp(shift)
        logs = [jnp.log(total + TINY) + shift for total in sums[self.lead is not None :]]
        if self.lead is not None:
            own = sums[0] * jnp.exp(shift)
            logs.insert(0, jnp.log(self.by_subject(own) + TINY))
        return self.log_outcome(logs, variances)


def _block_sum(effects: Effects, block: Rows) -> Array:
    each = block.weight * block.log_likelihood(effects)
    return jnp.sum(each.reshape(-1, TILE).sum(1).astype(jnp.float64))


def total_log_likelihood(effects: Effects, blocks: Rows) -> Array:
    """`Rows.log_likelihood`, summed over all blocks."""
    return sum_over_blocks(_block_sum, effects, blocks)
