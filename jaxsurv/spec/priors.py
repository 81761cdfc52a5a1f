"""Priors as text, such as "exponential(2)": parsed against a table of families, never executed."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxsurv.errors import InputError, nearest


class Family(NamedTuple):
    arguments: tuple[str, ...]
    # The log of the quantile at each standard normal score; None for a family on the whole line.
    log_quantile: Callable[..., np.ndarray] | None = None


def _log_gamma_quantile(z: np.ndarray, shape: float) -> np.ndarray:
    tail = special.ndtr(-np.abs(z))
    lower, upper = special.gammaincinv(shape, tail), special.gammainccinv(shape, tail)
    leading_term = (np.log(tail) + special.gammaln(shape + 1)) / shape  # where the quantile underflows
    return np.where(z > 0, np.log(upper), np.where(lower > 1e-100, np.log(lower.clip(1e-100)), leading_term))


def _log_half_t_quantile(z: np.ndarray, df: float, scale: float) -> np.ndarray:
    # t^2 / df is a ratio of a beta variable and its complement; each is found from its own small tail.
    tail = special.ndtr(-np.abs(z))
    small = np.where(z < 0, special.betaincinv(0.5, df / 2, tail), special.betaincinv(df / 2, 0.5, tail))
    return np.log(scale) + 0.5 * (np.log(df) + np.where(z < 0, 1, -1) * special.logit(small.clip(1e-300)))


def _log_beta_quantile(z: np.ndarray, a: float, b: float) -> np.ndarray:
    tail = special.ndtr(-np.abs(z))
    lower, complement = special.betaincinv(a, b, tail), special.betaincinv(b, a, tail)
    leading_term = (np.log(tail * a) + special.betaln(a, b)) / a  # where the quantile underflows
    return np.where(z > 0, np.log1p(-complement), np.where(lower > 1e-100, np.log(lower), leading_term))


FAMILIES = {
    "normal": Family(("mean", "sd")),
    "student_t": Family(("df", "mean", "scale")),
    "cauchy": Family(("mean", "scale")),
    "exponential": Family(("rate",), lambda z, rate: np.log(-special.log_ndtr(-z) / rate)),
    "half_normal": Family(("sd",), lambda z, sd: np.log(sd) + (np.log(2) + _log_gamma_quantile(z, 0.5)) / 2),
    "half_student_t": Family(("df", "scale"), _log_half_t_quantile),
    "half_cauchy": Family(("scale",), lambda z, scale: _log_half_t_quantile(z, 1, scale)),
    "lognormal": Family(("mean", "sd"), lambda z, mean, sd: mean + sd * z),
    "gamma": Family(("shape", "rate"), lambda z, shape, rate: _log_gamma_quantile(z, shape) - np.log(rate)),
    "inverse_gamma": Family(
        ("shape", "scale"), lambda z, shape, scale: np.log(scale) - _log_gamma_quantile(-z, shape)
    ),
    "beta": Family(("a", "b"), _log_beta_quantile),
    "uniform": Family(("from", "to"), lambda z, low, high: np.log(low + (high - low) * special.ndtr(z))),
    "loguniform": Family(
        ("lower", "upper"), lambda z, low, high: np.log(low) + np.log(high / low) * special.ndtr(z)
    ),
}
MATRIX_FAMILIES = {"lkj": Family(("concentration",)), "inverse_wishart": Family(("df", "scale"))}
_ALL_FAMILIES = FAMILIES | MATRIX_FAMILIES


@dataclass(frozen=True)
class Prior:
    family: str
    arguments: tuple[float, ...]

    @property
    def positive(self) -> bool:
        return _ALL_FAMILIES[self.family].log_quantile is not None

    def log_quantile(self, normal_score: np.ndarray) -> np.ndarray:
        """The log of a positive prior's quantile at probability Phi(normal_score)."""
        log_quantile = FAMILIES[self.family].log_quantile
        assert log_quantile is not None
        with np.errstate(divide="ignore"):
            return log_quantile(normal_score, *self.arguments)

    def text(self, digits: int = 17) -> str:
        """What `parse_prior` reads back; with the default `digits`, exactly."""
        numbers = (repr(float(f"{value:.{digits}g}")).removesuffix(".0") for value in self.arguments)
        return f"{self.family}({', '.join(numbers)})"


def parse_prior(name: str, text: str, *, positive: bool) -> Prior:
    """Read the prior of parameter `name`, which is either `positive` or free on the whole line."""
    allowed = [key for key, family in FAMILIES.items() if (family.log_quantile is not None) == positive]
    return parse_among(name, text, [family for family in allowed if family != "beta"])


def parse_proportion_prior(name: str, text: str) -> Prior:
    """Read the prior of a parameter that lies between 0 and 1."""
    prior = parse_among(name, text, ["beta", "uniform"])
    if prior.family == "uniform" and prior.arguments[1] > 1:
        raise InputError(f"The prior {text!r:.100} for `{name}` must lie within 0 and 1.")
    return prior


def parse_among(name: str, text: str, allowed: list[str]) -> Prior:
    """Read the prior of parameter `name`, which must be of one of the `allowed` families."""
    subject = f"The prior {text!r:.100} for `{name}`"
    call = re.fullmatch(r"\s*(\w+)\s*\(([^()]*)\)\s*", text) if isinstance(text, str) else None
    if call is None:
        raise InputError(f"{subject} must be text such as {_signature(allowed[0])!r}, with numbers.")
    family = call[1].lower()
    if family not in allowed:
        hint = "" if family in _ALL_FAMILIES else nearest(family, allowed)
        raise InputError(f"{subject} must be one of: {', '.join(map(_signature, allowed))}.{hint}")
    try:
        values = dict(zip(_ALL_FAMILIES[family].arguments, map(float, call[2].split(",")), strict=True))
    except ValueError:
        raise InputError(f"{subject} must have the form {_signature(family)}, with plain numbers.") from None
    for argument, value in values.items():
        if not math.isfinite(value):
            raise InputError(f"{subject} needs a finite `{argument}`.")
        if argument != "mean" and (value < 0 or (value == 0 and argument != "from")):
            raise InputError(f"{subject} needs a positive `{argument}`.")
    prior = Prior(family, tuple(values.values()))
    if family in ("uniform", "loguniform") and prior.arguments[0] >= prior.arguments[1]:
        raise InputError(f"{subject} needs its first bound below its second.")
    return prior


def _signature(family: str) -> str:
    return f"{family}({', '.join(_ALL_FAMILIES[family].arguments)})"


@dataclass(frozen=True)
class Hyperprior:
    """The prior of a positive parameter x, stated on x to some power: 2 for a variance, -1 for a decay."""

    name: str  # of x
    stated_on: str
    power: int
    prior: Prior
    typical: float  # a plausible x in the data's units

    def log_quantile(self, normal_score: np.ndarray) -> np.ndarray:
        return self.prior.log_quantile(np.sign(self.power) * normal_score) / self.power

    @property
    def vague(self) -> bool:
        """Whether the quantiles are too far apart for the normal score to be a usable coordinate."""
        return self.prior.family in ("gamma", "inverse_gamma") and self.prior.arguments[0] < 0.5
