"""Data drawn from the dynamic model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from jaxsurv.data.geometry import Sites
from jaxsurv.data.grid import MAX_INTERVALS
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.spec.kernels import Kernel
from jaxsurv.spec.options import Checked, Real, Whole

_EXACT_SITES = 3000
_GRID_CELLS = 1 << 22
_OWN_COLUMNS = ("time", "status", "x", "y", "baseline")

Sd = Annotated[Real, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]


class SimulationOptions(Checked):
    """The arguments of `simulate` that a config can give."""

    n: Annotated[Whole, Field(ge=1, le=100_000_000)] = 1000
    effects: dict[str, Real | list[Real]] = {}
    baseline: Real | list[Real] = 0.0
    walk_sd: dict[str, Sd] = {}
    intervals: Annotated[Whole, Field(ge=1, le=MAX_INTERVALS)] = 20
    end: Positive = 1.0
    dropout: Sd = 0.0
    frailty_sd: Sd = 0.0
    gp_sd: Sd = 0.0
    gp_range: Positive = 0.15
    kernel: str = "exponential"
    power: Real | None = None
    sites: Annotated[Whole, Field(ge=2, le=100_000_000)] | None = None
    seed: Annotated[Whole, Field(ge=0)] | None = None


@dataclass(frozen=True, eq=False)
class Simulation:
    data: pd.DataFrame
    formula: str  # of the model that gave the data
    cuts: np.ndarray
    truth: dict[str, Any]  # by parameter name; "frailty" and "gp" hold each subject's Z and W


def simulate(
    n: int = 1000,
    *,
    covariates: pd.DataFrame | Mapping[str, Sequence[float]] | None = None,
    coordinates: np.ndarray | None = None,
    **options: Any,
) -> Simulation:
    """Draw `n` subjects, with columns `time`, `status`, the covariates, and for a field `x` and `y`.

    Args:
        covariates: values for any of the `effects`; the others are standard normal.
        coordinates: (n, 2) places; by default, uniform on the unit square.
        effects: each covariate's log hazard ratio: a number, or a list with one for each interval.
        baseline: the log hazard with all covariates at zero, likewise.
        walk_sd: adds a random walk, on the events clock, to the baseline or to the effects named.
        intervals, end: follow-up is cut into equal intervals, and everyone is censored at its end.
        dropout: the rate of independent censoring before the end.
        frailty_sd, gp_sd, gp_range, kernel, power: the individual frailty and the field.
        sites: how many addresses the subjects share; by default, each has its own.
        seed: makes the draw repeatable.
    """
    plain = {key: _as_lists(value) for key, value in options.items()}
    given = SimulationOptions.check(plain | {"n": n})
    random, n = np.random.default_rng(given.seed), given.n
    cuts = np.linspace(0, given.end, given.intervals + 1)
    paths, kernel = _paths(given, random), Kernel.checked(given.kernel, given.power)
    columns = {name: random.normal(size=n) for name in given.effects} | _covariates(covariates, given)
    x = np.column_stack([np.ones(n), *columns.values()])
    terms = [f"tv({_term(name)})" if np.ptp(paths[name]) else _term(name) for name in given.effects]
    truth: dict[str, Any] = {
        name: path if np.ptp(path) or name == "baseline" else float(path[0]) for name, path in paths.items()
    }
    truth |= {f"{name}.walk_sd": sd for name, sd in given.walk_sd.items()}

    shift = np.zeros(n)
    if given.frailty_sd:
        truth |= {"frailty.sd": given.frailty_sd, "frailty": random.normal(0, given.frailty_sd, n)}
        shift += truth["frailty"]
        terms.append("frailty()")
    if given.gp_sd or given.sites or coordinates is not None:
        places = _places(coordinates, given, random)
        columns |= {"x": places[:, 0], "y": places[:, 1]}
    if given.gp_sd:
        sites = Sites.among(places)
        field = given.gp_sd * _draw_field(kernel, sites.coordinates / given.gp_range, random)
        truth |= {"gp.sd": given.gp_sd, "gp.range": given.gp_range, "gp": field[sites.of_row]}
        shift += truth["gp"]
        terms.append(
            f'gp(x, y, kernel="{given.kernel}"' + (f", power={given.power})" if given.power else ")")
        )

    death = _event_times(x, np.array(list(paths.values())), shift, cuts, random)
    censor = np.minimum(random.exponential(size=n) / given.dropout, given.end) if given.dropout else given.end
    data = pd.DataFrame(
        {"time": np.minimum(death, censor), "status": (death <= censor).astype(int), **columns}
    )
    return Simulation(data, f"Surv(time, status) ~ {' + '.join(terms) or 1}", cuts, truth)


def _as_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_lists(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def _term(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def _paths(given: SimulationOptions, random: np.random.Generator) -> dict[str, np.ndarray]:
    if taken := [name for name in given.effects if name in _OWN_COLUMNS]:
        raise InputError(f"{quoted(taken)} cannot name a covariate: {quoted(_OWN_COLUMNS)} are taken.")
    starts = {"baseline": given.baseline} | given.effects
    for name in given.walk_sd.keys() - starts.keys():
        raise InputError(
            f"`walk_sd` names `{name}`, which is not among the `effects`.{nearest(name, starts)}"
        )
    paths = {}
    for name, start in starts.items():
        if isinstance(start, list) and len(start) != given.intervals:
            raise InputError(f"`{name}` has {len(start)} values, but `intervals` is {given.intervals}.")
        steps = random.normal(size=given.intervals - 1) / np.sqrt(max(given.intervals - 1, 1))
        paths[name] = np.asarray(start) + given.walk_sd.get(name, 0) * np.r_[0, steps.cumsum()]
    return paths


def _numbers(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"`{name}` must hold finite numbers in the shape {shape}, to match `n`.")
    return array.astype(float)


def _covariates(covariates: Any, given: SimulationOptions) -> dict[str, np.ndarray]:
    columns = {} if covariates is None else dict(covariates.items())
    for name in columns.keys() - given.effects.keys():
        raise InputError(
            f"The covariate `{name}` is not among the `effects`.{nearest(str(name), given.effects)}"
        )
    return {name: _numbers(name, values, (given.n,)) for name, values in columns.items()}


def _places(coordinates: Any, given: SimulationOptions, random: np.random.Generator) -> np.ndarray:
    if coordinates is not None:
        return _numbers("coordinates", coordinates, (given.n, 2))
    places = random.random((given.sites or given.n, 2))
    return places[random.integers(given.sites, size=given.n)] if given.sites else places


def _draw_field(kernel: Kernel, places: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A field of unit variance and range. Many places are first moved to the nearest point of a grid."""
    from scipy import fft, spatial

    if len(places) <= _EXACT_SITES:
        correlation = kernel(spatial.distance.cdist(places, places)) + 1e-9 * np.eye(len(places))
        return np.linalg.cholesky(correlation) @ random.normal(size=len(places))
    side, extent = int(_GRID_CELLS**0.5), np.ptp(places, axis=0).max()
    period, lag = extent + min(extent, 10), np.minimum(np.arange(side), side - np.arange(side)) / side
    # On too small a torus the spectrum has negative parts, and the draw would have the wrong covariance.
    while (spectrum := fft.rfft2(kernel(period * np.hypot(lag[:, None], lag))).real).clip(
        max=0
    ).mean() < -1e-4:
        period *= 1.5
    grid = fft.irfft2(np.sqrt(spectrum.clip(0)) * fft.rfft2(random.normal(size=(side, side))))
    return grid[tuple(np.rint((places - places.min(0)) * side / period).astype(int).T % side)]


def _event_times(
    x: np.ndarray, paths: np.ndarray, shift: np.ndarray, cuts: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Infinite for those who outlive the last cut."""
    times, alive = np.full(len(x), np.inf), np.arange(len(x))
    for start, width, beta in zip(cuts, np.diff(cuts), paths.T, strict=False):
        with np.errstate(over="ignore"):
            wait = random.exponential(size=len(alive)) * np.exp(-(x[alive] @ beta + shift[alive]))
        dies = wait <= width
        times[alive[dies]], alive = start + wait[dies], alive[~dies]
    return times
