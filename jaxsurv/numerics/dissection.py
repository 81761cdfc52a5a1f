"""Cholesky's factorisation on a map-like graph, by nested dissection.

Thin strips of regions cut the map in two, again and again. Given the earlier strips, those of one stage are
independent, so a stage is a batch of small dense products, and there are about log2(regions) stages.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

_LARGEST_LEAF = 24


class Stage(NamedTuple):
    """Lists of nodes are padded with the number of nodes."""

    own: np.ndarray  # (block, k)
    given: np.ndarray  # (block, m): the earlier nodes that it depends on


def dissect(matrix: sparse.csr_array) -> list[Stage]:
    """Stages for every symmetric matrix with this one's pattern, from the first cut to the leaves."""
    graph, waiting, stages = sparse.csr_array(matrix != 0, dtype=float), np.ones(matrix.shape[0], bool), []
    while waiting.any():
        nodes = np.flatnonzero(waiting)
        inner = graph[nodes][:, nodes]
        piece = connected_components(inner, directed=False)[1]
        large = np.bincount(piece)[piece] > _LARGEST_LEAF
        chosen = large & _separators(inner, piece) if large.any() else np.ones(len(nodes), bool)
        pieces = np.unique(piece[chosen])
        members = sparse.csr_array((np.ones(len(nodes)), (piece, nodes)), (piece.max() + 1, len(waiting)))[
            pieces
        ]
        given = _listed((members @ graph) * ~waiting)
        stages.append(Stage(_listed(members * np.isin(np.arange(len(waiting)), nodes[chosen])), given))
        waiting[nodes[chosen]] = False
    return stages


def _separators(graph: sparse.csr_array, piece: np.ndarray) -> np.ndarray:
    """In each piece, the nodes along a line midway between two that lie far apart."""
    sizes = np.bincount(piece)
    ends = np.cumsum(sizes)
    distances = [np.zeros(len(piece))]
    for _ in range(3):
        farthest = np.lexsort((distances[-1], piece))[ends - 1]
        distances.append(dijkstra(graph, indices=farthest, unweighted=True, min_only=True))
    lead = distances[-1] - distances[-2]
    ordered = lead[np.lexsort((lead, piece))]
    beyond = lead >= np.maximum(ordered[ends - (sizes + 1) // 2], ordered[ends - sizes] + 1)[piece]
    return beyond & (graph @ ~beyond > 0)


def _listed(pattern: sparse.sparray) -> np.ndarray:
    """The columns of each row's nonzero entries."""
    rows = sparse.csr_array(pattern != 0)
    counts = np.diff(rows.indptr)
    lists = np.full((len(counts), counts.max()), rows.shape[1], np.int32)
    lists[np.arange(counts.max()) < counts[:, None]] = rows.indices
    return lists


def factor_size(stages: list[Stage]) -> int:
    """The numbers that a factorisation works on."""
    return sum(len(own) * (own.shape[1] + given.shape[1]) ** 2 for own, given in stages)


def _blocks(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    rows, columns = np.broadcast_arrays(rows[:, :, None], columns[:, None])
    blocks, real = np.zeros(rows.shape), np.maximum(rows, columns) < matrix.shape[0]
    if real.any():
        blocks[real] = matrix[rows[real], columns[real]]
    return blocks


def _scattered(blocks: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: int) -> sparse.csr_array:
    """The inverse of `_blocks`, but entries that overlap are added."""
    rows, columns = np.broadcast_arrays(rows[:, :, None], columns[:, None])
    real = np.maximum(rows, columns) < size
    return sparse.csr_array((blocks[real], (rows[real], columns[real])), (size, size))


@dataclass(frozen=True, eq=False)
class SparseRoot:
    """A matrix B for which B B' is the inverse of a sparse precision.

    In each stage x = B z has x[own] = roots @ z[own] + regressions @ x[given].
    """

    stages: list[Stage]
    roots: list[np.ndarray]  # (block, k, k)
    regressions: list[np.ndarray]  # (block, k, m)
    size: int

    @classmethod
    def of(cls, precision: sparse.csr_array, stages: list[Stage]) -> "SparseRoot":
        size, roots, regressions = precision.shape[0], [], []
        for own, given in reversed(stages):
            padding = (own == size)[:, :, None] * np.eye(own.shape[1])
            root = np.linalg.inv(np.linalg.cholesky(_blocks(precision, own, own) + padding)).mT - padding
            whitened = root.mT @ _blocks(precision, own, given)
            precision = precision - _scattered(whitened.mT @ whitened, given, given, size)
            roots.append(root)
            regressions.append(-root @ whitened)
        return cls(stages, roots[::-1], regressions[::-1], size)

    def _parts(self) -> list[tuple[Any, ...]]:
        return [
            (*stage, *rest) for stage, *rest in zip(self.stages, self.roots, self.regressions, strict=True)
        ]

    def forward(self, z: np.ndarray) -> np.ndarray:
        """B @ z, for a matrix `z`."""
        x = np.pad(z, ((0, 1), (0, 0)))
        for own, given, root, regression in self._parts():
            x[own] = root @ x[own] + regression @ x[given]
        return x[:-1]

    def backward(self, x: np.ndarray) -> np.ndarray:
        """B' @ x."""
        z = np.pad(x, ((0, 1), (0, 0)))
        for own, given, root, regression in reversed(self._parts()):
            np.add.at(z, given, regression.mT @ z[own])
            z[own] = root.mT @ z[own]
        return z[:-1]

    def variances(self) -> np.ndarray:
        """The diagonal of B B'. Only the covariances on the factor's own pattern are needed for it."""
        known = sparse.csr_array((self.size, self.size))
        for own, given, root, regression in self._parts():
            cross = regression @ _blocks(known, given, given)
            among = _scattered(root @ root.mT + cross @ regression.mT, own, own, self.size)
            between = _scattered(cross, own, given, self.size)
            known = known + among + between + between.T
        return known.diagonal()
