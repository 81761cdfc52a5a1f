"""From a definition to draws, on the fast engine."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxsurv.draws import Draws
from jaxsurv.dynamic import ranges
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.fields import FIELD, SHARED
from jaxsurv.dynamic.needs import needs
from jaxsurv.dynamic.resolution import resolve
from jaxsurv.inference.device import Plan
from jaxsurv.inference.session import Prepared, Session
from jaxsurv.numerics.span import Span
from jaxsurv.progress import INTERRUPTED, Stages
from jaxsurv.spec.options import FitOptions


def sample(
    definition: Definition, options: FitOptions, stages: Stages, knots: int | None = None
) -> tuple[Definition, Draws]:
    """The draws, and the model that they are of: a default prior on the range may have been widened.

    `knots` fixes the field's resolution, for checks of the approximation itself.
    """
    with jax.enable_x64(True):
        plan = Plan.choose(needs(definition), options.chains, options.draws)
        session = Session(definition, options, plan, stages)
        prepared = session.prepare(partial(_set_up, definition, {}, plan, stages, knots, None))
        while True:
            draws, priors = session.run(prepared), prepared.notes["priors"]
            fitted = ranges.with_priors(definition, priors)
            if not definition.formula.field or INTERRUPTED in draws.sampling.problems:
                return fitted, _with_one_field(draws)
            found = draws.pooled("gp.range")
            span = ranges.widened(fitted, Span(*prepared.methods[FIELD]["span"]), found)
            is_default = not {"gp.range", "gp.decay"} & definition.explicit_priors.keys()
            if is_default and (shorter := ranges.shorter_prior(fitted, draws.pooled("gp.sd"), found)):
                stages.note(f"the range piles up at its lower bound, so its prior becomes {shorter.text(3)}")
                priors, span = {"gp.range": shorter.text()}, None
            elif span is None:
                return fitted, _with_one_field(draws)
            else:
                stages.note("the range left the span of the field's table, which is being widened")
            again = partial(_set_up, definition, priors, plan, stages, knots, span)
            prepared = session.prepare(again, resume=False)


def _set_up(
    definition: Definition,
    priors: dict[str, str],
    plan: Plan,
    stages: Stages,
    knots: int | None,
    span: Span | None,
) -> Prepared:
    resolved = resolve(ranges.with_priors(definition, priors), plan, stages, knots=knots, span=span)
    mode, field = resolved.mode, resolved.field
    watched = [f"{term.name}[{unit}]" for term in mode.posterior.coordinates.terms for unit in term.watched]
    places = dict(zip((FIELD, SHARED), field.places, strict=False)) if field else {}
    methods = (
        dict.fromkeys(places, field.method | {"moves": list(map(list, resolved.moves))}) if field else {}
    )
    return Prepared(
        mode.posterior,
        resolved.pilot or mode.frame,
        watched,
        places,
        methods,
        {"priors": priors},
        resolved.problems,
    )


def _with_one_field(draws: Draws) -> Draws:
    """The leftovers at shared addresses are kept as further units of the field, after its knots."""
    if SHARED not in draws.latents:
        return draws
    latents = dict(draws.latents)
    parts = latents[FIELD], latents.pop(SHARED)
    values, places = (
        np.concatenate([p.values for p in parts], axis=2),
        np.concatenate([p.places for p in parts]),
    )
    return replace(draws, latents=latents | {FIELD: replace(parts[0], values=values, places=places)})
