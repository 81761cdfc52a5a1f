"""The models that users build."""

import secrets
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxsurv.dynamic.definition import Definition
from jaxsurv.errors import ConvergenceWarning, check_choice
from jaxsurv.progress import Stages
from jaxsurv.results.fit import Fit
from jaxsurv.spec.options import FitOptions


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Model:
    """Bastos & Gamerman's dynamic model, with hazard exp(x' beta_j + Z_i + W(s_i)) in interval j.

    Args:
        formula: such as "Surv(time, status) ~ tv(age) + sex + frailty() + gp(x, y)".
        data: a DataFrame, or the path of a CSV, TSV or Parquet file.
        intervals: how many event-quantile intervals to use, or all the cuts from 0 to the end.
        clock: "events" gives every step of a walk the same variance; "time", one in proportion to its width.
        priors: priors by parameter name, in the data's units, such as {"gp.sd": "exponential(2)"}.
        missing: "error" refuses rows with missing values; "drop" leaves them out.
        encoding: a text file's encoding.
    """

    definition: Definition

    def __init__(
        self,
        formula: str,
        data: object,
        *,
        intervals: int | Sequence[float] = 20,
        clock: str = "events",
        priors: Mapping[str, str] | None = None,
        missing: str = "error",
        encoding: str | None = None,
    ) -> None:
        definition = Definition.read(
            formula, data, intervals, clock, priors, missing=missing, encoding=encoding
        )
        object.__setattr__(self, "definition", definition)

    @property
    def priors(self) -> dict[str, str]:
        """Every prior, defaults included, in the data's units and in the form that `priors=` takes."""
        return self.definition.priors.texts(digits=6)

    @property
    def cuts(self) -> np.ndarray:
        """The intervals' ends, from 0."""
        return self.definition.cuts

    def fit(
        self,
        *,
        seed: int | None = None,
        sampler: str = "hmc",
        chains: int | None = None,
        ess: float = 400,
        draws: int | None = None,
        progress: bool = True,
    ) -> Fit:
        """Sample the posterior until it has converged. Ctrl-C stops early and keeps the draws so far.

        Args:
            seed: reproduces a fit on the same CPU. By default one is drawn, and the fit records it.
            sampler: "hmc", the engine.
            chains: by default, chosen for the device and the size of the data.
            ess: the bulk and tail effective sample size that every parameter must reach.
            draws: a fixed number of draws for each chain, in place of stopping at convergence.
            progress: whether to show progress on standard error.
        """
        seed = secrets.randbelow(2**31) if seed is None else seed
        options = FitOptions.check(
            {"seed": seed, "sampler": sampler, "chains": chains, "ess": ess, "draws": draws}
        )
        check_choice("sampler", sampler, ("hmc",))
        with Stages(progress) as stages:
            stages.enter("import")
            from jaxsurv.dynamic.engine import sample  # JAX is loaded only once the input has passed

            fit = Fit(*sample(self.definition, options, stages))
        if not fit.converged:
            warnings.warn(f"{fit.verdict}.", ConvergenceWarning, stacklevel=2)
        return fit

    def __repr__(self) -> str:
        priors = (f"  {name} ~ {text}" for name, text in self.definition.priors.texts(digits=3).items())
        return "\n".join([*self.definition.describe(), "Priors:", *priors])
