"""Checked follow-up times, events and the windows that hold them."""

import unicodedata
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jaxsurv.data.cells import label
from jaxsurv.data.evaluate import as_factor, evaluate, numbers
from jaxsurv.data.rows import Table
from jaxsurv.errors import InputError, listing, nearest, quoted
from jaxsurv.spec.expression import Call, Column, Expression, compared_texts, uses
from jaxsurv.spec.terms import IntervalCensored, RightCensored


@dataclass(frozen=True, eq=False)
class FollowUp:
    """A row is at risk over (start, left]. An event lies in (left, time], or at `time` if they are equal."""

    time: np.ndarray
    event: np.ndarray
    start: np.ndarray | None = None
    left: np.ndarray | None = None

    @property
    def entry(self) -> np.ndarray:
        return np.zeros(len(self.time)) if self.start is None else self.start

    @property
    def exposure(self) -> np.ndarray:
        """Time at risk, up to the middle of any window."""
        return (self.time if self.left is None else self.left / 2 + self.time / 2) - self.entry

    def with_exposed_events(self) -> "FollowUp":
        """An event at time 0 gets half the smallest positive time: with none, its frailty is improper."""
        if not (instant := self.event & (self.time == 0)).any():
            return self
        times = np.concatenate([part for part in (self.time, self.start, self.left) if part is not None])
        half = times[times > 0].min() / 2
        left = None if self.left is None else np.where(instant, half, self.left)
        return replace(self, time=np.where(instant, half, self.time), left=left)


def read_outcome(outcome: RightCensored | IntervalCensored, table: Table) -> FollowUp:
    return _read_surv(outcome, table) if isinstance(outcome, RightCensored) else _read_windows(outcome, table)


def open_ends(outcome: RightCensored | IntervalCensored) -> list[str]:
    """The columns in which an empty or infinite cell is an open end, not a missing value."""
    if isinstance(outcome, RightCensored):
        return []
    return sorted(dict(uses(outcome.left)).keys() ^ dict(uses(outcome.right)).keys())


def _read_windows(outcome: IntervalCensored, table: Table) -> FollowUp:
    left, right = _read_end(outcome.left, table, -np.inf).clip(0), _read_end(outcome.right, table, np.inf)
    table.refuse(
        right < left,
        f"The right end `{outcome.right.text}` is before the left end `{outcome.left.text}`",
        "The order is `Interval(left, right)`; leave the right end empty where no event was seen.",
    )
    event = np.isfinite(right)
    if not event.any():
        raise InputError(f"There are no events: `{outcome.right.text}` is empty or infinite in every row.")
    time = np.where(event, right, left)
    if not time.any():
        raise InputError("Every time in `Interval()` is 0. Give the times between which each event lies.")
    return FollowUp(time, event, left=left if (left < time).any() else None)


def _read_end(expression: Expression, table: Table, open_end: float) -> np.ndarray:
    known = np.ones(len(table), bool)
    for name in dict(uses(expression)):
        if isinstance(values := table.values(name), np.ndarray):
            table.refuse(
                values == -open_end, f"`{name}` is {-open_end}", "The order is `Interval(left, right)`."
            )
            known &= np.isfinite(values)
    ends = np.full(len(table), open_end)
    ends[known] = _read_times(expression, table.rows(known), "`Interval(left, right)`")
    return ends


def _read_surv(outcome: RightCensored, table: Table) -> FollowUp:
    form = "`Surv(start, stop, status)`" if outcome.start else "`Surv(time, status)`"
    name, time = outcome.time.text, _read_times(outcome.time, table, form)
    if not time.any():
        raise InputError(f"The time `{name}` is 0 in every row. Give each subject's follow-up time.")
    event = _read_events(outcome.status, table)
    start = None
    if outcome.start:
        start, entry = _read_times(outcome.start, table, form), outcome.start.text
        table.refuse(
            time < start, f"The stop `{name}` is before the start `{entry}`", f"The order is {form}."
        )
        table.refuse(
            event & (time == start) & (start > 0),
            f"An event has no time at risk: `{entry}` equals `{name}`",
            "Make the start earlier, or remove them.",
        )
    return FollowUp(time, event, start)


def _read_times(expression: Expression, table: Table, form: str) -> np.ndarray:
    values = evaluate(expression, table)
    if values.dtype == bool:
        raise InputError(f"The time `{expression.text}` is true or false. The order is {form}.")
    times = np.array(values, np.float64)
    table.refuse(times < 0, f"The time `{expression.text}` is negative", "Correct or remove them.")
    return times


def _read_events(status: Expression, table: Table) -> np.ndarray:
    _refuse_misspelt_codes(status, table)
    values = evaluate(status, table)
    is_text = isinstance(values, pd.Categorical)
    invalid = np.ones(len(table), bool) if is_text else (values != 0) & (values != 1)
    if invalid.any():
        codes = _codes(values)
        forms = [f"`{status.text} == {code}`" for code in codes[:4] if code != "0"]
        raise InputError(
            f"The status `{status.text}` must be 0/1 or true/false, but has the codes {listing(codes)} "
            f"(see {table.where(invalid)}). In `Surv()`, name the code that means an event: "
            f"{' or '.join(forms)}."
        )
    event = numbers(status, table) == 1
    if not event.any():
        name = next(uses(status))[0]
        raise InputError(
            f"There are no events: `{status.text}` is 0 or false in every row, and `{name}` holds "
            f"{listing(_codes(table.values(name)))}. Check which code means an event."
        )
    return event


def _codes(values: np.ndarray | pd.Categorical) -> list[str]:
    """The distinct values, as a formula would spell them."""
    if isinstance(values, pd.Categorical):
        return [f'"{level}"' for level in as_factor(values).categories]
    return [label(value) for value in np.unique(values)]


def _refuse_misspelt_codes(status: Expression, table: Table) -> None:
    """A misspelt code in `!=` or `in`, or "Dead" among "dead", would silently move events."""
    if not isinstance(status, Call):
        return
    texts = compared_texts(status)
    for argument in status.arguments:
        _refuse_misspelt_codes(argument, table)
        if not texts or not isinstance(argument, Column):
            continue
        factor = as_factor(table.values(argument.name))
        others = [level for level in factor.categories if level not in texts]
        for text in texts:
            if text not in factor.categories and (hint := nearest(text, others)):
                raise InputError(f"`{argument.name}` never has the value `{text}`.{hint}")
            variants = [level for level in others if _skeleton(level) == _skeleton(text)]
            problem = f"`{argument.name}` spells `{text}` as {quoted(variants)}"
            table.refuse(factor.isin(variants), problem, "Use one spelling, or list each with `in (...)`.")


def _skeleton(code: str) -> str:
    """A code without its case, accents, letter width and stray punctuation."""
    letters = unicodedata.normalize("NFKD", code).casefold()
    return "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf")).strip(" .,;:!'\"")
