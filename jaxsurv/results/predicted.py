"""The predictions that both model families share."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.errors import InputError, check_choice
from jaxsurv.prediction import populations
from jaxsurv.prediction.new import Columns, distinct
from jaxsurv.prediction.request import DRAWS, FRAILTIES, Options, Request, checked_probabilities
from jaxsurv.prediction.standardize import Population, Predictor, averages, with_contrasts
from jaxsurv.results import tables
from jaxsurv.results.export import export
from jaxsurv.results.fit import D, Fit
from jaxsurv.results.marked import checked_times

Times = Sequence[float] | np.ndarray | float
MOST_ROWS = 200_000_000  # in one table of results
_WORDS = {"rmst": "restricted mean survival time", "quantile": "survival time"}


class PredictedFit(Fit[D]):
    """In each method, `new` is a table of subjects: a frame, a file, or a dict whose scalars stand for every
    row. Tables have a row for each subject and time, subject by subject.

    `given` is a time that the subjects are known to have survived. `frailty="marginal"` averages over their
    frailty, and "conditional" sets it to zero. `entry` is when the frailty has its fitted distribution: by
    default 0, or `given` if the fitted subjects entered late. `draws` is how many of the fit's are used.
    """

    @property
    def _predictor(self) -> Predictor:
        raise NotImplementedError

    @property
    def _columns(self) -> Columns:
        return Columns.of(self.definition.study.coding)

    def survival(
        self,
        new: object = None,
        times: Times | None = None,
        *,
        given: float = 0.0,
        entry: float | None = None,
        frailty: str = "marginal",
        draws: int = DRAWS,
    ) -> pd.DataFrame:
        """S(t | x) / S(given | x). For a fit with `background`, this is net survival."""
        request = self._request("survival", times, frailty, given=given, entry=entry, draws=draws)
        return self._marked(self._curves(new, request))

    def cumulative_hazard(
        self,
        new: object = None,
        times: Times | None = None,
        *,
        given: float = 0.0,
        entry: float | None = None,
        frailty: str = "marginal",
        draws: int = DRAWS,
    ) -> pd.DataFrame:
        """The hazard summed from `given` to each time. For a beta process without `new`, the baseline A."""
        request = self._request("cumulative_hazard", times, frailty, given=given, entry=entry, draws=draws)
        return self._marked(self._curves(new, request))

    def hazard(
        self,
        new: object = None,
        times: Times | None = None,
        *,
        given: float = 0.0,
        entry: float | None = None,
        frailty: str = "marginal",
        draws: int = DRAWS,
    ) -> pd.DataFrame:
        """The event rate among those still alive. For a fit with `background`, the excess rate."""
        request = self._request("hazard", times, frailty, given=given, entry=entry, draws=draws)
        return self._marked(self._curves(new, request))

    def rmst(
        self,
        new: object = None,
        times: Times | None = None,
        *,
        given: float = 0.0,
        entry: float | None = None,
        frailty: str = "marginal",
        draws: int = DRAWS,
    ) -> pd.DataFrame:
        """The restricted mean survival time: the time that one expects to live between `given` and t."""
        request = self._request("rmst", times, frailty, given=given, entry=entry, draws=draws)
        return self._marked(self._curves(new, request))

    def quantile(
        self,
        new: object = None,
        probabilities: Times = 0.5,
        *,
        given: float = 0.0,
        entry: float | None = None,
        horizon: float | None = None,
        frailty: str = "marginal",
        draws: int = DRAWS,
    ) -> pd.DataFrame:
        """The time, from 0, by which each share of those alive at `given` have failed.

        `beyond` is the posterior chance that this is past the `horizon`, by default the end of follow-up.
        Such draws are infinite in `lower`, `upper` and `median`. `mean` and `sd` count them at the horizon,
        and are NaN once `upper` is infinite.
        """
        at, end = checked_probabilities(probabilities), self.definition.cuts[-1]
        request = Request.of(
            "quantile", at, frailty, end, given=given, entry=entry, horizon=horizon, draws=draws
        )
        return self._marked(self._curves(new, request))

    def hazard_ratio(
        self,
        new: object,
        reference: object,
        times: Times | None = None,
        *,
        given: float = 0.0,
        entry: float | None = None,
        frailty: str = "both",
        draws: int = DRAWS,
    ) -> pd.DataFrame:
        """Each subject's hazard over what it would be with the values in `reference` (one row, or as many).

        The "conditional" rows compare two subjects of the same frailty. The "marginal" rows compare the
        survivors of two populations, and drift towards 1 as the frail die first.
        """
        check_choice("frailty", frailty, ("both", *FRAILTIES))
        kinds = FRAILTIES[::-1] if frailty == "both" else (frailty,)
        subjects, references, which = self._columns.read_pairs(new, reference)
        found = []
        for kind in kinds:
            request = self._request("hazard", times, kind, given=given, entry=entry, draws=draws)
            _check_rows(len(which), request)
            found.append(
                tables.gathered(self._predictor.ratios(subjects, references, request), len(subjects))
            )
        labels = {"subject": np.arange(len(which))}, {"frailty": kinds}, {"time": request.at}
        result = tables.labelled(np.stack(found, axis=1)[which], *labels)
        result.attrs["quantity"] = f"{self._words('hazard')} ratio"
        return self._marked(result)

    def standardize(
        self,
        times: Times | None = None,
        *,
        quantity: str = "survival",
        by: object = None,
        within: str | Sequence[str] | None = None,
        contrast: object = None,
        population: object = None,
        weights: str | None = None,
        given: float = 0.0,
        entry: float | None = None,
        frailty: str = "marginal",
        grid: int = 60,
        draws: int = DRAWS,
    ) -> pd.DataFrame:
        """Survival or, with `quantity="rmst"`, its area, averaged over a `population` or the fitted subjects.

        `by` moves everyone to each value of a column, such as a region, to each row of a table, or with
        "place", to each cell of the default `grid`. `within` averages subgroups apart, each as it is.
        `contrast`, such as {"treated": [0, 1]}, gives everyone each setting in turn, and adds each later
        one's difference from the first and ratio to it. `weights` names a column of `population`.
        """
        check_choice("quantity", quantity, ("survival", "rmst"))
        request = self._request(quantity, times, frailty, given=given, entry=entry, draws=draws)
        columns, study = self._columns, self.definition.study
        moves = self._moves(by, Options.check({"grid": grid}).grid)
        settings = populations.NO_CHANGE if contrast is None else columns.read_some(contrast, "contrast")
        people, subgroups = populations.read(study, columns, population, weights, within, moves, settings)
        _check_rows(len(moves) * len(subgroups) * len(settings), request)
        parts = self._averages(people.under(settings), moves, replace(request, joint=True))
        found = np.concatenate([tables.summaries(with_contrasts(part, len(settings))) for part in parts])
        result = tables.labelled(
            found,
            moves.rename(columns=tables.column_name),
            settings if contrast is None else populations.estimates(settings, quantity),
            subgroups.rename(columns=tables.column_name),
            {"time": request.at},
        )
        result.attrs = moves.attrs | {"quantity": f"standardised {self._words(quantity)}"}
        return self._marked(result)

    def export(self, table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
        """Write a table of results as .csv or, if its rows are places or regions, as .geojson."""
        export(self.definition.study, table, path)

    def _request(self, quantity: str, times: Times | None, frailty: str, **options: Any) -> Request:
        cuts, given = self.definition.cuts, Options.check(options).given
        at = cuts[cuts > given] if times is None else checked_times(times)
        if not len(at):
            raise InputError(
                "`times` is empty." if times is not None else "`given` is past follow-up. Give `times`."
            )
        return Request.of(quantity, at, frailty, **options)

    def _curves(self, new: object, request: Request) -> pd.DataFrame:
        return self._table(new, request, censored=request.quantity == "quantile")

    def _table(self, new: object, request: Request, censored: bool) -> pd.DataFrame:
        table, which = distinct(self._columns.read(new))
        _check_rows(len(which), request)
        self.definition.study.coding.encode(table)  # an unseen level is refused before JAX is loaded
        summarise = (
            partial(tables.censored_summaries, horizon=request.horizon) if censored else tables.summaries
        )
        result = tables.labelled(
            tables.gathered(self._predictor.curves(table, request), len(table), summarise)[which],
            {"subject": np.arange(len(which))},
            {"probability" if request.quantity == "quantile" else "time": request.at},
            names=(*tables.SUMMARY, "median", "beyond") if censored else tables.SUMMARY,
        )
        result.attrs["quantity"] = self._words(request.quantity)
        return result

    def _words(self, quantity: str) -> str:
        words = _WORDS.get(quantity, quantity.replace("_", " "))
        if self.definition.study.background is None:
            return words
        return words.replace("survival", "net survival").replace("hazard", "excess hazard")

    def _moves(self, by: object, grid: int) -> pd.DataFrame:
        return populations.moves(self.definition.study, self._columns, by)

    def _averages(
        self, population: Population, moves: pd.DataFrame, request: Request
    ) -> Iterator[np.ndarray]:
        return averages(self._predictor, population, moves, request)


def _check_rows(count: int, request: Request) -> None:
    if count * len(request.at) > MOST_ROWS:
        raise InputError(
            f"{count:,} curves at {len(request.at):,} times pass the limit of {MOST_ROWS:,} rows. "
            "Ask for them in parts."
        )
