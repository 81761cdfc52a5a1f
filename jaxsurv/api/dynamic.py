"""The dynamic spatial frailty model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsurv.api.base import BaseModel
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.explicit.limits import check_size
from jaxsurv.progress import Stages
from jaxsurv.results.dynamic import DynamicFit
from jaxsurv.spec.options import FitOptions

if TYPE_CHECKING:
    from jax import Array

    from jaxsurv.research import Densities, Joint, State


class Model(BaseModel[Definition, DynamicFit]):
    """Bastos & Gamerman's dynamic model, with hazard exp(x' beta_j + Z_i + W(s_i)) in interval j.

    Args:
        formula: such as "Surv(time, status) ~ tv(age) + sex + frailty() + gp(x, y)".
        data: a DataFrame, or the path of a CSV, TSV or Parquet file.
        intervals: how many event-quantile intervals to use, or all the cuts from 0 to the end.
        clock: "events" gives every step of a walk the same variance; "time", one in proportion to its width.
        evolution: "independent" walks, or "full" for a matrix U that correlates their steps.
        priors: priors by parameter name, in the data's units, such as {"gp.sd": "exponential(2)"}.
        graph: the neighbours for `icar()` and `bym2()`: an edge list, a labelled matrix, a dict, polygons,
            or the path of any of these or of a GAL, INLA or BayesX file.
        id: the column that says which rows belong to one subject.
        weights: a column of frequency weights.
        background: a column of population hazards at each row's exit. The model is then of the excess hazard.
        ties: "auto" fits times that are coarsely rounded as censored within their unit; "exact" never does,
            and "grouped" always.
        missing: "error" refuses rows with missing values; "drop" leaves them out.
        encoding: a text file's encoding.
    """

    samplers = ("hmc", "nuts", "gibbs")

    def __init__(
        self,
        formula: str,
        data: object,
        *,
        intervals: int | Sequence[float] = 20,
        clock: str = "events",
        evolution: str = "independent",
        priors: Mapping[str, str] | None = None,
        graph: object = None,
        id: str | None = None,
        weights: str | None = None,
        background: str | None = None,
        ties: str = "auto",
        missing: str = "error",
        encoding: str | None = None,
    ) -> None:
        reading = {"graph": graph, "id": id, "weights": weights, "background": background}
        reading |= {"ties": ties, "missing": missing, "encoding": encoding}
        super().__init__(Definition.read(formula, data, intervals, clock, priors, evolution, **reading))

    @property
    def cuts(self) -> np.ndarray:
        """The intervals' ends, from 0."""
        return self.definition.cuts

    def _sample(self, options: FitOptions, stages: Stages) -> DynamicFit:
        if options.sampler == "hmc":
            from jaxsurv.dynamic import engine

            return DynamicFit(*engine.sample(self.definition, options, stages))
        check_size(self.definition, f'`sampler="{options.sampler}"`')
        from jaxsurv.dynamic.explicit import sampling

        return DynamicFit(*sampling.sample(self.definition, options, stages))

    @cached_property
    def _densities(self) -> "Densities":
        check_size(self.definition, "The research interface")
        from jaxsurv.research import Densities

        return Densities(self.definition)

    @property
    def joint(self) -> "Joint":
        """The density in the paper's own terms, with each block's log prior and full conditional."""
        return self._densities.joint

    @property
    def initial_point(self) -> np.ndarray:
        """A start for a sampler of `log_density`."""
        return self._densities.unconstrained.initial_point

    def log_density(self, point: Any) -> "Array":
        """The log posterior, up to a constant, of a flat vector of free and non-centred coordinates."""
        return self._densities.log_density(point)

    def state(self, point: Any) -> "State":
        """The blocks' values at `point`, as `joint` takes them."""
        return self._densities.state(point)

    def parameters(self, point: Any) -> dict[str, "Array"]:
        """The values at `point` under a fit's names, with Z as "frailty()" and W as "gp()"."""
        return self._densities.parameters(self.state(point))

    def numpyro_model(self, offset: Any = 0.0) -> "State":
        """The model in NumPyro. Call it from one of your own, whose `offset` joins each row's log hazard."""
        return self._densities.numpyro_model(offset)
