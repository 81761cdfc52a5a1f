"""Which sites a new place is kriged from: the nearest in each of four ever sparser sets."""

import numpy as np
from scipy.spatial import KDTree

from jaxsurv.numerics.vecchia import Neighbourhoods, coarse_to_fine
from jaxsurv.spec.kernels import Kernel

COUNTS = (48, 64, 96, 128)  # with fewer, a smooth field errs by over 0.1 sd just beyond the sites
TOLERANCE = 0.04  # the root mean square error of a draw's kriged mean, in the field's posterior sds
_REFERENCE = 256
_PROBES = 36
_LEVELS = (1 / 64, 1 / 16, 1 / 4)  # where the order from coarse to fine is cut


class Neighbours:
    def __init__(self, sites: np.ndarray) -> None:
        self.sites = sites
        order = coarse_to_fine(sites)[0] if len(sites) > COUNTS[0] else np.arange(len(sites))
        levels = np.split(order, [int(np.ceil(share * len(sites))) for share in _LEVELS])
        self._levels = [(level, KDTree(sites[level])) for level in levels]

    def of(self, places: np.ndarray, count: int) -> np.ndarray:
        """(place, neighbour): every site, if there are no more than `count`."""
        if len(self.sites) <= count:
            return np.tile(np.arange(len(self.sites)), (len(places), 1))
        found, wanted = [], 0
        for level, tree in self._levels:
            wanted += count // len(self._levels)
            if taken := min(wanted, len(level)):
                found.append(level[tree.query(places, range(1, taken + 1))[1]])
            wanted -= taken
        return np.hstack(found)

    def probes(self, count: int) -> Neighbourhoods:
        """Of fixed places: between two sites, close to one, and beyond one, where the edge of a map is."""
        ordered = self.sites[np.lexsort(self.sites.T)]
        first, second = ordered[np.random.default_rng(0).integers(len(ordered), size=(2, _PROBES))]
        share = np.resize([0.5, 0.02, -0.2], _PROBES)[:, None]
        places = first + share * (second - first)
        return Neighbourhoods.of(places, self.of(places, count), self.sites)

    def enough(self, kernel: Kernel, ranges: np.ndarray, unknown: float) -> tuple[int, float]:
        """The fewest neighbours that meet the tolerance at each of `ranges`, and their measured error.

        `unknown` is the share of the field's variance that the posterior leaves at the sites. The variance
        that fewer neighbours add is also the mean square error of their kriged mean.
        """
        reference = self.probes(_REFERENCE)
        least = np.array([reference.regress(kernel, at_range)[1] for at_range in ranges])
        for count in COUNTS:
            near = self.probes(count)
            excess = np.array([near.regress(kernel, at_range)[1] for at_range in ranges]) - least
            error = float(np.sqrt(np.mean(excess.clip(0) / (least + unknown), axis=1).max()))
            if error <= TOLERANCE:
                break
        return count, error
