"""The factors of a field's correlation matrix: dense, or Vecchia's sparse one."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from jaxsurv.blocks.field import Field
from jaxsurv.blocks.random import Adapted, Curvature
from jaxsurv.blocks.sparse_field import SparseField
from jaxsurv.inference.device import Plan
from jaxsurv.numerics.range_table import TabulatedRoot, tabulate_root
from jaxsurv.numerics.span import Span
from jaxsurv.numerics.vecchia import (
    Regressions,
    coarse_to_fine,
    correlation_bias,
    nearest_earlier,
    tabulate_regressions,
)
from jaxsurv.spec.kernels import Kernel

PARENT_COUNTS = (16, 24, 32, 48)
_STRONG = 200  # data that outweigh the prior this much repay directions that are fitted to them closely


def most_dense(on_cpu: bool, knots: bool) -> int:
    """The most places for which the dense factor is the faster.

    It costs more to build, but needs half the steps where the data pin the values down, as they do at knots.
    """
    return 1500 if on_cpu and not knots else 3000


class DenseFactor:
    def __init__(self, kernel: Kernel, places: np.ndarray, span: Span, plan: Plan, dtype: Any) -> None:
        self.kernel, self.places, self.span, self.plan, self.dtype = kernel, places, span, plan, dtype
        self.order = np.arange(len(places))
        self._root: TabulatedRoot | None = None
        self._references: list[float] = []

    def adapt(self, log_hypers: np.ndarray, curvature: Curvature) -> Adapted:
        sd, log_range = np.exp(min(log_hypers[0], 3)), np.clip(log_hypers[1], self.span.low, self.span.high)
        curvatures = curvature.precision, curvature.explained
        moved = len(self._references) == 1 and abs(log_range - self._references[0]) > 0.7
        if self._root is None or (moved and sd**2 * self._root.information(*curvatures).max() > _STRONG):
            self._references.append(log_range)
            distance, xp = cdist(self.places, self.places), self.plan.arrays
            self._root = tabulate_root(
                self.kernel, distance, self.span, np.exp(log_range), *curvatures, xp, self.dtype
            )
        information = self._root.information(*curvatures)
        return Field.adapted(self._root.table, self.span, information, log_hypers, curvature, self.dtype)

    @property
    def method(self) -> tuple[str, dict[str, Any]]:
        assert self._root is not None
        found = {"factor": "dense", "nodes": len(self._root.log_scale), "correlation_error": self._root.error}
        return "a dense factor", found


class SparseFactor:
    def __init__(self, kernel: Kernel, places: np.ndarray, span: Span, plan: Plan, dtype: Any) -> None:
        self.order, self.ends = coarse_to_fine(places)
        self.kernel, self.places, self.span, self.dtype = kernel, places[self.order], span, dtype
        self._parents = nearest_earlier(self.places, self.ends, PARENT_COUNTS[0])
        self._table: Regressions | None = None
        self.bias = np.nan

    def adapt(self, log_hypers: np.ndarray, curvature: Curvature) -> Adapted:
        self._table = self._table or tabulate_regressions(self.kernel, self.places, self._parents, self.span)
        return SparseField.adapted(self._table, self.ends, self.span, log_hypers, curvature, self.dtype)

    def refine(self, at_range: float, tolerance: float) -> bool:
        """Take more parents if the correlations' bias at `at_range` exceeds `tolerance`. Says if it did."""
        before = self._parents.shape[1]
        for count in PARENT_COUNTS[PARENT_COUNTS.index(before) :]:
            if count > before:
                self._parents, self._table = nearest_earlier(self.places, self.ends, count), None
            self.bias = correlation_bias(self.kernel, self.places, self._parents, at_range)
            if self.bias <= tolerance:
                break
        return self._table is None

    @property
    def method(self) -> tuple[str, dict[str, Any]]:
        assert self._table is not None
        nodes, _, parents = self._table.weights.shape
        found = {"factor": "vecchia", "nodes": nodes, "parents": parents, "correlation_bias": self.bias}
        return f"Vecchia's factor on {parents} neighbours", found
