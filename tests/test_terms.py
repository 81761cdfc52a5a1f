"""Shared, areal and several spatial terms on the engine, against dense densities in the data's units."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats
from scipy.spatial.distance import cdist

import jaxsurv as js
from jaxsurv.blocks.groups import Evidence, Rotated, Sums
from jaxsurv.blocks.hyperparameters import Scores
from jaxsurv.blocks.random import Curvature
from jaxsurv.draws import Draws, LatentDraws, unflatten
from jaxsurv.dynamic import engine, groups, resolution
from jaxsurv.dynamic.cohort import Cohort
from jaxsurv.dynamic.fields import Representation
from jaxsurv.dynamic.needs import needs
from jaxsurv.dynamic.projection import terms_at_rows
from jaxsurv.dynamic.random_terms import RandomTerms, RowExpansion, evaluate_terms
from jaxsurv.dynamic.ranges import first_span
from jaxsurv.dynamic.setup import Setup
from jaxsurv.inference.device import Plan
from jaxsurv.inference.trace import PARAMETERS
from jaxsurv.numerics.span import Span
from jaxsurv.progress import Stages

pytestmark = pytest.mark.usefixtures("x64")

# A square of 36 regions, a chain of three, a pair with no subjects, and two islands, one of them empty.
REGIONS, EDGES = 43, np.r_[oracles.lattice(6), [[36, 37], [37, 38], [40, 41]]]
LABELS = np.array([f"r{k}" for k in range(REGIONS)])
GRAPH = {label: LABELS[EDGES[EDGES[:, 0] == k, 1]].tolist() for k, label in enumerate(LABELS)}


def patients(n, seed=0):
    """Very unequal regions of three hospitals each, clinics that cross them, and a covariate of each."""
    random = np.random.default_rng(seed)
    sizes = np.r_[random.lognormal(0, 1.2, 40), 0, 0, 0]
    sizes[7] = 0
    region = random.choice(REGIONS, n, p=sizes / sizes.sum())
    hospital, site = 3 * region + random.integers(3, size=n), random.integers(6, size=n)
    columns = {
        "time": random.exponential(1, n),
        "status": random.random(n) < 0.7,
        "age": random.normal(60, 12, n),
        "beds": random.normal(size=3 * REGIONS)[hospital],
        "wealth": random.normal(size=REGIONS)[region],
        "lon": np.array([179.2, -179.5, 178.0, 179.9, -178.8, 178.6])[site],
        "lat": np.array([-17.0, -16.2, -18.1, -19.0, -17.7, -16.4])[site],
    }
    return pd.DataFrame(columns).assign(
        region=LABELS[region], hospital=hospital, clinic=random.integers(5, size=n)
    )


def model(terms, data, **options):
    graph = GRAPH if "icar" in terms or "bym2" in terms else None
    return js.Model(f"Surv(time, status) ~ {terms}", data, **{"intervals": 1, "graph": graph} | options)


def few_rotated(groups_, regions):
    """Small terms then take the coordinates that are meant for large ones."""
    return patch.multiple(
        groups, MOST_ROTATED_GROUPS=groups_, MOST_ROTATED_REGIONS=regions, MOST_EVER_ROTATED=regions
    )


def covariance(definition, term, hypers):
    """Of a group term's values, in the order of its levels."""
    levels, variance = definition.study.groups[term.name].levels, hypers[f"{term.name}.sd"] ** 2
    if term.kind == "frailty":
        return variance * np.eye(len(levels))
    order, mixing = [int(label[1:]) for label in levels], hypers.get(f"{term.name}.mixing", 1)
    structured = oracles.icar_covariance(REGIONS, EDGES, term.scale)[np.ix_(order, order)]
    return variance * (mixing * structured + (1 - mixing) * np.eye(REGIONS))


def test_the_density_is_the_joint_density_with_its_jacobian():
    data = patients(150)
    terms = "age + beds + frailty() + icar(region) + frailty(hospital) + frailty(clinic)"
    fields = 'gp(lon, lat, lonlat=True) + gp(lon, lat, lonlat=True, by=age, kernel="matern32")'
    definition = model(f"{terms} + {fields}", data).definition
    plan, random = Plan.choose(needs(definition)), np.random.default_rng(1)
    cohort = Cohort.of(definition, False, float)
    spatial = [
        Representation(term, definition, cohort.source, None, first_span(definition, term), 1, plan, float)
        for term in definition.formula.fields
    ]
    setup = Setup(
        definition,
        cohort,
        [f.terms[0] for f in spatial] + groups.group_terms(definition, cohort.source, float),
        plan,
    )
    with few_rotated(10, 100):
        posterior, centre, _ = setup._adapted(setup._null_estimate(), True)
    names = [term.name for term in setup.terms]

    @jax.jit
    def evaluate(posterior, point):
        def natural(point):
            report = posterior.report(point)
            return jnp.concatenate([report[name] for name in (PARAMETERS, *names)])

        return posterior.log_density(point), natural(point), jax.jacrev(natural)(point)

    lon, lat = np.radians(data[["lon", "lat"]].to_numpy().T)
    on_globe = 6371.0088 * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    age, beds = (data[name].to_numpy() - data[name].mean() for name in ("age", "beds"))
    shapes = {name: shape or (1,) for name, shape in definition.shapes.items()}
    shapes |= {f"latent {term.name}": (term.projection.units,) for term in setup.terms}

    def expected(flat):
        values = {name: draw[0] for name, draw in unflatten(flat[None], shapes).items()}
        scalars = {name: value[0] for name, value in values.items()} | {
            "baseline.at_means": values["baseline"][0]
        }
        total = sum(
            oracles.law(text).logpdf(scalars[name]) for name, text in definition.prior_texts().items()
        )
        log_hazard = values["baseline"] + age * values["age"] + beds * values["beds"]
        for field, times, kernel in zip(spatial, (1, age), ("exponential", "matern32"), strict=True):
            own, (sd, at_range) = values[f"latent {field.name}"], (scalars[name] for name in field.hypers)
            total += oracles.field(own, sd**2, at_range, field.places[0], kernel)
            log_hazard += times * own[cdist(on_globe, field.places[0]).argmin(1)]
        for term in definition.formula.groups:
            own, levels = values[f"latent {term.name}"], definition.study.groups[term.name].levels
            prior = stats.multivariate_normal(cov=covariance(definition, term, scalars), allow_singular=True)
            total += prior.logpdf(own)
            log_hazard += own[[levels.index(str(label)) for label in data[term.column]]]
        outcome = data["time"].to_numpy(), data["status"].to_numpy(), definition.cuts
        return total + oracles.log_likelihood(log_hazard[:, None], *outcome, scalars["frailty.sd"] ** 2).sum()

    found, exact = [], []
    for point in centre + 0.6 * random.normal(size=(6, len(centre))):
        value, flat, jacobian = jax.device_get(evaluate(posterior, point))
        found.append(value)
        exact.append(expected(flat) + np.sum(np.log(np.abs(np.diag(np.linalg.qr(jacobian, "r"))))))
    assert np.ptp(exact) > 1
    assert np.ptp(np.subtract(found, exact)) < 5e-3  # the fields' tables leave an error


LAYERED = {
    "rotated": ("bym2(region) + frailty(hospital) + frailty(clinic)", 999, 999),
    "dissected": ("bym2(region) + frailty(clinic)", 999, 0),
    "two maps": ("icar(region, scale=False) + icar(birthplace)", 999, 0),
    "nested": ("frailty(region) + frailty(hospital)", 0, 0),
    "crossed": ("frailty(clinic) + frailty(hospital)", 0, 0),
}


@cache
def layered(case):
    """Terms fitted to a Gaussian likelihood that far outweighs their priors, with the levels integrated out.

    Returns the model, the likelihood's precision in all the terms' values, the hyperparameters that the
    coordinates were fitted at, and a function that expands the coordinates about zero.
    """
    terms, *limits = LAYERED[case]
    data, random = patients(1500), np.random.default_rng(2)
    data["birthplace"] = data["region"].where(random.random(1500) < 0.5, random.permutation(data["region"]))
    definition = model(terms, data).definition
    hypers, rows = list(definition.priors.hypers), np.arange(len(data))
    scores = Scores.of(list(definition.priors.hypers.values()))
    host = RandomTerms(groups.group_terms(definition, rows, float), hypers, scores, float)
    x, information = (
        np.c_[np.ones(len(data)), data[["age", "beds", "wealth"]]],
        random.exponential(50, len(data)),
    )
    root = np.linalg.inv(np.linalg.cholesky((x.T * information) @ x)).T
    z = np.hstack([matrix.toarray() for matrix in host.matrices])
    residual = z - x @ root @ root.T @ (x.T * information) @ z
    precision, reference = (residual.T * information) @ residual, np.full(len(hypers), np.log(0.4))
    crosses = [(x.T * information) @ matrix for matrix in host.matrices]
    noise = np.sqrt(information) * random.normal(size=len(data))
    score = noise - information * (x @ root @ root.T @ x.T @ noise)
    with few_rotated(*limits):
        start = [np.zeros(matrix.shape[1]) for matrix in host.matrices]
        fitted = host.adapted(start, reference, RowExpansion(information, score, root, crosses))[0]
    ends = np.cumsum([term.latent.size for term in fitted])

    @jax.jit
    def expanded(fitted, log_hypers):
        def of(standard):
            values, _, _, density = evaluate_terms(
                fitted, jnp.split(standard, ends[:-1]), log_hypers, jnp.zeros(())
            )
            return jnp.concatenate([*values, density[None]])

        # The map is affine, or nearly, and so a few differences give all its derivatives.
        return jax.vmap(lambda standard: (of(standard), jax.grad(lambda s: of(s)[-1])(standard)))(
            1e-3 * jnp.eye(ends[-1] + 1, ends[-1], -1)
        )

    def expansion(log_hypers):
        """The values and their Jacobian; the prior's log-density with its gradient and negative Hessian."""
        both, gradients = jax.device_get(expanded(fitted, log_hypers))
        jacobian, hessian = (both[1:, :-1] - both[0, :-1]).T / 1e-3, (gradients[0] - gradients[1:]) / 1e-3
        return both[0, :-1], jacobian, both[0, -1], gradients[0], hessian

    return definition, precision, reference, expansion


@pytest.mark.parametrize("case", ["rotated", "dissected", "two maps"])
def test_the_coordinates_give_the_terms_exactly_their_priors(case):
    definition, _, reference, expansion = layered(case)
    masses = []
    for log_hypers in reference + np.random.default_rng(3).uniform(-2, 0.8, (3, len(reference))):
        values, jacobian, density, gradient, hessian = expansion(log_hypers)
        hypers = dict(zip(definition.priors.hypers, np.exp(log_hypers), strict=True))
        expected = linalg.block_diag(*(covariance(definition, t, hypers) for t in definition.formula.groups))
        assert_allclose(jacobian @ np.linalg.solve(hessian, jacobian.T), expected, atol=1e-6)
        assert_allclose(values + jacobian @ np.linalg.solve(hessian, gradient), 0, atol=1e-6)
        masses.append(
            density + (gradient @ np.linalg.solve(hessian, gradient) - np.linalg.slogdet(hessian)[1]) / 2
        )
    assert np.ptp(masses) < 1e-5


@pytest.mark.parametrize("case", LAYERED)
def test_confounded_terms_stay_near_a_standard_normal_as_their_sds_move(case):
    _, precision, reference, expansion = layered(case)
    for change in (0, 0.4 * (-1) ** np.arange(len(reference)), -0.4 * (-1) ** np.arange(len(reference))):
        _, jacobian, _, _, hessian = expansion(reference + change)
        sds = np.linalg.eigvalsh(hessian + jacobian.T @ precision @ jacobian) ** -0.5
        assert sds.max() / sds.min() < 2.2


def test_a_by_field_at_knots_leaves_out_a_variance_that_grows_with_its_covariate():
    random = np.random.default_rng(4)
    places, weight = random.random((400, 2)), 1 + (np.arange(400) % 10 == 0)
    places[300:] = places[200:300]
    data = patients(400).assign(x=places[:, 0], y=places[:, 1], weight=weight)
    definition = model("gp(x, y, by=age)", data, weights="weight").definition
    plan, span, rows = Plan.choose(needs(definition)), Span(np.log(0.1), 0), np.arange(400)
    field = Representation(definition.formula.field, definition, rows, 60, span, 0.3, plan, float)
    latent = LatentDraws(np.zeros(0), 1, np.concatenate(field.places), field._record)
    matrix, leftover, omitted = terms_at_rows(definition, {"age.gp": latent})["age.gp"]
    variance, knots = omitted({"age.gp.sd": 0.02, "age.gp.range": 0.3}) * leftover, field.terms[0]

    assert_allclose(np.hstack([term.projection.matrix.toarray() for term in field.terms]), matrix.toarray())
    assert_allclose(knots.leftover(np.log([0.02, 0.3])) * knots.projection.leftover, variance, rtol=1e-6)
    age, alone = (
        data["age"].to_numpy() - np.average(data["age"], weights=weight),
        (rows < 200) & (weight == 1),
    )
    weights, near = matrix.toarray()[:, :60] / age[:, None], np.exp(-cdist(places, field.places[0]) / 0.3)
    among = np.exp(-cdist(field.places[0], field.places[0]) / 0.3)
    error = 1 + np.sum(weights * (weights @ among - 2 * near), axis=1)
    assert_allclose(variance / (0.02 * age) ** 2, error * alone, atol=1e-3)
    assert_allclose(matrix[:, 60:].sum(1), age * ~alone)


def test_each_fields_range_is_revised_on_its_own():
    random = np.random.default_rng(5)
    data = patients(400).assign(x=random.random(400), y=random.random(400))
    definition = model("gp(x, y) + gp(x, y, by=age) + gp(x, y, by=beds)", data).definition
    low, high = definition.priors.hypers["gp.range"].prior.arguments
    ranges = {"gp": (0.2, 0.3), "age.gp": (low, 1.1 * low), "beds.gp": (0.2, 0.9)}
    parameters = {f"{name}.range": np.geomspace(*ends, 100)[None] for name, ends in ranges.items()}
    parameters |= {f"{name}.sd": np.ones((1, 100)) for name in ranges}
    latent = LatentDraws(np.zeros(0), 1, np.zeros(0), {"span": np.log([0.1, 0.4]).tolist()})
    draws = Draws(parameters, np.zeros(0), dict.fromkeys(ranges, latent), {}, None)
    priors, spans = engine._revised(definition, {}, draws, Stages())

    assert list(priors) == ["age.gp.range"]
    assert oracles.arguments(priors["age.gp.range"]) == pytest.approx([low / 8, high])
    assert spans.keys() == {"gp", "beds.gp"}
    assert spans["gp"] == Span(*latent.method["span"])
    assert spans["beds.gp"].high > np.log(0.9)
    inside = replace(
        draws, parameters=parameters | {f"{name}.range": parameters["gp.range"] for name in ranges}
    )
    assert engine._revised(definition, {}, inside, Stages()) is None


def with_outcome(data, log_hazard, random):
    event, censoring = random.exponential(np.exp(-log_hazard)), random.exponential(3, len(data))
    return data.assign(time=np.minimum(event, censoring), status=event < censoring)


def assert_recovered(fit, truth, log_hazard):
    """`log_hazard` is the rows' share of it from the random terms."""
    summary = fit.summary().loc[list(truth)]
    assert fit.converged
    assert (abs(summary["mean"] - pd.Series(truth)) < 3.5 * summary["sd"]).all()
    at_rows = terms_at_rows(fit.definition, fit.draws.latents)
    found = sum(term.matrix @ fit.draws.latents[name].values.mean((0, 1)) for name, term in at_rows.items())
    assert np.corrcoef(found, log_hazard)[0, 1] > 0.85


def test_hospitals_within_regions_are_recovered_and_mix_well(tmp_path):
    data, random = patients(8000), np.random.default_rng(6)
    structured = oracles.icar_covariance(REGIONS, EDGES, True)
    regions = random.multivariate_normal(
        np.zeros(REGIONS), 0.5**2 * (0.7 * structured + 0.3 * np.eye(REGIONS))
    )
    shared = (
        regions[data["region"].str[1:].astype(int)] + random.normal(0, 0.3, 3 * REGIONS)[data["hospital"]]
    )
    data = with_outcome(
        data, 0.02 * (data["age"] - 60) + 0.2 * data["beds"] - 0.1 * data["wealth"] + shared, random
    )
    with few_rotated(50, 0):
        fit = model("age + beds + wealth + bym2(region) + frailty(hospital)", data).fit(
            seed=1, progress=False
        )
    fit.save(tmp_path / "fit.nc")
    fit = js.load(tmp_path / "fit.nc")
    truth = {
        "age": 0.02,
        "beds": 0.2,
        "wealth": -0.1,
        "region.sd": 0.5,
        "region.mixing": 0.7,
        "hospital.sd": 0.3,
    }
    assert_recovered(fit, truth, shared)
    assert fit.summary()["ess_bulk"].min() > 0.08 * fit.draws.statistics["n_steps"].sum()
    empty_island = fit.draws.latents["region"].values[
        ..., fit.definition.study.groups["region"].levels.index("r42")
    ]
    assert np.std(empty_island / fit.draws.parameters["region.sd"]) == pytest.approx(1, abs=0.1)


def test_two_fields_and_wards_are_recovered_on_refined_knots(monkeypatch):
    monkeypatch.setattr(resolution, "MOST_WITHOUT_KNOTS", 50)
    monkeypatch.setattr(resolution, "FIRST_KNOTS", 12)
    data, random = patients(2500), np.random.default_rng(7)
    sites, site = random.random((60, 2)), random.integers(60, size=2500)
    level, slope = random.multivariate_normal(np.zeros(60), np.exp(-cdist(sites, sites) / 0.3), 2)[:, site]
    ward = cdist(sites, sites[:12]).argmin(1)[site]
    age = data["age"].to_numpy() - data["age"].mean()
    shared = 0.5 * level + 0.03 * slope * age + random.normal(0, 0.3, 12)[ward]
    data = with_outcome(
        data.assign(x=sites[site, 0], y=sites[site, 1], ward=ward), 0.02 * age + shared, random
    )
    fit = model("gp(x, y) + gp(x, y, by=age) + frailty(ward)", data).fit(seed=1, ess=200, progress=False)
    truth = {
        "age": 0.02,
        "gp.sd": 0.5,
        "gp.range": 0.3,
        "age.gp.sd": 0.03,
        "age.gp.range": 0.3,
        "ward.sd": 0.3,
    }
    assert_recovered(fit, truth, shared)


def test_a_level_that_is_a_little_off_does_not_move_the_centre_of_a_few_large_groups():
    random = np.random.default_rng(3)
    information, values, pulls = random.gamma(2, 4000, 12), random.normal(0, 0.4, 12), []
    explained = information[None] / np.sqrt(information.sum() + 0.04)
    for level_error in (0, 0.2 / np.sqrt(information.sum())):  # a fifth of its posterior sd
        sums = Sums(information, level_error * information)
        curvature = Curvature.at(values, sparse.diags_array(information).tocsr(), explained, sums.slope)
        evidence = Evidence.of(values, sums, curvature, explained / information, 1)
        pulls.append(Rotated.fitted(np.eye(12), evidence, 0.4, float).centring(sums)[1])
    assert_allclose(*pulls, atol=0.05)
