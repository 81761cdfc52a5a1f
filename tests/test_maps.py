"""Kriging, regional effects, population averages and their export."""

import json
from functools import cache

import invented
import numpy as np
import pandas as pd
import pytest
from invented import columns, summary
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import jaxsurv as js
from jaxsurv.draws import LatentDraws
from jaxsurv.dynamic.projection import Kriging, place_knots, terms_at_rows
from jaxsurv.numerics.span import Span
from jaxsurv.prediction import maps

KERNELS = {
    "exponential": lambda r: np.exp(-r),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "spherical": lambda r: np.where(r < 1, 1 - 1.5 * r + 0.5 * r**3, 0),
}
PLACES = np.array([[0.5, 0.5], [0.505, 0.5], [0.52, 0.49], [0.1, 0.9], [1.1, 0.5], [1.15, 0.5], [30, 30]])


def field_fit(kernel, ranges, noise, sites=300, stated_sd=0.7):
    """A posterior round one true field, with `noise` of its sd left, and each draw's dense kriging."""
    data, random = invented.subjects(sites), np.random.default_rng(2)
    at, correlation = data[["x", "y"]].to_numpy(), KERNELS[kernel]
    truth, values, means, covariances = random.normal(size=(sites, 1)), [], [], []
    for at_range in (distinct := np.unique(ranges)):
        among = correlation(cdist(at, at) / at_range) + 1e-6 * np.eye(sites)
        towards = correlation(cdist(at, PLACES) / at_range)
        scores = truth + noise * random.normal(size=(sites, len(ranges) // len(distinct)))
        values.append(0.7 * (np.linalg.cholesky(among) @ scores).T)
        means.append(values[-1] @ (weights := np.linalg.solve(among, towards)))
        covariances.append(0.49 * (correlation(cdist(PLACES, PLACES) / at_range) - towards.T @ weights))
    latent = LatentDraws(np.vstack(values)[None].astype("f"), 1, at, {})
    fixed = {"gp.sd": stated_sd, "gp.range": np.sort(ranges)}
    fit = invented.fit(f'gp(x, y, kernel="{kernel}")', data, len(ranges), fixed, {"gp": latent})
    return fit, np.vstack(means), np.mean(covariances, axis=0)


@pytest.mark.parametrize("kernel", KERNELS)
def test_kriging_matches_the_dense_formula(kernel):
    fit, means, covariance = field_fit(kernel, np.repeat([0.15, 0.23, 0.4, 0.9], 1000), noise=0.5)
    table, sd = fit.field(PLACES), np.sqrt(means.var(0) + np.diag(covariance))
    assert list(table) == ["x", "y", "mean", "sd", "lower", "upper", "exceedance"]
    assert_allclose((table["mean"] - means.mean(0)) / sd, 0, atol=0.1)
    assert_allclose(table["sd"], sd, rtol=0.04)
    assert_allclose(table["exceedance"].iloc[-1], 0.5, atol=0.01)
    assert_allclose(columns(fit.field(PLACES[2])), columns(table)[[2]], atol=1e-6)
    errors = fit.field_draws(PLACES, draws=4000) - means
    assert_allclose((errors.T @ errors / len(errors) - covariance) / np.outer(sd, sd), 0, atol=0.08)
    gap = covariance[4, 4] + covariance[5, 5] - 2 * covariance[4, 5]
    assert_allclose(np.var(errors[:, 4] - errors[:, 5]), gap, rtol=0.15)


def test_with_few_sites_kriging_is_exact_at_every_range():
    fit, means, _ = field_fit("exponential", np.geomspace(0.02, 3, 24), noise=1, sites=25, stated_sd=1e-6)
    assert_allclose(columns(fit.field(PLACES)), summary(means), atol=5e-3)


def test_a_training_site_has_its_fitted_value_across_the_date_line():
    data = invented.subjects()
    data = data.assign(lon=(179.5 + data["x"] + 180) % 360 - 180, lat=60 + data["y"])
    fit = invented.fit("gp(lon, lat, lonlat=True)", data, fixed={"gp.range": 30})
    values = fit.draws.latents["gp"].values[0][:, fit.definition.sites.of_row]
    table = fit.field(data.assign(lon=data["lon"] % 360), threshold=0.1)
    assert_allclose(columns(table), summary(values), atol=1e-6)
    assert_allclose(table["exceedance"], np.mean(values > 0.1, axis=0))
    assert_allclose(fit.field(data, centred=True)["mean"], values.mean(0) - values.mean(), atol=2e-3)
    grid = fit.field(grid=10)
    assert np.ptp(grid["lon"]) < 1.2 and grid.attrs["cell"][0] == pytest.approx(
        2 * grid.attrs["cell"][1], 0.03
    )


def test_with_knots_a_site_has_the_fitted_models_own_value():
    data = invented.subjects(200)
    data.loc[:9, ["x", "y"]] = data.loc[10:19, ["x", "y"]].to_numpy()
    definition = invented.fit("gp(x, y)", data).definition
    sites, kernel, span = definition.sites, definition.formula.field.kernel, Span(np.log(0.1), 0.0)
    knots = place_knots(sites, 30)
    kriging = Kriging.of(kernel, sites, knots, 0.3)
    method = {"knots": 30, "kriged_at": 0.3, "span": [span.low, span.high]}
    method["log_leftover"] = kriging.log_share(kernel, sites, knots, span).tolist()
    values = np.tile(np.random.default_rng(0).normal(size=40).astype("f"), (1, 2000, 1))
    latents = {"gp": LatentDraws(values, 1, np.r_[knots, sites.coordinates[kriging.shared]], method)}
    fit = invented.fit("gp(x, y)", data, 2000, {"gp.sd": 0.5, "gp.range": 0.6}, latents)
    rows, table = terms_at_rows(definition, latents)["gp"], fit.field(data)
    both = np.r_[data[["x", "y"]], knots]
    errors = np.c_[np.eye(200), -rows.matrix.toarray()[:, :30]]
    variance = 0.25 * np.diag(errors @ np.exp(-cdist(both, both) / 0.6) @ errors.T) * (np.arange(200) >= 20)
    assert_allclose(table["mean"], rows.matrix @ values[0, 0], atol=1e-5)
    assert_allclose(table["sd"] ** 2, variance, rtol=2e-3, atol=6e-5)
    joint = fit.field_draws(data.iloc[[30, 31, 30]], draws=2000)
    assert_allclose(np.corrcoef(joint.T)[0], [1, 0, 1], atol=0.07)
    assert_allclose(columns(fit.field([[9, 9]]))[0, :2], [0, 0.5], atol=0.01)


def test_the_default_grid_has_hardly_a_hole_among_evenly_scattered_sites():
    grid = invented.fit("gp(x, y)", invented.subjects(260)).field(grid=30)
    assert len(grid) > 0.99 * grid["x"].nunique() * grid["y"].nunique()


def test_kriging_uncertainty_widens_the_interval():
    latent = LatentDraws(np.zeros((1, 1000, 60), "f"), 1, invented.subjects()[["x", "y"]].to_numpy(), {})
    fit = invented.fit("gp(x, y)", None, 1000, {"baseline": 0, "gp.sd": 0.5}, {"gp": latent})
    table = fit.hazard({"x": 50, "y": 50}, 1)
    assert_allclose(np.log(table[["lower", "upper"]]), [[-0.98, 0.98]], atol=0.01)
    ratios = fit.hazard_ratio({"x": 50, "y": 50}, {"x": -50}, 1, frailty="conditional")
    assert_allclose(np.log(ratios[["lower", "upper"]]), np.sqrt(2) * np.array([[-0.98, 0.98]]), atol=0.2)


@cache
def regional():
    def square(k):
        return {"type": "Polygon", "coordinates": [[[k, 0], [k, 1], [k + 1, 1], [k + 1, 0], [k, 0]]]}

    graph = js.Graph.of(invented.REGIONS, [(k, k + 1) for k in range(4)], [square(k) for k in range(5)])
    data = invented.subjects().assign(count=np.arange(60) % 3 + 1)
    return invented.fit(
        "tv(age) + stage + frailty() + bym2(region) + gp(x, y)", data, graph=graph, weights="count"
    )


def test_regions_are_joined_by_label():
    fit = regional()
    table, labels = fit.field(term="region"), fit.definition.study.graph.labels
    assert tuple(table["region"]) == labels and "empty" in labels
    assert_allclose(columns(table), summary(fit.draws.latents["region"].values[0]), atol=1e-6)
    some = fit.field(["empty", 1], term="region")
    assert_allclose(columns(some), columns(table)[[labels.index("empty"), labels.index("01")]])
    with pytest.raises(js.InputError, match="Atlantis"):
        fit.field(["Atlantis"], term="region")


def test_a_population_average_is_the_weighted_mean_of_its_curves():
    fit, times = regional(), [1.0, 3.0]
    data = fit.data

    def mean(rows):
        return np.average(fit.survival(rows, times)["mean"].to_numpy().reshape(-1, 2), 0, rows["count"])

    assert_allclose(fit.standardize(times)["mean"], mean(data), rtol=1e-5)
    repeated = data.loc[data.index.repeat(data["count"])]
    assert_allclose(
        columns(fit.standardize(times, population=repeated)), columns(fit.standardize(times)), 1e-4
    )
    table = fit.standardize(times, within="region", population=data[::-1], weights="count")
    for region, rows in data.groupby("region"):
        assert_allclose(table["mean"][table["region"] == region], mean(rows), rtol=1e-5)
    table = fit.standardize(times, by="stage", contrast={"age": [50, 70]})
    assert list(table)[:4] == ["stage", "setting", "estimate", "time"]
    found = table[table["stage"] == "II"].set_index(["estimate", "setting"])["mean"].sort_index()
    young, old = (mean(data.assign(stage="II", age=age)) for age in (50, 70))
    assert_allclose(found["survival", "age = 70"], old, rtol=1e-5)
    assert_allclose(found["difference", "age = 70 vs age = 50"], old - young, atol=1e-6)


def test_contrasts_are_taken_draw_by_draw_and_a_subject_counts_once():
    data = invented.subjects().assign(start=0.0, id=range(60))
    later = data[:20].assign(start=data["time"][:20], time=4.0, age=99.0)
    fit = invented.fit("age + dose", pd.concat([later, data]), outcome="Surv(start, time, status)", id="id")
    p, (age, dose) = fit.draws.pooled, fit.definition.scaling.mean
    risk = np.exp(p("baseline")[:, [0]] + np.outer(p("age"), data["age"] - age))
    low, high = (np.exp(-0.5 * risk * np.exp(p("dose")[:, None] * (d - dose))).mean(1) for d in (0, 3))
    table = fit.standardize(0.5, contrast={"dose": [0, 3]})
    assert table["estimate"].tolist() == ["survival", "survival", "difference", "ratio"]
    assert_allclose(columns(table), summary(np.c_[low, high, high - low, high / low]), atol=2e-6)


@pytest.mark.parametrize(("by", "quantity"), [("region", "rmst"), ("sites", "survival")])
def test_a_map_equals_moving_everyone_to_each_place(by, quantity, monkeypatch):
    fit = regional()
    options = {"by": fit.data[["x", "y"]][:9] if by == "sites" else by, "contrast": {"stage": ["I", "II"]}}
    table = fit.standardize([1.0, 3.0], quantity=quantity, **options)
    monkeypatch.setattr(maps, "shifting_terms", lambda *_: [])
    direct = fit.standardize([1.0, 3.0], quantity=quantity, **options)
    pd.testing.assert_frame_equal(table, direct, atol=5e-4, rtol=5e-4)
    assert len(table) == (5 if by == "region" else 9) * 4 * 2


def test_export(tmp_path):
    fit = regional()
    table = fit.standardize(1.0, by="place", grid=6)
    assert_allclose(table[["x", "y"]], fit.field(grid=6)[["x", "y"]])
    fit.export(table.assign(sd=np.inf), tmp_path / "map.geojson")
    features = json.loads((tmp_path / "map.geojson").read_text())["features"]
    assert [feature["geometry"]["coordinates"] for feature in features] == table[
        ["x", "y"]
    ].to_numpy().tolist()
    assert features[0]["properties"] == table.iloc[0].to_dict() | {"sd": None}

    table = fit.field(term="region")[::-1]
    fit.export(table, tmp_path / "regions.geojson")
    for feature in json.loads((tmp_path / "regions.geojson").read_text())["features"]:
        k = invented.REGIONS.index(feature["properties"]["region"])
        assert feature["geometry"]["coordinates"] == [[[k, 0], [k + 1, 0], [k + 1, 1], [k, 1], [k, 0]]]
    fit.export(table, tmp_path / "regions.csv")
    written = pd.read_csv(tmp_path / "regions.csv", dtype={"region": str})
    assert {*written["region"]} == {"01", "02", "'=3", "04", "empty"}
    assert_allclose(columns(written), columns(table))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.field(term="regoin"), "Did you mean `region`"),
        (lambda fit: fit.field([1, 2, 3]), "a row for each place"),
        (lambda fit: fit.field({"x": 1}), "no column `y`"),
        (lambda fit: fit.field([[np.nan, 1]]), "missing"),
        (lambda fit: invented.fit("age").field(), "no field"),
        (lambda fit: invented.fit("age").standardize(by="place"), "needs a `gp"),
        (lambda fit: fit.standardize(by="stge"), "Did you mean `stage`"),
        (lambda fit: fit.standardize(within="sex"), "population"),
        (lambda fit: fit.standardize(by="stage", within="stage"), "cannot be"),
        (lambda fit: fit.standardize(contrast={"stage": ["I", "IV"]}), "unseen level"),
        (lambda fit: fit.standardize(population=fit.data.assign(w=-1), weights="w"), "negative"),
        (lambda fit: fit.standardize(quantity="hazard"), "quantity"),
        (lambda fit: fit.export(fit.effect("age"), "effect.geojson"), "GeoJSON needs"),
        (lambda fit: fit.export(fit.effect("age"), "effect.xlsx"), "must end in"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(js.InputError, match=message):
        call(regional())
