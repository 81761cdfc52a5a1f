"""Which rows make a subject, how often each counts, and its population's hazard."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxsurv.data.cells import label
from jaxsurv.data.outcome import FollowUp
from jaxsurv.data.rows import Table
from jaxsurv.errors import InputError, quoted
from jaxsurv.spec.expression import Role, clean_name
from jaxsurv.spec.terms import Formula, RightCensored

MAX_WEIGHT = 1e12
_MOST_EXPECTED = 10  # deaths for each one seen; the hazard at exit overstates that before it, but by less
_ROUNDING = 1e-12  # relative: a start that was computed may fall this far short of the stop before it


@dataclass(frozen=True)
class SubjectColumns:
    """The columns that the model's options name."""

    id: str | None = None
    weights: str | None = None
    background: str | None = None

    @classmethod
    def checked(cls, formula: Formula, **given: object) -> "SubjectColumns":
        for option, name in given.items():
            if name is not None and not (isinstance(name, str) and name.strip()):
                raise InputError(
                    f"`{option}` must be the name of a column, not {type(name).__name__}. "
                    "Put the values in the data."
                )
        has_start = isinstance(formula.outcome, RightCensored) and formula.outcome.start
        if formula.frailty and has_start and given["id"] is None:
            raise InputError(
                "With `Surv(start, stop, status)`, `frailty()` needs `id=`, the column that says which rows "
                "belong to one subject. If each row is a subject, number the rows."
            )
        return cls(**{option: clean_name(name) for option, name in given.items() if name is not None})

    @property
    def uses(self) -> list[tuple[str, Role]]:
        found: list[tuple[str | None, Role]] = [
            (self.id, "key"),
            (self.weights, "number"),
            (self.background, "number"),
        ]
        return [(name, role) for name, role in found if name]

    def weighted_rows(self, table: Table) -> Table:
        """The rows whose weight is not 0, once every weight is checked."""
        if self.weights is None:
            return table
        weight, name = _non_negative(table, self.weights, "weight"), self.weights
        table.refuse(
            weight > MAX_WEIGHT, f"The weight `{name}` is over {MAX_WEIGHT:g}", "A weight counts subjects."
        )
        if self.id:
            varies = (
                pd.Series(weight).groupby(pd.factorize(table.values(self.id))[0]).transform("nunique") > 1
            )
            problem = f"The weight `{name}` changes within a subject of `{self.id}`"
            table.refuse(
                varies.to_numpy(), problem, "A weight counts subjects, so give all their rows the same."
            )
        if np.count_nonzero(weight) < 2:
            raise InputError(
                f"The weight `{name}` is 0 in all rows, or all but one. A model needs at least two."
            )
        return table.rows(weight > 0)


@dataclass(frozen=True, eq=False)
class Subjects:
    codes: np.ndarray | None  # (n,)
    labels: np.ndarray | None  # the id of each code
    weight: np.ndarray | None
    background: np.ndarray | None
    share: np.ndarray
    last: np.ndarray  # (n,): whether no later row of the same id follows

    @classmethod
    def read(cls, columns: SubjectColumns, formula: Formula, table: Table, follow_up: FollowUp) -> "Subjects":
        codes = labels = weight = background = None
        share, last = np.ones(len(table)), np.ones(len(table), bool)
        if columns.id:
            codes, distinct = pd.factorize(table.values(columns.id), sort=True)
            labels = np.asarray(distinct)
            last = _last_rows(codes, follow_up, table, columns.id)
            total = np.bincount(codes, follow_up.exposure)[codes]
            share = np.divide(follow_up.exposure, total, out=1 / np.bincount(codes)[codes], where=total > 0)
        if columns.weights:
            weight = _non_negative(table, columns.weights, "weight")
            share = share * weight
            table.refuse(
                formula.frailty & (weight % 1 != 0),
                f"The weight `{columns.weights}` is not a whole number",
                "With `frailty()` a weight counts subjects, each with a frailty of its own.",
            )
        if columns.background:
            background = _read_background(table, columns.background, follow_up, weight)
            table.refuse(
                follow_up.event & ~last,
                f"A subject of `{columns.id}` is followed after its event",
                "With `background=` the event is death, so it ends the subject's last row.",
            )
        return cls(codes, labels, weight, background, share, last)


def _non_negative(table: Table, name: str, meaning: str) -> np.ndarray:
    values = np.array(table.values(name), np.float64)
    table.refuse(values < 0, f"The {meaning} `{name}` is negative", "Correct or remove them.")
    return values


def _read_background(table: Table, name: str, follow_up: FollowUp, weight: np.ndarray | None) -> np.ndarray:
    background = _non_negative(table, name, "population hazard")
    counts = np.ones(len(table)) if weight is None else weight
    expected, seen = counts @ (background * follow_up.exposure), counts @ follow_up.event
    if expected > _MOST_EXPECTED * (seen + 2 * counts.mean()):
        raise InputError(
            f"The population hazard `{name}` would alone give about {expected:,.0f} deaths, and the data "
            f"have {seen:,.0f}. It must be per unit of the data's time: for days, divide a yearly rate by "
            "365.25, or use `js.population_hazards`."
        )
    return background


def _last_rows(codes: np.ndarray, follow_up: FollowUp, table: Table, name: str) -> np.ndarray:
    """Each subject's last row. Rows that overlap are refused; a censored row of no length has no say."""
    start, stop = follow_up.entry, follow_up.time
    rows = np.flatnonzero((stop > start) | follow_up.event)
    rows = rows[np.lexsort((stop[rows], start[rows], codes[rows]))]
    continued = codes[rows[1:]] == codes[rows[:-1]]
    clash = continued & (start[rows[1:]] < stop[rows[:-1]] * (1 - _ROUNDING))
    if clash.any():
        ids = [label(value) for value in pd.unique(table.values(name)[rows[1:][clash]])]
        remedy = "Correct their times." if follow_up.start is not None else "Each starts at time 0."
        table.refuse(
            np.isin(np.arange(len(codes)), np.r_[rows[1:][clash], rows[:-1][clash]]),
            f"The rows of one subject overlap in time (`{name}` {quoted(ids, 3)})",
            f"{remedy} For rows that are at risk side by side, leave out `id=` and write `frailty({name})`.",
        )
    last = np.zeros(len(codes), bool)
    last[rows[np.r_[~continued, True]]] = True
    return last
