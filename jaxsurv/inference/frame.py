"""An affine change of variable that makes a posterior close to a standard normal."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import linalg


class Frame(NamedTuple):
    """point = shift + scale * y, except for the `dense` coordinates, where point = shift + root @ y.

    The other coordinates also follow the first few dense ones, the hyperparameters, through `coupling`.
    """

    shift: Any  # (size,)
    scale: Any  # (size,), zero at `dense`
    dense: Any  # (k,) indices
    root: Any  # (k, k)
    coupling: Any  # (hyperparameters, size), zero at `dense`

    @classmethod
    def identity(cls, size: int, dense: np.ndarray, hypers: int) -> "Frame":
        scale = np.ones(size)
        scale[dense] = 0
        return cls(
            np.zeros(size), scale, dense.astype(np.int32), np.eye(len(dense)), np.zeros((hypers, size))
        )

    def __call__(self, y: Array) -> Array:
        promises: dict[str, Any] = {"mode": "promise_in_bounds", "unique_indices": True}
        leading = self.root @ y.at[self.dense].get(**promises)
        rest = self.shift + self.scale * y + self._following(leading)
        return jnp.asarray(rest).at[self.dense].add(leading, **promises)

    def _following(self, offsets: Any) -> Any:
        return offsets[..., : len(self.coupling)] @ self.coupling

    def points(self, y: np.ndarray) -> np.ndarray:
        """The map on the host, by row."""
        leading = y[:, self.dense] @ self.root.T
        points = self.shift + self.scale * y + self._following(leading)
        points[:, self.dense] += leading
        return points

    def whiten(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `points`."""
        centred = points - self.shift
        centred -= self._following(centred)
        y = centred / np.where(self.scale, self.scale, 1)
        y[:, self.dense] = linalg.solve(self.root, centred[:, self.dense].T).T
        return y

    def slopes(self, gradients: np.ndarray) -> np.ndarray:
        """Gradients with respect to y, from those with respect to the points."""
        leading = gradients[:, self.dense]
        leading[:, : len(self.coupling)] += gradients @ self.coupling.T
        slopes = gradients * self.scale
        slopes[:, self.dense] = leading @ self.root
        return slopes


class Window(NamedTuple):
    """What a stretch of draws says about the frame they were drawn in."""

    count: np.ndarray
    sums: np.ndarray  # (2, size): of the positions and of the gradients
    squares: np.ndarray  # (2, size)
    products: np.ndarray  # (2, k, k), over the dense coordinates

    @classmethod
    def empty(cls, frame: Frame) -> "Window":
        size, k = len(frame.shift), len(frame.dense)
        return cls(np.zeros(()), np.zeros((2, size)), np.zeros((2, size)), np.zeros((2, k, k)))

    def add(self, frame: Frame, positions: np.ndarray, gradients: np.ndarray) -> "Window":
        both = np.stack([positions, gradients])
        dense = both[:, :, frame.dense]
        return Window(
            self.count + len(positions),
            self.sums + both.sum(1),
            self.squares + np.einsum("pcs,pcs->ps", both, both),
            self.products + dense.transpose(0, 2, 1) @ dense,
        )

    def refit(self, frame: Frame) -> tuple[Frame, float]:
        """The frame in which draws and gradients have the same covariance, and the widest sd in it.

        For a Gaussian posterior the two errors cancel, so far fewer draws do than for a covariance alone.
        """
        k, count = len(frame.dense), float(self.count)
        mean = self.sums / count
        dense_mean = mean[:, frame.dense]
        covariances = self.products - count * dense_mean[:, :, None] * dense_mean[:, None, :]
        draws, gradients = (covariances + _PRIOR_DRAWS * k * np.eye(k)) / (count + _PRIOR_DRAWS * k)
        half, inverse_half = _power(gradients, 0.5), _power(gradients, -0.5)
        covariance = inverse_half @ _power(half @ draws @ half, 0.5) @ inverse_half

        spread = self.squares - count * mean**2 + 10
        variance = np.sqrt(spread[0] / spread[1])
        # The gradient has mean zero, and so serves as a control variate for the mean position.
        centre = mean[0] + variance * mean[1]
        centre[frame.dense] = dense_mean[0] + covariance @ dense_mean[1]
        root = frame.root @ _power(covariance, 0.5)
        widest = np.sqrt(np.max(np.sum(frame.root @ draws * frame.root, axis=1) / np.sum(root**2, axis=1)))
        shift = frame.points(centre[None])[0]
        return frame._replace(shift=shift, scale=frame.scale * np.sqrt(variance), root=root), float(widest)


_PRIOR_DRAWS = 0.5  # per dense coordinate: the weight of the frame that is being refitted


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values.clip(1e-12) ** exponent) @ vectors.T
