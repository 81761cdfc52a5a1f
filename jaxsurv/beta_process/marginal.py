"""The likelihood of the risks with the cumulative hazard integrated out: l = -rho + sum_k log K_k.

With G_U(s) = -log P(all of U survive a jump s), and nu the prior's intensity of jumps,
rho = int (1 - exp(-G_R)) d nu, and K_k = int P(all of D_k fail | s) exp(-G_Vk) d nu / dA0(t_k).
"""

from typing import Any, NamedTuple

import numpy as np

from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.grid import Grid, Lattice
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.resolution import Resolution
from jaxsurv.beta_process.series import Expansion, Series


class Assignment(NamedTuple):
    """The rows that each method takes."""

    grid_rows: np.ndarray
    grid_events: np.ndarray  # in order of ties
    large_rows: np.ndarray
    expanded_events: np.ndarray
    series_events: np.ndarray
    terms: int
    lattice: Lattice

    @classmethod
    def of(cls, definition: BetaDefinition, resolution: Resolution) -> "Assignment":
        timeline = definition.timeline
        occupied, events = timeline.sizes[::2] > 0, timeline.event_rows
        on_grid = events[~(resolution.expanded | resolution.series)]
        ties = int(timeline.deaths[on_grid].max(initial=1))
        c = definition.stretches.last
        extremes = np.array([c.min(), (c + definition.stretches.drop).max()])
        return cls(
            np.flatnonzero(occupied & ~resolution.large),
            on_grid[np.argsort(timeline.deaths[on_grid], kind="stable")],
            np.flatnonzero(occupied & resolution.large),
            events[resolution.expanded],
            events[resolution.series],
            int(resolution.terms.max(where=resolution.series, initial=0)),
            Lattice.spanning(resolution.total_risk, extremes, ties, definition.thinning),
        )


class Marginal(NamedTuple):
    event: Any  # (subject,) 1 or 0
    constant: Any
    grid: Grid | None
    expansion: Expansion | None
    series: Series | None

    @classmethod
    def of(cls, definition: BetaDefinition, rows: Assignment, finer: int = 1) -> "Marginal":
        timeline, stretches, thinning = definition.timeline, definition.stretches, definition.thinning
        grid = expansion = series = None
        if len(rows.grid_rows) or len(rows.grid_events):
            grid = Grid.of(timeline, stretches, rows.grid_rows, rows.grid_events, rows.lattice, finer)
        if len(rows.large_rows) or len(rows.expanded_events):
            expansion = Expansion.of(timeline, stretches, rows.large_rows, rows.expanded_events, thinning)
        if len(rows.series_events):
            series = Series.of(timeline, stretches, rows.series_events, rows.terms, thinning)
        constant = np.log(stretches.last[timeline.event_rows]).sum()
        return cls(timeline.event.astype(float), constant, grid, expansion, series)

    def log_likelihood(self, risks: Risks) -> Any:
        parts = (part.log_likelihood(risks) for part in (self.grid, self.expansion, self.series) if part)
        return self.constant + self.event @ risks.log + sum(parts)
