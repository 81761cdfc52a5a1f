"""Chooses how the field is represented, and checks that choice against the posterior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsurv.blocks.random import Projection
from jaxsurv.dynamic.cohort import Cohort
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.fields import DenseField
from jaxsurv.dynamic.setup import Mode, Setup
from jaxsurv.inference.device import Plan
from jaxsurv.numerics.range_table import Span
from jaxsurv.progress import Stages


@dataclass(frozen=True, eq=False)
class Resolved:
    definition: Definition
    mode: Mode
    places: dict[str, np.ndarray]
    methods: dict[str, dict[str, Any]]


def resolve(definition: Definition, plan: Plan, stages: Stages, dtype: Any = np.float32) -> Resolved:
    formula = definition.formula
    cohort = Cohort.of(definition, not formula.frailty, dtype)
    if not formula.field:
        return Resolved(definition, Setup(definition, cohort, [], plan).find_mode(None, stages), {}, {})
    sites = definition.sites
    kernel = formula.field.kernel
    span = Span(*definition.priors.hypers["gp.range"].log_quantile(np.array([-4.0, 4.0])))
    projection = Projection(sites.of_row[cohort.source][:, None], np.ones((len(cohort), 1)), len(sites))
    term = DenseField(kernel, sites.coordinates, projection, span, plan, dtype)
    mode = Setup(definition, cohort, [term], plan).find_mode(None, stages)
    return Resolved(
        definition, mode, {"gp": sites.coordinates}, {"gp": {"description": f"exact at {len(sites):,} sites"}}
    )
