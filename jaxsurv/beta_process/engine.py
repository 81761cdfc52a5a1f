"""From a definition to draws."""

from functools import partial

import jax
import numpy as np

from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.gibbs import Gibbs
from jaxsurv.beta_process.host import Conjugate
from jaxsurv.beta_process.marginal import Assignment, Marginal
from jaxsurv.beta_process.pilot import Guess, first_guess, kappa_of
from jaxsurv.beta_process.resolution import Resolution
from jaxsurv.beta_process.target import Posterior
from jaxsurv.draws import Draws, flat_names
from jaxsurv.inference.device import Plan
from jaxsurv.inference.frame import Frame
from jaxsurv.inference.kernel import Kernel
from jaxsurv.inference.memory import Needs
from jaxsurv.inference.mode import Surface
from jaxsurv.inference.session import Prepared, Session
from jaxsurv.progress import INTERRUPTED, Stages
from jaxsurv.spec.options import FitOptions

_MARGIN = 8  # posterior sds, beyond the typical distance, within which a resolution must hold
_SLACK = 0.2  # for the partial likelihood's bias under ties


def sample(definition: BetaDefinition, options: FitOptions, stages: Stages) -> Draws:
    """Everything is in float64: the density is a sum over rows whose differences must keep their digits."""
    stages.enter("set-up")
    with jax.enable_x64(True):
        if not definition.conjugate and options.sampler == "hmc":
            return _sample_marginal(definition, options, stages)
        options = options.model_copy(update={"sampler": "exact"}) if definition.conjugate else options
        session = Session(
            definition, options, Plan.choose(needs(definition), options.chains or 4, options.draws), stages
        )
        start = None if definition.conjugate else first_guess(definition)
        prepared = session.prepare(lambda: Prepared(None, start, [], {}, {}, {}))
        return session.run(prepared, partial(Conjugate if definition.conjugate else Gibbs, definition))


def needs(definition: BetaDefinition, marginal: Marginal | None = None) -> Needs:
    """Risk sets tie the rows together, so every device holds them all, and only chains are spread."""
    subjects, parameters = len(definition.timeline), len(flat_names(definition.shapes))
    data = definition.x.nbytes + sum(np.size(leaf) * 8 for leaf in jax.tree.leaves(marginal))
    cells = subjects * (6 + parameters * definition.priors.jeffreys)
    if marginal and (grid := marginal.grid):
        each = grid.sets.cells if definition.thinning else len(grid.failing[0]) + len(grid.weights)
        cells += each * len(grid.nodes.s) + sum(group.base.size for group in grid.groups)
    if marginal and (series := marginal.series):
        cells += series.sets.cells * len(series.orders) // 2
    return Needs(subjects, 0, 1, data, 50 * parameters, 48 * cells, 8 * parameters)


def _sample_marginal(definition: BetaDefinition, options: FitOptions, stages: Stages) -> Draws:
    guess = first_guess(definition)
    setup = _Setup(definition, guess)
    setup.resolve(_surroundings(definition, guess), _SLACK)
    plan = Plan.choose(needs(definition, setup.target.marginal), options.chains, options.draws)
    session = Session(definition, options, plan, stages)
    prepared = session.prepare(partial(setup.prepare, plan, stages))
    while True:
        draws = session.run(prepared)
        points = np.column_stack([draws.pooled(name) for name in definition.shapes])
        stages.enter("checking")
        if prepared.notes["resolution"].suffices(Resolution.around(definition, points)):
            return draws
        if INTERRUPTED in draws.sampling.problems:
            raise KeyboardInterrupt  # these draws are not the posterior's
        stages.note("the draws left the region that the quadrature was chosen for; sampling again")
        setup.resolve(2 * points - points.mean(0))
        prepared = session.prepare(partial(setup.prepare, plan, stages), resume=False)


def _surroundings(definition: BetaDefinition, guess: Guess, margin: float = _MARGIN) -> np.ndarray:
    """Reported parameters at the ends of an ellipsoid's axes."""
    axes = (np.sqrt(len(guess.mean)) + margin) * guess.root.T
    points = guess.mean + np.r_[axes, -axes]
    if definition.priors.kappa:
        points[:, 0] = kappa_of(definition, points[:, 0])
    return points


class _Setup:
    """The posterior at a resolution that only ever gets finer."""

    def __init__(self, definition: BetaDefinition, guess: Guess) -> None:
        self.definition, self.guess = definition, guess
        self.valid: Resolution | None = None

    def resolve(self, points: np.ndarray, slack: float = 0.0) -> None:
        definition = self.definition
        valid = Resolution.around(definition, points, slack)
        self.valid = valid & self.valid if self.valid else valid
        self.resolution = self.valid.chosen(definition)
        marginal = Marginal.of(definition, Assignment.of(definition, self.resolution))
        self.target = Posterior.of(definition, marginal, self.guess)

    def prepare(self, plan: Plan, stages: Stages) -> Prepared:
        while True:
            frame = self._find_mode(plan, stages)
            target, hypers = self.target, frame.hypers
            mean = np.r_[frame.shift[:hypers], target.origin + target.root @ frame.shift[hypers:]]
            root = np.r_[frame.root[:hypers], target.root @ frame.root[hypers:]]
            found = Guess(mean, root @ np.linalg.qr(root.T)[0])
            if self.resolution.suffices(
                Resolution.around(self.definition, _surroundings(self.definition, found, _MARGIN - 3))
            ):
                return Prepared(target, frame, [], {}, {}, {"resolution": self.resolution})
            self.guess = found
            self.resolve(_surroundings(self.definition, found), _SLACK)

    def _find_mode(self, plan: Plan, stages: Stages) -> Frame:
        size, hypers = len(self.guess.mean), int(bool(self.definition.priors.kappa))
        every = np.arange(size)
        surface = Surface(Kernel(self.target, plan), Frame.identity(size, every, hypers))
        stages.enter("compilation")
        plan.side_by_side(surface.compilations()[:2])
        stages.enter("set-up")
        point = np.r_[self.guess.mean[:hypers], np.zeros(size - hypers)]
        widths = 0.1 * np.abs(self.guess.root[:hypers, 0])
        for _ in range(6):
            frame = surface.frame_at(point, every, widths)
            slope = frame.slopes(surface(point[None])[1])[0]
            if slope @ slope < 0.25:  # warm-up does the rest
                return frame._replace(shift=point + frame.root @ slope)
            point = surface.climb(frame)[0]
        return surface.frame_at(point, every, widths)
