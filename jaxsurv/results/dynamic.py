"""A fit of the dynamic model."""

import zlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxsurv.dynamic.acceptance import block_rates
from jaxsurv.dynamic.deviance import deviance_information
from jaxsurv.dynamic.effects import effect_draws
from jaxsurv.dynamic.kept import Kept
from jaxsurv.dynamic.subjects import Subjects
from jaxsurv.errors import InputError
from jaxsurv.prediction.request import Options
from jaxsurv.results import tables
from jaxsurv.results.fit import checked_times
from jaxsurv.results.mapped import MappedFit
from jaxsurv.results.variation import variation

MOST_FRAILTY_VALUES = 1 << 27  # in one array of draws
_SUMMARISED_AT_ONCE = 1 << 24
_SUMMARISED_DRAWS = 4000


class DynamicFit(MappedFit):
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

    def frailty(self, subjects: Sequence[int] | None = None) -> pd.DataFrame:
        """Each subject's frailty Z, on the log-hazard scale. `subjects` are row numbers of `data`."""
        rows, kept = self._frailty_rows(subjects), Kept.of(self.draws).thinned(_SUMMARISED_DRAWS)
        source, random = Subjects(self.definition, self.draws), self._frailty_random(rows)
        parts = np.array_split(rows, -(-len(rows) * len(kept) // _SUMMARISED_AT_ONCE))
        table = pd.concat(tables.summarise(source.frailty(kept, part, random)) for part in parts)
        return self._marked(table.set_axis(pd.Index(rows, name="subject")))

    def frailty_draws(self, subjects: Sequence[int] | None = None) -> np.ndarray:
        """(chain, draw, subject): Z from its exact conditional, given each draw that kept the field."""
        rows, kept = self._frailty_rows(subjects), Kept.of(self.draws)
        if len(rows) * len(kept) > MOST_FRAILTY_VALUES:
            raise InputError(
                f"{len(kept):,} draws of {len(rows):,} frailties are too many for one array. Ask for at most "
                f"{MOST_FRAILTY_VALUES // len(kept):,} `subjects` at a time, or use `frailty()`."
            )
        self._warn(stacklevel=3)
        draws = Subjects(self.definition, self.draws).frailty(kept, rows, self._frailty_random(rows))
        return draws.reshape(self.draws.shape[0], -1, len(rows))

    def _frailty_random(self, rows: np.ndarray) -> np.random.Generator:
        """Repeatable, and independent between calls for different subjects."""
        return np.random.default_rng([self.sampling.seed, 1, zlib.crc32(rows.tobytes())])

    def _frailty_rows(self, subjects: object) -> np.ndarray:
        if not self.definition.formula.frailty:
            raise InputError("The model has no individual frailty. Add `frailty()` to the formula.")
        count = len(self.definition.study.time)
        rows = np.arange(count) if subjects is None else np.atleast_1d(np.asarray(subjects))
        if (
            rows.dtype.kind not in "iu"
            or rows.ndim != 1
            or not len(rows)
            or rows.min() < 0
            or rows.max() >= count
        ):
            raise InputError(
                f"`subjects` must be a list of row numbers of the fit's data, from 0 to {count - 1:,}."
            )
        return rows.astype(np.int64)

    def dic(self, likelihood: str = "marginal") -> pd.Series:
        """The deviance information criterion `dic`, and the effective number of parameters `p_dic`.

        The "marginal" likelihood integrates the individual frailty out; the "conditional" one counts each
        Z as a parameter. Both are given the field. Compare only like with like, on the same data.
        """
        criterion = deviance_information(self.definition, self.draws, likelihood)
        self._warn(stacklevel=3)
        return pd.Series(criterion._asdict(), name=None if self.converged else "NOT CONVERGED")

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
