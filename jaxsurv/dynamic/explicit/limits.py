"""The sizes that the explicit model can take. Checking them needs no JAX."""

from jaxsurv.dynamic.definition import Definition
from jaxsurv.errors import InputError

MOST_SITES = 3000
MOST_REGIONS = 5000
MOST_EXPOSURES = 10_000_000


def check_size(definition: Definition, user: str) -> None:
    """`user` names what needs the explicit model."""
    remedy = 'Fit with the default `sampler="hmc"`, which has no such limit, or take a sample of the rows.'
    study = definition.study
    # Each subject that a row stands for has its own Z.
    rows = (
        int(study.weight.sum())
        if definition.formula.frailty and study.weight is not None
        else len(study.time)
    )
    if rows * definition.intervals > MOST_EXPOSURES:
        raise InputError(
            f"{user} holds every subject's exposure in every interval, and {rows:,} "
            f"{'subjects' if study.subject is None else 'rows'} in {definition.intervals} intervals exceed "
            f"its limit of {MOST_EXPOSURES:,} values. {remedy}"
        )
    if study.graph and len(study.graph.labels) > MOST_REGIONS:
        raise InputError(
            f"{user} holds all the eigenvectors of `graph`, and {len(study.graph.labels):,} regions exceed "
            f'its limit of {MOST_REGIONS:,}. Fit with the default `sampler="hmc"`.'
        )
    if definition.formula.field and len(definition.sites) > MOST_SITES:
        raise InputError(
            f"{user} factorises the field's whole covariance at every step, and {len(definition.sites):,} "
            f"sites exceed its limit of {MOST_SITES:,}. {remedy}"
        )
