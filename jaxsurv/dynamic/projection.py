"""Knots, and the field at the subjects' sites as kriged from them. Nothing here needs JAX."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebval
from scipy import sparse
from scipy.spatial import KDTree

from jaxsurv.data.geometry import Sites
from jaxsurv.draws import LatentDraws
from jaxsurv.dynamic.definition import Definition
from jaxsurv.numerics.span import Span, chebyshev_fit
from jaxsurv.numerics.vecchia import NUGGET, Neighbourhoods, sparse_rows
from jaxsurv.spec.kernels import Kernel

_SITES_AT_ONCE = 1 << 14
_SAMPLE = 2000


def place_knots(sites: Sites, count: int) -> np.ndarray:
    """Knots where the sites are, by k-means."""
    pool = sites.coordinates[np.random.default_rng(0).choice(len(sites), min(len(sites), 20 * count), False)]
    knots = pool[:count].copy()
    for _ in range(6):
        owner = KDTree(knots).query(pool, workers=-1)[1]
        sizes = np.bincount(owner, minlength=count)[:, None]
        sums = np.stack([np.bincount(owner, axis, count) for axis in pool.T], axis=1)
        knots = np.where(sizes > 0, sums / sizes.clip(1), knots)
    return knots


@dataclass(frozen=True, eq=False)
class Kriging:
    """Each site's weights on its nearest knots, which are exact at one range and held at the others."""

    index: np.ndarray  # (site, k)
    weight: np.ndarray  # (site, k)
    leftover: np.ndarray  # (site,): the variance that the knots leave out, over its mean
    shared: np.ndarray  # the sites with more than one subject

    @classmethod
    def of(cls, kernel: Kernel, sites: Sites, knots: np.ndarray, at_range: float) -> "Kriging":
        tree, count = KDTree(knots), min(4 if kernel.rough else 8, len(knots))
        index, weight = np.empty((len(sites), count), np.int32), np.empty((len(sites), count), np.float32)
        leftover = np.empty(len(sites), np.float32)

        def fill(start: int) -> None:
            part = slice(start, start + _SITES_AT_ONCE)
            index[part] = tree.query(sites.coordinates[part], range(1, count + 1))[1]
            near = Neighbourhoods.of(sites.coordinates[part], index[part], knots)
            weight[part], leftover[part] = _kriged(*near.correlations(kernel, at_range))

        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, range(0, len(sites), _SITES_AT_ONCE)))
        return cls(index, weight, leftover / leftover.mean(), np.flatnonzero(np.bincount(sites.of_row) > 1))

    def log_share(self, kernel: Kernel, sites: Sites, knots: np.ndarray, span: Span) -> np.ndarray:
        """A Chebyshev series in the log range of the sites' mean leftover, as a share of the variance."""
        sample = slice(None, None, -(-len(sites) // _SAMPLE))
        near = Neighbourhoods.of(sites.coordinates[sample], self.index[sample], knots)
        weight, shares = self.weight[sample].astype(float), []
        for at_range in span.nodes(16):
            towards, among = near.correlations(kernel, at_range)
            kept = np.einsum("sj,sjk,sk->s", weight, among, weight)
            shares.append(
                np.sum(1 + NUGGET + kept - 2 * np.sum(weight * towards, 1)) / self.leftover[sample].sum()
            )
        # Far below the weights' own range, their error exceeds the field's whole variance.
        return chebyshev_fit(np.log(np.minimum(shares, 1)))

    @property
    def alone(self) -> np.ndarray:
        """`leftover`, but zero at the shared sites."""
        leftover = self.leftover.copy()
        leftover[self.shared] = 0
        return leftover


def _kriged(towards: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and their error's variance: ordinary kriging near knots, and simple kriging far from any.

    Weights that fell short of a sum of 1 would let the data tell the field's mean from the baseline.
    """
    simple, level = np.linalg.solve(among, np.stack([towards, np.ones_like(towards)], axis=-1)).transpose(
        2, 0, 1
    )
    total = simple.sum(1)
    added = (2 * total).clip(0, 1) ** 2 * (1 - total)
    error = 1 + NUGGET - np.sum(simple * towards, axis=1) + added**2 / level.sum(1)
    return simple + level * (added / level.sum(1))[:, None], error


def field_at_subjects(
    definition: Definition, latent: LatentDraws
) -> tuple[sparse.csr_array, Callable[[Any, Any], np.ndarray]]:
    """The matrix from a draw of `latent` to the field at each subject, and the variance that this omits.

    The second is a function of the field's sd and range, scalars or a value for each draw, and has the
    subjects on its last axis.
    """
    assert definition.formula.field is not None
    sites, method, units = definition.sites, latent.method, len(latent.places)
    if "knots" not in method:
        unit = KDTree(latent.places).query(sites.coordinates)[1][sites.of_row, None]
        return sparse_rows(unit, np.ones(unit.shape), units), lambda sd, _: np.zeros(
            (*np.shape(sd), len(unit))
        )
    knots = method["knots"]
    kriging = Kriging.of(definition.formula.field.kernel, sites, latent.places[:knots], method["kriged_at"])
    own = sparse.csr_array(
        (np.ones(units - knots), (kriging.shared, np.arange(knots, units))), (len(sites), units)
    )
    alone, span = kriging.alone[sites.of_row], Span(*method["span"])

    def omitted(sd: Any, at_range: Any) -> np.ndarray:
        share = np.exp(chebval(np.clip(span.place_of(np.log(at_range)), -1, 1), method["log_leftover"]))
        return np.multiply.outer(np.square(sd) * share, alone)

    return (sparse_rows(kriging.index, kriging.weight, units) + own)[sites.of_row], omitted
