"""Vecchia's approximation: each place is regressed on a few earlier ones, its parents.

Places are put in order from coarse to fine, in stages. A stage's places lie far apart and have their
parents in earlier stages only, so a whole stage is computed at once.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from jaxsurv.numerics.span import MOST_NODES, Span, chebyshev_fit
from jaxsurv.spec.kernels import Kernel

NUGGET = 1e-4  # keeps the regressions of a smooth kernel stable in float32
TABLE_TOLERANCE = 1e-4  # the mean Kullback-Leibler divergence of one place's conditional, in nats
_SEPARATION = 3.0  # within a stage, in distances to the nearest earlier place
_SAMPLE = 500
_CHECKED_COLUMNS = 64
_PLACES_AT_ONCE = 1024


def sparse_rows(index: np.ndarray, weight: np.ndarray, columns: int) -> sparse.csr_array:
    """The matrix whose row i has `weight[i]` in the columns `index[i]`."""
    starts = np.arange(0, index.size + 1, index.shape[1])
    return sparse.csr_array((weight.ravel(), index.ravel(), starts), (len(index), columns))


def coarse_to_fine(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order that fills the largest gaps first, and where each of its stages ends."""
    waiting = np.random.default_rng(0).permutation(len(places))
    order, waiting, ends = waiting[:1], waiting[1:], [1]
    while len(waiting):
        pool = waiting[: 8 * len(order) + 64]
        gap = KDTree(places[order]).query(places[pool], workers=-1)[0]
        widest = np.argsort(-gap, kind="stable")[: 1 if len(order) < 12 else 2 * len(order)]
        chosen = widest[_far_apart(places[pool[widest]], _SEPARATION * gap[widest])]
        order, waiting = np.r_[order, pool[chosen]], np.delete(waiting, chosen)
        ends.append(len(order))
    return order, np.array(ends)


def _far_apart(places: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Indices of places with no chosen one of a lower index within `radius`, found in a few greedy passes."""
    chosen, open_ = np.zeros(0, int), np.arange(len(places))
    for _ in range(3):
        distance, near = KDTree(places[open_]).query(places[open_], range(1, 17), workers=-1)
        beaten = (distance < radius[open_, None]) & (near < np.arange(len(open_))[:, None])
        chosen = np.r_[chosen, open_[~beaten.any(1)]]
        open_ = open_[KDTree(places[chosen]).query(places[open_])[0] >= radius[open_]]
        if not len(open_):
            break
    return np.sort(chosen)


def nearest_earlier(places: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    """(place, count): its nearest places in earlier stages, and -1 where there are too few."""
    parents = np.full((len(places), count), -1, np.int32)
    for start, end in pairwise(ends):
        near = KDTree(places[:start]).query(places[start:end], range(1, min(count, start) + 1), workers=-1)[1]
        parents[start:end, : near.shape[1]] = near
    return parents


@dataclass(frozen=True)
class Neighbourhoods:
    """Distances from some places to their parents, and among those parents."""

    to_parents: np.ndarray  # (place, parent)
    among: np.ndarray  # (place, parent, parent)
    present: np.ndarray  # (place, parent)

    @classmethod
    def of(cls, places: np.ndarray, parents: np.ndarray, of_parents: np.ndarray) -> "Neighbourhoods":
        offsets = np.moveaxis(of_parents[parents] - places[:, None], -1, 0)
        among = sum((axis[:, :, None] - axis[:, None]) ** 2 for axis in offsets)
        return cls(np.sqrt(np.sum(offsets**2, axis=0)), np.sqrt(among), parents >= 0)

    def correlations(self, kernel: Kernel, at_range: float) -> tuple[np.ndarray, np.ndarray]:
        among = kernel(self.among / at_range) * (self.present[:, :, None] & self.present[:, None])
        np.einsum("pjj->pj", among)[:] = 1 + NUGGET
        return kernel(self.to_parents / at_range) * self.present, among

    def regress(self, kernel: Kernel, at_range: float) -> tuple[np.ndarray, np.ndarray]:
        """The weights on the parents, and the variance that they leave."""
        towards, among = self.correlations(kernel, at_range)
        weights = np.linalg.solve(among, towards[..., None])[..., 0]
        return weights, 1 + NUGGET - np.sum(weights * towards, axis=1)


@dataclass(frozen=True)
class Regressions:
    """Each place's regression on its parents at every Chebyshev node of a span."""

    parents: np.ndarray  # (place, parent); a missing one is place 0, with weight 0
    weights: np.ndarray  # (node, place, parent)
    log_sd: np.ndarray  # (node, place)


def _regress_all(kernel: Kernel, places: np.ndarray, parents: np.ndarray, ranges: np.ndarray) -> Regressions:
    weights, variance = np.empty((len(ranges), *parents.shape)), np.empty((len(ranges), len(places)))

    def fill(start: int) -> None:
        part = slice(start, start + _PLACES_AT_ONCE)
        near = Neighbourhoods.of(places[part], parents[part], places)
        for node, at_range in enumerate(ranges):
            weights[node, part], variance[node, part] = near.regress(kernel, at_range)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, len(places), _PLACES_AT_ONCE)))
    return Regressions(parents.clip(0), weights, np.log(variance) / 2)


def tabulate_regressions(kernel: Kernel, places: np.ndarray, parents: np.ndarray, span: Span) -> Regressions:
    """With as many nodes as a sample of the places shows to be needed."""
    sample = np.unique(np.linspace(0, len(places) - 1, _SAMPLE).astype(int))
    count = fewest_nodes(kernel, Neighbourhoods.of(places[sample], parents[sample], places), span)
    return _regress_all(kernel, places, parents, span.nodes(count))


def triangular_solver(matrix: sparse.sparray) -> SuperLU:
    """Solves with I - `matrix`, which is strictly lower triangular."""
    lower = (sparse.eye_array(matrix.shape[0]) - matrix).tocsc()
    return splu(lower, "NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1)


def correlation_bias(kernel: Kernel, places: np.ndarray, parents: np.ndarray, at_range: float) -> float:
    """By what share the approximation's correlations are too high or low on the whole, in some columns.

    A fit makes up for it with a range that is off by about the same share.
    """
    found = _regress_all(kernel, places, parents, np.array([at_range]))
    solver = triangular_solver(sparse_rows(found.parents, found.weights[0], len(places)))
    columns = np.linspace(0, len(places) - 1, _CHECKED_COLUMNS).astype(int)
    units = (np.arange(len(places))[:, None] == columns).astype(float)
    implied = solver.solve(np.exp(2 * found.log_sd.T) * solver.solve(units, "T"))
    exact = kernel(cdist(places, places[columns]) / at_range)
    return float(abs(np.sum(implied * exact) / np.sum(exact**2) - 1))


def fewest_nodes(kernel: Kernel, near: Neighbourhoods, span: Span) -> int:
    checks = np.linspace(-1, 1, 6)
    exact = [near.regress(kernel, at_range) for at_range in span.range_at(checks)]
    among = [near.correlations(kernel, at_range)[1] for at_range in span.range_at(checks)]
    count = 3
    while count < MOST_NODES:
        at_nodes = [near.regress(kernel, at_range) for at_range in span.nodes(count)]
        series = chebyshev_fit(np.array([np.c_[weights, np.log(variance)] for weights, variance in at_nodes]))
        worst = 0.0
        for basis, (weights, variance), matrix in zip(
            chebvander(checks, count - 1), exact, among, strict=True
        ):
            miss = np.tensordot(basis, series, 1) - np.c_[weights, np.log(variance)]
            excess = np.einsum("pj,pjk,pk->p", miss[:, :-1], matrix, miss[:, :-1]) / variance
            worst = max(worst, np.mean(excess / 2 + miss[:, -1] ** 2 / 4))
        if worst < TABLE_TOLERANCE:
            return count
        count += 1 + count // 6
    return MOST_NODES
