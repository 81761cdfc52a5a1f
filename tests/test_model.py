"""`Model` and `Model.fit`: invariances, edge cases, priors and options."""

import re
import subprocess
import sys

import examples
import jax
import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less
from scipy import integrate, stats

import jaxsurv as js
from jaxsurv.inference.diagnostics import diagnose

DATA = examples.patients()


def converted(time=1.0, age=(1.0, 0.0), dose=(1.0, 0.0), length=(1.0, 0.0)):
    """The data in other units. Each pair is a factor and an origin."""
    pairs = {"time": (time, 0), "age": age, "dose": dose, "x": length, "y": length}
    return DATA.assign(**{name: factor * DATA[name] + origin for name, (factor, origin) in pairs.items()})


def in_first_units(fit, time=1.0, age=(1.0,), dose=(1.0,), length=(1.0,)):
    """(chain, draw, quantity): the parameters and the field."""
    draws = dict(fit.draws.parameters)
    draws["baseline"] = draws["baseline"] + np.log(time)
    for name, factor in {
        "age": age[0],
        "age.walk_sd": age[0],
        "dose": dose[0],
        "gp.range": 1 / length[0],
    }.items():
        draws[name] = draws[name] * factor
    return np.dstack([*(draws[name] for name in sorted(draws)), fit.draws.latents["gp"].values])


def assert_same_posterior(first, second):
    """The shares of draws below a few quantiles agree within five Monte Carlo standard errors."""
    for level in (0.1, 0.5, 0.9):
        below = [draws < np.quantile(first, level, axis=(0, 1)) for draws in (first, second)]
        error = np.sqrt(level * (1 - level) * sum(1 / diagnose(each).ess_bulk for each in below))
        assert_array_less(error, 0.03)
        assert_array_less(np.abs(below[0].mean((0, 1)) - below[1].mean((0, 1))), 5 * error)


@pytest.mark.parametrize(
    "units",
    [
        {"time": 365.25, "age": (1, 1940), "dose": (1e-6, 0), "length": (1e5, 5e6)},
        {"time": 1e-9, "age": (3.15e7, 1e9), "dose": (1, 1e9), "length": (1e-3, 0)},
    ],
    ids=["days, years of birth and metres", "extreme"],
)
def test_units_do_not_matter(units):
    fit = examples.model(converted(**units)).fit(seed=2, ess=2000, progress=False)
    assert fit.converged
    assert_same_posterior(in_first_units(examples.fit()), in_first_units(fit, **units))


def test_the_order_of_rows_and_terms_does_not_matter():
    formula = "Surv(time, status) ~ gp(x, y) + stage + frailty() + dose + tv(age)"
    fit = examples.model(DATA.sample(frac=1, random_state=0), formula).fit(seed=3, ess=2000, progress=False)
    assert fit.converged
    assert_same_posterior(in_first_units(examples.fit()), in_first_units(fit))


FACTORS = st.floats(-9, 9).map(lambda exponent: 10**exponent)


@settings(max_examples=20)
@given(FACTORS, FACTORS, FACTORS, st.floats(-1e6, 1e6), st.sampled_from(["events", "time"]))
def test_default_priors_convert_exactly(time, age, length, origin, clock):
    data = converted(time, (age, age * origin), (1, origin), (length, length * origin))
    first, second = (examples.model(each, clock=clock) for each in (DATA, data))
    before, after = (
        {k: oracles.arguments(v) for k, v in m.definition.prior_texts().items()} for m in (first, second)
    )
    root_time = time**0.5 if clock == "time" else 1
    before["baseline.at_means"][0] -= np.log(time)
    factors = {
        "age": 1 / age,
        "age.walk_sd": age * root_time,
        "baseline.walk_sd": root_time,
        "gp.range": length,
    }
    assert list(before) == list(after)
    for name, arguments in before.items():
        assert_allclose(after[name], np.multiply(arguments, factors.get(name, 1)), rtol=1e-7, err_msg=name)
    assert_allclose(second.cuts, time * first.cuts, rtol=1e-14)


def test_a_seed_reproduces_a_fit():
    unseeded = examples.short_fit(examples.model(), seed=None)
    again = examples.short_fit(examples.model(), seed=unseeded.sampling.seed)
    assert_array_equal(in_first_units(again), in_first_units(unseeded))
    assert not np.isin(in_first_units(unseeded)[..., 0], in_first_units(examples.unconverged())).any()


def test_one_interval_and_no_covariates_has_the_known_posterior():
    data = DATA[:12]
    model = js.Model("Surv(time, status) ~ 1", data, intervals=1, priors={"baseline": "normal(-3, 0.8)"})
    fit = model.fit(seed=1, ess=8000, progress=False)
    assert fit.converged and list(fit.summary().index) == ["baseline[interval 1]"]

    grid = np.linspace(-7, 2, 4001)
    density = stats.norm.pdf(grid, -3, 0.8) * np.exp(
        data["status"].sum() * grid - data["time"].sum() * np.exp(grid)
    )
    cumulative = integrate.cumulative_trapezoid(density, grid, initial=0)
    levels = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
    found = np.interp(np.quantile(fit.draws.pooled("baseline"), levels), grid, cumulative / cumulative[-1])
    assert_array_less(np.abs(found - levels), 4.5 * np.sqrt(levels * (1 - levels) / 8000))
    assert fit.effect("baseline", [0, 1, 100])["mean"].nunique() == 1


def test_no_covariates_gives_the_crude_rates():
    data = js.simulate(4000, baseline=[0, -1, 0.5], intervals=3, seed=1).data
    fit = js.Model("Surv(time, status) ~ 1", data, intervals=[0, 1 / 3, 2 / 3, 1]).fit(seed=1, progress=False)
    time, cuts = data["time"].to_numpy(), np.linspace(0, 1, 4)
    events = np.bincount(oracles.exit_intervals(time, cuts), data["status"])
    table = fit.effect("baseline")
    assert fit.converged
    assert_allclose(table["mean"], np.log(events / oracles.exposures(time, cuts).sum(0)), atol=0.02)
    assert_allclose(table["sd"], events**-0.5, rtol=0.15)


def test_one_interval_with_every_term():
    fit = examples.model(intervals=1).fit(seed=1, progress=False)
    table = fit.summary()
    assert fit.converged and not table.index.str.contains("walk_sd").any()
    assert table.loc["dose", "upper"] < 0 < table.loc["age[interval 1]", "lower"]


def test_a_level_with_no_events_and_separation_give_finite_posteriors():
    data = DATA.assign(status=DATA["status"] * (DATA["stage"] != "III"))
    data["dose"] = (data["time"] < data["time"].quantile(0.2)) * data["status"]
    fit = examples.model(data).fit(seed=1, progress=False)
    table = fit.summary()
    assert fit.converged and np.isfinite(table).all(axis=None)
    assert -20 < table.loc["stage[III]", "lower"] < table.loc["stage[III]", "upper"] < -1
    assert 1 < table.loc["dose", "lower"] < table.loc["dose", "upper"] < 20


VAGUE = "inverse_gamma(0.001, 0.001)"


@pytest.mark.parametrize(
    "priors",
    [
        dict.fromkeys(
            ["baseline.walk_variance", "age.walk_variance", "frailty.variance", "gp.variance"], VAGUE
        ),
        {"gp.decay": "gamma(0.01, 0.01)"},
        {"gp.range": "half_cauchy(0.3)", "gp.sd": "half_cauchy(1)"},
    ],
    ids=["variances", "decay", "half-Cauchy"],
)
def test_vague_priors_can_be_fitted(priors):
    fit = examples.model(priors=priors).fit(seed=1, progress=False)
    found, usual = fit.summary().loc["dose"], examples.fit().summary().loc["dose"]
    assert fit.converged
    assert abs(found["mean"] - usual["mean"]) < 0.5 * usual["sd"]


@pytest.mark.parametrize(
    "stated", [{}, {"baseline": "cauchy(-4, 2)", "gp.decay": "gamma(2, 0.5)", "frailty.variance": VAGUE}]
)
def test_priors_round_trip(stated):
    model = examples.model(priors=stated)
    assert stated.items() <= model.priors.items()
    assert len(model.priors) == 10
    assert examples.model(priors=model.priors).priors == model.priors
    assert all(f"{name} ~ " in repr(model) for name in model.priors)


def test_a_fit_records_its_priors_exactly():
    fit = examples.unconverged()
    again = examples.model(priors=fit.priors).definition.priors
    assert again.first == fit.definition.priors.first
    assert [h.prior for h in again.hypers.values()] == [
        h.prior for h in fit.definition.priors.hypers.values()
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"frailty.sdd": "exponential(1)"}}, "Did you mean `frailty.sd`"),
        ({"priors": {"dose.walk_sd": "exponential(1)"}}, "`dose.walk_sd`, which this model does not have"),
        ({"priors": {"stage": "normal(0, 1)"}}, "`stage[II]`"),
        ({"priors": {"gp.sd": "normal(0, 1)"}}, "`gp.sd` must be one of"),
        ({"priors": {"age": "exponential(1)"}}, "`age` must be one of"),
        ({"priors": {"gp.sd": "exponental(1)"}}, "Did you mean `exponential`"),
        ({"priors": {"age": "normal(0)"}}, "`age` must have the form normal(mean, sd)"),
        ({"priors": {"age": "normal(0, -1)"}}, "`age` needs a positive `sd`"),
        ({"priors": {"age": "normal(nan, 1)"}}, "`age` needs a finite `mean`"),
        ({"priors": {"age": 5}}, "`age` must be text"),
        ({"priors": {"age": "normal(0, __import__('math').pi)"}}, "`age` must be text"),
        ({"priors": {"gp.range": "loguniform(2, 1)"}}, "`gp.range` needs its first bound below"),
        ({"priors": {"gp.range": "loguniform(0, 1)"}}, "`gp.range` needs a positive `lower`"),
        ({"priors": {"gp.sd": "exponential(1)", "gp.variance": VAGUE}}, "`gp.sd` and `gp.variance`"),
        ({"priors": {"baseline": "normal(0, 1)", "baseline.at_means": "normal(0, 1)"}}, "same parameter"),
        ({"priors": ["age"]}, "`priors` must map names"),
        ({"clock": "event"}, "Did you mean `events`"),
        ({"intervals": 0}, "`intervals`"),
        ({"intervals": [0, 1, 2]}, "`intervals` ends at 2"),
        ({"missing": "omit"}, "`missing`"),
    ],
)
def test_bad_model_options_are_refused_by_name(options, message):
    with pytest.raises(js.InputError, match=re.escape(message)):
        examples.model(DATA, **options)


@pytest.mark.parametrize("name", ["baseline", "baseline.at_means", "frailty.sd", "age.walk_sd"])
def test_a_column_cannot_take_a_parameters_name(name):
    with pytest.raises(js.InputError, match="name of a model parameter"):
        examples.model(DATA.rename(columns={"dose": name}), examples.FORMULA.replace("dose", f"`{name}`"))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", -1),
        ("seed", 1.5),
        ("seed", True),
        ("sampler", "hcm"),
        ("chains", 0),
        ("chains", "4"),
        ("ess", 0),
        ("ess", np.nan),
        ("draws", 0),
        ("draws", 2.5),
    ],
)
def test_bad_fit_options_are_refused_by_name(name, value):
    with pytest.raises(js.InputError, match=f"`{name}`"):
        examples.model(DATA).fit(**{name: value}, progress=False)


def test_models_and_fits_are_immutable():
    data = DATA.copy()
    model, fit = examples.model(data), examples.unconverged()
    data.loc[:, "age"] = 0.0
    pd.testing.assert_series_equal(model.definition.study.frame["age"], DATA["age"])
    for owner in (model, fit):
        with pytest.raises(AttributeError):
            owner.definition = None
    for array in (model.cuts, fit.draws.parameters["age"], fit.draws.latents["gp"].values):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_importing_and_building_a_model_load_no_jax():
    code = (
        "import sys, jaxsurv as js, jaxsurv.cli\n"
        "simulation = js.simulate(50, gp_sd=1, frailty_sd=1, seed=0)\n"
        "repr(js.Model(simulation.formula, simulation.data))\n"
        "print([name for name in sys.modules if name.startswith(('jax.', 'jaxlib'))])"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "[]\n"
    )


def test_a_fit_changes_no_jax_setting_and_prints_nothing(capfd):
    before = dict(jax.config.values)
    examples.short_fit(examples.model())
    assert {name: jax.config.values[name] for name in before} == before
    assert jax.numpy.ones(1).dtype == np.float32
    assert capfd.readouterr() == ("", "")


def test_a_failed_geocode_does_not_set_the_scale_of_the_range():
    data = examples.patients().assign(x=lambda d: 5e5 + 3e4 * d["x"], y=lambda d: 6e6 + 3e4 * d["y"])
    clean = examples.model(data).definition.priors.hypers["gp.range"].prior.arguments
    data.loc[0, ["x", "y"]] = 0
    model = examples.model(data)
    np.testing.assert_allclose(model.definition.priors.hypers["gp.range"].prior.arguments, clean, rtol=0.1)
    assert "1 far from the rest" in repr(model)


def test_degrees_of_longitude_and_latitude_are_refused():
    data = examples.patients().assign(Lon=lambda d: 10 + d["x"], Lat=lambda d: 60 + d["y"])
    with pytest.raises(js.InputError, match="look like degrees"):
        js.Model("Surv(time, status) ~ gp(Lon, Lat)", data)
