"""The profile of the partial likelihood in kappa."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxsurv.beta_process.partial import Maximum, PartialLikelihood
from jaxsurv.errors import InputError

KAPPAS = np.arange(41) / 20
DROP = special.ndtri(0.975) ** 2 / 2  # from the maximum to the ends of the 95% interval


class Profile(NamedTuple):
    kappas: np.ndarray  # includes the estimate
    values: np.ndarray
    kappa: float
    interval: tuple[float, float]
    maximum: Maximum

    @classmethod
    def of(cls, likelihood: PartialLikelihood) -> "Profile":
        from scipy.optimize import brentq, minimize_scalar

        found: dict[float, Maximum] = {}

        def value(kappa: float) -> float:
            # Above kappa = 1 the risk is not monotone, and there can be several maxima.
            near = sorted((k for k in found if found[k].found), key=lambda k: abs(k - kappa))[:1]
            starts = [*(found[k].point for k in near), *[None] * bool(not near or kappa > 1)]
            tried = [likelihood.maximise(float(kappa), start) for start in starts]
            found[kappa] = max(tried, key=lambda maximum: maximum.local.value)
            return found[kappa].local.value

        values = np.array([value(kappa) for kappa in KAPPAS])
        if np.sum(values > values.max() - 1e-7) > 2:
            raise InputError(
                "The partial likelihood has no peak in kappa, as with one two-valued covariate or "
                "no effect at all. Such data can be fitted only with a fixed `kappa`."
            )
        best = int(values.argmax())
        bounds = KAPPAS[max(best - 1, 0)], KAPPAS[min(best + 1, len(KAPPAS) - 1)]
        minimize_scalar(lambda k: -value(k), bounds=bounds, method="bounded", options={"xatol": 1e-7})
        kappa = max(found, key=lambda k: found[k].local.value)
        maximum, kappas = found[kappa], np.union1d(KAPPAS, kappa)
        values, level = np.array([found[k].local.value for k in kappas]), maximum.local.value - DROP

        def end(inside: int, outside: int) -> float:
            if outside not in range(len(kappas)):
                return float(kappas[inside])
            known = {kappas[k]: values[k] for k in (inside, outside)}
            return brentq(lambda k: (known[k] if k in known else value(k)) - level, *known, xtol=1e-7)

        first, last = np.flatnonzero(values >= level)[[0, -1]]
        return cls(kappas, values, float(kappa), (end(first, first - 1), end(last, last + 1)), maximum)
