"""A fit of the dynamic model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxsurv.dynamic.acceptance import block_rates
from jaxsurv.dynamic.effects import effect_draws
from jaxsurv.errors import InputError
from jaxsurv.prediction.request import Options
from jaxsurv.results import tables
from jaxsurv.results.frailties import Frailties
from jaxsurv.results.mapped import MappedFit
from jaxsurv.results.marked import checked_times
from jaxsurv.results.variation import variation


class DynamicFit(Frailties, MappedFit):
    def effect(self, name: str, times: Sequence[float] | float | None = None) -> pd.DataFrame:
        """beta(t), a row for each time; by default, for the end of each interval.

        "baseline" is the log hazard at the covariates' training means, with strata for each in turn.
        """
        at = self.definition.cuts[1:] if times is None else checked_times(times)
        strata = self.definition.study.stratum if name == "baseline" else None
        names = self.definition.baseline_names if strata else [name]
        found = np.array([tables.summarise(effect_draws(self.definition, self.draws, n, at)) for n in names])
        labels = [{"stratum": strata.levels}] if strata else []
        return self._marked(tables.labelled(found, *labels, {"time": at}))

    def variation(self, threshold: float = 0.2) -> pd.DataFrame:
        """Does each `tv()` effect vary? A row for each, with the gap between its highest and lowest values.

        `exceedance` is the probability that this gap, for one `spread` of the covariate, exceeds `threshold`
        on the log-hazard scale. `change` is the last interval's effect less the first's.
        """
        checked = Options.check({"threshold": threshold}).threshold
        return self._marked(variation(self.definition, self.draws, checked))

    def acceptance(self) -> pd.Series:
        """The acceptance rate of each of the block sampler's Metropolis moves, after warm-up."""
        if not (rates := block_rates(self.draws)):
            raise InputError(
                f'Only `sampler="gibbs"` has blocks, and this fit used `{self.sampling.sampler}`.'
            )
        return pd.Series(rates, name="acceptance").rename_axis("block")

    def __repr__(self) -> str:
        rates = ", ".join(f"{block} {rate:.0%}" for block, rate in block_rates(self.draws).items())
        return super().__repr__() + (f"\nAcceptance: {rates}" if rates else "")
