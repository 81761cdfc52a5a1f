"""Chebyshev series over an interval of log ranges, on the host."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

MOST_NODES = 128


def chebyshev_nodes(count: int) -> np.ndarray:
    return np.cos(np.pi * (np.arange(count) + 0.5) / count)


def chebyshev_fit(values: np.ndarray) -> np.ndarray:
    """The series through `values`, whose first axis runs over `chebyshev_nodes`."""
    count = len(values)
    return np.tensordot(np.linalg.inv(chebyshev.chebvander(chebyshev_nodes(count), count - 1)), values, 1)


@dataclass(frozen=True)
class Span:
    """An interval of log ranges, mapped to [-1, 1]."""

    low: float
    high: float

    def range_at(self, place: Any) -> Any:
        return np.exp(self.low + (self.high - self.low) * (place + 1) / 2)

    def place_of(self, log_range: Any) -> Any:
        return 2 * (log_range - self.low) / (self.high - self.low) - 1

    def nodes(self, count: int) -> np.ndarray:
        """The ranges at the Chebyshev nodes."""
        return self.range_at(chebyshev_nodes(count))
