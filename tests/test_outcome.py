"""A subject's likelihood under windows and background hazards, against a fine quadrature."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

from jaxsurv.numerics.outcome import Ending, log_outcome

pytestmark = pytest.mark.usefixtures("x64")

EVENTS, LOG_HAZARD, LOG_GAP = np.array(
    list(itertools.product([0, 1, 6], [-69, -9, -5, -3, -1.5, 0, 1, 3], np.arange(-16, 5, 0.5)))
).T


def by_quadrature(sd, closes, windowed, background, log_hazard=LOG_HAZARD, log_gap=LOG_GAP):
    standard = np.linspace(-14, 22, 1500)[:, None]
    z = sd * standard
    either = np.exp(log_gap + z) + background
    closing = np.where(closes, np.log(np.where(windowed, -np.expm1(-either), either)), 0)
    terms = EVENTS * z - np.exp(log_hazard + z) + closing - standard**2 / 2
    return logsumexp(terms, axis=0) - logsumexp(-(standard**2) / 2)


@jax.jit
def with_slopes(events, log_hazard, log_gap, variance, ending):
    def total(*logs):
        each = log_outcome(
            events, logs[0], variance if variance is None else (variance,) * 2, ending, logs[1]
        )
        return each.sum(), each

    slopes, each = jax.grad(total, (0, 1), has_aux=True)(log_hazard, log_gap)
    return each, *slopes


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("form", ["windows", "background", "both"])
def test_values_and_slopes_match_quadrature(form, dtype):
    random = np.random.default_rng(0)
    closes = random.random(len(EVENTS)) < 0.9
    windowed = closes & (random.random(len(EVENTS)) < {"windows": 1, "background": 0, "both": 0.7}[form])
    background = np.exp(random.uniform(-12, 1, len(EVENTS))) * (random.random(len(EVENTS)) < 0.9)
    background *= form != "windows"
    ending = Ending(
        closes, windowed if windowed.any() else None, background.astype(dtype) if background.any() else None
    )
    for sd, error in [(0, 1e-5), (1e-6, 2e-5), (0.3, 2e-5), (1, 5e-5), (1.5, 2e-4)]:
        arrays = (a.astype(dtype) for a in (EVENTS, LOG_HAZARD, LOG_GAP))
        value, *slopes = with_slopes(*arrays, jnp.asarray(sd**2, dtype) if sd else None, ending)
        case = sd, closes, windowed, background
        assert value.dtype == dtype
        np.testing.assert_allclose(value, by_quadrature(*case), atol=error, rtol=5e-6)
        for slope, (name, at) in zip(
            slopes, {"log_hazard": LOG_HAZARD, "log_gap": LOG_GAP}.items(), strict=True
        ):
            high, low = (by_quadrature(*case, **{name: at + step}) for step in (1e-5, -1e-5))
            np.testing.assert_allclose(slope, (high - low) / 2e-5, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("variance", [None, 1e-15, 1.0, 1e4])
def test_absurd_hazards_never_look_likely(variance):
    logs = np.array(list(itertools.product([-200, -69, 0, 30, 85], repeat=2)), np.float32).T
    yes = np.ones(logs.shape[1], bool)
    variance = variance and np.float32(variance)
    value = with_slopes(np.zeros_like(logs[0]), *logs, variance, Ending(yes, yes))[0]
    assert (value < 0.05).all()
