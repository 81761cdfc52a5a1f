"""A fit of the beta-process model. Curves are drawn on demand, from the data and the parameters."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from jaxsurv.beta_process.conjugate import exact_moments
from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.errors import InputError
from jaxsurv.numerics.pieces import pieces
from jaxsurv.prediction.beta_process import BetaPredictor
from jaxsurv.prediction.request import DRAWS, Options, Request
from jaxsurv.results import tables
from jaxsurv.results.predicted import PredictedFit, Times

_SUBJECTS_AT_ONCE = 4096


class BetaProcessFit(PredictedFit[BetaDefinition]):
    """`times` defaults to the end of follow-up, and `draws` is the number of draws of A, spread evenly over
    the fit's. The same fit always gives the same draws."""

    @cached_property
    def _predictor(self) -> BetaPredictor:
        return BetaPredictor(self.definition, self.draws)

    def baseline_draws(self, times: Times | None = None, *, draws: int = DRAWS) -> np.ndarray:
        """A(t) by (draw, time)."""
        return self._predictor.baseline(self._request("cumulative_hazard", times, "marginal", draws=draws))

    def median_residual_life(
        self, new: object = None, times: Times = 0.0, *, horizon: float | None = None, draws: int = DRAWS
    ) -> pd.DataFrame:
        """m(t0, x), the further time by which half of those alive at t0 have failed, for each t0 in `times`.

        A draw that has not halved by the `horizon`, by default the last time, counts as infinite.
        So the table has the posterior `median`, `lower` and `upper`, and that share as `beyond`, but no mean.
        """
        request = self._request("median_residual_life", times, "marginal", draws=draws)
        end = Options.check({"horizon": horizon}).horizon or self.definition.cuts[-1]
        if request.at.max() >= end:
            raise InputError(f"`times` must be before the horizon, which is {end:g}. Give a later `horizon`.")
        self._predictor.check_start(request.at.min(), "times", stacklevel=3)
        table = self._table(new, replace(request, horizon=end), censored=True)
        return self._marked(table[["subject", "time", "median", "lower", "upper", "beyond"]])

    def relative_risk(self, new: object) -> pd.DataFrame:
        """Each subject's r or w over that of a subject at the covariates' centre."""
        x = self._predictor.x(self._columns.read(new))
        return self._marked(self._risk_ratios(x).reset_index(names="subject"))

    def field(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "The beta-process model has no field or regions. Fit `gp()` or `icar()` with `Model`."
        )

    field_draws = field

    def variation(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("The beta-process model's effects are constant. Fit `tv()` with `Model`.")

    def effect(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "The beta-process model's coefficients are constant, and are in `summary()`. For their effect on "
            "the hazard, use `hazard_ratio`."
        )

    def _risk_ratios(self, x: np.ndarray) -> pd.DataFrame:
        covariates, log_risks = self.definition.covariates, self._predictor.log_risks
        reference = log_risks(covariates.centred(covariates.centre[None]), DRAWS)
        parts = [
            tables.summarise(np.exp(log_risks(some, DRAWS) - reference).T)
            for some in pieces(x, _SUBJECTS_AT_ONCE)
        ]
        return pd.concat(parts, ignore_index=True)

    def _curves(self, new: object, request: Request) -> pd.DataFrame:
        is_sum = request.quantity == "cumulative_hazard"
        if not is_sum:
            self._predictor.check_start(request.given, "given", stacklevel=4)
        if is_sum and new is None:
            table = tables.labelled(
                tables.summaries(self._predictor.baseline(request).T), {"time": request.at}
            )
        else:
            table = super()._curves(new, request)
        if self.definition.conjugate and (is_sum or request.quantity == "survival"):
            exact = exact_moments(self.definition, table["time"].to_numpy(), request.given)
            table = table.assign(**exact[0 if is_sum else 1]._asdict())
        return table
