"""How random terms overlap: each one's likelihood once the finer layers and the levels are integrated out."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from jaxsurv.blocks.groups import LEAST_INFORMATION, Sums
from jaxsurv.dynamic.cohort import equal_rows
from jaxsurv.dynamic.groups import Part

_MOST_FILL = 4e6  # entries that integrating out a layer may add to a sparse curvature
_MOST_DIRECTIONS = 256  # that are integrated out densely
_MOST_DENSE = 1e7  # those directions times the units of the largest term


class Cells:
    """Sets of rows that share their unit in every layer. The layers' own algebra needs only their sums."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.of_row = equal_rows([part.projection.index[:, 0] for part in parts])
        first = np.unique(self.of_row, return_index=True)[1]
        self.unit = [part.projection.index[first, 0] for part in parts]
        self.independent = [k for k, part in enumerate(parts) if part.icar is None]
        self._pair = {
            (j, k): equal_rows([self.unit[j], self.unit[k]]) for k in self.independent for j in range(k)
        }

    def _total(self, layer: int, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.unit[layer], values, self.parts[layer].projection.units)

    def sweep(
        self, information: np.ndarray, score: np.ndarray, values: Sequence[np.ndarray], variances: np.ndarray
    ) -> tuple[list[Sums], np.ndarray]:
        """Each layer's sums, and the cells' scores after a Newton step in every independent layer.

        This is belief propagation from the finest layer up, which is exact when the layers are nested.
        """
        sums: list[Sums] = []
        finer: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for j in reversed(range(len(self.parts))):
            weight = information
            for k, (its_weight, stiffness) in finer.items():
                shared = np.bincount(self._pair[j, k], its_weight)[self._pair[j, k]]
                weight = weight * (1 - shared / stiffness)
            sums.insert(0, own := Sums(self._total(j, weight) + LEAST_INFORMATION, self._total(j, score)))
            if j in self.independent:
                stiffness = own.information + 1 / variances[j]
                score = score - weight * ((own.slope - values[j] / variances[j]) / stiffness)[self.unit[j]]
                finer[j] = weight, stiffness[self.unit[j]]
        return sums, score


class Finer(NamedTuple):
    """A layer that has been fitted."""

    term: int
    directions: Any  # as in `Fitted`
    variance: float | None  # if its values are independent


class Curvatures:
    """The log likelihood's second derivatives among the terms' values, and with the whitened levels."""

    def __init__(
        self, matrices: Sequence[sparse.csr_array], information: np.ndarray, explained: Sequence[np.ndarray]
    ) -> None:
        self.explained = explained

        @cache
        def between(a: int, b: int) -> sparse.csr_array:
            return sparse.csr_array(
                (matrices[a].T * information) @ matrices[b] if a >= b else between(b, a).T
            )

        self.between = between

    def means(self, term: int) -> np.ndarray:
        """(level, unit): the levels' columns, averaged within a layer's units."""
        return self.explained[term] / (self.between(term, term).diagonal() + LEAST_INFORMATION)


class Marginal:
    """One term's curvature, and its curvature with any other, once the `finer` layers are integrated out.

    The finest layer's groups are integrated out as far as the result stays sparse, and then the levels and
    the best informed of the other directions. The rest are held fixed, so the result is never indefinite.
    """

    def __init__(self, curvatures: Curvatures, term: int, finer: Sequence[Finer]) -> None:
        self._between, self._levels, self.term = curvatures.between, curvatures.explained, term
        self._last = finer[-1].term if finer else term
        link = self._between(self._last, term)
        self._inverse = np.zeros(link.shape[0])  # the variance of each group that is integrated out sparsely
        if finer and (variance := finer[-1].variance):
            narrow = _narrow(link)
            self._inverse = narrow / (self._between(self._last, self._last).diagonal() + 1 / variance)
            wide = sparse.eye_array(len(narrow), format="csc")[:, np.flatnonzero(~narrow)]
            finer = [*finer[:-1], finer[-1]._replace(directions=np.sqrt(variance) * wide)]
        self._chosen = self._strongest(finer, link.shape[1]) if finer else []
        to_last, levels = self._cross(self._last), len(self._levels[term])
        self._through_last = to_last * self._inverse
        joint = np.hstack([np.zeros((len(to_last), levels)), *(self._cross(k) @ d for k, d in self._chosen)])
        joint[:, :levels] = joint[:levels].T
        self._lower = np.linalg.cholesky(
            joint + (1 + 1e-9) * np.eye(len(joint)) - self._through_last @ to_last.T
        )
        self.precision, self.explained = self.with_term(term)

    def _strongest(self, finer: Sequence[Finer], units: int) -> list[tuple[int, np.ndarray]]:
        """Their number depends on no estimate, so that set-up's rounds share one compilation."""
        count = int(min(_MOST_DIRECTIONS, _MOST_DENSE / max(units, *(f.directions.shape[0] for f in finer))))
        strengths = [self._between(f.term, f.term).diagonal() @ f.directions**2 for f in finer]
        ranks = np.argsort(np.argsort(-np.concatenate(strengths)))
        picks = np.split(ranks < count, np.cumsum([len(each) for each in strengths])[:-1])
        chosen = [f.directions[:, np.flatnonzero(pick)] for f, pick in zip(finer, picks, strict=True)]
        return [
            (f.term, d.toarray() if sparse.issparse(d) else d) for f, d in zip(finer, chosen, strict=True)
        ]

    def _cross(self, other: int) -> np.ndarray:
        """(direction, unit): the curvature between all that is integrated out densely and a term."""
        return np.vstack([self._levels[other], *((self._between(other, k) @ d).T for k, d in self._chosen)])

    def with_term(self, other: int) -> tuple[sparse.csr_array, np.ndarray]:
        """The curvature is the first, less `self.explained.T` times the second."""
        precision, cross = self._between(self.term, other), self._cross(other)
        if self._inverse.any():
            link = self._between(self._last, other)
            precision = precision - (self._between(self.term, self._last) * self._inverse) @ link
            cross = cross - self._through_last @ link
        return sparse.csr_array(precision), linalg.solve_triangular(self._lower, cross, lower=True)


def _narrow(link: sparse.csr_array) -> np.ndarray:
    """Which rows can have their outer products added up, those with the fewest entries first."""
    if link.shape[1] ** 2 <= _MOST_FILL:
        return np.ones(link.shape[0], bool)
    fill = np.diff(link.indptr).astype(float) ** 2
    order = np.argsort(fill, kind="stable")
    return (np.cumsum(fill[order]) <= _MOST_FILL + 4 * link.nnz)[np.argsort(order)]
