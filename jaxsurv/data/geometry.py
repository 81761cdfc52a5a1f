"""The distinct sites among the rows' coordinates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_REMOTE = 5  # times the distance from the centre within which nine sites in ten lie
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
    def remote(self) -> np.ndarray:
        """Which sites lie far from nearly all the others, as islands and failed geocodes do."""
        distance = np.linalg.norm(self.coordinates - np.median(self.coordinates, axis=0), axis=1)
        return distance > _REMOTE * np.quantile(distance, 0.9, method="higher")

    @cached_property
    def width(self) -> float:
        """The diagonal of the bounding box of the sites that are not remote."""
        return float(np.linalg.norm(np.ptp(self.coordinates[~self.remote], axis=0)))

    @property
    def extent(self) -> float:
        """The same for all the sites."""
        return float(np.linalg.norm(np.ptp(self.coordinates, axis=0)))

    @cached_property
    def _gaps(self) -> np.ndarray:
        from scipy.spatial import KDTree

        tree = KDTree(self.coordinates, balanced_tree=False, compact_nodes=False)
        return tree.query(self.coordinates[:: -(-len(self) // _SPACING_SAMPLE)], 2)[0][:, 1]

    @property
    def spacing(self) -> float:
        """The median distance from a site to its nearest neighbour."""
        return float(np.median(self._gaps))

    @property
    def closest(self) -> float:
        """The shortest such distance, or among very many sites, the shortest of a sample."""
        return float(self._gaps.min())


def along_curve(places: np.ndarray) -> np.ndarray:
    """Each place's rank in an order that keeps neighbours together: that of the leaves of a k-d tree."""
    from scipy.spatial import KDTree

    return np.argsort(KDTree(places, leafsize=1).indices).astype(np.int32)
