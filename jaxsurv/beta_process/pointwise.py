"""An event's likelihood given the other subjects' data, with its jump integrated out.

An event that shares its time has the chance K / (K without it), with K as in `marginal`. A lone event has
the density K dA0. Its factor c dA0 is dropped: that is the prior's chance of a jump just then, and says
nothing of who fails. What is left is the event's share of the risk, about r / (c + sum r), as in Breslow's
likelihood. Subjects are in the timeline's order.
"""

import numpy as np

from jaxsurv.beta_process.arrays import log_sum_exp
from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.grid import Grid
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.marginal import Assignment, Marginal

FEW_TIES = 8  # beyond which a drawn jump does as well: its importance ratios have a Pareto k of 1 / ties


def log_failing(risks: Risks, subjects: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The log chance to fail at a jump. `subjects` and `v` broadcast."""
    risk = risks.value[subjects]
    return np.log(-risk * np.expm1(-v) if risks.thinning else -np.expm1(-risk * v))


def _own_events(grid: Grid, terms: list[np.ndarray], risks: Risks) -> np.ndarray:
    """For each of `grid.failing`."""
    (subjects, place), parts = grid.failing, [np.zeros(0)]
    alone = np.bincount(place)[place] == 1
    for first, group, values in zip(np.cumsum([0, *map(len, terms)]), grid.groups, terms, strict=False):
        own = (place >= first) & (place < first + len(values))
        whole = values[place[own] - first]
        without = log_sum_exp(whole - log_failing(risks, subjects[own, None], group.v))
        parts.append(log_sum_exp(whole) + np.where(alone[own], risks.log[subjects[own]], -without))
    return np.concatenate(parts)


class OwnJumps:
    """The events that share their time with few others, with that one jump integrated out."""

    def __init__(self, definition: BetaDefinition, assignment: Assignment | None) -> None:
        """`assignment` is None without covariates, where each jump is a beta variable."""
        timeline, self.marginal = definition.timeline, None
        rows = timeline.event_rows
        if assignment:
            grid, large = (
                a[timeline.deaths[a] <= FEW_TIES]
                for a in (assignment.grid_events, assignment.expanded_events)
            )
            none, rows = grid[:0], np.r_[grid, large]
            self.marginal = Marginal.of(
                definition, Assignment(none, grid, none, large, none, 0, assignment.lattice)
            )
            self.expanded, self.place = timeline.failing(large)
        self.subjects, place = timeline.failing(rows)
        others = definition.stretches.last[rows] + timeline.sizes[2 * rows] - 1
        self.at_equal_risks = np.log((timeline.deaths[rows] - 1).clip(1) / others)[place]

    def log_likelihood(self, risks: Risks) -> np.ndarray:
        """For each of `subjects`."""
        if self.marginal is None:
            return self.at_equal_risks
        grid, expansion, parts = self.marginal.grid, self.marginal.expansion, [np.zeros(0)]
        if grid:
            parts.append(_own_events(grid, grid.event_terms(risks, grid.exponents(risks)), risks))
        if expansion:
            a, others = expansion.sums(risks)[1], expansion.events.deaths - 1
            fewer = expansion._replace(events=expansion.events._replace(deaths=others))
            each = (expansion.event_terms(a) - fewer.event_terms(a) + np.log(others.clip(1)))[self.place]
            if not risks.thinning:  # a_1 holds half the risk of each who fails
                each -= risks.value[self.expanded] / 2 * (others / a[:, 0])[self.place]
            parts.append(each + risks.log[self.expanded])
        return np.concatenate(parts)
