"""The methods of a `Fit` that compare and check it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from jaxsurv.assessment import Assessment
from jaxsurv.data.roster import Roster
from jaxsurv.results import checks, prior_check, scores
from jaxsurv.results.marked import Marked, checked_times
from jaxsurv.results.scores import Score
from jaxsurv.spec.options import Checked, Real, Whole

if TYPE_CHECKING:
    import xarray as xr

SCORED_DRAWS = {"dynamic": 4000, "beta_process": 1000}  # each of the latter's is a whole path of A
CHECKED_DRAWS = 200
MOST_LIKELIHOOD_VALUES = 1 << 27  # in a DataTree


class _Options(Checked):
    draws: Annotated[Whole, Field(ge=2)] | None = None
    given: Annotated[Real, Field(ge=0)] | None = None


class Assessed(Marked):
    """In each method, `draws` is the most draws to use, and `subjects` limits it to some, by row or id."""

    def _assessment(self, draws: int | None) -> Assessment:
        most = _Options.check({"draws": draws}).draws or SCORED_DRAWS[self.definition.family]
        if self.definition.family == "dynamic":
            from jaxsurv.dynamic.assessment import DynamicAssessment  # a fit opens without JAX

            return DynamicAssessment(self.definition, self.draws, most)
        from jaxsurv.beta_process.assessment import BetaAssessment

        return BetaAssessment(self.definition, self.draws, most)

    def _score(self, kind: str, draws: int | None) -> Score:
        score = scores.scored(self._assessment(draws), self.converged, smoothed=kind == "loo")[0][kind]
        self._warn(stacklevel=4)
        return score

    def loo(self, *, draws: int | None = None) -> Score:
        """Leave-one-subject-out prediction, by Pareto-smoothed importance sampling, with Z integrated out."""
        return self._score("loo", draws)

    def waic(self, *, draws: int | None = None) -> Score:
        """The same target as `loo`, with the log likelihood's posterior variance as the penalty."""
        return self._score("waic", draws)

    def dic(self, likelihood: str = "marginal") -> pd.Series:
        """The deviance information criterion `dic`, and the effective number of parameters `p_dic`.

        The "marginal" likelihood integrates the individual frailty out; the "conditional" one counts each
        Z as a parameter. Both are given the other random terms. Compare only like with like.
        """
        criterion = self._assessment(None).deviance(likelihood)
        self._warn(stacklevel=3)
        return pd.Series(criterion._asdict(), name=None if self.converged else "NOT CONVERGED")

    def predictive_check(
        self,
        by: object = None,
        times: Sequence[float] | float | None = None,
        *,
        given: float | None = None,
        subjects: Sequence[Any] | None = None,
        draws: int = CHECKED_DRAWS,
    ) -> pd.DataFrame:
        """The `observed` Kaplan-Meier or Turnbull curve, beside its posterior predictive distribution.

        `by` is a column of `data`, or a label for each of its rows; numbers are cut at their quartiles.
        The curves start from 1 at the time `given`: by default, once enough have entered.
        """
        at, start = None if times is None else checked_times(times), _Options.check({"given": given}).given
        chosen, cuts = np.unique(self._find(subjects)), self.definition.cuts
        table = checks.predictive_curves(
            self._assessment(draws), cuts, chosen, by, at, start, self.sampling.seed
        )
        return self._marked(table)

    def residuals(self, subjects: Sequence[Any] | None = None, *, draws: int = CHECKED_DRAWS) -> pd.DataFrame:
        """Posterior means of each subject's `cox_snell` and `martingale` residuals, with Z integrated out.

        A subject with recurrent events has a row for each spell. `row` is the row of `data` that ends it.
        """
        chosen = self._find(subjects)
        return self._marked(checks.residuals(self._assessment(draws), chosen))

    def residual_hazard(
        self, subjects: Sequence[Any] | None = None, *, draws: int = CHECKED_DRAWS
    ) -> pd.DataFrame:
        """The Cox-Snell residuals' cumulative hazard, which follows the diagonal if the model fits."""
        chosen = self._find(subjects)
        return self._marked(checks.residual_hazard(checks.residuals(self._assessment(draws), chosen)))

    def prior_check(self) -> pd.DataFrame:
        """Each hyperparameter's median and 95% interval, under its prior and its posterior.

        `contraction` is near 0 where the data add nothing to the prior, and near 1 where they decide.
        `prior_below` is the prior's probability below the posterior median; near 0 or 1, the two conflict.
        """
        return self._marked(prior_check.prior_table(self.definition, self.draws))

    def prior_density(self, name: str) -> pd.DataFrame:
        """A hyperparameter's `prior` and `posterior` density by `value`; of its log, if `attrs["log"]`."""
        return self._marked(prior_check.prior_density(self.definition, self.draws, name))

    def _find(self, subjects: object) -> np.ndarray:
        return Roster(self.definition.study).find(subjects)

    def _log_likelihood(self) -> "xr.Dataset":
        """ArviZ's group, at the draws that kept the random terms."""
        import xarray as xr

        (chains, draws), roster = self.draws.shape, Roster(self.definition.study)
        kept = np.arange(0, draws, max((latent.stride for latent in self.draws.latents.values()), default=1))
        subjects = scores.repeated(roster.weight, MOST_LIKELIHOOD_VALUES // (chains * len(kept)))
        values = np.empty((len(roster), chains * len(kept)))
        for block in self._assessment(max(chains * draws, 2)).blocks(np.arange(len(roster))):
            values[block.subjects] = block.log_likelihood
        values = values if len(subjects) == len(roster) else values[subjects]
        return xr.Dataset(
            {"outcome": (("chain", "draw", "subject"), values.T.reshape(chains, len(kept), -1))},
            {
                "chain": np.arange(chains),
                "draw": kept,
                "label": ("subject", roster.index(subjects).to_numpy()),
            },
        )
