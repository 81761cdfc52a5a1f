"""Isotropic correlation functions of distance over range, for NumPy and JAX arrays alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsurv.errors import InputError, nearest, quoted

Correlation = Callable[[Any, Any, float | None], Any]


def _matern32(xp: Any, r: Any, _: float | None) -> Any:
    r = 3**0.5 * r
    return (1 + r) * xp.exp(-r)


def _matern52(xp: Any, r: Any, _: float | None) -> Any:
    r = 5**0.5 * r
    return (1 + r + r * r / 3) * xp.exp(-r)


def _spherical(xp: Any, r: Any, _: float | None) -> Any:
    r = xp.minimum(r, 1)
    return 1 - r * (1.5 - 0.5 * r * r)


def _powered_exponential(xp: Any, r: Any, power: float | None) -> Any:
    # The power has no derivative at zero distance, so zero is kept away from its input.
    return xp.where(r > 0, xp.exp(-(xp.where(r > 0, r, 1) ** power)), 1)


CORRELATIONS: dict[str, Correlation] = {
    "exponential": lambda xp, r, _: xp.exp(-r),
    "matern32": _matern32,
    "matern52": _matern52,
    "gaussian": lambda xp, r, _: xp.exp(-r * r),
    "spherical": _spherical,
    "powered_exponential": _powered_exponential,
}


@dataclass(frozen=True)
class Kernel:
    name: str = "exponential"
    power: float | None = None

    @classmethod
    def checked(cls, name: object, power: float | str | None) -> "Kernel":
        if name not in CORRELATIONS:
            hint = nearest(str(name), CORRELATIONS)
            raise InputError(f"`gp()` has no kernel `{name}`.{hint} The kernels are {quoted(CORRELATIONS)}.")
        if (name == "powered_exponential") != (power is not None):
            raise InputError('In `gp()`, `power=` and `kernel="powered_exponential"` go together: give both.')
        if isinstance(power, str) or (power is not None and not 0 < power <= 2):
            raise InputError(f"`power` in `gp()` must be a number above 0 and at most 2, not {power!r}.")
        return cls(str(name), power)

    def __call__(self, scaled_distance: Any) -> Any:
        """The correlation at distance / range, the paper's phi times distance."""
        return CORRELATIONS[self.name](scaled_distance.__array_namespace__(), scaled_distance, self.power)

    @property
    def rough(self) -> bool:
        """Whether the correlation falls at once from 1, so that the nearest few places screen the rest."""
        return bool(1 - self(np.array([1e-4]))[0] > 1e-5)

    @property
    def tolerance(self) -> float:
        """The largest error that a table over ranges may make in any correlation."""
        changes_abruptly = self.name in ("gaussian", "spherical") or (self.power or 0) > 1.5
        return 5e-3 if changes_abruptly else 1e-3
