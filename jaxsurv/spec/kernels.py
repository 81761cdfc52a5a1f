"""Isotropic correlation functions of distance over range, for NumPy and JAX arrays alike."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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
_registered: dict[str, Correlation] = {}
_any_name = ContextVar("any_name", default=False)


def register_kernel(name: str, correlation: Callable[[Any, Any], Any]) -> None:
    """Make `gp(..., kernel=name)` available in this process, to every sampler and to `simulate`.

    `correlation(xp, r)` gives the correlation at each entry of r = distance / range, using only the array
    library `xp`, which is NumPy or `jax.numpy`. A saved fit holds the name and never the function.
    """
    if not isinstance(name, str) or not name.isidentifier() or name in CORRELATIONS:
        raise InputError(f"A new kernel's name must be one word other than {quoted(CORRELATIONS)}.")
    places = np.random.default_rng(0).random((60, 2))
    distance = np.linalg.norm(places[:, None] - places, axis=2)
    for scale in (0.3, 1, 3, 10, 30):
        with np.errstate(all="ignore"):
            matrix = np.asarray(correlation(np, scale * distance), float)
        if matrix.shape != distance.shape or not np.isfinite(matrix).all():
            raise InputError(
                f"The kernel `{name}` must give a finite number for each distance, zero included."
            )
        if not np.allclose(np.diag(matrix), 1):
            raise InputError(f"The kernel `{name}` must be 1 at distance zero, since `gp.sd` is its scale.")
        if np.linalg.eigvalsh(matrix)[0] < -1e-8:
            raise InputError(
                f"The kernel `{name}` is not positive definite in the plane, so no field has it."
            )
    _registered[name] = lambda xp, r, _: correlation(xp, r)


@contextmanager
def any_kernel_name() -> Iterator[None]:
    """Within this, a formula may name a kernel that is not registered, as a saved fit's can."""
    token = _any_name.set(True)
    try:
        yield
    finally:
        _any_name.reset(token)


@dataclass(frozen=True)
class Kernel:
    name: str = "exponential"
    power: float | None = None
    # Compiled code is looked up by the kernel, so registering a name again must give a different one.
    registered: Correlation | None = None

    @classmethod
    def checked(cls, name: object, power: float | str | None) -> "Kernel":
        known = [*CORRELATIONS, *_registered]
        if name not in known and not _any_name.get():
            hint = nearest(str(name), known)
            raise InputError(f"`gp()` has no kernel `{name}`.{hint} The kernels are {quoted(known)}.")
        if (name == "powered_exponential") != (power is not None):
            raise InputError('In `gp()`, `power=` and `kernel="powered_exponential"` go together: give both.')
        if isinstance(power, str) or (power is not None and not 0 < power <= 2):
            raise InputError(f"`power` in `gp()` must be a number above 0 and at most 2, not {power!r}.")
        return cls(str(name), power, _registered.get(str(name)))

    def __call__(self, scaled_distance: Any) -> Any:
        """The correlation at distance / range, the paper's phi times distance."""
        correlation = self.registered or CORRELATIONS.get(self.name) or _registered.get(self.name)
        if correlation is None:
            raise InputError(
                f"This needs the kernel `{self.name}`, which a saved fit does not hold. "
                "Give it to `jaxsurv.research.register_kernel` first."
            )
        return correlation(scaled_distance.__array_namespace__(), scaled_distance, self.power)

    @property
    def rough(self) -> bool:
        """Whether the correlation falls at once from 1, so that the nearest few places screen the rest."""
        return bool(1 - self(np.array([1e-4]))[0] > 1e-5)

    @property
    def tolerance(self) -> float:
        """The largest error that a table over ranges may make in any correlation."""
        changes_abruptly = self.name in ("gaussian", "spherical") or (self.power or 0) > 1.5
        return 5e-3 if changes_abruptly else 1e-3
