"""The memory that a fit of the dynamic model needs."""

import numpy as np

from jaxsurv.draws import flat_names
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.factors import most_dense
from jaxsurv.dynamic.groups import rotates_regions
from jaxsurv.inference.device import runs_on_cpu
from jaxsurv.inference.memory import Needs
from jaxsurv.inference.trace import FEWEST_LATENT_DRAWS, LATENT_VALUES

MOST_WITHOUT_KNOTS = 20_000  # sites; with fewer, finding a number of knots costs more than it saves
_RUNTIME = 4.5e8  # bytes that Python, JAX and the compiler take for any fit
_PLANNED_PLACES = 100_000  # finer fields are checked when they are reached


def needs(definition: Definition, places: int | None = None) -> Needs:
    """With each field at `places` knots or sites; by default, as many as it is likely to come to."""
    study, formula = definition.study, definition.formula
    (rows, columns), fields, groups = study.x.shape, len(formula.fields), len(formula.groups)
    parameters, levels = len(flat_names(definition.shapes)), len(definition.baseline_names) + columns
    sites = len(definition.sites) if fields else 0
    places = places or min(sites, _PLANNED_PLACES)
    shared_addresses = int(np.sum(~definition.sites.alone)) if sites > MOST_WITHOUT_KNOTS else 0
    sizes = [(len(study.groups[term.name].levels), term) for term in formula.groups]
    grouped = sum(size * (1 + (term.kind == "bym2")) for size, term in sizes)
    regions = sum(size for size, term in sizes if term.areal)
    rotated = sum(size**2 for size, term in sizes if term.areal and rotates_regions(size, rows))
    units = fields * (places + shared_addresses) + grouped
    coordinates, knots = parameters + units, sites > MOST_WITHOUT_KNOTS or places < sites
    most = most_dense(runs_on_cpu(), knots)
    # Knots pass through the dense factor on their way to the sparse one.
    dense = min(places, most) ** 2 if knots or places <= most else 0

    stays = 1 + (study.left is not None)  # the time survived, and any window
    # A field's tile has up to 48 weights a row, a group term's 8, and a table look-up's 8 for each stay.
    row_data = 4 * (columns + 8 + 4 * stays + 54 * fields + 10 * groups)
    row_data += 4 * 8 * stays * (len(definition.path_names) > 1)
    overlaps = 64 * rows * groups * (4 * fields + (groups - 1) / 2)  # between terms that cross each other
    latents = 4 * min(max(LATENT_VALUES, 2 * FEWEST_LATENT_DRAWS * units), 20_000 * units)
    return Needs(
        rows=rows,
        row_data=row_data,
        row_work=4
        * (2 * definition.intervals * stays + 15 + len(definition.baseline_names) + 4 * (fields + groups)),
        shared=2e6
        + fields * max(32 * dense, 2400 * places)  # at Vecchia's most neighbours
        + 8 * coordinates * (len(definition.priors.hypers) + levels + 3)
        + 16 * grouped * levels
        + 1200 * regions
        + 8 * rotated
        + overlaps / 4,
        chain_state=64 * coordinates + 40 * units,
        chain_work=96 * coordinates + 200 * (fields * places + regions) + 32 * grouped * min(levels, 16),
        draw=8 * (parameters + 64 * (2 * fields + groups + 2)),
        host=_RUNTIME
        + rows * (2 * row_data + 24 * columns + 100)
        + overlaps
        + max((88 + 32 * fields) * dense, 12_000 * fields * places)
        + 40 * units * levels
        + 12_000 * regions
        + 80 * rotated
        + 3 * latents,
    )
