"""Whole fits of the beta-process model."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from beta_reference import simulate
from scipy import stats

import jaxsurv as js
from jaxsurv.beta_process import engine, host
from jaxsurv.beta_process.pilot import Pilot, first_guess, misses_mirror
from jaxsurv.beta_process.table import tabulate
from jaxsurv.inference import checkpoint

MELANOMA = "Surv(time, status) ~ thickness"
THICK = {"thickness": [5.0]}


def fit_melanoma(formula=MELANOMA, fit=(), **options):
    model = js.BetaProcessModel(formula, js.datasets.melanoma(), **options)
    return model.fit(seed=1, progress=False, **dict(fit))


@pytest.fixture(scope="module")
def melanoma():
    return fit_melanoma()


def assert_posterior(row, mean, sd, lower, upper):
    """Within four Monte Carlo errors."""
    error = 4 * sd / np.sqrt(min(row["ess_bulk"], row["ess_tail"]))
    assert [row["mean"], row["sd"]] == pytest.approx([mean, sd], abs=error)
    assert [row["lower"], row["upper"]] == pytest.approx([lower, upper], abs=2.7 * error)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (0.9807, 0.1912, 0.615, 1.366)),
        ({"concentration": 0.01}, (0.9818, 0.1914, 0.616, 1.367)),
        ({"priors": "jeffreys"}, (1.0014, 0.1924, 0.634, 1.390)),
        ({"concentration": 1000}, (0.8347, 0.1838, 0.486, 1.207)),
        ({"concentration": "decay(10, 1)"}, (0.9664, 0.1904, 0.603, 1.350)),
        ({"concentration": "piecewise(20, 1826, 0.5)"}, (0.9425, 0.1900, 0.580, 1.326)),
        ({"link": "exp"}, (0.1575, 0.0316, 0.093, 0.217)),
        ({"link": "kappa", "kappa": 1}, (0.9848, 0.1921, 0.617, 1.372)),
    ],
)
def test_melanoma_posteriors(options, expected):
    fit = fit_melanoma(**options)
    assert fit.converged
    assert_posterior(fit.summary().loc["thickness"], *expected)


def test_melanoma_without_the_table(monkeypatch):
    monkeypatch.setattr(engine, "tabulate", lambda *_: None)
    fit = fit_melanoma(priors="jeffreys", fit={"ess": 4000})
    assert_posterior(fit.summary().loc["thickness"], 1.0014, 0.1924, 0.634, 1.390)


def test_melanoma_kappa(tmp_path):
    options = {"ess": 8000, "checkpoint": tmp_path}
    first, fit = (fit_melanoma(link="kappa", fit=options) for _ in range(2))
    assert "sampling" not in fit.sampling.seconds and first.summary().equals(fit.summary())
    kappa, thickness = (row for _, row in fit.summary().iterrows())
    error = 4 / np.sqrt(8000)
    assert kappa["mean"] == pytest.approx(1.001, abs=error * kappa["sd"])
    assert thickness["mean"] == pytest.approx(0.946, abs=error * thickness["sd"])
    # By quadrature over both parameters, 0.47% lies in the funnel below kappa = 0.7.
    for value, share in ((0.7, 0.0047), (0.848, 0.025), (1.123, 0.975)):
        found = np.mean(fit.draws.pooled("kappa") < value)
        assert found == pytest.approx(share, abs=error * np.sqrt(share * (1 - share)))
    fit.save(tmp_path / "fit.nc")
    loaded = js.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.survival(THICK, 1826, draws=20), fit.survival(THICK, 1826, draws=20))
    assert len(loaded.relative_risk(THICK)) == 1


@pytest.mark.parametrize(
    ("n", "covariates", "levels", "entry", "options"),
    [
        (18, 1, 0, False, {"concentration": "dirichlet(5)", "priors": {"x0": "normal(0, 1.5)"}}),
        (120, 1, 0, False, {}),
        (120, 2, 6, True, {"concentration": 3}),
    ],
)
def test_gibbs_agrees_with_hmc(n, covariates, levels, entry, options):
    model = js.BetaProcessModel(*simulate(n, covariates, levels, entry), **options)
    hmc, gibbs = (
        model.fit(seed=1, sampler=sampler, ess=ess, progress=False).summary()
        for sampler, ess in (("hmc", 4000), ("gibbs", 800))
    )
    error = 4 * hmc["sd"] * np.sqrt(1 / 4000 + 1 / 800)
    assert (gibbs - hmc)[["mean", "sd"]].abs().lt(error, axis=0).all(axis=None)


def test_a_vague_prior_gives_nelson_aalen_and_kaplan_meier():
    _, data = simulate(80, levels=20, entry=True)
    fit = js.BetaProcessModel("Surv(start, stop, event) ~ 1", data, concentration=1e-9).fit(
        seed=1, progress=False
    )
    times = np.arange(1.0, 13)
    at_risk = [((data["start"] < t) & (t <= data["stop"])).sum() for t in times]
    steps = np.array([data["event"][data["stop"] == t].sum() for t in times]) / at_risk
    assert fit.cumulative_hazard(times=times, draws=9)["mean"].tolist() == pytest.approx(
        np.cumsum(steps), abs=1e-8
    )
    assert fit.survival(times=times, draws=9)["mean"].tolist() == pytest.approx(
        np.cumprod(1 - steps), abs=1e-8
    )
    assert fit.survival(times=12, given=4, draws=9)["mean"].item() == pytest.approx(np.prod(1 - steps[4:]))


def test_melanoma_without_covariates(tmp_path):
    fit_melanoma("Surv(time, status) ~ 1").save(tmp_path / "fit.nc")
    fit = js.load(tmp_path / "fit.nc")
    assert fit.converged and fit.sampling.sampler == "exact"
    hazard = fit.cumulative_hazard(times=1826, draws=9).iloc[0]
    assert (hazard["mean"], hazard["sd"]) == pytest.approx((0.262066, 0.038972), abs=1e-6)
    assert fit.survival(times=1826, draws=9)["mean"].item() == pytest.approx(0.768870, abs=1e-6)
    exact = fit.cumulative_hazard(draws=9)
    assert (np.abs(fit.summary()["mean"].to_numpy() - exact["mean"]) < 4 * exact["sd"] / np.sqrt(800)).all()


def test_the_posterior_approaches_its_normal_limit(x64):
    def total_variation(n, seed):
        formula, data = simulate(n, seed=seed)
        definition, limit = (
            js.BetaProcessModel(formula, data).definition,
            js.partial_likelihood(formula, data),
        )
        table = tabulate(definition, first_guess(definition))
        gammas = table.centre + table.radius * np.linspace(-1, 1, len(table.pieces) + 3)[1:-2]
        posterior, normal = (
            np.exp(table.pieces[:, 0]),
            stats.norm.pdf(gammas, limit.coef["x0"], limit.se["x0"]),
        )
        return np.abs(posterior / posterior.sum() - normal / normal.sum()).sum() / 2

    distances = [np.mean([total_variation(n, seed) for seed in range(3)]) for n in (300, 3000, 30_000)]
    assert distances[0] > distances[1] > distances[2] and distances[2] < 0.02


def test_draws_outside_the_resolved_region_are_made_again(monkeypatch, caplog):
    monkeypatch.setattr(engine, "_MARGIN", -1.3)
    monkeypatch.setattr(engine, "_LEAST_MARGIN", -1.4)
    monkeypatch.setattr(engine, "_SLACK", 0.0)
    formula, data = simulate(700, 2)
    with caplog.at_level("INFO", "jaxsurv"):
        fit = js.BetaProcessModel(formula, data, link="exp").fit(seed=1, progress=False)
    assert "sampling again" in caplog.text and fit.converged
    limit = js.partial_likelihood(formula, data, 0)
    assert ((fit.summary()["mean"] - limit.coef).abs() < 0.25 * limit.se).all()


def test_separation_gives_a_finite_posterior():
    data = js.datasets.melanoma().assign(spared=lambda table: (table["status"] == 0) & (table["age"] < 30))
    fit = js.BetaProcessModel("Surv(time, status) ~ spared", data, link="exp").fit(seed=1, progress=False)
    assert fit.converged and -100 < fit.summary()["lower"].item() < fit.summary()["upper"].item() < 0


def test_gibbs_resumes_from_a_checkpoint(tmp_path, monkeypatch):
    model = js.BetaProcessModel(*simulate(20))
    options = {"seed": 1, "sampler": "gibbs", "chains": 1, "draws": 60, "progress": False}
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0.0)
    draw, sweeps = host.HostSampler.draw, []

    def crash(sampler):
        if sampler.state["sweeps"] == 190 and not sweeps:
            raise RuntimeError
        return draw(sampler)

    monkeypatch.setattr(host.HostSampler, "draw", crash)
    with pytest.raises(RuntimeError):
        model.fit(checkpoint=tmp_path, **options)
    monkeypatch.setattr(host.HostSampler, "draw", lambda sampler: sweeps.append(1) or draw(sampler))
    with pytest.warns(js.ConvergenceWarning):
        resumed, repeated = model.fit(checkpoint=tmp_path, **options), len(sweeps)
        assert np.array_equal(resumed.draws.pooled("x0"), model.fit(**options).draws.pooled("x0"))
    assert repeated < 60


def test_survival_over_the_posterior(melanoma):
    row = melanoma.survival(THICK, 1826, draws=2000).iloc[0]
    assert row["mean"] == pytest.approx(0.530788, abs=4 * row["sd"] / np.sqrt(2000))


def test_tables_do_not_depend_on_what_else_is_asked(melanoma, monkeypatch):
    new, times = {"thickness": [0.5, 5.0, 12.0]}, [0, 1826, 9000]
    table = melanoma.survival(new, times, draws=30)
    assert list(table) == ["subject", "time", "mean", "sd", "lower", "upper"]
    assert table["time"].tolist() == 3 * times and (table["mean"][::3] == 1).all()
    assert melanoma.survival(THICK, 1826, draws=30).iloc[0, 1:].tolist() == pytest.approx(
        table.iloc[4, 1:].tolist()
    )
    monkeypatch.setattr("jaxsurv.prediction.beta_process._SUBJECTS_AT_ONCE", 2)
    pd.testing.assert_frame_equal(melanoma.survival(new, times, draws=30), table)
    centre = {"thickness": melanoma.definition.covariates.centre}
    assert melanoma.relative_risk(centre)["mean"].item() == pytest.approx(1)
    baseline = melanoma.cumulative_hazard(times=times, draws=30)["mean"]
    assert melanoma.cumulative_hazard(centre, times, draws=30)["mean"].tolist() == pytest.approx(baseline / 2)


def test_restricted_means_quantiles_and_averages_agree_with_the_curves(melanoma):
    new, times = {"thickness": [1.0, 5.0]}, np.linspace(400, 2000, 1601)
    curves = melanoma.survival(new, times, given=400, draws=20)["mean"].to_numpy().reshape(2, -1)
    areas = melanoma.rmst(new, 2000, given=400, draws=20)["mean"]
    assert areas.tolist() == pytest.approx(curves[:, :-1].sum(1), abs=0.02)  # deaths fall on whole days
    average = melanoma.standardize(2000, population=new, given=400, draws=20)["mean"].item()
    assert average == pytest.approx(curves[:, -1].mean())
    time = melanoma.quantile(THICK, 0.2, draws=2)["lower"].item()
    before, after = melanoma.baseline_draws([time * (1 - 1e-9), time], draws=2).T
    around = melanoma.survival(THICK, [time * (1 - 1e-9), time], draws=2)
    lowest = around["mean"] - around["sd"] / 2**0.5
    assert (after > before).any() and lowest[0] > 0.8 >= lowest[1]


def test_hazard_ratios_and_what_has_no_meaning(melanoma):
    centre = {"thickness": melanoma.definition.covariates.centre}
    table = melanoma.hazard_ratio(THICK, centre)
    assert table["frailty"].tolist() == ["conditional", "marginal"]
    assert table["mean"].tolist() == pytest.approx(2 * [melanoma.relative_risk(THICK)["mean"].item()])
    for call in (lambda: melanoma.hazard(THICK), melanoma.field, melanoma.variation):
        with pytest.raises(js.InputError, match=r"beta.process"):
            call()


def test_median_residual_life(melanoma):
    new = {"thickness": [0.5, 8.0]}
    thin, thick = melanoma.median_residual_life(new, 365, draws=201).to_dict("records")
    assert "mean" not in thin and thin["beyond"] > 0.9 and thin["median"] == np.inf
    curve = melanoma.survival(new, 365 + thick["lower"] + np.array([-1e-6, 1e-6]), given=365, draws=201)
    assert curve["lower"][2] > 0.5 >= curve["lower"][3]
    assert melanoma.median_residual_life(new, 365, horizon=1e6, draws=20)["beyond"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.survival(times=1), "`new` must be a table"),
        (lambda fit: fit.survival({"age": [1]}, 1), "thickness"),
        (lambda fit: fit.survival(THICK, []), "`times` is empty"),
        (lambda fit: fit.survival(THICK, -1), "none below 0"),
        (lambda fit: fit.survival(THICK, 1, given=2), "before `given`"),
        (lambda fit: fit.survival(THICK, 1, draws=0), "`draws` cannot be 0"),
        (lambda fit: fit.survival(THICK, 1e15), "earlier times"),
        (lambda fit: fit.median_residual_life(THICK, 6000), "later `horizon`"),
        (lambda fit: fit.plot.relative_risk("thick"), "Did you mean `thickness`"),
        (lambda fit: fit.plot.residuals(["logit"]), "Did you mean `logistic`"),
    ],
)
def test_bad_requests(melanoma, call, message):
    with pytest.raises(js.InputError, match=message):
        call(melanoma)


def test_a_file_gives_every_result_without_jax(melanoma, tmp_path):
    melanoma.save(tmp_path / "fit.nc")
    code = f"""
import sys, jaxsurv as js
fit = js.load(sys.argv[1])
print(fit.survival({THICK}, 1826, draws=20)["mean"].item(), fit.median_residual_life({THICK}, draws=20).size)
assert not {{"jax", "matplotlib"}} & set(sys.modules)
fit.plot.residuals()
assert "jax" not in sys.modules
"""
    output = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "fit.nc"], check=True, stdout=subprocess.PIPE
    )
    assert float(output.stdout.split()[0]) == pytest.approx(
        melanoma.survival(THICK, 1826, draws=20)["mean"].item()
    )


def test_with_late_entry_the_curves_start_at_the_first_entry():
    data = js.datasets.melanoma().assign(born=20_000, age_at_exit=lambda d: d["time"] + 20_000)
    by_age = js.BetaProcessModel("Surv(born, age_at_exit, status) ~ 1", data).fit(seed=1, progress=False)
    found = by_age.survival(times=[21_826]).iloc[0]
    assert found["mean"] == pytest.approx(0.768870, abs=1e-6)
    assert found["lower"] < found["mean"] < found["upper"]

    stated = js.BetaProcessModel("Surv(born, age_at_exit, status) ~ 1", data, prior_hazard=1e-4)
    with pytest.warns(UserWarning, match="No one is at risk before time 20000"):
        stated.fit(seed=1, progress=False).survival(times=[21_826])
    with pytest.raises(js.InputError, match="times="):
        by_age.survival([21_826])


def test_a_centre_far_outside_the_data_is_refused():
    with pytest.raises(js.InputError, match="centre of `year`"):
        fit_melanoma("Surv(time, status) ~ year", link="exp", centre=False)


def test_a_missed_mirror_mode_counts_as_unconverged():
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    data = {"time": random.exponential(np.cosh(1.5 * x) ** 2), "status": np.ones(200, int), "x": x}
    definition = js.BetaProcessModel("Surv(time, status) ~ x", data, link="kappa", kappa=2).definition
    mode = Pilot(definition).mode(2.0, np.array([3.0]))
    one_side = mode.mean + np.linspace(-2, 2, 50)[:, None] @ mode.root
    assert misses_mirror(definition, one_side)
    assert not misses_mirror(definition, np.r_[one_side, -one_side[:20]])
