"""A fit of the dynamic model."""

from collections.abc import Sequence

import pandas as pd

from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.effects import effect_draws
from jaxsurv.results import tables
from jaxsurv.results.fit import Fit, checked_times


class DynamicFit(Fit[Definition]):
    def effect(self, name: str, times: Sequence[float] | float | None = None) -> pd.DataFrame:
        """beta(t), a row for each time; by default, for the end of each interval.

        "baseline" is the log hazard at the covariates' training means.
        """
        at = self.definition.cuts[1:] if times is None else checked_times(times)
        table = tables.summarise(effect_draws(self.definition, self.draws, name, at))
        table.insert(0, "time", at)
        return self._marked(table)
