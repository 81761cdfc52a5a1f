"""The dynamic spatial frailty model."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxsurv.api.base import BaseModel
from jaxsurv.dynamic.definition import Definition
from jaxsurv.progress import Stages
from jaxsurv.results.dynamic import DynamicFit
from jaxsurv.spec.options import FitOptions


class Model(BaseModel[Definition, DynamicFit]):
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

    samplers = ("hmc",)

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
        reading = {"missing": missing, "encoding": encoding}
        super().__init__(Definition.read(formula, data, intervals, clock, priors, **reading))

    @property
    def cuts(self) -> np.ndarray:
        """The intervals' ends, from 0."""
        return self.definition.cuts

    def _sample(self, options: FitOptions, stages: Stages) -> DynamicFit:
        from jaxsurv.dynamic.engine import sample

        return DynamicFit(*sample(self.definition, options, stages))
