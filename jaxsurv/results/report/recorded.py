"""The sections that need only what a fit records: its model, data and draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxsurv.data.coding import Basis
from jaxsurv.data.description import describe_study
from jaxsurv.results.figures.forest import forest_size
from jaxsurv.results.report import tabulate, words
from jaxsurv.results.report.blocks import Block, Picture, Text, panels
from jaxsurv.spec.expression import uses

MOST_FOREST_ROWS = 30
MOST_BASELINES = 6
MOST_PARTIAL_ROWS = 50_000  # for figures that maximise a partial likelihood


@dataclass(frozen=True)
class Recorded:
    fit: Any
    plot: Any

    @property
    def parts(self) -> dict[str, Callable[[], Iterator[Block]]]:
        return {
            "Data": self.data,
            "Model": self.model,
            "Convergence": self.convergence,
            "Effects": self.effects,
            "Hyperparameters": self.hyperparameters,
            "Versions": lambda: iter([tabulate.versions(self.fit)]),
        }

    def data(self) -> Iterator[Block]:
        definition = self.fit.definition
        lines = describe_study(definition.study, definition.sites if definition.formula.field else None)
        yield Text([f"{line}." for line in lines])
        if (table := tabulate.covariates(definition.study)).rows:
            yield table

    def model(self) -> Iterator[Block]:
        yield Text(words.model_words(self.fit.definition))
        if (table := tabulate.priors(self.fit.definition)).rows:
            yield table

    def convergence(self) -> Iterator[Block]:
        yield Text(words.run_words(self.fit))
        yield Picture("The chains of the parameter that mixed worst.", partial(self.plot.trace, None))
        yield Picture("Their ranks, which are flat if the chains agree.", partial(self.plot.rank, None))

    def effects(self) -> Iterator[Block]:
        definition, plot = self.fit.definition, self.plot
        design = definition.study.design
        varying = {name for name, varies in zip(design.names, design.varying, strict=True) if varies}
        if constant := [name for name in design.names if name not in varying]:
            scale = f"the log {plot._ratio_name}" if plot._has_ratios else "the link's linear predictor"
            yield tabulate.parameters(self.fit, constant, f"Constant effects on {scale}, per unit.")
            if plot._has_ratios:
                yield tabulate.ratios(self.fit, constant, plot._ratio_name + plot._given)
        # A spline's coefficients mean nothing one by one, so it gets a curve instead.
        bases = {k for k, coding in enumerate(design.codings) if isinstance(coding, Basis)}
        products = dict(zip(design.names, design.products, strict=True))
        plain = [name for name, parts in products.items() if not bases & {k for k, _ in parts}]
        yield from self._forest(plain, varying)
        if definition.family == "dynamic":
            splined = [name for k in sorted(bases) for name, _ in uses(design.codings[k].expression)]
            yield from self._paths([name for name in plain if name in varying], splined)
        elif (
            plain and not definition.covariates.intercept and len(definition.study.time) <= MOST_PARTIAL_ROWS
        ):
            caption = f"The risk along {plain[0]}, beside the partial-likelihood fits of two links."
            yield Picture(caption, lambda ax: plot.relative_risk(plain[0], ax=ax))
            caption = "The two links' residuals. A link that fits follows the diagonal."
            yield Picture(caption, lambda ax: plot.residuals(ax=ax))
        if varying:
            yield tabulate.variation(self.fit.variation())

    def _forest(self, names: list[str], varying: set[str]) -> Iterator[Block]:
        times = len(self.plot._times_or_typical(None))
        rows = np.cumsum([times if name in varying else 1 for name in names])
        if shown := names[: np.searchsorted(rows, MOST_FOREST_ROWS, "right")]:
            cut = f" These are the first {len(shown)} of {len(names):,}." if len(shown) < len(names) else ""
            draw, size = partial(self.plot.forest, shown, None, None), forest_size(rows[len(shown) - 1])
            yield Picture(f"The effects, with their 95% intervals.{cut}", draw, size)

    def _paths(self, varying: list[str], splined: list[str]) -> Iterator[Block]:
        plot, baselines = self.plot, self.fit.definition.baseline_names
        yield from panels(varying, "The effect of {} over time, in its 95% band.", plot.effect)
        yield from panels(
            splined, "The hazard ratio along {}.", lambda name, ax: plot.relative_risk(name, ax=ax)
        )
        cut = f" These are {MOST_BASELINES} of the {len(baselines):,} strata." * (
            len(baselines) > MOST_BASELINES
        )
        draw = partial(plot.effect, baselines[:MOST_BASELINES], ratio=True)
        yield Picture(f"The baseline hazard, at the covariates' means.{cut}", draw)

    def hyperparameters(self) -> Iterator[Block]:
        definition = self.fit.definition
        effects = set(definition.study.design.names)
        if names := [name for name, shape in definition.shapes.items() if not shape and name not in effects]:
            yield tabulate.parameters(self.fit, names, "The model's other parameters.", explained=True)
        checked = sorted(self.fit.prior_check().index, key=lambda name: "walk" in name)  # random terms first
        yield from panels(checked, "{}: its posterior against its prior.", self.plot.prior_check)
