"""From a definition to draws, on the fast engine."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxsurv.draws import Draws
from jaxsurv.dynamic import ranges
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.fields import hyper_names, shared_name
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
    """The draws, and the model that they are of: a default prior on a range may have been widened.

    `knots` fixes the fields' resolution, for checks of the approximation itself.
    """
    with jax.enable_x64(True):
        plan = Plan.choose(needs(definition), options.chains, options.draws)
        session = Session(definition, options, plan, stages)
        prepared = session.prepare(partial(_set_up, definition, {}, plan, stages, knots, {}))
        while True:
            draws, priors = session.run(prepared), prepared.notes["priors"]
            again = INTERRUPTED not in draws.sampling.problems and _revised(definition, priors, draws, stages)
            if not again:
                return ranges.with_priors(definition, priors), _with_whole_fields(definition, draws)
            priors, spans = again
            prepared = session.prepare(
                partial(_set_up, definition, priors, plan, stages, knots, spans), resume=False
            )


def _revised(
    definition: Definition, priors: dict[str, str], draws: Draws, stages: Stages
) -> tuple[dict[str, str], dict[str, Span]] | None:
    """Priors and spans for another run, if any range met the end of its default prior or its table."""
    fitted, lowered, spans, changed = ranges.with_priors(definition, priors), {}, {}, False
    for field in definition.formula.fields:
        sd, name = hyper_names(field.name)
        found, span = draws.pooled(name), Span(*draws.latents[field.name].method["span"])
        is_default = not {name, f"{field.name}.decay"} & definition.explicit_priors.keys()
        if is_default and (shorter := ranges.shorter_prior(fitted, field, draws.pooled(sd), found)):
            stages.note(f"{name} piles up at its lower bound, so its prior becomes {shorter.text(3)}")
            lowered[name] = shorter.text()
        elif wider := ranges.widened(fitted, field, span, found):
            stages.note(f"{name} left the span of the field's table, which is being widened")
            spans[field.name], changed = wider, True
        else:
            spans[field.name] = span
    return (priors | lowered, spans) if changed or lowered else None


def _set_up(
    definition: Definition,
    priors: dict[str, str],
    plan: Plan,
    stages: Stages,
    knots: int | None,
    spans: dict[str, Span],
) -> Prepared:
    resolved = resolve(ranges.with_priors(definition, priors), plan, stages, knots=knots, spans=spans)
    mode, places, methods = resolved.mode, {}, {}
    for field in resolved.fields:
        for term, its_places in zip(field.terms, field.places, strict=True):
            places[term.name] = its_places
            methods[term.name] = field.method | {"moves": list(map(list, resolved.moves))}
    for group in resolved.groups:
        places[group.name] = np.arange(group.projection.units, dtype=float)[:, None]
        methods[group.name] = group.method
    labels = {name: each.levels for name, each in definition.study.groups.items()}
    watched = [
        f"{term.name}[{labels[term.name][unit] if term.name in labels else unit}]"
        for term in mode.posterior.coordinates.terms
        for unit in term.watched
    ]
    start = resolved.pilot or mode.frame
    return Prepared(mode.posterior, start, watched, places, methods, {"priors": priors}, resolved.problems)


def _with_whole_fields(definition: Definition, draws: Draws) -> Draws:
    """A field's leftovers at shared addresses are kept as further units of it, after its knots."""
    latents = dict(draws.latents)
    for field in definition.formula.fields:
        if shared := latents.pop(shared_name(field.name), None):
            knots = latents[field.name]
            values = np.concatenate([knots.values, shared.values], axis=2)
            latents[field.name] = replace(
                knots, values=values, places=np.concatenate([knots.places, shared.places])
            )
    return replace(draws, latents=latents)
