"""The intrinsic autoregression on a graph, constrained to sum to zero in each connected component."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, laplacian

from jaxsurv.errors import InputError
from jaxsurv.numerics.dissection import SparseRoot, Stage, dissect, factor_size

LARGEST_FACTOR = 2e8  # a map of some 300,000 regions


@dataclass(frozen=True, eq=False)
class Icar:
    """A region with no neighbours, an island, is an independent standard normal."""

    precision: sparse.csr_array
    component: np.ndarray  # (region,)
    stages: list[Stage]  # for factorising the precision

    @classmethod
    def of(cls, regions: int, edges: np.ndarray, scale: bool) -> "Icar":
        """With `scale`, the marginal variances have a geometric mean of 1 in each component."""
        once = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (regions, regions))
        unscaled = laplacian(once + once.T)
        islands = sparse.diags_array((unscaled.diagonal() == 0).astype(float))
        precision = sparse.csr_array(unscaled + islands)
        icar = cls(precision, connected_components(once, directed=False)[1], dissect(precision))
        if (size := factor_size(icar.stages)) > LARGEST_FACTOR:
            raise InputError(
                f"The graph of {regions:,} regions and {len(edges):,} edges needs a factor of {size:.2g} "
                f"numbers, and the limit is {LARGEST_FACTOR:.2g}. Merge regions, or link only close ones."
            )
        if not scale:
            return icar
        factor = np.exp(np.bincount(icar.component, np.log(icar.variances())) / np.bincount(icar.component))
        return replace(icar, precision=sparse.csr_array(precision * factor[icar.component]))

    @property
    def free(self) -> np.ndarray:
        """All regions but the first of each constrained component. Among them the precision is regular."""
        first, sizes = np.unique(self.component, return_index=True, return_counts=True)[1:]
        return np.delete(np.arange(len(self.component)), first[sizes > 1])

    @property
    def rank(self) -> int:
        return len(self.free)

    @property
    def constraints(self) -> sparse.csr_array:
        """(component, region): orthonormal rows, to which the values are orthogonal. An island's is empty."""
        sizes = np.bincount(self.component)[self.component]
        return sparse.csr_array(((sizes > 1) / np.sqrt(sizes), (self.component, np.arange(len(sizes)))))

    def root(self) -> np.ndarray:
        """(region, rank): times its transpose, the covariance."""
        free, constraints = self.free, self.constraints
        root = np.zeros((len(self.component), len(free)))
        upper = linalg.cholesky(self.precision[free][:, free].toarray())
        root[free] = linalg.solve_triangular(upper, np.eye(len(free)))
        return root - constraints.T @ (constraints @ root)

    def variances(self) -> np.ndarray:
        """The covariance's diagonal, without any dense matrix."""
        # Hold one region of each component at zero, and then take away the component's mean.
        free = np.isin(np.arange(len(self.component)), self.free).astype(float)
        pinned = sparse.csr_array(self.precision * free * free[:, None] + sparse.diags_array(1 - free))
        root, sizes = SparseRoot.of(pinned, self.stages), np.bincount(self.component)[self.component]
        with_mean = root.forward(root.backward(free[:, None]))[:, 0] * (sizes > 1) / sizes
        return (
            root.variances() * free
            - 2 * with_mean
            + np.bincount(self.component, with_mean)[self.component] / sizes
        )
