"""Each block's log-density and gradient against NumPy and SciPy."""

import jax
import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist

from jaxsurv.blocks.centring import partially_centre
from jaxsurv.blocks.field import field_log_density
from jaxsurv.blocks.frailty import frailty_log_density
from jaxsurv.blocks.hyperparameters import Scores, decay_log_density, mixing_log_density, variance_log_density
from jaxsurv.blocks.walk import FirstValues, first_log_density, walk_log_density
from jaxsurv.likelihood import log_likelihood
from jaxsurv.spec.kernels import CORRELATIONS, Kernel
from jaxsurv.spec.priors import FAMILIES, Hyperprior, Prior, parse_prior

pytestmark = pytest.mark.usefixtures("x64")

POSITIVE = [
    "exponential(2)",
    "half_normal(0.7)",
    "half_student_t(3, 0.5)",
    "half_cauchy(2.5)",
    "lognormal(-1, 0.8)",
    "gamma(2, 3)",
    "inverse_gamma(3, 0.4)",
    "uniform(0, 3)",
    "loguniform(0.02, 4)",
]
VAGUE = ["inverse_gamma(0.001, 0.001)", "gamma(0.001, 0.001)", "gamma(0.4, 2)", "inverse_gamma(0.1, 5e-5)"]
FREE = ["normal(0.5, 2)", "student_t(4, -1, 0.3)", "cauchy(0.2, 2.5)"]
SHARES = ["beta(2, 0.7)", "uniform(0.1, 0.9)"]


def hyperprior(text, power):
    return Hyperprior("x", "x", power, parse_prior("x", text, positive=True), 0.6)


def check(function, oracle, *values, tolerance=1e-6):
    """The value, and the gradient in every argument."""
    value, gradients = jax.jit(jax.value_and_grad(function, range(len(values))))(*values)
    assert_allclose(value, oracle(*values), rtol=1e-9)
    for k, found in enumerate(gradients):
        expected = oracles.gradient(lambda x, k=k: oracle(*values[:k], x, *values[k + 1 :]), values[k])
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def test_every_family_and_kernel_is_tested():
    assert {text.partition("(")[0] for text in POSITIVE + FREE + SHARES} == set(FAMILIES)
    assert {name for name, _ in oracles.KERNELS} == set(CORRELATIONS)


@pytest.mark.parametrize("text", SHARES)
def test_mixing(text):
    prior = Hyperprior("x", "x", 1, Prior(text.partition("(")[0], tuple(oracles.arguments(text))), 0.5)
    check(lambda mixing: mixing_log_density(mixing, prior), oracles.law(text).logpdf, 0.35)


def test_walk():
    ticks = np.array([0.2, 1.5, 0.4, 3.0])
    check(
        lambda beta, variance: walk_log_density(beta, variance, ticks),
        lambda beta, variance: sum(oracles.walk(*each, ticks) for each in zip(beta, variance, strict=True)),
        np.random.default_rng(0).normal(size=(3, 5)),
        np.array([0.3, 1.0, 2.5]),
    )


def test_first_values():
    random = np.random.default_rng(1)
    matrix = random.normal(size=(3, 3))
    prior = FirstValues.of([parse_prior("x", text, positive=False) for text in FREE], matrix)
    check(
        lambda values: first_log_density(values, prior),
        lambda values: sum(oracles.law(t).logpdf(x) for t, x in zip(FREE, matrix @ values, strict=True)),
        random.normal(size=3),
    )


def test_frailty():
    check(
        frailty_log_density,
        lambda z, variance: stats.multivariate_normal.logpdf(z, cov=variance * np.eye(6)),
        np.random.default_rng(2).normal(size=6),
        0.49,
    )


@pytest.mark.parametrize(("name", "power"), oracles.KERNELS)
def test_field(name, power):
    random = np.random.default_rng(3)
    places = random.random((7, 2))
    distance = cdist(places, places)
    check(
        lambda w, variance, decay: field_log_density(w, variance, decay, distance, Kernel(name, power)),
        lambda w, variance, decay: oracles.field(w, variance, 1 / decay, places, name, power),
        random.normal(size=7),
        0.8,
        2.5,
    )


def test_likelihood():
    random, cuts = np.random.default_rng(4), np.array([0, 1, 2.5, 6])
    time, event = np.array([2.5, 0.3, 6, 1, 1, 4.2]), np.array([1, 1, 0, 1, 0, 1])
    x = np.c_[np.ones(6), random.normal(size=6)]
    data = x, oracles.exposures(time, cuts), oracles.exit_intervals(time, cuts), event
    weights = random.random(6)  # so that a mix-up of subjects would show
    check(
        lambda beta, frailty: log_likelihood(beta, frailty, *data) @ weights,
        lambda beta, z: oracles.log_likelihood(x @ beta + z[:, None], time, event, cuts) @ weights,
        random.normal(size=(2, 3)),
        random.normal(size=6),
    )


def test_likelihood_by_hand():
    """Hazards of 2 then 3, cut at 1: a death on the cut, a later one with twice the hazard, a survivor."""
    exposure, interval = np.array([[1, 0], [1, 0.5], [0.25, 0]]), np.array([0, 1, 0])
    found = log_likelihood(
        np.log([[2.0, 3.0]]), np.log([1.0, 2, 1]), np.ones((3, 1)), exposure, interval, np.array([1, 1, 0])
    )
    assert_allclose(found, [np.log(2) - 2, np.log(6) - 7, -0.5])


@pytest.mark.parametrize("text", [*POSITIVE, VAGUE[0]])
@pytest.mark.parametrize(
    ("density", "own", "stated"),
    [
        (variance_log_density, 2, 1),
        (variance_log_density, 2, 2),
        (decay_log_density, -1, 1),
        (decay_log_density, -1, -1),
    ],
    ids=["sd", "variance", "range", "decay"],
)
def test_hyperprior(text, density, own, stated):
    check(
        lambda value: density(value, hyperprior(text, stated)),
        lambda value: oracles.log_scale_density(text, stated, np.log(value) / own) - np.log(abs(own) * value),
        0.7,
    )


def test_hyperprior_outside_its_support():
    assert variance_log_density(9.1, hyperprior("uniform(0, 3)", 1)) == -np.inf
    assert decay_log_density(51.0, hyperprior("loguniform(0.02, 4)", 1)) == -np.inf


@jax.jit
def on_log_scale(scores, grid):
    """The log of the hyperparameter at each score, and the log-density that is implied for it."""

    def at(score):
        (log_value, log_density), (slope, _) = jax.jvp(scores, (score[None],), (np.ones(1),))
        return log_value[0], log_density - jax.numpy.log(slope[0])

    return jax.vmap(at)(grid)


@pytest.mark.parametrize("power", [1, 2, -1])
@pytest.mark.parametrize("text", POSITIVE + VAGUE)
def test_scores_imply_the_stated_prior(text, power):
    grid = np.linspace(-5, 5, 333)
    log_value, implied = map(np.asarray, on_log_scale(Scores.of([hyperprior(text, power)]), grid))
    expected = oracles.log_scale_density(text, power, log_value)
    matters = expected > expected.max() - 25
    assert matters.sum() > 100
    assert np.ptp((implied - expected)[matters]) < 2e-3


@pytest.mark.parametrize("power", [1, 2, -1])
@pytest.mark.parametrize("text", POSITIVE)
def test_scores_are_normal_scores(text, power):
    scores, grid = Scores.of([hyperprior(text, power)]), np.linspace(-4, 4, 333)
    quantiles = oracles.law(text).ppf(stats.norm.cdf(np.sign(power) * grid))
    assert_allclose(on_log_scale(scores, grid)[0], np.log(quantiles) / power, atol=1e-6)
    assert_allclose(scores.scores(scores.log_values(np.array([1.234]))), 1.234)


@pytest.mark.parametrize("text", POSITIVE + VAGUE)
def test_scores_are_finite_and_fall_away_at_extremes(text):
    scores = Scores.of([hyperprior(text, 2)])
    grid = np.r_[-1e6, np.linspace(-30, 30, 2001), 1e6]
    log_value, log_density = map(np.asarray, jax.vmap(jax.device_put(scores))(grid[:, None]))
    assert np.isfinite(log_value).all() and np.isfinite(log_density).all()
    assert (np.diff(log_value[:, 0]) > -1e-9).all()
    assert max(log_density[[1, -2]]) < log_density.max() - 20


@settings(max_examples=25)
@given(st.floats(1e-3, 30), st.floats(0, 1e3), st.floats(-20, 20))
def test_partial_centring_whitens_a_gaussian_likelihood(sd, information, pull):
    def posterior(standard):
        u, log_density = partially_centre(np.array([standard]), np.array(sd), information, pull)
        return log_density + pull * sd * u[0] - information * (sd * u[0]) ** 2 / 2

    assert_allclose([posterior(x) - posterior(0.0) for x in (-1.0, 2.0)], [-0.5, -2], atol=1e-6)


@given(st.floats(allow_nan=False, allow_infinity=False), st.floats(1e-300, 1e300))
def test_prior_text_round_trips(mean, sd):
    prior = Prior("normal", (mean, sd))
    assert parse_prior("x", prior.text(), positive=False) == prior
