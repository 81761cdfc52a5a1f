"""What a fit shows of itself."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Presented:
    """The figures and the report of a `Fit`. Their modules build on `Fit`, so they are imported on use."""

    definition: Any

    @property
    def plot(self) -> Any:
        """Matplotlib figures, as in `fit.plot.effect("age")`. docs/figures.md lists them."""
        from jaxsurv.results.beta_plots import BetaProcessPlots
        from jaxsurv.results.figures.plots import DynamicPlots

        return {"dynamic": DynamicPlots, "beta_process": BetaProcessPlots}[self.definition.family](self)

    def report(
        self,
        path: str | os.PathLike[str] = "report.html",
        *,
        title: str | None = None,
        units: Mapping[str, str] | None = None,
    ) -> Path:
        """Write one self-contained HTML page, which holds no row of the data, and return its path.

        `units` go on the figures' axes, and are given by column, as in {"time": "days"}.
        """
        from jaxsurv.results.report.page import write_report

        return write_report(self, path, title, units or {})
