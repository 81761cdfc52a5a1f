"""Vecchia's factor, knots, and the engine's own choice of resolution."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from examples import short_fit
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, sparse
from scipy.spatial.distance import cdist

import jaxsurv as js
from jaxsurv.blocks.random import Curvature
from jaxsurv.blocks.sparse_field import SparseField
from jaxsurv.draws import LatentDraws
from jaxsurv.dynamic import engine, fields, ranges, resolution
from jaxsurv.dynamic.cohort import Cohort
from jaxsurv.dynamic.factors import DenseFactor
from jaxsurv.dynamic.projection import terms_at_rows
from jaxsurv.dynamic.setup import Setup
from jaxsurv.dynamic.target import Values
from jaxsurv.inference.device import Plan
from jaxsurv.likelihood.exposure import Exit, hazard_sums
from jaxsurv.numerics import vecchia
from jaxsurv.numerics.span import Span
from jaxsurv.spec.kernels import Kernel

KERNELS = [Kernel(name) for name in ("exponential", "matern32", "matern52", "gaussian", "spherical")]
KERNELS.append(Kernel("powered_exponential", 1.4))


def ordered(count, parents, seed=0):
    places = np.random.default_rng(seed).random((count, 2))
    order, ends = vecchia.coarse_to_fine(places)
    return places[order], ends, vecchia.nearest_earlier(places[order], ends, parents)


def textbook_vecchia(correlation, parents):
    """The covariance implied by regressing each place on its parents."""
    correlation = correlation + vecchia.NUGGET * np.eye(len(parents))
    lower, variance = np.eye(len(parents)), np.diag(correlation).copy()
    for place, near in enumerate(parents):
        near = near[near >= 0]
        weights = np.linalg.solve(correlation[np.ix_(near, near)], correlation[near, place])
        lower[place, near] = -weights
        variance[place] -= weights @ correlation[near, place]
    inverse = np.linalg.inv(lower)
    return inverse * variance @ inverse.T


@settings(max_examples=15)
@given(st.integers(2, 300), st.integers(1, 3), st.integers(0, 99))
def test_every_place_comes_once_and_after_its_parents(count, dimensions, seed):
    places = np.random.default_rng(seed).normal(size=(count, dimensions)) ** 3
    order, ends = vecchia.coarse_to_fine(places)
    parents = vecchia.nearest_earlier(places[order], ends, 5)
    stage_start = np.r_[0, ends][np.searchsorted(ends, np.arange(count), side="right")]
    assert sorted(order) == list(range(count))
    assert (parents < stage_start[:, None]).all()
    assert ((parents >= 0).sum(1) == np.minimum(stage_start, 5)).all()


def test_the_sparse_field_has_exactly_vecchias_prior_however_it_is_centred(x64):
    places, ends, parents = ordered(70, 6)
    span, random = Span(np.log(0.1), np.log(0.6)), np.random.default_rng(1)
    table = vecchia.tabulate_regressions(Kernel(), places, parents, span)
    information = random.gamma(0.5, 60, 70)
    explained = information[None] / np.sqrt(information.sum() + 0.04)
    curvature = Curvature.at(
        random.normal(0, 0.4, 70), sparse.diags_array(information).tocsr(), explained, np.zeros(70)
    )
    field = jax.device_put(
        SparseField.adapted(table, ends, span, np.log([0.5, 0.2]), curvature, float).latent
    )

    @jax.jit
    def gaussian(log_hypers):
        """Given the hyperparameters, the density is Gaussian and the field is linear in the coordinates."""
        zero, slope = jnp.zeros(71), jax.grad(lambda standard: field(log_hypers, standard)[1])
        values, height = field(log_hypers, zero)
        linear = jax.vmap(lambda unit: field(log_hypers, unit)[0])(jnp.eye(71)) - values
        return values, linear, height, slope(zero), slope(zero) - jax.vmap(slope)(jnp.eye(71))

    masses = []
    for sd, at_range in zip([0.02, 0.5, 2.0], span.nodes(len(table.weights))[[0, 1, -1]], strict=True):
        values, linear, height, slope, precision = map(np.asarray, gaussian(np.log([sd, at_range])))
        mode = np.linalg.solve(precision, slope)
        expected = textbook_vecchia(np.exp(-cdist(places, places) / at_range), parents)
        np.testing.assert_allclose(values + mode @ linear, 0, atol=1e-7)
        np.testing.assert_allclose(linear.T @ np.linalg.solve(precision, linear) / sd**2, expected, atol=1e-7)
        masses.append(height + slope @ mode / 2 - np.linalg.slogdet(precision)[1] / 2)
    np.testing.assert_allclose(masses, masses[0], atol=1e-6)

    def total(point):
        values, log_density = field(point[:2], point[2:])
        return jnp.sin(values).sum() + log_density

    point, direction = np.r_[np.log([0.4, 0.3]), random.normal(size=71)], random.normal(size=73)
    both = jax.jit(jax.value_and_grad(total))
    difference = (both(point + 1e-6 * direction)[0] - both(point - 1e-6 * direction)[0]) / 2e-6
    assert float(both(point)[1] @ direction) == pytest.approx(float(difference), rel=1e-6)


@pytest.mark.parametrize(("name", "error"), [("exponential", 0.005), ("matern52", 0.015), ("gaussian", 0.05)])
def test_under_strong_data_the_sparse_coordinates_are_standard_normal_near_the_mode(name, error, x64):
    """With a Gaussian likelihood, the height at zero is then the hyperparameters' marginal likelihood."""
    kernel, (places, ends, parents), random = Kernel(name), ordered(400, 16), np.random.default_rng(2)
    span, sites = Span(np.log(0.04), np.log(0.25)), random.random((4000, 2))
    nearest = np.argsort(cdist(sites, places), axis=1)[:, :3]
    rows = vecchia.sparse_rows(nearest, random.dirichlet([2, 2, 2], 4000), 400)
    precision = 5 * rows.T @ rows
    explained = precision.sum(0)[None] / np.sqrt(precision.sum())
    truth = np.linalg.cholesky(textbook_vecchia(kernel(cdist(places, places) / 0.1), parents))
    observed = rows @ (0.5 * truth @ random.normal(size=400)) + random.normal(0, 5**-0.5, 4000)
    curvature = Curvature(precision, explained, 5 * (observed - observed.mean()) @ rows)
    hessian, table = curvature.times(np.eye(400)), tabulated(kernel, places, parents, span)
    field = SparseField.adapted(table, ends, span, np.log([0.5, 0.1]), curvature, float).latent

    gaps = []
    for sd, at_range in [(0.5, 0.1), (0.46, 0.1), (0.54, 0.1), (0.52, 0.105)]:
        points = np.r_[np.zeros((1, 401)), random.normal(size=(7, 401))]
        heights, slopes = gaussian_posterior(field, np.log([sd, at_range]), points, curvature.linear, hessian)
        assert np.mean((slopes + points) ** 2) < error
        covariance = sd**2 * textbook_vecchia(kernel(cdist(places, places) / at_range), parents)
        spread = np.eye(400) + covariance @ hessian
        fit = curvature.linear @ np.linalg.solve(spread, covariance @ curvature.linear)
        gaps.append(heights[0] - (fit - np.linalg.slogdet(spread)[1]) / 2)
    assert np.ptp(gaps) < 1  # over three posterior sds, so the mode is off by less than a third of one


def test_a_level_that_is_a_little_off_does_not_move_the_dense_fields_centre():
    places, random = ordered(60, 1)[0], np.random.default_rng(3)
    information = random.gamma(2, 400, 60)
    explained = information[None] / np.sqrt(information.sum() + 0.04)
    factor = DenseFactor(Kernel(), places, Span(-3, 0), SimpleNamespace(arrays=np), float)
    values, pulls = random.normal(0, 0.4, 60), []
    for level_error in (0, 0.2 / np.sqrt(information.sum())):  # a fifth of its posterior sd
        curvature = Curvature.at(
            values, sparse.diags_array(information).tocsr(), explained, level_error * information
        )
        pulls.append(factor.adapt(np.log([0.4, 0.15]), curvature).latent.pull)
    np.testing.assert_allclose(*pulls, atol=0.05)


def tabulated(kernel, places, parents, span):
    """With one shape for every kernel, so that they share a compilation."""
    return vecchia._regress_all(kernel, places, parents, span.nodes(10))


@jax.jit
def gaussian_posterior(field, log_hypers, points, linear, hessian):
    def log_density(standard):
        values, prior = field(log_hypers, standard)
        return prior + values @ (linear - hessian @ values / 2)

    return jax.vmap(jax.value_and_grad(log_density))(points)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_the_measured_bias_is_that_of_the_implied_correlations(kernel):
    places, _, parents = ordered(400, 16)
    exact = kernel(cdist(places, places) / 0.12)
    implied = textbook_vecchia(exact, parents)
    bias = abs(np.sum(implied * exact) / np.sum(exact**2) - 1)
    assert bias < 0.03
    assert vecchia.correlation_bias(kernel, places, parents, 0.12) == pytest.approx(bias, abs=0.006)


def test_a_sparse_factor_takes_more_parents_until_its_bias_is_small():
    factor = fields.SparseFactor(Kernel(), ordered(1500, 1)[0], Span(-2, -1), None, float)
    assert factor.refine(0.25, 0.004)
    assert vecchia.correlation_bias(Kernel(), factor.places, factor._parents, 0.25) <= 0.004
    assert vecchia.correlation_bias(Kernel(), factor.places, factor._parents[:, :16], 0.25) > 0.004


def test_the_memory_estimate_counts_a_dense_table_only_where_there_is_one():
    def shared_bytes(sites):
        x, y, time = np.random.default_rng(0).random((3, sites))
        data = pd.DataFrame({"x": x, "y": y, "time": time, "event": 1})
        return engine.needs(js.Model("Surv(time, event) ~ gp(x, y)", data).definition).shared

    assert shared_bytes(4000) < shared_bytes(1400) / 4
    assert shared_bytes(1400) > 4 * 1400**2


def represented(definition, knots, at_range=0.3):
    cohort = Cohort.of(definition, not definition.formula.frailty, float)
    plan = replace(Plan.choose(engine.needs(definition)), block_rows=1500)
    span = Span(np.log(0.1), np.log(1.0))
    field = fields.Representation(
        definition.formula.field, definition, cohort.source, knots, span, at_range, plan, float
    )
    latent = LatentDraws(np.zeros(0), 1, np.concatenate(field.places), field._record)
    return Setup(definition, cohort, field.terms, plan), latent


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_knots_account_for_their_error_and_give_each_address_one_value(kernel, x64):
    simulated = js.simulate(900, sites=700, gp_sd=1.0, kernel=kernel.name, power=kernel.power, seed=2)
    definition = js.Model(simulated.formula, simulated.data).definition
    latent = represented(definition, 200)[1]
    matrix, leftover, omitted = terms_at_rows(definition, {"gp": latent})["gp"]
    at_knots, at_addresses = matrix.toarray()[:, :200], matrix.toarray()[:, 200:]
    places = definition.study.coordinates
    implied = at_knots @ kernel(cdist(latent.places[:200], latent.places[:200]) / 0.3) @ at_knots.T
    exact, shared = kernel(cdist(places, places) / 0.3), at_addresses.any(1)

    assert (shared == ((cdist(places, places) == 0).sum(1) > 1)).all()
    variance = omitted({"gp.sd": 1.0, "gp.range": 0.3}) * leftover
    assert (variance[shared] == 0).all()
    shared_with_field = np.sum(at_knots * kernel(cdist(places, latent.places[:200]) / 0.3), axis=1)
    error = 1 + np.diag(implied) - 2 * shared_with_field
    np.testing.assert_allclose(variance[~shared], error[~shared], atol=0.01)
    np.testing.assert_allclose(at_knots.sum(1), 1, atol=1e-5)
    assert np.abs(implied - exact).mean() < 0.01


@pytest.mark.parametrize("varying", ["dose", "arm"], ids=["groups of rows", "few patterns"])
def test_the_tiled_likelihood_equals_a_plain_sum(varying, x64):
    random = np.random.default_rng(3)
    arm = random.integers(3, size=3200)
    options = {"effects": {"dose": 0.3, "arm": 0.2}, "covariates": {"arm": arm}, "dropout": 0.5}
    data = js.simulate(3200, sites=6000, gp_sd=0.5, seed=3, **options).data
    constant = {"dose": "arm", "arm": "dose"}[varying]
    formula = f"Surv(time, status) ~ tv({varying}) + {constant} + frailty() + gp(x, y)"
    definition = js.Model(formula, data, intervals=6).definition
    setup, latent = represented(definition, 30)
    rows = setup.likelihood.rows
    assert rows.links[0].weight.shape[-1] > 1
    assert rows.patterns is not None if varying == "arm" else min(rows.reach) < 6

    paths, effect, units = random.normal(0, 0.3, (2, 6)), 0.4, random.normal(0, 0.4, len(latent.places))
    log_hypers = np.log([1.0, 1.0, 0.6, 0.5, 0.2])
    leftovers = np.array(setup.terms[0].leftover(log_hypers[3:])), np.array(0.0)
    values = Values(log_hypers, paths, np.array([effect]), (units[:30], units[30:]), leftovers)
    found = jax.jit(lambda total, values: total(values))(setup.likelihood, values)

    matrix, leftover, omitted = terms_at_rows(definition, {"gp": latent})["gp"]
    standard = (data - data.mean()) / data.std(ddof=0)
    shift = effect * standard[constant].to_numpy() + matrix @ units
    log_rate = paths[0] + np.outer(standard[varying], paths[1]) + shift[:, None]
    time, event, cuts = data["time"].to_numpy(), data["status"].to_numpy(), definition.cuts
    hazard = np.sum(np.clip(time[:, None] - cuts[:-1], 0, np.diff(cuts)) * np.exp(log_rate), axis=1)
    u = np.linspace(-9, 9, 361)[:, None]
    z = u * np.sqrt(0.6**2 + omitted({"gp.sd": 0.5, "gp.range": 0.2}) * leftover)
    integral = integrate.trapezoid(np.exp(event * z - hazard * np.exp(z) - u**2 / 2), u, axis=0)
    at_exit = log_rate[np.arange(len(time)), np.searchsorted(cuts, time) - 1]
    assert found == pytest.approx(np.sum(event * at_exit + np.log(integral / np.sqrt(2 * np.pi))), abs=2e-3)


@pytest.mark.parametrize("rows", [128, 9 * 1024], ids=["one product", "many products"])
def test_the_hazard_sums_gradient(rows, x64):
    random = np.random.default_rng(0)
    paths, x, weight = random.normal(0, 0.3, (3, 5)), random.normal(size=(3, rows)), random.normal(size=rows)
    exit = Exit(random.integers(5, size=rows) * 1.0, random.random(rows))
    found = jax.jit(jax.grad(lambda paths: hazard_sums(paths, x, (exit,))[0] @ weight))(paths)
    at_risk = np.clip(sum(exit) - np.arange(5)[:, None], 0, 1)
    np.testing.assert_allclose(found, (x * weight) @ (at_risk * np.exp(paths.T @ x)).T, rtol=1e-9)


@pytest.fixture(scope="module")
def patchy():
    """A short range and shared addresses, with its exact posterior."""
    simulated = js.simulate(2500, sites=900, gp_sd=0.9, gp_range=0.12, kernel="matern32", seed=4)
    model = js.Model(
        simulated.formula, simulated.data, intervals=2, priors={"gp.range": "loguniform(0.05, 0.4)"}
    )
    return model, model.fit(seed=1, ess=1500, progress=False).summary()


def assert_close(summary, exact, within):
    assert (abs(summary["mean"] - exact["mean"]) / exact["sd"]).max() < within
    np.testing.assert_allclose(summary["sd"], exact["sd"], rtol=0.2)


def test_the_sparse_factor_gives_the_exact_posterior(patchy, monkeypatch):
    monkeypatch.setattr(fields, "most_dense", lambda *_: 10)
    fit = patchy[0].fit(seed=1, ess=1000, progress=False)
    assert fit.converged
    assert fit.draws.latents["gp"].method["factor"] == "vecchia"
    assert_close(fit.summary(), patchy[1], 0.25)


def test_knots_are_refined_until_the_posterior_stops_moving(patchy, monkeypatch, tmp_path):
    monkeypatch.setattr(resolution, "MOST_WITHOUT_KNOTS", 100)
    monkeypatch.setattr(resolution, "FIRST_KNOTS", 16)
    monkeypatch.setattr(resolution, "REFINEMENT", 5)
    patchy[0].fit(seed=1, ess=1000, progress=False).save(tmp_path / "fit.nc")
    fit = js.load(tmp_path / "fit.nc")
    latent = fit.draws.latents["gp"]
    assert latent.method["moves"][0][1] > 1  # the first resolution was far too coarse
    assert latent.method.get("knots", np.inf) >= 400
    assert fit.converged
    assert_close(fit.summary(), patchy[1], 0.3)
    assert terms_at_rows(fit.definition, fit.draws.latents)["gp"].matrix.shape == (
        2500,
        latent.values.shape[2],
    )


def test_a_table_that_the_range_leaves_is_widened(monkeypatch):
    simulated = js.simulate(200, sites=20, gp_sd=0.5, seed=1)
    model = js.Model(
        simulated.formula, simulated.data, intervals=2, priors={"gp.range": "loguniform(0.1, 1)"}
    )
    monkeypatch.setattr(resolution, "first_span", lambda *_: Span(np.log(0.3), np.log(0.4)))
    span = short_fit(model, draws=100).draws.latents["gp"].method["span"]
    np.testing.assert_allclose(np.exp(span), [0.1, 1])


def test_the_default_range_reaches_lower_only_for_a_clear_field_that_piles_up():
    simulated = js.simulate(500, gp_sd=0.5, seed=1)
    definition, random = js.Model(simulated.formula, simulated.data).definition, np.random.default_rng(0)
    low, high = definition.priors.hypers["gp.range"].prior.arguments
    clear, unclear = random.normal(1, 0.1, 400), random.exponential(0.2, 400)
    piled, spread = low * np.exp(random.exponential(0.1, 400)), np.geomspace(low, high, 400)
    assert ranges.shorter_prior(
        definition, definition.formula.field, clear, piled
    ).arguments == pytest.approx((low / 8, high))
    assert ranges.shorter_prior(definition, definition.formula.field, unclear, piled) is None
    assert ranges.shorter_prior(definition, definition.formula.field, clear, spread) is None
