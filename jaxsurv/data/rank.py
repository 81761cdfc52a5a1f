"""Checks that each design column has an effect of its own, whatever its unit and origin."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.errors import InputError, quoted

# The relative error in a value that was computed in a few steps or saved with 15 digits.
_ROUNDING = 1e-14
_BLOCK_ROWS = 4096


def check_rank(x: np.ndarray, names: Sequence[str], within: str = "") -> None:
    """Refuse a column that is constant, or a linear function of those before it, to within rounding."""
    rows, count = x.shape
    low, high = x.min(axis=0), x.max(axis=0)
    magnitude = np.maximum(np.abs(low), np.abs(high))
    half_range = high / 2 - low / 2
    for name, value, constant in zip(names, low, half_range <= _ROUNDING * magnitude, strict=True):
        if constant:
            remedy = "Merge levels that never occur together, or remove" if "]:" in name else "Remove"
            raise InputError(f"`{name}` is constant: every row has {value:g}. {remedy} the term.")
    if count >= rows:
        raise InputError(
            f"The formula gives {count:,} columns for only {rows:,} rows. Use fewer terms or levels."
        )

    # QR by blocks of rows: no copy of x, and unlike a Gram matrix it does not square the condition number.
    middle, step = low / 2 + high / 2, max(_BLOCK_ROWS, 8 * count)
    triangle: Any = np.empty((0, count + 1))
    for start in range(0, rows if count > 1 else 0, step):
        block = (x[start : start + step] - middle) / half_range
        triangle = np.linalg.qr(np.vstack([triangle, np.c_[np.ones(len(block)), block]]), mode="r")
    triangle = triangle[1:, 1:] / np.sqrt(rows)

    noise = _ROUNDING * (magnitude / half_range + 100)
    inverse = np.zeros((count, count))
    for index in range(len(triangle)):
        weights, residual = inverse[:index, :index] @ triangle[:index, index], triangle[index, index]
        if index and abs(residual) <= noise[index] + np.abs(weights) @ noise[:index]:
            others = list(compress(names, np.abs(weights) >= 1e-4 * np.abs(weights).max()))
            relation = "duplicates" if len(others) == 1 else "is a linear combination of"
            raise InputError(
                f"`{names[index]}` {relation} {quoted(others)}, up to unit and origin{within}, "
                "so their effects cannot be told apart. Remove one of them."
            )
        inverse[: index + 1, index] = np.append(-weights, 1) / residual


def check_rank_within(x: np.ndarray, names: Sequence[str], stratum: np.ndarray) -> None:
    """The same where each stratum has a level of its own."""
    # Differences from one row of the stratum are exact where a mean would leave rounding noise.
    first = pd.Series(np.arange(len(x))).groupby(stratum).transform("first").to_numpy()
    within, magnitude = x - x[first], np.abs(x).max(axis=0)
    for name in compress(names, np.abs(within).max(axis=0) <= 2 * _ROUNDING * magnitude):
        raise InputError(
            f"`{name}` is constant within each stratum, so the strata's baselines hold its effect. "
            "Remove it, or remove `strata()`."
        )
    check_rank(within + magnitude, names, " in each stratum")
