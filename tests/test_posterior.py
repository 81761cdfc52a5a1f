"""The density that the engine samples, against the model's joint density written out in the data's units."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxsurv as js
from jaxsurv.draws import unflatten
from jaxsurv.dynamic.needs import needs
from jaxsurv.dynamic.resolution import resolve
from jaxsurv.inference.device import Plan
from jaxsurv.inference.trace import PARAMETERS
from jaxsurv.progress import Stages

pytestmark = pytest.mark.usefixtures("x64")

CUTS = np.array([0, 20, 50, 130, 400.0])
EVERY_BLOCK = "Surv(time, status) ~ dose + tv(age) + sex + frailty() + gp(x, y)"
PLAIN = "Surv(time, status) ~ dose + tv(age) + sex"
STATED = {
    "baseline": "normal(-5, 1.5)",
    "age": "student_t(4, 0.01, 0.03)",
    "dose": "cauchy(0, 0.2)",
    "baseline.walk_variance": "inverse_gamma(3, 0.01)",
    "age.walk_sd": "half_normal(0.002)",
    "frailty.variance": "inverse_gamma(0.001, 0.001)",
    "gp.sd": "half_student_t(3, 0.5)",
    "gp.decay": "gamma(12, 30)",
}


def subjects(n, seed=0):
    """Unsorted, with ties, repeated sites, correlated covariates, and a death and a censoring on a cut."""
    random = np.random.default_rng(seed)
    time, status = random.integers(1, 30, n) * 10.0, (random.random(n) < 0.7).astype(int)
    time[:6], status[:6] = [50, 50, 50, 20, 3, 310], [1, 1, 0, 1, 1, 0]
    places = np.array([[0, 0], [4, 1], [1, 5], [7, 6], [9, 2.0]])[np.arange(n) % 5]
    sex = random.integers(2, size=n)
    columns = {"age": random.normal(60, 12, n), "sex": sex, "dose": random.normal(5, 1, n) + sex}
    return pd.DataFrame({"time": time, "status": status, **columns, "x": places[:, 0], "y": places[:, 1]})


def repeated(n, times):
    return subjects(n).iloc[np.repeat(np.arange(n), 1 + np.arange(n) % times)]


def few_patterns():
    data = subjects(300)
    data.loc[10:12, ["time", "status"]] = 0
    return data.assign(age=50 + 20 * (data["age"] > 60), dose=4 + 3 * (data["dose"] > 5.5))


CASES = {
    "default priors": (EVERY_BLOCK, subjects(24), {}),
    "time clock and stated priors": (EVERY_BLOCK, subjects(24), {"clock": "time", "priors": STATED}),
    "a vague prior on the decay": (EVERY_BLOCK, subjects(24), {"priors": {"gp.decay": "gamma(0.01, 0.01)"}}),
    "equal rows with frailty": (EVERY_BLOCK, repeated(15, 3), {}),
    "several blocks": (EVERY_BLOCK, subjects(150), {}),
    "merged exposures": (PLAIN, few_patterns(), {"priors": {"baseline": "normal(-5, 1.5)"}}),
    "several blocks and groups": (PLAIN, subjects(3300), {}),
    "a last cut far beyond the data": (EVERY_BLOCK, subjects(24), {"intervals": [*CUTS[:-1], 1e9]}),
}
BLOCK_ROWS = {"several blocks": 64, "several blocks and groups": 1024}


@cache
def engine(case, dtype):
    """The model, the engine's posterior, the frame at its mode, and the field's sites."""
    formula, data, options = CASES[case]
    model = js.Model(formula, data, **{"intervals": CUTS, "ties": "exact"} | options)
    plan = Plan.choose(needs(model.definition))
    plan = replace(plan, block_rows=BLOCK_ROWS.get(case, plan.block_rows))
    resolved = resolve(model.definition, plan, Stages(), dtype)
    return (
        model,
        resolved.mode.posterior,
        resolved.mode.frame,
        resolved.fields[0].places[0] if resolved.fields else None,
    )


@jax.jit
def evaluate(posterior, point):
    """The log-density with its gradient, and the natural parameters with their Jacobian."""

    def natural(point):
        report = posterior.report(point)
        return jnp.concatenate([report[PARAMETERS], report.get("gp", jnp.zeros(0))])

    return *jax.value_and_grad(posterior.log_density)(point), natural(point), jax.jacrev(natural)(point)


def joint_log_density(case, model, places, flat):
    """Of the coefficients, the sds, the range and the field, with Z integrated out."""
    _, data, options = CASES[case]
    values = {name: draw[0] for name, draw in unflatten(flat[None], model.definition.shapes).items()}
    priors, cuts = model.definition.prior_texts(), model.cuts
    assert options.get("priors", {}).items() <= model.priors.items()
    means = data[["age", "dose", "sex"]].mean()
    first = {"age": values["age"][0], "dose": values["dose"], "sex": values["sex"]}
    at_zero = values["baseline"][0] - sum(means[name] * value for name, value in first.items())
    first |= {"baseline.at_means": values["baseline"][0], "baseline": at_zero}

    total = 0
    for name, text in priors.items():
        if name in first:
            total += oracles.law(text).logpdf(first[name])
        else:
            power = 2 if name.endswith("variance") else -1 if name.endswith("decay") else 1
            log_value = np.log(values[name.replace("variance", "sd").replace("decay", "range")])
            total += oracles.log_scale_density(text, power, log_value) - log_value
    ticks = np.diff(cuts)[1:] if options.get("clock") == "time" else np.full(3, 1 / 3)
    for name in ("baseline", "age"):
        total += oracles.walk(values[name], values[f"{name}.walk_sd"] ** 2, ticks)

    centred = {name: (data[name] - mean).to_numpy()[:, None] for name, mean in means.items()}
    log_hazard = values["baseline"] + sum(x * values[name] for name, x in centred.items())
    if places is not None:
        field = flat[-len(places) :]
        total += oracles.field(field, values["gp.sd"] ** 2, values["gp.range"], places)
        at_site = (data[["x", "y"]].to_numpy()[:, None] == places).all(2)
        log_hazard = log_hazard + (at_site @ field)[:, None]
    variance = float(values["frailty.sd"]) ** 2 if "frailty.sd" in values else None
    time, event = data["time"].to_numpy(), data["status"].to_numpy()
    return total + oracles.log_likelihood(log_hazard, time, event, cuts, variance).sum()


def near_the_mode(frame, count):
    """Unskewed, since a vague prior's long tail leads to sds at which the frailty integral is coarser."""
    frame = frame._replace(skew=frame.skew._replace(amount=0 * frame.skew.amount))
    return frame.points(np.random.default_rng(1).normal(size=(count, len(frame.shift))))


# The field's table and the frailty integral each leave an error; without them only rounding is left.
@pytest.mark.parametrize(
    ("case", "dtype", "tolerance"),
    [
        ("default priors", np.float64, 2e-3),
        ("time clock and stated priors", np.float64, 2e-3),
        ("equal rows with frailty", np.float64, 2e-3),
        ("several blocks", np.float64, 2e-3),
        ("merged exposures", np.float64, 1e-5),
        ("default priors", np.float32, 2e-3),
        ("time clock and stated priors", np.float32, 2e-3),
        ("several blocks and groups", np.float32, 2e-3),
        ("a vague prior on the decay", np.float32, 2e-3),
        ("a last cut far beyond the data", np.float32, 2e-3),
    ],
)
def test_density_is_the_joint_density_with_its_jacobian(case, dtype, tolerance):
    model, posterior, frame, places = engine(case, dtype)
    found, expected = [], []
    for point in near_the_mode(frame, 8):
        value, _, flat, jacobian = jax.device_get(evaluate(posterior, point))
        if value < evaluate(posterior, frame.shift)[0] - 1000:
            continue  # far down a vague prior's wall, where only the table's relative error is small
        if unflatten(flat[None], model.definition.shapes).get("frailty.sd", 0) > 3:
            continue  # the integral's own tests hold it to its larger error there
        found.append(value)
        expected.append(joint_log_density(case, model, places, flat) + np.linalg.slogdet(jacobian)[1])
    assert len(found) >= 7
    assert np.ptp(expected) > 1
    assert np.ptp(np.subtract(found, expected)) < tolerance


@pytest.mark.parametrize("case", ["time clock and stated priors", "several blocks", "merged exposures"])
def test_gradient(case):
    _, posterior, frame, _ = engine(case, np.float64)
    point = near_the_mode(frame, 1)[0]
    expected = oracles.gradient(lambda x: float(evaluate(posterior, x)[0]), point)
    assert_allclose(evaluate(posterior, point)[1], expected, rtol=1e-5, atol=1e-5)


def test_gradient_in_float32_over_several_blocks():
    _, posterior, frame, _ = engine("several blocks and groups", np.float32)
    point = near_the_mode(frame, 1)[0]
    expected = oracles.gradient(lambda x: float(evaluate(posterior, x)[0]), point, step=0.05)
    assert_allclose(evaluate(posterior, point)[1], expected, rtol=0.01, atol=0.02)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        ("default priors", np.float32),
        ("time clock and stated priors", np.float32),
        ("time clock and stated priors", np.float64),
        ("several blocks and groups", np.float32),
    ],
)
def test_no_extreme_point_beats_the_mode(case, dtype):
    """The sampler rejects NaN and -inf, but it would never leave +inf or a spurious peak."""
    _, posterior, frame, _ = engine(case, dtype)
    random, size = np.random.default_rng(2), len(frame.shift)
    directions = np.r_[
        np.eye(size), -np.eye(size), random.normal(size=(60, size)) * (random.random((60, size)) < 0.3)
    ]
    points = np.concatenate([frame.shift + scale * directions for scale in (8, 25, 100, 1e3, 1e6, 1e30)])
    values = np.array([evaluate(posterior, point)[0] for point in points])
    assert np.isfinite(values[: 2 * size]).all()
    assert np.nanmax(values) < evaluate(posterior, frame.shift)[0] + 3
