"""What a fit consists of, as plain data."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from jaxsurv.data.study import Study


class Described(Protocol):
    """A model of any family with its data, checked and complete. It needs no JAX."""

    family: ClassVar[str]

    @property
    def study(self) -> Study: ...

    @property
    def cuts(self) -> np.ndarray:
        """The ends, from 0, of the intervals over which paths are reported."""
        ...

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The reported parameters, in order: () for a scalar, and (intervals,) for a path."""
        ...

    def prior_texts(self, digits: int = 17) -> dict[str, str]: ...
    def describe(self) -> list[str]: ...
    def to_dict(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Sampling:
    """How the draws were made, and whether they can be trusted."""

    sampler: str
    seed: int
    target_ess: float
    problems: tuple[str, ...]  # why the fit has not converged; empty if it has
    superchains: int  # 0 unless R-hat is nested
    adaptations: int  # how often the sampler went back into warm-up
    device: str
    seconds: dict[str, float]
    versions: dict[str, str]


@dataclass(frozen=True, eq=False)
class LatentDraws:
    """A random term's values, at every `stride`-th draw."""

    values: np.ndarray  # (chain, kept draw, unit)
    stride: int
    places: np.ndarray  # (unit, d) coordinates
    method: dict[str, Any] = field(default_factory=dict)  # how the term was represented, as JSON


@dataclass(frozen=True, eq=False)
class Draws:
    parameters: dict[str, np.ndarray]  # (chain, draw) or (chain, draw, interval), in the data's units
    diagnostics: np.ndarray  # ([ess_bulk, ess_tail, r_hat], scalar parameter)
    latents: dict[str, LatentDraws]
    statistics: dict[str, np.ndarray]  # (chain, draw), under ArviZ's names
    sampling: Sampling

    def __post_init__(self) -> None:
        latents = [array for latent in self.latents.values() for array in (latent.values, latent.places)]
        for array in (*self.parameters.values(), self.diagnostics, *self.statistics.values(), *latents):
            array.setflags(write=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """Chains, and draws in each."""
        return next(iter(self.parameters.values())).shape[:2]

    def pooled(self, name: str) -> np.ndarray:
        """A parameter's draws with the chains joined."""
        values = self.parameters[name]
        return values.reshape(-1, *values.shape[2:])


def flat_names(shapes: dict[str, tuple[int, ...]]) -> list[str]:
    """A name for each scalar. A path's intervals are numbered from 1."""
    return [
        f"{name}[interval {k + 1}]" if shape else name
        for name, shape in shapes.items()
        for k in range(shape[0] if shape else 1)
    ]


def unflatten(values: np.ndarray, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Cut the last axis of `values` into the named parameters. What is left over is dropped."""
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])
    parts = np.split(values, ends, axis=-1)
    return {
        name: part.reshape(*values.shape[:-1], *shape)
        for (name, shape), part in zip(shapes.items(), parts, strict=False)
    }
