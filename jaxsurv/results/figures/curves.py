"""Predicted curves over time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from jaxsurv.data.table import read_table
from jaxsurv.errors import InputError, check_choice
from jaxsurv.results.figures import marks
from jaxsurv.results.figures.canvas import Canvas
from jaxsurv.results.figures.marks import GUIDE, MOST_CURVES, number, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BAND = "posterior mean, 95% band"
_MOST_NAMED_COLUMNS = 3
_NUMBERS = ("time", "mean", "sd", "lower", "upper", "estimate")


class CurvePlots(Canvas):
    """Each curve is a posterior mean in its 95% band. `times` defaults to all of follow-up, and `options` go
    to the fit's method of the same name. `labels` name the rows of `new` in the legend."""

    _step: ClassVar[str | None] = None  # how a curve moves between the times at which it is known

    def survival(
        self,
        new: object = None,
        times: Any = None,
        ax: "Axes | None" = None,
        *,
        labels: Sequence[str] | None = None,
        time_scale: str = "linear",
        **options: Any,
    ) -> "Axes":
        """Each subject's survival."""
        ax = self._subjects("survival", new, times, ax, labels, time_scale, options)
        ax.set_ylim(0, 1.02)
        return ax

    def cumulative_hazard(
        self,
        new: object = None,
        times: Any = None,
        ax: "Axes | None" = None,
        *,
        labels: Sequence[str] | None = None,
        time_scale: str = "linear",
        **options: Any,
    ) -> "Axes":
        """Each subject's cumulative hazard."""
        ax = self._subjects("cumulative_hazard", new, times, ax, labels, time_scale, options)
        ax.set_ylim(bottom=0)
        return ax

    def standardize(
        self,
        times: Any = None,
        ax: "Axes | None" = None,
        *,
        estimate: str | None = None,
        time_scale: str = "linear",
        **options: Any,
    ) -> "Axes":
        """Survival or RMST averaged over a population: a curve for each group or setting.

        With a `contrast`, `estimate` can be "difference" or "ratio". For places and regions, see `map`.
        """
        if isinstance(options.get("by"), str) and options["by"] == "place":
            raise InputError('Places make a map, not curves. Use `survival_map(time, by="place")`.')
        options = self._from_entry(options)
        table = self.fit.standardize(self._grid(options, 40) if times is None else times, **options)
        return self._averages(table, ax, options, estimate, time_scale)

    def _averages(
        self, table: pd.DataFrame, ax: Any, options: Any, estimate: Any = None, time_scale: str = "linear"
    ) -> "Axes":
        quantity = table.attrs["quantity"]
        table, estimate = one_estimate(table, estimate)
        keys = [column for column in table if column not in _NUMBERS]
        curves = list(table.groupby(keys, sort=False, observed=True)) if keys else [((), table)]
        check_curves(len(curves), "The table has {} groups and settings")
        names = [self._group_name(dict(zip(keys, values, strict=True))) for values, _ in curves]
        contrasted = estimate in ("difference", "ratio")
        what = f"{estimate} in {quantity}".replace("ratio in", "ratio of") if contrasted else quantity
        ax = self._curves(ax, dict(enumerate(rows for _, rows in curves)), names, what, options, time_scale)
        if contrasted:
            ax.axhline(float(estimate == "ratio"), **GUIDE)
        elif options.get("quantity", "survival") == "survival":
            ax.set_ylim(0, 1.02)
        return ax

    def _from_entry(self, options: dict[str, Any]) -> dict[str, Any]:
        """The options with their default `given`."""
        return options

    def _grid(self, options: dict[str, Any], count: int = 100) -> np.ndarray:
        """Even times, and more where the events are."""
        start, end = self._span
        if isinstance(given := options.get("given", 0), int | float):
            start = max(start, given)
        if start >= end:
            raise InputError(f"`given` is past the end of follow-up, {end:g}. Give `times` too.")
        times = np.r_[np.linspace(start, end, count), self._event_times(np.linspace(0, 1, count))]
        return np.unique(times.clip(start))

    def _subjects(
        self, method: str, new: Any, times: Any, ax: Any, labels: Any, time_scale: str, options: Any
    ) -> "Axes":
        predict, options = getattr(self.fit, method), self._from_entry(options)
        at = self._grid(options) if times is None else times
        if isinstance(new, pd.DataFrame):
            check_curves(len(new), "`new` has {} rows")
        table = predict(new, at, **options)
        subjects = table["subject"] if "subject" in table else np.zeros(len(table), int)
        curves = dict(iter(table.groupby(subjects)))
        check_curves(len(curves), "`new` has {} rows")
        if labels is not None and (isinstance(labels, str) or len(labels) != len(curves)):
            raise InputError(f"`labels` must be a list with one label for each of the {len(curves)} curves.")
        names = self._subject_names(new, len(curves)) if labels is None else [short(s, 60) for s in labels]
        what = table.attrs.get("quantity", method.replace("_", " "))
        return self._curves(ax, curves, names, what, options, time_scale)

    def _curves(
        self, ax: Any, curves: dict[Any, pd.DataFrame], names: list[str], what: str, options: Any, scale: str
    ) -> "Axes":
        ax = self._axes(ax, self._time_label, what + marks.since(options.get("given", 0)))
        for rows, name, style in zip(curves.values(), names, marks.styles(), strict=False):
            rows = rows.sort_values("time")
            marks.band(ax, rows["time"], rows, name, self._step, **style)
        self._time_axis(ax, scale, rows["time"].min(), rows["time"].max())
        return marks.with_legend(ax)

    def _subject_names(self, new: Any, count: int) -> list[str]:
        """The columns in which the subjects differ, or all of a lone subject's, if they are few."""
        roles = self.fit.definition.formula.roles
        if isinstance(new, dict) and new:
            new = pd.DataFrame({name: np.broadcast_to(new[name], count) for name in new if name in roles})
        elif new is not None and not isinstance(new, pd.DataFrame):
            new = read_table(new, self._study.design.roles).frame
        columns = [name for name in (() if new is None else new) if name in roles]
        columns = [name for name in columns if count == 1 or new[name].nunique() > 1]
        if 0 < len(columns) <= _MOST_NAMED_COLUMNS:
            return [self._group_name({name: new[name].iloc[k] for name in columns}) for k in range(count)]
        return [f"subject {k}" for k in range(count)] if count > 1 else [BAND]

    def _group_name(self, values: dict[Any, Any]) -> str:
        def text(name: str, value: Any) -> str:
            shown = number(value, 6) if isinstance(value, float) else short(value)
            unit = f" {short(self.unit_of[name])}" if name in self.unit_of else ""
            return shown if name == "setting" else f"{short(name, 24)} = {shown}{unit}"

        return ", ".join(text(name, value) for name, value in values.items()) or BAND


def check_curves(count: int, cause: str) -> None:
    if count > MOST_CURVES:
        raise InputError(f"{cause.format(f'{count:,}')}, and a figure holds at most {MOST_CURVES} curves.")


def one_estimate(table: pd.DataFrame, estimate: str | None) -> tuple[pd.DataFrame, str | None]:
    """A contrast's table holds levels, differences and ratios, which cannot share an axis."""
    if "estimate" not in table:
        if estimate is not None:
            raise InputError("`estimate` chooses among the rows of a contrast. Give `contrast` too.")
        return table, None
    kinds = list(table["estimate"].unique())
    check_choice("estimate", estimate := estimate or kinds[0], kinds)
    return table[table["estimate"] == estimate], estimate
