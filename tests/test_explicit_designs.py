"""The explicit model under every design and term, against a density written from the raw table."""

from functools import cache

import jax
import numpy as np
import oracles
import pandas as pd
import paper
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import linalg, stats

import jaxsurv as js
from benchmarks import studies
from benchmarks.calibration import ENDINGS, study_from_prior

pytestmark = pytest.mark.usefixtures("x64")
SEEDS = st.integers(0, 2**32 - 1)
FEATURES = {
    "histories": "entry changing recurrent strata offset frailty shared bym2 field by lonlat",
    "windows": "interval background strata icar shared",
    "grouped": "grouped weights background frailty",
}


@cache
def problem(name):
    shape = studies.Shape(tuple(FEATURES[name].split()), 30, sites=5, hospitals=3, regions=7)
    return study_from_prior(shape, np.random.default_rng(2)).problem


@cache
def model(name):
    return js.Model(**problem(name))


def random_point(of, seed):
    return of.initial_point + 0.7 * np.random.default_rng(seed).normal(size=len(of.initial_point))


def icar_covariance(graph):
    """The grid's four regions, the pair, and the island."""
    blocks = []
    for part in (slice(0, 4), slice(4, 6)):
        near = graph.to_numpy()[part, part]
        covariance = np.linalg.pinv(np.diag(near.sum(1)) - near)
        blocks.append(covariance / stats.gmean(np.diag(covariance)))
    return linalg.block_diag(*blocks, 1)


def log_joint(name, named):
    """Of the `named` parameters, with the density over variances and decays."""
    given, has, total = problem(name), FEATURES[name].split(), 0.0
    data, cuts = given["data"], given["intervals"]
    if "weights" in has:
        data = data.loc[data.index.repeat(data["count"])].assign(id=np.arange(data["count"].sum()))
    if "interval" in has:
        rows = pd.DataFrame({"start": 0, "left": data["left"], "right": data["right"]})
    else:
        stop = data["time" if "grouped" in has else "stop"]
        left = stop - 0.2 * data["status"] * ("grouped" in has)
        rows = pd.DataFrame(
            {"start": data.get("start", 0), "left": left, "right": stop.where(data["status"], np.inf)}
        )

    length = rows["left"] - rows["start"] + 1e-300
    share = length / length.groupby(data["id"]).transform("sum") if "id" in given else None
    effects = [each for each in ("b", "dose") if each in named]
    at_means = sum(np.average(data[each], weights=share) * named[each] for each in effects)
    baselines = {
        key: path - at_means for key, path in named.items() if key.startswith("baseline") and path.ndim
    }
    walks = [(path, "baseline") for path in baselines.values()] + [(named["a"], "a")]
    total += stats.norm(0, 0.5).logpdf([*(path[0] for path, _ in walks), *map(named.get, effects)]).sum()
    for path, owner in walks:
        total += stats.norm.logpdf(np.diff(path), scale=named[f"{owner}.walk_sd"] / 3**0.5).sum()
    for key, value in named.items():
        for ending, log_jacobian in [
            ("sd", lambda sd: -np.log(2 * sd)),
            ("range", lambda r: 2 * np.log(r)),
            ("mixing", np.zeros_like),
        ]:
            if key.endswith(ending):
                law = next(law for other, (_, law) in ENDINGS.items() if key.endswith(other))
                total += law.logpdf(value) + log_jacobian(value)

    shift = data["known"] + sum(data[each] * named[each] for each in effects)
    for key in {"frailty", "hospital", "region", "gp", "b.gp"} & {key.removesuffix("()") for key in named}:
        values = named[f"{key}()"]
        if key == "region":
            mixing = named.get("region.mixing", 1)
            covariance = mixing * icar_covariance(studies.grid(7)) + (1 - mixing) * np.eye(7)
            unit = studies.grid(7).index.get_indexer(data["region"])
        elif key.endswith("gp"):
            longitude, latitude = np.radians(data[["x", "y"]].to_numpy().T)
            points = np.c_[
                np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)
            ]
            places, unit = np.unique(6371.0088 * points, axis=0, return_inverse=True)
            covariance = np.exp(-oracles.cdist(places, places) / named[f"{key}.range"]) + 1e-6 * np.eye(5)
        else:
            covariance, unit = np.eye(len(values)), data["id" if key == "frailty" else key]
        total += stats.multivariate_normal.logpdf(
            values, cov=named[f"{key}.sd"] ** 2 * covariance, allow_singular=True
        )
        shift = shift + values[unit] * (data["b"] if key == "b.gp" else 1)

    for (start, left, right), row, added in zip(rows.to_numpy(), data.itertuples(), shift, strict=True):
        baseline = baselines[f"baseline[{row.centre}]" if "strata" in has else "baseline"]
        hazard = np.exp(baseline + row.a * named["a"] + added)
        cumulative = np.r_[0, np.cumsum((hazard + row.population) * np.diff(cuts))]
        entered, before, after = np.interp([start, left, right], cuts, cumulative)
        total += entered - before + row.population * (left - start)
        if left == right:
            total += np.log(hazard[np.searchsorted(cuts, left) - 1] + row.population)
        elif right < np.inf:
            total += stats.expon.logcdf(after - before)
    return total


@pytest.mark.parametrize("name", FEATURES)
def test_joint_density_equals_scipy(name):
    of, density = model(name), jax.jit(lambda joint, state: joint.log_density(state))
    for seed in range(3):
        point = random_point(of, seed)
        expected = log_joint(name, jax.device_get(of.parameters(point)))
        assert density(of.joint, of.state(point)) == pytest.approx(expected, abs=1e-5)


def test_the_flat_and_numpyro_densities_are_the_joint_density_with_the_jacobian():
    of = model("histories")
    sites = jax.eval_shape(
        lambda: {
            key: site["value"]
            for key, site in handlers.trace(handlers.seed(of.numpyro_model, 0)).get_trace().items()
            if site["type"] == "sample" and not site["is_observed"]
        }
    )
    ranges, unravel = ravel_pytree(
        {k: np.full(v.shape, float(k.endswith("range"))) for k, v in sites.items()}
    )

    def gap(density, state_at, point):
        jacobian = jax.jacfwd(lambda point: ravel_pytree(state_at(point))[0])(point)
        return density(point) - of.joint.log_density(state_at(point)), jacobian

    @jax.jit
    def gaps(point, values):
        return gap(of.log_density, of.state, point), gap(
            lambda values: log_density(of.numpyro_model, (), {}, unravel(values))[0],
            lambda values: handlers.substitute(of.numpyro_model, unravel(values))(),
            values,
        )

    values = np.random.default_rng(0).uniform(0.31, 0.69, (3, len(ranges))) * (1 + 1000 * ranges)
    found = [
        [value - np.linalg.slogdet(jacobian)[1] for value, jacobian in pair]
        for pair in (jax.device_get(gaps(random_point(of, seed), values[seed])) for seed in range(3))
    ]
    assert (np.ptp(found, axis=0) < [1e-4, 1e-7]).all()  # the first has the priors' cubic tables


def test_a_terms_full_conditionals_differ_from_the_joint_density_by_a_constant():
    of = model("histories")
    blocks = [("terms", "hospital"), ("terms", "b.gp"), ("terms", None), ("term_variance", "region")]
    blocks += [("term_mixing", "region"), ("term_decay", "b.gp"), ("walk_variance", 0), ("paths", 1)]

    @jax.jit
    def changes(joint, state, other):
        for_each = []
        for block, index in blocks:
            conditional, new = joint.full_conditional(block, state, index), other.part(block, index)
            whole = joint.log_density(state.replaced(block, new, index)) - joint.log_density(state)
            for_each.append([conditional(new) - conditional(state.part(block, index)), whole])
        return for_each

    found = np.array(changes(of.joint, *(of.state(random_point(of, seed)) for seed in (0, 1))))
    np.testing.assert_allclose(found[:, 0], found[:, 1], atol=1e-8)


def assert_same_density(first, second, seed):
    point = random_point(first, seed)
    assert second.log_density(point) == pytest.approx(float(first.log_density(point)), rel=1e-9)


@settings(max_examples=4)
@given(SEEDS, st.sampled_from(list(FEATURES)))
def test_shuffled_rows_have_the_same_log_density(seed, name):
    shuffled = problem(name)["data"].sample(frac=1, random_state=seed)
    assert_same_density(model(name), js.Model(**problem(name) | {"data": shuffled}), seed)


@settings(max_examples=3)
@given(SEEDS)
def test_split_rows_have_the_same_log_density_under_the_defaults(seed):
    given = problem("histories") | {"priors": None, "intervals": 4}
    data = given["data"]
    middle = np.random.default_rng(seed).uniform(data["start"], data["stop"])
    split = pd.concat([data.assign(start=middle), data.assign(stop=middle, status=False)])
    assert_same_density(js.Model(**given), js.Model(**given | {"data": split}), seed)


@pytest.mark.parametrize("without", ["", " + frailty()"])
def test_weights_and_repeated_rows_have_the_same_log_density_under_the_defaults(without):
    given = problem("grouped") | {"priors": None, "intervals": 4}
    given["formula"], data = given["formula"].replace(without, ""), given["data"]
    repeated = {"data": data.loc[data.index.repeat(data["count"])], "weights": None}
    assert data["count"].max() > 1
    assert_same_density(js.Model(**given), js.Model(**given | repeated), 0)


def test_an_offset_is_by_row_and_the_likelihood_by_subject():
    of, data = model("histories"), problem("histories")["data"]
    extra = np.random.default_rng(0).normal(size=len(data))
    shifted = js.Model(**problem("histories") | {"data": data.assign(known=data["known"] + extra)})
    state, by_subject = (
        of.state(random_point(of, 0)),
        jax.jit(lambda joint, *rest: joint.log_likelihood(*rest)),
    )
    found = by_subject(of.joint, state, extra)
    assert found.shape == (30,)
    np.testing.assert_allclose(found, by_subject(shifted.joint, state, 0 * extra))


def test_the_block_sampler_agrees_with_the_engine_on_the_designs():
    features = ("interval", "background", "strata", "shared", "bym2", "by")
    given = study_from_prior(studies.Shape(features, 30, 2, 4, 3, 7), np.random.default_rng(2)).problem
    priors = {name: "lognormal(-0.7, 0.4)" for name in given["priors"] if name.endswith(("sd", "range"))}
    priors = given["priors"] | priors
    for name in ("baseline.walk_", "hospital.", "region."):  # for the conjugate draws
        del priors[f"{name}sd"]
        priors[f"{name}variance"] = "inverse_gamma(4, 1)"
    of = js.Model(**given | {"priors": priors})
    paper.assert_same_posterior(
        paper.fit_quietly(of), paper.fit_quietly(of, sampler="gibbs", chains=2, draws=200)
    )


def test_what_the_explicit_model_cannot_hold_is_refused_by_name():
    data = problem("grouped")["data"]
    weighted = js.Model(**problem("grouped") | {"data": data.assign(count=100_000 * data["count"])})
    with pytest.raises(js.InputError, match="3,000,000 subjects in 4 intervals"):
        weighted.fit(sampler="nuts")
    chain = pd.DataFrame({"from": np.arange(5000), "to": np.arange(1, 5001)})
    wide = js.Model("Surv(time, status) ~ icar(id)", data, graph=chain)
    with pytest.raises(js.InputError, match="5,001 regions"):
        wide.log_density(np.zeros(1))
    of = model("histories")
    with pytest.raises(js.InputError, match="hospital"):
        of.joint.full_conditional("terms", of.state(of.initial_point), "clinic")
