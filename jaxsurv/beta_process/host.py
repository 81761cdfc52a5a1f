"""Samplers that run in NumPy, as the runner sees them."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.paths import Paths
from jaxsurv.inference.device import Plan
from jaxsurv.inference.session import Prepared
from jaxsurv.inference.trace import PARAMETERS, WATCHED


class HostSampler(ABC):
    """`state` is all that changes. Each sweep has its own random stream, so a run resumes exactly."""

    superchains = 0

    def __init__(self, plan: Plan, seed: int, warm_up: int) -> None:
        self.plan, self.chains, self.seed, self._warm_up = plan, plan.chains, seed, warm_up
        self.state: dict[str, Any] = {"sweeps": 0, "warm_until": warm_up}

    @abstractmethod
    def _sweep(self, random: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each chain's parameters and statistics."""

    @property
    def warming(self) -> bool:
        return self.state["sweeps"] < self.state["warm_until"]

    def warm_up(self) -> None:
        self.draw()

    def draw(self) -> tuple[dict[str, Any], dict[str, Any]]:
        parameters, statistics = self._sweep(np.random.default_rng([self.seed, 1 + self.state["sweeps"]]))
        self.state["sweeps"] += 1
        report = {PARAMETERS: parameters, WATCHED: np.zeros((self.chains, 0))}
        return report, statistics | {"diverging": np.zeros(self.chains, bool)}

    def adapt_again(self, diverged: bool) -> None:
        self.state["warm_until"] = self.state["sweeps"] + self._warm_up

    def snapshot(self) -> dict[str, Any]:
        return dict(self.state)

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.state = dict(snapshot)


class Conjugate(HostSampler):
    """Independent draws of the cumulative hazard at the definition's cuts, with no covariates."""

    def __init__(self, definition: BetaDefinition, prepared: Prepared, plan: Plan, seed: int) -> None:
        super().__init__(plan, seed, warm_up=0)
        self.paths, self.times = Paths(definition, np.zeros((1, 0))), definition.cuts[1:]

    def _sweep(self, random: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        paths = (self.paths.draw(random, np.zeros(0)) for _ in range(self.chains))
        return np.array([path.baseline(self.times) for path in paths]), {}
