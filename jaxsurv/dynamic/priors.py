"""The dynamic model's priors: defaults that do not depend on any unit, and the user's in their place."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from jaxsurv.data.geometry import Sites
from jaxsurv.data.scaling import Scaling
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.spec.priors import Hyperprior, Prior, parse_among, parse_prior, parse_proportion_prior

BASELINE, BASELINE_AT_MEANS = "baseline", "baseline.at_means"
CORRELATION, COVARIANCE = "walk.correlation", "walk.covariance"
BASELINE_SD = 5.0
EFFECT_SD = 2.0  # of the log hazard ratio for one `Scaling.spread` of a covariate
BASELINE_DRIFT = 2.0  # the prior mean of a walk's sd over all follow-up
EFFECT_DRIFT = 0.5  # the same, for one spread
FRAILTY_RATE = 1.5  # an sd above 2 has probability 0.05
RANGE_SPAN = 200
DEFAULT_CORRELATION = Prior("lkj", (2.0,))


@dataclass(frozen=True)
class Priors:
    first: dict[str, Prior]  # on the first interval's values: the baseline, then each design column
    hypers: dict[str, Hyperprior]  # the walks' sds come first
    evolution: Prior | None = None  # of a full U: LKJ, or an inverse Wishart whose margins are in `hypers`
    walks: int = 0

    @property
    def wishart(self) -> bool:
        return self.evolution is not None and self.evolution.family == "inverse_wishart"

    @property
    def choices(self) -> dict[str, list[str]]:
        """For each prior, the names under which it can be given."""
        baseline, *effects = self.first
        choices = {baseline: [BASELINE_AT_MEANS, BASELINE]} | {name: [name] for name in effects}
        choices |= {name: [*prior_powers(name)] for name in self.hypers}
        return choices | ({CORRELATION: [CORRELATION, COVARIANCE]} if self.evolution else {})

    @property
    def names(self) -> list[str]:
        """All that `priors=` can name."""
        return [name for names in self.choices.values() for name in names]

    def texts(self, digits: int = 17) -> dict[str, str]:
        hypers = list(self.hypers.values())[self.walks if self.wishart else 0 :]
        stated = self.first | {hyper.stated_on: hyper.prior for hyper in hypers}
        if self.evolution:
            stated[COVARIANCE if self.wishart else CORRELATION] = self.evolution
        return {name: prior.text(digits) for name, prior in stated.items()}


def default_coefficients(names: tuple[str, ...], scaling: Scaling, log_rate: float) -> dict[str, Prior]:
    # A column that others nearly determine, such as a year's square, needs a far larger coefficient.
    sds = EFFECT_SD * np.sqrt(scaling.inflation) / scaling.spread
    baseline = {BASELINE_AT_MEANS: Prior("normal", (log_rate, BASELINE_SD))}
    return baseline | {name: Prior("normal", (0.0, float(sd))) for name, sd in zip(names, sds, strict=True)}


def default_walk(name: str, spread: float | None, ticks: np.ndarray) -> Hyperprior:
    drift = BASELINE_DRIFT if spread is None else EFFECT_DRIFT / spread
    return default_sd(f"{name}.walk_sd", float(drift / np.sqrt(ticks.sum())))


def default_sd(name: str, mean: float = 1 / FRAILTY_RATE) -> Hyperprior:
    return Hyperprior(name, name, 1, Prior("exponential", (1 / mean,)), mean)


def default_mixing(name: str) -> Hyperprior:
    return Hyperprior(name, name, 1, Prior("beta", (1.0, 1.0)), 0.5)


def default_range(name: str, sites: Sites) -> Hyperprior:
    """Below the sites' spacing a field only mimics individual frailty; above their width, the baseline."""
    low = min(max(sites.spacing, sites.width / RANGE_SPAN), sites.width / 10)
    return Hyperprior(name, name, 1, Prior("loguniform", (low, sites.width)), (low * sites.width) ** 0.5)


def prior_powers(name: str) -> dict[str, int]:
    """The names under which a hyperparameter's prior can be given, and the power of it that each is."""
    if name.endswith("mixing"):
        return {name: 1}
    if name.endswith("range"):
        return {name: 1, name.removesuffix("range") + "decay": -1}
    return {name: 1, variance_name(name): 2}


def variance_name(sd_name: str) -> str:
    return sd_name.removesuffix("sd") + "variance"


def with_explicit(defaults: Priors, explicit: Mapping[str, str]) -> Priors:
    valid = defaults.names
    for name in explicit:
        if name in (CORRELATION, COVARIANCE) and name not in valid:
            raise InputError(f'A prior on `{name}` needs `evolution="full"` and at least two intervals.')
        if name not in valid:
            raise InputError(
                f"`priors` names `{name}`, which this model does not have.{nearest(str(name), valid)} "
                f"It has {quoted(valid, 20)}."
            )
    first, hypers, evolution = {}, dict(defaults.hypers), defaults.evolution
    for name, names in defaults.choices.items():
        given = [other for other in names if other in explicit]
        if len(given) > 1:
            raise InputError(f"{quoted(given)} are priors on the same parameter. Keep one.")
        key = given[0] if given else name
        if name in defaults.first:
            first[key] = parse_prior(key, explicit[key], positive=False) if given else defaults.first[name]
        elif given and name in hypers and name.endswith("mixing"):
            hypers[name] = replace(hypers[name], prior=parse_proportion_prior(key, explicit[key]))
        elif given and name in hypers:
            prior = parse_prior(key, explicit[key], positive=True)
            hypers[name] = replace(hypers[name], stated_on=key, power=prior_powers(name)[key], prior=prior)
        elif given:
            evolution = parse_among(key, explicit[key], ["lkj" if key == CORRELATION else "inverse_wishart"])
    priors = Priors(first, hypers, evolution, defaults.walks)
    return _with_wishart_margins(priors, explicit) if priors.wishart else priors


def _with_wishart_margins(priors: Priors, explicit: Mapping[str, str]) -> Priors:
    assert priors.evolution is not None
    (df, scale), walks = priors.evolution.arguments, list(priors.hypers)[: priors.walks]
    if given := [key for name in walks for key in prior_powers(name) if key in explicit]:
        raise InputError(
            f"`{COVARIANCE}` is a prior on the walks' variances too. Remove {quoted(given)}, "
            f"or put a prior on `{CORRELATION}` in its place."
        )
    if df <= len(walks) - 1:
        raise InputError(
            f"The prior for `{COVARIANCE}` needs a `df` above {len(walks) - 1}, one less than the number of "
            "walks with the baseline counted. Otherwise it is improper."
        )
    margin = Prior("inverse_gamma", ((df - len(walks) + 1) / 2, scale / 2))
    margins = {
        name: replace(priors.hypers[name], stated_on=variance_name(name), power=2, prior=margin)
        for name in walks
    }
    return replace(priors, hypers=priors.hypers | margins)
