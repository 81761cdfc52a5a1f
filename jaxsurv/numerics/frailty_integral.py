"""The integral over a log-normal frailty: log E exp(d Z - H e^Z), with Z ~ N(0, v).

The integrand peaks at z = d v - w, where w is Lambert's W of v H exp(d v). With h = w / v,

    log E = d z - h - z^2 / (2 v) - log(1 + w) / 2 + r(w, v).

All but r is Laplace's approximation. r is small and smooth, and depends on d and H only through w, so
one polynomial in t = sqrt(w / (1 + w)) serves every subject. It is fitted once to a fine quadrature.
"""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev

from jaxsurv.numerics import polynomials
from jaxsurv.numerics.span import chebyshev_fit, chebyshev_nodes

TERMS = 14
VARIANCE_TERMS = 32
LARGEST_VARIANCE = 100.0  # r is frozen past an sd of 10
_PIVOT = 3.0  # the table is a polynomial in v / (v + _PIVOT)
_STRETCH = 2 * (LARGEST_VARIANCE + _PIVOT) / LARGEST_VARIANCE


class Integral(NamedTuple):
    value: Array
    d_log_hazard: Array
    d_variance: Array


@jax.custom_jvp
def log_frailty_integral(events: Array, log_hazard: Array, variance: Array, typical: Array) -> Array:
    """log E exp(events Z - exp(log_hazard + Z)) for each subject, with Z ~ N(0, variance).

    `variance` is a scalar or has one value per subject. The remainder r is expanded about the scalar
    `typical`, which is `variance` itself when that is a scalar.
    """
    return frailty_integral(events, log_hazard, variance, typical).value


@log_frailty_integral.defjvp
def _tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    result = frailty_integral(*primals)
    return result.value, result.d_log_hazard * tangents[1] + result.d_variance * tangents[2]


def frailty_integral(events: Array, log_hazard: Array, variance: Array, typical: Array) -> Integral:
    """The log integral with its two partial derivatives."""
    log_variance = jnp.log(variance)
    w, log_w = _lambert_of_exp(log_variance + log_hazard + events * variance)
    # The first form cancels when there are many events, the second when the variance is small.
    peak = jnp.where(w < 1, events * variance - w, log_w - log_variance - log_hazard)
    expected = jnp.exp(log_hazard + peak)
    shrink = 1 / (1 + w)
    t = jnp.sqrt(w * shrink)

    level, slope = _remainder_polynomial(typical).astype(t.dtype)
    p, dp = polynomials.horner(level, 2 * t - 1)
    q, dq = polynomials.horner(slope, 2 * t - 1)
    if variance.ndim:
        p, dp = p + (variance - typical) * q, dp + (variance - typical) * dq
    bump = t * (1 - t)
    # r = v bump p, and this is w (dr/dw) / v.
    bend = 0.5 * t * shrink * ((1 - 2 * t) * p + 2 * bump * dp)

    residual = events - expected
    return Integral(
        value=0.5 * peak * (events + expected) - expected + 0.5 * jnp.log(shrink) + variance * bump * p,
        # Ending on a division makes XLA store this, where it would repeat the polynomials in every user.
        d_log_hazard=(variance * bend - 0.5 * w * shrink - expected * (1 + w)) / (1 + w),
        d_variance=0.5 * residual**2
        + shrink * (1 + events * variance) * (bend - 0.5 * expected * shrink)
        + bump * (p + variance * q),
    )


def _lambert_of_exp(x: Array) -> tuple[Array, Array]:
    """The w with w + log w = x, and its log. exp(x) itself is never formed, since it overflows."""
    x = jnp.maximum(x, -60)
    small = jnp.exp(jnp.minimum(x, 20))
    soft = jnp.where(x < -5, small, jnp.maximum(x, jnp.log(1 + small)))
    w = soft * (1 - jnp.log(1 + soft) / (2 + soft))
    for _ in range(1 if x.dtype == jnp.float32 else 2):  # Halley's method, from within 2%
        log_w = jnp.log(w)
        gap = x - w - log_w
        step = gap * (1 + w) / ((1 + w) ** 2 - 0.5 * gap)
        w, log_w = w + w * step, log_w + step * (1 - step * (0.5 - step / 3))
    return w, log_w


def _remainder_polynomial(variance: Array) -> Array:
    """Power-series coefficients of r / (v t (1 - t)) in 2 t - 1, and their derivatives in v."""
    v = jnp.minimum(variance, LARGEST_VARIANCE)
    place = _STRETCH * v / (v + _PIVOT) - 1
    value, d_place = _remainder_table() @ polynomials.chebyshev_basis(place, VARIANCE_TERMS)
    scale = 1 / (variance + _PIVOT)
    d_place = jnp.where(variance < LARGEST_VARIANCE, d_place * _STRETCH * _PIVOT * scale**2, 0)
    return jnp.stack([value * scale, (d_place - value * scale) * scale])


@cache
def _remainder_table() -> np.ndarray:
    """(2, TERMS, VARIANCE_TERMS): a Chebyshev series in the variance, and that of its derivative."""
    t = (1 + chebyshev_nodes(64)) / 2
    share = (1 + chebyshev_nodes(VARIANCE_TERMS)) / _STRETCH
    variances = _PIVOT * share / (1 - share)
    remainder = np.stack([_remainder(t**2 / (1 - t**2), v) for v in variances], axis=1) / share
    basis = chebyshev.chebvander(2 * t - 1, TERMS - 1) * (t * (1 - t))[:, None]
    fitted = np.linalg.lstsq(basis, remainder, rcond=None)[0]
    powers = np.stack([chebyshev.cheb2poly(column) for column in fitted.T])
    series = chebyshev_fit(powers)
    return np.stack([series.T, np.pad(chebyshev.chebder(series), ((0, 1), (0, 0))).T])


def _remainder(w: np.ndarray, variance: float) -> np.ndarray:
    """r(w, v) by the trapezoid rule, which converges geometrically on this integrand."""
    w = w[:, None]
    width = np.sqrt(variance / (1 + w))
    left = 9 * width + np.minimum(9 * np.sqrt(variance), 40 * variance / w)
    step = (left + 9 * width) / 400
    z = step * np.arange(401) - left
    total = np.exp(-(z**2 / 2 + w * (np.expm1(z) - z)) / variance).sum(axis=1, keepdims=True)
    return np.log(total * step / (width * np.sqrt(2 * np.pi)))[:, 0]
