"""How random terms overlap: each one's likelihood once the finer layers and the levels are integrated out."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from jaxsurv.blocks.groups import LEAST_INFORMATION, Sums
from jaxsurv.blocks.layers import Overlap, Shear
from jaxsurv.dynamic.cohort import equal_rows
from jaxsurv.dynamic.groups import Part

_MOST_FILL = 4e6  # entries that integrating out a layer may add to a sparse curvature
_MOST_DIRECTIONS = 256  # that are integrated out densely
_MOST_DENSE = 1e7  # those directions times the units of the largest term
_WEAKEST = 0.2  # information over prior precision, below which a direction might as well be held fixed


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

    def marginal(self, term: int, finer: Sequence[Finer]) -> tuple[sparse.sparray, np.ndarray]:
        """The precision and the explained part of a `Curvature`, with the `finer` layers integrated out.

        The finest layer's groups are integrated out as far as the result stays sparse, and then the best
        informed of the other directions. The rest are held fixed, so the result is never indefinite.
        """
        precision = self.between(term, term)
        if not finer:
            return precision, self.explained[term]
        last, link = finer[-1], self.between(finer[-1].term, term)
        narrow = _narrow(link) if last.variance else np.zeros(link.shape[0], bool)
        inverse = narrow / (self.between(last.term, last.term).diagonal() + 1 / (last.variance or 1))
        if last.variance:
            wide = sparse.eye_array(len(narrow), format="csc")[:, np.flatnonzero(~narrow)]
            finer = [*finer[:-1], last._replace(directions=np.sqrt(last.variance) * wide)]
        chosen = self._strongest(finer, max(link.shape))

        def cross(other: int) -> np.ndarray:
            rows = ((self.between(other, own) @ directions).T for own, directions in chosen)
            return np.vstack([self.explained[other], *rows])

        to_last, levels = cross(last.term), len(self.explained[term])
        joint = np.hstack([np.zeros((len(to_last), levels)), *(cross(own) @ d for own, d in chosen)])
        joint[:, :levels] = joint[:levels].T
        joint += (1 + 1e-9) * np.eye(len(joint)) - (to_last * inverse) @ to_last.T
        remaining = cross(term) - (to_last * inverse) @ link
        explained = linalg.solve_triangular(np.linalg.cholesky(joint), remaining, lower=True)
        return sparse.csr_array(precision - (link.T * inverse) @ link), explained

    def _strongest(self, finer: Sequence[Finer], units: int) -> list[tuple[int, np.ndarray]]:
        count = int(min(_MOST_DIRECTIONS, _MOST_DENSE / max(units, *(f.directions.shape[0] for f in finer))))
        strengths = [self.between(f.term, f.term).diagonal() @ f.directions**2 for f in finer]
        least = np.sort(np.concatenate([np.full(count + 1, _WEAKEST), *strengths]))[-count - 1]
        chosen = [f.directions[:, np.flatnonzero(s > least)] for f, s in zip(finer, strengths, strict=True)]
        return [
            (f.term, d.toarray() if sparse.issparse(d) else d) for f, d in zip(finer, chosen, strict=True)
        ]

    def shear(self, term: int, coarser: Sequence[tuple[int, np.ndarray]], dtype: Any) -> Shear:
        """A layer's shear against the `coarser` terms and layers, which are given with their estimates."""
        means, information = self.means(term), self.between(term, term).diagonal() + LEAST_INFORMATION
        # A column that is constant within the units has no response of its own: it is one of the nuisances.
        within = (1 + 1e-5) * np.eye(len(means)) - means @ self.explained[term].T
        overlaps, responses, origin = [], [], np.zeros(len(information))
        for other, values in coarser:
            link = self.between(term, other)
            average = sparse.csr_array(link / information[:, None])
            response = np.linalg.solve(within, self.explained[other] - means @ link)
            origin += average @ values - (response @ values) @ means
            overlaps.append(Overlap.of(average, dtype))
            responses.append(response.astype(dtype))
        return Shear(tuple(overlaps), tuple(responses), means.astype(dtype), origin.astype(dtype))


def _narrow(link: sparse.csr_array) -> np.ndarray:
    """Which rows can have their outer products added up, those with the fewest entries first."""
    if link.shape[1] ** 2 <= _MOST_FILL:
        return np.ones(link.shape[0], bool)
    fill = np.diff(link.indptr).astype(float) ** 2
    order = np.argsort(fill, kind="stable")
    return (np.cumsum(fill[order]) <= _MOST_FILL + 4 * link.nnz)[np.argsort(order)]
