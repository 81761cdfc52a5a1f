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
from jaxsurv.dynamic.explicit.unconstrained import Noise, Unconstrained
from jaxsurv.dynamic.priors import CORRELATION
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
        target = Unconstrained.of(Joint.of(definition))
        plan = Plan.choose(_needs(definition, target), options.chains, options.draws)
        if plan.on_cpu and Noise.sizes(target.joint).field > _MOST_BATCHED_SITES:
            plan = replace(plan, chains_at_once=1)
        session = Session(definition, options, plan, stages)
        prepared = session.prepare(lambda: _labels(definition, target.joint))
        start = partial(_start_gibbs, definition) if options.sampler == "gibbs" else _start_nuts
        return definition, session.run(prepared, partial(start, target))


def _needs(definition: Definition, target: Unconstrained) -> Needs:
    joint = target.joint
    table, covariance = 8 * joint.exposure.size, 8 * Noise.sizes(joint).field ** 2
    return Needs(
        rows=len(joint.x),
        row_data=0,  # rows are never dealt out to devices
        row_work=1,
        shared=table + covariance + joint.x.nbytes + joint.x_constant.nbytes,
        chain_state=8 * 40 * sum(target.sizes),
        chain_work=6 * table + 10 * covariance,
        draw=8 * len(flat_names(definition.shapes)),
    )


def _labels(definition: Definition, joint: Joint) -> Prepared:
    """Neither sampler has a set-up worth keeping, so a checkpoint holds only these and the seed."""
    sizes = Noise.sizes(joint)
    units = {"frailty": sizes.frailty, "gp": sizes.field}
    watched = [f"{name}[{unit}]" for name, count in units.items() for unit in watched_units(count)]
    if not joint.kernel:
        return Prepared(None, None, watched, {}, {}, {})
    method = {"description": f"exact at {sizes.field:,} sites"}
    return Prepared(None, None, watched, {"gp": definition.sites.coordinates}, {"gp": method}, {})


def _start_nuts(target: Unconstrained, _: Prepared, plan: Plan, seed: int) -> Sampler:
    return NUTS(target, target.starts(plan.chains, seed)[0], plan, seed)


def _start_gibbs(
    definition: Definition, target: Unconstrained, _: Prepared, plan: Plan, seed: int
) -> Sampler:
    joint, sweep = target.joint, Sweep(target.joint)
    states = target.starts(plan.chains, seed)[1]
    labels = {
        "paths": definition.path_names,
        "constant": definition.constant_names,
        "walk_variance": [joint.walk_priors[k].name for k in sweep.metropolis_walks],
        "walk_correlation": [CORRELATION],
        "frailty": ["frailty()"],
        "frailty_variance": ["frailty.sd"],
        "field": ["gp()"],
        "field_variance": ["gp.sd"],
        "decay": ["gp.range"],
    }
    statistics = [
        statistic_name(name) for block, count in sweep.counts.items() for name in labels[block][:count]
    ]
    work = 2 * len(statistics) * joint.exposure.size + Noise.sizes(joint).field ** 3 / 20
    return Gibbs(sweep, states, statistics, int(np.clip(_DRAW_WORK / work, 1, MOST_SWEEPS)), plan, seed)
