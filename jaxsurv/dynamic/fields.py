"""The spatial field as a random term."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from jaxsurv.blocks.field import Field
from jaxsurv.blocks.random import Curvature, Projection
from jaxsurv.inference.device import Plan
from jaxsurv.numerics.range_table import Span, TabulatedRoot, tabulate_root
from jaxsurv.spec.kernels import Kernel

_STRONG = 200  # data that outweigh the prior this much repay directions that are fitted to them closely


class DenseField:
    """The field at `places`, through a dense table of roots."""

    name = "gp"
    hypers: tuple[str, ...] = ("gp.sd", "gp.range")

    def __init__(
        self, kernel: Kernel, places: np.ndarray, projection: Projection, span: Span, plan: Plan, dtype: Any
    ) -> None:
        self.kernel, self.places, self.projection, self.span = kernel, places, projection, span
        self.plan, self.dtype = plan, dtype
        self.root: TabulatedRoot | None = None
        self._reference = self._rebuilds = 0.0

    def leftover(self, log_hypers: np.ndarray) -> float:
        return 0.0

    def adapt(self, log_hypers: np.ndarray, curvature: Curvature) -> tuple[Field, np.ndarray]:
        sd, log_range = (
            np.exp(log_hypers[0].clip(max=3)),
            np.clip(log_hypers[1], self.span.low, self.span.high),
        )
        information = self.root and self.root.information(curvature.precision, curvature.explained)
        moved = abs(log_range - self._reference) > 0.7 and not self._rebuilds
        if self.root is None or information is None or (moved and sd**2 * information.max() > _STRONG):
            self._reference, self._rebuilds = log_range, self.root is not None
            self.root = tabulate_root(
                self.kernel,
                cdist(self.places, self.places),
                self.span,
                np.exp(log_range),
                curvature.precision,
                curvature.explained,
                self.plan.arrays,
                self.dtype,
            )
            information = self.root.information(curvature.precision, curvature.explained)
        leftover = np.zeros(len(information))
        field = Field.adapted(self.root.table, self.span, information, leftover, sd, curvature, self.dtype)
        return field, sd**2 * information.mean(0)
