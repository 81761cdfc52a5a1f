"""The sections that need predictions or likelihoods. Their work is bounded, however large the fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.data.roster import Roster
from jaxsurv.errors import InputError
from jaxsurv.prediction.populations import fitted_subjects
from jaxsurv.results.checks import residual_hazard
from jaxsurv.results.figures.marks import number, since
from jaxsurv.results.report import tabulate
from jaxsurv.results.report.blocks import MAP, Block, Note, Picture, Table

MOST_TERMS = 4  # fields, and group terms
MOST_AVERAGED = 200  # subjects in a standardised curve
MOST_CHECKED = 5_000  # subjects whose residuals are found
MOST_SCORED = 5_000  # rows for leave-one-out, which needs them all
MOST_GROUPS = 5_000
_DRAWS, _CHECKED_DRAWS, _SCORED_DRAWS = 400, 100, 1000
_GRID = 50
_PATH_VALUES, _FEWEST_PATHS = 20_000_000, 50  # a draw of the beta process takes a pass over all the rows


@dataclass(frozen=True)
class Computed:
    fit: Any
    plot: Any

    @property
    def parts(self) -> dict[str, Callable[[], Iterator[Block]]]:
        return {
            "Checks": self.checks,
            "Places": self.places,
            "Survival": self.survival,
            "Groups": self.groups,
        }

    @property
    def study(self) -> Any:
        return self.fit.definition.study

    def _draws(self, wanted: int) -> int:
        if self.fit.definition.family == "dynamic":
            return wanted
        if (affordable := _PATH_VALUES // len(self.study.time)) < _FEWEST_PATHS:
            raise InputError(
                f"Above {_PATH_VALUES // _FEWEST_PATHS:,} rows, the beta process's curves take too long "
                "for a report. `fit.plot` draws them."
            )
        return min(wanted, affordable)

    @cached_property
    def population(self) -> dict[str, Any]:
        """The options of `standardize`, with subjects at even steps through the order of their risk."""
        table, weights = fitted_subjects(self.study)
        options = self.plot._from_entry({"draws": self._draws(_DRAWS)})
        if len(table) <= 2 * MOST_AVERAGED:
            return options
        order = np.argsort(self._risks()[table.frame.index], kind="stable")
        total = np.cumsum(weights[order])
        chosen = order[np.searchsorted(total, (np.arange(MOST_AVERAGED) + 0.5) / MOST_AVERAGED * total[-1])]
        return options | {"population": table.frame.iloc[chosen]}

    def _risks(self) -> np.ndarray:
        """Each row's posterior mean log hazard, averaged over the intervals."""
        study, definition, draws = self.study, self.fit.definition, self.fit.draws
        risks = study.x @ np.array([draws.parameters[name].mean() for name in study.design.names])
        if study.offset is not None:
            risks += study.offset
        if study.stratum:
            levels = [draws.parameters[name].mean() for name in definition.baseline_names]
            risks += np.array(levels)[study.stratum.codes]
        if draws.latents:
            from jaxsurv.dynamic.projection import terms_at_rows

            for name, term in terms_at_rows(definition, draws.latents).items():
                risks += term.matrix @ draws.latents[name].values.mean((0, 1))
        return risks

    @property
    def averaged(self) -> str:
        sample = f"{MOST_AVERAGED} of the subjects, spread evenly by risk"
        return sample if "population" in self.population else "the subjects"

    def survival(self) -> Iterator[Block]:
        plot, times = self.plot, self.plot._round_times([0.1, 0.25, 0.5, 0.75, 0.9])
        table = self.fit.standardize(np.union1d(plot._grid({}, 20), times), **self.population)
        draw = partial(plot._averages, table, options=self.population)
        yield Picture(f"Survival, averaged over {self.averaged}.", draw)
        found = tabulate.estimates(table[table["time"].isin(times)])
        rows = [(number(time, 5), *each) for time, each in zip(times, found, strict=True)]
        quantity = table.attrs["quantity"].capitalize() + since(self.population.get("given", 0))
        header = [plot._time_label, quantity, tabulate.INTERVAL]
        yield Table.of("The same, by when about 10%, 25%, 50%, 75% and 90% of the events fell.", header, rows)

    def places(self) -> Iterator[Block]:
        fields = self.fit.definition.formula.fields
        if fields and len(fields[0].coordinates) == 3:
            yield Note("The field has three dimensions. `fit.plot.field(points)` maps a slice of it.")
            return
        for field in fields[:MOST_TERMS]:
            what = f"the centred field of {field.by}'s effect" if field.by else "the centred field"
            yield from self._maps(
                self.fit.field(term=field.name, centred=True, draws=_DRAWS, grid=_GRID), what
            )
        if len(fields) == 1 and not fields[0].by:  # otherwise each place would need its own average
            yield self._survival_map("place")
        yield from _others(fields, "fields")

    def groups(self) -> Iterator[Block]:
        terms = sorted(self.fit.definition.formula.groups, key=lambda term: not term.areal)
        for term in terms[:MOST_TERMS]:
            labels = self.study.groups[term.name]
            mapped = term.areal and bool(self.study.graph.polygons)
            some = np.arange(0, len(labels.levels), 1 if mapped else -(-len(labels.levels) // MOST_GROUPS))
            if len(some) < len(labels.levels):
                yield Note(f"{len(some):,} of the {len(labels.levels):,} groups of {term.column} are shown.")
            table = self.fit.field(np.array(labels.levels, object)[some], term=term.name, draws=_SCORED_DRAWS)
            sizes = np.bincount(labels.codes, self.study.share, len(labels.levels))[some]
            named = (sizes > tabulate.FEWEST_NAMED - 1e-6) & (term.column != self.study.columns.id)
            if mapped:
                yield from self._maps(table, f"the effect of each {term.column}")
                yield self._survival_map(term.column)
            else:
                table.attrs["named"] = False
                draw = partial(self.plot._effect_map, table, show="mean")
                yield Picture(f"The effects of {term.name} in order, with their 95% intervals.", draw)
            if named.any():
                yield tabulate.groups(table[named], term.column)
        yield from _others(terms, "group terms")

    def _maps(self, table: pd.DataFrame, what: str) -> Iterator[Block]:
        draw = partial(self.plot._effect_map, table)
        yield Picture(f"The posterior mean of {what}.", partial(draw, show="mean"), MAP)
        yield Picture(f"The probability that {what} is above 0.", partial(draw, show="exceedance"), MAP)

    def _survival_map(self, by: str) -> Picture:
        table = self.fit.standardize(self.plot._round_times([0.5]), by=by, grid=_GRID, **self.population)
        caption = f"Survival, averaged over {self.averaged}, if they were all in one {by}."
        return Picture(caption, partial(self.plot._average_map, table), MAP)

    def checks(self) -> Iterator[Block]:
        plot, roster, subjects, frame = self.plot, Roster(self.study), None, self.study.frame
        draws = self._draws(_CHECKED_DRAWS)
        if len(roster) > MOST_CHECKED:
            chosen = np.random.default_rng(0).choice(len(roster), MOST_CHECKED, replace=False)
            subjects = roster.index(np.sort(chosen)).to_numpy()
            yield Note(f"These checks use {MOST_CHECKED:,} of the subjects, chosen at random.")
        curves = self.fit.predictive_check(subjects=subjects, draws=draws)
        caption = "The data's own curve should lie in the band of data sets drawn from the fit."
        yield Picture(caption, partial(plot._predictive, curves))
        residuals = self.fit.residuals(subjects, draws=draws)
        caption = "Cox-Snell residuals should follow the diagonal."
        yield Picture(caption, partial(plot._cox_snell, residual_hazard(residuals)))
        numbers = (name for name in self.study.design.roles if frame[name].dtype != "category")
        if against := next((name for name in numbers if frame[name].nunique() > 2), None):
            caption = f"Mean martingale residuals should stay near 0 along {against}."
            yield Picture(caption, partial(plot._martingale, residuals, against, points=False))
        if len(frame) > MOST_SCORED:
            yield Note(f"Leave-one-out is left out above {MOST_SCORED:,} rows. `fit.loo()` computes it.")
            return
        loo = self.fit.loo(draws=_SCORED_DRAWS)
        yield Picture(
            "Leave-one-out can be trusted for subjects below the line.", partial(plot.pareto_k, loo)
        )
        yield tabulate.score(loo)


def _others(terms: Any, kind: str) -> Iterator[Block]:
    if len(terms) > MOST_TERMS:
        yield Note(f"These are the first {MOST_TERMS} of {len(terms)} {kind}. `fit.plot` draws the others.")
