"""Operations on NumPy and JAX arrays alike, so that sampling and prediction share their formulas."""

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


def powers(values: Any, count: int) -> list[Any]:
    """The first `count` powers."""
    found = [values]
    while len(found) < count:
        found.append(found[-1] * values)
    return found
