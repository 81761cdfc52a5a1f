"""The posterior's mode, and a frame from the curvature there."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from jaxsurv.inference.frame import Frame, Skew
from jaxsurv.inference.kernel import Kernel

_LBFGS = optax.scale_by_lbfgs(memory_size=8, scale_init_precond=False)
_direction = jax.jit(_LBFGS.update)
_LARGEST_SD = 2.0  # coordinates are near unit scale, so a wider direction is a flat or hollow spot


class Surface:
    """The log-density and its gradient at as many points at a time as the kernel has chains."""

    def __init__(self, kernel: Kernel, identity: Frame) -> None:
        self.kernel, self.identity = kernel, kernel.plan.shared(identity)
        self.size, self.hypers = len(identity.shift), identity.hypers

    def _filled(self, points: np.ndarray) -> np.ndarray:
        return np.resize(points, (self.kernel.chains, self.size))

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _, values, gradients = self.kernel.plan.fetch(self.kernel.start(self._filled(points), self.identity))
        values = np.where(np.isfinite(values + gradients.sum(1)), values, -np.inf)
        return values[: len(points)], gradients[: len(points)]

    def report(self, point: np.ndarray) -> dict[str, np.ndarray]:
        report = self.kernel.plan.fetch(self.kernel.report(self._filled(point), self.identity))
        return {name: values[0] for name, values in report.items()}

    def compilations(self) -> list[Callable[[], Any]]:
        """Calls that compile all that set-up and sampling need. They can run side by side."""
        zero = np.zeros(self.size)
        return [
            partial(self, zero[None]),
            partial(self.report, zero),
            partial(_direction, zero, _memory(zero), zero),
        ]

    def frame_at(self, point: np.ndarray, dense: np.ndarray, widths: np.ndarray) -> Frame:
        """Whiten `dense` by the Hessian, from differences of gradients. The rest have unit curvature.

        `widths` are the differences in the hyperparameters, whose scale alone is not known beforehand.
        """
        widths = np.r_[widths, np.full(len(dense) - self.hypers, 0.1)]
        frame = Frame.identity(self.size, dense, self.hypers)
        centre = self(point[None])[1][0]
        hessian, coupling = np.empty((len(dense), len(dense))), frame.coupling
        for start in range(0, len(dense), self.kernel.chains):
            rows = np.arange(start, min(start + self.kernel.chains, len(dense)))
            points = np.tile(point, (len(rows), 1))
            points[np.arange(len(rows)), dense[rows]] += widths[rows]
            change = np.nan_to_num((self(points)[1] - centre) / widths[rows, None], posinf=0, neginf=0)
            hessian[rows] = -change[:, dense]
            coupling[rows[rows < self.hypers]] = change[rows < self.hypers] * frame.scale
        hessian = (hessian + hessian.T) / 2
        hessian[: self.hypers, : self.hypers] -= coupling @ coupling.T
        return frame._replace(shift=point, root=_covariance_root(hessian), coupling=coupling)

    def skewed(self, frame: Frame) -> Frame:
        """With each hyperparameter skewed so that the density falls by two at equal distances either way."""
        sds = np.linalg.norm(frame.root[: self.hypers], axis=1)
        steps = np.linspace(0.75, 3.75, 4)
        top, amounts = self(frame.shift[None])[0][0], np.zeros(self.hypers)
        for k, sd in enumerate(sds):
            y = np.zeros((2 * len(steps), self.size))
            y[:, frame.dense] = np.r_[-steps, steps][:, None] * frame.root[k] / sd
            batches = np.array_split(frame.points(y), -(-len(y) // self.kernel.chains))
            falls = top - np.concatenate([self(batch)[0] for batch in batches]).reshape(2, -1)
            depths = np.maximum.accumulate(np.sqrt(2 * falls.clip(0, 1e3)), axis=1)
            left, right = (np.interp(2, np.r_[0, depth], np.r_[0, steps]) for depth in depths)
            amounts[k] = 2 * (left - right) / (left + right)
        return frame._replace(skew=Skew(amounts.clip(-0.8, 0.8), frame.shift[: self.hypers], 1.5 * sds))

    def climb(self, frame: Frame, most_steps: int = 40) -> tuple[np.ndarray, float]:
        """L-BFGS in the frame from its centre, with a step length per chain. Returns the point and gain."""
        y = np.zeros(self.size)
        memory, values, gradients = _memory(y), *self(frame.shift[None])
        start = value = values[0]
        gradient, scale = gradients[0], 1.0
        lengths = 2.0 ** (1 - np.arange(min(self.kernel.chains, 8)))
        lengths = lengths if len(lengths) > 1 else np.ones(1)
        for _ in range(most_steps):
            slope = frame.slopes(gradient[None])[0]
            direction, remembered = _direction(-slope, memory, y)
            direction = -np.asarray(direction)
            if not (rise := direction @ slope) > 0:
                direction, remembered, rise = slope, _memory(y), slope @ slope
            if rise < 0.02:
                break
            # One step moves no hyperparameter by more than two normal scores.
            moved = np.abs(frame.root @ direction[frame.dense])[: self.hypers].max(initial=0)
            trials = y + scale * lengths[:, None] * direction / max(moved, 1)
            values, gradients = self(frame.points(trials))
            if values[best := np.argmax(values)] > value:
                y, value, gradient, memory, scale = trials[best], values[best], gradients[best], remembered, 1
            elif (scale := scale * lengths[-1] / 4) < 1e-9:
                break
        return frame.points(y[None])[0], value - start


def _memory(y: np.ndarray) -> Any:
    """L-BFGS's first state, built on the host so that nothing is compiled for it."""
    return jax.tree.map(lambda part: np.zeros(part.shape, part.dtype), jax.eval_shape(_LBFGS.init, y))


def _covariance_root(hessian: np.ndarray) -> np.ndarray:
    """A root of the Hessian's inverse, made positive and no wider than `_LARGEST_SD`."""
    scale = np.sqrt(np.abs(np.diag(hessian)).clip(_LARGEST_SD**-2))
    values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
    root = vectors / scale[:, None]
    return root / np.sqrt(np.maximum(np.abs(values), (root**2).sum(0) / _LARGEST_SD**2))
