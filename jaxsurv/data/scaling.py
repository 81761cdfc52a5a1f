"""The location and scale of each design column, which make defaults and arithmetic free of units."""

from dataclasses import dataclass

import numpy as np

_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class Scaling:
    mean: np.ndarray
    sd: np.ndarray
    spread: np.ndarray  # the sd, but half the gap of a two-valued column, however rare one value is
    correlation: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, share: np.ndarray | None = None) -> "Scaling":
        """`share` weights the rows."""
        share = None if share is None or (share == 1).all() else share / share.mean()
        mean, low, high = x.mean(0) if share is None else share @ x / len(x), x.min(0), x.max(0)
        products, two_valued = np.zeros((len(mean), len(mean))), np.ones(len(mean), bool)
        for start in range(0, len(x), _ROWS_AT_ONCE):
            part = x[start : start + _ROWS_AT_ONCE]
            two_valued &= ((part == low) | (part == high)).all(0)
            part = (part - mean) / (high - low)
            if share is not None:
                part *= np.sqrt(share[start : start + _ROWS_AT_ONCE, None])
            products += part.T @ part
        norm = np.sqrt(np.diag(products))
        sd = (high - low) * norm / np.sqrt(len(x))
        return cls(mean, sd, np.where(two_valued, (high - low) / 2, sd), products / np.outer(norm, norm))

    @property
    def inflation(self) -> np.ndarray:
        """Each column's variance inflation factor."""
        return np.diag(np.linalg.inv(self.correlation)).clip(1)
