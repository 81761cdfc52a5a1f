"""Simulated data against closed forms."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.spatial.distance import cdist

import jaxsurv as js


def kaplan_meier(data, times):
    censored = stats.CensoredData.right_censored(data["time"], data["status"] == 0)
    return stats.ecdf(censored).sf.evaluate(times)


@pytest.mark.parametrize("frailty_sd", [0, 1.2])
def test_survival_curves(frailty_sd):
    baseline, effect, arm = np.array([-1, 0, -2]), np.array([1, -0.5, 0]), np.arange(80_000) % 2
    options = {"intervals": 3, "end": 6, "dropout": 0.15, "frailty_sd": frailty_sd, "seed": 0}
    simulation = js.simulate(
        80_000, covariates={"arm": arm}, effects={"arm": effect}, baseline=baseline, **options
    )
    times = np.array([0.5, 2, 2.5, 3.5, 5.9])
    for level, rows in simulation.data.groupby("arm"):
        hazards = oracles.exposures(times, np.array([0, 2, 4, 6])) @ np.exp(baseline + level * effect)
        expected = [
            oracles.frailty_integral(0, np.log(h), frailty_sd**2) if frailty_sd else -h for h in hazards
        ]
        assert_allclose(kaplan_meier(rows, times), np.exp(expected), atol=0.012)
    dropouts = simulation.data.assign(status=1 - simulation.data["status"])
    assert_allclose(kaplan_meier(dropouts, times[:3]), np.exp(-0.15 * times[:3]), atol=0.012)
    assert simulation.data["time"].max() == 6


def test_the_truth_is_what_gave_the_times():
    """With the true hazards, each subject's cumulative hazard at death is a unit exponential."""
    options = {"walk_sd": {"baseline": 1, "a": 0.5}, "frailty_sd": 0.7, "gp_sd": 0.8, "sites": 30, "seed": 1}
    simulation = js.simulate(20_000, effects={"a": 0.3, "b c": -0.6}, baseline=1, **options)
    data, truth = simulation.data, simulation.truth
    shift = truth["b c"] * data["b c"].to_numpy() + truth["frailty"] + truth["gp"]
    rates = np.exp(truth["baseline"] + np.outer(data["a"], truth["a"]) + shift[:, None])
    hazard = np.sum(oracles.exposures(data["time"].to_numpy(), simulation.cuts) * rates, axis=1)
    at = np.array([0.1, 0.5, 1, 2])
    assert_allclose(kaplan_meier(data.assign(time=hazard), at), np.exp(-at), atol=0.015)
    assert len(data.groupby(["x", "y"])) == len(np.unique(truth["gp"])) == 30
    model = js.Model(simulation.formula, data, intervals=simulation.cuts)
    assert set(truth) - {"frailty", "gp"} == set(model.definition.shapes)


def test_walks_follow_the_events_clock():
    path = js.simulate(1, baseline=2, walk_sd={"baseline": 0.7}, intervals=1000, seed=2).truth["baseline"]
    assert path[0] == 2
    assert_allclose(np.sum(np.diff(path) ** 2) ** 0.5, 0.7, rtol=0.1)


@pytest.mark.parametrize(("name", "power"), oracles.KERNELS)
def test_exact_field(name, power):
    """100 distant copies of three sites stand for as many independent draws, 12 times over."""
    triangle = np.array([[0, 0], [0.1, 0], [0, 0.25]])
    places = (triangle + 1000 * np.arange(100)[:, None, None]).reshape(-1, 2)
    options = {"coordinates": places, "gp_sd": 2, "gp_range": 0.3, "kernel": name, "power": power}
    draws = np.concatenate([js.simulate(300, **options, seed=seed).truth["gp"] for seed in range(12)])
    root = 2 * np.linalg.cholesky(oracles.correlation(name, power, cdist(triangle, triangle) / 0.3))
    white = np.linalg.solve(root, draws.reshape(-1, 3).T)
    assert_allclose(white @ white.T / 1200, np.eye(3), atol=0.15)


@pytest.mark.parametrize("name", ["exponential", "matern52"])
def test_field_on_a_grid(name):
    """One draw over a region 100 ranges wide, averaged over space."""
    places = np.stack(np.meshgrid(*2 * [np.arange(200) * 0.5], indexing="ij"), axis=2).reshape(-1, 2)
    simulation = js.simulate(40_000, coordinates=7 + 3 * places, gp_sd=2, gp_range=3, kernel=name, seed=3)
    field = simulation.truth["gp"].reshape(200, 200) / 2
    assert_allclose(np.mean(field**2), 1, atol=0.08)
    for i, j in [(1, 0), (0, 1), (1, 1), (0, 2), (4, 3)]:
        semivariance = np.mean((field[i:, j:] - field[: 200 - i, : 200 - j]) ** 2) / 2
        assert_allclose(semivariance, 1 - oracles.correlation(name, None, 0.5 * np.hypot(i, j)), rtol=0.07)
    assert abs(np.corrcoef(field[0], field[-1])[0, 1]) < 0.5  # the grid's wrapping does not show


def test_a_seed_reproduces_the_data():
    first, again, other = (js.simulate(30, effects={"a": 1}, gp_sd=1, seed=seed) for seed in (4, 4, 5))
    assert_frame_equal(first.data, again.data, check_exact=True)
    assert_array_equal(first.truth["gp"], again.truth["gp"])
    assert not first.data["a"].isin(other.data["a"]).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "`n`"),
        ({"frailty": 1}, "Did you mean `frailty_sd`"),
        ({"gp_sd": -1}, "`gp_sd`"),
        ({"kernel": "matern"}, "no kernel `matern`"),
        ({"effects": {"a": [1, 2]}}, "`a` has 2 values"),
        ({"effects": {"time": 1}}, "`time` cannot name"),
        ({"walk_sd": {"a": 1}}, "`walk_sd` names `a`"),
        ({"covariates": {"a": np.zeros(1000)}}, "`a` is not among"),
        ({"effects": {"a": 1}, "covariates": {"a": [1, 2]}}, "`a` must hold"),
        ({"coordinates": np.full((1000, 2), np.nan)}, "`coordinates`"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(js.InputError, match=message):
        js.simulate(**options)
