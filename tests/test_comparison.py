"""Leave-one-out, WAIC, cross-validation and their comparison."""

from functools import cache

import arviz_stats
import beta_reference
import numpy as np
import oracles
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from by_hand import fit_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from scipy.spatial.distance import cdist

import jaxsurv as js
from jaxsurv.api import validation
from jaxsurv.beta_process import resolution
from jaxsurv.beta_process.pointwise import OwnJumps
from jaxsurv.numerics.importance import leave_one_out


@settings(max_examples=25)
@given(st.sampled_from([50, 200, 1001]), st.floats(0.01, 4), st.sampled_from([1.0, 0.3]), st.integers(0, 99))
def test_smoothing_equals_arviz(draws, spread, removed, seed):
    values = -spread * np.random.default_rng(seed).gamma(2, size=(4, draws))
    log_weights, k = array_stats.psislw(removed * values)
    elpd, found_k = leave_one_out(values, np.full(4, removed))
    np.testing.assert_allclose(found_k, k, atol=1e-8)
    np.testing.assert_allclose(elpd, special.logsumexp(log_weights + values, axis=1), atol=1e-8)


def test_a_subject_that_no_draw_moves_has_no_tail():
    elpd, k = leave_one_out(np.full((1, 100), -2.0), np.ones(1))
    assert (elpd[0], k[0]) == (pytest.approx(-2), 0)


def crossing(n=300):
    """x doubles the hazard before time 1, and halves it after."""
    random = np.random.default_rng(0)
    x, need = np.arange(n) % 2, random.exponential(size=n)
    early, late = 0.4 * 2.0**x, 0.8 * 0.4**x
    life = np.where(need < early, need / early, 1 + (need - early) / late)
    return pd.DataFrame({"time": life.clip(max=3), "event": life < 3, "x": x, "w": 1 + np.arange(n) % 3})


def exact_fit(terms, data, **options):
    """Under flat priors, the rate of each cell of time and x has a gamma posterior."""
    model = js.Model(f"Surv(time, event) ~ {terms}", data, intervals=[0, 1, 3], **options)
    weight = data["w"].to_numpy() if "weights" in options else np.ones(len(data))
    exposure = oracles.exposures(data["time"].to_numpy(), model.cuts)
    events = (
        np.eye(2)[oracles.exit_intervals(data["time"].to_numpy(), model.cuts)] * data[["event"]].to_numpy()
    )
    cells = [weight * ((data["x"] == x) | (terms == "1")) for x in (0, 1)]
    random = np.random.default_rng(1)
    low, high = (np.log(random.gamma(cell @ events, 1 / (cell @ exposure), (2000, 2))) for cell in cells)
    if terms == "1":
        return fit_of(model, {"baseline": low})
    return fit_of(
        model, {"baseline": low + np.average(data["x"], weights=weight) * (high - low), "x": high - low}
    )


@cache
def rivals():
    return {"flat": exact_fit("1", crossing()), "true": exact_fit("tv(x)", crossing())}


def test_loo_prefers_the_true_model_and_agrees_with_arviz():
    table = js.compare(rivals())
    assert list(table.index) == ["true", "flat"]
    assert table.loc["flat", "elpd_diff"] < -2 * table.loc["flat", "se_diff"]
    np.testing.assert_allclose(table[["p_loo", "p_waic", "p_dic"]], [[4] * 3, [2] * 3], atol=0.4)
    np.testing.assert_allclose(table["waic"], -2 * table["elpd"], atol=0.1)
    assert table.loc["true", "dic"] == pytest.approx(rivals()["true"].dic()["dic"])
    assert table.loc["true", "waic"] == pytest.approx(-2 * rivals()["true"].waic().elpd)

    ours, theirs = (
        rivals()["true"].loo(),
        arviz_stats.loo(rivals()["true"].to_datatree(log_likelihood=True), reff=1.0, pointwise=True),
    )
    assert (ours.elpd, ours.p) == pytest.approx((theirs.elpd, theirs.p))
    # ArviZ's releases differ in whether the variance is over n or n - 1.
    assert ours.se == pytest.approx(np.sqrt(theirs.elpd_i.size * theirs.elpd_i.values.var()))
    np.testing.assert_allclose(ours.pointwise["pareto_k"], theirs.pareto_k, atol=1e-6)
    assert "for 0 of them" in str(ours)
    ranked = arviz_stats.compare({name: fit.loo().to_arviz() for name, fit in rivals().items()})
    assert ranked.loc["flat", "dse"] == pytest.approx(table.loc["flat", "se_diff"], abs=0.06)


def test_a_weight_counts_as_that_many_subjects():
    data = crossing()
    weighted, repeated = (
        exact_fit("tv(x)", data, weights="w"),
        exact_fit("tv(x)", data.loc[data.index.repeat(data["w"])]),
    )
    np.testing.assert_allclose(js.compare({"a": weighted}), js.compare({"a": repeated}), rtol=1e-8)


def test_shuffled_rows_are_matched():
    shuffled = exact_fit("tv(x)", crossing().sample(frac=1, random_state=0))
    flat = fit_of(js.Model("Surv(time, event) ~ x", crossing(), intervals=[0, 1, 3]), rivals_flat_draws())
    pd.testing.assert_frame_equal(js.compare({"flat": flat, "true": shuffled}), js.compare(rivals()))


def rivals_flat_draws():
    return {"baseline": rivals()["flat"].draws.pooled("baseline"), "x": np.zeros(2000)}


def test_likelihoods_on_other_scales_are_refused():
    data = crossing().assign(rate=0.1)

    def other(data, kind=js.Model, **options):
        return fit_of(kind("Surv(time, event) ~ x", data, **options), {"x": np.zeros(2)})

    months = data.assign(time=np.ceil(data["time"] * 12))
    refused = {
        "different subjects: 300 and 299": (other(data), other(data[1:])),
        "same time unit": (other(data), other(data.assign(time=data["time"] * 365))),
        "the events of": (other(data), other(data.assign(event=data["event"] & (data["x"] == 0)))),
        "`weights=`": (other(data), other(data, weights="w")),
        "`background=`": (other(data), other(data, background="rate")),
        "`ties=`": (other(months, ties="exact"), other(months, ties="grouped")),
        "model families": (other(data), other(data, js.BetaProcessModel)),
        "`concentration=`": (
            other(data, js.BetaProcessModel),
            other(data, js.BetaProcessModel, concentration=5),
        ),
        "scores of one kind": (rivals()["true"], rivals()["true"].waic()),
        "at least 25 draws": (other(data), other(data)),
    }
    for message, (first, second) in refused.items():
        with pytest.raises(js.InputError, match=message):
            js.compare({"a": first, "b": second})
    with pytest.raises(js.InputError, match="by name"):
        js.compare(list(rivals().values()))


def test_an_unconverged_fit_is_marked():
    model = js.Model("Surv(time, event) ~ x", crossing(), intervals=[0, 1, 3])
    with pytest.warns(js.ConvergenceWarning, match="`short`"):
        table = js.compare(rivals() | {"short": fit_of(model, rivals_flat_draws(), problems=("too short",))})
    assert "NOT CONVERGED" in str(table)


# Eight subjects in four pairs, so few that weighting draws from the prior gives any posterior.
PAIRS = pd.DataFrame(
    {
        "time": [0.1, 2.0, 0.4, 0.7, 3.0, 1.5, 0.05, 0.3],
        "event": [1, 0, 1, 1, 0, 1, 1, 1],
        "g": list("AABBCCDD"),
        "x": [0.0, 0.0, 0.2, 0.2, 0.5, 0.5, 1.0, 1.0],
        "y": 0.0,
    }
)
PRIORS = {
    "frailty(g)": {"g.sd": "uniform(1, 2)"},
    "gp(x, y)": {"gp.sd": "uniform(1, 2)", "gp.range": "loguniform(0.1, 0.6)"},
}


def pairs_model(term):
    priors = PRIORS[term] | {"baseline.at_means": "normal(0, 0.5)"}
    return js.Model(f"Surv(time, event) ~ {term}", PAIRS, intervals=1, priors=priors, ties="exact")


@cache
def prior_sample(term, count=400_000):
    random = np.random.default_rng(0)
    level, sd, ranges = (
        random.normal(0, 0.5, count),
        random.uniform(1, 2, count),
        0.1 * 6 ** random.random(count),
    )
    values, places = sd[:, None] * random.normal(size=(count, 4)), PAIRS[["x"]][::2]
    if term != "frailty(g)":
        values = (
            np.linalg.cholesky(np.exp(-cdist(places, places) / ranges[:, None, None])) @ values[..., None]
        )[..., 0]
    log_rate = level[:, None] + values.repeat(2, axis=1)
    named = {"baseline": level, "g.sd": sd, "gp.sd": sd, "gp.range": ranges}
    return named, values, PAIRS["event"].to_numpy() * log_rate - PAIRS["time"].to_numpy() * np.exp(log_rate)


def exact_elpd(term, fold):
    each = prior_sample(term)[2]
    rests = [each[:, fold != k].sum(1) for k in fold]
    return np.array(
        [
            special.logsumexp(rest + own) - special.logsumexp(rest)
            for rest, own in zip(rests, each.T, strict=True)
        ]
    )


@pytest.mark.parametrize("term", PRIORS)
def test_integrating_a_small_groups_value_out_gives_exact_loo(term):
    named, values, each = prior_sample(term)
    chosen = np.random.default_rng(1).choice(len(each), 2000, p=special.softmax(each.sum(1)))
    latents = {"g" if term == "frailty(g)" else "gp": values[chosen]}
    fit = fit_of(pairs_model(term), {name: a[chosen] for name, a in named.items()}, latents)
    plain = leave_one_out(each[chosen].T, np.ones(8))
    table, exact = fit.loo().pointwise, exact_elpd(term, np.arange(8))
    assert plain[1].max() > 0.6 > table["pareto_k"].max()
    assert table["integrated"][each[chosen].var(0) > 0.11].all()
    np.testing.assert_allclose(table["elpd"], exact, atol=0.04)
    assert np.abs(plain[0] - exact).max() > 0.1


def test_the_engines_refits_match_loo_and_the_exact_posterior():
    term = "gp(x, y)"
    fit = pairs_model(term).fit(seed=1, ess=1500, progress=False)
    areas = np.array([0, 1, 2, 2, 2, 2, 2, 2])  # the first two are left out singly
    singly = js.cross_validate(fit, areas, ess=1000, progress=False)
    np.testing.assert_allclose(singly.pointwise["elpd"], exact_elpd(term, areas), atol=0.15)
    np.testing.assert_allclose(fit.loo().pointwise["elpd"][:2], singly.pointwise["elpd"][:2], atol=0.15)
    np.testing.assert_allclose(fit.loo().pointwise["elpd"], exact_elpd(term, np.arange(8)), atol=0.1)

    halves = js.cross_validate(fit, folds=2, blocks=2, ess=1000, progress=False)
    fold = halves.pointwise["fold"].to_numpy()
    assert list(fold) == [0] * 4 + [1] * 4
    np.testing.assert_allclose(halves.pointwise["elpd"], exact_elpd(term, fold), atol=0.15)
    assert list(js.compare({"a": halves, "b": halves})["elpd"]) == [halves.elpd] * 2
    with pytest.raises(js.InputError, match="different areas"):
        js.compare({"a": halves, "b": singly})


@given(st.integers(2, 200), st.integers(2, 30), st.integers(2, 6))
def test_blocks_are_even_and_dealt_evenly(sites, blocks, folds):
    sizes = np.bincount(validation._spatial_blocks(np.random.default_rng(0).random((sites, 2)), blocks))
    assert len(sizes) == min(sites, blocks) and sizes.min() >= max(1, sizes.max() - 1)
    assert np.ptp(np.bincount(validation._dealt(sizes, folds), sizes)) <= sizes.max()


def test_bad_areas_are_refused():
    fit = rivals()["true"]
    refused = {
        "Say which areas": {},
        "no column `z`": {"by": "z"},
        "each of the fit's 300 rows": {"by": [1, 2]},
        "one area": {"by": np.zeros(300)},
        "needs one": {"blocks": 4},
        "`folds` cannot be 1": {"by": "x", "folds": 1},
        "no events": {"by": "event"},
    }
    for message, options in refused.items():
        with pytest.raises(js.InputError, match=message):
            js.cross_validate(fit, **options)


@pytest.mark.parametrize(("link", "kappa"), [("logistic", None), ("exp", 0.0)])
def test_beta_process_loo_equals_refits(link, kappa):
    formula, data = beta_reference.simulate(14, entry=True, seed=3)
    data.loc[:4, ["start", "stop", "event"]] = 0.0, 1.0, True
    options = {"concentration": 4.0, "prior_hazard": 0.5, "centre": False, "priors": {"x0": "normal(0, 0.5)"}}
    grid, x = np.linspace(-2, 2, 15), data["x0"].to_numpy()

    def log_posterior(rows):
        reference = beta_reference.Reference(data[rows], lambda t: 4.0, lambda t: 0.5 * t, kappa, step=0.25)
        return np.array([reference.log_marginal(g * x[rows]) for g in grid]) + stats.norm.logpdf(
            grid, scale=0.5
        )

    whole, checked = log_posterior(np.ones(14, bool)), np.arange(3, 10)
    without = np.array([log_posterior(np.arange(14) != k) for k in checked])
    dropped = np.log(4.0) * (data["event"] & (data["stop"] != 1)).to_numpy()[checked]
    exact = special.logsumexp(whole) - special.logsumexp(without, axis=1) - dropped
    model = js.BetaProcessModel(formula, data, link=link, **options)
    draws = grid[np.searchsorted(np.cumsum(special.softmax(whole)), (np.arange(500) + 0.5) / 500)]
    fit = fit_of(model, {"x0": draws})
    np.testing.assert_allclose(fit.loo().pointwise["elpd"][checked], exact, atol=0.06)
    likelihood = np.interp(draws, grid, whole - stats.norm.logpdf(grid, scale=0.5))
    jumps = data["stop"][data["event"]].nunique()
    assert fit.dic()["mean_deviance"] == pytest.approx(
        -2 * (likelihood.mean() - jumps * np.log(4.0)), abs=1e-3
    )


@pytest.mark.parametrize("link", ["logistic", "exp"])
def test_own_jumps_are_the_same_by_expansion_and_on_the_grid(link, monkeypatch):
    formula, data = beta_reference.simulate(1500, levels=600)
    fit, found = fit_of(js.BetaProcessModel(formula, data, link=link), {"x0": [0.4, 0.5]}), []
    for fewest in (0, 10**9):
        monkeypatch.setattr(resolution, "FEWEST_SUBJECTS", fewest)
        of = fit._assessment(None)
        jumps = OwnJumps(fit.definition, of._assignment)
        assert bool(jumps.marginal.expansion) == (fewest == 0)
        found.append(pd.Series(jumps.log_likelihood(of._risks(np.array([0.4]))), jumps.subjects))
    np.testing.assert_allclose(found[0], found[1][found[0].index], atol=1e-4)


def test_beta_process_fits_are_ranked():
    formula, data = beta_reference.simulate(1500, levels=6000)
    fit = fit_of(js.BetaProcessModel(formula, data), {"x0": np.linspace(0.9, 1.1, 60)})
    null = fit_of(
        js.BetaProcessModel("Surv(stop, event) ~ 1", data), {"cumulative_hazard": np.ones((60, 10))}
    )
    no_effect = fit_of(js.BetaProcessModel(formula, data, link="exp"), {"x0": np.linspace(-1e-4, 1e-4, 60)})
    table = js.compare({"null": null, "no effect": no_effect, "true": fit})
    assert table.index[0] == "true" and np.isnan(table.loc["null", "dic"])
    gap, error = np.ptp(table["elpd"][1:]), np.hypot(*table["mcse"][1:])
    assert gap < 3 * error
    assert error == pytest.approx(
        np.sqrt(2 * data["event"].sum() / 60), rel=0.35
    )  # each jump adds a variance of 1
