"""Chooses how finely the fields are represented, by refining them until the posterior no longer moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from jaxsurv.draws import flat_names
from jaxsurv.dynamic.cohort import Cohort
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.factors import SparseFactor
from jaxsurv.dynamic.fields import Representation
from jaxsurv.dynamic.groups import Grouping, group_terms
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
    fields: tuple[Representation, ...] = ()
    groups: tuple[Grouping, ...] = ()
    pilot: Progress | None = None  # a warmed-up sampler on this posterior
    moves: tuple[tuple[int, float], ...] = ()  # each number of knots after the first, and how far it moved
    problems: tuple[str, ...] = ()


class _Problem:
    """A model whose fields can have any resolution. They share their sites, and so their knots."""

    def __init__(self, definition: Definition, plan: Plan, stages: Stages, dtype: Any) -> None:
        self.definition, self.plan, self.stages, self.dtype = definition, plan, stages, dtype
        self.cohort = Cohort.of(definition, not definition.formula.frailty, dtype)
        self.groups = tuple(group_terms(definition, self.cohort.source, dtype))

    def at(
        self,
        knots: int | None,
        spans: Sequence[Span],
        ranges: Sequence[float],
        coarser: Resolved | None = None,
    ) -> Resolved:
        """Each field has a table over its span, and kriging weights that are exact at its range."""
        definition, source = self.definition, self.cohort.source
        fields = tuple(
            Representation(term, definition, source, knots, span, at_range, self.plan, self.dtype)
            for term, span, at_range in zip(definition.formula.fields, spans, ranges, strict=True)
        )
        setup = Setup(
            definition, self.cohort, [*(t for f in fields for t in f.terms), *self.groups], self.plan
        )
        mode = setup.find_mode(_carried_over(coarser, fields) if coarser else None, self.stages)
        changed, problems = False, []
        for field in fields:
            if isinstance(factor := field.factor, SparseFactor):
                at_range, tolerance = _bias_tolerance(field, setup, mode)
                changed |= factor.refine(at_range, tolerance)
                if factor.bias > 3 * tolerance:
                    problems.append(
                        f"the sparse factor's correlations for {field.name} are off by {factor.bias:.1%} "
                        "with all its neighbours"
                    )
        mode = setup.find_mode(mode.estimate, self.stages) if changed else mode
        return Resolved(mode, fields, self.groups, problems=tuple(problems))


def resolve(
    definition: Definition,
    plan: Plan,
    stages: Stages,
    dtype: Any = np.float32,
    knots: int | None = None,
    spans: Mapping[str, Span] | None = None,
) -> Resolved:
    """`knots` fixes the resolution, and `spans` the ranges that the tables of the fields it names cover."""
    problem, fields, spans = _Problem(definition, plan, stages, dtype), definition.formula.fields, spans or {}
    widest = [spans.get(field.name) or first_span(definition, field) for field in fields]
    ranges, sites = [float(span.range_at(0.0)) for span in widest], len(definition.sites) if fields else 0
    if knots is not None or sites <= MOST_WITHOUT_KNOTS:
        return problem.at(knots if knots and knots < sites else None, widest, ranges)
    return _refined(problem, problem.at(FIRST_KNOTS, widest, ranges), spans)


def _refined(problem: _Problem, coarsest: Resolved, fixed: Mapping[str, Span]) -> Resolved:
    """Add knots until the posterior stops moving."""
    definition, plan, stages = problem.definition, problem.plan, problem.stages
    names, sites = flat_names(definition.shapes), len(definition.sites)
    hypers = np.array([[names.index(name) for name in field.hypers] for field in coarsest.fields])
    count, (resolved, draws) = FIRST_KNOTS, _pilot(coarsest, plan, stages)
    while True:
        typical = np.median(draws[..., hypers], axis=(0, 1))
        more = count * REFINEMENT ** (1 if _resolves_ranges(resolved, typical) else 2)
        every_site = 2 * more >= sites
        if not plan.holds(needs(definition, sites if every_site else more)):
            unsettled = f"the field needs more than {count:,} knots, and there is no memory for them"
            return replace(resolved, problems=(*resolved.problems, unsettled))
        spans = [
            fixed.get(field.name) or span_round(draws[..., place], field.span)
            for field, place in zip(coarsest.fields, hypers[:, 1], strict=True)
        ]
        count, finer = more, problem.at(None if every_site else more, spans, typical[:, 1].tolist(), resolved)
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
        if settled and _resolves_ranges(resolved, np.median(draws[..., hypers], axis=(0, 1))):
            return resolved


def _bias_tolerance(field: Representation, setup: Setup, mode: Mode) -> tuple[float, float]:
    """A field's range at the mode, and the bias that a sparse factor may have there."""
    place = setup.hypers.index(field.hypers[1])
    scores = ((mode.estimate.scores + side * mode.score_sds)[: len(setup.hypers)] for side in (-1, 0, 1))
    low, middle, high = (setup.scores.log_values(score)[place] for score in scores)
    # Laplace's sd can be far too small. No data fix a range better than the region's patches allow.
    patches = (field.sites.width / np.exp(middle)) ** 2 / (2 * np.pi)
    return np.exp(middle), max(RANGE_BIAS * max((high - low) / 2, np.sqrt(2 / patches)), SMALLEST_BIAS)


def _resolves_ranges(resolved: Resolved, hypers: np.ndarray) -> bool:
    """Two sets of knots that are both far too coarse for a range can agree with each other."""
    return all(
        field.terms[0].leftover(np.log(own))
        < max(MOST_LEFTOVER * (field.unit * own[0]) ** 2, NEGLIGIBLE_VARIANCE)
        for field, own in zip(resolved.fields, hypers, strict=True)
    )


def _carried_over(coarser: Resolved, fields: Sequence[Representation]) -> Estimate:
    estimate, random = coarser.mode.estimate, []
    before = dict(
        zip((term.name for term in coarser.mode.posterior.coordinates.terms), estimate.random, strict=True)
    )
    for old, new in zip(coarser.fields, fields, strict=True):
        nearest = KDTree(old.places[0]).query(new.places[0], 3)[1]
        random += [before[old.name][nearest].mean(1), *(np.zeros(len(places)) for places in new.places[1:])]
    return estimate._replace(random=(*random, *(before[group.name] for group in coarser.groups)))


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
