"""A full U: its priors as text, the engine's coordinates for it, and effects past the last cut."""

from dataclasses import replace

import jax
import numpy as np
import paper
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxsurv as js
from jaxsurv.blocks.centring import partially_centre_jointly
from jaxsurv.blocks.correlation import CorrelationPrior, correlation_log_density
from jaxsurv.dynamic.effects import effect_draws
from jaxsurv.spec.priors import Prior


def full(priors=None, formula=paper.THREE_WALKS, **options):
    options = {"intervals": 4, "evolution": "full"} | options
    return js.Model(formula, paper.simulation().data, priors=priors, **options)


def test_default_is_lkj_with_the_usual_scales():
    assert full().priors == full(evolution="independent").priors | {"walk.correlation": "lkj(2)"}
    names = ["walk.correlation[baseline, a]", "walk.correlation[baseline, b]", "walk.correlation[a, b]"]
    assert [name for name in full().definition.shapes if "correlation" in name] == names
    stated = full({"walk.covariance": "inverse_wishart(5, 2)"}).priors
    assert full(stated).priors == stated
    assert not any("walk_" in name for name in stated)


@pytest.mark.parametrize(
    ("priors", "options", "message"),
    [
        ({"walk.correlation": "lkj(2)"}, {"evolution": "independent"}, 'needs `evolution="full"`'),
        ({"walk.correlation": "lkj(2)"}, {"intervals": 1}, "two intervals"),
        ({"walk.correlation": "lkj(0)"}, {}, "positive `concentration`"),
        ({"walk.correlation": "inverse_wishart(5, 1)"}, {}, r"lkj\(concentration\)"),
        ({"walk.covariance": "inverse_wishart(2, 1)"}, {}, "`df` above 2"),
        ({"walk.covariance": "inverse_wishart(5)"}, {}, r"inverse_wishart\(df, scale\)"),
        ({"walk.covariance": "inverse_wishart(5, 1)", "walk.correlation": "lkj(1)"}, {}, "Keep one"),
        ({"walk.covariance": "inverse_wishart(5, 1)", "a.walk_sd": "exponential(1)"}, {}, "`a.walk_sd`"),
        ({"a": "lkj(2)"}, {}, "normal"),
        ({}, {"evolution": "ful"}, "Did you mean `full`"),
    ],
)
def test_bad_choices_are_refused(priors, options, message):
    with pytest.raises(js.InputError, match=message):
        full(priors, **options)


@settings(max_examples=20)
@given(st.sampled_from([2, 5]), st.floats(0.01, 20), st.floats(1e-3, 1e3), st.integers(0, 1000))
def test_inverse_wishart_is_its_margins_times_the_correlations_prior(walks, extra_df, scale, seed):
    df = walks - 1 + extra_df
    covariance = stats.wishart(walks + 3, scale * np.eye(walks)).rvs(random_state=seed)
    sds = np.sqrt(np.diag(covariance))
    prior = CorrelationPrior.of(Prior("inverse_wishart", (df, scale)), walks)
    with jax.enable_x64(True):
        found = float(
            correlation_log_density(np.linalg.cholesky(covariance) / sds[:, None], np.log(sds), prior)
        )
    found += (
        stats.invgamma(extra_df / 2, scale=scale / 2).logpdf(sds**2).sum() - (walks - 1) * np.log(sds).sum()
    )
    assert found == pytest.approx(stats.invwishart(df, scale * np.eye(walks)).logpdf(covariance), abs=1e-7)


@settings(max_examples=20)
@given(st.integers(0, 1000), st.floats(-4, 4))
def test_joint_centring_makes_a_gaussian_posterior_standard(seed, log_sd):
    random = np.random.default_rng(seed)
    root = np.exp(log_sd) * np.linalg.cholesky(stats.wishart(5, np.eye(3)).rvs(random_state=random))
    information, pull, totals = random.exponential(size=3), random.normal(size=3), []
    for standard in random.normal(size=(3, 3)):
        with jax.enable_x64(True):
            u, log_density = jax.device_get(
                jax.jit(partially_centre_jointly)(standard, root, information, pull)
            )
        totals.append(
            log_density + pull @ root @ u - information @ (root @ u) ** 2 / 2 + standard @ standard / 2
        )
    covariance = root @ root.T + np.diag(1 / information)
    evidence = stats.multivariate_normal.logpdf(pull / information, cov=covariance)
    evidence -= stats.norm.logpdf(pull / information, scale=information**-0.5).sum()
    np.testing.assert_allclose(totals, evidence, atol=1e-6)


def test_effects_past_the_last_cut_walk_on_with_the_full_u():
    fit = paper.fit("hmc", "lkj")
    names, given = fit.definition.path_names, np.array([[1, 0.8, -0.5], [0.8, 1, -0.1], [-0.5, -0.1, 1]])
    fixed = dict(zip(fit.definition.correlation_names, given[np.tril_indices(3, -1)], strict=True))
    parameters = fit.draws.parameters | {
        name: np.full(fit.draws.shape, value) for name, value in fixed.items()
    }
    draws = replace(fit.draws, parameters=parameters)
    steps = [
        np.diff(effect_draws(fit.definition, draws, name, np.array([1.0, 1.6])))[:, 0]
        / draws.pooled(f"{name}.walk_sd")
        for name in names
    ]
    np.testing.assert_allclose(np.cov(steps) / 0.6, given, atol=4 * np.sqrt(2 / len(steps[0])))
