"""The memory that a fit of the dynamic model needs."""

from jaxsurv.draws import flat_names
from jaxsurv.dynamic.definition import Definition
from jaxsurv.inference.memory import Needs
from jaxsurv.inference.trace import FEWEST_LATENT_DRAWS, LATENT_VALUES

MOST_WITHOUT_KNOTS = 20_000  # sites; with fewer, finding a number of knots costs more than it saves
_PLANNED_PLACES = 100_000  # finer fields are checked when they are reached
_LARGEST_DENSE = 3000


def needs(definition: Definition, places: int | None = None) -> Needs:
    """With the field at `places` knots or sites; by default, as many as it is likely to come to."""
    rows, columns = definition.study.x.shape
    parameters = len(flat_names(definition.shapes))
    sites = len(definition.sites) if definition.formula.field else 0
    places = places or min(sites, _PLANNED_PLACES)
    shared_addresses = min(rows - sites, sites) if sites > MOST_WITHOUT_KNOTS else 0
    units = places + shared_addresses
    coordinates, dense = parameters + units, min(places, _LARGEST_DENSE) ** 2
    row_data = 4 * (columns + 5 + (54 if sites else 0))  # a tile has up to 48 weights a row
    latents = 4 * min(max(LATENT_VALUES, 2 * FEWEST_LATENT_DRAWS * units), 20_000 * units)
    return Needs(
        rows=rows,
        row_data=row_data,
        row_work=4 * (2 * definition.intervals + 16),
        shared=2e6
        + max(32 * dense, 800 * places)
        + 8 * coordinates * (len(definition.priors.hypers) + columns + 4),
        chain_state=64 * coordinates + 40 * units,
        chain_work=96 * coordinates + 200 * places,
        draw=8 * (parameters + 128),
        host=rows * (2 * row_data + 24 * columns + 100) + 120 * dense + 3 * latents,
    )
