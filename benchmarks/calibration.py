"""Simulation-based calibration (Talts et al. 2018): python -m benchmarks.calibration

Parameters are drawn from the prior and data from them. If a sampler is right, each true value's rank among
its posterior draws is uniform. `js.simulate` shares no code with the densities but the kernel, and
`benchmarks.studies` shares none.
"""

import argparse
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import jaxsurv as js
from benchmarks import studies
from benchmarks.harness import publish
from jaxsurv.draws import Draws
from jaxsurv.dynamic import engine
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.explicit import sampling
from jaxsurv.dynamic.kept import Kept
from jaxsurv.dynamic.projection import terms_at_rows
from jaxsurv.dynamic.subjects import Subjects
from jaxsurv.progress import Stages
from jaxsurv.spec.options import FitOptions

FORMULA = "Surv(time, status) ~ tv(a) + b + frailty() + gp(x, y)"
INTERVALS, CHAINS, KEPT = 4, 4, 5  # KEPT draws from each chain
THINNING = 5  # the engine's transitions between them
RANKS = CHAINS * KEPT  # one draw is dropped, so that there are this many possible ranks
LEVEL = 0.01  # the chance that a correct sampler fails a run
SUBJECTS = np.array([0, -1])  # whose Z and W are ranked: the first shares its site

Pairs = dict[str, tuple[np.ndarray, float]]  # each quantity's draws and true value

FIRST = {"baseline": "normal(0, 0.5)", "a": "normal(0, 0.5)", "b": "normal(0, 0.5)"}
USUAL = {
    "baseline.walk_sd": "exponential(2)",
    "a.walk_sd": "half_normal(0.5)",
    "frailty.sd": "exponential(2)",
    "gp.sd": "exponential(1.5)",
    "gp.range": "loguniform(0.2, 1)",
}
PAPER = {
    "walk.covariance": "inverse_wishart(7, 1.5)",
    "frailty.variance": "inverse_gamma(4, 1)",
    "gp.variance": "inverse_gamma(4, 2)",
    "gp.decay": "gamma(3, 1)",
}


# For the designs: a prior for each parameter that `studies.simulate` asks for, by how its name ends.
ENDINGS = {
    "walk_sd": ("half_normal(0.5)", stats.halfnorm(scale=0.5)),
    ".sd": ("exponential(2)", stats.expon(scale=1 / 2)),
    ".mixing": ("beta(2, 2)", stats.beta(2, 2)),
    ".range": ("loguniform(300, 1500)", stats.loguniform(300, 1500)),  # km
    "": ("normal(0, 0.5)", stats.norm(0, 0.5)),
}


@dataclass(frozen=True)
class Experiment:
    subjects: int
    sites: int
    paper: bool  # the paper's priors and a full U, in place of the usual ones
    sampler: str = "hmc"
    thinning: int = THINNING
    knots: int | None = None
    planted: bool = False  # the fit takes the prior of sigma_Z^2 for that of sigma_Z


EXPERIMENTS: dict[str, Experiment | studies.Shape] = {
    "engine": Experiment(60, 48, paper=False),
    "knots": Experiment(60, 48, paper=False, knots=24),
    "engine-paper": Experiment(24, 8, paper=True),
    "gibbs": Experiment(24, 8, paper=True, sampler="gibbs", thinning=12),
    "planted": Experiment(24, 8, paper=True, planted=True),
    "histories": studies.Shape(("entry", "changing", "recurrent", "frailty", "strata", "offset"), 40),
    "windows": studies.Shape(("interval", "spline", "frailty", "shared", "icar"), 55),
    "registry": studies.Shape(("grouped", "weights", "background", "bym2"), 200),
    "globe": studies.Shape(("entry", "background", "frailty", "field", "by", "lonlat"), 60),
}


def draw_hyperparameters(paper: bool, random: np.random.Generator) -> tuple[np.ndarray, dict[str, float]]:
    """U, and the frailties' parameters."""
    if paper:
        covariance = stats.invwishart(7, 1.5 * np.eye(2)).rvs(random_state=random)
        frailty, field = np.sqrt(stats.invgamma(4, scale=[1, 2]).rvs(random_state=random))
        return covariance, {"frailty_sd": frailty, "gp_sd": field, "gp_range": 1 / random.gamma(3)}
    covariance = np.diag([random.exponential(1 / 2), random.normal(0, 0.5)]) ** 2
    frailty, field = random.exponential([1 / 2, 1 / 1.5])
    return covariance, {"frailty_sd": frailty, "gp_sd": field, "gp_range": 0.2 * 5 ** random.random()}


def simulate(experiment: Experiment, random: np.random.Generator) -> tuple[js.Simulation, dict[str, Any]]:
    """Data with the same design in every replicate, so that all share a compilation, and the truth."""
    fixed, n = np.random.default_rng(0), experiment.subjects
    covariates = pd.DataFrame(fixed.normal(size=(n, 2)), columns=["a", "b"])
    site = np.r_[np.arange(n - experiment.sites) % experiment.sites, np.arange(experiment.sites)]
    places = fixed.random((experiment.sites, 2))[site]
    covariance, frailties = draw_hyperparameters(experiment.paper, random)
    steps = random.multivariate_normal([0, 0], covariance / (INTERVALS - 1), INTERVALS - 1)
    baseline, a = np.cumsum([random.normal(0, 0.5, 2), *steps], axis=0).T
    simulation = js.simulate(
        n,
        covariates=covariates - covariates.mean(),
        coordinates=places,
        baseline=baseline,
        effects={"a": a, "b": random.normal(0, 0.5)},
        intervals=INTERVALS,
        seed=random.integers(2**31),
        **frailties,
    )
    sds = np.sqrt(np.diag(covariance))
    walks = {"baseline.walk_sd": sds[0], "a.walk_sd": sds[1]}
    return simulation, simulation.truth | walks | {
        "walk.correlation[baseline, a]": covariance[0, 1] / sds.prod()
    }


def fit(experiment: Experiment, simulation: js.Simulation, seed: int) -> tuple[Definition, Draws]:
    priors = FIRST | (PAPER if experiment.paper else USUAL)
    if experiment.planted:
        priors["frailty.sd"] = priors.pop("frailty.variance")
    evolution = "full" if experiment.paper else "independent"
    model = js.Model(FORMULA, simulation.data, intervals=simulation.cuts, evolution=evolution, priors=priors)
    options = FitOptions(
        seed=seed, sampler=experiment.sampler, chains=CHAINS, draws=KEPT * experiment.thinning
    )
    if experiment.sampler == "hmc":
        return engine.sample(model.definition, options, Stages(), knots=experiment.knots)
    return sampling.sample(model.definition, options, Stages())


def _ranked(draws: Draws, thinning: int, truth: dict[str, Any]) -> tuple[Kept, Pairs]:
    """RANKS - 1 nearly independent draws, and each parameter's beside its true value."""
    kept, pairs = Kept.of(draws)[thinning - 1 :: thinning][1:], {}
    for name, values in kept.parameters.items():
        if values.ndim == 1:
            pairs[name] = values, truth[name]
        else:
            pairs |= {f"{name}[{j + 1}]": (values[:, j], truth[name][j]) for j in (0, INTERVALS - 1)}
    return kept, pairs


def study_from_prior(shape: studies.Shape, random: np.random.Generator) -> studies.Study:
    """Its problem has the priors that the truth was drawn from."""
    priors = {}

    def from_prior(name: str) -> float:
        text, law = next(pair for ending, pair in ENDINGS.items() if name.endswith(ending))
        priors[name] = text
        return law.rvs(random_state=random)

    study = studies.simulate(shape, from_prior, random)
    return study._replace(problem=study.problem | {"priors": priors})


def _design_pairs(shape: studies.Shape, seed: int, random: np.random.Generator) -> Pairs:
    study, options = (
        study_from_prior(shape, random),
        FitOptions(seed=seed, chains=CHAINS, draws=KEPT * THINNING),
    )
    definition, draws = engine.sample(js.Model(**study.problem).definition, options, Stages())
    kept, pairs = _ranked(draws, THINNING, study.truth)
    at_rows = terms_at_rows(definition, draws.latents)
    for name, true in study.terms.items():
        values = kept.latents[name] @ at_rows[name].matrix.T
        pairs |= {f"{name} at row {row}": (values[:, row], true[row]) for row in (0, 1)}
    return pairs


def _block_pairs(experiment: Experiment, seed: int, random: np.random.Generator) -> Pairs:
    simulation, truth = simulate(experiment, random)
    definition, draws = fit(experiment, simulation, seed)
    kept, pairs = _ranked(draws, experiment.thinning, truth)
    rows = SUBJECTS % experiment.subjects
    (hazards,) = Subjects(definition, draws).hazards(kept, rows)
    frailty = hazards.draw_frailty(random)
    # The part of the field that the knots omit is drawn as Z is, with the two variances changing places.
    swapped = hazards._replace(
        frailty_variance=hazards.omitted_variance, omitted_variance=hazards.frailty_variance
    )
    field = kept.latents["gp"] @ terms_at_rows(definition, draws.latents)["gp"].matrix[
        rows
    ].T + swapped.draw_frailty(random)
    for k, row in enumerate(rows):
        pairs[f"Z[{row + 1}]"] = frailty[:, k], truth["frailty"][row]
        pairs[f"W[{row + 1}]"] = field[:, k], truth["gp"][row]
    return pairs


def replicate(experiment: Experiment | studies.Shape, seed: int) -> dict[str, int]:
    """Each quantity's rank: how many draws lie below its true value."""
    paired = _block_pairs if isinstance(experiment, Experiment) else _design_pairs
    pairs = paired(experiment, seed, np.random.default_rng([seed, 1]))
    return {name: int(np.sum(values < true)) for name, (values, true) in pairs.items()}


def _extremity(counts: np.ndarray) -> np.ndarray:
    """The smallest binomial tail of the ranks' distribution function (Säilynoja, Bürkner & Vehtari 2022)."""
    total, below = counts.sum(-1).max(), counts.cumsum(-1)[..., :-1]
    law, possible = stats.binom(total, np.arange(1, RANKS) / RANKS), np.arange(total + 1)[:, None]
    return np.minimum(law.cdf(possible), law.sf(possible - 1))[below, np.arange(RANKS - 1)].min(-1)


@cache
def _uniform_extremities(replicates: int) -> np.ndarray:
    return _extremity(np.random.default_rng(0).multinomial(replicates, np.full(RANKS, 1 / RANKS), 100_000))


def uniformity(ranks: np.ndarray) -> float:
    """The p-value of the hypothesis that `ranks` are uniform."""
    null = _uniform_extremities(len(ranks))
    return float((1 + np.sum(null <= _extremity(np.bincount(ranks, minlength=RANKS)))) / (1 + len(null)))


def calibrate(experiment: Experiment | studies.Shape, replicates: int) -> dict[str, Any]:
    """It passes if no quantity's p-value is below LEVEL, after Bonferroni's correction."""
    ranks = pd.DataFrame(replicate(experiment, seed) for seed in range(replicates))
    p_values = ranks.apply(lambda column: uniformity(column.to_numpy()))
    return {
        "replicates": replicates,
        "quantities": len(p_values),
        "smallest p": p_values.min(),
        "for": p_values.idxmin(),
        "uniform": bool(p_values.min() > LEVEL / len(p_values)),
        "p-values": p_values.to_dict(),
        "ranks": {name: np.bincount(column, minlength=RANKS).tolist() for name, column in ranks.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(EXPERIMENTS), default=list(EXPERIMENTS))
    parser.add_argument("--replicates", type=int, default=200)
    options = parser.parse_args()
    rows = {name: calibrate(EXPERIMENTS[name], options.replicates) for name in options.only}
    publish("calibration", rows)
    print(
        pd.DataFrame({name: row["p-values"] for name, row in rows.items()}).to_string(
            float_format="{:.2g}".format, na_rep="-"
        )
    )
    sys.exit(any(row["uniform"] == (name == "planted") for name, row in rows.items()))


if __name__ == "__main__":
    main()
