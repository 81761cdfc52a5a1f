"""Fits the coordinates of all the shared and areal layers together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsurv.blocks.groups import Evidence, Sums
from jaxsurv.blocks.layers import Dilution, Layer, Layers, Shear, overlap
from jaxsurv.blocks.random import Adapted, Curvature
from jaxsurv.dynamic.confounding import Cells, Curvatures, Finer, Marginal
from jaxsurv.numerics.span import Span, chebyshev_fit

_NODES = 10
_LOG_SDS = (-12, 3)  # beyond these the coordinates are fitted no further
_NUISANCE_WORK = 40  # products for each row of the data
_FEW_ROWS = 10_000  # fewer than this make a step no cheaper
_EXTRA_NUISANCES = 8  # for what finer layers can stand in for


class Layering:
    """The layers about one estimate, at which the terms have the values `random`."""

    def __init__(
        self,
        cells: Cells,
        curvatures: Curvatures,
        information: np.ndarray,
        score: np.ndarray,
        random: Sequence[np.ndarray],
        log_hypers: np.ndarray,
    ) -> None:
        self.cells, self.parts, self.curvatures = cells, cells.parts, curvatures
        self.variances = np.exp(
            2 * np.clip([part.scale.log_sd(log_hypers) for part in self.parts], *_LOG_SDS)
        )
        self._by_cell = np.bincount(cells.of_row, information), np.bincount(cells.of_row, score)
        terms = [part.term for part in self.parts]
        self.values = [random[term] for term in terms]
        for k in cells.independent:
            if (structured := terms.index(terms[k])) < k:  # BYM2's total is split as it is at the mode
                total = self.values[k]
                self.values[k] = self.variances[k] * np.bincount(cells.unit[k], self._by_cell[1], len(total))
                self.values[structured] = total - self.values[k]
        self.sums, remaining = self._sweep(self.variances)
        step = (self._by_cell[1] - remaining) / self._by_cell[0].clip(1e-300)
        self.score = score - information * step[cells.of_row]  # what the layers leave for the fields

    def _sweep(self, variances: np.ndarray) -> tuple[list[Sums], np.ndarray]:
        return self.cells.sweep(*self._by_cell, self.values, variances)

    def adapted(
        self, fields: Sequence[tuple[int, np.ndarray]], dtype: Any
    ) -> tuple[dict[int, Adapted], list[Finer]]:
        """Each term's layers, and what the `fields` (a term and its values) need to know of them."""
        found = {part.term: Adapted(Layers(()), np.zeros(0)) for part in self.parts}
        finer: list[Finer] = []
        tables = {k: self._tabulated(k) for k in self.cells.independent if k > 0}
        for k, part in reversed(list(enumerate(self.parts))):
            coarser = [
                *fields,
                *((p.term, values) for p, values in zip(self.parts[:k], self.values, strict=False)),
            ]
            marginal = Marginal(self.curvatures, part.term, finer)
            fitted = part.fitted(self._evidence(k, marginal), np.sqrt(self.variances[k]), dtype)
            centring, dilutions = fitted.centring(self.sums[k]), []
            for other, (floor, span, at_nodes) in tables.items():
                if other > k:
                    series = chebyshev_fit(
                        np.array([fitted.centring(sums[k]) - centring for sums in at_nodes])
                    )
                    ends = np.array([span.low, span.high])
                    dilutions.append(Dilution(self.parts[other].scale, floor, ends, series.astype(dtype)))
            shear = _shear(marginal, coarser, dtype) if coarser else None
            layer = Layer(fitted.basis, centring.astype(dtype), part.scale, tuple(dilutions), shear, k)
            others, strength, _ = found[part.term]
            found[part.term] = Adapted(Layers((layer, *others.layers)), np.r_[fitted.strength, strength])
            finer.insert(0, Finer(part.term, fitted.directions, None if part.icar else self.variances[k]))
        return found, finer

    def _evidence(self, k: int, marginal: Marginal) -> Evidence:
        term, values, sums = self.parts[k].term, self.values[k], self.sums[k]
        curvature = Curvature.at(values, marginal.precision, marginal.explained, sums.slope)
        candidates, finer = self.curvatures.means(term), k + 1 < len(self.parts)
        affordable = np.sqrt(_NUISANCE_WORK * max(len(self.score), _FEW_ROWS) / len(values))
        count = int(np.clip(len(candidates) + _EXTRA_NUISANCES * finer, 1, max(affordable, 1)))
        if finer:
            candidates = np.vstack([candidates, curvature.explained / sums.information])
        return Evidence.of(values, sums, curvature, candidates, min(count, len(values)))

    def _tabulated(self, k: int) -> tuple[np.ndarray, Span, list[list[Sums]]]:
        """Every layer's sums as the variance of layer `k` goes from zero to well above its estimate."""
        floor = np.asarray(min(1 / self.sums[k].information.max(), 1))
        span = Span(np.log(floor), np.log(floor + max(16 * self.variances[k], 1)))
        moved = np.arange(len(self.parts)) == k
        return (
            floor,
            span,
            [self._sweep(np.where(moved, v - floor, self.variances))[0] for v in span.nodes(_NODES)],
        )


def _shear(marginal: Marginal, coarser: Sequence[tuple[int, np.ndarray]], dtype: Any) -> Shear:
    """`coarser` lists each term or layer by the number of its term, with its estimate."""
    crosses = (marginal.with_term(term) for term, _ in coarser)
    overlaps = tuple(overlap(matrix, marginal.explained, explained, dtype) for matrix, explained in crosses)
    return Shear(overlaps, tuple(values.astype(dtype) for _, values in coarser))
