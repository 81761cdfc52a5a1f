"""Figures that check a fit against its data and its priors."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsurv.errors import InputError, check_choice
from jaxsurv.results.figures import marks
from jaxsurv.results.figures.canvas import Canvas
from jaxsurv.results.figures.curves import check_curves
from jaxsurv.results.figures.marks import AS_TEXT, BLUE, GUIDE, MOST_VECTOR_MARKS, RED, number, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 20_000
_BINS = 12
_Z = 1.96


class CheckPlots(Canvas):
    """`options` go to the method of the fit that makes the figure's table."""

    def predictive_check(
        self, by: Any = None, ax: "Axes | None" = None, *, time_scale: str = "auto", **options: Any
    ) -> "Axes":
        """The data's own survival curve, in the 95% band of those of data sets drawn from the fit."""
        return self._predictive(self.fit.predictive_check(by=by, **options), ax, by, time_scale)

    def _predictive(self, table: pd.DataFrame, ax: Any, by: Any = None, time_scale: str = "auto") -> "Axes":
        grouped = by is not None
        groups = dict(iter(table.groupby("group", sort=False, observed=True))) if grouped else {None: table}
        prefix = f"{short(by, 24)} = " if isinstance(by, str) else ""
        check_curves(len(groups), "`by` gives {} groups")
        ax = self._axes(ax, self._time_label, table.attrs["curve"] + marks.since(table.attrs.get("given", 0)))
        for (group, rows), style in zip(groups.items(), marks.styles(), strict=False):
            name = prefix + short(group) if grouped else "predicted, 95% band"
            marks.band(ax, rows["time"], rows, name, linewidth=1, **style)
            ax.plot(
                rows["time"], rows["observed"], ".", color=style["color"] if grouped else "k", markersize=4
            )
        ax.plot([], [], "k.", markersize=4, label=table.attrs["observed"])
        ax.set_ylim(0, max(1.02, table["observed"].max()))
        self._time_axis(ax, time_scale, table["time"].min(), table["time"].max())
        return marks.with_legend(ax)

    def cox_snell(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """The cumulative hazard of the Cox-Snell residuals, which follows the diagonal if the model fits."""
        return self._cox_snell(self.fit.residual_hazard(**options), ax)

    def _cox_snell(self, table: pd.DataFrame, ax: Any) -> "Axes":
        x, y = (np.r_[0, table[column]] for column in ("residual", "cumulative_hazard"))
        ax = self._axes(ax, "Cox-Snell residual", "cumulative hazard of the residuals")
        exact = self._study.left is None  # Aalen's variance would leave out what windows hide
        ax.step(x, y, where="post", color=BLUE, label="estimate, 95% band" if exact else "estimate")
        if exact:
            error = _Z * np.sqrt(np.r_[0, np.cumsum(np.diff(y) / table["at_risk"].clip(lower=1e-9))])
            ax.fill_between(x, (y - error).clip(0), y + error, step="post", color=BLUE, alpha=0.18, lw=0)
        ax.plot([0, x[-1]], [0, x[-1]], label="a perfect fit", **GUIDE | {"color": "black"})
        ax.set(xlim=(0, None), ylim=(0, 1.15 * max(x[-1], y[-1], 1e-9)))
        return marks.with_legend(ax, loc="upper left")

    def martingale(
        self, against: str | None = None, ax: "Axes | None" = None, *, points: bool = True, **options: Any
    ) -> "Axes":
        """Martingale residuals along a column of the fit's data, by default the first covariate, with their
        means in bins. Means that leave 0 call for another form of the covariate. `points=False` shows the
        means alone."""
        frame, covariates = self._study.frame, list(self._study.design.roles)
        if against is None and not covariates:
            raise InputError("The model has no covariate. Name a column of the fit's data as `against`.")
        check_choice("against", against := covariates[0] if against is None else against, list(frame))
        return self._martingale(self.fit.residuals(**options), against, ax, points)

    def _martingale(self, table: pd.DataFrame, against: str, ax: Any, points: bool) -> "Axes":
        column = self._study.frame[against].iloc[table["row"]]
        levels = column.cat.categories if column.dtype == "category" else None
        if levels is not None and len(levels) > 30:
            raise InputError(f"`{against}` has {len(levels):,} levels, and this figure takes at most 30.")
        x = (column if levels is None else column.cat.codes).to_numpy(float)
        residual, weight = table["martingale"].to_numpy(), table["weight"].to_numpy()
        known = np.isfinite(x)
        x, residual, weight = x[known], residual[known], weight[known]
        variance = table["cox_snell"].to_numpy()[known]  # a martingale's is its expected count of events
        distinct = np.unique(x)
        few = levels is not None or len(distinct) <= _BINS
        edges = distinct if few else np.unique(np.quantile(x, np.arange(_BINS) / _BINS, method="lower"))
        bins = np.searchsorted(edges, x, "right") - 1
        count = np.bincount(bins, weight)
        centre, mean = (np.bincount(bins, weight * values) / count for values in (x, residual))
        error = _Z * np.sqrt(np.bincount(bins, weight * variance)) / count
        ax = self._axes(ax, self._label(against), "martingale residual")
        if points:
            some = _spread(len(x), np.argsort(residual)[:100])
            gap = np.diff(distinct).min(initial=np.ptp(distinct) or 1) if few else 0
            jitter = gap * np.random.default_rng(0).uniform(-0.2, 0.2, len(some))
            _points(ax, x[some] + jitter, residual[some], "0.55")
        ax.axhline(0, **GUIDE)
        ax.errorbar(centre, mean, error, fmt="o", color=RED, markersize=4, label="mean, 95% interval")
        if levels is not None:
            ax.set_xticks(range(len(levels)), [short(level, 16) for level in levels], **AS_TEXT)
            ax.tick_params(axis="x", labelrotation=90 * (sum(map(len, levels)) > 40))
        elif few:
            ax.set_xticks(distinct, [number(value, 4) for value in distinct])
        ax.set_ylim(top=ax.get_ylim()[1] + 0.12 * np.ptp(ax.get_ylim()))
        return marks.with_legend(ax, loc="upper right")

    def prior_check(self, name: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """A hyperparameter's posterior against its prior; by default, the one that the data moved least."""
        if name is None:
            if not len(table := self.fit.prior_check()):
                raise InputError("The model has no hyperparameter.")
            name = table.index[table["contraction"].fillna(0).argmin()]
        table = self.fit.prior_density(name)
        log = table.attrs["log"]
        ax = self._axes(ax, self._parameter_label(name), "density of the logarithm" if log else "density")
        ax.plot(table["value"], table["prior"], "--", color="0.3", label="prior")
        ax.plot(table["value"], table["posterior"], color=BLUE, label="posterior")
        ax.fill_between(table["value"], table["posterior"], color=BLUE, alpha=0.18, linewidth=0)
        ax.margins(x=0)
        ax.set_ylim(bottom=0)
        if log:
            marks.log_scale(ax, "x")
        return marks.with_legend(ax)

    def pareto_k(self, score: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Each subject's Pareto k. Above the line, its leave-one-out estimate is unreliable.

        Pass the result of `fit.loo()` as `score`, if you have it, to save computing it again.
        """
        score = self.fit.loo() if score is None else score
        if "pareto_k" not in getattr(score, "pointwise", ()):
            raise InputError("`score` must be the result of `fit.loo()`.")
        k = score.pointwise["pareto_k"].to_numpy()
        k = np.nan_to_num(k, posinf=max(k[np.isfinite(k)].max(initial=0), 1) + 0.1, neginf=0)
        high = np.flatnonzero(k > score.good_k)
        ax = self._axes(ax, "subject", "Pareto k")
        some = _spread(len(k), high[:0])
        _points(ax, some, k[some], BLUE)
        ax.plot(high, k[high], "^", color=RED, markersize=4, rasterized=len(high) > MOST_VECTOR_MARKS)
        ax.axhline(score.good_k, label=f"limit, {score.good_k:.2f}: {len(high):,} above", **GUIDE)
        ax.set_ylim(top=max(k.max(), score.good_k) + 0.2 * max(np.ptp(k), 1))
        return marks.with_legend(ax, loc="upper right")

    def _parameter_label(self, name: str) -> str:
        field = getattr(self.fit.definition.formula, "field", None)
        if not (field and name.endswith("gp.range")):
            return short(name)
        unit = "km" if field.lonlat else self.unit_of.get(field.coordinates[0], "coordinate units")
        return f"{short(name)} ({short(unit)})"


def _spread(count: int, also: np.ndarray) -> np.ndarray:
    """As many points as a figure can tell apart, evenly spread, and those in `also`."""
    return np.union1d(np.arange(0, count, -(-count // _MOST_POINTS)), also)


def _points(ax: "Axes", x: np.ndarray, y: np.ndarray, colour: str) -> None:
    alpha = float(np.clip(20 / np.sqrt(len(x)), 0.15, 0.8))
    ax.plot(x, y, ".", color=colour, alpha=alpha, ms=4, mew=0, rasterized=len(x) > MOST_VECTOR_MARKS)
