"""A maximum of the partial likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from jaxsurv.beta_process.covariates import Covariates
from jaxsurv.beta_process.links import log_risk
from jaxsurv.beta_process.partial import Maximum, PartialLikelihood
from jaxsurv.beta_process.profile import Profile
from jaxsurv.beta_process.timeline import Timeline
from jaxsurv.data.study import Study
from jaxsurv.errors import InputError
from jaxsurv.results import tables
from jaxsurv.results.marked import checked_times


@dataclass(frozen=True, eq=False, repr=False)
class PartialFit:
    """Standard errors come from the expected information, at a fixed kappa."""

    study: Study
    covariates: Covariates
    kappa: float
    _likelihood: PartialLikelihood
    _maximum: Maximum
    _profile: Profile | None

    @classmethod
    def of(cls, study: Study, covariates: Covariates, kappa: float | None) -> "PartialFit":
        """A `kappa` of None is estimated."""
        timeline, profile = Timeline.of(study), None
        likelihood = PartialLikelihood(timeline, covariates.centred(study.x[timeline.source]) / covariates.sd)
        if kappa is None:
            profile = Profile.of(likelihood)
            kappa, maximum = profile.kappa, profile.maximum
        else:
            maximum = likelihood.maximise(kappa)
        if not maximum.found:
            flattest = np.linalg.eigh(np.nan_to_num(maximum.local.expected))[1][:, 0]
            raise InputError(
                f"With kappa = {kappa:.4g} the partial likelihood has no finite maximum in "
                f"`{covariates.names[np.abs(flattest).argmax()]}`: it separates the events from those "
                "at risk, or never varies among them. Remove it, or use `BetaProcessModel`, "
                "whose prior keeps it finite."
            )
        return cls(study, covariates, kappa, likelihood, maximum, profile)

    @property
    def log_likelihood(self) -> float:
        return self._maximum.local.value

    @property
    def coef(self) -> pd.Series:
        return pd.Series(self._maximum.point / self.covariates.sd, list(self.covariates.names), name="coef")

    @property
    def covariance(self) -> pd.DataFrame:
        sd, names = self.covariates.sd, list(self.covariates.names)
        return pd.DataFrame(np.linalg.inv(self._maximum.local.expected) / np.outer(sd, sd), names, names)

    @property
    def se(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self.covariance)), self.coef.index, name="se")

    def normal_limit(self) -> pd.DataFrame:
        """The `mean` and `sd` that the posterior tends to, with the error of an estimated kappa."""
        if not self._profile:
            return pd.DataFrame({"mean": self.coef, "sd": self.se})
        information = self._likelihood.at(self._maximum.point, self.kappa, with_kappa=True).expected
        sd = np.sqrt(np.diag(np.linalg.inv(information))) / np.r_[1, self.covariates.sd]
        return pd.DataFrame({"mean": [self.kappa, *self.coef], "sd": sd}, ["kappa", *self.coef.index])

    def summary(self) -> pd.DataFrame:
        """The coefficients with their 95% Wald intervals."""
        coef, se = self.coef, self.se
        lower, upper = (coef + z * se for z in special.ndtri(tables.INTERVAL))
        return pd.DataFrame({"coef": coef, "se": se, "lower": lower, "upper": upper})

    def _estimated(self) -> Profile:
        if self._profile is None:
            raise InputError('kappa was fixed, so it has no profile. Use `kappa="estimate"`.')
        return self._profile

    @property
    def profile(self) -> pd.DataFrame:
        """The log partial likelihood at its maximum over the coefficients, for kappa from 0 to 2."""
        return pd.DataFrame({"kappa": self._estimated().kappas, "log_likelihood": self._estimated().values})

    @property
    def kappa_interval(self) -> tuple[float, float]:
        """The 95% profile-likelihood interval, cut off at 0 and 2."""
        return self._estimated().interval

    def _breslow(self) -> tuple[np.ndarray, np.ndarray]:
        log_r = log_risk(self._likelihood.x @ self._maximum.point, self.kappa)
        jumps, residuals = self._likelihood.breslow(np.exp(log_r - log_r.max()))
        return jumps * np.exp(-log_r.max()), residuals

    def cumulative_hazard(self, times: Sequence[float] | float | None = None) -> pd.Series:
        """The Aalen-Breslow estimator of A, for a relative risk of 1; by default, at each event time."""
        timeline = self._likelihood.timeline
        steps = timeline.cuts[timeline.event_rows + 1]
        at = steps if times is None else checked_times(times)
        values = np.r_[0, np.cumsum(self._breslow()[0])][np.searchsorted(steps, at, side="right")]
        return pd.Series(values, pd.Index(at, name="time"), name="cumulative_hazard")

    @property
    def residuals(self) -> pd.Series:
        """r_j (A(T_j) - A(L_j)) for each row used. If the model fits, they are censored unit exponentials."""
        values = np.zeros(len(self.study.time))
        values[self._likelihood.timeline.source] = self._breslow()[1]
        return pd.Series(values, name="residual")

    def residual_hazard(self) -> pd.Series:
        """The Nelson-Aalen curve of the residuals, which follows the diagonal if the model fits."""
        residuals = self.residuals.to_numpy()
        steps, deaths = np.unique(residuals[self.study.event], return_counts=True)
        at_risk = len(residuals) - np.searchsorted(np.sort(residuals), steps)
        return pd.Series(np.cumsum(deaths / at_risk), pd.Index(steps, name="residual"), name="nelson_aalen")

    def __repr__(self) -> str:
        interval = " (95% interval {:.3f} to {:.3f})".format(*self.kappa_interval) if self._profile else ""
        heading = f"kappa {self.kappa:.4g}{interval}, log partial likelihood {self.log_likelihood:.3f}"
        return f"{heading}\n{self.summary().to_string(float_format='{:.4g}'.format)}"
