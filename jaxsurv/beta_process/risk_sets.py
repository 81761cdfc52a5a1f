"""Sums over many risk sets at once, as cumulative sums over the subjects that they hold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxsurv.beta_process.arrays import library, polynomial, powers, running_sums, take, with_gradient
from jaxsurv.beta_process.timeline import Timeline

_WIDEST_TILE = 16  # a product of this many chances of at least exp(-40) does not underflow

# From values by (tile, subject in it) to each tile's sums. A value of 0 must add nothing.
TileSums = Callable[[Any], Any]


def _plain(values: Any) -> Any:
    return values.sum(1)


@with_gradient(lambda cotangent, values, orders: polynomial(cotangent * orders, values) + 0 * values)
def _power_sums(values: Any, orders: Any) -> Any:
    return library(values).stack([power.sum(1) for power in powers(values, len(orders))], axis=1)


class Tally(NamedTuple):
    """Sums over nested sets. Subjects in the same sets share tiles, so ties shorten the running sum."""

    tiles: Any  # (tile, width) subjects, padded with the number of subjects; the first tile is empty
    ends: Any  # each set's last tile

    @classmethod
    def of(cls, members: np.ndarray, depth: np.ndarray, sets: int, subjects: int) -> "Tally":
        """Each of the `members` is in as many of the first sets as its `depth` says."""
        sizes = np.bincount(depth, minlength=sets + 1)[:0:-1]
        typical = sizes.sum() / max(np.count_nonzero(sizes), 1)
        width = 2 ** int(np.log2(np.clip(typical / 2, 1, _WIDEST_TILE)))
        counts = -(-sizes // width)
        ends = np.cumsum(counts)
        shifts = (ends - counts + 1) * width - (np.cumsum(sizes) - sizes)
        tiles = np.full((ends[-1] + 1) * width, subjects, np.int32)
        ordered = members[np.argsort(-depth, kind="stable")][: sizes.sum()]
        tiles[np.arange(len(ordered)) + np.repeat(shifts, sizes)] = ordered
        return cls(tiles.reshape(-1, width), ends[::-1].astype(np.int32))

    def sum(self, padded: Any, of_tiles: TileSums) -> Any:
        return take(running_sums(of_tiles(take(padded, self.tiles))), self.ends)


class RiskSets(NamedTuple):
    staying: Tally  # those who have not yet left
    waiting: Tally | None  # those of them who have not yet entered

    @classmethod
    def of(cls, timeline: Timeline, sets: np.ndarray) -> "RiskSets":
        """Some of the timeline's `sets`, in any order. Subjects who are in none cost nothing."""
        chosen = np.zeros(2 * timeline.rows, bool)
        chosen[sets] = True
        before = np.r_[0, np.cumsum(chosen)]
        first, stop = before[timeline.first], before[timeline.stop]
        members = np.flatnonzero(first < stop)

        def tally(depth: np.ndarray) -> Tally:
            found = Tally.of(members, depth[members], max(before[-1], 1), len(timeline))
            return found._replace(ends=found.ends[before[sets]])

        return cls(tally(stop), tally(first) if first[members].any() else None)

    @property
    def tiles(self) -> int:
        return sum(len(tally.tiles) for tally in self if tally)

    def sum(self, values: Any, of_tiles: TileSums = _plain) -> Any:
        """Each set's sum of `values`, which have a row for each subject, or of a function of them."""
        xp = library(values)
        padded = xp.concatenate([values, xp.zeros_like(values[:1])])
        total = self.staying.sum(padded, of_tiles)
        return total - self.waiting.sum(padded, of_tiles) if self.waiting else total

    def power_sums(self, values: Any, count: int) -> Any:
        """(set, power), for the first `count` powers."""
        return self.sum(values, lambda tiles: _power_sums(tiles, np.arange(1.0, count + 1)))
