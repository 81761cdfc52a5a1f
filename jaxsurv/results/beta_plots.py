"""Figures of a beta-process fit. Each method draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxsurv.beta_process.definition import checked_kappa
from jaxsurv.beta_process.links import log_risk
from jaxsurv.beta_process.profile import DROP
from jaxsurv.errors import InputError, check_choice
from jaxsurv.results.partial import PartialFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxsurv.results.beta_process import BetaProcessFit

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's
_GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": ":", "linewidth": 1}
_KAPPAS = {"exp": 0.0, "logistic": 1.0, "kappa": None}
_MOST_CURVES = 12
Links = Sequence[str | float]


@dataclass(frozen=True)
class BetaProcessPlots:
    """In `links`, "exp", "logistic", "kappa" or a value of kappa stands for that partial-likelihood fit."""

    fit: "BetaProcessFit"

    def residuals(self, links: Links = ("exp", "logistic"), ax: "Axes | None" = None) -> "Axes":
        """The Nelson-Aalen curve of each link's residuals. A link that fits follows the diagonal."""
        fits, ax = self._partial_fits(links), self._axes(ax, "residual", "Nelson-Aalen estimate")
        for (label, partial), colour in zip(fits.items(), cycle(_COLOURS)):
            curve = partial.residual_hazard()
            ax.step(np.r_[0, curve.index], np.r_[0, curve], where="post", color=colour, label=label)
        ax.axline((0, 0), slope=1, **_GUIDE)
        return _with_legend(ax)

    def profile(self, ax: "Axes | None" = None) -> "Axes":
        """kappa's profile log partial likelihood, with its 95% interval."""
        partial, ax = self._partial(None), self._axes(ax, "kappa", "profile log partial likelihood")
        (low, high), profile = partial.kappa_interval, partial.profile
        ax.plot(profile["kappa"], profile["log_likelihood"], color=_COLOURS[0])
        ax.plot(
            partial.kappa,
            partial.log_likelihood,
            "o",
            color=_COLOURS[1],
            label=f"maximum, {partial.kappa:.3f}",
        )
        ax.axvspan(
            low, high, color=_COLOURS[0], alpha=0.15, lw=0, label=f"95% interval, {low:.2f} to {high:.2f}"
        )
        ax.axhline(partial.log_likelihood - DROP, **_GUIDE)
        return _with_legend(ax)

    def relative_risk(
        self, name: str | None = None, links: Links = ("exp", "logistic"), ax: "Axes | None" = None
    ) -> "Axes":
        """The risk along one design column, by default the first, with the rest at their centres."""
        fits, definition = self._partial_fits(links), self.fit.definition
        covariates, names = definition.covariates, definition.study.design.names
        check_choice("name", name := names[0] if name is None else name, names)
        column = names.index(name)
        observed = definition.study.x[:, column]
        x = np.tile(covariates.centre, (200, 1))
        x[:, column] = np.linspace(observed.min(), observed.max(), len(x))
        ax = self._axes(ax, name, f"risk relative to {name} = {covariates.centre[column]:.3g}")
        _band(
            ax,
            x[:, column],
            self.fit._risk_ratios(covariates.centred(x)),
            _COLOURS[0],
            "posterior mean, 95% band",
        )
        for (label, partial), colour in zip(fits.items(), cycle(_COLOURS[1:])):
            log_r = log_risk(
                covariates.centred(np.r_[x, [covariates.centre]]) @ partial.coef.to_numpy(), partial.kappa
            )
            ax.plot(
                x[:, column],
                np.exp(log_r[:-1] - log_r[-1]),
                "--",
                color=colour,
                label=f"{label}, partial likelihood",
            )
        marks = np.quantile(observed, np.linspace(0, 1, min(len(observed), 500)), method="nearest")
        ax.plot(
            marks, np.full(len(marks), 0.015), "|", color="0.3", alpha=0.4, transform=ax.get_xaxis_transform()
        )
        return _with_legend(ax)

    def normal_limit(self, name: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """A parameter's posterior, by default the first coefficient's, against its normal limit."""
        definition = self.fit.definition
        kappa = definition.kappa if definition.link == "kappa" else _KAPPAS[definition.link]
        limit = self._partial(kappa).normal_limit()
        check_choice(
            "name", name := definition.covariates.names[0] if name is None else name, list(limit.index)
        )
        (mean, sd), draws = limit.loc[name], self.fit.draws.pooled(name)
        at = np.linspace(min(draws.min(), mean - 4 * sd), max(draws.max(), mean + 4 * sd), 300)
        ax = self._axes(ax, name if name == "kappa" else f"coefficient of {name}", "density")
        ax.hist(draws, bins="auto", density=True, color=_COLOURS[0], alpha=0.45, label="posterior")
        density = np.exp(-(((at - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
        ax.plot(at, density, color=_COLOURS[1], label="normal limit")
        return _with_legend(ax)

    def survival(self, new: object = None, times: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Each subject's posterior mean survival with its 95% band, by default over all of follow-up."""
        definition = self.fit.definition
        table = self.fit.survival(new, np.linspace(0, definition.cuts[-1], 200) if times is None else times)
        if (subjects := table["subject"].nunique()) > _MOST_CURVES:
            raise InputError(
                f"`new` has {subjects:,} rows, and a figure holds at most {_MOST_CURVES} curves."
            )
        ax = self._axes(ax, definition.formula.outcome.time.text, "survival")
        for (subject, rows), colour in zip(table.sort_values("time").groupby("subject"), cycle(_COLOURS)):
            _band(ax, rows["time"], rows, colour, self._label(new, subject), step="post")
        ax.set_ylim(0, 1.02)
        return _with_legend(ax)

    def _label(self, new: object, subject: Any) -> str:
        columns = list(self.fit.definition.study.design.roles)
        if isinstance(new, pd.DataFrame | dict) and 0 < len(columns) <= 3 and set(columns) <= set(new):
            return ", ".join(f"{column} = {pd.DataFrame(new)[column].iloc[subject]}" for column in columns)
        return f"subject {subject}" if columns else "posterior mean, 95% band"

    def _partial(self, kappa: float | None) -> PartialFit:
        definition = self.fit.definition
        if definition.conjugate:
            raise InputError("This figure needs a model with covariates.")
        return PartialFit.of(definition.study, definition.covariates, kappa)

    def _partial_fits(self, links: Links) -> dict[str, PartialFit]:
        fits = {}
        for link in [links] if isinstance(links, str | float | int) else links:
            if isinstance(link, str):
                check_choice("links", link, list(_KAPPAS))
            partial = self._partial(
                _KAPPAS[link] if isinstance(link, str) else checked_kappa(link, "a link's name")
            )
            fits[str(link) if link in ("exp", "logistic") else f"kappa = {partial.kappa:.4g}"] = partial
        return fits

    def _axes(self, ax: "Axes | None", x_label: str, y_label: str) -> "Axes":
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(figsize=(6, 4), layout="constrained")[1]
        ax.set_xlabel(x_label, parse_math=False)
        ax.set_ylabel(y_label, parse_math=False)
        ax.spines[["top", "right"]].set_visible(False)
        if not self.fit.converged:
            ax.set_title("NOT CONVERGED")
        return ax


def _band(ax: "Axes", x: Any, table: pd.DataFrame, colour: str, label: str, step: Any = None) -> None:
    ax.plot(x, table["mean"], color=colour, label=label, drawstyle=f"steps-{step}" if step else "default")
    ax.fill_between(x, table["lower"], table["upper"], color=colour, alpha=0.18, linewidth=0, step=step)


def _with_legend(ax: "Axes") -> "Axes":
    for text in ax.legend(frameon=False).get_texts():
        text.set_parse_math(False)
    return ax
