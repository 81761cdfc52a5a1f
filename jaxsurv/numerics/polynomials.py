"""Polynomials in compiled code."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def chebyshev_basis(x: Array, count: int) -> Array:
    """T_0(x) ... T_{count-1}(x) for a scalar x, held at its end values outside [-1, 1]."""
    edge = 1 - 4 * jnp.finfo(x.dtype).eps  # arccos has no derivative at 1
    return jnp.cos(jnp.arange(count, dtype=x.dtype) * jnp.arccos(jnp.clip(x, -edge, edge)))


def horner(coefficients: Array, x: Array) -> tuple[Array, Array]:
    """A power series, lowest power first, and its derivative."""
    value, slope = coefficients[-1] * x + coefficients[-2], coefficients[-1]
    for k in range(len(coefficients) - 3, -1, -1):
        value, slope = value * x + coefficients[k], slope * x + value
    return value, slope


# Row k holds the coefficients of x^k in the Lagrange weights of the points -1, 0, 1 and 2.
_CUBIC = np.linalg.inv(np.vander([-1.0, 0.0, 1.0, 2.0], increasing=True))


def cubic_pieces(values: np.ndarray) -> np.ndarray:
    """(..., n - 3, 4): the cubic through the four entries round each inner gap of the last axis."""
    return np.lib.stride_tricks.sliding_window_view(values, 4, axis=-1) @ _CUBIC.T
