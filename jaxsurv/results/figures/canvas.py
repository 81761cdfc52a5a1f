"""What a figure takes from its fit: axes, the names and units on them, and the mark of an unconverged fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxsurv.errors import InputError, check_choice, nearest
from jaxsurv.results.figures import marks
from jaxsurv.results.figures.marks import AS_TEXT, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SIZE = (6.0, 4.0)  # inches
UNCONVERGED = "NOT CONVERGED"
TIME_SCALES = ("auto", "linear", "log")
_CROWDED = 0.1  # if half the events fall in this share of follow-up, a linear axis hides them


@dataclass(frozen=True)
class Canvas:
    fit: Any
    unit_of: Mapping[str, str] = field(default_factory=dict)

    def units(self, units: Mapping[str, str]) -> Self:
        """The same figures with units on their axes, given by column, as in {"time": "days"}."""
        if not isinstance(units, Mapping) or not all(isinstance(unit, str) for unit in units.values()):
            raise InputError('`units` must map columns to text, as in {"time": "days"}.')
        known = [*self._study.frame, *self._study.design.names, self._time_name, "time"]
        for name in units:
            if name not in known:
                raise InputError(f"`units` names `{name}`, which the fit lacks.{nearest(str(name), known)}")
        return replace(self, unit_of={**self.unit_of, **units})

    @property
    def _study(self) -> Any:
        return self.fit.definition.study

    @property
    def _time_name(self) -> str:
        """The outcome's column where it has only one: `stop` or `right` would be a poor name for time."""
        outcome = self.fit.definition.formula.outcome
        return outcome.time.text if hasattr(outcome, "status") and not outcome.start else "time"

    @property
    def _time_unit(self) -> str:
        columns = [name for name, _ in self.fit.definition.formula.outcome.uses]
        units = [self.unit_of[name] for name in (self._time_name, *columns, "time") if name in self.unit_of]
        return short(units[0]) if units else ""

    @property
    def _time_label(self) -> str:
        return short(self._time_name) + (f" ({self._time_unit})" if self._time_unit else "")

    def _label(self, name: str) -> str:
        return short(name) + (f" ({short(self.unit_of[name])})" if name in self.unit_of else "")

    @property
    def _span(self) -> tuple[float, float]:
        """From the first entry to the end of follow-up."""
        study = self._study
        return 0.0 if study.start is None else float(study.start.min()), float(study.time.max())

    def _event_times(self, shares: Any) -> np.ndarray:
        """Quantiles of the event times."""
        return np.quantile(self._study.time[self._study.event], shares, method="nearest")

    def _axes(self, ax: "Axes | None", x_label: str, y_label: str, size: Any = SIZE) -> "Axes":
        from matplotlib.axes import Axes

        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=size, layout="constrained")[1]
        elif not isinstance(ax, Axes):
            raise InputError(f"`ax` must be one Matplotlib axes, not {type(ax).__name__}.")
        ax.set_xlabel(x_label, **AS_TEXT)
        ax.set_ylabel(y_label, **AS_TEXT)
        ax.spines[["top", "right"]].set_visible(False)
        if not self.fit.converged:
            ax.set_title(UNCONVERGED, color=marks.RED, fontweight="bold")
        return ax

    def _time_axis(self, ax: "Axes", scale: str, start: float, end: float) -> None:
        check_choice("time_scale", scale, TIME_SCALES)
        early, middle = self._event_times([0.1, 0.5])
        crowded = start <= 0.01 * middle and middle < _CROWDED * end
        if end > start and (scale == "log" or (scale == "auto" and crowded)):
            marks.log_time_scale(ax, min(early, end / 10), end)
            ax.set_xlabel(f"{ax.get_xlabel()}, log scale", **AS_TEXT)
        if end > start:
            ax.set_xlim(start, end)
