"""From a definition to draws, by the paper's block sampler or by NUTS."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxsurv.draws import Draws, flat_names
from jaxsurv.dynamic.acceptance import statistic_name
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.explicit.joint import Joint
from jaxsurv.dynamic.explicit.moves import Sweep
from jaxsurv.dynamic.explicit.terms import FRAILTY
from jaxsurv.dynamic.explicit.unconstrained import Unconstrained
from jaxsurv.dynamic.random_terms import watched_units
from jaxsurv.inference.device import Plan
from jaxsurv.inference.gibbs import Gibbs
from jaxsurv.inference.memory import Needs
from jaxsurv.inference.nuts import NUTS
from jaxsurv.inference.runner import Sampler
from jaxsurv.inference.session import Prepared, Session
from jaxsurv.progress import Stages
from jaxsurv.spec.options import FitOptions

MOST_SWEEPS = 50  # for each draw at first; a run that is slow to converge raises it
_DRAW_WORK = 2e7  # exponentials, or their like, in a draw that is short enough to interrupt
# On a CPU, vmap of larger factorisations gains nothing, and can hang when the cores are few.
_MOST_BATCHED_SITES = 16


def sample(definition: Definition, options: FitOptions, stages: Stages) -> tuple[Definition, Draws]:
    with jax.enable_x64(True):
        stages.enter("set-up")
        target = Unconstrained.of(definition)
        plan = Plan.choose(_needs(definition, target), options.chains, options.draws)
        if plan.on_cpu and max(_sites(target.joint), default=0) > _MOST_BATCHED_SITES:
            plan = replace(plan, chains_at_once=1)
        session = Session(definition, options, plan, stages)
        prepared = session.prepare(lambda: _labels(definition, target.joint))
        start = partial(_start_gibbs, definition) if options.sampler == "gibbs" else _start_nuts
        return definition, session.run(prepared, partial(start, target))


def _sites(joint: Joint) -> list[int]:
    """For each field."""
    return [term.structure.units for term in joint.terms if term.has_range]


def _needs(definition: Definition, target: Unconstrained) -> Needs:
    joint = target.joint
    table, covariance = 8 * joint.observed.cells, 8 * sum(count**2 for count in _sites(joint))
    return Needs(
        rows=len(joint.observed.x),
        row_data=0,  # rows are never dealt out to devices
        row_work=1,
        shared=sum(leaf.nbytes for leaf in jax.tree.leaves(joint)),
        chain_state=8 * 40 * sum(target.sizes),
        chain_work=6 * table + 10 * covariance,
        draw=8 * len(flat_names(definition.shapes)),
    )


def _labels(definition: Definition, joint: Joint) -> Prepared:
    """Neither sampler has a set-up worth keeping, so a checkpoint holds only these and the seed."""
    watched, places, methods = [], {}, {}
    for term in joint.terms:
        name, units = term.name, term.structure.units
        watched += [f"{name}[{unit}]" for unit in watched_units(units)]
        if name != FRAILTY:
            places[name] = (
                definition.sites.coordinates if term.has_range else np.arange(float(units))[:, None]
            )
            methods[name] = {"description": f"exact at {units:,} {'sites' if term.has_range else 'levels'}"}
    return Prepared(None, None, watched, places, methods, {})


def _start_nuts(target: Unconstrained, _: Prepared, plan: Plan, seed: int) -> Sampler:
    return NUTS(target, target.starts(plan.chains, seed)[0], plan, seed)


def _start_gibbs(
    definition: Definition, target: Unconstrained, _: Prepared, plan: Plan, seed: int
) -> Sampler:
    joint, sweep = target.joint, Sweep(target.joint)
    states = target.starts(plan.chains, seed)[1]
    coefficients = [*definition.path_names, *definition.constant_names]
    steps = [step for _, steps in sweep.moves() for step in steps]
    statistics = [statistic_name(coefficients[step] if isinstance(step, int) else step) for step in steps]
    work = 2 * len(statistics) * joint.observed.cells + sum(count**3 for count in _sites(joint)) / 20
    return Gibbs(sweep, states, statistics, int(np.clip(_DRAW_WORK / work, 1, MOST_SWEEPS)), plan, seed)
