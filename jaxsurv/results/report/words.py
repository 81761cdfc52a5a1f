"""A model, its priors and its run, in sentences."""

from typing import Any

import numpy as np
from scipy import special

from jaxsurv.errors import listing
from jaxsurv.results.figures.marks import number
from jaxsurv.results.tables import INTERVAL
from jaxsurv.spec.priors import Prior

_KERNELS = {"matern32": "Matérn 3/2", "matern52": "Matérn 5/2", "gaussian": "Gaussian"}
_SAMPLERS = {
    "hmc": "Hamiltonian Monte Carlo",
    "nuts": "the No-U-Turn sampler",
    "gibbs": "a Gibbs sampler",
    "laplace": "a Laplace approximation",
}
_GROUPS = {
    "frailty": "Subjects with the same {0} share a log-normal frailty.",
    "icar": "Each {0} has an effect that is smoothed towards its neighbours' (an intrinsic CAR prior).",
    "bym2": "Each {0} has an effect that is part smoothed towards its neighbours' and part its own (BYM2).",
}


def model_words(definition: Any) -> list[str]:
    own = _dynamic(definition) if definition.family == "dynamic" else _beta_process(definition)
    return [*own, *_design(definition.study)]


def _dynamic(definition: Any) -> list[str]:
    formula, study, count = definition.formula, definition.study, definition.intervals
    hazard = "hazard" if study.background is None else "excess hazard"
    step = (
        "the same at every step" if definition.clock == "events" else "in proportion to the interval's width"
    )
    lines = [
        f"The baseline {hazard} is constant within each of {count} intervals. Its logarithm, at the "
        f"covariates' means, follows a random walk over them, with a variance that is {step}."
        if count > 1
        else f"The baseline {hazard} is constant over time."
    ]
    if 1 < count <= 25:
        lines.append(f"The intervals end at {listing([f'{cut:.4g}' for cut in definition.cuts[1:]], 25)}.")
    if study.stratum:
        strata = listing([expression.text for expression in formula.strata])
        lines.append(f"Each of the {len(study.stratum.levels):,} strata of {strata} has its own baseline.")
    if varying := definition.path_names[len(definition.baseline_names) :]:
        together = ", correlated with the other walks" * (definition.evolution == "full")
        lines.append(f"{_effects(varying, 'change')} over time, by a random walk{together}.")
    if definition.constant_names:
        lines.append(f"{_effects(definition.constant_names, 'stay')} the same over time.")
    if formula.offsets:
        lines.append(
            f"{listing([each.text for each in formula.offsets])} is added to the log hazard as it is."
        )
    if formula.frailty:
        lines.append(
            "Each subject has a log-normal frailty. Hazard ratios compare subjects of the same frailty, "
            "and survival curves average over it."
        )
    for field in formula.fields:
        kernel = _KERNELS.get(field.kernel.name, field.kernel.name.replace("_", " "))
        what = f"The effect of {field.by}" if field.by else "The log hazard"
        sphere = ", on the sphere with distances in km" * field.lonlat
        lines.append(
            f"{what} varies over {listing(field.coordinates)} as a Gaussian field with the {kernel} kernel"
            f"{sphere}."
        )
    return lines + [_GROUPS[term.kind].format(term.column) for term in formula.groups]


def _effects(names: list[str], verb: str) -> str:
    return f"The effects of {listing(names)} {verb}" if names[1:] else f"The effect of {names[0]} {verb}s"


def _beta_process(definition: Any) -> list[str]:
    lines = ["The cumulative baseline hazard has a beta-process prior, and no fixed shape."]
    if not definition.conjugate:
        lines.append(f"{_effects(list(definition.study.design.names), 'stay')} the same over time.")
    return [*lines, *(f"{line}." for line in definition.describe()[2:])]


def _design(study: Any) -> list[str]:
    columns = study.columns
    sentences = {
        "A row is at risk only between its start and its stop.": study.start is not None,
        "Some events are known only to lie within a window of time.": study.left is not None,
        f"Rows with the same {columns.id} are one subject.": study.subject is not None,
        f"Each subject counts as often as {columns.weights} says.": study.weight is not None,
        f"The population's hazard, {columns.background}, is added, so curves show net survival.": (
            study.background is not None
        ),
    }
    return [sentence for sentence, applies in sentences.items() if applies]


def prior_rows(definition: Any) -> list[tuple[str, str, str, str]]:
    """Each prior's name, what it is on, its text, and the interval that holds 95% of it."""
    priors, rows = definition.priors, []
    if definition.family == "dynamic":
        known = priors.first | {hyper.stated_on: hyper.prior for hyper in priors.hypers.values()}
        paths = definition.path_names
    else:
        known, paths = priors.coefficients | ({"kappa": priors.kappa.prior} if priors.kappa else {}), []
    coefficients = set(definition.study.design.names)
    for name, text in definition.prior_texts(digits=3).items():
        own = "Its effect in the first interval" if name in paths else "Its coefficient"
        about = own if name in coefficients else meaning(name, definition)
        rows.append((name, about, text, _interval(known[name]) if name in known else ""))
    return rows


def meaning(name: str, definition: Any) -> str:
    """What a parameter other than a coefficient is."""
    fixed = {
        "baseline": "The first interval's log hazard, with all covariates at zero",
        "baseline.at_means": "The first interval's log hazard, at the covariates' means",
        "walk.covariance": "The covariance of the walks' steps",
        "coefficients": "All the coefficients together",
        "intercept": "The linear predictor at the covariates' centre",
        "kappa": "The link's shape: 0 is Cox's, and 1 the logistic",
    }
    if name in fixed or name.startswith("walk.correlation"):
        return fixed.get(name, "The correlation of the walks' steps")
    owner, _, kind = name.rpartition(".")
    if kind.startswith("walk_"):
        span = "all follow-up" if definition.clock == "events" else "one unit of time"
        what = "the log baseline" if owner == "baseline" else "the effect"
        return f"The {kind.removeprefix('walk_')} of {what}'s change over {span}"
    spatial = owner in [field.name for field in definition.formula.fields]
    whose = "the field" if spatial else "the log frailty" if owner == "frailty" else "the groups' effects"
    others = {
        "range": "The distance over which the field's correlation fades",
        "decay": "One over the field's range",
        "mixing": "The share of the regions' variance that is spatially smooth",
    }
    return others.get(kind, f"The {kind} of {whose}")


def _interval(prior: Prior) -> str:
    with np.errstate(all="ignore"):
        if prior.positive:
            ends = np.exp(prior.log_quantile(special.ndtri(INTERVAL)))
        elif prior.family in ("normal", "student_t", "cauchy"):
            *df, mean, scale = prior.arguments
            ends = mean + scale * special.stdtrit(
                df[0] if df else {"cauchy": 1}.get(prior.family, 1e9), INTERVAL
            )
        else:
            return ""
    return " to ".join(map(number, ends))


def run_words(fit: Any) -> list[str]:
    sampling, (chains, draws) = fit.sampling, fit.draws.shape
    ess, r_hat = fit.draws.diagnostics[:2], fit.draws.diagnostics[2]
    nested = "nested " * bool(sampling.superchains)
    lines = [
        f"{chains:,} chains of {draws:,} draws, by {_SAMPLERS.get(sampling.sampler, sampling.sampler)}, took "
        f"{sum(sampling.seconds.values()):,.1f} s on {sampling.device}. The seed was {sampling.seed}.",
        f"The smallest effective sample size of any parameter is {ess.min():,.0f} (the target "
        f"was {sampling.target_ess:,.0f}), and the largest {nested}R-hat is {r_hat.max():.3f}.",
        f"{int(fit.draws.statistics['diverging'].sum()):,} draws diverged.",
    ]
    latents = fit.draws.latents.items()
    return lines + [f"{name}: {latent.method['description']}." for name, latent in latents]
