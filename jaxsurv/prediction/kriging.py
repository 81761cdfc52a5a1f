"""A field's draws at any places, each draw at its own range.

The weights are solved at a few Chebyshev nodes in the log range and interpolated, so no draw factorises
anything. Alone, every place shares one normal score a draw for its kriging error: its summary is then right,
maps are smooth, and no place depends on the others asked for. Joint draws give the errors their correlation.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import pairwise
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.polynomial.chebyshev import chebvander
from scipy.spatial import KDTree
from scipy.special import ndtri

from jaxsurv.data.geometry import Sites
from jaxsurv.draws import LatentDraws
from jaxsurv.dynamic.projection import Kriging
from jaxsurv.errors import InputError
from jaxsurv.numerics.span import Span, chebyshev_fit
from jaxsurv.numerics.vecchia import (
    Neighbourhoods,
    coarse_to_fine,
    fewest_nodes,
    nearest_earlier,
    sparse_rows,
)
from jaxsurv.prediction.neighbours import Neighbours
from jaxsurv.spec.kernels import Kernel

Drawn = Callable[[np.ndarray], np.ndarray]  # from places to the field there, by (place, draw)
MOST_JOINT_VALUES = 1 << 28
_GATHERED_AT_ONCE = 1 << 21  # places times neighbours times draws
_SOLVED_AT_ONCE = 128
_EARLIER_PLACES = 16
_NOISE_POOL = 1 << 22
_SAME_PLACE = 1e-10  # of the sites' extent


def _regressed(values: Any, index: Any, series: Any, basis: Any) -> Any:
    """(place, draw), from the weights' series (place, order, neighbour) and its basis (order, draw)."""
    return ((series @ values[index]) * basis).sum(1)


_regressed_on_device = jax.jit(_regressed)


class _Field:
    """Draws are on the last axis. `key` seeds the errors."""

    def __init__(
        self,
        kernel: Kernel,
        latent: LatentDraws,
        sites: Sites,
        values: np.ndarray,
        sd: np.ndarray,
        ranges: np.ndarray,
        key: list[int],
    ) -> None:
        self.kernel, self.latent, self.sites, self.key = kernel, latent, sites, key
        self.values, self.sd = np.ascontiguousarray(values.T, np.float32), sd.astype(np.float32)
        # A vague prior allows ranges far beyond those that any two places could tell apart.
        self.log_range = np.log(ranges.clip(1e-7 * sites.extent, 1e5 * sites.extent))
        self._tree = KDTree(latent.places[latent.method.get("knots", 0) :])

    @cached_property
    def _scores(self) -> np.ndarray:
        scores = ndtri((np.arange(len(self.sd)) + 0.5) / len(self.sd))
        return np.random.default_rng(self.key).permutation(scores / scores.std()).astype(np.float32)

    @cached_property
    def _pool(self) -> np.ndarray:
        noise = np.random.default_rng([*self.key, 1]).standard_normal(_NOISE_POOL + len(self.sd), np.float32)
        return np.lib.stride_tricks.sliding_window_view(noise, len(self.sd))

    def _own_scores(self, places: np.ndarray) -> np.ndarray:
        """Independent between places, and the same whenever a place comes again."""
        return self._pool[pd.util.hash_pandas_object(pd.DataFrame(places), index=False) % _NOISE_POOL]

    def _sampled(self, places: np.ndarray) -> np.ndarray:
        """The unit that was sampled at each place, or -1."""
        distance, unit = self._tree.query(places, distance_upper_bound=_SAME_PLACE * self.sites.extent)
        return np.where(np.isfinite(distance), unit + self.latent.method.get("knots", 0), -1)


class SiteField(_Field):
    """A field that was sampled at its sites, with either factor."""

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.latent.places)

    @cached_property
    def span(self) -> Span:
        return Span(self.log_range.min() - 1e-3, self.log_range.max() + 1e-3)

    @cached_property
    def resolution(self) -> tuple[int, float]:
        """The number of neighbours, and their measured error."""
        some = self.values[:: -(-len(self.values) // 500)]
        unknown = (some - some.mean(0)).var(1).mean() / np.mean(self.sd**2).clip(1e-30)
        return self.neighbours.enough(self.kernel, np.exp(np.quantile(self.log_range, [0.25, 0.9])), unknown)

    @cached_property
    def _basis(self) -> np.ndarray:
        nodes = fewest_nodes(self.kernel, self.neighbours.probes(self.resolution[0]), self.span)
        return np.ascontiguousarray(chebvander(self.span.place_of(self.log_range), nodes - 1).T, np.float32)

    def _series(self, places: np.ndarray, index: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, ...]:
        """The weights' series (place, order, neighbour), and the error's sd (place, draw)."""
        ranges = self.span.nodes(len(self._basis))

        def solve(start: int) -> np.ndarray:
            part = slice(start, start + _SOLVED_AT_ONCE)
            near = Neighbourhoods.of(places[part], index[part], known)
            found = (near.regress(self.kernel, at_range) for at_range in ranges)
            at_nodes = np.array([np.c_[weights, np.log(variance) / 2] for weights, variance in found])
            return chebyshev_fit(at_nodes).transpose(1, 0, 2).astype(np.float32)

        with ThreadPoolExecutor() as pool:
            series = np.concatenate(list(pool.map(solve, range(0, len(places), _SOLVED_AT_ONCE))))
        return series[..., :-1], self.sd * np.exp(series[..., -1] @ self._basis)

    def alone(self, places: np.ndarray) -> np.ndarray:
        unit = self._sampled(places)
        result, new = self.values[unit], np.flatnonzero(unit < 0)
        if not len(new):
            return result
        index = self.neighbours.of(places[new], self.resolution[0]).astype(np.int32)
        series, error = self._series(places[new], index, self.latent.places)
        size = max(1, _GATHERED_AT_ONCE // (index.shape[1] * len(self.sd)))
        values, basis = self._on_device
        for start in range(0, len(new), size):
            part = np.arange(start, start + size).clip(max=len(new) - 1)
            with jax.default_matmul_precision("highest"):
                mean = np.asarray(_regressed_on_device(values, index[part], series[part], basis))
            result[new[part]] = mean + error[part] * self._scores
        return result

    @cached_property
    def _on_device(self) -> tuple[jax.Array, jax.Array]:
        return jax.device_put((self.values, self._basis))

    def jointly(self, places: np.ndarray) -> Drawn:
        """Each new place is drawn given its neighbours among the sites and the places drawn before it."""
        new = Sites.among(places[away]).coordinates if (away := self._sampled(places) < 0).any() else None
        if new is None:
            return self.alone
        if len(new) * len(self.sd) > MOST_JOINT_VALUES:
            raise InputError(
                f"{len(self.sd):,} joint draws at {len(new):,} new places pass the limit of "
                f"{MOST_JOINT_VALUES:,} values. Lower `draws`, or use fewer places."
            )
        order, ends = coarse_to_fine(new)
        new, sites = new[order], len(self.values)
        earlier = nearest_earlier(new, ends, _EARLIER_PLACES)
        index = np.c_[self.neighbours.of(new, self.resolution[0]), np.where(earlier < 0, -1, earlier + sites)]
        known = np.r_[self.latent.places, new]
        values = np.zeros((len(known), len(self.sd)), np.float32)
        values[:sites] = self.values
        size = max(1, _GATHERED_AT_ONCE // (index.shape[1] * len(self.sd)))
        for first in range(0, len(new), 16 * _SOLVED_AT_ONCE):
            block = slice(first, first + 16 * _SOLVED_AT_ONCE)
            series, error = self._series(new[block], index[block], known)
            edges = np.r_[0 : len(series) : size, len(series), (ends - first).clip(0, len(series))]
            # Stages are many and mostly small, so they stay on the host.
            for start, stop in pairwise(np.unique(edges)):
                part = np.arange(first + start, first + stop)
                mean = _regressed(values, index[part], series[start:stop], self._basis)
                values[sites + part] = mean + error[start:stop] * self._own_scores(new[part])
        tree = KDTree(known)
        return lambda some: values[tree.query(some)[1]]


class KnotField(_Field):
    """The fitted model's own field: fixed weights on the knots, and an independent leftover at each place.

    The leftover was sampled at shared addresses. Elsewhere it has the variance of those weights' error.
    """

    def _at(self, places: np.ndarray, scores: np.ndarray) -> np.ndarray:
        method, unit = self.latent.method, self._sampled(places)
        knots, span = self.latent.places[: method["knots"]], Span(*method["span"])
        apart = Sites(places, np.arange(len(places)), np.ones(len(places), bool))
        kriging = Kriging.of(self.kernel, apart, knots, method["kriged_at"])
        shares = kriging.errors(self.kernel, places, knots, span)
        basis = chebvander(span.place_of(self.log_range).clip(-1, 1), len(shares) - 1)
        log_sd = (chebyshev_fit(np.log(shares) / 2).T @ basis.T).astype(np.float32)
        leftover = self.sd * np.exp(log_sd.clip(max=0)) * scores
        leftover[unit >= 0] = self.values[unit[unit >= 0]]
        return sparse_rows(kriging.index, kriging.weight, len(self.values)) @ self.values + leftover

    def alone(self, places: np.ndarray) -> np.ndarray:
        return self._at(places, self._scores)

    def jointly(self, places: np.ndarray) -> Drawn:
        return lambda some: self._at(some, self._own_scores(some))
