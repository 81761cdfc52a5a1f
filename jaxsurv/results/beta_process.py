"""A fit of the beta-process model. Curves are drawn on demand, from the data and the parameters."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from jaxsurv.beta_process import curves
from jaxsurv.beta_process.conjugate import exact_moments
from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.paths import Path, Paths
from jaxsurv.errors import InputError
from jaxsurv.results import tables
from jaxsurv.results.beta_plots import BetaProcessPlots
from jaxsurv.results.fit import Fit, checked_times
from jaxsurv.spec.options import Checked, Real, Whole

Times = Sequence[float] | np.ndarray | float
DRAWS = 1000
_VALUES_AT_ONCE = 1 << 23
_SUBJECTS_AT_ONCE = 4096
_PATH_STREAM = 2**40  # keeps these random numbers apart from the samplers'


class _Options(Checked):
    draws: Annotated[Whole, Field(ge=2, le=1_000_000)] = DRAWS
    given: Annotated[Real, Field(ge=0)] = 0.0
    horizon: Annotated[Real, Field(gt=0)] | None = None


class BetaProcessFit(Fit[BetaDefinition]):
    """In each method, `new` is a table of subjects, `times` defaults to the end of follow-up, and `draws` is
    the number of draws of A, spread evenly over the fit's. The same fit always gives the same draws."""

    @property
    def plot(self) -> BetaProcessPlots:
        return BetaProcessPlots(self)

    def survival(
        self, new: object = None, times: Times | None = None, *, given: float = 0.0, draws: int = DRAWS
    ) -> pd.DataFrame:
        """S(t | x) / S(given | x), a row for each subject and time."""
        options, at = _Options.check({"draws": draws, "given": given}), self._times(times)
        if (at < options.given).any():
            raise InputError(f"`times` cannot be before `given`, which is {options.given:g}.")
        self._check_start(options.given, "given")
        table = self._table(
            new,
            at,
            at.max(),
            options.draws,
            lambda path, risks: curves.survival(path.after(given), risks, at),
        )
        return self._marked(self._with_exact(table, 1, options.given))

    def cumulative_hazard(
        self, new: object = None, times: Times | None = None, *, draws: int = DRAWS
    ) -> pd.DataFrame:
        """Each subject's A(t | x), the sum of its hazard's jumps. Without `new`, the baseline A(t)."""
        at = self._times(times)
        if new is None:
            table = tables.summarise(self.baseline_draws(at, draws=draws))
            table.insert(0, "time", at)
        else:
            count = _Options.check({"draws": draws}).draws
            table = self._table(
                new, at, at.max(), count, lambda path, risks: curves.cumulative_hazard(path, risks, at)
            )
        return self._marked(self._with_exact(table, 0))

    def baseline_draws(self, times: Times | None = None, *, draws: int = DRAWS) -> np.ndarray:
        """A(t) by (draw, time)."""
        at, points = self._times(times), self._points(_Options.check({"draws": draws}).draws)
        return np.array([path.baseline(at) for path in self._paths(points, at.max())])

    def median_residual_life(
        self, new: object = None, times: Times = 0.0, *, horizon: float | None = None, draws: int = DRAWS
    ) -> pd.DataFrame:
        """m(t0, x), the further time by which half of those alive at t0 have failed, for each t0 in `times`.

        A draw that has not halved by the `horizon`, by default the last time, counts as infinite.
        So the table has the posterior `median`, `lower` and `upper`, and that share as `beyond`, but no mean.
        """
        options, at = _Options.check({"draws": draws, "horizon": horizon}), self._times(times)
        end = options.horizon or self.definition.cuts[-1]
        if at.max() >= end:
            raise InputError(f"`times` must be before the horizon, which is {end:g}. Give a later `horizon`.")
        self._check_start(at.min(), "times")

        def lives(path: Path, risks: Risks) -> np.ndarray:
            return np.stack([curves.median_residual_life(path, risks, start, end) for start in at], axis=1)

        return self._marked(self._table(new, at, end, options.draws, lives, _quantiles))

    def relative_risk(self, new: object) -> pd.DataFrame:
        """Each subject's r or w over that of a subject at the covariates' centre."""
        return self._marked(self._risk_ratios(self._columns(new)).reset_index(names="subject"))

    def _risk_ratios(self, x: np.ndarray) -> pd.DataFrame:
        kappa, coefficients = self.definition.split(self._points(DRAWS))
        centre = self.definition.covariates.centred(self.definition.covariates.centre[None])
        kappa = kappa[:, None] if np.ndim(kappa) else kappa
        reference = Risks.of(coefficients @ centre.T, kappa).log
        parts = [
            tables.summarise(np.exp(Risks.of(coefficients @ some.T, kappa).log - reference))
            for some in np.split(x, range(_SUBJECTS_AT_ONCE, len(x), _SUBJECTS_AT_ONCE))
        ]
        return pd.concat(parts, ignore_index=True)

    def _check_start(self, start: float, option: str) -> None:
        timeline = self.definition.timeline
        entry = timeline.cuts[timeline.first.min() // 2]
        if start < entry and (gap := np.diff(self.definition.process.hazard(np.r_[start, entry]))[0]) > 0.01:
            warnings.warn(
                f"No one is at risk before time {entry:g}, so a cumulative hazard of {gap:.2g} comes from "
                f"the prior alone. Start there or later, with `{option}=`.",
                stacklevel=3,
            )

    def _times(self, times: Times | None) -> np.ndarray:
        at = self.definition.cuts[1:] if times is None else checked_times(times)
        if not len(at):
            raise InputError("`times` is empty.")
        return at

    def _columns(self, new: object) -> np.ndarray:
        if self.definition.conjugate:
            if isinstance(new, float | int | np.number | list | tuple | range | np.ndarray | pd.Series):
                raise InputError("The first argument, `new`, is a table of subjects. Give times as `times=`.")
            return np.zeros((len(new) if isinstance(new, pd.DataFrame) and len(new) else 1, 0))
        if new is None:
            raise InputError("`new` must be a table of subjects, with the formula's covariates.")
        x = self.definition.study.design.matrix(new)
        if not len(x):
            raise InputError("`new` has no rows.")
        return self.definition.covariates.centred(x)

    def _points(self, count: int) -> np.ndarray:
        if self.definition.conjugate:
            return np.zeros((count, 0))
        points = self.definition.points(self.draws)
        return points[np.arange(count) * len(points) // count]

    def _paths(self, points: np.ndarray, horizon: float) -> Iterator[Path]:
        paths = Paths(self.definition, points)
        for index, point in enumerate(points):
            yield paths.draw(np.random.default_rng([self.sampling.seed, _PATH_STREAM, index]), point, horizon)

    def _table(
        self,
        new: object,
        times: np.ndarray,
        horizon: float,
        draws: int,
        curve: Callable[[Path, Risks], np.ndarray],
        summarise: Callable[[np.ndarray], pd.DataFrame] = tables.summarise,
    ) -> pd.DataFrame:
        """Subjects go in groups, for each of which the same paths are drawn again, so memory is bounded."""
        x, points, parts = self._columns(new), self._points(draws), []
        step = int(np.clip(_VALUES_AT_ONCE // (draws * len(times)), 1, _SUBJECTS_AT_ONCE))
        for some in np.split(x, range(step, len(x), step)):
            values = np.empty((draws, len(some) * len(times)))
            for row, point, path in zip(values, points, self._paths(points, horizon), strict=True):
                kappa, coefficients = self.definition.split(point)
                row[:] = curve(path, Risks.of(some @ coefficients, kappa)).ravel()
            parts.append(summarise(values))
        labels = pd.DataFrame(
            {"subject": np.arange(len(x)).repeat(len(times)), "time": np.tile(times, len(x))}
        )
        return labels.join(pd.concat(parts, ignore_index=True))

    def _with_exact(self, table: pd.DataFrame, which: int, given: float = 0.0) -> pd.DataFrame:
        if not self.definition.conjugate:
            return table
        return table.assign(
            **exact_moments(self.definition, table["time"].to_numpy(), given)[which]._asdict()
        )


def _quantiles(draws: np.ndarray) -> pd.DataFrame:
    median, lower, upper = np.quantile(draws, (0.5, *tables.INTERVAL), axis=0, method="inverted_cdf")
    return pd.DataFrame({"median": median, "lower": lower, "upper": upper, "beyond": np.isinf(draws).mean(0)})
