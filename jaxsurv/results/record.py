"""What a fit consists of, as plain data."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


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
