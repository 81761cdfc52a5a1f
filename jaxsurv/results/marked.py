"""What all of a fit's methods share: its draws, and the mark on results that have not converged."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.draws import Draws, Sampling
from jaxsurv.errors import ConvergenceWarning, InputError


class Marked:
    definition: Any
    draws: Draws

    @property
    def converged(self) -> bool:
        return not self.sampling.problems

    @property
    def sampling(self) -> Sampling:
        """The seed, device, timings and versions, and any problems with convergence."""
        return self.draws.sampling

    @property
    def verdict(self) -> str:
        """Whether the fit converged, and if not, why."""
        return "Converged" if self.converged else f"NOT CONVERGED: {'; '.join(self.sampling.problems)}"

    def _warn(self, stacklevel: int) -> None:
        if not self.converged:
            warnings.warn(f"{self.verdict}.", ConvergenceWarning, stacklevel=stacklevel)

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        self._warn(stacklevel=4)
        table.attrs["converged"] = self.converged
        # The name of the column axis is printed with the table, wherever the warning may have gone.
        return table if self.converged else table.rename_axis(columns="NOT CONVERGED")


def checked_times(times: object) -> np.ndarray:
    given = np.atleast_1d(np.asarray(times))
    if given.dtype.kind not in "iuf" or given.ndim != 1 or not (np.isfinite(given) & (given >= 0)).all():
        raise InputError("`times` must be a list of finite numbers, none below 0, in the data's time unit.")
    return given.astype(float)
