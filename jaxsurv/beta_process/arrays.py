"""Operations on NumPy and JAX arrays alike, so that sampling and prediction share their formulas."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np


def library(array: Any) -> Any:
    return array.__array_namespace__()


def take(values: Any, index: Any) -> Any:
    """Rows of `values`."""
    if isinstance(values, np.ndarray):
        return values[index]
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def group_sums(values: Any, group: Any, groups: int) -> Any:
    """Sum the rows of `values` by their `group`, which is sorted and skips none."""
    if len(values) == groups:
        return values
    if isinstance(values, np.ndarray):
        return np.add.reduceat(values, np.searchsorted(group, np.arange(groups)))
    zeros = library(values).zeros((groups, *values.shape[1:]))
    return zeros.at[group].add(values, indices_are_sorted=True, mode="promise_in_bounds")


def running_sums(values: Any) -> Any:
    """Down the first axis."""
    if isinstance(values, np.ndarray):
        return np.cumsum(values, axis=0)
    from jax import lax

    def in_turn(values: Any) -> Any:  # on a CPU, several times faster than XLA's parallel form
        return lax.scan(lambda total, value: (total + value,) * 2, lax.full_like(values[0], 0), values)[1]

    return lax.platform_dependent(values, cpu=in_turn, default=lax.cumsum)


def with_gradient(pull_back: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Differentiate f(values, *constants) by `pull_back(cotangent, values, *constants)`.

    Automatic differentiation would store every intermediate array, and memory traffic is the main cost.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(values: Any, *constants: Any) -> Any:
            if isinstance(values, np.ndarray):
                return function(values, *constants)
            from jax import custom_vjp

            custom = custom_vjp(function)
            custom.defvjp(
                lambda *arguments: (function(*arguments), arguments),
                lambda arguments, cotangent: (pull_back(cotangent, *arguments), *[None] * len(constants)),
            )
            return custom(values, *constants)

        return call

    return decorate


def held(values: Any) -> Any:
    """`values` as a constant to differentiation."""
    if isinstance(values, np.ndarray):
        return values
    from jax.lax import stop_gradient

    return stop_gradient(values)


def log_sum_exp(terms: Any) -> Any:
    """Over the last axis."""
    xp, top = library(terms), held(terms).max(-1)
    return top + xp.log(xp.exp(terms - top[..., None]).sum(-1))


def polynomial(coefficients: Any, z: Any) -> Any:
    """c_0 + c_1 z + ..., by (row, point), with a row of `coefficients` for each row."""
    total = 0.0
    for m in reversed(range(coefficients.shape[1])):
        total = total * z + coefficients[:, m : m + 1]
    return total


def powers(values: Any, count: int) -> list[Any]:
    """The first `count` powers."""
    found = [values]
    while len(found) < count:
        found.append(found[-1] * values)
    return found
