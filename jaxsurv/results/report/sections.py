"""What the report says of a fit. Each section's work is bounded, however large the fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.data.coding import Basis
from jaxsurv.data.description import describe_study
from jaxsurv.data.roster import Roster
from jaxsurv.errors import InputError
from jaxsurv.prediction.populations import fitted_subjects
from jaxsurv.results.figures.forest import forest_size
from jaxsurv.results.figures.marks import number
from jaxsurv.results.report import tabulate, words
from jaxsurv.results.report.blocks import MAP, PANEL, Block, Note, Picture, Table, Text
from jaxsurv.spec.expression import uses

DRAWS = 400
MOST_PANELS = 8  # of one kind
MOST_FOREST_ROWS = 30
MOST_AVERAGED = 300  # subjects in a standardised curve
MOST_CHECKED = 10_000  # subjects whose residuals are found
MOST_SCORED = 20_000  # rows for leave-one-out, which needs them all
MOST_GROUPS = 5_000
_SCORED_DRAWS = 1000


@dataclass(frozen=True)
class Sections:
    fit: Any
    plot: Any

    def all(self) -> dict[str, list[Block]]:
        parts: dict[str, Callable[[], Iterator[Block]]] = {
            "Data": self.data,
            "Model": self.model,
            "Convergence": self.convergence,
            "Effects": self.effects,
            "Survival": self.survival,
            "Places": self.places,
            "Groups": self.groups,
            "Hyperparameters": self.hyperparameters,
            "Checks": self.checks,
            "Versions": lambda: iter([tabulate.versions(self.fit)]),
        }
        return {name: blocks for name, part in parts.items() if (blocks := list(_as_far_as_possible(part)))}

    @property
    def study(self) -> Any:
        return self.fit.definition.study

    @property
    def dynamic(self) -> bool:
        return self.fit.definition.family == "dynamic"

    def data(self) -> Iterator[Block]:
        definition = self.fit.definition
        yield Text(
            [
                f"{line}."
                for line in describe_study(self.study, definition.sites if definition.formula.field else None)
            ]
        )
        if (table := tabulate.covariates(self.study)).rows:
            yield table

    def model(self) -> Iterator[Block]:
        cuts = [f"{self.fit.definition.describe()[-1]}."] if self.dynamic else []
        yield Text([*words.model_words(self.fit.definition), *cuts])
        if (table := tabulate.priors(self.fit.definition)).rows:
            yield table

    def convergence(self) -> Iterator[Block]:
        yield Text(words.run_words(self.fit))
        yield Picture.of("The chains of the parameter that mixed worst.", lambda ax: self.plot.trace(ax=ax))
        yield Picture.of("Their ranks, which are flat if the chains agree.", lambda ax: self.plot.rank(ax=ax))

    def effects(self) -> Iterator[Block]:
        design, plot = self.study.design, self.plot
        varying = [name for name, varies in zip(design.names, design.varying, strict=True) if varies]
        if constant := [name for name in design.names if name not in varying]:
            scale = f"the log {plot._ratio_name}" if plot._has_ratios else "the link's linear predictor"
            yield tabulate.parameters(self.fit, constant, f"Constant effects on {scale}, per unit.")
        # A spline's coefficients mean nothing one by one, so it gets a curve instead.
        bases = {k for k, coding in enumerate(design.codings) if isinstance(coding, Basis)}
        plain = [
            n
            for n, parts in zip(design.names, design.products, strict=True)
            if not bases & {c for c, _ in parts}
        ]
        rows = np.cumsum([len(plot._times_or_typical(None)) if name in varying else 1 for name in plain])
        if shown := plain[: np.searchsorted(rows, MOST_FOREST_ROWS, "right")]:
            cut = f" These are the first {len(shown)} of {len(plain):,}." if len(shown) < len(plain) else ""
            size = forest_size(rows[len(shown) - 1])
            yield Picture.of(
                f"The effects, with their 95% intervals.{cut}", partial(plot.forest, shown, None, None), size
            )
        if self.dynamic:
            varying = [name for name in varying if name in plain]
            yield from _panels(varying, "The effect of {} over time, in its 95% band.", plot.effect)
            splined = [name for k in sorted(bases) for name, _ in uses(design.codings[k].expression)]
            yield from _panels(
                splined, "The hazard ratio along {}.", lambda name, ax: plot.relative_risk(name, ax=ax)
            )
            baselines = self.fit.definition.baseline_names
            cut = f" These are 6 of the {len(baselines):,} strata." if len(baselines) > 6 else ""
            caption = f"The baseline hazard, at the covariates' means.{cut}"
            yield Picture.of(caption, partial(plot.effect, baselines[:6], ratio=True))
        elif design.names:
            caption = f"The risk along {design.names[0]}, beside the partial-likelihood fits of two links."
            yield Picture.of(caption, lambda ax: plot.relative_risk(ax=ax))
            caption = "The two links' residuals. A link that fits follows the diagonal."
            yield Picture.of(caption, lambda ax: plot.residuals(ax=ax))
        if any(design.varying):
            yield tabulate.variation(self.fit.variation())

    @cached_property
    def population(self) -> dict[str, Any]:
        """The options of `standardize`. Its curves cost more than their subjects' sampling error is worth."""
        table, weights = fitted_subjects(self.study)
        options = {"draws": DRAWS} | self.plot._from_entry({})
        if len(table) <= MOST_AVERAGED:
            return options
        return options | {"population": table.frame.iloc[_systematic(self._risk(table.frame), weights)]}

    def _risk(self, frame: pd.DataFrame) -> np.ndarray:
        """A rough log hazard for each of the fit's rows in `frame`."""
        effects = [self.fit.draws.parameters[name].mean() for name in self.study.design.names]
        return (self.study.x @ np.array(effects))[frame.index]

    @property
    def averaged(self) -> str:
        sample = f"{MOST_AVERAGED} of the subjects, spread evenly by risk"
        return sample if "population" in self.population else "the subjects"

    def survival(self) -> Iterator[Block]:
        plot, times = self.plot, self.plot._round_times([0.1, 0.25, 0.5, 0.75, 0.9])
        table = self.fit.standardize(np.union1d(plot._grid({}, 25), times), **self.population)
        caption = f"Survival, averaged over {self.averaged}."
        yield Picture.of(caption, partial(plot._averages, table, options=self.population))
        table = table[table["time"].isin(times)]
        rows = [
            (number(time, 5), *found) for time, found in zip(times, tabulate.estimates(table), strict=True)
        ]
        header = [plot._time_label, table.attrs["quantity"].capitalize(), tabulate.INTERVAL]
        yield Table.of("The same, by when about 10%, 25%, 50%, 75% and 90% of the events fell.", header, rows)

    def places(self) -> Iterator[Block]:
        fields = self.fit.definition.formula.fields
        if fields and len(fields[0].coordinates) == 3:
            yield Note("The field has three dimensions. `fit.plot.field(points)` maps a slice of it.")
            return
        for field in fields[: MOST_PANELS // 2]:
            what = f"the centred field of {field.by}'s effect" if field.by else "the centred field"
            yield from self._maps(self.fit.field(term=field.name, centred=True, draws=DRAWS, grid=50), what)
        if fields and not fields[0].by:
            yield self._survival_map("place", grid=50)

    def groups(self) -> Iterator[Block]:
        for term in self.fit.definition.formula.groups[: MOST_PANELS // 2]:
            labels = self.study.groups[term.name]
            mapped = term.areal and bool(self.study.graph.polygons)
            some = np.arange(0, len(labels.levels), 1 if mapped else -(-len(labels.levels) // MOST_GROUPS))
            if len(some) < len(labels.levels):
                yield Note(f"{len(some):,} of the {len(labels.levels):,} groups of {term.column} are shown.")
            levels = {term.column: np.array(labels.levels, object)[some]}
            table = self.fit.field(levels, term=term.name, draws=DRAWS)
            sizes = np.bincount(labels.codes, self.study.share, len(labels.levels))[some]
            named = (sizes > tabulate.FEWEST_NAMED - 1e-6) & (term.column != self.study.columns.id)
            if mapped:
                yield from self._maps(table, f"the effect of each {term.column}")
                yield self._survival_map(term.column)
            else:
                table.attrs["named"] = False
                draw = partial(self.plot._effect_map, table, show="mean")
                yield Picture.of(f"The effects of {term.name} in order, with their 95% intervals.", draw)
            if named.any():
                yield tabulate.groups(table[named], term.column)

    def _maps(self, table: pd.DataFrame, what: str) -> Iterator[Block]:
        draw = partial(self.plot._effect_map, table)
        yield Picture.of(f"The posterior mean of {what}.", partial(draw, show="mean"), MAP)
        yield Picture.of(f"The probability that {what} is above 0.", partial(draw, show="exceedance"), MAP)

    def _survival_map(self, by: str, **options: Any) -> Picture:
        caption = f"Survival, averaged over {self.averaged}, if they were all in one {by}."
        return Picture.of(
            caption, lambda ax: self.plot.survival_map(ax=ax, by=by, **self.population, **options), MAP
        )

    def hyperparameters(self) -> Iterator[Block]:
        definition = self.fit.definition
        names = [
            n for n, shape in definition.shapes.items() if not shape and n not in self.study.design.names
        ]
        if names:
            yield tabulate.parameters(self.fit, names, "Everything but the effects.", explained=True)
        checked = list(self.fit.prior_check().index)
        checked.sort(key=lambda name: "walk" in name)  # those of the random terms matter most
        yield from _panels(checked, "{}: its posterior against its prior.", self.plot.prior_check)

    def checks(self) -> Iterator[Block]:
        plot, roster, options = self.plot, Roster(self.study), {}
        if len(roster) > MOST_CHECKED:
            chosen = np.random.default_rng(0).choice(len(roster), MOST_CHECKED, replace=False)
            options["subjects"] = roster.index(np.sort(chosen)).to_numpy()
            yield Note(f"These checks use {MOST_CHECKED:,} of the subjects, chosen at random.")
        caption = "The data's own curve should lie in the band of data sets drawn from the fit."
        yield Picture.of(caption, lambda ax: plot.predictive_check(ax=ax, **options))
        yield Picture.of(
            "Cox-Snell residuals should follow the diagonal.", partial(plot.cox_snell, **options)
        )
        frame = self.study.frame
        numeric = [
            n for n in self.study.design.roles if frame[n].dtype != "category" and frame[n].nunique() > 2
        ]
        if numeric:
            caption = f"Mean martingale residuals should stay near 0 along {numeric[0]}."
            yield Picture.of(caption, partial(plot.martingale, numeric[0], points=False, **options))
        if len(self.study.time) > MOST_SCORED:
            yield Note(f"Leave-one-out is left out above {MOST_SCORED:,} rows. `fit.loo()` computes it.")
            return
        loo = self.fit.loo(draws=_SCORED_DRAWS)
        yield Picture.of(
            "Leave-one-out can be trusted for subjects below the line.", partial(plot.pareto_k, loo)
        )
        yield tabulate.score(loo)


def _as_far_as_possible(section: Callable[[], Iterator[Block]]) -> Iterator[Block]:
    """A fit can lack what a figure needs, as when its kernel is not registered. The page then says so."""
    try:
        yield from section()
    except InputError as error:
        yield Note(f"The rest of this section is left out. {error}")


def _panels(names: list[str], caption: str, draw: Callable[[str, Any], object]) -> Iterator[Block]:
    for name in names[:MOST_PANELS]:
        yield Picture.of(caption.format(name), partial(draw, name), PANEL)
    if len(names) > MOST_PANELS:
        yield Note(f"These are the first {MOST_PANELS} of {len(names):,}. `fit.plot` draws the others.")


def _systematic(risk: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Subjects at even steps of weight through the order of their risk."""
    order = np.argsort(risk, kind="stable")
    total = np.cumsum(weights[order])
    return order[np.searchsorted(total, (np.arange(MOST_AVERAGED) + 0.5) / MOST_AVERAGED * total[-1])]
