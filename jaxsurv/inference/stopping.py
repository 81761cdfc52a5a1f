"""The rule that says when a run has converged."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxsurv.inference.diagnostics import FEWEST_DRAWS, Diagnostics

R_HAT = 1.01
NESTED_TOLERANCE = 0.005
DIVERGENT_SHARE = 0.002


class Verdict(NamedTuple):
    problems: tuple[str, ...]  # empty once the run has converged
    shortfall: float  # the run's likely final length over its present one
    diverged: bool
    stuck: bool


@dataclass(frozen=True)
class Rule:
    """Bulk and tail ESS reach `ess` and R-hat its limit, with no stuck chain and hardly any divergence."""

    ess: float
    superchains: int = 0

    def r_hat_limit(self, chains: int, draws: int) -> float:
        if not self.superchains:
            return R_HAT
        return float(np.sqrt(1 + self.superchains / (chains * draws) + NESTED_TOLERANCE))

    def judge(
        self, names: list[str], values: np.ndarray, found: Diagnostics, diverging: np.ndarray
    ) -> Verdict:
        """`values` is (chain, draw, parameter), and `found` its diagnostics."""
        chains, draws, _ = values.shape
        if draws < FEWEST_DRAWS:
            return Verdict((f"{draws} draws a chain are too few to judge",), np.inf, False, False)
        problems, limit = [], self.r_hat_limit(chains, draws)
        r_hat = np.nan_to_num(found.r_hat, nan=np.inf, posinf=np.inf)
        ess = np.nan_to_num(np.minimum(found.ess_bulk, found.ess_tail))
        if r_hat.max() > limit:
            kind = "nested R-hat" if self.superchains else "R-hat"
            problems.append(f"{kind} is {r_hat.max():.4f} for {names[r_hat.argmax()]}, above {limit:.4g}")
        if ess.min() < self.ess:
            problems.append(f"ESS is {np.floor(ess.min()):.0f} for {names[ess.argmin()]}, below {self.ess:g}")
        # Among many chains, one that is stuck near the centre hardly moves R-hat.
        moves = (values[:, 1:, :8] != values[:, :-1, :8]).any(2).mean(1)
        if stuck := int(np.sum(moves < 0.1)):
            problems.append(f"{stuck} of {chains} chains are stuck")
        if diverged := bool(diverging.sum() > max(DIVERGENT_SHARE * diverging.size, 1)):
            problems.append(f"{diverging.sum()} of {diverging.size} draws diverged")
        shortfall = max((r_hat.max() - 1) / (limit - 1), self.ess / max(ess.min(), 1e-3))
        return Verdict(tuple(problems), float(shortfall), diverged, stuck > 0)
