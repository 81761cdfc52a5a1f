"""The dynamic model's side of comparison and checks. All is given the random terms, with Z integrated out."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from jaxsurv.assessment import Block, Criterion, Residuals
from jaxsurv.data.grid import interval_of
from jaxsurv.draws import Draws
from jaxsurv.dynamic import deviance
from jaxsurv.dynamic.compensators import expected_events, row_residuals
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.hazards import Coefficients, log_likelihood, subject_hazards
from jaxsurv.dynamic.kept import Kept
from jaxsurv.dynamic.subjects import Subjects
from jaxsurv.errors import check_choice


class DynamicAssessment:
    def __init__(self, definition: Definition, draws: Draws, most: int) -> None:
        self.definition, self.latents, self.seed = definition, draws.latents, draws.sampling.seed
        self.source, self.kept = Subjects(definition, draws), Kept.of(draws).thinned(most)
        self.roster = self.source.roster

    @property
    def draws(self) -> int:
        return len(self.kept)

    @cached_property
    def _and_mean(self) -> tuple[Kept, Coefficients]:
        """The posterior mean goes along as one more draw, so that it needs no compilation of its own."""
        kept, mean = self.kept, self.kept.mean()
        pairs = (kept.parameters, mean.parameters), (kept.latents, mean.latents)
        both = Kept(
            *(
                {name: np.concatenate([a, last[name]], dtype=a.dtype) for name, a in d.items()}
                for d, last in pairs
            )
        )
        return both, self.source.coefficients(both)

    def blocks(self, subjects: np.ndarray) -> Iterator[Block]:
        for places, rows in self.source.blocks(subjects, self.draws):
            values = log_likelihood(subject_hazards(self._and_mean[1], rows))[: len(places)]
            yield Block(subjects[places], values[:, :-1], values[:, -1])

    def integrated(self, subjects: np.ndarray) -> Iterator[Block]:
        if len(subjects) and self.latents:
            from jaxsurv.dynamic.own_values import integrate_own_values

            size = self.source.block_size(self.draws)
            for some, values in integrate_own_values(
                self.source, self.latents, *self._and_mean, subjects, size
            ):
                yield Block(some, values[:, :-1])

    def deviance(self, likelihood: str) -> Criterion:
        check_choice("likelihood", likelihood, list(deviance.LIKELIHOODS))
        if likelihood == "conditional" and self.source.integrates:
            totals = deviance.conditional(self.source, self.kept, np.random.default_rng([self.seed, 2]))
        else:
            totals = deviance.marginal(self.blocks(np.arange(len(self.roster))), self.roster.weight)
        return Criterion.of(*totals, f"{likelihood}: {deviance.LIKELIHOODS[likelihood]}")

    def residuals(self, subjects: np.ndarray) -> Residuals:
        coefficients, found = self.source.coefficients(self.kept), np.empty((4, len(self.roster.subject)))
        for places, rows in self.source.blocks(subjects, self.draws):
            own = self.roster.rows_of(subjects[places])[0]
            found[:, own] = row_residuals(coefficients, rows)[:, : len(own)]
        return Residuals(*found[:, self.roster.rows_of(subjects)[0]])

    def hazard_at_risk(
        self, subjects: np.ndarray, groups: np.ndarray, grid: np.ndarray, watched: np.ndarray
    ) -> np.ndarray:
        coefficients, random = self.source.coefficients(self.kept), np.random.default_rng([self.seed, 3])
        intervals, totals = interval_of(grid[1:], self.definition.cuts), np.zeros(())
        for places, rows in self.source.blocks(subjects, self.draws):
            own, members = self.roster.rows_of(subjects[places])[0], np.zeros((len(rows.time), len(watched)))
            members[np.arange(len(own)), groups[own]] = self.roster.weight[self.roster.subject[own]]
            chances = (
                None if self.definition.study.left is None else random.random((self.draws, len(members)))
            )
            totals = totals + expected_events(coefficients, rows, grid, intervals, members, chances)
        events, exposure = totals.transpose(0, 3, 1, 2)
        return watched[..., None] * events / exposure.clip(1e-300)
