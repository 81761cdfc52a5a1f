"""The prior A ~ BP(c, A0): jumps s in (0, 1) at intensity c(t) s^-1 (1 - s)^(c(t) - 1) ds dA0(t)."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxsurv.errors import InputError

CONCENTRATIONS = (1e-12, 1e9)
MOST_JUMPS = 5e6  # in one draw
_NEGLECTED_SHARE = 1e-6  # of the hazard, in jumps too small to draw
_TINY = 1e-100
_CONCENTRATION_FORMS = (
    'a number, "dirichlet(mass)", "decay(first, rate)" or "piecewise(value, until, value, ...)"'
)
_HAZARD_FORMS = 'a rate, "weibull(shape, scale)" or {"times": [...], "values": [...]}'


def _read_call(option: str, given: object, forms: str) -> tuple[str, tuple[float, ...]]:
    """The name and positive arguments in text such as "decay(10, 1)". A number has the name ""."""
    problem = InputError(f"`{option}` must be {forms}, with finite numbers above 0, not {given!r:.80}.")
    if isinstance(given, bool) or not isinstance(given, Real | str):
        raise problem
    call = re.fullmatch(r"\s*(\w+)\s*\(([^()]*)\)\s*", str(given))
    try:
        numbers = tuple(map(float, call[2].split(",") if call else [given]))
    except (ValueError, OverflowError):
        raise problem from None
    if not all(0 < number < np.inf for number in numbers):
        raise problem
    return call[1] if call else "", numbers


def _call_text(name: str, numbers: tuple[float, ...], digits: int) -> str:
    arguments = ", ".join(f"{number:.{digits}g}" for number in numbers)
    return f"{name}({arguments})" if name else arguments


@dataclass(frozen=True)
class PriorHazard:
    """A0(t) = line(t)^shape, where the line joins 0 to the given points and then keeps its last slope."""

    times: tuple[float, ...]
    values: tuple[float, ...]
    shape: float = 1.0

    @classmethod
    def read(cls, given: object) -> "PriorHazard":
        if isinstance(given, Mapping):
            return cls._read_table(given)
        match _read_call("prior_hazard", given, _HAZARD_FORMS):
            case "", (rate,):
                return cls((1.0,), (rate,))
            case "weibull", (shape, scale):
                return cls((scale,), (1.0,), shape)
        raise InputError(f"`prior_hazard` must be {_HAZARD_FORMS}, not {given!r:.80}.")

    @classmethod
    def _read_table(cls, given: Mapping[str, Any]) -> "PriorHazard":
        try:
            table = np.array([given["times"], given["values"]], float).reshape(2, -1)
        except (KeyError, TypeError, ValueError):
            table = np.zeros((2, 0))
        table = table if table[:, :1].any() else table[:, 1:]
        if len(given) > 2 or not (
            table.size and np.isfinite(table).all() and (np.diff(table, prepend=0) > 0).all()
        ):
            raise InputError(
                "As a table, `prior_hazard` needs just `times` and the cumulative hazard's `values`: "
                "equally many finite numbers, both rising strictly from 0."
            )
        return cls(*map(tuple, table.tolist()))  # type: ignore[arg-type]

    def to_json(self, digits: int = 17) -> Any:
        """What `read` takes."""
        if len(self.times) > 1 or (self.shape == 1 and self.times[0] != 1):
            return {"times": list(self.times), "values": list(self.values)}
        if self.shape == 1:
            return _call_text("", self.values, digits)
        return _call_text("weibull", (self.shape, *self.times), digits)

    def __call__(self, time: Any) -> np.ndarray:
        return _through(time, self.times, self.values) ** self.shape

    def inverse(self, hazard: np.ndarray) -> np.ndarray:
        return _through(hazard ** (1 / self.shape), self.values, self.times)


def _through(at: Any, xs: tuple[float, ...], ys: tuple[float, ...]) -> np.ndarray:
    x, y = (0.0, *xs), (0.0, *ys)
    return np.interp(at, x, y) + np.maximum(at - x[-1], 0) * ((y[-1] - y[-2]) / (x[-1] - x[-2]))


@dataclass(frozen=True)
class Concentration:
    """c(t) = values[piece of t] exp(-decay A0(t)). A piece includes the knot that ends it."""

    values: tuple[float, ...]
    knots: tuple[float, ...] = ()
    decay: float = 0.0

    @classmethod
    def read(cls, given: object) -> "Concentration":
        match _read_call("concentration", given, _CONCENTRATION_FORMS):
            case "", (value,):
                found = cls((value,))
            case "dirichlet", (mass,):
                found = cls((mass,), decay=1.0)
            case "decay", (first, rate):
                found = cls((first,), decay=rate)
            case "piecewise", numbers if len(numbers) % 2:
                found = cls(numbers[::2], numbers[1::2])
            case _:
                raise InputError(f"`concentration` must be {_CONCENTRATION_FORMS}, not {given!r:.80}.")
        if (np.diff(found.knots) <= 0).any():
            raise InputError(f"The times in the concentration {given!r:.80} must increase.")
        low, high = CONCENTRATIONS
        if min(found.values) < low or max(found.values) > high:
            raise InputError(f"`concentration` must lie between {low:g} and {high:g}, not {given!r:.80}.")
        return found

    def text(self, digits: int = 17) -> str:
        """What `read` takes."""
        if self.decay:
            return _call_text("decay", (*self.values, self.decay), digits)
        numbers = (*(x for pair in zip(self.values, self.knots, strict=False) for x in pair), self.values[-1])
        return _call_text("piecewise" if self.knots else "", numbers, digits)

    @property
    def constant(self) -> bool:
        return not (self.knots or self.decay)


class Stretches(NamedTuple):
    """Intervals with no knot inside. Under the measure c dA0, c is uniform from `last` to `last + drop`."""

    mass: np.ndarray  # the integral of c dA0
    last: np.ndarray
    drop: np.ndarray

    def select(self, index: np.ndarray) -> "Stretches":
        return Stretches(*(part[index] for part in self))

    def of_exponential(self, v: np.ndarray) -> np.ndarray:
        """The integral of c exp(-c v) dA0, by interval and v."""
        mass, last, drop = (part[:, None] for part in self)
        return mass * np.exp(-last * v) * special.exprel(-drop * v)

    def of_reciprocal(self, offset: np.ndarray) -> np.ndarray:
        """The integral of c / (c + offset) dA0."""
        ratio = (self.drop / (self.last + offset)).clip(_TINY)
        return self.mass / (self.last + offset) * np.log1p(ratio) / ratio

    def of_digamma(self) -> np.ndarray:
        """The integral of c digamma(c) dA0."""
        wide = self.drop > 1e-5 * self.last
        slope = (special.gammaln(self.last + self.drop) - special.gammaln(self.last)) / self.drop.clip(_TINY)
        return self.mass * np.where(wide, slope, special.digamma(self.last + self.drop / 2))


@dataclass(frozen=True)
class BetaProcess:
    concentration: Concentration
    hazard: PriorHazard

    def _level(self, time: Any) -> np.ndarray:
        return np.array(self.concentration.values)[np.searchsorted(self.concentration.knots, time)]

    def c(self, time: Any) -> np.ndarray:
        return (self._level(time) * np.exp(-self.concentration.decay * self.hazard(time))).clip(_TINY)

    def stretches(self, cuts: np.ndarray) -> Stretches:
        """Between `cuts`, which include the knots."""
        hazard, decay = self.hazard(cuts), self.concentration.decay
        first, gain = (self._level(cuts[1:]) * np.exp(-decay * hazard[:-1])).clip(_TINY), np.diff(hazard)
        mass = first * gain * special.exprel(-decay * gain)
        return Stretches(mass, self.c(cuts[1:]), decay * mass)

    def draw_jumps(
        self, random: np.random.Generator, start: float, end: float, at_risk: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The times and sizes v = -log(1 - s) of the jumps in (start, end) that matter to `at_risk` subjects.

        In z = c v the intensity is exp(-z) / s dz dA0, and 1 / s <= 1 + c / z. So it lies below exp(-z), plus
        c / z up to z = 1 and c exp(-z) beyond. Points are drawn from these three, and thinned.
        """
        knots = [knot for knot in self.concentration.knots if start < knot < end]
        hazards, levels = self.hazard(np.array([start, *knots, end])), self._level([*knots, end])
        reach = -np.log(_NEGLECTED_SHARE * levels / (levels + at_risk))
        gains = np.diff(hazards)
        means = gains * np.stack([np.ones_like(levels), levels * reach, levels / np.e])
        if not means.sum() < MOST_JUMPS:
            raise InputError(
                f"Up to time {end:g}, a draw of A would have {means.sum():.2g} jumps, and the limit is "
                f"{MOST_JUMPS:.2g}. Use a smaller `concentration` or `prior_hazard`, or earlier times."
            )
        part, piece = np.divmod(np.repeat(np.arange(means.size), random.poisson(means.ravel())), len(levels))
        place, size, chance = random.random((3, len(part)))
        time = self.hazard.inverse(hazards[piece] + gains[piece] * place)
        z = np.where(part == 1, np.exp(-reach[piece] * size), part / 2 - np.log1p(-size))
        c = self.c(time)
        v = z / c
        share = np.where(part == 0, 1, np.where(part == 1, np.exp(-z), 1 / z) * c / levels[piece])
        kept = chance * (1 + v) * special.exprel(-v) < share
        return time[kept], v[kept]
