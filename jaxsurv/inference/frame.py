"""A change of variable that makes a posterior close to a standard normal."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import linalg


class Skew(NamedTuple):
    """A monotone map for each hyperparameter, with slope 1 + `amount` far below `pivot` and 1 - it above.

    The posterior of an sd near zero ends in a cliff on the right, which would force tiny steps.
    """

    amount: Any
    pivot: Any
    width: Any

    def _radius(self, x: Any) -> Any:
        return (self.width**2 + (x - self.pivot) ** 2) ** 0.5

    def change(self, x: Any) -> Any:
        return self.amount * (self.width - self._radius(x))

    def log_slope(self, x: Array) -> Array:
        return jnp.sum(jnp.log1p(-self.amount * (x - self.pivot) / self._radius(x)))

    def inverse(self, mapped: np.ndarray) -> np.ndarray:
        offset, flatness = mapped - self.pivot - self.amount * self.width, 1 - self.amount**2
        return self.pivot + (offset + self.amount * np.sqrt(offset**2 + flatness * self.width**2)) / flatness


class Frame(NamedTuple):
    """point = shift + scale * y, except for the `dense` coordinates, where point = shift + root @ y.

    The first coordinates are the hyperparameters, and are dense. The others follow them: the dense ones
    along a curve, through `bend`, and the rest along a line, through `coupling`. Last, the hyperparameters
    are skewed.
    """

    shift: Any  # (size,)
    scale: Any  # (size,), zero at `dense`
    dense: Any  # (k,) indices
    root: Any  # (k, k)
    coupling: Any  # (hyperparameters, size), zero at `dense`
    bend: Any  # (hyperparameters, k), zero at the hyperparameters
    vertex: Any  # (hyperparameters,): where each curve turns
    reach: Any  # (hyperparameters,): how far from there it straightens out
    skew: Skew

    @classmethod
    def identity(cls, size: int, dense: np.ndarray, hypers: int) -> "Frame":
        scale, k = np.ones(size), len(dense)
        scale[dense] = 0
        straight = np.zeros((hypers, k)), np.zeros(hypers), np.ones(hypers)
        return cls(
            np.zeros(size),
            scale,
            dense.astype(np.int32),
            np.eye(k),
            np.zeros((hypers, size)),
            *straight,
            Skew(np.zeros(hypers), np.zeros(hypers), np.ones(hypers)),
        )

    @property
    def hypers(self) -> int:
        return len(self.coupling)

    def curves(self, offsets: Any) -> Any:
        """A hyperbola in each hyperparameter, given its offset from `shift`."""
        return (1 + ((offsets + self.shift[: self.hypers] - self.vertex) / self.reach) ** 2) ** 0.5

    def _parts(self, y: Any, dense_y: Any) -> tuple[Any, Any]:
        leading = dense_y @ self.root.T
        offsets = leading[..., : self.hypers]
        return self.shift + self.scale * y + offsets @ self.coupling, leading + self.curves(
            offsets
        ) @ self.bend

    def __call__(self, y: Array) -> tuple[Array, Array]:
        """The point, and the log of the Jacobian's determinant up to a constant."""
        promises: dict[str, Any] = {"mode": "promise_in_bounds", "unique_indices": True}
        rest, leading = self._parts(y, y.at[self.dense].get(**promises))
        hypers = self.shift[: self.hypers] + leading[: self.hypers]
        leading = leading.at[: self.hypers].add(self.skew.change(hypers))
        return jnp.asarray(rest).at[self.dense].add(leading, **promises), self.skew.log_slope(hypers)

    def points(self, y: np.ndarray) -> np.ndarray:
        """The map on the host, by row."""
        points, leading = self._parts(y, y[:, self.dense])
        points[:, self.dense] += leading
        points[:, : self.hypers] += self.skew.change(points[:, : self.hypers])
        return points

    def whiten(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `points`."""
        centred = points - self.shift
        centred[:, : self.hypers] = self.skew.inverse(points[:, : self.hypers]) - self.shift[: self.hypers]
        offsets = centred[:, : self.hypers]
        y = (centred - offsets @ self.coupling) / np.where(self.scale, self.scale, 1)
        y[:, self.dense] = linalg.solve(
            self.root, (centred[:, self.dense] - self.curves(offsets) @ self.bend).T
        ).T
        return y

    def slopes(self, gradients: np.ndarray) -> np.ndarray:
        """Gradients in y from gradients in the points, for a frame with no bend or skew."""
        leading = gradients[:, self.dense]
        leading[:, : self.hypers] += gradients @ self.coupling.T
        slopes = gradients * self.scale
        slopes[:, self.dense] = leading @ self.root
        return slopes
