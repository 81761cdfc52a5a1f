"""The dynamic model's priors: defaults that do not depend on any unit, and the user's in their place."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jaxsurv.data.geometry import Sites
from jaxsurv.data.scaling import Scaling
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.spec.priors import Hyperprior, Prior, parse_prior

BASELINE, BASELINE_AT_MEANS = "baseline", "baseline.at_means"
BASELINE_SD = 5.0
EFFECT_SD = 2.0  # of the log hazard ratio for one `Scaling.spread` of a covariate
BASELINE_DRIFT = 2.0  # the prior mean of a walk's sd over all follow-up
EFFECT_DRIFT = 0.5  # the same, for one spread
FRAILTY_RATE = 1.5  # an sd above 2 has probability 0.05
RANGE_SPAN = 200


@dataclass(frozen=True)
class Priors:
    first: dict[str, Prior]  # on the first interval's values: the baseline, then each design column
    hypers: dict[str, Hyperprior]

    def texts(self, digits: int = 17) -> dict[str, str]:
        stated = self.first | {hyper.stated_on: hyper.prior for hyper in self.hypers.values()}
        return {name: prior.text(digits) for name, prior in stated.items()}


def default_coefficients(names: tuple[str, ...], scaling: Scaling, event_rate: float) -> dict[str, Prior]:
    # A column that others nearly determine, such as a year's square, needs a far larger coefficient.
    sds = EFFECT_SD * np.sqrt(scaling.inflation) / scaling.spread
    baseline = {BASELINE_AT_MEANS: Prior("normal", (float(np.log(event_rate)), BASELINE_SD))}
    return baseline | {name: Prior("normal", (0.0, float(sd))) for name, sd in zip(names, sds, strict=True)}


def default_walk(name: str, spread: float | None, ticks: np.ndarray) -> Hyperprior:
    drift = BASELINE_DRIFT if spread is None else EFFECT_DRIFT / spread
    return default_sd(f"{name}.walk_sd", float(drift / np.sqrt(ticks.sum())))


def default_sd(name: str, mean: float = 1 / FRAILTY_RATE) -> Hyperprior:
    return Hyperprior(name, name, 1, Prior("exponential", (1 / mean,)), mean)


def default_range(name: str, sites: Sites) -> Hyperprior:
    """Below the sites' spacing a field only mimics individual frailty; above their width, the baseline."""
    low = min(max(sites.spacing, sites.width / RANGE_SPAN), sites.width / 10)
    return Hyperprior(name, name, 1, Prior("loguniform", (low, sites.width)), (low * sites.width) ** 0.5)


def _powers(name: str) -> dict[str, int]:
    """The names under which a hyperparameter's prior can be given, and the power of it that each is."""
    if name.endswith("range"):
        return {name: 1, name.removesuffix("range") + "decay": -1}
    return {name: 1, name.removesuffix("sd") + "variance": 2}


def with_explicit(defaults: Priors, explicit: Mapping[str, str]) -> Priors:
    choices = {name: [name] for name in defaults.first} | {name: [*_powers(name)] for name in defaults.hypers}
    choices[BASELINE_AT_MEANS].append(BASELINE)
    valid = [name for names in choices.values() for name in names]
    for name in explicit:
        if name not in valid:
            raise InputError(
                f"`priors` names `{name}`, which this model does not have.{nearest(str(name), valid)} "
                f"It has {quoted(valid, 20)}."
            )
    first, hypers = {}, {}
    for name, names in choices.items():
        given = [other for other in names if other in explicit]
        if len(given) > 1:
            raise InputError(f"{quoted(given)} are priors on the same parameter. Keep one.")
        key = given[0] if given else name
        if name in defaults.first:
            first[key] = parse_prior(key, explicit[key], positive=False) if given else defaults.first[name]
        elif given:
            prior = parse_prior(key, explicit[key], positive=True)
            hypers[name] = Hyperprior(name, key, _powers(name)[key], prior, defaults.hypers[name].typical)
        else:
            hypers[name] = defaults.hypers[name]
    return Priors(first, hypers)
