"""What a model family supplies so that its fits can be compared and checked."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxsurv.data.roster import Roster


class Block(NamedTuple):
    subjects: np.ndarray
    log_likelihood: np.ndarray  # (subject, draw)
    at_mean: np.ndarray | None = None  # (subject,): at the posterior mean, where that has a meaning


class Residuals(NamedTuple):
    """Posterior means for each row, in the order of `Roster.rows_of`."""

    lower: np.ndarray  # the cumulative hazard over (start, left]
    expected: np.ndarray  # up to the event or the exit
    upper: np.ndarray  # over (start, time]
    share: np.ndarray  # the chance that an event is not the background's


class Criterion(NamedTuple):
    dic: float  # mean_deviance + p_dic; smaller is better
    p_dic: float  # the effective number of parameters: mean_deviance - deviance_at_mean
    mean_deviance: float
    deviance_at_mean: float
    likelihood: str

    @classmethod
    def of(cls, mean: float, at_mean: float, likelihood: str) -> "Criterion":
        """From the log likelihood's posterior mean, and its value at the posterior mean."""
        return cls(
            float(2 * at_mean - 4 * mean),
            float(2 * (at_mean - mean)),
            float(-2 * mean),
            float(-2 * at_mean),
            likelihood,
        )


class Assessment(Protocol):
    """A fit's own subjects, under an even sample of its draws."""

    definition: Any
    roster: Roster

    @property
    def draws(self) -> int: ...

    def blocks(self, subjects: np.ndarray) -> Iterator[Block]: ...

    def integrated(self, subjects: np.ndarray) -> Iterator[Block]:
        """Where possible, the likelihood given the others' data, with a subject's own value integrated."""
        ...

    def deviance(self, likelihood: str) -> Criterion: ...

    def residuals(self, subjects: np.ndarray) -> Residuals: ...

    def hazard_at_risk(
        self, subjects: np.ndarray, groups: np.ndarray, grid: np.ndarray, watched: np.ndarray
    ) -> np.ndarray:
        """(group, bin, draw): minus the log survival, from each time of `grid` to the next, of those at risk.

        `groups` has a code for each row of the study. `watched` is the time, by (group, bin), in which anyone
        is at risk. The grid holds the fit's cuts.
        """
        ...
