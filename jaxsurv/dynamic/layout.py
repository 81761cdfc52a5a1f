"""Deals a cohort's rows into the blocks, groups and tiles that the likelihood works on."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from jaxsurv.blocks.random import Projection
from jaxsurv.dynamic.cohort import Cohort, equal_rows
from jaxsurv.inference.device import Plan
from jaxsurv.likelihood import TILE, Exit, Link, Patterns, Rows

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
    def of(cls, cohort: Cohort, varying: int, projections: Sequence[Projection], plan: Plan) -> "Layout":
        count, dtype = len(cohort), cohort.x.dtype
        worth_it = varying and count >= _GROUPED_FROM
        # On a GPU, adding into a small table from many threads costs more than the sum that it saves.
        patterns = _few_patterns(cohort.x[:varying]) if worth_it and plan.on_cpu else None
        groups = _GROUPS if worth_it and not patterns else 1
        blocks = -(-count // (plan.shards * plan.block_rows)) * plan.shards
        padding = blocks * groups * TILE * _rounded_up(-(-count // (blocks * groups * TILE))) - count

        by_exit = np.argsort(cohort.interval.astype(np.int16), kind="stable")
        order = np.r_[np.full(padding, by_exit[0]), by_exit].reshape(groups, -1)
        real = (np.arange(order.size) >= padding).reshape(groups, -1)
        reach = tuple(int(last) + 1 for last in cohort.interval[order[:, -1]])
        if projections and projections[0].locality is not None:
            nearby = np.argsort(projections[0].locality[order], axis=1, kind="stable")
            order, real = np.take_along_axis(order, nearby, 1), np.take_along_axis(real, nearby, 1)
        order, real = (
            a.reshape(groups, blocks, -1).swapaxes(0, 1).reshape(blocks, -1) for a in (order, real)
        )

        slot = np.empty(count, np.int64)
        slot[order[real]] = np.flatnonzero(real)
        x = np.ones((blocks, 1 + len(cohort.x), order.shape[1]), dtype)
        for k, column in enumerate(cohort.x):
            x[:, 1 + k] = column[order]
        rows = Rows(
            exit=Exit(cohort.interval.astype(dtype)[order], cohort.fraction.astype(dtype)[order]),
            events=cohort.events.astype(dtype)[order],
            weight=cohort.weight.astype(dtype)[order] * real,
            varying=x[:, : 1 + varying],
            constant=x[:, 1 + varying :],
            links=tuple(_link(projection, order, dtype) for projection in projections),
            patterns=patterns and _looked_up(cohort, *patterns, order),
            reach=reach,
        )
        by_shard = jax.tree.map(lambda a: a.reshape(plan.shards, blocks // plan.shards, *a.shape[1:]), rows)
        return cls(by_shard, slot)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Back in the cohort's order."""
        return values.ravel()[self.slot]


def _rounded_up(count: int) -> int:
    """To four binary digits, so that data sets of like size share a compilation."""
    step = 1 << max(count.bit_length() - 4, 0)
    return -(-count // step) * step


def _few_patterns(x: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct rows of `x` (column, row), and which each row is, unless there are many."""
    if np.unique(x[:, :: -(-x.shape[1] // 2000)], axis=1).shape[1] > _MOST_PATTERNS:
        return None
    pattern = equal_rows(list(x))
    first = np.unique(pattern, return_index=True)[1]
    return (x[:, first], pattern) if len(first) <= _MOST_PATTERNS else None


def _looked_up(cohort: Cohort, x: np.ndarray, pattern: np.ndarray, order: np.ndarray) -> Patterns:
    before = pattern * (cohort.intervals + 1) + cohort.interval
    ends = Projection(np.c_[before, before + 1], np.c_[1 - cohort.fraction, cohort.fraction], 0)
    with_ones = np.vstack([np.ones_like(x[:1]), x])
    return Patterns(np.tile(with_ones, (len(order), 1, 1)), _link(ends, order, x.dtype))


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
