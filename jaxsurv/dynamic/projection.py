"""The random terms at the study's rows, and the knots that a field is kriged from. Nothing here needs JAX."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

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
from jaxsurv.spec.terms import FieldTerm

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
    shared: np.ndarray  # the sites that are not alone, whose leftovers are sampled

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
        return cls(index, weight, leftover / leftover.mean(), np.flatnonzero(~sites.alone))

    def errors(
        self, kernel: Kernel, places: np.ndarray, knots: np.ndarray, span: Span, some: slice = slice(None)
    ) -> np.ndarray:
        """(node, place): the weights' squared error over `span`, as a share of the field's variance."""
        near, weight = (
            Neighbourhoods.of(places[some], self.index[some], knots),
            self.weight[some].astype(float),
        )

        def at(at_range: float) -> np.ndarray:
            towards, among = near.correlations(kernel, at_range)
            return 1 + NUGGET + np.sum(weight * (np.einsum("pjk,pk->pj", among, weight) - 2 * towards), 1)

        return np.array([at(at_range) for at_range in span.nodes(16)])

    def log_share(self, kernel: Kernel, sites: Sites, knots: np.ndarray, span: Span) -> np.ndarray:
        """A Chebyshev series in the log range of the sites' mean leftover, as a share of the variance."""
        sample = slice(None, None, -(-len(sites) // _SAMPLE))
        shares = (
            self.errors(kernel, sites.coordinates, knots, span, sample).sum(1) / self.leftover[sample].sum()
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


class AtRows(NamedTuple):
    """A random term at the study's rows. Row i omits the variance `omitted(parameters) * leftover[i]`."""

    matrix: sparse.csr_array  # (row, unit): from a draw of the term to the rows' log hazards
    leftover: np.ndarray | None = None  # (row,); None unless the term is a field at knots
    omitted: Callable[[Mapping[str, Any]], Any] = lambda _: 0.0  # for each draw of the named parameters


def multiplier(definition: Definition, term: FieldTerm) -> np.ndarray:
    """(row,): what a field is multiplied by."""
    if term.by is None:
        return np.ones(len(definition.study.time))
    return definition.study.by[term.name] - definition.by_means[term.name]


def terms_at_rows(definition: Definition, latents: Mapping[str, LatentDraws]) -> dict[str, AtRows]:
    """Every random term but the individual frailty, by name."""
    found = {
        term.name: _field_at_rows(definition, term, latents[term.name]) for term in definition.formula.fields
    }
    for term in definition.formula.groups:
        labels = definition.study.groups[term.name]
        index = labels.codes[:, None]
        found[term.name] = AtRows(sparse_rows(index, np.ones(index.shape), len(labels.levels)))
    return found


def _field_at_rows(definition: Definition, term: FieldTerm, latent: LatentDraws) -> AtRows:
    sites, method, units = definition.sites, latent.method, len(latent.places)
    times = multiplier(definition, term)
    if "knots" not in method:
        unit = KDTree(latent.places).query(sites.coordinates)[1][sites.of_row, None]
        return AtRows(sparse_rows(unit, times[:, None], units))
    knots, span = method["knots"], Span(*method["span"])
    kriging = Kriging.of(term.kernel, sites, latent.places[:knots], method["kriged_at"])
    own = sparse.csr_array(
        (np.ones(units - knots), (kriging.shared, np.arange(knots, units))), (len(sites), units)
    )

    def omitted(parameters: Mapping[str, Any]) -> Any:
        place = np.clip(span.place_of(np.log(parameters[f"{term.name}.range"])), -1, 1)
        return np.square(parameters[f"{term.name}.sd"]) * np.exp(chebval(place, method["log_leftover"]))

    matrix = (
        sparse.diags_array(times) @ (sparse_rows(kriging.index, kriging.weight, units) + own)[sites.of_row]
    )
    return AtRows(matrix, kriging.alone[sites.of_row] * times**2, omitted)
