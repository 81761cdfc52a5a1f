"""An intrinsic autoregression on many regions, through a sparse root of its posterior covariance.

The root is that of one sd, and each of its coordinates is partially centred for the others. The prior's
density is evaluated from the graph, so nothing is approximated.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxsurv.blocks.groups import Evidence, Fitted, Sums
from jaxsurv.numerics.dissection import SparseRoot
from jaxsurv.numerics.icar import Icar
from jaxsurv.numerics.staged_solve import take

_PROBES = 48
_RIDGE = 0.1  # a prior precision on each component's mean, for those without data; the constraint removes it


class StagedRoot(eqx.Module):
    """`SparseRoot.forward` in compiled code. It appends each stage to a list of the coordinates."""

    inputs: tuple[Any, ...]  # for each stage, (block, k + m): places in that list
    weights: tuple[Any, ...]  # (block, k, k + m)
    outputs: Any  # (region,)

    @classmethod
    def of(cls, root: SparseRoot, scale: np.ndarray, dtype: Any) -> "StagedRoot":
        """With each coordinate multiplied by its `scale`."""
        place, end, inputs, weights = np.zeros(root.size + 1, np.int32), root.size, [], []
        for (own, given), block, regression in zip(root.stages, root.roots, root.regressions, strict=True):
            inputs.append(np.hstack([own % root.size, place[given]]))
            weights.append(
                np.concatenate([block * np.r_[scale, 0][own][:, None], regression], 2).astype(dtype)
            )
            place[own.ravel()], end = end + np.arange(own.size), end + own.size
            place[-1] = 0
        return cls(tuple(inputs), tuple(weights), place[:-1])

    def __call__(self, known: Array) -> Array:
        for inputs, weights in zip(self.inputs, self.weights, strict=True):
            known = jnp.concatenate([known, jnp.einsum("bkm,bm->bk", weights, take(known, inputs)).ravel()])
        return take(known, self.outputs)


class Dissected(eqx.Module):
    """Every region has a coordinate. What a constraint removes from them is an auxiliary normal."""

    root: StagedRoot
    component: Any  # (coordinate,)
    normals: Any  # (coordinate,): in each component, the direction that would break its constraint
    islands: Any  # (component,): 1 where there is no constraint
    widened: Any  # (nuisance, coordinate): orthonormal directions for which the levels can stand in
    widening: Any  # (nuisance,): the variance that this adds, at an sd of 1
    edges: Any  # (2, edge); an island has one to a region past the last, whose value is zero
    edge_weights: Any
    fitted_information: Any  # (coordinate,)

    @classmethod
    def fitted(cls, icar: Icar, evidence: Evidence, sd: float, dtype: Any) -> Fitted:
        component, information, size = icar.component, evidence.sums.information, len(icar.component)
        sizes = np.bincount(component)
        ridge = _RIDGE / sizes[component]
        stand_in = icar.precision / sd**2 + sparse.diags_array(information + ridge / sd**2)
        root = SparseRoot.of(sparse.csr_array(stand_in), icar.stages)
        edges, edge_weights = _edges(icar)

        # Each coordinate's precision from the prior, and from the data, is the variance of random scores.
        random = np.random.default_rng(0)
        signs, along_edges = (random.choice([-1.0, 1.0], (n, _PROBES)) for n in (size, len(edge_weights)))
        scores = np.pad(np.sqrt(ridge)[:, None] * signs, ((0, 1), (0, 0)))
        for ends, sign in zip(edges, (1, -1), strict=True):
            np.add.at(scores, ends, sign * np.sqrt(edge_weights)[:, None] * along_edges)

        def from_data(information: np.ndarray) -> np.ndarray:
            return np.mean(root.backward(np.sqrt(information)[:, None] * signs) ** 2, axis=1)

        prior, data = np.mean(root.backward(scores[:-1]) ** 2, axis=1), from_data(information)
        total = prior / sd**2 + data  # 1, but for the probes' noise
        prior, scale = prior / total, np.sqrt(total / prior)

        normals = root.backward((sizes[component, None] > 1).astype(float))[:, 0]
        normals /= np.sqrt(np.bincount(component, normals**2) + (sizes == 1))[component]

        def constrained(slope: np.ndarray) -> np.ndarray:
            z = root.backward(slope[:, None])[:, 0]
            return z - normals * np.bincount(component, normals * z)[component]

        explained = evidence.loadings * information
        _, shares, widened = np.linalg.svd(np.array([constrained(row) for row in explained]), False)
        widening = shares**2 / (1 - shares**2).clip(1e-9)

        def newton_step(slope: np.ndarray) -> np.ndarray:
            z = constrained(slope)
            return z + (widening * (widened @ z)) @ widened

        values = evidence.values
        mean = newton_step(evidence.sums.slope + information * values - (explained @ values) @ explained)

        def centring(sums: Sums) -> np.ndarray:
            data = from_data(sums.information) / total
            pull = mean * (prior / sd**2 + data) + newton_step(evidence.slope(sums) - evidence.sums.slope)
            return np.stack([np.log(data * scale**2), pull * scale])

        basis = cls(
            root=StagedRoot.of(root, scale, dtype),
            component=component,
            normals=(normals * scale).astype(dtype),
            islands=(sizes == 1).astype(dtype),
            widened=widened.astype(dtype),
            widening=(widening / sd**2).astype(dtype),
            edges=edges,
            edge_weights=edge_weights.astype(dtype),
            fitted_information=(data / total * scale**2).astype(dtype),
        )
        return Fitted(basis, centring, np.zeros(size), np.zeros((size, 0)))

    def __call__(
        self, sd: Array, standard: Array, information: Array, pull: Array, taken: Array | None
    ) -> tuple[Array, Array]:
        sd, noise = sd.astype(pull.dtype), standard.astype(pull.dtype)
        spread = jax.lax.rsqrt(1 + information * sd**2)
        widths, normals = jnp.sqrt(1 + self.widening * sd**2), self.normals * spread

        def by_component(terms: Array) -> Array:
            return jax.ops.segment_sum(terms, self.component, len(self.islands), mode="promise_in_bounds")

        lengths = by_component(normals**2) + self.islands

        def widen(z: Array) -> Array:
            return z + ((widths - 1) * (self.widened @ z)) @ self.widened

        def field(z: Array) -> Array:
            return self.root(
                spread * (z - normals * take(by_component(normals * z) / lengths, self.component))
            )

        if taken is not None:
            noise -= widen(
                information / self.fitted_information * jax.linear_transpose(field, noise)(sd * taken)[0]
            )
        noise = widen(noise)
        values = field(noise + sd * spread * pull)
        ends = take(jnp.pad(values, (0, 1)), self.edges)
        terms = (
            -self.edge_weights * (ends[0] - ends[1]) ** 2 / 2,
            -(by_component(normals * noise) ** 2 / lengths + jnp.log(lengths)) / 2,
            jnp.log(spread),
            jnp.log(widths),
        )
        return sd * values, jnp.sum(jnp.concatenate(terms).astype(jnp.float64))


def _edges(icar: Icar) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of regions, and the weights of their squared differences in the prior."""
    upper, size = sparse.triu(icar.precision, 1, "coo"), len(icar.component)
    islands = np.flatnonzero(np.bincount(icar.component)[icar.component] == 1)
    ends = np.c_[upper.coords, [islands, np.full(len(islands), size)]]
    return ends.astype(np.int32), np.r_[-upper.data, np.ones(len(islands))]
