"""Shared frailties and areal terms, and the layers that they consist of."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxsurv.blocks.areal import Dissected
from jaxsurv.blocks.groups import Evidence, Fitted, Independent, Rotated
from jaxsurv.blocks.layers import Scale
from jaxsurv.blocks.random import Projection
from jaxsurv.dynamic.definition import Definition
from jaxsurv.numerics.icar import Icar

MOST_ROTATED_GROUPS, MOST_ROTATED_REGIONS = 256, 1000
MOST_EVER_ROTATED = 5000
_ENTRIES_PER_ROW = 100  # of a rotation, that cost about as much as a row of the data


def rotates_regions(regions: int, rows: int) -> bool:
    """A rotation needs far fewer steps than the sparse factor, which repays it once the rows cost more."""
    return regions <= max(MOST_ROTATED_REGIONS, min((_ENTRIES_PER_ROW * rows) ** 0.5, MOST_EVER_ROTATED))


@dataclass(frozen=True, eq=False)
class Grouping:
    """A value for each group or region."""

    name: str
    hypers: tuple[str, ...]  # the sd, and BYM2's mixing
    projection: Projection
    icar: Icar | None

    @property
    def method(self) -> dict[str, Any]:
        """What was used, for the fit's record."""
        return {"description": f"all {self.projection.units:,} {'regions' if self.icar else 'groups'}"}

    def leftover(self, log_hypers: np.ndarray) -> float:
        return 0.0

    def parts(self, term: int, places: list[int]) -> list["Part"]:
        """Its layers, as the model's term number `term`, whose hyperparameters are at `places`."""
        graphs = [self.icar, None] if len(places) > 1 else [self.icar]
        mixing = places[1] if len(places) > 1 else None
        return [
            Part(term, Scale(places[0], mixing, icar is not None), self.projection, icar) for icar in graphs
        ]


@dataclass(frozen=True, eq=False)
class Part:
    """One layer on the host. Without an `icar`, its values are independent."""

    term: int
    scale: Scale
    projection: Projection
    icar: Icar | None

    @property
    def fineness(self) -> tuple[bool, int]:
        """Independent layers come last, since only they can be integrated out cheaply."""
        return self.icar is None, self.projection.units

    @cached_property
    def _root(self) -> np.ndarray:
        return self.icar.root() if self.icar else np.eye(self.projection.units)

    def fitted(self, evidence: Evidence, sd: float, dtype: Any) -> Fitted:
        units, rows = self.projection.units, len(self.projection.index)
        if rotates_regions(units, rows) if self.icar else units <= MOST_ROTATED_GROUPS:
            return Rotated.fitted(self._root, evidence, sd, dtype)
        if self.icar:
            return Dissected.fitted(self.icar, evidence, sd, dtype)
        return Independent.fitted(evidence, sd)


def group_terms(definition: Definition, source: np.ndarray, dtype: Any) -> list[Grouping]:
    """For the rows of the study that `source` lists."""
    study, terms = definition.study, definition.formula.groups
    if not terms:
        return []
    labels = [study.groups[term.name] for term in terms]
    # In this order the rows of every nested term's groups lie together.
    finest_first = sorted(labels, key=lambda each: -len(each.levels))
    locality = np.argsort(np.lexsort([each.codes[source] for each in finest_first]))
    found = []
    for term, each in zip(terms, labels, strict=True):
        index, units, icar = each.codes[source, None], len(each.levels), None
        if term.kind != "frailty":
            assert study.graph is not None
            icar = Icar.of(units, study.graph.edges, term.scale)
        hypers = (f"{term.name}.sd", *[f"{term.name}.mixing"] * (term.kind == "bym2"))
        projection = Projection(index, np.ones(index.shape, dtype), units, None, locality)
        found.append(Grouping(term.name, hypers, projection, icar))
    return found
