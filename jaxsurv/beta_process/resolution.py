"""Which rows may leave the grid, and how far the grid must reach, for a whole region of parameters."""

from typing import NamedTuple

import numpy as np

from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.risk_sets import RiskSets
from jaxsurv.beta_process.series import gamma_reach
from jaxsurv.errors import InputError

FEWEST_SUBJECTS = 400  # below which a second method costs more to compile than it saves
_LARGE_SET = 200
_FEWEST_TIES = 8  # for a series
_MOST_TERMS = {True: 12, False: 40}  # by thinning, whose grid costs far less
_SERIES_ERROR = 1e-6
_WIDEST_RATIO = 1e11  # of two terms that float64 can subtract with five digits left


class Resolution(NamedTuple):
    large: np.ndarray  # (row,): whether its part of rho has a closed form
    expanded: np.ndarray  # (event row,): whether its K has one
    terms: np.ndarray  # (event row,): the length of a series that gives its K, or infinity
    total_risk: float  # a bound on the sum of the risks

    @classmethod
    def around(cls, definition: BetaDefinition, points: np.ndarray, slack: float = 0.0) -> "Resolution":
        """Valid throughout an ellipsoid that holds `points`, which are rows of reported parameters.

        `slack` lets every linear predictor be off by that share of itself as well.
        """
        timeline, stretches = definition.timeline, definition.stretches
        low, high = _risk_bounds(definition, points, slack)
        rows = timeline.event_rows
        sums = RiskSets.of(timeline, np.r_[2 * np.arange(timeline.rows), 2 * rows + 1]).sum(low).clip(0)
        at_risk = stretches.last + sums[: timeline.rows]
        rate = (stretches.last[rows] + sums[timeline.rows :] - 1).clip(1e-9)
        d = timeline.deaths[rows].astype(float)
        with np.errstate(all="ignore"):
            if definition.thinning:
                expanded = (d + 2) ** 4 <= 1e-5 * rate**3
                ratio, size, limit = gamma_reach(d) / rate, rate, 0.65
            else:
                failing = high[timeline.failing(rows)[0]]
                top = np.maximum.reduceat(failing, np.r_[0, np.cumsum(timeline.deaths[rows])[:-1]]).clip(1)
                expanded = (d * (top * (d + 2) / rate) ** 4 <= 1e-4) & (top < 1e6)
                ratio = np.where(top < 1e6, top * gamma_reach(d) / (2 * np.pi * rate), 1)
                size, limit = d, 0.5
            # Term m of the series is below size * ratio^m / m.
            terms = np.where(
                ratio < limit, np.ceil(np.log(_SERIES_ERROR / size) / np.log(ratio)).clip(3), np.inf
            )
        large = (at_risk >= _LARGE_SET) & (stretches.drop <= 0.01 * at_risk)
        total = len(timeline) if definition.thinning else max(len(timeline), high.sum())
        return cls(large, expanded, terms, float(total))

    def __and__(self, other: "Resolution") -> "Resolution":
        """Valid in both regions."""
        terms, total = np.maximum(self.terms, other.terms), max(self.total_risk, other.total_risk)
        return Resolution(self.large & other.large, self.expanded & other.expanded, terms, total)

    def chosen(self, definition: BetaDefinition) -> "Resolution":
        """Without the shortcuts that are valid but do not pay."""
        timeline = definition.timeline
        many = len(timeline) >= FEWEST_SUBJECTS
        series = many & ~self.expanded & (self.terms <= _MOST_TERMS[definition.thinning])
        series &= timeline.deaths[timeline.event_rows] >= _FEWEST_TIES
        terms = np.where(series, self.terms.max(where=series, initial=0), np.inf)
        return Resolution(self.large & many, self.expanded & many, terms, self.total_risk)

    @property
    def series(self) -> np.ndarray:
        return np.isfinite(self.terms)

    def suffices(self, needed: "Resolution") -> bool:
        """Whether every shortcut that was `chosen` is also valid in another region."""
        return bool(
            needed.large[self.large].all()
            and needed.expanded[self.expanded].all()
            and (needed.terms <= self.terms).all()
            and needed.total_risk <= self.total_risk
        )


def check_rounding(definition: BetaDefinition, points: np.ndarray) -> None:
    """A risk set's sum is that of all who have not left, less those yet to enter, who must not swamp it."""
    timeline = definition.timeline
    if definition.thinning or not timeline.first.any():
        return
    occupied = np.flatnonzero(timeline.sizes[::2])
    sets = RiskSets.of(timeline, 2 * occupied)
    for point in points[np.union1d(points.argmin(0), points.argmax(0))]:
        kappa, coefficients = definition.split(point)
        w = Risks.of(definition.x @ coefficients, kappa).value
        staying = sets._replace(waiting=None).sum(w)
        if (staying > _WIDEST_RATIO * (definition.stretches.last[occupied] + sets.sum(w))).any():
            raise InputError(
                f"In some draws, subjects who enter late have over {_WIDEST_RATIO:g} times the risk of those "
                "before them, which cannot be summed accurately. A covariate probably separates the events: "
                'give it a tighter prior, or use `link="logistic"`.'
            )


def _risk_bounds(
    definition: BetaDefinition, points: np.ndarray, slack: float
) -> tuple[np.ndarray, np.ndarray]:
    kappas, coefficients = definition.split(points)
    centre = coefficients.mean(0)
    scores, widths, axes = np.linalg.svd(coefficients - centre, full_matrices=False)
    radius = np.linalg.norm(scores[:, widths > 1e-9 * widths.max()], axis=1).max()
    eta = definition.x @ centre
    margin = radius * np.linalg.norm(definition.x @ (axes.T * widths), axis=1) + slack * np.abs(eta)
    ends = eta - margin, eta + margin
    if kappas is None:
        return Risks.of(ends[0], None).value, Risks.of(ends[1], None).value
    # log w is linear in kappa and concave in eta, with a peak once kappa passes 1.
    extremes = {float(np.min(kappas)), float(np.max(kappas))}
    lows = [Risks.of(end, kappa).value for end in ends for kappa in extremes]
    highs = [Risks.of(np.clip(-np.log(k - 1) if k > 1 else np.inf, *ends), k).value for k in extremes]
    return np.min(lows, axis=0), np.max(highs, axis=0)
