"""Chooses how finely the field is represented, by refining it until the posterior no longer moves."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from jaxsurv.draws import flat_names
from jaxsurv.dynamic.cohort import Cohort
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.fields import Representation, SparseFactor
from jaxsurv.dynamic.ranges import first_span, span_round
from jaxsurv.dynamic.setup import Estimate, Mode, Setup
from jaxsurv.inference.device import Plan
from jaxsurv.inference.diagnostics import diagnose
from jaxsurv.inference.hmc import HMC, Progress
from jaxsurv.inference.kernel import Kernel
from jaxsurv.inference.trace import PARAMETERS
from jaxsurv.numerics.span import Span
from jaxsurv.progress import Stages

MOST_WITHOUT_KNOTS = 20_000  # sites; with fewer, finding a number of knots costs more than it saves
FIRST_KNOTS = 1000
REFINEMENT = 3
# The error falls at least as fast as the knots grow, so what remains is under half of the last move.
SETTLED = 0.2  # posterior sds, beyond two Monte Carlo errors, which together make about 0.4
RANGE_BIAS = 0.15  # posterior sds, from too few neighbours in a sparse factor
_PILOT_DRAWS = 300  # in all chains together


@dataclass(frozen=True, eq=False)
class Resolved:
    mode: Mode
    field: Representation | None = None
    pilot: Progress | None = None  # a warmed-up sampler on this posterior
    moves: tuple[tuple[int, float], ...] = ()  # each number of knots after the first, and how far it moved


def resolve(
    definition: Definition,
    plan: Plan,
    stages: Stages,
    dtype: Any = np.float32,
    knots: int | None = None,
    span: Span | None = None,
) -> Resolved:
    """`knots` fixes the resolution, and `span` the ranges that the field's tables cover."""
    cohort = Cohort.of(definition, not definition.formula.frailty, dtype)
    if (term := definition.formula.field) is None:
        return Resolved(Setup(definition, cohort, [], plan).find_mode(None, stages))
    sites, widest = definition.sites, span or first_span(definition)
    at_range = float(widest.range_at(0.0))

    def at(count: int | None, span: Span, coarser: Resolved | None) -> Resolved:
        field = Representation(
            term.kernel, sites, sites.of_row[cohort.source], count, span, at_range, plan, dtype
        )
        setup = Setup(definition, cohort, field.terms, plan)
        mode = setup.find_mode(_carried_over(coarser, field) if coarser else None, stages)
        if isinstance(field.factor, SparseFactor):
            place = list(definition.priors.hypers).index("gp.range")
            scores = (mode.estimate.scores + side * mode.score_sds for side in (-1, 0, 1))
            low, middle, high = (setup.scores.log_values(score)[place] for score in scores)
            if field.factor.refine(np.exp(middle), RANGE_BIAS * (high - low) / 2):
                mode = setup.find_mode(mode.estimate, stages)
        return Resolved(mode, field)

    if knots is not None or len(sites) <= MOST_WITHOUT_KNOTS:
        return at(knots if knots and knots < len(sites) else None, widest, None)

    names = flat_names(definition.shapes)
    count, (resolved, draws) = FIRST_KNOTS, _pilot(at(FIRST_KNOTS, widest, None), plan, stages)
    while True:
        ranges = draws[..., names.index("gp.range")]
        count, at_range = REFINEMENT * count, float(np.median(ranges))
        finer = at(count if 2 * count < len(sites) else None, span or span_round(ranges, widest), resolved)
        if 2 * count >= len(sites):
            return replace(finer, moves=resolved.moves)
        finer, finer_draws = _pilot(finer, plan, stages)
        spread = finer_draws.std((0, 1))
        moved = np.abs(finer_draws.mean((0, 1)) - draws.mean((0, 1))) / spread
        noise = np.sqrt(1 / diagnose(draws).ess_bulk + 1 / diagnose(finer_draws).ess_bulk).clip(max=0.12)
        stages.note(
            f"{count:,} knots moved the posterior by {moved.max():.2f} sd, in {names[moved.argmax()]}"
        )
        resolved, draws = replace(finer, moves=(*resolved.moves, (count, float(moved.max())))), finer_draws
        if np.all(moved < SETTLED + 2 * noise):
            return resolved


def _carried_over(coarser: Resolved, field: Representation) -> Estimate:
    assert coarser.field is not None
    estimate = coarser.mode.estimate
    nearest = KDTree(coarser.field.places[0]).query(field.places[0], 3)[1]
    return estimate._replace(
        random=(estimate.random[0][nearest].mean(1), *(np.zeros(len(p)) for p in field.places[1:]))
    )


def _pilot(resolved: Resolved, plan: Plan, stages: Stages) -> tuple[Resolved, np.ndarray]:
    """A short run's draws (chain, draw, parameter), and its sampler."""
    stages.enter("resolution")
    sampler = HMC(Kernel(resolved.mode.posterior, plan), resolved.mode.frame, seed=0)
    while sampler.warming:
        sampler.warm_up()
    draws = [plan.fetch(sampler.draw()[0][PARAMETERS]) for _ in range(max(_PILOT_DRAWS // plan.chains, 25))]
    stages.enter("set-up")
    return replace(resolved, pilot=sampler.snapshot()), np.stack(draws, axis=1)
