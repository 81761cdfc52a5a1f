"""Predicted curves, against quadrature, closed forms and simulation."""

from functools import cache

import invented
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from invented import CUTS, columns, summary
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special

import jaxsurv as js
from jaxsurv.numerics.marginal_survival import Marginal

TERMS = "tv(age) + dose + stage + strata(sex) + offset(o) + frailty() + frailty(hospital) + icar(region)"
TERMS += " + gp(x, y) + gp(x, y, by=dose)"
TIMES = np.array([0.0, 0.5, 4.0])
Z, WEIGHTS = special.roots_hermitenorm(60)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


@cache
def full():
    return invented.fit(TERMS, graph=invented.EDGES)


def log_hazards(rows):
    """(draw, row, interval) at Z = 0, and the variance to average over (draw, row), at training sites."""
    fit, data = full(), invented.subjects()
    p = {name: values[0] for name, values in fit.draws.parameters.items()}
    latent = {name: each.values[0] for name, each in fit.draws.latents.items()}
    regions, found, variances = fit.definition.study.graph.labels, [], []
    for row in rows.itertuples():
        site, dose = np.sum(data["x"] < row.x), row.dose - data["dose"].mean()
        shift = p["dose"] * dose + p["stage[II]"] * ((row.stage == "II") - 0.5) + row.o
        shift += latent["gp"][:, site] + latent["dose.gp"][:, site] * dose
        shift += latent["region"][:, regions.index(row.region)]
        seen = row.hospital in "abc"
        shift += latent["hospital"][:, "abc".index(row.hospital)] if seen else 0
        found.append(p[f"baseline[{row.sex}]"] + p["age"] * (row.age - data["age"].mean()) + shift[:, None])
        variances.append(p["frailty.sd"] ** 2 + (0 if seen else p["hospital.sd"] ** 2))
    return np.stack(found, axis=1), np.stack(variances, axis=1)


def expected(rows, times, marginal=True, entry=0.0):
    """Survival and the hazard, by (draw, row, time)."""
    log_hazard, variance = log_hazards(rows)
    exposure = (np.minimum(times[..., None], CUTS[1:]) - np.maximum(entry, CUTS[:-1])).clip(0)
    frailty = np.exp(marginal * np.sqrt(variance)[..., None, None] * Z)
    alive = np.exp(-np.sum(np.exp(log_hazard)[:, :, None] * exposure, axis=-1)[..., None] * frailty)
    interval = np.broadcast_to(np.searchsorted(CUTS[1:-1], times), alive.shape[:3])
    hazard = np.exp(np.take_along_axis(log_hazard, interval, 2))
    return alive @ WEIGHTS, hazard * ((alive * frailty) @ WEIGHTS) / (alive @ WEIGHTS)


def patients():
    rows = invented.subjects().iloc[[7, 3, 7, 20]]
    return rows.assign(hospital=["a", "new", "a", "c"], region=["=3", "01", "=3", "empty"])


@pytest.mark.parametrize(
    ("sd", "absolute", "relative"),
    [
        (1e-6, 5e-7, 2e-6),
        (0.5, 1e-6, 1e-5),
        (1, 1e-6, 1e-5),
        (2, 3e-6, 4e-4),
        (3, 4e-5, 2e-3),
        (6, 5e-3, 3e-2),
    ],
)
def test_the_average_over_the_frailty(sd, absolute, relative):
    cumulative, z = np.geomspace(1e-9, 1e6, 200), np.arange(-30, 20, 0.02)
    log_weights, exponent = np.log(0.02 / np.sqrt(2 * np.pi)) - z**2 / 2, np.outer(cumulative, np.exp(sd * z))
    loss, failed = -special.logsumexp(log_weights - exponent, 1), -np.expm1(-exponent) @ np.exp(log_weights)
    loss = np.where(failed < 0.1, -np.log1p(-failed.clip(max=0.1)), loss)
    slope = np.exp(special.logsumexp(log_weights - exponent + sd * z, 1) + loss)
    found = np.array(jax.jit(Marginal.__call__)(Marginal.of(np.array([sd**2])), cumulative))
    assert_allclose(np.exp(-found[0]), np.exp(-loss), atol=absolute, rtol=0)
    assert_allclose(found[:, loss < 30], np.array([loss, slope])[:, loss < 30], rtol=relative)


@pytest.mark.parametrize("frailty", ["marginal", "conditional"])
def test_curves_with_every_term(frailty, tmp_path):
    full().save(tmp_path / "fit.nc")
    fit, new = js.load(tmp_path / "fit.nc"), patients()
    survival, hazard = expected(new, TIMES, frailty == "marginal")
    table = fit.survival(new, TIMES, frailty=frailty)
    assert list(table) == ["subject", "time", "mean", "sd", "lower", "upper"]
    assert table["subject"].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert (columns(table)[::3] == [1, 0, 1, 1]).all()
    assert_allclose(columns(table), summary(survival), atol=2e-6)
    assert_allclose(columns(fit.hazard(new, TIMES, frailty=frailty)), summary(hazard), rtol=1e-4)
    found = fit.cumulative_hazard(new, TIMES, frailty=frailty)
    assert_allclose(columns(found), summary(-np.log(survival)), rtol=1e-4, atol=1e-12)


def test_curves_given_survival():
    fit, new, start, times = full(), patients(), 0.7, np.array([0.7, 0.701, 3.5])
    alive = expected(new, np.array([start]))[0]
    found = fit.survival(new, times, given=start)
    assert_allclose(columns(found), summary(expected(new, times)[0] / alive), atol=3e-6)
    found = fit.survival(new, times, given=start, entry=start)
    assert_allclose(columns(found), summary(expected(new, times, entry=start)[0]), atol=3e-6)

    nodes, weights = special.roots_sh_legendre(30)
    edges = np.array([0.7, 0.701, 1.5, 3.0, 3.5])
    points = edges[:-1, None] + np.diff(edges)[:, None] * nodes
    areas = expected(new, points.ravel())[0].reshape(-1, 4, 4, 30) @ weights * np.diff(edges) / alive
    rmst = np.stack([0 * areas[..., 0], areas[..., 0], areas.sum(-1)], axis=-1)
    assert_allclose(columns(fit.rmst(new, times, given=start)), summary(rmst), rtol=2e-4, atol=1e-7)

    low, high = np.full((2, len(alive), 4, 2), [[[[start]]], [[[4.0]]]])
    for _ in range(30):
        early = expected(new, (low + high) / 2)[0] / alive > [0.9, 0.4]
        low, high = np.where(early, (low + high) / 2, low), np.where(early, high, (low + high) / 2)
    table, beyond = fit.quantile(new, [0.1, 0.6], given=start), (high == 4).reshape(len(high), -1)
    assert_allclose(table["beyond"], beyond.mean(0))
    times = np.where(beyond, np.inf, high.reshape(beyond.shape))
    ends = np.quantile(times, [0.025, 0.5, 0.975], axis=0, method="inverted_cdf")
    assert_allclose(table[["lower", "median", "upper"]], ends.T, rtol=1e-4)
    assert 0 < beyond.any(0).sum() < len(table)
    assert_allclose(table["mean"], np.where(beyond.any(0), np.nan, times.mean(0)), rtol=1e-4)


def test_hazard_ratios_are_labelled():
    new = patients()
    table = full().hazard_ratio(new, {"age": 50, "hospital": "b"}, TIMES)
    for kind, rows in table.groupby("frailty"):
        above, below = (
            expected(x, TIMES, kind == "marginal")[1] for x in (new, new.assign(age=50, hospital="b"))
        )
        assert_allclose(columns(rows), summary(above / below), rtol=2e-4)
    assert table["frailty"][:6].tolist() == 3 * ["conditional"] + 3 * ["marginal"]


def test_the_exponential_model_has_closed_forms():
    fit, times = invented.fit("1", intervals=1), np.array([1e-4, 2.0, 50.0])
    rate = np.exp(fit.draws.pooled("baseline"))
    assert_allclose(columns(fit.survival(times=times)), summary(np.exp(-rate * times)), atol=1e-6)
    areas = -np.expm1(-rate * times) / rate
    assert_allclose(columns(fit.rmst(times=times)), summary(areas), rtol=1e-5, atol=1e-9)
    table = fit.quantile(probabilities=0.75, given=1, horizon=100)
    assert_allclose(table["mean"], np.mean(1 + np.log(4) / rate), rtol=1e-5)


def test_curves_match_simulation_from_the_model():
    effect, baseline = [0.5, 0.2, 0.0, -0.3], [-1.5, -1.0, -0.5, -1.0]
    simulated = js.simulate(
        40_000, covariates={"z": np.arange(40_000) % 2 * 2.0 - 1}, effects={"z": effect}, baseline=baseline,
        intervals=4, end=4.0, frailty_sd=1.2, dropout=0, seed=3,
    )  # fmt: skip
    data = simulated.data
    fit = invented.fit(
        "tv(z) + frailty()",
        data,
        fixed={"z": effect, "baseline": baseline, "frailty.sd": 1.2},
        intervals=simulated.cuts,
    )
    time, times = data["time"][data["z"] == 1].to_numpy(), np.array([0.3, 1.0, 3.9])
    assert_allclose(fit.survival({"z": 1}, times)["mean"], (time[:, None] > times).mean(0), atol=0.012)
    assert_allclose(fit.rmst({"z": 1}, times)["mean"], np.minimum(time[:, None], times).mean(0), rtol=0.02)
    assert_allclose(fit.quantile({"z": 1})["mean"], np.median(time), rtol=0.04)


def test_past_the_last_cut_the_walks_add_their_uncertainty():
    fixed = {"baseline": -1.0, "baseline.walk_sd": 0.3, "age": 0.0, "age.walk_sd": 0.02}
    fit, times = invented.fit("tv(age)", draws=1000, fixed=fixed), np.array([4.0, 4.2, 9.0, 504.0])
    new = {"age": fit.data["age"].mean() + 20}
    table = fit.hazard(new, times)
    spread = np.log(table["upper"] / table["lower"]) / 3.92
    assert_allclose(spread, np.sqrt(np.array([0, 1, 5, 500]) * (0.3**2 + 0.4**2) / 3), rtol=0.1)
    assert_allclose(columns(fit.hazard(new, 9.0)), columns(table)[[2]], rtol=1e-5)
    assert_allclose(columns(fit.effect("age", 9.0)), columns(fit.effect("age", times))[[2]])
    with pytest.raises(js.InputError, match="too far past"):
        fit.survival(new, 1e30)


def test_a_place_or_group_that_is_left_out_is_averaged_over():
    fit = invented.fit("frailty(hospital) + icar(region) + gp(x, y)", graph=invented.EDGES)
    assert_allclose(columns(fit.survival(times=4)), columns(fit.survival({"hospital": "new"}, 4)), atol=1e-6)
    everywhere = fit.data[["x", "y"]].merge(fit.data["region"], "cross")
    assert_allclose(fit.survival(times=4)["mean"], fit.survival(everywhere, 4)["mean"].mean(), atol=0.003)


def test_late_entrants_have_the_fitted_frailty_at_entry_and_relative_survival_is_net():
    data = invented.subjects().assign(start=0.2, id=range(60), rate=0.01)
    fit = invented.fit("frailty()", data, outcome="Surv(start, time, status)", id="id", background="rate")
    table = fit.survival(times=4, given=1.5)
    variance, hazard = fit.draws.pooled("frailty.sd") ** 2, np.exp(fit.draws.pooled("baseline"))
    alive = np.exp(-(hazard @ [0, 0, 1.5, 1])[:, None] * np.exp(np.outer(np.sqrt(variance), Z))) @ WEIGHTS
    assert_allclose(columns(table), summary(alive), atol=2e-6)
    assert table.attrs["quantity"] == "net survival"


def test_no_hazard_is_summed_before_anyone_is_at_risk():
    data = invented.subjects().assign(start=60.0, time=lambda rows: rows["time"] + 60)
    options = {"outcome": "Surv(start, time, status)", "intervals": [0, 62, 64]}
    fit = invented.fit("1", data, fixed={"baseline": np.log(0.5)}, **options)
    times = np.array([30, 61, 63.5])
    alive = np.exp(-0.5 * (times - 60).clip(0))
    assert_allclose(fit.survival(times=times)["mean"], alive, rtol=1e-5)
    assert_allclose(fit.standardize(times)["mean"], alive, rtol=1e-5)
    assert_allclose(fit.rmst(times=times, given=10)["mean"], [20, 50, 50] + 2 * (1 - alive), rtol=1e-5)
    assert_allclose(fit.quantile()["mean"], 60 + 2 * np.log(2), rtol=1e-5)


@settings(max_examples=10)
@given(st.lists(st.integers(0, 199), min_size=1, max_size=80), st.permutations([0.1, 1.0, 3.9]))
def test_a_row_does_not_depend_on_the_others(rows, times):
    new = invented.subjects(200, seed=9).assign(hospital=np.resize(["a", "new", "b"], 200))
    whole = columns(full().survival(new, sorted(times))).reshape(200, 3, 4)
    assert (np.diff(whole[..., [0, 2, 3]], axis=1) < 0).all() and whole.min() >= 0 and whole.max() <= 1
    found = columns(full().survival(new.iloc[rows], times)).reshape(-1, 3, 4)
    assert_allclose(found[:, np.argsort(times)], whole[rows], atol=1e-6)


@settings(max_examples=5)
@given(st.floats(-6, 6), st.floats(-6, 6))
def test_units_change_nothing(log_time, log_age):
    unit, scale, data = 10**log_time, 10**log_age, invented.subjects()
    fit, moved = (
        invented.fit("tv(age) + frailty()"),
        data.assign(time=data["time"] * unit, age=(data["age"] + 1e6) * scale),
    )
    fixed = {"baseline": fit.draws.parameters["baseline"] - np.log(unit)}
    other = invented.fit("tv(age) + frailty()", moved, fixed=fixed, intervals=np.multiply(CUTS, unit))
    found = other.rmst(moved[:3], [unit, 6 * unit])
    assert_allclose(columns(found) / unit, columns(fit.rmst(data[:3], [1, 6])), rtol=1e-4)


def test_subjects_come_in_any_form(tmp_path):
    new = patients()[:1]
    new.to_csv(tmp_path / "new.csv")
    for form in (tmp_path / "new.csv", new.iloc[0], new.iloc[0].to_dict(), new.to_dict("records")):
        assert_frame_equal(full().survival(form, TIMES), full().survival(new, TIMES))
    new.rename(columns={"region": "REGION"}).to_csv(tmp_path / "new.csv")
    with pytest.raises(js.InputError, match="has `REGION`"):
        full().survival(tmp_path / "new.csv")


def test_effects_by_stratum_and_their_variation():
    fit = full()
    table = fit.effect("baseline", [0.2, 2])
    assert table["stratum"].tolist() == ["f", "f", "m", "m"]
    assert_allclose(columns(table)[2:], summary(fit.draws.pooled("baseline[m]")[:, [0, 2]]))
    paths = np.array([[0.0, 0.03, -0.01, 0.02], [0.01, 0.01, 0.01, 0.01]])
    row = (
        invented.fit("tv(age) + dose", draws=2, fixed={"age": paths})
        .variation()
        .set_index("effect")
        .loc["age"]
    )
    assert_allclose(row[["mean", "change", "exceedance"]].to_numpy(float), [0.02, 0.01, 0.5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, new: fit.survival(new.assign(stage="IV")), "unseen level `IV`"),
        (lambda fit, new: fit.survival(new.assign(sex="x")), "unseen stratum"),
        (lambda fit, new: fit.survival(new.assign(region="Atlantis")), "no region `Atlantis`"),
        (lambda fit, new: fit.survival(new.drop(columns="age")), "no column `age`"),
        (lambda fit, new: fit.survival(new.drop(columns="y")), "no column `y`"),
        (lambda fit, new: fit.survival(new.rename(columns={"hospital": "Hospitl"})), "needs `hospital`"),
        (lambda fit, new: fit.survival(new.assign(age=np.nan)), "`age` has 4"),
        (lambda fit, new: fit.survival(new[:0]), "no rows"),
        (lambda fit, new: fit.survival(), "must be a table"),
        (lambda fit, new: fit.survival([1, 2]), "times="),
        (lambda fit, new: fit.survival(new, []), "empty"),
        (lambda fit, new: fit.survival(new, 1, given=2), "before `given`"),
        (lambda fit, new: fit.survival(new, 3, given=1, entry=2), "after `given`"),
        (lambda fit, new: fit.survival(new, frailty="margnal"), "Did you mean `marginal`"),
        (lambda fit, new: fit.quantile(new, 50), "probabilities"),
        (lambda fit, new: fit.quantile(new, given=5), "horizon"),
        (lambda fit, new: fit.hazard_ratio(new, {"agee": 1}), "Did you mean `age`"),
        (lambda fit, new: fit.hazard_ratio(new, pd.DataFrame({"age": [1, 2]})), "2 rows"),
        (lambda fit, new: invented.fit("age").variation(), "no time-varying"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(js.InputError, match=message):
        call(full(), patients())
