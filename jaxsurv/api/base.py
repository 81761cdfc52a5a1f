"""What the model families share."""

import os
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from jaxsurv.draws import Described
from jaxsurv.errors import ConvergenceWarning, check_choice
from jaxsurv.progress import Stages
from jaxsurv.results.fit import Fit
from jaxsurv.spec.options import FitOptions

D = TypeVar("D", bound=Described)
F = TypeVar("F", bound=Fit)


@dataclass(frozen=True, eq=False, repr=False)
class BaseModel(ABC, Generic[D, F]):
    samplers: ClassVar[tuple[str, ...]]
    definition: D

    @abstractmethod
    def _sample(self, options: FitOptions, stages: Stages) -> F:
        """JAX is imported here and no earlier, so that bad input is refused at once."""

    @property
    def priors(self) -> dict[str, str]:
        """Every prior, defaults included, in the data's units and in the form that `priors=` takes."""
        return self.definition.prior_texts(digits=6)

    def fit(
        self,
        *,
        seed: int | None = None,
        sampler: str = "hmc",
        chains: int | None = None,
        ess: float = 400,
        draws: int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool = True,
    ) -> F:
        """Sample the posterior until it has converged. Ctrl-C stops early and keeps the draws so far.

        Args:
            seed: reproduces a fit on the same CPU. By default one is drawn, and the fit records it.
            sampler: one of the model's `samplers`.
            chains: by default, chosen for the device and the size of the data.
            ess: the bulk and tail effective sample size that every parameter must reach.
            draws: a fixed number of draws for each chain, in place of stopping at convergence.
            checkpoint: a folder for the fit's progress. The same call resumes from it after a crash.
            progress: whether to show progress on standard error.
        """
        check_choice("sampler", sampler, self.samplers)
        given = {"seed": seed, "chains": chains, "ess": ess, "draws": draws, "checkpoint": checkpoint}
        options = FitOptions.check(given | {"sampler": sampler})
        with Stages(progress) as stages:
            stages.enter("import")
            fit = self._sample(options, stages)
        if not fit.converged:
            warnings.warn(f"{fit.verdict}.", ConvergenceWarning, stacklevel=2)
        return fit

    def __repr__(self) -> str:
        priors = (f"  {name} ~ {text}" for name, text in self.definition.prior_texts(digits=3).items())
        return "\n".join([*self.definition.describe(), "Priors:", *priors])
