"""The sizes that the explicit model can take. Checking them needs no JAX."""

from jaxsurv.dynamic.definition import Definition
from jaxsurv.errors import InputError

MOST_SITES = 3000
MOST_EXPOSURES = 10_000_000


def check_size(definition: Definition, user: str) -> None:
    """`user` names what needs the explicit model."""
    remedy = 'Fit with the default `sampler="hmc"`, which has no such limit, or take a sample of the rows.'
    if (subjects := len(definition.study.time)) * definition.intervals > MOST_EXPOSURES:
        raise InputError(
            f"{user} holds every subject's exposure in every interval, and {subjects:,} subjects in "
            f"{definition.intervals} intervals exceed its limit of {MOST_EXPOSURES:,} values. {remedy}"
        )
    if definition.formula.field and len(definition.sites) > MOST_SITES:
        raise InputError(
            f"{user} factorises the field's whole covariance at every step, and {len(definition.sites):,} "
            f"sites exceed its limit of {MOST_SITES:,}. {remedy}"
        )
