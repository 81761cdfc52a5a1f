"""From a definition to draws."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxsurv.beta_process.coordinates import Coordinates
from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.gibbs import Gibbs
from jaxsurv.beta_process.host import Conjugate
from jaxsurv.beta_process.marginal import Assignment, Marginal
from jaxsurv.beta_process.pilot import first_guess, misses_mirror
from jaxsurv.beta_process.resolution import Resolution, check_rounding
from jaxsurv.beta_process.table import Table, tabulate
from jaxsurv.beta_process.target import WATCHED_NAMES, Posterior
from jaxsurv.draws import Draws, flat_names
from jaxsurv.inference.device import Plan
from jaxsurv.inference.frame import Frame
from jaxsurv.inference.kernel import Kernel
from jaxsurv.inference.memory import Needs
from jaxsurv.inference.mode import Surface
from jaxsurv.inference.runner import Sampler
from jaxsurv.inference.session import Prepared, Session, start_hmc
from jaxsurv.progress import INTERRUPTED, Stages
from jaxsurv.spec.options import FitOptions

_HOST_CHAINS = 4
_TABLE_CHAINS = 32  # they cost next to nothing, even on a CPU
_MARGIN, _LEAST_MARGIN = 8, 5  # posterior sds beyond a typical draw: chosen for, and required at the mode
_SLACK = 0.2  # for the partial likelihood's bias under ties
_SECOND_MODE = "the chains missed a second mode with the signs reversed; keep kappa further below 2"


def sample(definition: BetaDefinition, options: FitOptions, stages: Stages) -> Draws:
    draws = _sample(definition, options, stages)
    if not definition.conjugate:
        check_rounding(definition, points := definition.points(draws))
        if misses_mirror(definition, points):
            problems = (*draws.sampling.problems, _SECOND_MODE)
            return replace(draws, sampling=replace(draws.sampling, problems=problems))
    return draws


def _sample(definition: BetaDefinition, options: FitOptions, stages: Stages) -> Draws:
    """Everything is in float64: the density is a sum over rows whose differences must keep their digits."""

    def run(target: Table | None, start: Any, sampler: Callable[[Prepared, Plan, int], Sampler]) -> Draws:
        plan = Plan.choose(
            needs(definition), options.chains or (_TABLE_CHAINS if target else _HOST_CHAINS), options.draws
        )
        session = Session(definition, options, plan, stages)
        return session.run(session.prepare(lambda: Prepared(target, start, [], {}, {}, {})), sampler)

    stages.enter("set-up")
    with jax.enable_x64(True):
        if definition.conjugate:
            options = options.model_copy(update={"sampler": "exact"})
            return run(None, None, partial(Conjugate, definition))
        if options.sampler == "gibbs":
            return run(None, first_guess(definition), partial(Gibbs, definition))
        if len(definition.shapes) == 1 and (table := tabulate(definition, first_guess(definition))):
            return run(table, table.frame(), start_hmc)
        return _sample_marginal(definition, options, stages)


def needs(definition: BetaDefinition, marginal: Marginal | None = None) -> Needs:
    """Risk sets tie the rows together, so every device holds them all, and only chains are spread."""
    subjects, parameters = len(definition.timeline), len(flat_names(definition.shapes))
    data = definition.x.nbytes + sum(np.size(leaf) * 8 for leaf in jax.tree.leaves(marginal))
    cells = subjects * (6 + parameters * definition.priors.jeffreys) if marginal else 0
    if marginal and (grid := marginal.grid):
        each = grid.sets.tiles if definition.thinning else len(grid.failing[0]) + len(grid.weights)
        cells += each * len(grid.nodes.s) + sum(group.base.size for group in grid.groups)
    if marginal and (series := marginal.series):
        cells += (series.sets.tiles if definition.thinning else subjects // 2) * len(series.orders)
    return Needs(subjects, 0, 1, data, 50 * parameters, 48 * cells, 8 * parameters)


def _sample_marginal(definition: BetaDefinition, options: FitOptions, stages: Stages) -> Draws:
    setup = _Setup(definition, Coordinates.of(definition))
    plan = Plan.choose(needs(definition, setup.target.marginal), options.chains, options.draws)
    if plan.on_cpu and len(plan.devices) == 1:  # a batch of chains would spill out of the cache
        plan = replace(plan, chains_at_once=1)
    session = Session(definition, options, plan, stages)
    prepared = session.prepare(partial(setup.prepare, plan, stages))
    while True:
        draws = session.run(prepared)
        points = definition.points(draws)
        stages.enter("checking")
        if prepared.notes["resolution"].suffices(Resolution.around(definition, points)):
            return draws
        if INTERRUPTED in draws.sampling.problems:
            raise KeyboardInterrupt  # these draws are not the posterior's
        stages.note("the draws left the region that the quadrature was chosen for; sampling again")
        setup.resolve(2 * points - points.mean(0))
        prepared = session.prepare(partial(setup.prepare, plan, stages), resume=False)


class _Setup:
    """The posterior at a resolution that only ever gets finer."""

    def __init__(self, definition: BetaDefinition, coordinates: Coordinates) -> None:
        self.definition, self.coordinates = definition, coordinates
        self.frame = self._identity = Frame.identity(coordinates.size, np.arange(coordinates.size), hypers=0)
        self.valid: Resolution | None = None
        self.resolve(self.surroundings(_MARGIN), _SLACK)

    def surroundings(self, margin: float) -> np.ndarray:
        """Reported parameters at the ends of the frame's axes."""
        axes = (np.sqrt(self.coordinates.size) + margin) * self.frame.root.T
        return self.coordinates.parameters(self.definition, self.frame.shift + np.r_[axes, -axes])

    def resolve(self, points: np.ndarray, slack: float = 0.0) -> None:
        definition = self.definition
        valid = Resolution.around(definition, points, slack)
        self.valid = valid & self.valid if self.valid else valid
        self.resolution = self.valid.chosen(definition)
        marginal = Marginal.of(definition, Assignment.of(definition, self.resolution))
        self.target = Posterior.of(definition, marginal, self.coordinates)

    def prepare(self, plan: Plan, stages: Stages) -> Prepared:
        while True:
            self.frame = self._find_mode(plan, stages)
            if self.resolution.suffices(Resolution.around(self.definition, self.surroundings(_LEAST_MARGIN))):
                return Prepared(
                    self.target, self.frame, WATCHED_NAMES, {}, {}, {"resolution": self.resolution}
                )
            self.resolve(self.surroundings(_MARGIN), _SLACK)

    def _find_mode(self, plan: Plan, stages: Stages) -> Frame:
        surface = Surface(Kernel(self.target, plan), self._identity)
        stages.enter("compilation")
        plan.side_by_side(surface.compilations()[:2])
        stages.enter("set-up")
        point = self.frame.shift
        for _ in range(6):
            frame = surface.frame_at(point, self._identity.dense, np.zeros(0))
            slope = frame.slopes(surface(point[None])[1])[0]
            if slope @ slope < 0.25:  # warm-up does the rest
                return frame._replace(shift=point + frame.root @ slope)
            point = surface.climb(frame)[0]
        return frame
