"""A formula and a table, checked once and turned into the arrays that a model fits."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.data import ties as coarse
from jaxsurv.data.design import Design
from jaxsurv.data.graph import Graph
from jaxsurv.data.graph_sources import graph_from
from jaxsurv.data.labels import Labels
from jaxsurv.data.outcome import FollowUp, open_ends, read_outcome
from jaxsurv.data.predictors import PredictorCoding, Predictors, check_identified
from jaxsurv.data.subjects import SubjectColumns, Subjects
from jaxsurv.data.table import Table, read_table
from jaxsurv.data.ties import Lattice
from jaxsurv.errors import InputError, check_choice, nearest, quoted
from jaxsurv.spec.terms import Formula, merge_roles, variable_uses

_MISSING_OPTIONS = ("error", "drop")
_MIN_SUMMED_CELLS = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Study:
    """The n rows kept, in the input's order. The arrays are read-only, and what is not used is None or empty.

    A row is at risk for certain over (start, left]. Its event lies in (left, time], or at `time` if they
    are equal. A subject has at most one such window, on its last row.
    """

    frame: pd.DataFrame  # the columns used: float64, int64, bool, or categorical with text levels
    coding: PredictorCoding
    time: np.ndarray  # (n,) float64: above 0 for an event, at least 0 otherwise
    event: np.ndarray  # (n,) bool
    x: np.ndarray  # (n, p) float64, uncentred
    share: np.ndarray  # (n,) weight in training means: `weight` times the row's share of its subject's time
    start: np.ndarray | None = None  # (n,) entry times, for `Surv(start, stop, status)`
    left: np.ndarray | None = None  # (n,), if any row has a window
    lattice: Lattice | None = None  # if ties are grouped
    subject: np.ndarray | None = None  # (n,) codes from 0, under `id=`
    subject_labels: np.ndarray | None = None  # each code's id
    weight: np.ndarray | None = None  # (n,) above 0, and constant within a subject
    background: np.ndarray | None = None  # (n,) the population's hazard at the row's exit
    offset: np.ndarray | None = None  # (n,)
    stratum: Labels | None = None
    groups: dict[str, Labels] = field(default_factory=dict)  # by the term's name
    graph: Graph | None = None
    coordinates: np.ndarray | None = None  # (n, d); with `lonlat`, (n, 3) km
    by: dict[str, np.ndarray] = field(default_factory=dict)  # (n,) uncentred, by the field's name: "age.gp"
    columns: SubjectColumns = field(default_factory=SubjectColumns)
    dropped: int = 0  # rows left out for missing values
    weightless: int = 0  # and for a weight of 0

    def __post_init__(self) -> None:
        for array in (*vars(self).values(), *self.by.values()):
            if isinstance(array, np.ndarray):
                array.setflags(write=False)

    @property
    def design(self) -> Design:
        return self.coding.design

    @property
    def unit(self) -> float | None:
        """The width of the windows, if ties are grouped."""
        return self.lattice.unit if self.lattice else None

    @cached_property
    def exposure(self) -> np.ndarray:
        """Each row's time at risk, up to the middle of any window."""
        return FollowUp(self.time, self.event, self.start, self.left).exposure

    @property
    def single(self) -> np.ndarray:
        """Which rows are one whole subject: its only row, of weight 1."""
        single = np.ones(len(self.time), bool) if self.weight is None else self.weight == 1
        return single if self.subject is None else single & (np.bincount(self.subject) == 1)[self.subject]

    def total(self, values: np.ndarray) -> float:
        """The sum over rows, each counted as often as its weight says."""
        return float(values.sum() if self.weight is None else self.weight @ values)

    def predictors(self, new: object) -> Predictors:
        """The predictors of any frame or file, coded as this study's are."""
        return self.coding.read(new)

    def to_dict(self) -> dict[str, Any]:
        """All that `frame` does not hold, as JSON."""
        used = {
            "lattice": self.lattice and asdict(self.lattice),
            "graph": self.graph and self.graph.to_dict(),
            "weightless": self.weightless,
        } | asdict(self.columns)
        given = {key: value for key, value in used.items() if value}
        return {"design": self.design.to_dict(), "dropped": self.dropped} | given

    @classmethod
    def from_dict(cls, formula: Formula, saved: Mapping[str, Any], frame: pd.DataFrame) -> "Study":
        study = read_study(
            formula,
            frame,
            design=Design.from_dict(formula, saved["design"]),
            graph=Graph.from_dict(saved["graph"]) if "graph" in saved else None,
            ties=Lattice(**saved["lattice"]) if "lattice" in saved else "exact",
            id=saved.get("id"),
            weights=saved.get("weights"),
            background=saved.get("background"),
        )
        return replace(study, dropped=saved["dropped"], weightless=saved.get("weightless", 0))


def read_study(
    formula: Formula,
    data: object,
    *,
    graph: object = None,
    id: str | None = None,
    weights: str | None = None,
    background: str | None = None,
    ties: str | Lattice = "exact",
    missing: str = "error",
    encoding: str | None = None,
    design: Design | None = None,
) -> Study:
    """Read and check a frame or file. A given `design` or lattice is used in place of one learnt from it."""
    if not isinstance(ties, Lattice):
        check_choice("ties", ties, coarse.CHOICES)
    columns = SubjectColumns.checked(formula, id=id, weights=weights, background=background)
    regions = _read_regions(formula, graph, encoding)
    complete, dropped = _read_complete(formula, data, columns, design, missing, encoding)
    table = columns.weighted_rows(complete)
    follow_up = read_outcome(formula.outcome, table)
    subjects = Subjects.read(columns, formula, table, follow_up)
    lattice = ties if isinstance(ties, Lattice) else coarse.choose(ties, formula, follow_up, subjects)
    follow_up = (lattice.group(follow_up, subjects) if lattice else follow_up).with_exposed_events()
    coding = PredictorCoding.learn(formula, table, regions, subjects.share, design)
    predictors = coding.encode(table)
    check_identified(coding, predictors, subjects.codes, weighted=subjects.weight is not None)
    frame = table.frame.reset_index(drop=True)
    for name in frame.select_dtypes("category") if dropped or table is not complete else ():
        frame[name] = frame[name].cat.remove_unused_categories()
    return Study(
        frame=frame,
        coding=coding,
        **vars(follow_up),
        **vars(predictors),
        share=subjects.share,
        lattice=lattice,
        subject=subjects.codes,
        subject_labels=subjects.labels,
        weight=subjects.weight,
        background=subjects.background,
        graph=regions,
        columns=columns,
        dropped=dropped,
        weightless=len(complete) - len(table),
    )


def _read_regions(formula: Formula, graph: object, encoding: str | None) -> Graph | None:
    areal = [term for term in formula.groups if term.areal]
    if areal and graph is None:
        raise InputError(
            f"`{areal[0].kind}()` needs `graph=`: an edge list, a labelled matrix, a graph file or polygons."
        )
    if graph is not None and not areal:
        raise InputError("`graph=` is given, but no term uses it. Add `icar(region)` or `bym2(region)`.")
    return graph_from(graph, encoding, column=areal[0].column) if areal else None


def _read_complete(
    formula: Formula,
    data: object,
    columns: SubjectColumns,
    design: Design | None,
    missing: str,
    encoding: str | None,
) -> tuple[Table, int]:
    """The rows that have every value, and the number of others."""
    if missing not in _MISSING_OPTIONS:
        hint = nearest(str(missing), _MISSING_OPTIONS)
        raise InputError(f'`missing` must be "error" or "drop", not {missing!r}.{hint}')
    roles = merge_roles([*formula.roles.items(), *(design.roles.items() if design else ()), *columns.uses])
    source = read_table(data, roles, encoding)
    _refuse_totals_row(source)
    covariates = [use for variable in formula.variables for use in variable_uses(variable)]
    others = dict([*covariates, *formula.special_uses, *columns.uses])
    table = source.complete(
        missing == "drop",
        'Fill them in, or pass `missing="drop"` to leave those rows out.',
        [name for name in open_ends(formula.outcome) if name not in others],
    )
    _refuse_too_few_rows(table, source)
    return table, len(source) - len(table)


def _refuse_totals_row(table: Table) -> None:
    """A last row that is the sum of enough cells above it is no coincidence, whatever its label."""
    summed = {}
    for name in table.frame.select_dtypes("number") if len(table) > 2 else ():
        above, last = np.split(table.values(name), [-1])
        with np.errstate(all="ignore"):
            if last > np.fmax.reduce(np.abs(above)) and abs(np.nansum(above) / last - 1) < 1e-6:
                summed[name] = np.count_nonzero(np.abs(above) > 0)
    if sum(summed.values()) >= _MIN_SUMMED_CELLS:
        is_last = np.arange(len(table)) == len(table) - 1
        table.refuse(is_last, f"The total of {quoted(summed)} is", "Remove the totals row.")


def _refuse_too_few_rows(table: Table, source: Table) -> None:
    if len(table) >= 2:
        return
    problem = f"The data have {'one row' if len(table) else 'no rows'}"
    if len(source) > len(table):
        worst = source.frame.isna().sum().idxmax()
        problem += (
            f" left after dropping {len(source) - len(table):,} with missing values, mostly in `{worst}`"
        )
    raise InputError(f"{problem}. A model needs at least two.")
