"""Coordinates in which the posterior is close to a standard normal.

Where kappa is learnt, it can have a long tail along which the coefficients shrink severalfold. Chains would
seldom enter that funnel, so the coordinates follow it.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxsurv.beta_process.arrays import library, polynomial
from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.pilot import Guess, Pilot, first_guess, kappa_of

_KNOTS = np.linspace(-5, 5, 41)
_DEPTH = 20  # how far kappa's log-density is followed down
_FARTHEST_SCORE = 8


class Coordinates(NamedTuple):
    """coefficients = origin + root @ point. With a `ridge`, a point starts with a coordinate for kappa."""

    origin: Any
    root: Any
    ridge: Any  # (piece, value, power): cubics for kappa's score, then shifts and log stretches of the rest

    @classmethod
    def of(cls, definition: BetaDefinition) -> "Coordinates":
        if not definition.priors.kappa:
            return cls(*first_guess(definition)[:2], None)
        scores, guesses, middle = _follow_ridge(definition)
        return cls(middle.mean, middle.root, _ridge_pieces(scores, guesses, middle))

    @property
    def size(self) -> int:
        return len(self.origin) + (self.ridge is not None)

    def __call__(self, point: Any) -> tuple[Any, Any, Any]:
        """kappa's normal score (an array of one or none), the coefficients, and the log Jacobian."""
        if self.ridge is None:
            return point[:0], self.origin + self.root @ point, 0.0
        xp, step = library(point), _KNOTS[1] - _KNOTS[0]
        inside = xp.clip(point[0], _KNOTS[0], _KNOTS[-1])
        piece = xp.minimum(xp.floor((inside - _KNOTS[0]) / step), len(self.ridge) - 1)
        cubics, offset = self.ridge[piece.astype(int)], inside - _KNOTS[0] - step * piece
        slopes = polynomial(cubics[:, 1:] * np.arange(1, 4), offset)[:, 0]
        values = polynomial(cubics, offset)[:, 0] + slopes * (point[0] - inside)
        shift, log_stretch = values[1:].reshape(2, -1)
        coefficients = self.origin + shift + xp.exp(log_stretch) * (self.root @ point[1:])
        return values[:1], coefficients, xp.log(slopes[0]) + log_stretch.sum()

    def parameters(self, definition: BetaDefinition, points: np.ndarray) -> np.ndarray:
        """The reported parameters at each of `points`."""
        scores, coefficients, _ = map(np.array, zip(*(self(point) for point in points), strict=True))
        return np.c_[kappa_of(definition, scores), coefficients] if scores.size else coefficients


def _follow_ridge(definition: BetaDefinition) -> tuple[np.ndarray, list[Guess], Guess]:
    """Rising scores of kappa with the coefficients' law at each, and that law at the mode."""
    pilot = Pilot(definition)
    joint = pilot.mode(None)

    def given(score: float, start: np.ndarray) -> Guess:
        return pilot.mode(float(kappa_of(definition, np.array(score))), start)

    centre = float(joint.mean[0])
    found = {centre: (middle := given(centre, joint.mean[1:]))}
    for direction in (-1, 1):
        score, guess, step = centre, middle, min(0.5 * joint.root[0, 0], 0.25)
        floor = middle.log_mass - centre**2 / 2 - _DEPTH
        while guess.log_mass - score**2 / 2 > floor and abs(score - centre) < _FARTHEST_SCORE:
            score, step = score + direction * step, min(1.15 * step, 0.25)
            guess = found[score] = given(score, guess.mean)
    return np.array(sorted(found)), [found[score] for score in sorted(found)], middle


def _ridge_pieces(scores: np.ndarray, guesses: list[Guess], middle: Guess) -> np.ndarray:
    """Each knot maps to the same quantile of kappa's approximate marginal as it is of a standard normal."""
    from scipy.interpolate import CubicHermiteSpline, PchipInterpolator

    log_density = np.array([guess.log_mass for guess in guesses]) - scores**2 / 2
    edges = np.interp(np.linspace(0, len(scores) - 1, 4001), np.arange(len(scores)), scores)
    heights = PchipInterpolator(scores, log_density - log_density.max())((edges[1:] + edges[:-1]) / 2)
    masses = np.r_[0, np.cumsum(np.exp(heights) * np.diff(edges))]
    at = np.interp(special.ndtr(_KNOTS), masses / masses[-1], edges)
    sd = np.linalg.norm(middle.root, axis=1)
    laws = [
        np.r_[guess.mean - middle.mean, np.log(np.linalg.norm(guess.root, axis=1) / sd)] for guess in guesses
    ]
    values = np.c_[at, PchipInterpolator(scores, laws)(at)]
    # The ends take their last secants, which keeps the score rising along the lines beyond them.
    slopes = PchipInterpolator(_KNOTS, values)(_KNOTS, 1)
    slopes[[0, -1]] = np.diff(values, axis=0)[[0, -1]] / (_KNOTS[1] - _KNOTS[0])
    return CubicHermiteSpline(_KNOTS, values, slopes).c[::-1].transpose(1, 2, 0).copy()
