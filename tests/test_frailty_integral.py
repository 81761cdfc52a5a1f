"""The integral over the individual frailty, against adaptive quadrature."""

from functools import cache

import jax
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_less
from scipy import special

from jaxsurv.numerics.frailty_integral import frailty_integral, log_frailty_integral

pytestmark = pytest.mark.usefixtures("x64")

# By the frailty's sd, the stated worst error of a subject's log likelihood.
STATED_ERROR = {
    1e-6: 1e-12,
    1e-3: 1e-12,
    0.1: 2e-10,
    0.5: 5e-9,
    1: 2e-7,
    1.5: 2e-6,
    2: 5e-6,
    3: 5e-5,
    5: 1e-3,
    10: 4e-2,
}
# And of its derivatives in the log hazard and the variance.
SLOPE_ERROR = {
    1e-6: 1e-8,
    1e-3: 3e-8,
    0.1: 1e-7,
    0.5: 3e-7,
    1: 2e-6,
    1.5: 3e-6,
    2: 1e-5,
    3: 2e-4,
    5: 1e-3,
    10: 2e-2,
}

integral = jax.jit(frailty_integral)


@cache
def exact(sd):
    """Events, log hazards, and the integral with its two derivatives."""
    scale = max(sd / 3, 1)
    dense = np.arange(-24, 12.1, 0.75) * scale
    cases = [(d, h) for d in (0, 1) for h in (-200, -60, *(dense - d * sd**2 / 2), 25, 60)]
    cases += [(d, h) for d in (3, 100, 10_000) for h in (-60, -20, -5, 0, np.log(d), 12, 25, 60)]
    events, log_hazard = np.array(cases, np.float32).astype(float).T
    values = [oracles.frailty_integral(*case, sd**2, True) for case in zip(events, log_hazard, strict=True)]
    return events, log_hazard, np.transpose(values)


def test_the_quadrature_agrees_with_gauss_hermite():
    z, weights = special.roots_hermitenorm(150)

    def hermite(x):
        return np.log(weights @ np.exp(2 * x[1] ** 0.5 * z - np.exp(x[0] + x[1] ** 0.5 * z)) / weights.sum())

    expected = [hermite([0.3, 0.4]), *oracles.gradient(hermite, [0.3, 0.4])]
    assert_allclose(oracles.frailty_integral(2, 0.3, 0.4, True), expected, rtol=1e-7)


@pytest.mark.parametrize(("dtype", "rounding"), [(np.float64, 1e-12), (np.float32, 5e-6)])
@pytest.mark.parametrize("sd", STATED_ERROR)
def test_stated_error(sd, dtype, rounding):
    events, log_hazard, expected = exact(sd)
    found = integral(events.astype(dtype), log_hazard.astype(dtype), dtype(sd**2), dtype(sd**2))
    assert {part.dtype for part in found} == {np.dtype(dtype)}
    errors, rounded = np.abs(found - expected), rounding * (1 + np.abs(expected))
    assert_array_less(errors[0], STATED_ERROR[sd] + rounded[0])
    assert_array_less(errors[1], SLOPE_ERROR[sd] + rounded[1])
    # The square of events less expected events is part of this one, and so is that difference's rounding.
    cancelled = rounding * events * np.abs(events + expected[1])
    assert_array_less(errors[2], SLOPE_ERROR[sd] + 2 * rounded[2] + cancelled)


@pytest.mark.parametrize(
    ("typical", "ratios", "error"),
    [
        (0.25, (0.1, 2), 1e-5),
        (0.25, (2, 10), 3e-3),
        (1, (0.1, 2), 4e-4),
        (1, (2, 4), 5e-3),
        (4, (0.1, 2), 6e-3),
    ],
)
def test_a_variance_for_each_row(typical, ratios, error):
    cases = [(d, h, typical * r) for d in (0, 1) for h in range(-12, 5) for r in np.geomspace(*ratios, 3)]
    expected = np.transpose([oracles.frailty_integral(*case, True) for case in cases])
    errors = np.abs(integral(*np.array(cases, float).T, np.float64(typical)) - expected).max(1)
    assert_array_less(errors, [error, 2 * error, 10 * error])


@pytest.mark.parametrize("sd", [0.1, 1, 5, 20])
def test_the_gradient_is_that_of_the_value(sd):
    """Whatever the value's own error is, and past the sd at which the remainder is frozen."""
    events = np.array([0.0, 1, 1, 40])

    @jax.jit
    def total(x):
        return log_frailty_integral(events, x[1:], x[0] ** 2, x[0] ** 2).sum()

    point = np.array([sd, -1.0, 0.5, -6, 3])
    assert_allclose(jax.grad(total)(point), oracles.gradient(total, point), rtol=1e-5, atol=1e-7)


@given(
    st.sampled_from([0, 1, 2, 10_000]),
    st.floats(-1e4, 1e4),
    st.floats(-30, 8),
    st.sampled_from([np.float32, np.float64]),
)
def test_never_above_the_peak_of_the_integrand(events, log_hazard, log_sd, dtype):
    """exp(d Z - H e^Z) is at most (d / e H)^d, at any hazard and sd that the sampler can propose."""
    log_hazard, variance = dtype(log_hazard), dtype(np.exp(2 * log_sd))
    value = float(integral(dtype(events), log_hazard, variance, variance).value)
    bound = special.xlogy(events, events) - events * (1 + float(log_hazard))
    assert not value > bound + 1 + 1e-5 * abs(bound)
