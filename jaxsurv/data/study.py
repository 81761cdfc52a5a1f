"""A formula and a table, checked once and turned into the arrays that a model fits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxsurv.data.design import Design
from jaxsurv.data.outcome import read_outcome
from jaxsurv.data.rank import check_rank
from jaxsurv.data.table import Table, read_table
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.spec.terms import FieldTerm, Formula, merge_roles

_MISSING_OPTIONS = ("error", "drop")
_LATITUDES, _LONGITUDES = {"lat", "latitude"}, {"lon", "long", "lng", "longitude"}
_MIN_SUMMED_CELLS = 8


@dataclass(frozen=True, eq=False)
class Study:
    """The rows kept, in the input's order. The arrays are read-only."""

    frame: pd.DataFrame  # the columns used: float64, int64, bool, or categorical with text levels
    design: Design
    time: np.ndarray  # (n,) float64: above 0 for an event, at least 0 otherwise
    event: np.ndarray  # (n,) bool
    x: np.ndarray  # (n, p) float64, uncentred
    coordinates: np.ndarray | None  # (n, d) float64
    dropped: int  # rows left out for missing values
    start: np.ndarray | None = None  # (n,) float64 entry times, for `Surv(start, stop, status)`

    def __post_init__(self) -> None:
        for array in (self.time, self.event, self.x, self.coordinates, self.start):
            if array is not None:
                array.setflags(write=False)


def read_study(
    formula: Formula,
    data: object,
    *,
    missing: str = "error",
    encoding: str | None = None,
    design: Design | None = None,
    delayed_entry: bool = False,
) -> Study:
    """Read and check a frame or file. A given `design` is used in place of one learnt from the data.

    `delayed_entry` says that the model can use `Surv(start, stop, status)`.
    """
    if formula.outcome.start and not delayed_entry:
        raise InputError(
            "`Surv(start, stop, status)` is not supported by this model. Its outcome is "
            "`Surv(time, status)`; the beta-process model takes delayed entry."
        )
    if missing not in _MISSING_OPTIONS:
        hint = nearest(str(missing), _MISSING_OPTIONS)
        raise InputError(f'`missing` must be "error" or "drop", not {missing!r}.{hint}')
    roles = merge_roles([*formula.roles.items(), *(design.roles.items() if design else ())])
    source = read_table(data, roles, encoding)
    _refuse_totals_row(source)
    table = source.complete(
        missing == "drop", 'Fill them in, or pass `missing="drop"` to leave those rows out.'
    )
    _refuse_too_few_rows(table, source)
    start, time, event = read_outcome(formula.outcome, table)
    design = design or Design.learn(formula, table)
    x = design.encode(table)
    check_rank(x, design.names)
    coordinates = _read_coordinates(formula.field, table) if formula.field else None
    frame, dropped = table.frame.reset_index(drop=True), len(source) - len(table)
    for name in frame.select_dtypes("category") if dropped else ():
        frame[name] = frame[name].cat.remove_unused_categories()
    return Study(frame, design, time, event, x, coordinates, dropped, start)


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


def _read_coordinates(field: FieldTerm, table: Table) -> np.ndarray:
    coordinates = np.stack([table.values(name) for name in field.coordinates], axis=1, dtype=np.float64)
    if (coordinates == coordinates[0]).all():
        raise InputError(
            f"Every row has the same {quoted(field.coordinates)}, and a field needs at least two sites. "
            "Remove `gp()` from the formula."
        )
    names = [name.casefold() for name in field.coordinates]
    latitudes = np.abs(coordinates[:, [name in _LATITUDES for name in names]])
    # Nearer the equator a degree is much the same length either way.
    if _LONGITUDES & {*names} and latitudes.size and 15 < latitudes.max() <= 90:
        raise InputError(
            f"{quoted(field.coordinates)} look like degrees, which are not the same length east and north. "
            "Project them to metres or km first, or rename the columns if they are projected already."
        )
    return coordinates
