"""Which regions are neighbours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.data.labels import in_order
from jaxsurv.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    labels: tuple[str, ...]  # in a fixed order, whatever the source's
    edges: np.ndarray  # (m, 2) positions in `labels`, sorted, with i < j
    polygons: tuple[dict[str, Any], ...] | None = None  # each region's GeoJSON geometry

    def __post_init__(self) -> None:
        self.edges.setflags(write=False)

    @classmethod
    def of(
        cls, labels: Sequence[str], pairs: Any, polygons: Sequence[dict[str, Any]] | None = None
    ) -> "Graph":
        """From distinct labels in any order, and pairs of positions among them, one-way or repeated."""
        ordered = in_order(labels)
        position = pd.Index(ordered, dtype="str").get_indexer(pd.Index(labels, dtype="str"))
        low, high = np.sort(position[np.asarray(pairs, np.int64).reshape(-1, 2)], axis=1).T
        edges = np.column_stack(np.divmod(np.unique((low * len(ordered) + high)[low < high]), len(ordered)))
        if not len(edges):
            raise InputError(
                "No two regions of the graph are neighbours. For independent groups, use `frailty(g)`."
            )
        return cls(ordered, edges, tuple(polygons[k] for k in np.argsort(position)) if polygons else None)

    @property
    def degrees(self) -> np.ndarray:
        """Each region's number of neighbours. An island has none."""
        return np.bincount(self.edges.ravel(), minlength=len(self.labels))

    @cached_property
    def components(self) -> np.ndarray:
        """The connected component of each region, from 0. An island is a component."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        adjacency = coo_array((np.ones(len(self.edges)), tuple(self.edges.T)), shape=(len(self.labels),) * 2)
        return connected_components(adjacency, directed=False)[1]

    def to_dict(self) -> dict[str, Any]:
        polygons = self.polygons and list(self.polygons)
        return {"labels": list(self.labels), "edges": self.edges.tolist(), "polygons": polygons}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Graph":
        polygons = tuple(saved["polygons"]) if saved["polygons"] else None
        return cls(tuple(saved["labels"]), np.array(saved["edges"], np.int64), polygons)

    def __repr__(self) -> str:
        return f"Graph({len(self.labels):,} regions, {len(self.edges):,} edges)"
