"""The intrinsic autoregression on a graph, constrained to sum to zero in each connected component."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, laplacian


@dataclass(frozen=True, eq=False)
class Icar:
    """A region with no neighbours, an island, is an independent standard normal."""

    precision: sparse.csr_array
    component: np.ndarray  # (region,)

    @classmethod
    def of(cls, regions: int, edges: np.ndarray, scale: bool) -> "Icar":
        """With `scale`, the marginal variances have a geometric mean of 1 in each component."""
        once = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (regions, regions))
        unscaled = laplacian(once + once.T)
        islands = sparse.diags_array((unscaled.diagonal() == 0).astype(float))
        icar = cls(sparse.csr_array(unscaled + islands), connected_components(once, directed=False)[1])
        if not scale:
            return icar
        factor = np.exp(np.bincount(icar.component, np.log(icar.variances())) / np.bincount(icar.component))
        return cls(sparse.csr_array(icar.precision * factor[icar.component]), icar.component)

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
        return np.sum(self.root() ** 2, axis=1)
