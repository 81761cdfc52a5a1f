"""The product-limit estimate, predictive curves, residuals, and priors against posteriors."""

from functools import cache

import beta_reference
import invented
import numpy as np
import oracles
import pandas as pd
import pytest
from by_hand import fit_at, fit_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import jaxsurv as js
from jaxsurv.numerics.product_limit import Spans, product_limit


def spans(left, time, event, start=0, weight=1):
    return Spans(*(np.array(a, float) for a in np.broadcast_arrays(start, left, time, event, weight)))


@given(st.lists(st.tuples(st.integers(1, 8), st.booleans(), st.integers(1, 3)), min_size=1, max_size=30))
def test_kaplan_meier_equals_scipy(rows):
    time, event, weight = np.array(rows).T
    sample = stats.CensoredData.right_censored(time.repeat(weight), 1 - event.repeat(weight))
    at = np.arange(0, 9, 0.5)
    found = product_limit(spans(time, time, event, weight=weight)).survival(at)
    np.testing.assert_allclose(found, stats.ecdf(sample).sf.evaluate(at), atol=1e-12)


def test_entry_and_windows_by_hand():
    late = spans([2, 3, 4, 5], [2, 3, 4, 5], [1, 1, 1, 0], start=[0, 0, 2, 1])
    np.testing.assert_allclose(
        product_limit(late).survival(np.arange(1.0, 6)), [1, 2 / 3, 4 / 9, 2 / 9, 2 / 9]
    )
    # The likelihood is p^2 (1 - p), with p the mass in (0, 1] and the rest in (2, 3].
    windows = spans([0, 0, 0, 2], [1, 1, 3, 3], 1)
    np.testing.assert_allclose(
        product_limit(windows).survival(np.arange(4.0)), [1, 1 / 3, 1 / 3, 0], atol=1e-7
    )


@settings(max_examples=25)
@given(st.integers(0, 1000))
def test_turnbull_maximises_the_likelihood(seed):
    random = np.random.default_rng(seed)
    start, left, time = np.sort(random.integers(0, 7, (3, 40)), axis=0) + np.array([[0], [0], [1]])
    event, weight = random.random(40) < 0.6, random.integers(1, 4, 40)
    time = np.where(event, time, left)

    def deviance(total):
        window = np.log(-np.expm1(np.minimum(total[left] - total[time], -1e-300)))
        return -weight @ (total[start] - total[left] + event * window)

    best = optimize.minimize(
        lambda a: deviance(np.r_[0, np.cumsum(a)]), np.full(7, 0.3), bounds=[(1e-9, 30)] * 7
    )
    found = -np.log(product_limit(spans(left, time, event, start, weight)).survival(np.arange(8.0)))
    assert deviance(found) <= best.fun + 1e-5


def test_current_status_is_isotonic_regression():
    random = np.random.default_rng(0)
    visit = np.sort(random.uniform(0, 3, 3000))
    failed = random.exponential(size=3000) < visit
    found = product_limit(spans(visit * ~failed, visit, failed)).survival(visit)
    np.testing.assert_allclose(1 - found, optimize.isotonic_regression(failed).x, atol=1e-5)


CUTS, N = np.array([0, 1, 4.0]), 6000
TRUTH = {"baseline": [-0.7, -1.3], "x": [1.0, 0.2], "frailty.sd": 0.9}


def lives(random, x, z, start):
    """The next event after `start`."""
    early, late = np.exp(np.array(TRUTH["baseline"])[:, None] + np.outer(TRUTH["x"], x - 0.5) + z)
    need, room = random.exponential(size=len(x)), early * (1 - start).clip(0)
    return np.where(need < room, start + need / early, start.clip(1) + (need - room) / late)


@cache
def model(design):
    random, x = np.random.default_rng(4), np.arange(N) % 2
    z, end = random.normal(0, TRUTH["frailty.sd"], N), random.uniform(1, 4, N) * (1 - 0.4 * x)
    start = random.uniform(0, 1, N) * end * (random.random(N) < 0.5) * (design in ("entry", "recurrent"))
    life, data = lives(random, x, z, start), pd.DataFrame({"x": x, "id": range(N), "start": start})
    outcome, options = "Surv(start, time, event)", {"id": "id"}
    if design == "relative":
        data["rate"] = random.uniform(0, 1, N)
        life, options = (
            np.minimum(life, random.exponential(1 / data["rate"])),
            options | {"background": "rate"},
        )
    data = data.assign(time=np.minimum(life, end), event=life < end)
    if design == "recurrent":
        again = lives(random, x, z, life)
        data = pd.concat(
            [data, data.assign(start=life, time=np.minimum(again, end), event=again < end)[life < end]]
        )
    if design == "windows":
        visits = np.c_[np.zeros(N), np.sort(random.uniform(0, 4, (N, 4)), axis=1), np.full(N, np.inf)]
        passed = np.sum(visits < life[:, None], axis=1)
        data = data.assign(left=visits[range(N), passed - 1], right=visits[range(N), passed])
        outcome, options = "Interval(left, right)", {}
    if design == "grouped":
        data, outcome, options = data.assign(time=np.ceil(data["time"] * 2) / 2), "Surv(time, event)", {}
    return js.Model(f"{outcome} ~ tv(x) + frailty()", data, intervals=CUTS, **options)


DESIGNS = ["entry", "recurrent", "windows", "relative"]


@pytest.mark.parametrize("design", DESIGNS)
def test_residuals_are_censored_unit_exponentials(design):
    fit = fit_at(model(design), TRUTH)
    table, curve = fit.residuals(), fit.residual_hazard()
    assert table.index.nunique() == N and len(table) == len(fit.data)
    np.testing.assert_allclose(table["martingale"], table["event"] - table["cox_snell"])
    for _, part in table.groupby(fit.data["x"].to_numpy()[table["row"]]):
        assert abs(part["martingale"].mean()) < 3 * stats.sem(part["martingale"])
    body = curve[curve["residual"] < 1.2]
    np.testing.assert_allclose(body["cumulative_hazard"], body["residual"], atol=0.1)
    wrong = (
        fit_at(model(design), TRUTH | {"baseline": [-1.9, -2.5]}).residual_hazard().query("residual < 1.2")
    )
    assert np.abs(wrong["cumulative_hazard"] - wrong["residual"]).max() > 0.2


def test_a_residual_is_minus_the_log_of_marginal_survival():
    fit = fit_at(model("entry"), TRUTH)
    data, table = fit.data[:12], fit.residuals()[:12]
    exposure = oracles.exposures(data["time"].to_numpy(), CUTS) - oracles.exposures(
        data["start"].to_numpy(), CUTS
    )
    cumulative = np.sum(exposure * np.exp(TRUTH["baseline"] + np.outer(data["x"] - 0.5, TRUTH["x"])), axis=1)
    expected = [-oracles.frailty_integral(0, np.log(h), 0.81) for h in cumulative]
    np.testing.assert_allclose(table["cox_snell"], expected, atol=1e-6)


@pytest.mark.parametrize("design", [*DESIGNS, "grouped"])
def test_predictive_curves_hold_the_observed_ones_only_under_the_truth(design):
    table = fit_at(model(design), TRUTH).predictive_check("x")
    assert list(table.groupby("group")[["observed", "mean"]].first().to_numpy().ravel()) == [1] * 4
    assert table.attrs["observed"] == {"windows": "Turnbull", "grouped": "Life table"}.get(
        design, "Kaplan-Meier"
    )
    slack = 0.03 * (design == "windows")  # Turnbull's estimate is noisier than one from exact times
    assert (np.abs(table["observed"] - table["mean"]) <= 3.5 * table["sd"] + slack + 1e-9).all()
    wrong = fit_at(model(design), TRUTH | {"x": [0.0, 0.0]}).predictive_check("x")
    assert (np.abs(wrong["observed"] - wrong["mean"]) > 3.5 * wrong["sd"] + slack).mean() > 0.5


def test_the_predictive_curve_and_band_are_those_of_simulated_studies():
    random, x, at = np.random.default_rng(0), np.arange(400) % 2, np.array([0.5, 1.5, 3.0])

    def study():
        life, end = (
            lives(random, x, random.normal(0, 0.9, 400), np.zeros(400)),
            random.uniform(0, 6, 400).clip(max=4),
        )
        return pd.DataFrame({"time": np.minimum(life, end), "event": life < end, "x": x})

    def curve(data):
        return stats.ecdf(stats.CensoredData.right_censored(data["time"], ~data["event"])).sf.evaluate(at)

    curves, data = np.array([curve(study()) for _ in range(600)]), study()
    fit = fit_at(js.Model("Surv(time, event) ~ tv(x) + frailty()", data, intervals=CUTS), TRUTH)
    table = fit.predictive_check(times=at)
    np.testing.assert_allclose(table["observed"], curve(data))
    np.testing.assert_allclose(table["at_risk"], np.sum(data[["time"]].to_numpy() >= at, axis=0))
    np.testing.assert_allclose(table["mean"], curves.mean(0), atol=0.006)
    np.testing.assert_allclose(table["sd"], curves.std(0), rtol=0.12)
    later = fit.predictive_check(times=at, given=0.5)[["observed", "mean"]]
    np.testing.assert_allclose(
        later, table[["observed", "mean"]] / table[["observed", "mean"]].iloc[0], atol=1e-3
    )


@pytest.mark.parametrize(("link", "levels"), [("logistic", 0), ("exp", 8)])
def test_beta_process_checks(link, levels):
    formula, data = beta_reference.simulate(1500, entry=True, levels=levels)
    data["high"] = data["x0"] > 0
    formula, truth = (formula, {"x0": 1.0}) if link == "logistic" else (formula, {"x0": 0.45})
    model = js.BetaProcessModel(formula, data, link=link, centre=False)
    table = fit_at(model, truth, 60).predictive_check(data["high"])
    assert (np.abs(table["observed"] - table["mean"]) <= 3 * table["sd"] + 1e-9).all()
    whole = fit_at(model, truth, 60).predictive_check().query("at_risk > 50")
    np.testing.assert_allclose(whole["mean"], whole["observed"], atol=0.008)
    wrong = fit_at(model, {"x0": 0.0}, 60).predictive_check(data["high"])
    assert (np.abs(wrong["observed"] - wrong["mean"]) > 3 * wrong["sd"]).mean() > 0.5
    residuals = fit_at(model, truth, 60).residuals()
    assert residuals["cox_snell"].sum() == pytest.approx(data["event"].sum(), rel=0.02)


def test_with_late_entry_curves_start_once_enough_are_at_risk():
    data = invented.subjects().assign(start=np.linspace(0.2, 0.55, 60))
    data.loc[0, ["start", "time", "status"]] = 0.0, 0.1, True
    fit = invented.fit("age", data, outcome="Surv(start, time, status)")
    table = fit.predictive_check()
    assert table.attrs["given"] == table["time"][0] == data["start"][15]
    assert table["observed"][:10].min() > 0.5
    assert fit.predictive_check(given=0)["observed"].iloc[-1] < 1e-9
    assert fit.predictive_check(times=[0.05, 1]).attrs["given"] == 0.05


def test_bad_checks_are_refused():
    fit = fit_at(model("entry"), TRUTH)
    refused = {
        "Did you mean `start`": {"by": "strat"},
        "limit is 200": {"by": np.arange(N).astype(str)},
        "missing in 6,000 rows": {"by": [None] * N},
        "to the last in the data": {"times": [9]},
        "`given` must be before": {"given": 9},
        "`draws` cannot be 0": {"draws": 0},
    }
    for message, options in refused.items():
        with pytest.raises(js.InputError, match=message):
            fit.predictive_check(**options)
    with pytest.raises(js.InputError, match=r"Did you mean `frailty\.sd`"):
        fit.prior_density("frailty_sd")


def test_priors_against_posteriors():
    priors = {
        "frailty.sd": "lognormal(0, 1)",
        "baseline.walk_sd": "loguniform(0.1, 2)",
        "x.walk_variance": "inverse_gamma(0.001, 0.001)",
    }
    data, random = model("entry").definition.study.frame[:200], np.random.default_rng(0)
    formula, name = "Surv(time, event) ~ tv(x) + frailty()", "walk.correlation[baseline, x]"
    of = js.Model(formula, data, intervals=3, evolution="full", priors=priors)
    laws = {
        "frailty.sd": stats.lognorm(0.5, scale=np.e),
        "x.walk_sd": stats.lognorm(0.2),
        "baseline.walk_sd": oracles.law(of.priors["baseline.walk_sd"]),
        name: stats.beta(2, 2, -1, 2),  # the margin of lkj(2) in two dimensions
    }
    fit = fit_of(of, {key: law.rvs(20_000, random) for key, law in laws.items()})
    table = fit.prior_check()
    expected = [
        *stats.lognorm(1).ppf([0.5, 0.025, 0.975]),
        *laws["frailty.sd"].ppf([0.5, 0.025, 0.975]),
        0.75,
        0.841,
    ]
    np.testing.assert_allclose(table.loc["frailty.sd"], expected, rtol=0.03)
    np.testing.assert_allclose(
        table.loc[["baseline.walk_sd", name], ["contraction", "prior_below"]], [[0, 0.5]] * 2, atol=0.03
    )
    assert table.loc["x.walk_sd", "contraction"] > 0.99

    for key, law in laws.items():
        curve = fit.prior_density(key)
        expected = law.pdf(curve["value"]) * (curve["value"] if curve.attrs["log"] else 1)
        np.testing.assert_allclose(curve["posterior"], expected, atol=0.15 * expected.max())
    curve = fit.prior_density("frailty.sd")
    np.testing.assert_allclose(curve["prior"], stats.norm.pdf(np.log(curve["value"])), rtol=1e-5)
