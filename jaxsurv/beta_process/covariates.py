"""The formula's terms as the columns of the linear predictor. Their origin is part of the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from jaxsurv.beta_process.timeline import exposure
from jaxsurv.data.design import Design
from jaxsurv.data.rank import check_rank
from jaxsurv.data.scaling import Scaling
from jaxsurv.data.study import Study, read_study
from jaxsurv.errors import InputError, nearest
from jaxsurv.spec.formula import Formula, parse_formula
from jaxsurv.spec.terms import IntervalCensored

INTERCEPT = "intercept"


def read_proportional(text: str, data: object, **reading: Any) -> tuple[Formula, Study]:
    """A formula with constant effects only, and its data, whose tied times stay exact."""
    formula = parse_formula(text)
    present = {
        "Interval": isinstance(formula.outcome, IntervalCensored),
        "tv": any(effect.varying for effect in formula.effects),
        "frailty": formula.frailty,
        "gp": formula.fields,
        "strata": formula.strata,
        "offset": formula.offsets,
    } | {term.kind: True for term in formula.groups}
    for term in filter(present.get, present):
        raise InputError(
            f"`{term}()` is not supported by the beta-process model or its partial likelihood, which take "
            "`Surv()` with constant effects only. Remove it, or use the dynamic model."
        )
    return formula, read_study(formula, data, ties="exact", **reading)


@dataclass(frozen=True, eq=False)
class Covariates:
    design: Design
    centre: np.ndarray
    sd: np.ndarray  # of each column, the intercept's being 1
    intercept: bool

    @classmethod
    def of(cls, study: Study, centre: object = True, intercept: object = False) -> "Covariates":
        """Rows with no time at risk have no say in the means and sds."""
        if not isinstance(intercept, bool):
            raise InputError(f"`intercept` must be true or false, not {intercept!r:.80}.")
        x, names = study.x, study.design.names
        if not (exposed := exposure(study) > 0).all():
            check_rank(x := x[exposed], names)
        scaling = Scaling.of(x)
        origin = _read_centre(centre, dict(zip(names, scaling.mean, strict=True)))
        return cls(study.design, origin, np.r_[scaling.sd, [1.0] * intercept], intercept)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.design.names, *[INTERCEPT] * self.intercept)

    def centred(self, x: np.ndarray) -> np.ndarray:
        """The columns that multiply the coefficients, from the design's."""
        return np.c_[x - self.centre, np.ones(len(x))] if self.intercept else x - self.centre


def _read_centre(centre: object, means: dict[str, float]) -> np.ndarray:
    if isinstance(centre, bool):
        return np.array([mean if centre else 0.0 for mean in means.values()])
    if not isinstance(centre, Mapping):
        raise InputError(
            f"`centre` must be true, false or a value for some columns by name, not {centre!r:.80}."
        )
    for name, value in centre.items():
        if name not in means:
            raise InputError(
                f"`centre` names `{name}`, which is not a coefficient.{nearest(str(name), means)}"
            )
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise InputError(f"The centre of `{name}` must be a finite number, not {value!r:.80}.")
    return np.array([centre.get(name, mean) for name, mean in means.items()], float)
