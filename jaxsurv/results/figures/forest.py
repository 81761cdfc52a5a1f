"""Estimates with their intervals, a row each."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsurv.errors import InputError, check_choice
from jaxsurv.results.figures import marks
from jaxsurv.results.figures.canvas import Canvas
from jaxsurv.results.figures.marks import AS_TEXT, BLUE, GUIDE, number, short
from jaxsurv.results.marked import checked_times
from jaxsurv.results.tables import summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ROWS = 100
ESTIMATE = ["mean", "lower", "upper"]
_LARGEST_LOG_RATIO = 50


class ForestPlots(Canvas):
    def forest(
        self,
        names: Sequence[str] | str | None = None,
        times: Any = None,
        per: Mapping[str, float] | float | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Hazard ratios with their 95% intervals, or coefficients under a link that has no such ratios.

        Args:
            names: design columns; by default, all.
            times: where to read time-varying effects; by default, by when 10%, 50% and 90% of events fell.
            per: the step in a covariate that a ratio is for: one for all, or by name. By default it is 1 for
                an indicator, and otherwise the largest power of ten within two standard deviations.
        """
        table = self._forest_rows(names, times, per)
        if len(table) > MOST_ROWS:
            raise InputError(f"The figure would have {len(table):,} rows, above {MOST_ROWS}. Give `names`.")
        ratios = self._has_ratios
        if ratios:
            table = np.exp(table.clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO))
        what = self._ratio_name + self._given if ratios else "coefficient"
        ax = self._axes(ax, f"{what}, with 95% interval", "", forest_size(len(table)))
        intervals(ax, table, float(ratios))
        if ratios:
            ax.set_xscale("log")
            marks.plain_log_ticks(ax.xaxis, *ax.get_xlim(), most=4)
        return ax

    @property
    def _has_ratios(self) -> bool:
        return True

    @property
    def _ratio_name(self) -> str:
        return "hazard ratio" if self._study.background is None else "excess hazard ratio"

    @property
    def _given(self) -> str:
        return " given the frailty" if self.fit.definition.formula.frailty else ""

    def _estimates(self, name: str, times: np.ndarray) -> pd.DataFrame:
        """A row for a constant effect, and one for each time for a varying one, indexed by what to say."""
        if not self.fit.definition.shapes[name]:
            return summarise(self.fit.draws.pooled(name)[:, None]).set_axis([""])
        return self.fit.effect(name, times).set_axis([f", {self._when(time)}" for time in times])

    def _per(self, name: str, step: float) -> str:
        unit = short(self.unit_of.get(name, ""))
        if step == 1:
            return f"per unit ({unit})" if unit else "per unit"
        return f"per {number(step)} {unit or 'units'}"

    def _when(self, time: float) -> str:
        return f"at {number(time, 5)} {self._time_unit}" if self._time_unit else f"at time {number(time, 5)}"

    def _forest_rows(self, names: Any = None, times: Any = None, per: Any = None) -> pd.DataFrame:
        known = self._study.design.names
        if not known:
            raise InputError("This figure needs a model with covariates.")
        names = known if names is None else [names] if isinstance(names, str) else list(names)
        steps = per if isinstance(per, Mapping) else dict.fromkeys(names, per) if per is not None else {}
        for name in (*names, *steps):
            check_choice("names", name, known)
        if not all(isinstance(step, Real) and 0 < float(step) < np.inf for step in steps.values()):
            raise InputError('`per` must be a positive number, or map names to them, as in {"age": 10}.')
        if not len(names):
            raise InputError("`names` is empty.")
        parts, at = [], self._times_or_typical(times)
        for name in names:
            column = self._study.x[:, known.index(name)]
            indicator = np.isin(column, (0, 1)).all()
            step = steps.get(name) or (1 if indicator else 10 ** np.floor(np.log10(2 * column.std())))
            label = short(name, 30) + ("" if indicator and step == 1 else f" {self._per(name, step)}")
            parts.append((step * self._estimates(name, at)[ESTIMATE]).rename(index=label.__add__))
        return pd.concat(parts)

    def _times_or_typical(self, times: Any) -> np.ndarray:
        """By default, round times near those by which 10%, 50% and 90% of the events fell."""
        if times is not None:
            if not len(at := checked_times(times)):
                raise InputError("`times` is empty.")
            return at
        return self._round_times([0.1, 0.5, 0.9])

    def _round_times(self, shares: list[float]) -> np.ndarray:
        (start, end), times = self._span, self._event_times(shares)
        digits = 2 + int(np.log10(end / max(end - start, 1e-6 * end)) + 0.7)
        return np.unique([min(float(f"{time:.{digits}g}"), end) for time in times])


def forest_size(rows: int) -> tuple[float, float]:
    return 6.5, 1.1 + 0.26 * rows


def intervals(ax: "Axes", table: pd.DataFrame, null: float) -> None:
    """The table's rows from the top down, each between its label and its numbers."""
    y = np.arange(len(table))
    ax.axvline(null, **GUIDE)
    ax.hlines(y, table["lower"], table["upper"], color=BLUE, linewidth=1.5)
    ax.plot(table["mean"], y, "s", color=BLUE, markersize=4.5)
    ax.set_yticks(y, table.index, **AS_TEXT)
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    for row, (mean, lower, upper) in enumerate(table[ESTIMATE].to_numpy()):
        decimals = int(np.clip(1 - np.floor(np.log10(max(upper - lower, 1e-9))), 2, 5))
        a, b, c = (f"{v:.{decimals}f}" if abs(v) < 1e4 else number(v) for v in (mean, lower, upper))
        place: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset points"}
        ax.annotate(f"{a} ({b} to {c})", (1, row), (6, 0), va="center", fontsize="small", **place)
