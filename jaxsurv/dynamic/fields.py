"""The spatial field as random terms: at the sites or at knots, with a dense or a sparse factor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebval

from jaxsurv.blocks.leftover import Knots, Leftover, SharedLeftovers
from jaxsurv.blocks.random import Adapted, Curvature, Projection, Term
from jaxsurv.data.geometry import Sites, along_curve
from jaxsurv.dynamic.factors import DenseFactor, SparseFactor, most_dense
from jaxsurv.dynamic.projection import Kriging, place_knots
from jaxsurv.inference.device import Plan
from jaxsurv.numerics.span import Span
from jaxsurv.spec.kernels import Kernel

FIELD, SHARED = "gp", "gp.shared"
HYPERS = ("gp.sd", "gp.range")


@dataclass(eq=False)
class _FieldTerm:
    name: str
    projection: Projection
    omitted: Leftover | None
    hypers: tuple[str, ...] = HYPERS

    def leftover(self, log_hypers: np.ndarray) -> float:
        if self.omitted is None:
            return 0.0
        place = np.clip(Span(*self.omitted.span).place_of(log_hypers[1]), -1, 1)
        return float(np.exp(2 * min(log_hypers[0], 3) + chebval(place, self.omitted.log_share)))


@dataclass(eq=False, kw_only=True)
class KnotTerm(_FieldTerm):
    factor: DenseFactor | SparseFactor

    def adapt(self, log_hypers: np.ndarray, curvature: Curvature) -> Adapted:
        adapted = self.factor.adapt(log_hypers, curvature)
        return adapted._replace(latent=Knots(adapted.latent, self.omitted))


@dataclass(eq=False, kw_only=True)
class SharedTerm(_FieldTerm):
    scale: np.ndarray

    def adapt(self, log_hypers: np.ndarray, curvature: Curvature) -> Adapted:
        assert self.omitted is not None
        information, pull = (
            a.astype(self.scale.dtype) for a in (curvature.precision.diagonal(), curvature.linear)
        )
        strength = information * self.scale**2 * self.leftover(log_hypers)
        return Adapted(SharedLeftovers(self.omitted, self.scale, information, pull), strength)


class Representation:
    """The field of one resolution. With `knots` of None, its values are those at the sites."""

    def __init__(
        self,
        kernel: Kernel,
        sites: Sites,
        site_of_row: np.ndarray,
        knots: int | None,
        span: Span,
        at_range: float,
        plan: Plan,
        dtype: Any,
    ) -> None:
        places = sites.coordinates if knots is None else place_knots(sites, knots)
        factor = DenseFactor if len(places) <= most_dense(plan, knots is not None) else SparseFactor
        self.factor = factor(kernel, places, span, plan, dtype)
        self.span, self.sites, self.places = span, sites, [self.factor.places]
        self._record: dict[str, Any] = {"span": [span.low, span.high]}
        locality = along_curve(self.factor.places)
        if knots is None:
            unit = np.argsort(self.factor.order)[site_of_row, None]
            projection = Projection(unit, np.ones(unit.shape, dtype), len(sites), None, locality[unit[:, 0]])
            self.terms: list[Term] = [KnotTerm(FIELD, projection, None, factor=self.factor)]
            return
        kriging = Kriging.of(kernel, sites, self.factor.places, at_range)
        omitted = Leftover(
            np.array([span.low, span.high]), kriging.log_share(kernel, sites, self.factor.places, span)
        )
        self._record |= {"knots": knots, "kriged_at": at_range, "log_leftover": omitted.log_share.tolist()}
        projection = Projection(
            kriging.index[site_of_row],
            kriging.weight[site_of_row],
            knots,
            kriging.alone[site_of_row],
            locality[kriging.index[site_of_row, 0]],
        )
        self.terms = [KnotTerm(FIELD, projection, omitted, factor=self.factor)]
        if len(shared := kriging.shared):
            unit = np.searchsorted(shared, site_of_row).clip(max=len(shared) - 1)
            projection = Projection(
                unit[:, None], (shared[unit] == site_of_row)[:, None].astype(dtype), len(shared)
            )
            self.terms.append(
                SharedTerm(SHARED, projection, omitted, scale=np.sqrt(kriging.leftover[shared]).astype(dtype))
            )
            self.places.append(sites.coordinates[shared])

    @property
    def method(self) -> dict[str, Any]:
        """What was used, for the fit's record."""
        words, found = self.factor.method
        where = f"{self._record['knots']:,} knots for" if "knots" in self._record else "all"
        return {"description": f"{where} {len(self.sites):,} sites, with {words}"} | found | self._record
