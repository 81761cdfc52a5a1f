"""The result of fitting a model."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
import pandas as pd

from jaxsurv.draws import Described, Draws, flat_names
from jaxsurv.results import store, tables
from jaxsurv.results.assessed import Assessed
from jaxsurv.results.presented import Presented

if TYPE_CHECKING:
    import xarray as xr

D = TypeVar("D", bound=Described)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Assessed, Presented, Generic[D]):
    """A posterior, with the model and data that gave it. Everything is in the data's own units."""

    definition: D
    draws: Draws

    @property
    def priors(self) -> dict[str, str]:
        """The priors that the fit used."""
        return self.definition.prior_texts()

    @property
    def data(self) -> pd.DataFrame:
        """The rows and columns that the fit used."""
        return self.definition.study.frame.copy()

    def summary(self) -> pd.DataFrame:
        """A row for each constant effect, hyperparameter, and interval of a time-varying effect."""
        return self._marked(self._summary())

    def to_datatree(self, *, log_likelihood: bool = False) -> "xr.DataTree":
        """The draws in ArviZ's layout, and if asked each subject's log likelihood, with Z integrated out."""
        self._warn(stacklevel=3)
        tree = store.to_datatree(self.definition, self.draws, self.verdict)
        if log_likelihood:
            tree["log_likelihood"] = self._log_likelihood()
        return tree

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file. It holds the data columns that the fit used, subject by subject."""
        store.write(self.definition, self.draws, self.verdict, path)

    def _summary(self) -> pd.DataFrame:
        shapes = self.definition.shapes
        table = tables.summarise(np.column_stack([self.draws.pooled(name) for name in shapes]))
        table[["ess_bulk", "ess_tail", "r_hat"]] = self.draws.diagnostics.T
        return table.set_axis(pd.Index(flat_names(shapes), name="parameter"))

    def __repr__(self) -> str:
        table, (chains, draws), sampling = self._summary(), self.draws.shape, self.sampling
        lengths = [shape[0] if shape else 1 for shape in self.definition.shapes.values()]
        shown = table[[k in (0, length - 1) for length in lengths for k in range(length)]]
        ess, r_hat = table[["ess_bulk", "ess_tail"]].min(axis=None), table["r_hat"].max()
        diverged = self.draws.statistics["diverging"].sum()
        lines = [
            f"{self.verdict}.",
            *self.definition.describe(),
            *(f"{name}: {latent.method['description']}" for name, latent in self.draws.latents.items()),
            f"{chains} chains of {draws:,} draws in {sum(sampling.seconds.values()):.1f} s on "
            f"{sampling.device}, seed {sampling.seed}; smallest ESS {ess:.0f}, "
            f"largest {'nested ' if sampling.superchains else ''}R-hat {r_hat:.3f}"
            + (f"; {diverged:,} draws diverged" if diverged else ""),
            "",
            tables.as_text(shown),
        ]
        if len(shown) < len(table):
            lines.append("Paths are shown at their ends only; the summary has every interval.")
        return "\n".join(lines)
