"""The distinct sites among the rows' coordinates, in the plane or on the sphere."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

EARTH_RADIUS = 6371.0088  # km, the mean
_REMOTE = 5  # times the distance from the centre within which nine sites in ten lie
_SPACING_SAMPLE = 20_000


def to_cartesian(lonlat: np.ndarray) -> np.ndarray:
    """(n, 3) km from (n, 2) degrees. Euclidean distance is then the chord, in which every kernel is valid."""
    # Rounded so that a place is one site whether it is written as -0.1 or as 359.9, or is a pole.
    east = np.where(np.abs(lonlat[:, 1]) == 90, 0, np.round(lonlat[:, 0] % 360, 10) % 360)
    lon, lat = np.radians(east), np.radians(lonlat[:, 1])
    return EARTH_RADIUS * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def to_lonlat(places: np.ndarray) -> np.ndarray:
    """(n, 2) degrees, with longitude from -180 to 180, of the surface points over or under (n, 3) places."""
    x, y, z = places.T
    return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))


@dataclass(frozen=True, eq=False)
class Sites:
    coordinates: np.ndarray  # (sites, d), sorted, so that nothing depends on the order of the rows
    of_row: np.ndarray  # (rows,)
    alone: np.ndarray  # (sites,): whether a site's one row is one whole subject
    spherical: bool = False

    @classmethod
    def among(
        cls, coordinates: np.ndarray, single: np.ndarray | None = None, spherical: bool = False
    ) -> "Sites":
        """`single` marks the rows that have weight 1 and are their subject's only row; by default, all."""
        order = np.argsort(coordinates[:, 0])
        if (np.diff(coordinates[order, 0]) == 0).any():
            order = np.lexsort(coordinates.T[::-1])
        ordered = coordinates[order]
        is_new = np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)]
        of_row = np.empty(len(order), np.int32)
        of_row[order] = np.cumsum(is_new) - 1
        alone = np.bincount(of_row, None if single is None else 2 - single) == 1
        return cls(ordered[is_new], of_row, alone, spherical)

    def __len__(self) -> int:
        return len(self.coordinates)

    @cached_property
    def _upright(self) -> np.ndarray:
        """The coordinates; on the sphere, turned to east, north and up, so that no meridian is special."""
        if not self.spherical:
            return self.coordinates
        lon, lat = to_lonlat(self.coordinates.mean(axis=0, keepdims=True))[0]
        east, up = to_cartesian(np.array([[lon + 90, 0], [lon, lat]])) / EARTH_RADIUS
        return self.coordinates @ np.column_stack([east, np.cross(up, east), up])

    @cached_property
    def remote(self) -> np.ndarray:
        """Which sites lie far from nearly all the others, as islands and failed geocodes do."""
        distance = np.linalg.norm(self._upright - np.median(self._upright, axis=0), axis=1)
        return distance > _REMOTE * np.quantile(distance, 0.9, method="higher")

    @cached_property
    def width(self) -> float:
        """The diagonal of the bounding box of the sites that are not remote."""
        return float(np.linalg.norm(np.ptp(self._upright[~self.remote], axis=0)))

    @property
    def extent(self) -> float:
        """The same for all the sites."""
        return float(np.linalg.norm(np.ptp(self._upright, axis=0)))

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
