"""Population hazards from a life table, for relative survival."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.data.evaluate import as_factor
from jaxsurv.data.labels import join
from jaxsurv.data.table import Table, read_table
from jaxsurv.errors import InputError, check_choice, nearest, quoted
from jaxsurv.spec.expression import Role, clean_name

YEARS = {"years": 1.0, "months": 1 / 12, "weeks": 7 / 365.25, "days": 1 / 365.25}
OLDEST = 130
YEARS_CARRIED = 10  # past a table's last period, since tables appear years late
HIGHEST_HAZARD = 20  # a year

_ROUNDING = 1e-9  # years: 365.25 days reach the next birthday
_NUMBER = r"([0-9]+(?:\.[0-9]+)?)"
_BAND = re.compile(rf"(<|under )?[^\d-]*?{_NUMBER}(?: ?(?:-|\u2013|to|,) ?{_NUMBER})?\D*", re.IGNORECASE)


def population_hazards(
    data: object,
    life_table: object,
    *,
    time_unit: str,
    time: str = "time",
    age: str | None = "age",
    year: str | None = "year",
    by: str | Sequence[str] = "sex",
    hazard: str | None = None,
    death_probability: str | None = None,
    survival_probability: str | None = None,
    age_unit: str = "years",
    hazard_unit: str = "years",
    per: float = 1,
    table_columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> np.ndarray:
    """Each row's population hazard at its exit, per `time_unit`, or NaN where the row lacks a value.

    Args:
        data: the study, as a frame or file.
        life_table: a frame or file with a row for each age, year and level of `by`. An age or a year is the
            start of a band, in years, and may be written as `1-4`, `85+` or `2000-2004`.
        time_unit: of `time` and of the result: "years", "months", "weeks" or "days".
        time: the column of the time at exit.
        age: the column of the age at time 0, in `age_unit`; None if `time` is itself the age.
        year: the column of the calendar year at time 0, such as 2004.5, or of dates; None for one period.
        by: the other columns on which the table depends.
        hazard: the table's column of death rates, per `hazard_unit`. Give this or one of the next two.
        death_probability: its column of probabilities of dying within a year.
        survival_probability: its column of probabilities of surviving a year.
        per: the number of people to whom the table's values refer, such as 100_000.
        table_columns: the table's names, where they are not "age", "year" and those in `by`: {"age": "x"}.
        encoding: a text file's encoding.
    """
    for option, unit in {"time_unit": time_unit, "age_unit": age_unit, "hazard_unit": hazard_unit}.items():
        check_choice(option, unit, tuple(YEARS))
    given = {
        "hazard": hazard,
        "death_probability": death_probability,
        "survival_probability": survival_probability,
    }
    kinds = [kind for kind, column in given.items() if column is not None]
    if len(kinds) != 1:
        raise InputError(f"Name the life table's column of values with one of {quoted(given)}.")
    if not isinstance(per, int | float) or not 0 < per < np.inf:
        raise InputError(f"`per` must be a positive number, not {per!r:.80}.")
    groups = [clean_name(name) for name in ([by] if isinstance(by, str) else by or ())]
    names = {name: name for name in ("age", *["year"] * bool(year), *groups)}
    for name in set(table_columns or {}) - set(names):
        raise InputError(f"`table_columns` renames `{name}`, which is not one of {quoted(names)}.")
    names = {key: clean_name(name) for key, name in (names | dict(table_columns or {})).items()}
    value = clean_name(given[kinds[0]])
    try:
        roles: dict[str, Role] = dict.fromkeys(names.values(), "key")
        table = read_table(life_table, roles | {value: "number"}, encoding)
        table = table.rows(table.frame.notna().any(axis=1).to_numpy())
        Table(table.frame[list(roles)], table.row_word).complete(False, "Fill them in.")
        rates = _yearly_rates(table, value, kinds[0], per, YEARS[hazard_unit])
        lookup = _Lookup(table, names, rates)
    except InputError as error:
        raise InputError(f"The life table: {error}") from None

    time, age, year = clean_name(time), age and clean_name(age), year and clean_name(year)
    roles = dict.fromkeys(groups, "key")
    roles |= dict.fromkeys(filter(None, (time, age, year)), "number")
    source = read_table(_with_decimal_year(data, year), roles, encoding)
    known, rows = source.frame.notna().all(axis=1).to_numpy(), source.complete(True, "")
    for name in filter(None, (time, age)):
        rows.refuse(np.asarray(rows.values(name)) < 0, f"`{name}` is negative", "Correct or remove them.")
    elapsed = np.asarray(rows.values(time)) * YEARS[time_unit] + _ROUNDING
    attained = {"age": elapsed + (np.asarray(rows.values(age)) * YEARS[age_unit] if age else 0)}
    rows.refuse(
        attained["age"] > OLDEST,
        f"The age at exit is over {OLDEST} years",
        f'Check that `{time}` is in `time_unit="{time_unit}"`'
        + (f' and `{age}` in `age_unit="{age_unit}"`. If time is age, pass `age=None`.' if age else "."),
    )
    if year:
        attained["year"] = np.asarray(rows.values(year)) + elapsed
    result = np.full(len(source), np.nan)
    result[known] = lookup.rates_at(rows, attained) * YEARS[time_unit]
    return result


def _with_decimal_year(data: object, year: str | None) -> object:
    if not isinstance(data, pd.DataFrame) or year not in data.select_dtypes(["datetime", "datetimetz"]):
        return data
    dates = data[year].dt
    return data.assign(**{str(year): dates.year + (dates.day_of_year - 1) / (365 + dates.is_leap_year)})


def _yearly_rates(table: Table, name: str, kind: str, per: float, years: float) -> np.ndarray:
    values = np.asarray(table.values(name), np.float64) / per
    table.refuse(values < 0, f"`{name}` is negative", "Correct them.")
    scaled = "If it is for 1,000 or 100,000 people, say so with `per`."
    if kind == "hazard":
        table.refuse(values / years > HIGHEST_HAZARD, f"`{name}` is over {HIGHEST_HAZARD} a year", scaled)
        return values / years
    table.refuse(values > 1, f"The probability `{name}` is above 1", scaled)
    dying = values if kind == "death_probability" else 1 - values
    if np.mean(dying > 0.75) > 0.5:
        other = "survival_probability" if kind == "death_probability" else "death_probability"
        raise InputError(f"By `{name}`, most people die within a year. Is it the `{other}`?")
    with np.errstate(divide="ignore"):
        return -np.log1p(-dying)


class _Lookup:
    """The table's rows, indexed by a code for each of its variables."""

    def __init__(self, table: Table, names: Mapping[str, str], rates: np.ndarray) -> None:
        if not len(table):
            raise InputError("It has no rows.")
        self.starts: dict[str, np.ndarray] = {}
        self.levels: dict[str, list[str]] = {}
        self.limit = {"age": np.inf}
        codes = []
        for key, name in names.items():
            factor = as_factor(table.values(name))
            if key in ("age", "year"):
                first, last = _bands(factor, table, name)
                self.starts[key], index = np.unique(first, return_inverse=True)
                self.limit.setdefault(key, last.max() + 1 + YEARS_CARRIED)
                codes.append(index[factor.codes])
            else:
                self.levels[key] = factor.categories.tolist()
                codes.append(factor.codes)
        self.index, self.rates = pd.MultiIndex.from_arrays(codes), rates
        table.refuse(
            self.index.duplicated(),
            f"A combination of {quoted(names.values())} is repeated",
            "Add the column that tells the rows apart to `by`, or keep one of them.",
        )

    def rates_at(self, rows: Table, attained: Mapping[str, np.ndarray]) -> np.ndarray:
        codes = []
        for key, starts in self.starts.items():
            rows.refuse(
                (attained[key] < starts[0]) | (attained[key] >= self.limit[key]),
                f"The {key} at exit is outside the life table",
                f"Its {key}s run from {starts[0]:g} to {starts[-1]:g}. Check the units, or extend it.",
            )
            codes.append(np.searchsorted(starts, attained[key], "right") - 1)
        for name, levels in self.levels.items():
            factor = as_factor(rows.values(name))
            positions = join(factor.categories.tolist(), levels, f"`{name}`")
            # Where 0/1 meets 1/2, the shared code is no match either, so every label must be known.
            if absent := factor.categories[positions < 0].tolist():
                rows.refuse(
                    positions[factor.codes] < 0,
                    f"The life table has no `{name}` of {quoted(absent)}, which the data have",
                    f"It has {quoted(levels)}.{nearest(absent[0], levels)} Code both in the same way.",
                )
            codes.append(positions[factor.codes])
        rates = np.append(self.rates, np.nan)[self.index.get_indexer(pd.MultiIndex.from_arrays(codes))]
        if (gaps := ~np.isfinite(rates)).any():
            values: list[tuple[str, Any]] = [*self.starts.items(), *self.levels.items()]
            cell = ", ".join(
                f"{key} {known[code[gaps.argmax()]]}".removesuffix(".0")
                for (key, known), code in zip(values, codes, strict=True)
            )
            rows.refuse(gaps, f"The life table gives no finite hazard for {cell}, as needed", "Fill it in.")
        return rates


def _bands(factor: pd.Categorical, table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The first and last numbers of each level, such as `85+`, `1-4` or `<1`."""
    matches = [_BAND.fullmatch(level) for level in factor.categories]
    unread = np.array([match is None for match in matches])
    problem = (
        f"`{name}` should hold numbers or bands such as `1-4` but has {quoted(factor.categories[unread], 3)}"
    )
    table.refuse(unread[factor.codes], problem, "Correct them, or remove rows of totals.")
    ends = [("0" if match[1] else match[2], match[3] or match[2]) for match in matches if match]
    first, last = np.array(ends, float).T
    return first, last
