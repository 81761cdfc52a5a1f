"""Survival averaged over a log-normal frailty: S(H) = E exp(-H e^Z), with Z ~ N(0, v).

Curves need -log S to a small relative error however small H is, and at very many H for each v. So

    -log S = y (y + c) exp(p(y / (y + c))) / (c (e^v - 1)),    y = log(1 + a H),    a = e^(v / 2) (e^v - 1),

where the polynomial p is fitted for each v. With p = 0 this has the right slope at 0 and the right growth.
"""

from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev
from scipy.special import wrightomega

from jaxsurv.numerics.polynomials import horner
from jaxsurv.numerics.span import chebyshev_fit, chebyshev_nodes

VARIANCES = (1e-8, 36.0)  # others are held at these
_TERMS = 16
_VARIANCE_TERMS = 32
_REACH = 0.93  # of y / (y + c); S is negligible there, and p is held beyond
_PIVOT = 3.0  # the table is a polynomial in v / (v + _PIVOT)
_STRETCH = 2 * (VARIANCES[1] + _PIVOT) / VARIANCES[1]


class Marginal(NamedTuple):
    """Its arrays have the shape of the variances, which is broadcast against that of H."""

    variance: Any
    rate: Any  # a
    bend: Any  # c
    scale: Any
    polynomial: Any  # the powers, lowest first, are on a further leading axis

    @classmethod
    def of(cls, variance: np.ndarray) -> "Marginal":
        v = variance.clip(*VARIANCES)
        basis = chebyshev.chebvander(_STRETCH * v / (v + _PIVOT) - 1, _VARIANCE_TERMS - 1)
        return cls(*(a.astype(np.float32) for a in (v, *_constants(v), np.moveaxis(basis @ _table(), -1, 0))))

    def __call__(self, cumulative: Array) -> tuple[Array, Array]:
        """-log S(H), and its slope: the survivors' mean of e^Z."""
        scaled = jnp.minimum(self.rate * cumulative, 1e37)
        series = scaled * (1 - scaled * (1 / 2 - scaled * (1 / 3 - scaled * (1 / 4 - scaled / 5))))
        y = jnp.where(scaled < 0.06, series, jnp.log(1 + scaled))
        share = y / (y + self.bend)
        p, slope = horner(self.polynomial, jnp.minimum(share * (2 / _REACH) - 1, 1))
        size = self.scale * jnp.exp(p)
        growth = 2 * y + self.bend + share * slope * (self.bend * (2 / _REACH))
        return size * y * (y + self.bend), size * growth * (self.rate / (1 + scaled))


def _constants(v: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    bend = 2 + v / 4 + v**2 / 40
    return np.exp(v / 2) * np.expm1(v), bend, 1 / (bend * np.expm1(v))


@cache
def _table() -> np.ndarray:
    """(_VARIANCE_TERMS, _TERMS): p's coefficients, each as a Chebyshev series in the variance."""
    place = (1 + chebyshev_nodes(_VARIANCE_TERMS)[:, None]) / _STRETCH
    v, share = _PIVOT * place / (1 - place), _REACH * (1 + chebyshev_nodes(_TERMS)) / 2
    rate, bend, scale = _constants(v)
    y = bend * share / (1 - share)
    p = np.log(_by_quadrature(np.expm1(y) / rate, v) / (scale * y * (y + bend)))
    return chebyshev_fit(np.array([chebyshev.cheb2poly(series) for series in chebyshev_fit(p.T).T]))


def _by_quadrature(cumulative: np.ndarray, v: np.ndarray) -> np.ndarray:
    """-log S, by the trapezoid rule about the integrand's peak, which lies at -w."""
    w, step = wrightomega(np.log(v * cumulative)), 0.05
    u = np.arange(-9, 15, step)
    z = np.sqrt(v)[..., None] * u
    lost = np.expm1(-(w / v)[..., None] * (np.expm1(z) - z)) @ np.exp(-(u**2) / 2) * step / np.sqrt(2 * np.pi)
    return w * (w + 2) / (2 * v) - np.log1p(lost)
