"""One fit from start to end, for any model family: set-up, checkpoints, the run and its record."""

import secrets
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from jaxsurv.draws import Described, Draws, LatentDraws, Sampling, flat_names, unflatten
from jaxsurv.files import fingerprint
from jaxsurv.inference.checkpoint import Checkpoint
from jaxsurv.inference.device import Plan, agreed
from jaxsurv.inference.hmc import HMC
from jaxsurv.inference.kernel import Kernel
from jaxsurv.inference.runner import Runner, Sampler
from jaxsurv.progress import Stages
from jaxsurv.spec.options import FitOptions


class Prepared(NamedTuple):
    """What set-up hands to a sampler: arrays on the host, records of them, and JSON."""

    target: Any
    start: Any  # for HMC, a frame or a pilot run's progress
    watched: list[str]  # names for the report's WATCHED values
    places: dict[str, np.ndarray]  # of each latent vector in the report
    methods: dict[str, dict[str, Any]]  # likewise; each has a "description"
    notes: dict[str, Any]  # the family's own
    problems: tuple[str, ...] = ()  # approximations that set-up could not make good enough


def start_hmc(prepared: Prepared, plan: Plan, seed: int) -> Sampler:
    return HMC(Kernel(prepared.target, plan), prepared.start, seed)


class Session:
    """Float64 must be enabled throughout."""

    def __init__(self, definition: Described, options: FitOptions, plan: Plan, stages: Stages) -> None:
        self.shapes, self.options, self.plan, self.stages = definition.shapes, options, plan, stages
        self.seed = agreed(secrets.randbelow(2**31)) if options.seed is None else options.seed
        self.checkpoint = None
        if options.checkpoint:
            settings = [options.model_dump(exclude={"checkpoint"}), plan.chains, plan.shards]
            identity = fingerprint([definition.to_dict(), settings], definition.study.frame)
            self.checkpoint = Checkpoint(options.checkpoint.expanduser(), identity)

    def prepare(self, set_up: Callable[[], Prepared], resume: bool = True) -> Prepared:
        """The checkpoint's set-up if it has one, and otherwise a new one."""
        if resume and self.checkpoint and (saved := self.checkpoint.read("start")):
            self.seed, prepared = saved
            return prepared
        self.stages.enter("set-up")
        prepared = set_up()
        if self.checkpoint:
            self.stages.enter("writing")
            self.checkpoint.write("start", (self.seed, prepared))
        return prepared

    def run(self, prepared: Prepared, start: Callable[[Prepared, Plan, int], Sampler] = start_hmc) -> Draws:
        self.stages.enter("warm-up")
        sampler, names, options = start(prepared, self.plan, self.seed), flat_names(self.shapes), self.options
        run = Runner(sampler, names + prepared.watched, options.ess, options.draws, self.stages).run(
            self.checkpoint
        )
        self.stages.enter("diagnostics")
        sampling = Sampling(
            sampler=options.sampler,
            seed=self.seed,
            target_ess=options.ess,
            problems=(*prepared.problems, *run.problems),
            superchains=sampler.superchains,
            adaptations=run.adaptations,
            device=self.plan.description,
            seconds=dict(self.stages.seconds),
            versions={name: version(name) for name in ("jaxsurv", "jax", "blackjax", "numpy")},
        )
        trace = run.trace
        latents = {
            name: LatentDraws(trace.latents[name], trace.stride, places, prepared.methods[name])
            for name, places in prepared.places.items()
        }
        diagnostics = np.array(run.diagnostics)[:, : len(names)]
        return Draws(unflatten(trace.values, self.shapes), diagnostics, latents, trace.statistics, sampling)
