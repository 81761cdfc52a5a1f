"""The integrals over jump sizes, on one double-exponential grid. It serves any row."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxsurv.beta_process.arrays import group_sums, library, log_sum_exp, take, with_gradient
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.process import Stretches
from jaxsurv.beta_process.risk_sets import RiskSets
from jaxsurv.beta_process.timeline import Timeline

_STEP, _STEP_UNDER_TIES = 0.4, 0.3  # the error of interpolation grows with the number of ties
_MANY_TIES = 100
_STENCIL = 12


class Nodes(NamedTuple):
    """Jump sizes s, with weights for integrals over logit(s)."""

    weight: Any
    s: Any
    rest: Any  # 1 - s, which is never found by subtraction
    v: Any  # -log(1 - s)


class Lattice(NamedTuple):
    """logit(s) = y - exp(low - y) + exp(y - high), at `size` equally spaced y."""

    low: float
    high: float
    step: float
    size: int

    @classmethod
    def spanning(cls, total_risk: float, c: np.ndarray, ties: int, thinning: bool) -> "Lattice":
        low, high = -np.log(total_risk + c.max()) - 1, np.log(ties) + 2
        # In the power model, tied subjects of low risk push the jump out to v = ties / c.
        end = high + np.log1p((25 if thinning else 25 + 2 * ties) / c.min())
        step = _STEP if ties < _MANY_TIES else _STEP_UNDER_TIES
        return cls(float(low), float(high), step, int(np.ceil((end - low + 3.2) / step)) + 1)

    def at(self, place: np.ndarray) -> Nodes:
        """Places count steps from the first node."""
        y = self.low - 3.2 + self.step * place
        below, above = np.exp(self.low - y), np.exp(y - self.high)
        u = y - below + above
        return Nodes(self.step * (1 + below + above), special.expit(u), special.expit(-u), np.logaddexp(0, u))

    def places(self, refinement: int) -> np.ndarray:
        return np.arange((self.size - 1) * refinement + 1) / refinement

    def interpolation(self, refinement: int) -> np.ndarray:
        """The matrix of Lagrange interpolation from the nodes to the finer places."""
        places = self.places(refinement)
        offsets = np.arange(_STENCIL) - (_STENCIL // 2 - 1)
        matrix = np.zeros((self.size, len(places)))
        for offset in offsets:
            others = offsets[offsets != offset]
            weights = np.prod((places[:, None] % 1 - others) / (offset - others), axis=1)
            matrix[(places.astype(int) + offset).clip(0, self.size - 1), np.arange(len(places))] += weights
        return matrix


def refinements(deaths: np.ndarray) -> np.ndarray:
    """How much finer a grid each event row needs: its integrand narrows as 1 / sqrt(deaths)."""
    return 2 ** np.ceil(np.log2((deaths + 5) / 7) / 2).clip(0).astype(int)


class TieGroup(NamedTuple):
    """Event rows that share a refinement."""

    base: Any  # (row, fine node): the log of the weight times s^d (1 - s)^c
    s: Any
    v: Any
    interpolation: Any  # None where the nodes are the lattice's own

    @classmethod
    def of(cls, lattice: Lattice, refinement: int, deaths: np.ndarray, c: np.ndarray) -> "TieGroup":
        nodes = lattice.at(lattice.places(refinement))
        base = np.log(nodes.weight / refinement) + deaths[:, None] * np.log(nodes.s) - c[:, None] * nodes.v
        return cls(base, nodes.s, nodes.v, lattice.interpolation(refinement) if refinement > 1 else None)

    def refined(self, values: Any) -> Any:
        return values if self.interpolation is None else values @ self.interpolation


def _thinned_slopes(cotangent: Any, odds: Any, rest: Any) -> Any:
    return ((cotangent * (1 - rest))[:, None, :] / (1 + odds[..., None] * rest)).sum(2) / (1 + odds)


@with_gradient(_thinned_slopes)
def _thinned_exponents(odds: Any, rest: Any) -> Any:
    """G by (tile, node), with one logarithm for a whole tile. 1 - r s is formed without subtraction."""
    spared, chance = 1 / (1 + odds), 1.0
    for k in range(odds.shape[1]):
        chance = chance * (spared[:, k, None] + (odds * spared)[:, k, None] * rest)
    return -library(odds).log(chance)


class Grid(NamedTuple):
    sets: RiskSets  # R of each row, then V of each event row
    nodes: Nodes
    weights: Any  # (row, node): the prior's expected number of jumps
    groups: tuple[TieGroup, ...]
    failing: tuple[Any, Any]  # as `Timeline.failing`

    @classmethod
    def of(
        cls,
        timeline: Timeline,
        stretches: Stretches,
        rows: np.ndarray,
        events: np.ndarray,
        lattice: Lattice,
        finer: int = 1,
    ) -> "Grid":
        """For the jumps within `rows`, and those that end the rows `events`, which are in order of ties."""
        nodes, deaths, c = lattice.at(lattice.places(1)), timeline.deaths[events], stretches.last[events]
        needed = refinements(deaths)
        groups = [
            TieGroup.of(lattice, m * finer, deaths[needed == m], c[needed == m]) for m in np.unique(needed)
        ]
        return cls(
            RiskSets.of(timeline, np.r_[2 * rows, 2 * events + 1]),
            nodes,
            nodes.weight * stretches.select(rows).of_exponential(nodes.v),
            tuple(groups),
            timeline.failing(events),
        )

    def exponents(self, risks: Risks) -> Any:
        """G by (set, node): minus the log of the chance that the whole set survives a jump."""
        xp, nodes = library(risks.value), self.nodes
        if not risks.thinning:
            return xp.maximum(self.sets.sum(risks.value), 0)[:, None] * nodes.v
        return xp.maximum(self.sets.sum(risks.odds, lambda odds: _thinned_exponents(odds, nodes.rest)), 0)

    def event_terms(self, risks: Risks, exponents: Any) -> list[Any]:
        """For each group, the log of each fine node's part in K / (c prod_D risk)."""
        xp, nodes, survivors = library(exponents), self.nodes, exponents[len(self.weights) :]
        if self.groups and not risks.thinning:
            w = take(risks.value, self.failing[0])[:, None]
            each = xp.log(-xp.expm1(-w * nodes.v)) - xp.log(w) - xp.log(nodes.s)
            failures = group_sums(each, self.failing[1], len(survivors))
        terms, start = [], 0
        for group in self.groups:
            own = slice(start, start := start + len(group.base))
            if risks.thinning:
                terms.append(group.base - group.s * group.refined(survivors[own] / nodes.s))
            else:
                total = survivors[own, :1] / nodes.v[0]
                terms.append(group.base - total * group.v + group.refined(failures[own]))
        return terms

    def log_likelihood(self, risks: Risks) -> Any:
        exponents = self.exponents(risks)
        quiet = (self.weights * (library(exponents).exp(-exponents[: len(self.weights)]) - 1)).sum()
        return quiet + sum(log_sum_exp(terms).sum() for terms in self.event_terms(risks, exponents))
