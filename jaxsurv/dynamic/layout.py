"""Deals a cohort's rows into the blocks, groups and tiles that the likelihood works on."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from jaxsurv.blocks.random import Projection
from jaxsurv.dynamic.cohort import Cohort, equal_rows
from jaxsurv.inference.device import Plan
from jaxsurv.likelihood.exposure import Exit, Stay
from jaxsurv.likelihood.rows import TILE, Link, Patterns, Rows

_GROUPS = 4
_GROUPED_FROM = 3000  # rows; each group is compiled separately, which only this many repay
_MOST_PATTERNS = 128
# A tile may draw on this many values for each that a row does. Beyond that, a look-up by row is faster.
_WIDEST_TILE = 12


@dataclass(frozen=True, eq=False)
class Layout:
    rows: Rows
    slot: np.ndarray  # (cohort row,): its place among all the blocks' rows

    @classmethod
    def of(
        cls, cohort: Cohort, varying: int, intervals: int, projections: Sequence[Projection], plan: Plan
    ) -> "Layout":
        count, dtype, follow_up = len(cohort), cohort.x.dtype, cohort.follow_up
        worth_it = (varying or cohort.stratum is not None) and count >= _GROUPED_FROM
        # On a GPU, adding into a small table from many threads costs more than the sum that it saves.
        patterns = _few_patterns(cohort.strata, cohort.x[:varying]) if worth_it and plan.on_cpu else None
        groups = _GROUPS if worth_it and not patterns else 1
        blocks = -(-count // (plan.shards * plan.block_rows)) * plan.shards
        locality = next((p.locality for p in projections if p.locality is not None), None)
        if cohort.lead is None:
            order, real = _deal_rows(follow_up.last, locality, blocks, groups)
        else:
            order, real = _deal_subjects(follow_up.last, locality, blocks, groups, cohort.lead)
        reach = tuple(int(last) + 1 for last in (follow_up.last[order] * real).max((0, 2)))
        order, real = order.reshape(blocks, -1), real.reshape(blocks, -1)

        def dealt(values: np.ndarray) -> np.ndarray:
            return values.astype(bool if values.dtype == bool else dtype)[order]

        slot = np.empty(count, np.int64)
        slot[order[real]] = np.flatnonzero(real)
        lead, own = None, np.arange(order.shape[1])
        if cohort.lead is not None:
            lead = np.where(real, slot[cohort.lead[order]] % len(own), own).astype(np.int32)
        ones = int(cohort.stratum is None)
        x = np.ones((blocks, ones + len(cohort.x), order.shape[1]), dtype)
        for k, column in enumerate(cohort.x):
            x[:, ones + k] = column[order]
        stays = [_simplest(follow_up.survived), *([follow_up.window] if follow_up.window else [])]
        rows = Rows(
            stays=jax.tree.map(dealt, tuple(stays)),
            ending=jax.tree.map(dealt, follow_up.ending),
            events=dealt(cohort.by_subject(follow_up.events)),
            weight=dealt(cohort.weight) * (real if lead is None else real & (lead == own)),
            lead=lead,
            stratum=jax.tree.map(dealt, cohort.stratum),
            varying=x[:, : ones + varying],
            constant=x[:, ones + varying :],
            offset=None if cohort.offset is None else dealt(cohort.offset - cohort.mean_offset),
            links=tuple(_link(projection, order, dtype) for projection in projections),
            patterns=patterns and _looked_up(stays, intervals, *patterns, order),
            reach=reach,
        )
        by_shard = jax.tree.map(lambda a: a.reshape(plan.shards, blocks // plan.shards, *a.shape[1:]), rows)
        return cls(by_shard, slot)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Back in the cohort's order."""
        return values.ravel()[self.slot]


def _deal_rows(
    last: np.ndarray, locality: np.ndarray | None, blocks: int, groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """(block, group, slot): the row in each slot, and whether it is more than padding."""
    by_exit = np.argsort(last, kind="stable")
    order, real = _grouped(by_exit, blocks * _width(-(-len(last) // blocks), groups), groups, locality)
    return order.reshape(groups, blocks, -1).swapaxes(0, 1), real.reshape(groups, blocks, -1).swapaxes(0, 1)


def _deal_subjects(
    last: np.ndarray, locality: np.ndarray | None, blocks: int, groups: int, lead: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`_deal_rows`, keeping each subject within one block."""
    by_subject = np.lexsort((lead,) if locality is None else (lead, locality[lead]))
    starts = np.r_[np.flatnonzero(np.diff(lead[by_subject], prepend=-1)), len(lead)]
    parts = np.split(by_subject, starts[np.searchsorted(starts, np.arange(1, blocks) * len(lead) / blocks)])
    width = _width(max(map(len, parts)), groups)
    dealt = (_grouped(rows[np.argsort(last[rows], kind="stable")], width, groups, locality) for rows in parts)
    order, real = map(np.stack, zip(*dealt, strict=True))
    return order, real


def _grouped(
    rows: np.ndarray, slots: int, groups: int, locality: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """(group, slot): `rows` after their padding, with neighbours together within each group."""
    order = np.r_[np.resize(rows[:1], slots - len(rows)), rows].reshape(groups, -1)
    real = (np.arange(slots) >= slots - len(rows)).reshape(groups, -1)
    if locality is None:
        return order, real
    nearby = np.argsort(locality[order], axis=1, kind="stable")
    return np.take_along_axis(order, nearby, 1), np.take_along_axis(real, nearby, 1)


def _width(rows: int, groups: int) -> int:
    return groups * TILE * _rounded_up(-(-rows // (groups * TILE)))


def _rounded_up(count: int) -> int:
    """To four binary digits, so that data sets of like size share a compilation."""
    step = 1 << max(count.bit_length() - 4, 0)
    return -(-count // step) * step


def _simplest(stay: Stay) -> Exit | Stay:
    if stay.first.any() or (stay.head[stay.last > 0] != 1).any():
        return stay
    return Exit(stay.last, np.where(stay.last > 0, stay.tail, stay.head))


def _few_patterns(stratum: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct values (path, pattern) that multiply the paths, and each row's, if they are few."""
    strata, sample = np.arange(int(stratum.max()) + 1), slice(None, None, -(-len(stratum) // 2000))
    most = max(_MOST_PATTERNS, len(strata))
    if np.unique(np.vstack([stratum[sample], x[:, sample]]), axis=1).shape[1] > most:
        return None
    pattern = equal_rows([stratum, *x])
    first = np.unique(pattern, return_index=True)[1]
    return (
        (np.vstack([strata[:, None] == stratum[first], x[:, first]]), pattern) if len(first) <= most else None
    )


def _looked_up(
    stays: Sequence[Exit | Stay], intervals: int, x: np.ndarray, pattern: np.ndarray, order: np.ndarray
) -> Patterns:
    look_ups, within = [], intervals + 1
    for stay in stays:
        if isinstance(stay, Exit):
            entries = [(stay.interval, np.ones(len(pattern))), (within + stay.interval, stay.fraction)]
        else:
            whole = 1.0 * (stay.last > stay.first + 1)
            entries = [(stay.last, whole), (stay.first + 1, -whole)]
            entries += [(within + stay.first, stay.head), (within + stay.last, stay.tail)]
        used = [entry for entry in entries if entry[1].any()] or entries[:1]
        index, weight = map(np.column_stack, zip(*used, strict=True))
        look_ups.append(
            _link(Projection(index + (within + intervals) * pattern[:, None], weight, 0), order, x.dtype)
        )
    return Patterns(np.tile(x, (len(order), 1, 1)), tuple(look_ups))


def _link(projection: Projection, order: np.ndarray, dtype: np.dtype) -> Link:
    leftover = None if projection.leftover is None else projection.leftover.astype(dtype)[order]
    index, weight = (
        projection.index.astype(np.int32, copy=False)[order],
        projection.weight.astype(dtype, copy=False)[order],
    )
    tile = TILE
    while projection.locality is not None and tile >= 16:
        tiles = index.reshape(-1, tile * index.shape[-1])
        by_unit = np.argsort(tiles, axis=1)
        ordered = np.take_along_axis(tiles, by_unit, 1)
        rank = np.cumsum(np.diff(ordered, axis=1, prepend=ordered[:, :1]) > 0, axis=1)
        if (width := -(-(int(rank.max()) + 1) // 8) * 8) <= _WIDEST_TILE * min(index.shape[-1], 4):
            each = np.arange(len(tiles))[:, None]
            units, weights = (
                np.zeros((len(tiles), width), np.int32),
                np.zeros((len(tiles), width, tile), dtype),
            )
            units[each, rank] = ordered
            weights[each, rank, by_unit // index.shape[-1]] = np.take_along_axis(
                weight.reshape(tiles.shape), by_unit, 1
            )
            return Link(
                units.reshape(len(order), -1, width), weights.reshape(len(order), -1, width, tile), leftover
            )
        tile //= 2
    return Link(index, weight[..., None], leftover)
