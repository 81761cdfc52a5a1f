"""Quantiles under frequency weights: those of the rows repeated."""

from typing import Literal

import numpy as np


def quantiles(
    values: np.ndarray,
    levels: np.ndarray,
    weight: np.ndarray | None,
    method: Literal["linear", "lower"] = "linear",
) -> np.ndarray:
    """As `np.quantile`, whose own weights serve only another method."""
    if weight is None or (weight == 1).all():
        return np.quantile(values, levels, method=method)
    distinct, index = np.unique(values, return_inverse=True)
    counts: np.ndarray = np.cumsum(np.bincount(index, weight))
    # Weights that sum to little, such as proportions, still stand for a row at each value.
    counts = np.round(counts * max(1, len(distinct) / counts[-1]), 6)
    rank = (counts[-1] - 1) * levels
    low, high = (distinct[np.searchsorted(counts[:-1], np.floor(rank) + step, "right")] for step in (0, 1))
    inner = low if method == "lower" else low + (high - low) * (rank % 1)
    return np.select([levels == 0, levels == 1], [distinct[0], distinct[-1]], inner)
