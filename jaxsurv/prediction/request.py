"""What a prediction is asked for, checked once for both model families."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from jaxsurv.errors import InputError, check_choice
from jaxsurv.spec.options import Checked, Real, Whole

DRAWS = 1000  # the ends of a 95% interval are then within about 0.08 posterior sd
FRAILTIES = ("marginal", "conditional")


class Options(Checked):
    draws: Annotated[Whole, Field(ge=2, le=1_000_000)] = DRAWS
    given: Annotated[Real, Field(ge=0)] = 0.0
    entry: Annotated[Real, Field(ge=0)] | None = None
    horizon: Annotated[Real, Field(gt=0)] | None = None
    threshold: Real = 0.0
    grid: Annotated[Whole, Field(ge=2, le=2000)] = 2
    centred: Annotated[bool, Field(strict=True)] = False


@dataclass(frozen=True, eq=False)
class Request:
    quantity: str  # "survival", "cumulative_hazard", "hazard", "rmst" or "quantile"
    at: np.ndarray  # times, or a quantile's probabilities
    horizon: float  # the last time that matters
    given: float
    entry: float | None  # when the frailty has its fitted distribution; None leaves it to the model
    marginal: bool
    draws: int
    joint: bool = False  # whether rows are combined, so that their errors' correlation matters

    @classmethod
    def of(cls, quantity: str, at: np.ndarray, frailty: str, end: float = 0, **options: object) -> "Request":
        """`end` is a quantile's default horizon."""
        check_choice("frailty", frailty, FRAILTIES)
        checked = Options.check(options)
        given, horizon = checked.given, (checked.horizon or end) if quantity == "quantile" else at.max()
        if quantity == "quantile" and given >= horizon:
            raise InputError(f"`given` must be before the horizon, which is {end:g}. Give a later `horizon`.")
        if quantity != "quantile" and at.min() < given:
            raise InputError(f"`times` cannot be before `given`, which is {given:g}.")
        if checked.entry is not None and checked.entry > given:
            raise InputError(f"`entry` cannot be after `given`, which is {given:g}.")
        return cls(quantity, at, float(horizon), given, checked.entry, frailty == "marginal", checked.draws)


def checked_probabilities(probabilities: object) -> np.ndarray:
    given = np.atleast_1d(np.asarray(probabilities))
    if given.dtype.kind != "f" or given.ndim != 1 or not len(given) or not ((given > 0) & (given < 1)).all():
        raise InputError(
            "`probabilities` must be numbers above 0 and below 1: each is a share that has failed, "
            "so 0.5 gives the median."
        )
    return given.astype(float)
