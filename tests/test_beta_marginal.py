"""The marginal likelihood, against published values and against brute force."""

import jax
import numpy as np
import pandas as pd
import pytest
from beta_reference import Reference, simulate
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsurv as js
from jaxsurv.beta_process.coordinates import Coordinates
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.marginal import Assignment, Marginal
from jaxsurv.beta_process.pilot import first_guess
from jaxsurv.beta_process.resolution import Resolution, check_rounding
from jaxsurv.beta_process.table import tabulate
from jaxsurv.beta_process.target import log_prior

MELANOMA = "Surv(time, status) ~ thickness"
LINKS = {
    None: {},
    0.0: {"link": "exp"},
    0.6: {"link": "kappa", "kappa": 0.6},
    1.3: {"link": "kappa", "kappa": 1.3},
}


def marginal_of(definition, gamma, shortcuts=True):
    resolution = Resolution.around(definition, np.outer([0.99, 1.01], gamma)).chosen(definition)
    if not shortcuts:
        resolution &= Resolution(False, False, np.inf, 0)
    return Marginal.of(definition, Assignment.of(definition, resolution))


def log_marginal(definition, gamma, shortcuts=True):
    gamma = np.atleast_1d(gamma)
    risks = Risks.of(definition.x @ gamma, definition.fixed_kappa)
    return marginal_of(definition, gamma, shortcuts).log_likelihood(risks)


def centred(data, gamma):
    x = data.filter(like="x").to_numpy()
    return (x - x.mean(0)) @ np.atleast_1d(gamma)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"concentration": 0.01}, (-546.193509, -533.148641, -529.699825)),
        ({}, (-288.138122, -275.097715, -271.660637)),
        ({"concentration": 1000}, (-98.724581, -86.839248, -85.470002)),
        ({"concentration": "dirichlet(10)"}, (-190.530796, -177.577530, -174.324301)),
        ({"concentration": "piecewise(20, 1826, 0.5)"}, (-183.318330, -170.595444, -167.693485)),
        ({"link": "exp"}, (-286.148491, -360.973110, -654.121815)),
        ({"link": "kappa", "kappa": 1}, (-286.148491, -273.164611, -269.699427)),
    ],
)
def test_melanoma(options, expected):
    definition = js.BetaProcessModel(MELANOMA, js.datasets.melanoma(), **options).definition
    assert [log_marginal(definition, gamma) for gamma in (0, 0.5, 1)] == pytest.approx(expected, abs=1e-5)


def test_melanoma_with_delayed_entry():
    data = js.datasets.melanoma()
    data["entry"] = np.where(data.index % 3 == 0, data["time"] // 2, 0)
    definition = js.BetaProcessModel("Surv(entry, time, status) ~ thickness", data).definition
    found = [log_marginal(definition, gamma) for gamma in (0, 0.5, 1)]
    assert found == pytest.approx((-277.430963, -264.700881, -261.609548), abs=1e-5)


@settings(max_examples=40)
@given(
    rows=st.lists(st.tuples(st.integers(0, 3), st.integers(1, 3), st.booleans()), min_size=2, max_size=14),
    kappa=st.sampled_from(list(LINKS)),
    gamma=st.floats(-4, 4),
    c=st.sampled_from([0.01, 1, 30, 1000]),
    form=st.sampled_from(["constant", "decay", "piecewise"]),
)
def test_any_small_table(rows, kappa, gamma, c, form):
    start, length, event = np.array([(0, 2, True), *rows]).T
    data = pd.DataFrame(
        {"start": start, "stop": start + length, "event": event == 1, "x": np.cos(range(len(start)))}
    )
    text, function = {
        "constant": (c, lambda t: c),
        "decay": (f"decay({c}, 0.5)", lambda t: c * np.exp(-0.5 * (t / 5) ** 2)),
        "piecewise": (f"piecewise({c}, 2, 3, 3.5, {c})", lambda t: 3 if 2 < t <= 3.5 else c),
    }[form]
    options = LINKS[kappa] | {"concentration": text, "prior_hazard": "weibull(2, 5)"}
    definition = js.BetaProcessModel("Surv(start, stop, event) ~ x", data, **options).definition
    expected = Reference(data, function, lambda t: (t / 5) ** 2, kappa, (2, 3.5)).log_marginal(
        centred(data, gamma)
    )
    assert log_marginal(definition, gamma) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("kappa", "levels", "entry", "methods"),
    [
        (None, 8, False, "grid"),
        (None, 100, True, "series"),
        (0.0, 100, True, "series"),
        (1.3, 8, False, "series"),
    ],
)
def test_heavy_ties(kappa, levels, entry, methods):
    formula, data = simulate(5000, levels=levels, entry=entry)
    table = {"times": [levels / 2, levels], "values": [2, 5]}
    options = LINKS[kappa] | {"prior_hazard": table, "concentration": "decay(3, 0.2)"}
    definition = js.BetaProcessModel(formula, data, **options).definition

    def hazard(t):
        return np.maximum(4 * t / levels, 6 * t / levels - 1)

    reference = Reference(data, lambda t: 3 * np.exp(-0.2 * hazard(t)), hazard, kappa, step=0.025)
    assert getattr(marginal_of(definition, [0.4]), methods)
    expected = reference.log_marginal(centred(data, 0.4))
    assert log_marginal(definition, 0.4) == pytest.approx(expected, abs=1e-5)
    assert log_marginal(definition, 0.4, shortcuts=False) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kappa", [None, 0.0, 1.3])
@pytest.mark.parametrize(
    ("levels", "entry", "c"), [(0, False, 1), (0, True, "dirichlet(50)"), (900, True, 1000)]
)
def test_closed_forms_match_the_grid(kappa, levels, entry, c):
    definition = js.BetaProcessModel(
        *simulate(6000, 2, levels, entry), concentration=c, **LINKS[kappa]
    ).definition
    for gamma in ([0.7, 0.7], [-0.2, 1.5]):
        assert (
            len(marginal_of(definition, gamma).expansion.events.deaths)
            > len(definition.timeline.event_rows) / 4
        )
        assert log_marginal(definition, gamma) == pytest.approx(
            log_marginal(definition, gamma, False), abs=1e-4
        )


@pytest.mark.parametrize("kappa", [None, 0.6])
def test_compiled_value_and_gradient(kappa, x64):
    definition = js.BetaProcessModel(*simulate(8000, 2, 250, True), **LINKS[kappa]).definition
    gamma = np.array([0.7, 0.5])
    marginal = marginal_of(definition, gamma)
    assert marginal.grid and marginal.expansion and marginal.series

    def function(gamma, marginal, x=definition.x):
        return marginal.log_likelihood(Risks.of(x @ gamma, kappa))

    value, gradient = jax.jit(jax.value_and_grad(function))(gamma, marginal, definition.x)
    slopes = [
        (function(gamma + h, marginal) - function(gamma - h, marginal)) / 2e-5 for h in 1e-5 * np.eye(2)
    ]
    assert value == pytest.approx(function(gamma, marginal), abs=1e-7)
    assert np.asarray(gradient) == pytest.approx(slopes, abs=1e-4)


@pytest.mark.parametrize("kappa", list(LINKS))
def test_extreme_coefficients_stay_finite(kappa):
    definition = js.BetaProcessModel(MELANOMA, js.datasets.melanoma(), **LINKS[kappa]).definition
    assert np.isfinite([log_marginal(definition, gamma) for gamma in (-50, 50)]).all()


def test_late_entrants_who_swamp_the_sums_are_refused():
    data = {"a": [0, 0, 0, 5], "b": [1, 2, 9, 6], "d": [1, 1, 0, 1], "x": [0, 0, 0, 1]}
    definition = js.BetaProcessModel("Surv(a, b, d) ~ x", data, link="exp").definition
    check_rounding(definition, np.array([[-60.0], [20.0]]))
    with pytest.raises(js.InputError, match="enter late"):
        check_rounding(definition, np.array([[0.0], [60.0]]))


def test_order_units_splits_and_empty_rows_change_nothing():
    formula, data = simulate(60, levels=30, entry=True)
    half = (data["start"] + data["stop"]) / 2
    split = pd.concat([data.assign(stop=half, event=False), data.assign(start=half)])
    empty = pd.concat([data, data[:3].assign(start=4.5, stop=4.5, event=False, x0=9.0)])
    rounded = data.assign(stop=(data["stop"] + 0.1 * data.index) - 0.1 * data.index)
    rescaled = data.assign(start=data["start"] / 365.25, stop=data["stop"] / 365.25, x0=data["x0"] + 2000)
    tables = (data, data.sample(frac=1, random_state=0), split, empty, rounded, rescaled)
    values = [log_marginal(js.BetaProcessModel(formula, table).definition, 0.8) for table in tables]
    assert values == pytest.approx([values[0]] * len(values), abs=1e-7)


@pytest.mark.parametrize("kappa", [None, 0.0, 1.3])
def test_a_resolution_holds_near_its_region_and_not_far_away(kappa):
    definition = js.BetaProcessModel(*simulate(3000, 2), **LINKS[kappa]).definition
    square = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    chosen = Resolution.around(definition, 0.7 + 0.2 * square).chosen(definition)
    assert chosen.suffices(Resolution.around(definition, 0.7 + 0.1 * square))
    assert not chosen.suffices(Resolution.around(definition, 2 + 0.1 * square))


@pytest.mark.parametrize("priors", [None, "jeffreys", {"thickness": "student_t(3, 0.5, 0.2)"}])
def test_the_table_of_one_coefficient(priors, x64):
    definition = js.BetaProcessModel(MELANOMA, js.datasets.melanoma(), priors=priors).definition
    table, x = tabulate(definition, first_guess(definition)), definition.x[:, 0]

    def expected_prior(gamma):
        if priors == "jeffreys":
            return np.log(np.mean((x / (1 + np.exp(gamma * x))) ** 2)) / 2
        return -2 * np.log1p(((gamma - 0.5) / 0.2) ** 2 / 3) if priors else -((gamma * x.std() / 5) ** 2) / 2

    gammas = np.linspace(0, 2.2, 12)
    found = jax.jit(jax.vmap(lambda point, table: table.log_density(point), (0, None)))(
        (gammas[:, None] - table.centre) / table.radius, table
    )
    assert np.ptp(found - np.array([log_marginal(definition, g) + expected_prior(g) for g in gammas])) < 1e-6


def test_the_jacobian_of_the_coordinates_that_follow_kappa():
    coordinates = Coordinates.of(js.BetaProcessModel(*simulate(200, 2), link="kappa").definition)
    for first in (-7.1, -2.6, 0.1, 4.9, 6.3):
        point = np.array([first, 0.4, -1.2])
        changes = [
            np.concatenate(coordinates(point + h)[:2]) - np.concatenate(coordinates(point - h)[:2])
            for h in 1e-6 * np.eye(3)
        ]
        volume = np.linalg.det(changes) / 2e-6**3 / np.linalg.det(coordinates.root)
        assert np.log(volume) == pytest.approx(coordinates(point)[2], abs=1e-6)


def test_an_intercept_and_a_chosen_centre():
    formula, data = simulate(20, levels=5)
    options = {"intercept": True, "centre": {"x0": 2}, "prior_hazard": 0.4}
    expected = Reference(data, lambda t: 1, lambda t: 0.4 * t).log_marginal(0.7 * (data["x0"] - 2) + 1.5)
    definition = js.BetaProcessModel(formula, data, **options).definition
    assert log_marginal(definition, [0.7, 1.5]) == pytest.approx(expected, abs=1e-5)


def test_jeffreys_prior_of_several_coefficients(x64):
    x, gamma = np.random.default_rng(0).normal(size=(30, 3)) * [1, 1e3, 1e-2], np.array([1, -2e-3, 40])
    information = np.mean([np.outer(row, row) / (1 + np.exp(row @ gamma)) ** 2 for row in x], axis=0)
    assert float(log_prior(gamma, x.T, None)) == pytest.approx(np.linalg.slogdet(information)[1] / 2)
