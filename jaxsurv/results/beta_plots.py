"""The figures that only a beta-process fit has."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from jaxsurv.beta_process.definition import checked_kappa
from jaxsurv.beta_process.links import log_risk
from jaxsurv.beta_process.profile import DROP
from jaxsurv.errors import InputError, check_choice
from jaxsurv.results.figures.curves import BAND
from jaxsurv.results.figures.marks import COLOURS, GUIDE, band, rug, short, with_legend
from jaxsurv.results.figures.plots import Plots
from jaxsurv.results.partial import PartialFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxsurv.results.beta_process import BetaProcessFit

_KAPPAS = {"exp": 0.0, "logistic": 1.0, "kappa": None}
Links = Sequence[str | float]


class BetaProcessPlots(Plots):
    """In `links`, "exp", "logistic", "kappa" or a value of kappa stands for that partial-likelihood fit."""

    fit: "BetaProcessFit"
    _step = "post"

    def residuals(self, links: Links = ("exp", "logistic"), ax: "Axes | None" = None) -> "Axes":
        """The Nelson-Aalen curve of each link's residuals. A link that fits follows the diagonal."""
        fits, ax = self._partial_fits(links), self._axes(ax, "residual", "Nelson-Aalen estimate")
        for (label, partial), colour in zip(fits.items(), cycle(COLOURS)):
            curve = partial.residual_hazard()
            ax.step(np.r_[0, curve.index], np.r_[0, curve], where="post", color=colour, label=label)
        ax.axline((0, 0), slope=1, **GUIDE)
        return with_legend(ax)

    def profile(self, ax: "Axes | None" = None) -> "Axes":
        """kappa's profile log partial likelihood, with its 95% interval."""
        partial, ax = self._partial(None), self._axes(ax, "kappa", "profile log partial likelihood")
        (low, high), profile = partial.kappa_interval, partial.profile
        ax.plot(profile["kappa"], profile["log_likelihood"], color=COLOURS[0])
        ax.plot(
            partial.kappa,
            partial.log_likelihood,
            "o",
            color=COLOURS[1],
            label=f"maximum, {partial.kappa:.3f}",
        )
        ax.axvspan(
            low, high, color=COLOURS[0], alpha=0.15, lw=0, label=f"95% interval, {low:.2f} to {high:.2f}"
        )
        ax.axhline(partial.log_likelihood - DROP, **GUIDE)
        return with_legend(ax)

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
        ax = self._axes(
            ax, self._label(name), f"risk relative to {short(name)} = {covariates.centre[column]:.3g}"
        )
        band(ax, x[:, column], self.fit._risk_ratios(covariates.centred(x)), BAND)
        for (label, partial), colour in zip(fits.items(), cycle(COLOURS[1:])):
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
        rug(ax, observed)
        return with_legend(ax)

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
        ax = self._axes(ax, name if name == "kappa" else f"coefficient of {short(name)}", "density")
        ax.hist(draws, bins="auto", density=True, color=COLOURS[0], alpha=0.45, label="posterior")
        density = np.exp(-(((at - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
        ax.plot(at, density, color=COLOURS[1], label="normal limit")
        return with_legend(ax)

    @property
    def _has_ratios(self) -> bool:
        return self.fit.definition.fixed_kappa == 0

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
