"""From a definition to draws."""

from importlib.metadata import version

import jax
import numpy as np

from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.resolution import resolve
from jaxsurv.inference.device import Plan
from jaxsurv.inference.hmc import HMC
from jaxsurv.inference.kernel import Kernel
from jaxsurv.inference.runner import Runner
from jaxsurv.progress import Stages
from jaxsurv.results.record import Draws, LatentDraws, Sampling
from jaxsurv.results.tables import flat_names, unflatten
from jaxsurv.spec.options import FitOptions


def sample(definition: Definition, options: FitOptions, stages: Stages) -> tuple[Definition, Draws]:
    assert options.seed is not None
    with jax.enable_x64(True):
        stages.enter("set-up")
        plan = Plan.choose(len(definition.study.time), options.chains)
        resolved = resolve(definition, plan, stages)
        sampler = HMC(Kernel(resolved.mode.posterior, plan), resolved.mode.frame, options.seed)
        names = flat_names(definition.shapes)
        watched = [
            f"{t.name}[{unit}]" for t in resolved.mode.posterior.coordinates.terms for unit in t.watched
        ]
        run = Runner(sampler, names + watched, options.ess, options.draws, stages).run()
    stages.enter("diagnostics")
    trace = run.trace
    sampling = Sampling(
        sampler=options.sampler,
        seed=options.seed,
        target_ess=options.ess,
        problems=run.problems,
        superchains=sampler.superchains,
        adaptations=run.adaptations,
        device=plan.devices[0].device_kind,
        seconds=dict(stages.seconds),
        versions={name: version(name) for name in ("jaxsurv", "jax", "blackjax", "numpy")},
    )
    latents = {
        name: LatentDraws(trace.latents[name], trace.stride, places, resolved.methods[name])
        for name, places in resolved.places.items()
    }
    diagnostics = np.array(run.diagnostics)[:, : len(names)]
    parameters = unflatten(trace.values, definition.shapes)
    return resolved.definition, Draws(parameters, diagnostics, latents, trace.statistics, sampling)
