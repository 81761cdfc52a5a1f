"""A dynamic fit's fields, regions and groups, and population averages over them."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxsurv.data.table import Table
from jaxsurv.dynamic.definition import Definition
from jaxsurv.errors import InputError, check_choice
from jaxsurv.prediction.new import Columns
from jaxsurv.prediction.request import DRAWS, Options, Request
from jaxsurv.prediction.standardize import Population
from jaxsurv.results import tables
from jaxsurv.results.predicted import PredictedFit
from jaxsurv.spec.terms import FieldTerm, GroupTerm

if TYPE_CHECKING:
    from jaxsurv.prediction.dynamic import DynamicPredictor

FIELD_DRAWS = 4000  # a field's draws are cheap, and exceedance probabilities near 0 or 1 need many
MOST_FIELD_VALUES = 1 << 27  # in one array of draws


class MappedFit(PredictedFit[Definition]):
    @cached_property
    def _predictor(self) -> "DynamicPredictor":
        from jaxsurv.prediction.dynamic import DynamicPredictor  # imports JAX

        return DynamicPredictor(self.definition, self.draws)

    def field(
        self,
        points: object = None,
        *,
        term: str | None = None,
        threshold: float = 0.0,
        centred: bool = False,
        grid: int = 60,
        draws: int = FIELD_DRAWS,
    ) -> pd.DataFrame:
        """A field's or a group's effect on the log hazard, and the chance that it exceeds `threshold`.

        `points` is a table or an array of places, or for a group term, labels. By default they are a `grid`
        near the sites, or every group. `term` is a name such as "gp", "age.gp" or "district". `centred`
        measures the effect from its average over the fitted subjects, which is better known.
        """
        options = Options.check({"threshold": threshold, "centred": centred, "grid": grid, "draws": draws})
        found = self._term(term)
        table = self._points(found, points, options.grid)
        thinned = self._predictor.thinned(options.draws)
        effect = thinned.fields.get(found.name) or thinned.groups[found.name]
        level, parts = effect.among_subjects[0].astype(np.float32) if centred else 0, []
        for _, values in self._predictor.term(table, found.name, options.draws):
            values = values - level
            parts.append(np.c_[tables.summaries(values), np.mean(values > options.threshold, axis=1)])
        labels = table.frame.rename(columns=tables.column_name)
        result = tables.labelled(np.concatenate(parts), labels, names=(*tables.SUMMARY, "exceedance"))
        per = f" per unit of {found.by}" if isinstance(found, FieldTerm) and found.by else ""
        result.attrs = table.frame.attrs | {
            "term": found.name,
            "quantity": f"log {self._words('hazard')} ratio{per}",
        }
        return self._marked(result)

    def field_draws(
        self, points: object = None, *, term: str | None = None, grid: int = 60, draws: int = DRAWS
    ) -> np.ndarray:
        """(draw, place): the rows of `field`, drawn jointly."""
        options, found = Options.check({"grid": grid, "draws": draws}), self._term(term)
        table = self._points(found, points, options.grid)
        if len(table) * (count := len(self._predictor.thinned(options.draws).kept)) > MOST_FIELD_VALUES:
            raise InputError(
                f"{count:,} draws at {len(table):,} places are too many for one array. Lower `draws`, or use "
                "`field()`."
            )
        self._warn(stacklevel=3)
        blocks = self._predictor.term(table, found.name, options.draws, joint=True)
        return np.concatenate([values for _, values in blocks]).T

    def _term(self, name: str | None) -> FieldTerm | GroupTerm:
        formula = self.definition.formula
        terms: list[FieldTerm | GroupTerm] = [
            *formula.fields,
            *sorted(formula.groups, key=lambda t: not t.areal),
        ]
        if not terms:
            raise InputError(
                "The model has no field or groups. Add `gp()`, `icar()`, `bym2()` or `frailty(g)`."
            )
        names = [term.name for term in terms]
        check_choice("term", names[0] if name is None else name, names)
        return terms[0 if name is None else names.index(name)]

    def _points(self, term: FieldTerm | GroupTerm, points: object, grid: int) -> Table:
        names = list(term.coordinates) if isinstance(term, FieldTerm) else [term.column]
        if points is None:
            return Table(self._grid(grid) if isinstance(term, FieldTerm) else self._levels(term))
        if isinstance(points, list | tuple | np.ndarray | pd.Series | pd.Index) and not any(
            isinstance(row, dict) for row in list(points[:1])
        ):
            rows = points if isinstance(points, np.ndarray) else np.array(list(points), object)
            rows = rows.reshape(-1, 1) if len(names) == 1 and rows.ndim < 2 else np.atleast_2d(rows)
            if rows.ndim != 2 or rows.shape[1] != len(names):
                raise InputError(f"`points` must have a row for each place, holding {', '.join(names)}.")
            points = pd.DataFrame(rows, columns=names)
        table = Columns({name: self._columns.roles[name] for name in names}).read(points, "points")
        table.frame.attrs = {}
        return table

    def _grid(self, size: int) -> pd.DataFrame:
        from jaxsurv.prediction.places import default_grid

        if (field := self.definition.formula.field) is None:
            raise InputError(
                '`by="place"` needs a `gp()` in the formula. For regions, give their column\'s name.'
            )
        sites = self.definition.sites
        rows = np.unique(sites.of_row, return_index=True)[1][~sites.remote]
        return default_grid(
            self.definition.study.frame[list(field.coordinates)].iloc[rows], field.lonlat, size
        )

    def _levels(self, term: GroupTerm) -> pd.DataFrame:
        levels = self.definition.study.groups[term.name].levels
        return pd.DataFrame({term.column: pd.Categorical(levels, levels)})

    def _moves(self, by: object, grid: int) -> pd.DataFrame:
        if isinstance(by, str):
            if by == "place" and by not in self._columns.roles:
                return self._grid(grid)
            for term in self.definition.formula.groups:
                if term.areal and term.column == by and by in self._columns.optional:
                    return self._levels(term)  # those with no subjects too
        return super()._moves(by, grid)

    def _averages(
        self, population: Population, moves: pd.DataFrame, request: Request
    ) -> Iterator[np.ndarray]:
        from jaxsurv.prediction.maps import moved_averages, shifting_terms

        if terms := shifting_terms(self._predictor, moves):
            return moved_averages(self._predictor, population, moves, terms, request)
        return super()._averages(population, moves, request)
