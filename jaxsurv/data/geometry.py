"""The distinct sites among the rows' coordinates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_SPACING_SAMPLE = 20_000


@dataclass(frozen=True, eq=False)
class Sites:
    coordinates: np.ndarray  # (sites, d), sorted, so that nothing depends on the order of the rows
    of_row: np.ndarray  # (rows,)

    @classmethod
    def among(cls, coordinates: np.ndarray) -> "Sites":
        order = np.argsort(coordinates[:, 0])
        if (np.diff(coordinates[order, 0]) == 0).any():
            order = np.lexsort(coordinates.T[::-1])
        ordered = coordinates[order]
        is_new = np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)]
        of_row = np.empty(len(order), np.int32)
        of_row[order] = np.cumsum(is_new) - 1
        return cls(ordered[is_new], of_row)

    def __len__(self) -> int:
        return len(self.coordinates)

    @cached_property
    def width(self) -> float:
        """The diagonal of the sites' bounding box."""
        return float(np.linalg.norm(np.ptp(self.coordinates, axis=0)))

    @cached_property
    def spacing(self) -> float:
        """The median distance from a site to its nearest neighbour."""
        from scipy.spatial import KDTree

        tree = KDTree(self.coordinates, balanced_tree=False, compact_nodes=False)
        sample = self.coordinates[:: -(-len(self) // _SPACING_SAMPLE)]
        return float(np.median(tree.query(sample, 2)[0][:, 1]))
