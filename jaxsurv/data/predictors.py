"""All that the terms need from a row, read in one way for fitting and for prediction."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxsurv.data.design import Design
from jaxsurv.data.evaluate import as_factor, evaluate, numbers
from jaxsurv.data.geometry import to_cartesian
from jaxsurv.data.graph import Graph
from jaxsurv.data.labels import Labels, join
from jaxsurv.data.rank import check_rank, check_rank_within
from jaxsurv.data.table import Table, read_table
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.spec.expression import Role, uses
from jaxsurv.spec.terms import FieldTerm, Formula, GroupTerm, merge_roles

MAX_STRATA = 500
MAX_OFFSET = 500  # its exponential must stay finite

_LATITUDES, _LONGITUDES = {"lat", "latitude"}, {"lon", "long", "lng", "longitude"}


@dataclass(frozen=True, eq=False)
class Predictors:
    x: np.ndarray  # (n, p) uncentred
    offset: np.ndarray | None  # (n,)
    stratum: Labels | None
    groups: dict[str, Labels]  # by the term's name; -1 where the group is unseen or its column is absent
    coordinates: np.ndarray | None  # (n, d), or None if their columns are absent; with `lonlat`, (n, 3) km
    by: dict[str, np.ndarray]  # (n,) uncentred, by the field's name


@dataclass(frozen=True, eq=False)
class PredictorCoding:
    """What was learnt from the training rows that codes any others."""

    formula: Formula
    design: Design
    strata: tuple[tuple[str, ...], ...]  # each stratum's label in each variable
    groups: dict[str, tuple[str, ...]]  # each term's levels

    @classmethod
    def learn(
        cls, formula: Formula, table: Table, graph: Graph | None, share: np.ndarray, design: Design | None
    ) -> "PredictorCoding":
        groups = {}
        for term in formula.groups:
            labels = tuple(as_factor(table.values(term.column)).categories)
            if len(labels) == 1:
                raise InputError(
                    f"`{term.column}` is constant: every row has `{labels[0]}`. Remove `{term.kind}()`."
                )
            groups[term.name] = graph.labels if graph and term.areal else labels
            if term.areal:
                _refuse_two_spellings(labels, groups[term.name], term.column)
        return cls(
            formula, design or Design.learn(formula, table, share), _learn_strata(formula, table), groups
        )

    @property
    def roles(self) -> dict[str, Role]:
        """The data columns that `read` uses, with how each is read."""
        return merge_roles([*self.design.roles.items(), *self.formula.special_uses])

    @property
    def optional(self) -> set[str]:
        """The columns that new rows may lack: those of places and groups, which can be averaged over."""
        formula = self.formula
        needed = {name for part in (*formula.strata, *formula.offsets) for name, _ in uses(part)}
        places = formula.field.coordinates if formula.field else ()
        return {*places, *(term.column for term in formula.groups)} - needed - set(self.design.roles)

    def read(self, data: object) -> Predictors:
        table = read_table(data, self.roles, optional=self.optional)
        return self.encode(table.complete(drop=False, remedy="Fill them in."))

    def encode(self, table: Table) -> Predictors:
        """`read` for a table that is already read and complete."""
        formula = self.formula
        return Predictors(
            self.design.encode(table),
            _read_offset(formula, table) if formula.offsets else None,
            self._stratum(table) if formula.strata else None,
            {term.name: self._group(term, table) for term in formula.groups},
            read_coordinates(formula.field, table) if formula.field and self._has_places(table) else None,
            {f.name: numbers(f.multiplier, table).copy() for f in formula.fields if f.multiplier},
        )

    def _has_places(self, table: Table) -> bool:
        names = self.formula.fields[0].coordinates
        absent = [name for name in names if name not in table.frame]
        if absent and self.optional.intersection(names, table.frame):
            raise InputError(
                f"The data have no column {quoted(absent)}. Give all of {quoted(names)}, or none."
            )
        return not absent

    def _stratum(self, table: Table) -> Labels:
        known, parts = pd.MultiIndex.from_tuples(self.strata), []
        for expression, levels in zip(self.formula.strata, known.levels, strict=True):
            factor = as_factor(evaluate(expression, table))
            parts.append(
                join(factor.categories.tolist(), levels.tolist(), f"`{expression.text}`")[factor.codes]
            )
        codes = pd.MultiIndex.from_arrays(known.codes).get_indexer(pd.MultiIndex.from_arrays(parts))
        names = tuple(", ".join(labels) for labels in self.strata)
        if (codes < 0).any():
            row = np.argmax(codes < 0)
            unseen = ", ".join(as_factor(evaluate(part, table))[row] for part in self.formula.strata)
            problem = f"`{_strata_text(self.formula)}` has an unseen stratum, such as {quoted([unseen])},"
            table.refuse(codes < 0, problem, f"The model knows {quoted(names)}.{nearest(unseen, names)}")
        return Labels(codes, names)

    def _group(self, term: GroupTerm, table: Table) -> Labels:
        levels = self.groups[term.name]
        if term.column not in table.frame:
            return Labels(np.full(len(table), -1), levels)
        factor = as_factor(table.values(term.column))
        positions = join(factor.categories.tolist(), levels, f"`{term.column}`")
        if term.areal and (absent := factor.categories[positions < 0].tolist()):
            table.refuse(
                positions[factor.codes] < 0,
                f"The graph has no region {quoted(absent)}, which `{term.column}` has",
                f"Its {len(levels):,} regions are {quoted(levels, 4)}.{nearest(absent[0], levels[:10_000])} "
                "Regions are joined by label. An edge list needs a row for each island, with no neighbour, "
                "or `js.read_graph(edges, regions=...)`.",
            )
        return Labels(positions[factor.codes], levels)


def _refuse_two_spellings(labels: tuple[str, ...], regions: tuple[str, ...], column: str) -> None:
    positions = pd.Series(join(labels, regions, f"`{column}`"))
    for position in positions[positions.duplicated() & (positions >= 0)]:
        spellings = [labels[index] for index in np.flatnonzero(positions == position)]
        raise InputError(
            f"`{column}` has {quoted(spellings)}, and the graph has only `{regions[position]}`. "
            "If they are one region, spell it in one way; if not, add the other to the graph."
        )


def _strata_text(formula: Formula) -> str:
    return f"strata({', '.join(expression.text for expression in formula.strata)})"


def _learn_strata(formula: Formula, table: Table) -> tuple[tuple[str, ...], ...]:
    if not formula.strata:
        return ()
    crossed = pd.MultiIndex.from_arrays(
        [as_factor(evaluate(part, table)) for part in formula.strata]
    ).unique()
    if len(crossed) > MAX_STRATA:
        raise InputError(
            f"`{_strata_text(formula)}` gives {len(crossed):,} strata; the limit is {MAX_STRATA}. "
            f"For many groups, write `frailty({formula.strata[0].text})`."
        )
    return tuple(crossed[np.lexsort(crossed.codes[::-1])])


def _read_offset(formula: Formula, table: Table) -> np.ndarray:
    offset = np.sum([numbers(expression, table) for expression in formula.offsets], axis=0)
    problem = (
        f"The offset {quoted(expression.text for expression in formula.offsets)} is beyond ±{MAX_OFFSET}"
    )
    table.refuse(
        np.abs(offset) > MAX_OFFSET, problem, "It is added to the log hazard: write `offset(log(x))`."
    )
    return offset


def read_coordinates(field: FieldTerm, table: Table) -> np.ndarray:
    """(n, d) in the data's units or, with `lonlat`, (n, 3) km."""
    coordinates = np.stack([table.values(name) for name in field.coordinates], axis=1, dtype=np.float64)
    if not field.lonlat:
        return coordinates
    (east, north), (lon, lat) = field.coordinates, coordinates.T
    table.refuse(
        np.abs(coordinates).max(axis=1) > 360,
        f"`{east}` and `{north}` are not degrees",
        "If they are projected, leave out `lonlat=True`.",
    )
    swapped = f"The order is longitude, latitude: are they swapped? Write `gp({north}, {east}, lonlat=True)`."
    table.refuse(np.abs(lat) > 90, f"The latitude `{north}` is beyond 90", swapped)
    if east.casefold() in _LATITUDES and north.casefold() in _LONGITUDES:
        raise InputError(f"`gp()` has `{east}` before `{north}`. {swapped}")
    return to_cartesian(np.column_stack([lon, lat]))


def check_identified(
    coding: PredictorCoding, training: Predictors, subject: np.ndarray | None, weighted: bool
) -> None:
    """Refuse a term that the training rows cannot tell from the others."""
    formula, names = coding.formula, coding.design.names
    check_rank(training.x, names)
    if training.stratum and names:
        check_rank_within(training.x, names, training.stratum.codes)
    if formula.field and training.coordinates is not None:
        _check_places(formula.field, training.coordinates)
    units = (
        {"frailty()": np.arange(len(training.x)) if subject is None else subject}
        if formula.frailty and not weighted
        else {}
    )
    units |= {f"frailty({t.column})": training.groups[t.name].codes for t in formula.groups if not t.areal}
    seen: dict[bytes, str] = {}
    for term, codes in units.items():
        if (other := seen.setdefault(pd.factorize(codes)[0].tobytes(), term)) != term:
            raise InputError(f"`{other}` and `{term}` group the rows in the same way. Keep one.")


def _check_places(field: FieldTerm, coordinates: np.ndarray) -> None:
    if (coordinates == coordinates[0]).all():
        raise InputError(
            f"Every row has the same {quoted(field.coordinates)}, and a field needs at least two sites. "
            "Remove `gp()` from the formula."
        )
    names = [name.casefold() for name in field.coordinates]
    if field.lonlat or not _LONGITUDES & {*names}:
        return
    latitudes = np.abs(coordinates[:, [name in _LATITUDES for name in names]])
    # Nearer the equator a degree is much the same length either way.
    if latitudes.size and 15 < latitudes.max() <= 90:
        east, north = (
            next(n for n in field.coordinates if n.casefold() in kind) for kind in (_LONGITUDES, _LATITUDES)
        )
        raise InputError(
            f"{quoted(field.coordinates)} look like degrees, which are not the same length east and north. "
            f"Write `gp({east}, {north}, lonlat=True)`, or rename the columns if they are projected already."
        )
