"""Deals a cohort's rows into the blocks, groups and tiles that the likelihood works on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from jaxsurv.blocks.random import Projection
from jaxsurv.dynamic.cohort import Cohort
from jaxsurv.inference.device import Plan
from jaxsurv.likelihood import TILE, Link, Rows


@dataclass(frozen=True, eq=False)
class Layout:
    rows: Rows
    slot: np.ndarray  # (cohort row,): its place among all the blocks' rows

    @classmethod
    def of(cls, cohort: Cohort, varying: int, projections: Sequence[Projection], plan: Plan) -> "Layout":
        count, dtype = len(cohort), cohort.x.dtype
        # Each group is compiled separately, which only a long sum over intervals repays.
        groups = int(os.environ.get("G", 1 if not varying or count < 3000 else 4))
        blocks = -(-count // (plan.shards * plan.block_rows)) * plan.shards
        group_rows = -(-count // (blocks * groups * TILE)) * TILE
        padding = blocks * groups * group_rows - count

        by_exit = np.argsort(cohort.interval.astype(np.int16), kind="stable")
        order = np.r_[np.full(padding, by_exit[0]), by_exit].reshape(groups, -1)
        real = (np.arange(order.size) >= padding).reshape(groups, -1)
        reach = tuple(int(last) + 1 for last in cohort.interval[order[:, -1]])
        order, real = (
            a.reshape(groups, blocks, -1).swapaxes(0, 1).reshape(blocks, -1) for a in (order, real)
        )

        slot = np.empty(count, np.int64)
        slot[order[real]] = np.flatnonzero(real)
        rows = Rows(
            exit=(cohort.interval + cohort.fraction).astype(dtype)[order],
            events=cohort.events.astype(dtype)[order],
            weight=cohort.weight.astype(dtype)[order] * real,
            varying=np.ascontiguousarray(cohort.x[:varying, order].swapaxes(0, 1)),
            constant=np.ascontiguousarray(cohort.x[varying:, order].swapaxes(0, 1)),
            links=tuple(_link(projection, order, dtype) for projection in projections),
            reach=reach,
        )
        return cls(
            jax.tree.map(
                lambda array: array.reshape(plan.shards, blocks // plan.shards, *array.shape[1:]), rows
            ),
            slot,
        )

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Back in the cohort's order."""
        return values.ravel()[self.slot]


def _link(projection: Projection, order: np.ndarray, dtype: np.dtype) -> Link:
    leftover = None if projection.leftover is None else projection.leftover.astype(dtype)[order]
    return Link(
        projection.index.astype(np.int32)[order], projection.weight.astype(dtype)[order][..., None], leftover
    )
