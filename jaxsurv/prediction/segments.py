"""Follow-up as the device sees it: the stretches of constant hazard that a request spans."""

import numpy as np

from jaxsurv.data.grid import interval_of
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.effects import cuts_until, path_draws
from jaxsurv.dynamic.kept import Kept
from jaxsurv.errors import InputError
from jaxsurv.prediction.curves import Segments
from jaxsurv.prediction.request import Request

MOST_TIMES = 5000
MOST_PATH_VALUES = 1 << 28


def first_entry(definition: Definition) -> float:
    """No one was at risk before it, so curves are for those alive then."""
    start = definition.study.start
    return 0.0 if start is None else float(start.min())


def segments_of(definition: Definition, kept: Kept, seed: int, request: Request, entry: float) -> Segments:
    """Times are in units of the last cut, and effects are those of standardised columns."""
    if len(request.at) > MOST_TIMES:
        raise InputError(f"{len(request.at):,} times pass the limit of {MOST_TIMES:,} in one call.")
    quantity, given, unit = request.quantity, request.given, definition.cuts[-1]
    cuts = cuts_until(definition, request.horizon)
    first, last = interval_of(np.array([entry, request.horizon]), cuts)
    inner = cuts[first + 1 : last + 1]
    if quantity == "rmst":
        inner = np.unique(np.r_[inner, request.at[(request.at > given) & (request.at < request.horizon)]])
    edges = np.r_[entry, inner, request.horizon].clip(entry, request.horizon)
    if len(edges) * len(kept) * len(definition.path_names) > MOST_PATH_VALUES:
        raise InputError(f"{len(kept):,} `draws` of this model's paths are too many at once. Ask for fewer.")

    opens = edges[:-1].clip(first_entry(definition))

    def spent(start: float, ends: np.ndarray) -> np.ndarray:
        return (np.minimum(ends[:, None], edges[1:]) - np.maximum(start, opens)).clip(0) / unit

    paths = np.stack(
        [path_draws(definition, kept.parameters, seed, name, edges[1:]).T for name in definition.path_names],
        axis=2,
    )
    strata = len(definition.baseline_names)
    if quantity == "hazard":
        asked = interval_of(request.at, cuts) - first
    elif quantity == "rmst":
        asked = (edges[1:] <= request.at[:, None]).astype(np.float32)
    else:
        asked = -np.log1p(-request.at).astype(np.float32) if quantity == "quantile" else None
    return Segments(
        (paths[..., :strata] + np.log(unit)).astype(np.float32),
        (paths[..., strata:] * definition.scaling.sd[definition.varying]).astype(np.float32),
        spent(given, edges[-1:])[0].astype(np.float32),
        spent(entry, np.array([given]))[0].astype(np.float32) if entry < given else None,
        spent(given, edges if quantity in ("rmst", "quantile") else request.at).astype(np.float32),
        asked,
    )
