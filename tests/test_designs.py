"""The engine's likelihood for each study design, against a plain sum over the table as it was given."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import jaxsurv as js
from jaxsurv.dynamic import follow_up
from jaxsurv.dynamic.cohort import Cohort
from jaxsurv.dynamic.needs import needs
from jaxsurv.dynamic.setup import Setup
from jaxsurv.dynamic.target import Values
from jaxsurv.inference.device import Plan
from jaxsurv.likelihood.curvature import row_curvature

pytestmark = pytest.mark.usefixtures("x64")

CUTS = np.array([0, 1, 2, 4, 7, 12.0])
SD = 0.7


def covariates(n, random):
    return {
        "dose": random.normal(5, 1, n),
        "arm": random.integers(2, size=n),
        "sex": random.integers(2, size=n),
        "centre": random.choice(["north", "east", "south"], n),
        "known": random.normal(300, 0.3, n),
    }


def histories(subjects):
    """Late entry, gaps, covariates and strata that change, and recurrent events, in shuffled rows."""
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(subjects), 1 + np.arange(subjects) % 4)
    lengths = random.uniform(0, 1.5, (len(person), 2)) ** 3 / 2.25
    lengths[:, 0] *= random.random(len(person)) < 0.5
    stop = pd.Series(lengths.sum(1)).groupby(person).cumsum()
    start = stop.groupby(person).shift(fill_value=0) + lengths[:, 0]
    columns = {"start": start, "left": stop, "right": stop, "event": random.random(len(person)) < 0.5}
    columns |= {"person": person, "count": 1 + person % 3} | covariates(len(person), random)
    return pd.DataFrame(columns).sample(frac=1, random_state=0)


def inspections(n):
    """Exact, left-, right- and interval-censored rows, with windows from a millionth to most of the study."""
    random = np.random.default_rng(1)
    kind, left = np.arange(n) % 4, random.uniform(0, 6, n)
    right = left + 6 * np.exp(random.uniform(-14, 0, n) * (random.random(n) < 0.5)) * (kind % 2)
    columns = {"left": left * (kind != 3), "right": right, "event": kind != 2}
    columns |= {"upper": np.where(kind == 2, np.inf, right), "population": random.exponential(0.05, n)}
    return pd.DataFrame(columns | covariates(n, random))


def in_whole_units(n):
    """Times rounded up. `left` and `right` say what the documented rule makes of them."""
    data = inspections(n).assign(time=lambda data: np.ceil(data["right"].clip(upper=9)))
    half = (data["time"] < 9) / 2
    data["left"] = data["time"] - np.where(data["event"], 1, half)
    return data.assign(right=data["time"].where(data["event"], data["left"]))


def recurring_in_whole_units(subjects):
    """Only a subject's last event ends its time at risk, so only that one is a window."""
    data = histories(subjects).sort_values(["person", "start"])
    place, last = data.groupby("person").cumcount(), ~data["person"].duplicated(keep="last")
    data = data.assign(
        start=2.0 * place, right=2.0 * place + 2 - last * data["arm"], event=data["event"] | last
    )
    return data.assign(left=data["right"] - last)


COUNTING, INTERVAL = "Surv(start, right, event) ~ ", "Interval(left, upper) ~ "
EVERYTHING = " + sex + strata(centre) + offset(known)"
BY_PERSON, RELATIVE = {"id": "person", "weights": "count"}, {"background": "population"}
CASES = {
    "entry": (COUNTING + "sex", histories(40), {}),
    "histories": (COUNTING + "tv(dose) + frailty()" + EVERYTHING, histories(1300), BY_PERSON),
    "histories, few patterns": (COUNTING + "tv(arm) + frailty()" + EVERYTHING, histories(1300), BY_PERSON),
    "windows": (INTERVAL + "tv(dose) + frailty()" + EVERYTHING, inspections(3200), {}),
    "windows, few patterns": (INTERVAL + "tv(arm) + sex", inspections(6400), {}),
    "relative": ("Surv(right, event) ~ tv(dose) + sex + frailty()", inspections(80), RELATIVE),
    "relative, no frailty": ("Surv(right, event) ~ sex + offset(known)", inspections(80), RELATIVE),
    "relative windows": (INTERVAL + "tv(dose) + sex + frailty()", inspections(80), RELATIVE),
    "coarse and merged": ("Surv(time, event) ~ tv(arm) + sex + strata(centre)", in_whole_units(900), {}),
    "coarse and recurrent": (COUNTING + "sex + frailty()", recurring_in_whole_units(60), BY_PERSON),
}


def set_up(formula, data, options, dtype):
    definition = js.Model(formula, data, intervals=CUTS, **options).definition
    plan = replace(Plan.choose(needs(definition)), block_rows=1100)
    return Setup(definition, Cohort.of(definition, not definition.formula.frailty, dtype), [], plan)


@cache
def case_set_up(case, dtype):
    return set_up(*CASES[case], dtype)


@pytest.mark.parametrize("case", CASES)
def test_the_memory_estimate_covers_every_array_of_the_rows(case):
    setup = case_set_up(case, np.float32)
    rows = setup.layout.rows
    held = sum(array.nbytes for array in jax.tree.leaves(rows)) / rows.weight.size
    assert held <= needs(setup.definition).row_data <= 4 * held


def random_values(setup, seed):
    random = np.random.default_rng(seed)
    paths = random.normal(0, 0.4, (setup.paths, len(CUTS) - 1))
    paths[: setup.strata] -= 1 + 300 * bool(setup.definition.formula.offsets)
    return Values(np.full(len(setup.hypers), np.log(SD)), paths, random.normal(0, 0.4, 1), (), ())


_compiled = jax.jit(lambda likelihood, values: jax.value_and_grad(likelihood)(values))


def with_gradient(likelihood, values):
    return jax.device_get(_compiled(likelihood, values))


def plain_sum(case, setup, values):
    (formula, data, options), definition = CASES[case], setup.definition
    paths = dict(zip(definition.path_names, values.paths * setup.path_to_data[:, None], strict=True))
    paths["sex"] = setup.constant_to_data @ values.constant
    rate = np.array([paths.get(f"baseline[{centre}]", paths.get("baseline")) for centre in data["centre"]])
    for name, mean in zip(definition.study.design.names, definition.scaling.mean, strict=True):
        rate = rate + np.outer(data[name] - mean, paths[name])
    standard = np.linspace(-9, 9, 91) if "frailty" in formula else np.zeros(1)
    rate = np.exp(rate + data[["known"]].to_numpy() * ("offset" in formula))
    frailty = np.exp(SD * standard)

    def cumulative(low, high):
        spent = np.minimum(high.to_numpy()[:, None], CUTS[1:]) - np.maximum(
            low.to_numpy()[:, None], CUTS[:-1]
        )
        return np.outer(np.sum(spent.clip(0) * rate, axis=1), frailty)

    left, right, event = data["left"], data["right"], data[["event"]].to_numpy()
    if formula.startswith("Surv(right"):
        left = right
    background, width = (
        data.get(options.get("background"), 0 * left).to_numpy()[:, None],
        (right - left).to_numpy()[:, None],
    )
    hazard = np.outer(rate[np.arange(len(data)), np.searchsorted(CUTS, right) - 1], frailty) + background
    chance = np.where(width > 0, -np.expm1(-cumulative(left, right) - background * width), hazard)
    terms = pd.DataFrame(event * np.log(chance) - cumulative(data.get("start", 0 * left), left))
    person = data["person"].to_numpy() if "id" in options else np.arange(len(data))
    each = logsumexp(terms.groupby(person).sum() - standard**2 / 2, axis=1)
    return each @ data["count"].groupby(person).first() if "weights" in options else each.sum()


@pytest.mark.parametrize("case", CASES)
def test_the_likelihood_and_its_gradient_equal_a_plain_sum(case):
    setup = case_set_up(case, np.float32)
    rows = setup.likelihood.rows
    assert (rows.patterns is not None) == ("patterns" in case)
    assert len(setup.cohort) < 300 or "merged" not in case
    points = [random_values(setup, seed) for seed in range(3)]
    found = [with_gradient(setup.likelihood, values) for values in points]
    expected = [plain_sum(case, setup, values) for values in points]
    assert np.ptp(expected) > 3
    assert np.ptp([value for value, _ in found] - np.array(expected)) < 1e-3 + 2e-6 * np.abs(expected).max()

    values, slopes = points[0], found[0][1]
    along = [np.random.default_rng(9).normal(size=part.shape) for part in (values.paths, values.constant)]
    high, low = (
        plain_sum(
            case,
            setup,
            values._replace(paths=values.paths + step * along[0], constant=values.constant + step * along[1]),
        )
        for step in (1e-5, -1e-5)
    )
    found_slope = np.sum(slopes.paths * along[0]) + slopes.constant @ along[1]
    assert found_slope == pytest.approx((high - low) / 2e-5, rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("case", ["histories", "relative windows", "coarse and merged"])
def test_the_curvature_equals_differences_of_the_gradient(case):
    setup = case_set_up(case, np.float32)
    likelihood, values = setup.likelihood, random_values(setup, 0)
    curvature = jax.jit(lambda total, at: row_curvature(total.effects(at), total.rows))
    found = jax.device_get(curvature(likelihood, values))

    def change(move):
        high, low = (values._replace(paths=values.paths + step * move) for step in (0.01, -0.01))
        return (with_gradient(likelihood, low)[1].paths - with_gradient(likelihood, high)[1].paths) / 0.02

    slopes = with_gradient(likelihood, values)[1].paths
    assert_allclose(found.path_slope + likelihood.path_events, slopes, rtol=1e-3, atol=1e-2)
    along = np.random.default_rng(0).normal(size=len(CUTS) - 1)
    for path, information in enumerate(found.path_information):
        expected = change(np.outer(np.arange(setup.paths) == path, along))[path]
        assert_allclose(information @ along, expected, atol=0.005 * np.abs(expected).max())
    baselines = np.arange(setup.paths)[:, None] < setup.strata
    assert found.information.sum() == pytest.approx(np.sum(change(baselines) * baselines), rel=0.005)


@pytest.mark.parametrize("case", ["histories", "coarse and recurrent"])
def test_splitting_rows_leaves_the_likelihood_unchanged(case):
    formula, data, options = CASES[case]
    long = data[data["right"] - data["start"] > (1 if "coarse" in case else 0.5)].iloc[:20]
    middle = long["start"] + (1 if "coarse" in case else 0.3)
    parts = [data.drop(long.index), long.assign(right=middle, event=False), long.assign(start=middle)]
    whole, split = case_set_up(case, np.float32), set_up(formula, pd.concat(parts), options, np.float32)
    assert len(split.cohort) == len(whole.cohort) + 20
    values = random_values(whole, 0)
    first, second = (with_gradient(setup.likelihood, values)[0] for setup in (whole, split))
    assert first == pytest.approx(second, rel=1e-6)


@settings(max_examples=60)
@given(st.lists(st.tuples(*2 * [st.one_of(st.floats(0, 12), st.sampled_from(CUTS.tolist()))]), min_size=1))
def test_a_stay_covers_each_interval_as_far_as_they_overlap(ends):
    start, stop = np.sort(ends, axis=1).T
    overlap = (np.minimum(stop, CUTS[1:, None]) - np.maximum(start, CUTS[:-1, None])).clip(0)
    stay = follow_up.stay(start, stop, CUTS)
    with jax.disable_jit():
        shares = jax.tree.map(lambda part: np.resize(part, 64), stay).at_risk(len(CUTS) - 1)
    assert_allclose(np.asarray(shares)[:, : len(ends)] * np.diff(CUTS)[:, None], overlap[:, :64], atol=1e-12)
