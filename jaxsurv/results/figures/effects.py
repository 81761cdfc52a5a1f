"""The dynamic model's effects, over time and along a covariate."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsurv.dynamic.effects import effect_draws
from jaxsurv.errors import InputError, check_choice
from jaxsurv.results.figures import marks
from jaxsurv.results.figures.curves import BAND, CurvePlots, check_curves
from jaxsurv.results.figures.forest import ESTIMATE, ForestPlots
from jaxsurv.results.figures.marks import AS_TEXT, GUIDE, number, short
from jaxsurv.results.tables import summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS_ALONG = 60


class EffectPlots(ForestPlots, CurvePlots):
    def effect(
        self,
        name: str | Sequence[str] | None = None,
        ax: "Axes | None" = None,
        *,
        ratio: bool = False,
        per: float = 1,
        time_scale: str = "auto",
    ) -> "Axes":
        """beta(t) in its 95% band: by default the first `tv()` effect, or without one the baseline.

        Args:
            name: an effect, several, or "baseline", which with strata draws each one's.
            ratio: show the hazard ratio, or the baseline hazard, on a log axis.
            per: the step in the covariate that the effect is for.
            time_scale: "auto" is "log" where a linear axis would squeeze most intervals into a corner.
        """
        definition = self.fit.definition
        baselines, paths = definition.baseline_names, definition.path_names
        name = [*paths[len(baselines) :], "baseline"][0] if name is None else name
        names = list(baselines if name == "baseline" else [name] if isinstance(name, str) else name)
        check_curves(len(names), "There are {} effects")
        if not names or len({each in baselines for each in names}) > 1:
            raise InputError("`name` must be one or more effects, or else baselines: they share no axis.")
        if isinstance(per, bool) or not isinstance(per, int | float) or not 0 < per < np.inf:
            raise InputError(f"`per` must be a positive number, not {per!r:.80}.")
        is_baseline = names[0] in baselines
        tables = [self.fit.effect(each)[ESTIMATE] * (1 if is_baseline else per) for each in names]
        what = self._hazard_label("baseline hazard") if is_baseline else self._ratio_label(names, per)
        ax = self._axes(ax, self._time_label, what if ratio else f"log {what}")
        strata, labels = ", ".join(each.text for each in definition.formula.strata), {}
        if stratum := self._study.stratum:
            labels = {
                key: f"{strata} = {level}" for key, level in zip(baselines, stratum.levels, strict=True)
            }
        for each, table, style in zip(names, tables, marks.styles(), strict=False):
            steps = table.iloc[np.r_[0, : len(table)]]
            marks.band(
                ax,
                definition.cuts,
                np.exp(steps) if ratio else steps,
                short(labels.get(each, each)),
                "pre",
                **style,
            )
        if not is_baseline:
            ax.axhline(float(ratio), **GUIDE)
        if ratio:
            marks.log_scale(ax, "y")
        self._time_axis(ax, time_scale, self._span[0], definition.cuts[-1])
        return marks.with_legend(ax) if len(names) > 1 else ax

    def hazard(
        self,
        new: object = None,
        times: Any = None,
        ax: "Axes | None" = None,
        *,
        labels: Sequence[str] | None = None,
        time_scale: str = "auto",
        **options: Any,
    ) -> "Axes":
        """Each subject's hazard, on a log axis."""
        times = self._across_cuts(self._from_entry(options)) if times is None else times
        ax = self._subjects("hazard", new, times, ax, labels, time_scale, options)
        ax.set_ylabel(self._hazard_label(ax.get_ylabel()), **AS_TEXT)
        marks.log_scale(ax, "y")
        return ax

    def hazard_ratio(
        self,
        new: object,
        reference: object,
        times: Any = None,
        ax: "Axes | None" = None,
        *,
        time_scale: str = "auto",
        **options: Any,
    ) -> "Axes":
        """Each subject's hazard over the reference's: given the frailty, and averaged over it."""
        at = self._across_cuts({}) if times is None else times
        table = self.fit.hazard_ratio(new, reference, at, **options)
        if not self.fit.definition.formula.frailty and "frailty" not in options:
            table = table[table["frailty"] == "marginal"]
        curves = dict(iter(table.groupby(["subject", "frailty"], observed=True)))
        check_curves(len(curves), "There are {} ratios")
        count = table["subject"].nunique()
        subjects = [f"{name}, " for name in self._subject_names(new, count)] if count > 1 else [""]
        names = [f"{subjects[subject]}{kind}" for subject, kind in curves]
        ax = self._curves(ax, curves, names, self._ratio_name, {}, time_scale)
        ax.axhline(1, **GUIDE)
        marks.log_scale(ax, "y")
        return ax

    def relative_risk(self, name: str | None = None, times: Any = None, ax: "Axes | None" = None) -> "Axes":
        """The hazard ratio along a numeric column, against its median, with the rest at their medians or
        commonest levels. It shows a spline or a transform whole. `times` is as in `forest`."""
        study = self._study
        numeric = [key for key, role in study.design.roles.items() if role == "number"]
        if not numeric:
            raise InputError("This figure needs a model with a numeric covariate.")
        check_choice("name", name := numeric[0] if name is None else name, numeric)
        observed = study.frame[name].to_numpy(float)
        centre, along = np.median(observed), np.linspace(observed.min(), observed.max(), _POINTS_ALONG)
        along = np.union1d(along, centre)
        rows = pd.DataFrame(typical_subject(study) | {name: along})
        x = study.design.matrix(rows)
        x = x - x[along == centre]
        moved = np.flatnonzero(x.any(0))
        varies = any(study.design.varying[k] for k in moved)
        at = self._times_or_typical(times)[: None if varies else 1]
        check_curves(len(at), "There are {} times")
        definition, names = self.fit.definition, study.design.names
        effects = np.stack([effect_draws(definition, self.fit.draws, names[k], at) for k in moved], axis=-1)
        what = f"{self._ratio_name}{self._given}\nagainst {short(name, 24)} = {number(centre, 4)}"
        ax = self._axes(ax, self._label(name), what)
        for k, (time, style) in enumerate(zip(at, marks.styles(), strict=False)):
            table = np.exp(summarise(effects[:, k] @ x[:, moved].T)[ESTIMATE])
            marks.band(ax, along, table, self._when(time) if varies else BAND, **style)
        ax.axhline(1, **GUIDE)
        marks.rug(ax, observed)
        marks.log_scale(ax, "y")
        return marks.with_legend(ax)

    def _from_entry(self, options: dict[str, Any]) -> dict[str, Any]:
        """Before anyone is at risk, a curve would rest on the prior alone."""
        return {"given": self._span[0]} | options

    def _across_cuts(self, options: dict[str, Any]) -> np.ndarray:
        """Times on both sides of each jump of the hazard."""
        grid, cuts = self._grid(options, 30), self.fit.definition.cuts[1:-1]
        cuts = cuts[cuts >= grid[0]]
        return np.unique(np.r_[grid, cuts, cuts * (1 + 1e-6)])

    def _hazard_label(self, what: str) -> str:
        excess = self._study.background is not None and "excess" not in what
        rate = f"1 / {self._time_unit}" if self._time_unit else f"per unit of {short(self._time_name, 20)}"
        return f"{what.replace('hazard', 'excess hazard') if excess else what} ({rate})"

    def _ratio_label(self, names: list[str], per: float) -> str:
        known, kind = self._study.design.names, self._ratio_name + self._given
        if len(names) > 1:
            return kind + (f" per {number(per)} units" if per != 1 else "")
        name = names[0]
        if per == 1 and np.isin(self._study.x[:, known.index(name)], (0, 1)).all():
            return f"{kind},\n{short(name, 30)}"
        return f"{kind},\n{short(name, 30)} {self._per(name, per)}"


def typical_subject(study: Any) -> dict[str, Any]:
    """Each covariate's median, or for a factor its commonest level."""
    return {
        name: float(np.median(study.frame[name])) if role == "number" else study.frame[name].mode().iloc[0]
        for name, role in study.design.roles.items()
    }
