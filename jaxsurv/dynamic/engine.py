"""From a definition to draws."""

import jax

from jaxsurv.draws import Draws, flat_names
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.resolution import resolve
from jaxsurv.inference.device import Plan
from jaxsurv.inference.memory import Needs
from jaxsurv.inference.session import Prepared, Session
from jaxsurv.progress import Stages
from jaxsurv.spec.options import FitOptions


def needs(definition: Definition) -> Needs:
    rows, columns = definition.study.x.shape
    parameters = len(flat_names(definition.shapes))
    return Needs(
        rows,
        4 * (columns + 3),
        4 * (2 * definition.intervals + 12),
        1e6,
        50 * parameters,
        200 * parameters,
        8 * parameters,
    )


def sample(
    definition: Definition, options: FitOptions, stages: Stages, knots: int | None = None
) -> tuple[Definition, Draws]:
    def set_up() -> Prepared:
        resolved = resolve(definition, plan, stages)
        terms = resolved.mode.posterior.coordinates.terms
        watched = [f"{term.name}[{unit}]" for term in terms for unit in term.watched]
        return Prepared(
            resolved.mode.posterior, resolved.mode.frame, watched, resolved.places, resolved.methods, {}
        )

    with jax.enable_x64(True):
        plan = Plan.choose(needs(definition), options.chains, options.draws)
        session = Session(definition, options, plan, stages)
        return definition, session.run(session.prepare(set_up))
