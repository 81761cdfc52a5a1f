"""A spatial field as random terms: at the sites or at knots, with a dense or a sparse factor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebval

from jaxsurv.blocks.leftover import Knots, Leftover, PerUnit, SharedLeftovers
from jaxsurv.blocks.random import Adapted, Curvature, Projection, Term
from jaxsurv.data.geometry import along_curve
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.factors import DenseFactor, SparseFactor, most_dense
from jaxsurv.dynamic.projection import Kriging, multiplier, place_knots
from jaxsurv.inference.device import Plan
from jaxsurv.numerics.span import Span
from jaxsurv.spec.terms import FieldTerm


def hyper_names(field: str) -> tuple[str, str]:
    return f"{field}.sd", f"{field}.range"


def shared_name(field: str) -> str:
    """That of the term which holds a field's leftovers at shared addresses."""
    return f"{field}.shared"


@dataclass(eq=False)
class _FieldTerm:
    name: str
    hypers: tuple[str, ...]
    projection: Projection
    omitted: Leftover | None

    def leftover(self, log_hypers: np.ndarray) -> float:
        if self.omitted is None:
            return 0.0
        place = np.clip(Span(*self.omitted.span).place_of(log_hypers[1]), -1, 1)
        return float(np.exp(2 * min(log_hypers[0], 3) + chebval(place, self.omitted.log_share)))


@dataclass(eq=False)
class KnotTerm(_FieldTerm):
    factor: DenseFactor | SparseFactor

    def adapt(self, log_hypers: np.ndarray, curvature: Curvature) -> Adapted:
        adapted = self.factor.adapt(log_hypers, curvature)
        return adapted._replace(latent=Knots(adapted.latent, self.omitted))


@dataclass(eq=False)
class SharedTerm(_FieldTerm):
    scale: np.ndarray

    def adapt(self, log_hypers: np.ndarray, curvature: Curvature) -> Adapted:
        assert self.omitted is not None
        information, pull = (
            a.astype(self.scale.dtype) for a in (curvature.precision.diagonal(), curvature.linear)
        )
        strength = information * self.scale**2 * self.leftover(log_hypers)
        return Adapted(SharedLeftovers(self.omitted, self.scale, information, pull), strength)


class VaryingEffect:
    """A term of a `by=` field. Its coordinates are fitted on the log hazard's scale, whatever the data's."""

    def __init__(self, term: Term, unit: float) -> None:
        self.term, self.unit, self._shift = term, unit, np.array([np.log(unit), 0])
        self.name, self.hypers, self.projection = term.name, term.hypers, term.projection

    def leftover(self, log_hypers: np.ndarray) -> float:
        return self.term.leftover(log_hypers + self._shift)

    def adapt(self, log_hypers: np.ndarray, curvature: Curvature) -> Adapted:
        unit = self.unit
        scaled = Curvature(curvature.precision / unit**2, curvature.explained / unit, curvature.linear / unit)
        latent, strength, ridge = self.term.adapt(log_hypers + self._shift, scaled)
        return Adapted(
            PerUnit(latent, np.array(unit)), strength, ridge and (ridge[0], ridge[1] - np.log(unit))
        )


class Representation:
    """A field at one resolution, for the study's rows `source`. With `knots` of None, it is at the sites."""

    def __init__(
        self,
        term: FieldTerm,
        definition: Definition,
        source: np.ndarray,
        knots: int | None,
        span: Span,
        at_range: float,
        plan: Plan,
        dtype: Any,
    ) -> None:
        self.name, self.hypers, self.kernel = term.name, hyper_names(term.name), term.kernel
        self.span, self.sites = span, definition.sites
        places = self.sites.coordinates if knots is None else place_knots(self.sites, knots)
        factor = DenseFactor if len(places) <= most_dense(plan.on_cpu, knots is not None) else SparseFactor
        self.factor = factor(self.kernel, places, span, plan, dtype)
        self.places = [self.factor.places]  # of each term's units
        self._record: dict[str, Any] = {"span": [span.low, span.high]}
        times = multiplier(definition, term)[source]
        self.unit = float(np.sqrt(np.mean(times**2)))
        rows = self.sites.of_row[source], times.astype(dtype)[:, None]
        terms = self._at_sites(*rows) if knots is None else self._at_knots(*rows, at_range)
        self.terms = terms if term.by is None else [VaryingEffect(each, self.unit) for each in terms]

    def _at_sites(self, site: np.ndarray, times: np.ndarray) -> list[Term]:
        unit = np.argsort(self.factor.order)[site]
        projection = Projection(
            unit[:, None], times, len(self.sites), None, along_curve(self.places[0])[unit]
        )
        return [KnotTerm(self.name, self.hypers, projection, None, self.factor)]

    def _at_knots(self, site: np.ndarray, times: np.ndarray, at_range: float) -> list[Term]:
        knots, span = self.places[0], self.span
        kriging = Kriging.of(self.kernel, self.sites, knots, at_range)
        omitted = Leftover(
            np.array([span.low, span.high]), kriging.log_share(self.kernel, self.sites, knots, span)
        )
        self._record |= {
            "knots": len(knots),
            "kriged_at": at_range,
            "log_leftover": omitted.log_share.tolist(),
        }
        projection = Projection(
            kriging.index[site],
            kriging.weight[site] * times,
            len(knots),
            kriging.alone[site] * (times[:, 0] / self.unit) ** 2,
            along_curve(knots)[kriging.index[site, 0]],
        )
        terms: list[Term] = [KnotTerm(self.name, self.hypers, projection, omitted, self.factor)]
        if len(shared := kriging.shared):
            unit = np.searchsorted(shared, site).clip(max=len(shared) - 1)
            projection = Projection(unit[:, None], (shared[unit] == site)[:, None] * times, len(shared))
            scale = np.sqrt(kriging.leftover[shared]).astype(times.dtype)
            terms.append(SharedTerm(shared_name(self.name), self.hypers, projection, omitted, scale))
            self.places.append(self.sites.coordinates[shared])
        return terms

    @property
    def method(self) -> dict[str, Any]:
        """What was used, for the fit's record."""
        words, found = self.factor.method
        where = f"{self._record['knots']:,} knots for" if "knots" in self._record else "all"
        return {"description": f"{where} {len(self.sites):,} sites, with {words}"} | found | self._record
