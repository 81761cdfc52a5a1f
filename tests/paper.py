"""Small problems with every block, and their joint density in plain SciPy. Tests share the fits."""

import warnings
from functools import cache

import numpy as np
import oracles
from scipy import special, stats

import jaxsurv as js
from benchmarks import calibration

THREE_WALKS = "Surv(time, status) ~ tv(a) + tv(b) + frailty() + gp(x, y)"
MIXED = {
    "baseline.at_means": "student_t(5, 0.1, 0.5)",
    "a": "normal(0.2, 0.5)",
    "b": "normal(0, 0.6)",
    "baseline.walk_sd": "lognormal(-0.7, 0.4)",
    "a.walk_variance": "inverse_gamma(4, 1)",
    "b.walk_variance": "gamma(4, 10)",
    "frailty.sd": "gamma(9, 15)",
    "gp.sd": "uniform(0.3, 1.2)",
    "gp.range": "loguniform(0.2, 1)",
}
# The formula, `evolution` and priors. The first has the calibration's shape, and shares its compilations.
PROBLEMS = {
    "paper": (calibration.FORMULA, "full", calibration.FIRST | calibration.PAPER),
    "lkj": (THREE_WALKS, "full", MIXED | {"walk.correlation": "lkj(1.5)"}),
    "diagonal": (THREE_WALKS, "independent", MIXED),
    "wishart": (
        THREE_WALKS,
        "full",
        calibration.FIRST | calibration.PAPER | {"walk.covariance": "inverse_wishart(4.5, 0.7)"},
    ),
}


@cache
def simulation():
    return calibration.simulate(calibration.EXPERIMENTS["gibbs"], np.random.default_rng(3))[0]


@cache
def model(problem):
    formula, evolution, priors = PROBLEMS[problem]
    data, cuts = simulation().data, simulation().cuts
    if problem == "paper":
        return js.Model(formula, data, intervals=cuts, evolution=evolution, priors=priors)
    shifted, cuts = data.assign(a=data["a"] + 0.5), [0, 0.2, 0.5, 0.7, 1]
    return js.Model(formula, shifted, intervals=cuts, clock="time", evolution=evolution, priors=priors)


def fit_quietly(of, **options):
    with warnings.catch_warnings(action="ignore", category=js.ConvergenceWarning):
        return of.fit(**{"seed": 1, "chains": 4, "progress": False} | options)


def fit(sampler="hmc", problem="paper"):
    return _fit(sampler, problem)


@cache
def _fit(sampler, problem):
    # With a Metropolis move for every variance, the block sampler would take a minute to converge.
    length = (
        {"draws": 400}
        if (sampler, problem) == ("gibbs", "lkj")
        else {"ess": {"hmc": 1500, "gibbs": 900, "nuts": 400}[sampler]}
    )
    return fit_quietly(model(problem), sampler=sampler, **length)


def log_hazards(problem, paths, constant):
    """(subject, interval), without either frailty."""
    data = model(problem).definition.study.frame
    a, b = (data[name].to_numpy()[:, None] - data[name].mean() for name in "ab")
    return paths[0] + a * paths[1] + b * (paths[2] if len(paths) == 3 else constant[0])


def log_joint(problem, state):
    """With a full U, the density is over its diagonal and its correlations."""
    of, (_, evolution, priors) = model(problem), PROBLEMS[problem]
    data, cuts, walks = of.definition.study.frame, of.cuts, len(state.paths)
    first = dict(zip(["baseline.at_means", "a", "b"], [*state.paths[:, 0], *state.constant], strict=True))
    first["baseline"] = (
        first["baseline.at_means"] - data["a"].mean() * first["a"] - data["b"].mean() * first["b"]
    )
    total = sum(oracles.law(priors[name]).logpdf(value) for name, value in first.items() if name in priors)

    names = ["baseline.walk_", "a.walk_", "b.walk_"][:walks]
    variances = [*state.walk_variance, state.frailty_variance, state.field_variance]
    for name, variance in zip([*names, "frailty.", "gp."], variances, strict=True):
        if name + "variance" in priors:
            total += oracles.law(priors[name + "variance"]).logpdf(variance)
        elif name + "sd" in priors:
            total += oracles.law(priors[name + "sd"]).logpdf(variance**0.5) - np.log(2 * variance**0.5)
    if "gp.decay" in priors:
        total += oracles.law(priors["gp.decay"]).logpdf(state.decay)
    else:
        total += oracles.law(priors["gp.range"]).logpdf(1 / state.decay) - 2 * np.log(state.decay)

    sds = np.sqrt(state.walk_variance)
    correlation = state.walk_correlation if evolution == "full" else np.eye(walks)
    covariance = np.outer(sds, sds) * correlation
    if "walk.covariance" in priors:
        df, scale = oracles.arguments(priors["walk.covariance"])
        total += (
            stats.invwishart(df, scale * np.eye(walks)).logpdf(covariance) + (walks - 1) * np.log(sds).sum()
        )
    elif evolution == "full":
        # In three dimensions, the integral of det(R)^(eta - 1) has a closed form.
        (eta,) = oracles.arguments(priors["walk.correlation"])
        total += (eta - 1) * np.linalg.slogdet(correlation)[1]
        total -= special.betaln(0.5, eta) + 2 * special.betaln(0.5, eta + 0.5)
    ticks = np.full(3, 1 / 3) if problem == "paper" else np.diff(cuts)[1:]
    for step, tick in zip(np.diff(state.paths).T, ticks, strict=True):
        total += stats.multivariate_normal.logpdf(step, cov=tick * covariance)

    places, site = np.unique(data[["x", "y"]].to_numpy(), axis=0, return_inverse=True)
    total += stats.norm.logpdf(state.frailty, scale=state.frailty_variance**0.5).sum()
    total += oracles.field(state.field, state.field_variance, 1 / state.decay, places)
    log_hazard = (
        log_hazards(problem, state.paths, state.constant) + (state.frailty + state.field[site])[:, None]
    )
    return (
        total
        + oracles.log_likelihood(log_hazard, data["time"].to_numpy(), data["status"].to_numpy(), cuts).sum()
    )


def assert_same_posterior(first, second):
    """Means and sds agree within four Monte Carlo standard errors, on a scale that has light tails."""
    from jaxsurv.inference.diagnostics import diagnose

    def moments(of):
        draws = [
            np.log(a) if name.endswith(("sd", "range")) else a for name, a in of.draws.parameters.items()
        ]
        latents = [of.draws.latents[name].values for name in first.draws.latents]
        values = np.concatenate([*map(np.atleast_3d, draws), *latents], axis=2)
        values = np.concatenate([values, np.abs(values - values.mean((0, 1)))], axis=2)
        return values.mean((0, 1)), values.var((0, 1)) / diagnose(values).ess_bulk

    (mean, error), (other_mean, other_error) = moments(first), moments(second)
    assert np.abs((mean - other_mean) / np.sqrt(error + other_error)).max() < 4
