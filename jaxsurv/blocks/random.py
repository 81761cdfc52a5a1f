"""What the engine asks of a random term. A new kind of term implements these two protocols.

Shared and areal terms are sampled together instead, as the layers of `blocks.layers`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array
from scipy import sparse

from jaxsurv.numerics.span import Span
from jaxsurv.numerics.vecchia import sparse_rows


@dataclass(frozen=True)
class Curvature:
    """The log likelihood of a term's values w, with the coefficients profiled out, to second order:

    linear . w - w' (precision - explained' explained) w / 2.
    """

    precision: sparse.sparray  # (units, units)
    explained: np.ndarray  # (coefficients, units)
    linear: np.ndarray  # (units,)

    @classmethod
    def at(
        cls, values: np.ndarray, precision: sparse.sparray, explained: np.ndarray, slope: np.ndarray
    ) -> "Curvature":
        """The expansion whose gradient at `values` is `slope`."""
        return cls(precision, explained, slope + cls(precision, explained, slope).times(values[None])[0])

    def times(self, values: np.ndarray) -> np.ndarray:
        """The product with each row of `values`."""
        return (self.precision @ values.T).T - (values @ self.explained.T) @ self.explained

    @property
    def level_pull(self) -> np.ndarray:
        """The part of `linear` that pulls on the constant direction, as far as the coefficients absorb that.

        It only shows that the estimate's level is a little off. The data hardly restrain that direction, so
        left in, it would move a term's centre by many sds.
        """
        absorbed = self.explained.sum(1) @ self.explained
        return absorbed * self.linear.sum() / max(self.precision.sum(), 1e-300)


class Latent(Protocol):
    """A term's sampling coordinates: a pytree of arrays that compiled code takes as an argument."""

    @property
    def size(self) -> int: ...

    def __call__(self, log_hypers: Array, standard: Array) -> tuple[Array, Array, Array]:
        """The term's values, the log-density of `standard`, and the mean variance that the values omit.

        The first of `log_hypers` is the log of the term's sd.
        """
        ...


@dataclass(frozen=True)
class Projection:
    """How each row's log hazard depends on a term's values."""

    index: np.ndarray  # (rows, k)
    weight: np.ndarray  # (rows, k)
    units: int
    leftover: np.ndarray | None = None  # (rows,): each row's share of the omitted variance, with mean 1
    locality: np.ndarray | None = None  # (rows,): sorted by this, neighbouring rows share most of their units

    @property
    def matrix(self) -> sparse.csr_array:
        return sparse_rows(self.index, self.weight, self.units)


class Adapted(NamedTuple):
    latent: Any
    strength: np.ndarray  # how far the data outweigh the prior in each coordinate
    ridge: tuple[Span, np.ndarray] | None = None  # the log sd that the data favour at each node of a span


class Term(Protocol):
    """A random term on the host, during set-up."""

    name: str
    hypers: tuple[str, ...]
    projection: Projection

    def leftover(self, log_hypers: np.ndarray) -> float:
        """The mean variance that the term's values omit."""
        ...

    def adapt(self, log_hypers: np.ndarray, curvature: Curvature) -> Adapted:
        """Coordinates fitted to `curvature`."""
        ...
