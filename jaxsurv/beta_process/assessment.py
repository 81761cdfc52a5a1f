"""The beta-process model's side of comparison and checks.

Given a draw of A, a subject's likelihood is its chance to survive each jump that it outlives, and to fail at
its own. That jump may be there only because of its event, so `pointwise` integrates it out.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import special

from jaxsurv.assessment import Block, Criterion, Residuals
from jaxsurv.beta_process import curves
from jaxsurv.beta_process.arrays import powers
from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.marginal import Assignment, Marginal
from jaxsurv.beta_process.paths import Path, repeatable_paths
from jaxsurv.beta_process.pointwise import OwnJumps, log_failing
from jaxsurv.beta_process.resolution import Resolution
from jaxsurv.data.roster import Roster
from jaxsurv.draws import Draws
from jaxsurv.errors import InputError

HELD_AT_ONCE = 1 << 27  # draws times subjects, in float32
_PASSED_AT_ONCE = 1 << 19
_ORDERS = np.arange(1, 7)
_SMALL = 0.2  # of risk times jump, below which six terms of the series are right to 1e-8


class BetaAssessment:
    def __init__(self, definition: BetaDefinition, draws: Draws, most: int) -> None:
        self.definition, self.roster, self.seed = definition, Roster(definition.study), draws.sampling.seed
        points = np.zeros((np.prod(draws.shape), 0)) if definition.conjugate else definition.points(draws)
        self.points, timeline = points[:: -(-len(points) // most)], definition.timeline
        self.entry, self.exit = timeline.cuts[timeline.first // 2], timeline.cuts[(timeline.stop + 1) // 2]

    @property
    def draws(self) -> int:
        return len(self.points)

    def _risks(self, point: np.ndarray) -> Risks:
        kappa, coefficients = self.definition.split(point)
        return Risks.of(self.definition.x @ coefficients, kappa)

    def _paths(self) -> Iterator[tuple[Path, Risks]]:
        """The same each time. Subjects are in the timeline's order."""
        paths = repeatable_paths(self.definition, self.points, (self.seed, 2**41))
        return zip(paths, map(self._risks, self.points), strict=True)

    def _by_row(self, values: np.ndarray) -> np.ndarray:
        """In the study's order, with 0 for the rows that have no time at risk."""
        spread = np.zeros(len(self.roster))
        spread[self.definition.timeline.source] = values
        return spread

    @cached_property
    def _assignment(self) -> Assignment:
        definition = self.definition
        return Assignment.of(definition, Resolution.around(definition, self.points).chosen(definition))

    def blocks(self, subjects: np.ndarray) -> Iterator[Block]:
        timeline = self.definition.timeline
        few = OwnJumps(self.definition, None if self.definition.conjugate else self._assignment)
        tied = np.setdiff1d(np.flatnonzero(timeline.event), few.subjects)
        for some in np.array_split(subjects, -(-len(subjects) * self.draws // HELD_AT_ONCE)):
            held = np.empty((self.draws, len(some)), np.float32)
            for row, (path, risks) in zip(held, self._paths(), strict=True):
                losses, outlived = curves.log_losses(path, risks), path.jumps_by(self.exit) - timeline.event
                each = losses.each(path.jumps_by(self.entry)) - losses.each(outlived)
                each[few.subjects] += few.log_likelihood(risks)
                each[tied] += log_failing(risks, tied, path.v[outlived[tied]])
                row[:] = self._by_row(each)[some]
            for part in np.array_split(np.arange(len(some)), -(-held.size // _PASSED_AT_ONCE)):
                yield Block(some[part], np.ascontiguousarray(held[:, part].T, float))

    def integrated(self, subjects: np.ndarray) -> Iterator[Block]:
        return iter(())

    def deviance(self, likelihood: str) -> Criterion:
        if likelihood != "marginal":
            raise InputError(
                'The beta-process model has only `likelihood="marginal"`, with A integrated out.'
            )
        if self.definition.conjugate:
            raise InputError(
                "With A integrated out and no covariates, DIC has no parameters to count. Use `loo()`."
            )
        marginal = Marginal.of(self.definition, self._assignment)
        *each, at_mean = (
            marginal.log_likelihood(self._risks(point)) - marginal.constant
            for point in [*self.points, self.points.mean(0)]
        )
        return Criterion.of(
            np.mean(each), at_mean, "marginal: cumulative hazard integrated out, given the coefficients"
        )

    def residuals(self, subjects: np.ndarray) -> Residuals:
        total = np.zeros(len(self.exit))
        for path, risks in self._paths():
            sums = curves.hazard_sums(path, risks)
            total += sums.each(path.jumps_by(self.exit)) - sums.each(path.jumps_by(self.entry))
        mean = self._by_row(total / self.draws)[subjects].clip(0)
        return Residuals(mean, mean, mean, np.ones(len(subjects)))

    def hazard_at_risk(
        self, subjects: np.ndarray, groups: np.ndarray, grid: np.ndarray, watched: np.ndarray
    ) -> np.ndarray:
        source, found = self.definition.timeline.source, np.empty((*watched.shape, self.draws))
        groups = np.where(np.isin(source, subjects), groups[source], -1)
        cohorts = [_Cohort(np.flatnonzero(groups == k), self.entry, self.exit) for k in range(len(watched))]
        for draw, (path, risks) in enumerate(self._paths()):
            for group, cohort in enumerate(cohorts):
                losses = -np.log1p(-cohort.chances(path, risks).clip(0, 1 - 1e-12))
                found[group, :, draw] = np.diff(np.r_[0, np.cumsum(losses)][path.jumps_by(grid)])
        return found


class _Cohort:
    """Some of the timeline's subjects."""

    def __init__(self, members: np.ndarray, entry: np.ndarray, exit: np.ndarray) -> None:
        self.members, self.entry, self.exit = members, entry[members], exit[members]
        self._orders = [(np.argsort(-ends), np.sort(-ends)) for ends in (self.exit, self.entry)]

    def chances(self, path: Path, risks: Risks) -> np.ndarray:
        """The mean chance to fail at each jump, among those at risk; 0 if there are none."""
        risk = risks.value[self.members]
        values = np.stack([np.ones(len(risk)), *powers(risk, 1 if risks.thinning else len(_ORDERS))])
        staying, waiting = (
            np.pad(np.cumsum(values[:, order], axis=1), ((0, 0), (1, 0)))[
                :, np.searchsorted(ends, -path.times, "right")
            ]
            for order, ends in self._orders
        )
        count, *sums = staying - waiting
        if risks.thinning:
            total = sums[0] * path.s
        else:
            v = path.v.clip(max=1e6)
            total = -np.sum((-v) ** _ORDERS[:, None] * sums / special.factorial(_ORDERS)[:, None], axis=0)
            for jump in np.flatnonzero(staying[-1] * v ** _ORDERS[-1] > _SMALL ** _ORDERS[-1]):
                at_risk = (self.entry < path.times[jump]) & (path.times[jump] <= self.exit)
                total[jump] = -np.expm1(-risk[at_risk] * v[jump]).sum()
        return np.where(count > 0, total, 0) / count.clip(1)
