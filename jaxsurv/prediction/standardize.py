"""Curves averaged over a population, whose members are all given each of some settings in turn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from jaxsurv.data.table import Table
from jaxsurv.errors import InputError
from jaxsurv.prediction.new import distinct, with_values
from jaxsurv.prediction.request import Request

MOST_WORK = 10**12  # values of a curve: hours on a CPU
MOST_SUMS = 1 << 26  # for one row of `by`
_SUMS_AT_ONCE = 1 << 22
_ROWS_AT_ONCE = 1 << 17

Blocks = Iterator[tuple[np.ndarray, np.ndarray]]  # some rows' numbers, and their values by (row, time, draw)


class Predictor(Protocol):
    """A family's curves."""

    def curves(self, table: Table, request: Request) -> Blocks: ...
    def ratios(self, new: Table, reference: Table, request: Request) -> Blocks: ...


@dataclass(frozen=True, eq=False)
class Population:
    members: Table  # distinct
    shares: sparse.csc_array  # (subgroup, member): each row sums to 1

    @classmethod
    def of(cls, table: Table, names: list[str], weights: np.ndarray, subgroup: np.ndarray) -> "Population":
        members, which = distinct(table, names)
        shares = weights / np.bincount(subgroup, weights)[subgroup]
        return cls(members, sparse.csc_array((shares, (subgroup, which))))

    def under(self, settings: pd.DataFrame) -> "Population":
        """A copy for each row of `settings`, with subgroups of its own."""
        count, frame = len(self.members), self.members.frame
        copies = replace(self.members, frame=frame.iloc[np.tile(np.arange(count), len(settings))])
        members = with_values(copies, settings.iloc[np.arange(len(settings)).repeat(count)])
        return Population(members, sparse.block_diag([self.shares] * len(settings), "csc"))

    def average(self, blocks: Blocks) -> np.ndarray:
        """(subgroup, time, draw)."""
        total = None
        for rows, values in blocks:
            total = np.zeros((self.shares.shape[0], *values.shape[1:])) if total is None else total
            shares = self.shares[:, rows]
            touched, local = np.unique(shares.indices, return_inverse=True)
            dense = sparse.csc_array((shares.data, local, shares.indptr), (len(touched), len(rows))).toarray()
            # The device's rows are contiguous, so this order copies nothing.
            total[touched] += np.moveaxis(np.moveaxis(values, 0, 2) @ dense.T.astype(values.dtype), 2, 0)
        assert total is not None
        return total

    def check_size(self, copies: int, request: Request) -> None:
        values = len(request.at) * request.draws
        if len(self.members) * copies * values > MOST_WORK or self.shares.shape[0] * values > MOST_SUMS:
            raise InputError(
                f"Averaging {len(self.members) * copies:,} curves in {self.shares.shape[0]:,} groups at "
                f"{len(request.at):,} times passes the limit. Give a sample as `population`, or fewer "
                "`times`, groups or `draws`."
            )


def averages(
    predictor: Predictor, population: Population, by: pd.DataFrame, request: Request
) -> Iterator[np.ndarray]:
    """(row of `by`, subgroup, time, draw), for some rows at a time."""
    population.check_size(len(by), request)
    sums = population.shares.shape[0] * len(request.at) * request.draws
    step = max(1, min(_SUMS_AT_ONCE // sums, _ROWS_AT_ONCE // len(population.members)))
    for start in range(0, len(by), step):
        moved = population.under(some := by.iloc[start : start + step])
        found = moved.average(predictor.curves(moved.members, request))
        yield found.reshape(len(some), -1, *found.shape[1:])


def with_contrasts(values: np.ndarray, settings: int) -> np.ndarray:
    """After each setting's own averages, each later one's difference from the first's, then its ratio."""
    values = values.reshape(len(values), settings, -1, *values.shape[2:])
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.concatenate([values, values[:, 1:] - values[:, :1], values[:, 1:] / values[:, :1]], axis=1)
