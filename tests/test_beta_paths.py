"""Draws of the cumulative hazard given the coefficients, and the curves that follow from them."""

import numpy as np
import pytest
from beta_reference import Reference, simulate
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import jaxsurv as js
from jaxsurv.beta_process import curves
from jaxsurv.beta_process.conjugate import exact_moments
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.paths import Path, Paths


def draw_paths(definition, point, count, horizon=0.0):
    paths, random = Paths(definition, np.array([point], float)), np.random.default_rng(1)
    return [paths.draw(random, np.array(point, float), horizon) for _ in range(count)]


def assert_moments(values, mean, variance):
    errors = np.ravel(values) - mean
    assert abs(errors.mean()) < 4 * np.sqrt(variance / len(errors))
    assert abs(np.mean(errors**2) - variance) < 4 * np.std(errors**2) / np.sqrt(len(errors))


@pytest.mark.parametrize("kappa", [None, 0.0, 1.3])
@pytest.mark.parametrize(
    ("n", "levels", "entry", "concentration", "c", "time"),
    [
        (12, 0, False, "piecewise(0.05, 2, 8)", lambda t, rate: 0.05 if t <= 2 else 8, 7.0),
        (40, 6, True, "dirichlet(20)", lambda t, rate: 20 * np.exp(-rate * t), 4.5),
        (2500, 150, False, 2, lambda t, rate: 2, 40.0),
    ],
)
def test_moments_of_the_draws(kappa, n, levels, entry, concentration, c, time):
    formula, data = simulate(n, levels=levels, entry=entry)
    rate, link = 3 / (levels or 6), {} if kappa is None else {"link": "kappa", "kappa": kappa}
    definition = js.BetaProcessModel(
        formula, data, concentration=concentration, prior_hazard=rate, **link
    ).definition
    reference = Reference(data, lambda t: c(t, rate), lambda t: rate * t, kappa, (2,))
    expected = reference.moments(0.8 * (data["x0"] - data["x0"].mean()), 0.5, time)
    paths, risks, at = (
        draw_paths(definition, [0.8], 1200, time),
        Risks.of(np.array([0.5]), kappa),
        np.array([time]),
    )
    assert_moments([path.baseline(at) for path in paths], *expected[0])
    assert_moments([curves.cumulative_hazard(path, risks, at) for path in paths], *expected[1])
    assert_moments([curves.survival(path, risks, at) for path in paths], *expected[2])


@pytest.mark.parametrize("link", ["logistic", "exp"])
def test_every_method_draws_the_right_jumps(link):
    formula, data = simulate(8000, levels=300)
    definition = js.BetaProcessModel(formula, data, link=link).definition
    marginal = Paths(definition, np.array([[0.8]])).marginal
    assert marginal.grid and marginal.expansion and marginal.series
    reference = Reference(data, lambda t: 1, lambda t: t, None if link == "logistic" else 0.0, step=0.03)
    laws = special.softmax(reference.parts(0.8 * (data["x0"] - data["x0"].mean()))[1], axis=1)
    times = np.unique(data["stop"][data["event"]])
    jumps = np.array([path.v[path.jumps_by(times) - 1] for path in draw_paths(definition, [0.8], 300)])
    chances = [
        np.interp(np.log(v), np.log(reference.v) + reference.step / 2, np.cumsum(law))
        for v, law in zip(jumps.T, laws, strict=True)
    ]
    for rows in np.array_split(chances, 6):
        assert stats.kstest(rows.ravel(), "uniform").pvalue > 1e-3


def test_melanoma_survival_given_gamma():
    definition = js.BetaProcessModel("Surv(time, status) ~ thickness", js.datasets.melanoma()).definition
    risks = Risks.of(5 - definition.covariates.centre, None)
    values = [curves.survival(path, risks, np.array([1826.0])) for path in draw_paths(definition, [1], 2000)]
    assert np.mean(values) == pytest.approx(0.523814, abs=4 * np.std(values) / np.sqrt(len(values)))


@pytest.mark.parametrize(
    ("concentration", "c"), [(0.02, lambda t: 0.02), ("decay(9, 2)", lambda t: 9 * np.exp(-0.6 * t))]
)
def test_conjugate_moments_and_draws(concentration, c):
    _, data = simulate(15, levels=10, entry=True)
    options = {"concentration": concentration, "prior_hazard": 0.3}
    definition = js.BetaProcessModel("Surv(start, stop, event) ~ 1", data, **options).definition
    at, paths = np.array([7.5]), draw_paths(definition, [], 2000)
    hazard, _, survival = Reference(data, c, lambda t: 0.3 * t, 0.0).moments(np.zeros(15), 0.0, 7.5)
    for found, (mean, variance) in zip(exact_moments(definition, at), (hazard, survival), strict=True):
        assert np.ravel(found) == pytest.approx([mean, variance**0.5], abs=1e-7)
    assert_moments([path.baseline(at) for path in paths], *hazard)
    assert_moments([curves.survival(path, Risks.of(np.zeros(1), 0.0), at) for path in paths], *survival)


def test_the_dirichlet_case_has_beta_margins():
    times = np.array([0.2, 0.5, 0.5, 1.1, 2.0])
    options = {"concentration": "dirichlet(4)", "prior_hazard": 0.7}
    definition = js.BetaProcessModel("Surv(t, d) ~ 1", {"t": times, "d": [1] * 5}, **options).definition
    at, paths = np.array([0.5, 3.0]), draw_paths(definition, [], 2000, horizon=3.0)
    drawn = np.concatenate([curves.survival(path, Risks.of(np.zeros(1), 0.0), at) for path in paths])
    beyond = 4 * np.exp(-0.7 * at) + (times > at[:, None]).sum(1)
    exact = exact_moments(definition, at)[1]
    assert np.array(exact) == pytest.approx(
        np.array([(law := stats.beta(beyond, 9 - beyond)).mean(), law.std()])
    )
    for values, mass in zip(drawn.T, beyond, strict=True):
        assert stats.kstest(values, stats.beta(mass, 9 - mass).cdf).pvalue > 1e-3


@settings(max_examples=60)
@given(seed=st.integers(0, 1000), jumps=st.integers(0, 70), kappa=st.sampled_from([None, 0.0, 1.2]))
def test_curves_are_the_product_integral(seed, jumps, kappa):
    random = np.random.default_rng(seed)
    path = Path(np.sort(random.uniform(0, 10, jumps)), np.exp(random.uniform(-8, 1, jumps)))
    risks, at = Risks.of(random.normal(0, 2, 4), kappa), np.array([0, 3, 10.0])
    risk = risks.value[:, None]
    steps = risk * path.s if kappa is None else -np.expm1(-risk * path.v)
    until = np.where(path.times <= at[:, None], steps[:, None, :], 0)
    assert curves.survival(path, risks, at) == pytest.approx(np.prod(1 - until, axis=2), abs=1e-9)
    assert curves.cumulative_hazard(path, risks, at) == pytest.approx(until.sum(2), abs=1e-9)
    alive = np.cumprod(1 - steps * (path.times > 2), axis=1)
    expected = [path.times[(row <= 0.5) & (path.times <= 8)].min(initial=np.inf) - 2 for row in alive]
    assert curves.median_residual_life(path, risks, 2, 8).tolist() == expected
