"""Draws of the individual frailty, and DIC."""

import numpy as np
import oracles
import paper
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxsurv as js
from jaxsurv.dynamic import subjects
from jaxsurv.dynamic.hazards import Hazards
from jaxsurv.numerics.frailty_draws import draw_frailty
from jaxsurv.results import assessed
from jaxsurv.results import frailties as results


@settings(max_examples=40)
@given(st.sampled_from([0, 1, 300]), st.floats(-30, 12) | st.just(-np.inf), st.floats(-12, 5))
def test_frailty_draws_follow_the_conditional_density(events, log_hazard, log_variance):
    events, variance = events * np.isfinite(log_hazard), np.exp(log_variance)
    draws = draw_frailty(
        np.full(4000, events), np.array(log_hazard), np.array(variance), np.random.default_rng(0)
    )
    z = np.linspace(draws.min() - 3 * draws.std(), draws.max() + 3 * draws.std(), 20_001)
    log_density = events * z - np.exp(log_hazard + z) - z**2 / (2 * variance)
    cdf = np.cumsum(np.exp(log_density - log_density.max()))
    assert stats.kstest(np.interp(draws, z, cdf / cdf[-1]), "uniform").pvalue > 1e-4


def test_frailty_is_split_from_the_variance_that_knots_omit():
    random, count = np.random.default_rng(0), 400_000
    z, omitted = random.normal(0, [[0.8], [1.1]], (2, count))
    weight = np.exp(z + omitted - 2 * np.exp(z + omitted))
    expected = z[random.random(count) < weight / weight.max()]
    hazards = Hazards(np.ones(1), 0, np.full((20_000, 1), np.log(2)), np.array([[0.64]]), np.array([[1.21]]))
    assert stats.ks_2samp(hazards.draw_frailty(random)[:, 0], expected).pvalue > 0.01


def log_hazards(fit, draws):
    """(subject, interval) without Z, at the mean of `draws`, which index the pooled chains."""
    baseline, a, b = (fit.draws.pooled(name)[draws].mean(0) for name in ("baseline", "a", "b"))
    site = np.unique(fit.data[["x", "y"]].to_numpy(), axis=0, return_inverse=True)[1]
    field = fit.draws.latents["gp"].values.reshape(-1, 8)[draws].mean(0, float)
    return paper.log_hazards("paper", [baseline, a], [b]) + field[site, None]


def test_a_fits_frailties_follow_their_conditional_given_each_draw():
    fit, z = paper.fit(), np.linspace(-8, 8, 801)
    drawn, data = fit.frailty_draws(), fit.data
    assert drawn.shape == (*fit.draws.shape, 24)
    exposure, ranks = oracles.exposures(data["time"].to_numpy(), fit.definition.cuts), []
    for k in range(0, np.prod(fit.draws.shape), 10):
        cumulative = np.sum(exposure * np.exp(log_hazards(fit, [k])), axis=1)
        log_density = np.outer(data["status"], z) - np.outer(cumulative, np.exp(z))
        density = np.exp(log_density) * stats.norm.pdf(z, scale=fit.draws.pooled("frailty.sd")[k])
        ranks.append(np.sum(density * (z < drawn.reshape(-1, 24)[k, :, None]), axis=1) / density.sum(1))
    assert stats.kstest(np.ravel(ranks), "uniform").pvalue > 0.01


def test_frailty_table_is_the_same_in_small_chunks(monkeypatch):
    fit = paper.fit()
    drawn = fit.frailty_draws([5, 2, 7]).reshape(-1, 3)
    monkeypatch.setattr(subjects, "VALUES_AT_ONCE", 5000)
    monkeypatch.setattr(results, "_SUMMARISED_AT_ONCE", 5000)
    table = fit.frailty([5, 2, 7])
    assert list(table.index) == [5, 2, 7]
    np.testing.assert_allclose(table[["mean", "sd"]].T, [drawn.mean(0), drawn.std(0)], atol=0.05)


def test_bad_requests_are_refused(monkeypatch):
    for rows in ([24], [-1], [], [0.5], "a"):
        with pytest.raises(js.InputError, match="from 0 to 23"):
            paper.fit().frailty(rows)
    with pytest.raises(js.InputError, match="Did you mean `marginal`"):
        paper.fit().dic("marginl")
    monkeypatch.setattr(results, "MOST_FRAILTY_VALUES", 20_000)
    with pytest.raises(js.InputError, match="`subjects` at a time"):
        paper.fit().frailty_draws()


def test_dic_equals_quadrature(monkeypatch):
    fit = paper.fit()
    monkeypatch.setitem(assessed.SCORED_DRAWS, "dynamic", 7)
    monkeypatch.setattr(subjects, "VALUES_AT_ONCE", 24)
    count, outcome = np.prod(fit.draws.shape), (fit.data["time"].to_numpy(), fit.data["status"].to_numpy())
    used = list(range(0, count, -(-count // 7)))

    def at(draws):
        variance = fit.draws.pooled("frailty.sd")[draws].mean() ** 2
        return (
            -2
            * oracles.log_likelihood(log_hazards(fit, draws), *outcome, fit.definition.cuts, variance).sum()
        )

    mean, found = np.mean([at([k]) for k in used]), fit.dic()
    assert found["p_dic"] == pytest.approx(mean - at(used), abs=1e-3)
    assert found["dic"] == pytest.approx(2 * mean - at(used), abs=1e-3)
    assert "integrated out" in found["likelihood"]


def test_conditional_dic_counts_the_frailties():
    fit = paper.fit()
    z, outcome = (
        fit.frailty_draws().reshape(-1, 24),
        (fit.data["time"].to_numpy(), fit.data["status"].to_numpy()),
    )

    def at(draws):
        log_hazard = log_hazards(fit, draws) + z[draws].mean(0)[:, None]
        return -2 * oracles.log_likelihood(log_hazard, *outcome, fit.definition.cuts).sum()

    each, found = [at([k]) for k in range(0, len(z), 4)], fit.dic("conditional")
    assert found["mean_deviance"] == pytest.approx(np.mean(each), abs=5 * stats.sem(each))
    assert found["deviance_at_mean"] == pytest.approx(at(slice(None)), abs=0.5)
    assert found["p_dic"] > fit.dic()["p_dic"] + 1
