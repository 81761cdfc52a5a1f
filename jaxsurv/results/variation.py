"""How much each time-varying effect changes over follow-up."""

import numpy as np
import pandas as pd

from jaxsurv.draws import Draws
from jaxsurv.dynamic.definition import Definition
from jaxsurv.errors import InputError
from jaxsurv.results import tables


def variation(definition: Definition, draws: Draws, threshold: float) -> pd.DataFrame:
    names = definition.varying_names
    if not names:
        raise InputError("The model has no time-varying effect. Write `tv(x)` in the formula.")
    paths, spread = [draws.pooled(name) for name in names], definition.scaling.spread[definition.varying]
    largest = np.column_stack([np.ptp(path, axis=1) for path in paths])
    change = tables.summarise(np.column_stack([path[:, -1] - path[:, 0] for path in paths]))
    table = tables.summarise(largest).assign(
        spread=spread,
        exceedance=np.mean(largest * spread > threshold, axis=0),
        change=change["mean"],
        change_lower=change["lower"],
        change_upper=change["upper"],
    )
    table.insert(0, "effect", names)
    return table
