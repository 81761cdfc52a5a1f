"""Refits a frame to a stretch of warm-up draws and their gradients.

In a Gaussian posterior the gradient cancels the draws' own noise, so far fewer draws do than would for a
covariance alone.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import linalg

from jaxsurv.inference.frame import Frame

_PRIOR_DRAWS = 0.5  # for each dense coordinate: the weight of the frame that is being refitted
_MOST_CHAINS = 64


class Window(NamedTuple):
    dense: Any  # (draw, [position, gradient], dense coordinate)
    sums: Any  # ([position, gradient], size)
    squares: Any

    @classmethod
    def empty(cls, frame: Frame) -> "Window":
        return cls(np.zeros((0, 2, len(frame.dense))), *np.zeros((2, 2, len(frame.shift))))

    @staticmethod
    def of_draw(frame: Frame, positions: Any, gradients: Any) -> "Window":
        """One draw of every chain. It is compiled, so that only this much leaves the device."""
        both = jnp.stack([a[:: -(-len(a) // _MOST_CHAINS)] for a in (positions, gradients)], axis=1)
        return Window(both[:, :, frame.dense], both.sum(0), jnp.sum(both**2, axis=0))

    def joined(self, other: "Window") -> "Window":
        dense = np.concatenate([self.dense, other.dense])
        return Window(dense, self.sums + other.sums, self.squares + other.squares)

    def refit(self, frame: Frame) -> tuple[Frame, float]:
        """The frame in which draws and gradients have the same covariance, and the widest sd in it."""
        count, k = len(self.dense), len(frame.dense)
        frame, y, gradients = _bent(frame, self.dense[:, 0], self.dense[:, 1])
        prior = _PRIOR_DRAWS * k
        spread, steepness = (
            (count * np.atleast_2d(np.cov(a.T)) + prior * np.eye(k)) / (count + prior) for a in (y, gradients)
        )
        half, inverse_half = _power(steepness, 0.5), _power(steepness, -0.5)
        covariance = inverse_half @ _power(half @ spread @ half, 0.5) @ inverse_half

        mean = self.sums / count
        variance = np.sqrt(np.divide(*(self.squares - count * mean**2 + 10)))
        centre = mean[0] + variance * mean[1]
        centre[frame.dense] = y.mean(0) + covariance @ gradients.mean(0)
        offset = frame.scale * centre
        offset[frame.dense] = frame.root @ centre[frame.dense]
        shift = frame.shift + offset + offset[: frame.hypers] @ frame.coupling

        root = frame.root @ _power(covariance, 0.5)
        widest = np.sqrt(np.max(np.sum(frame.root @ spread * frame.root, axis=1) / np.sum(root**2, axis=1)))
        return frame._replace(shift=shift, scale=frame.scale * np.sqrt(variance), root=root), float(widest)


def _bent(frame: Frame, y: np.ndarray, gradients: np.ndarray) -> tuple[Frame, np.ndarray, np.ndarray]:
    """The frame bent along the draws' ridge, with the dense coordinates' draws and gradients in it.

    Effects grow with the square of the frailty's sd, for one, and a straight frame cuts across that curve.
    """
    h, count = frame.hypers, len(y)
    offsets = y @ frame.root[:h].T
    if not h or not offsets.std(0).all():
        return frame, y, gradients
    if not frame.bend.any():
        frame = frame._replace(vertex=frame.shift[:h] + offsets.mean(0), reach=2 * offsets.std(0))
    curves, linear = frame.curves(offsets), np.c_[np.ones(count), offsets]
    line = np.linalg.lstsq(linear, curves, rcond=None)[0]
    features = curves - linear @ line

    # Given the hyperparameters, position plus gradient is the conditional mean with next to no noise.
    across = np.linalg.qr(frame.root[:h].T)[0]
    centres = y + gradients
    centres -= centres @ across @ across.T
    centres -= linear @ np.linalg.lstsq(linear, centres, rcond=None)[0]
    inverse = np.linalg.pinv(features.T @ features)
    bend = inverse @ features.T @ centres
    noise = np.diag(inverse) * np.sum((centres - features @ bend) ** 2) / max(count - 2 * h - 1, 1)
    # Only a bend well above its own noise is kept; the margin allows for the draws' autocorrelation.
    bend *= (1 - 3 * noise / np.sum(bend**2, axis=1).clip(1e-300)).clip(0)[:, None]

    slopes = (offsets + frame.shift[:h] - frame.vertex) / (frame.reach**2 * curves)
    pulls = gradients @ bend.T
    gradients = gradients + (pulls * slopes - pulls @ line[1:].T) @ frame.root[:h]
    in_points = bend @ frame.root.T
    in_points[:, :h] = 0
    shift = frame.shift.copy()
    shift[frame.dense] -= line[0] @ in_points
    root = frame.root - (line[1:] @ in_points).T @ frame.root[:h]
    return frame._replace(shift=shift, root=root, bend=frame.bend + in_points), y - features @ bend, gradients


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = linalg.eigh(matrix, driver="evd")
    return (vectors * values.clip(1e-12) ** exponent) @ vectors.T
