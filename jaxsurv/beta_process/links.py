"""Relative risks as functions of the linear predictor eta."""

from typing import Any, NamedTuple

import numpy as np

from jaxsurv.beta_process.arrays import library

LINKS = ("logistic", "exp", "kappa")
LARGEST_KAPPA = 10
LARGEST_LOG_RISK = 300.0  # keeps sums of risks and their products with jumps finite


def log_risk(eta: Any, kappa: Any) -> Any:
    """log r_kappa, where r_kappa = exp(eta) / (1 + exp(eta))^kappa."""
    if isinstance(kappa, float) and kappa == 0:
        return eta
    return eta - kappa * library(eta).logaddexp(0.0, eta)


class Risks(NamedTuple):
    """Each subject's r in the thinning model, dA_j = r dA, or w in the power model, 1 - dA_j = (1 - dA)^w."""

    value: Any
    log: Any
    odds: Any  # r / (1 - r); None in the power model

    @classmethod
    def of(cls, eta: Any, kappa: Any) -> "Risks":
        """A `kappa` of None is the thinning model. Otherwise w = 2^kappa r_kappa, which is 1 at eta = 0."""
        xp = library(eta)
        if kappa is None:
            capped = xp.minimum(eta, 40.0)  # where r is 1 to rounding
            odds = xp.exp(capped)
            return cls(odds / (1 + odds), capped - xp.log(1 + odds), odds)
        log = xp.minimum(log_risk(eta, kappa) + kappa * np.log(2), LARGEST_LOG_RISK)
        return cls(xp.exp(xp.maximum(log, -LARGEST_LOG_RISK)), log, None)

    @property
    def thinning(self) -> bool:
        return self.odds is not None
