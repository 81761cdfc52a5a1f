"""Chooses how finely the field is represented, by refining it until the posterior no longer moves."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from jaxsurv.draws import flat_names
from jaxsurv.dynamic.cohort import Cohort
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.factors import SparseFactor
from jaxsurv.dynamic.fields import HYPERS, Representation
from jaxsurv.dynamic.needs import MOST_WITHOUT_KNOTS, needs
from jaxsurv.dynamic.ranges import first_span, span_round
from jaxsurv.dynamic.setup import Estimate, Mode, Setup
from jaxsurv.inference.device import Plan
from jaxsurv.inference.diagnostics import diagnose
from jaxsurv.inference.hmc import HMC, Progress
from jaxsurv.inference.kernel import Kernel
from jaxsurv.inference.trace import PARAMETERS
from jaxsurv.numerics.span import Span
from jaxsurv.progress import Stages

FIRST_KNOTS = 700
REFINEMENT = 3
# The error falls at least as fast as the knots grow, so what remains is under half of the last move.
SETTLED = 0.3  # posterior sds, beyond two Monte Carlo errors, which together make about 0.5
RANGE_BIAS = 0.15  # posterior sds, from too few neighbours in a sparse factor
SMALLEST_BIAS = 0.005  # about what can be measured
MOST_LEFTOVER = 0.3  # of the field's variance
NEGLIGIBLE_VARIANCE = 0.005
_PILOT_DRAWS = 200  # in all chains together, in each round
_PILOT_ROUNDS = 8
_PILOT_ESS = 120


@dataclass(frozen=True, eq=False)
class Resolved:
    mode: Mode
    field: Representation | None = None
    pilot: Progress | None = None  # a warmed-up sampler on this posterior
    moves: tuple[tuple[int, float], ...] = ()  # each number of knots after the first, and how far it moved
    problems: tuple[str, ...] = ()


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
        if not isinstance(field.factor, SparseFactor):
            return Resolved(mode, field)
        place = list(definition.priors.hypers).index("gp.range")
        scores = (mode.estimate.scores + side * mode.score_sds for side in (-1, 0, 1))
        low, middle, high = (setup.scores.log_values(score)[place] for score in scores)
        # Laplace's sd can be far too small. No data fix a range better than the region's patches allow.
        patches = (sites.width / np.exp(middle)) ** 2 / (2 * np.pi)
        tolerance = max(RANGE_BIAS * max((high - low) / 2, np.sqrt(2 / patches)), SMALLEST_BIAS)
        if field.factor.refine(np.exp(middle), tolerance):
            mode = setup.find_mode(mode.estimate, stages)
        biased = (
            f"the sparse factor's correlations are off by {field.factor.bias:.1%} with all its neighbours"
        )
        return Resolved(mode, field, problems=(biased,) if field.factor.bias > 3 * tolerance else ())

    if knots is not None or len(sites) <= MOST_WITHOUT_KNOTS:
        return at(knots if knots and knots < len(sites) else None, widest, None)

    names = flat_names(definition.shapes)
    hypers = [names.index(name) for name in HYPERS]
    count, (resolved, draws) = FIRST_KNOTS, _pilot(at(FIRST_KNOTS, widest, None), plan, stages)
    while True:
        ranges, typical = draws[..., hypers[1]], np.median(draws[..., hypers], axis=(0, 1))
        more = count * REFINEMENT ** (1 if _resolves_range(resolved, typical) else 2)
        every_site = 2 * more >= len(sites)
        if not plan.holds(needs(definition, len(sites) if every_site else more)):
            unsettled = f"the field needs more than {count:,} knots, and there is no memory for them"
            return replace(resolved, problems=(*resolved.problems, unsettled))
        count, at_range = more, float(typical[1])
        finer = at(None if every_site else count, span or span_round(ranges, widest), resolved)
        if every_site:
            return replace(finer, moves=resolved.moves)
        finer, finer_draws = _pilot(finer, plan, stages)
        moved = np.abs(finer_draws.mean((0, 1)) - draws.mean((0, 1))) / finer_draws.std((0, 1))
        noise = np.sqrt(1 / diagnose(draws).ess_bulk + 1 / diagnose(finer_draws).ess_bulk)
        stages.note(
            f"{count:,} knots moved the posterior by {moved.max():.2f} sd, in {names[moved.argmax()]}"
        )
        resolved, draws = replace(finer, moves=(*resolved.moves, (count, float(moved.max())))), finer_draws
        settled = np.all(moved < SETTLED + 2 * noise.clip(max=np.sqrt(2 / _PILOT_ESS)))
        if settled and _resolves_range(resolved, np.median(draws[..., hypers], axis=(0, 1))):
            return resolved


def _resolves_range(resolved: Resolved, hypers: np.ndarray) -> bool:
    """Two sets of knots that are both far too coarse for the range can agree with each other."""
    assert resolved.field is not None
    leftover = resolved.field.terms[0].leftover(np.log(hypers))
    return leftover < max(MOST_LEFTOVER * hypers[0] ** 2, NEGLIGIBLE_VARIANCE)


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
    draws: list[np.ndarray] = []
    for _ in range(_PILOT_ROUNDS):
        draws += plan.fetch(
            [sampler.draw()[0][PARAMETERS] for _ in range(max(_PILOT_DRAWS // plan.chains, 25))]
        )
        if diagnose(np.stack(draws, axis=1)).ess_bulk.min() >= _PILOT_ESS:
            break
    stages.enter("set-up")
    return replace(resolved, pilot=sampler.snapshot()), np.stack(draws, axis=1)
