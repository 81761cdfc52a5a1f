"""Finds the posterior's mode, and fits the coordinates to the curvature there.

Everything here is an exact change of variable: a poor fit costs speed, never accuracy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxsurv.blocks.correlation import CorrelationPrior
from jaxsurv.blocks.hyperparameters import Scores
from jaxsurv.blocks.random import Term
from jaxsurv.blocks.ridge import Ridge
from jaxsurv.blocks.stretch import Stretch
from jaxsurv.blocks.walk import FirstValues, Walks
from jaxsurv.dynamic.cohort import Cohort
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.layout import Layout
from jaxsurv.dynamic.random_terms import RandomTerms, RowExpansion
from jaxsurv.dynamic.target import Coordinates, Likelihood, Posterior, Values
from jaxsurv.inference.device import Plan
from jaxsurv.inference.frame import Frame
from jaxsurv.inference.kernel import Kernel
from jaxsurv.inference.mode import Surface
from jaxsurv.inference.trace import PARAMETERS
from jaxsurv.likelihood import RowCurvature, row_curvature
from jaxsurv.progress import Stages, logger

DENSE_STEPS = 300  # the most walk steps, and random-term directions, that the frame whitens jointly
DENSE_RANDOM = 100
_MOST_ROUNDS = 10
_ROWS_AT_ONCE = 1 << 16


class Estimate(NamedTuple):
    """A point in the model's own terms. Effects are those of the cohort's columns."""

    scores: np.ndarray  # in the order of `Priors.hypers`, and then any correlations' coordinates
    paths: np.ndarray
    constant: np.ndarray
    random: tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Mode:
    posterior: Posterior
    frame: Frame
    estimate: Estimate

    @property
    def score_sds(self) -> np.ndarray:
        """The hyperparameters' posterior sds on the score scale, by Laplace's approximation."""
        return np.linalg.norm(self.frame.root[: len(self.estimate.scores)], axis=1)


class Setup:
    """One model with one set of random terms."""

    def __init__(self, definition: Definition, cohort: Cohort, terms: Sequence[Term], plan: Plan) -> None:
        self.definition, self.cohort, self.terms, self.plan = definition, cohort, terms, plan
        self.hypers = list(definition.priors.hypers)
        self.scores = Scores.of(list(definition.priors.hypers.values()))
        self.paths = len(definition.path_names)
        evolution, self.correlations = definition.priors.evolution, len(definition.correlation_names)
        self.correlation = (
            CorrelationPrior.of(evolution, self.paths) if evolution and self.paths > 1 else None
        )
        self.path_to_data = np.r_[1, 1 / definition.scaling.sd[definition.varying]]
        self.constant_to_data = cohort.to_data[~definition.varying, self.paths - 1 :]
        self.first = self._first_values()
        self.random = RandomTerms(terms, self.hypers, self.scores, cohort.x.dtype)
        projections = [term.projection for term in terms]
        self.layout = Layout.of(cohort, self.paths - 1, projections, plan)
        self.likelihood = self._likelihood()
        self._placed = plan.shared(self.likelihood)

    def _first_values(self) -> FirstValues:
        matrix = self.definition.stated_first_values(self.cohort.to_data)
        return FirstValues.of(list(self.definition.priors.first.values()), matrix)

    def _likelihood(self) -> Likelihood:
        cohort, events = self.cohort, self.cohort.weight * self.cohort.events
        columns = [events, *(events * column for column in cohort.x[: self.paths - 1])]
        return Likelihood(
            rows=self.layout.rows,
            log_widths=np.log(np.diff(self.definition.cuts)),
            path_events=np.stack(
                [np.bincount(cohort.interval, c, self.definition.intervals) for c in columns]
            ),
            constant_events=np.array([column @ events for column in cohort.x[self.paths - 1 :]]),
            random_events=tuple(events @ matrix for matrix in self.random.matrices),
            frailty=self.hypers.index("frailty.sd") if self.definition.formula.frailty else None,
        )

    def _null_estimate(self) -> Estimate:
        """No effects, the crude rate in each interval, and hyperparameters that are plausible."""
        cohort, intervals = self.cohort, self.definition.intervals
        exits = np.bincount(cohort.interval, cohort.weight, intervals)
        survivors = np.cumsum(exits[::-1])[::-1] - exits
        at_risk = survivors + np.bincount(cohort.interval, cohort.weight * cohort.fraction, intervals)
        exposure, events = at_risk * np.diff(self.definition.cuts), self.likelihood.path_events[0]
        paths = np.zeros((self.paths, intervals))
        paths[0] = np.log((events + 0.5) / (exposure + 0.5 * exposure.sum() / events.sum()))
        scores = self.scores.plausible(list(self.definition.priors.hypers.values()))
        random = tuple(np.zeros(term.projection.units) for term in self.terms)
        scores = np.r_[scores, np.zeros(self.correlations)]
        return Estimate(scores, paths, np.zeros(len(self.constant_to_data)), random)

    def find_mode(self, start: Estimate | None, stages: Stages) -> Mode:
        """Alternate between fitting the coordinates and climbing in them. A `start` must be near the mode."""
        estimate, hypers = start or self._null_estimate(), len(self.hypers)
        leading, widths = len(estimate.scores) + len(self.first.mean), np.full(hypers, 0.05)
        for round_ in range(_MOST_ROUNDS):
            trusted = start is not None or round_ > 0
            posterior, point, dense = self._adapted(estimate, trusted)
            surface = Surface(
                Kernel(replace(posterior, likelihood=self._placed), self.plan),
                Frame.identity(len(point), dense, hypers),
            )
            stages.enter("compilation")
            self.plan.side_by_side(surface.compilations())
            stages.enter("set-up")
            point, gain = surface.climb(frame := surface.frame_at(point, dense[:leading], widths))
            estimate = self._estimate(point, surface.report(point), posterior.coordinates.ridges)
            widths = (0.2 * np.linalg.norm(frame.root[:hypers], axis=1)).clip(1e-3, 0.1)
            logger.debug("round %d gained %.1f, with scores %s", round_, gain, estimate.scores.round(2))
            if trusted and gain < 2 + len(point) / 2000:  # each coordinate's centring is a little off
                break
        return Mode(posterior, surface.skewed(surface.frame_at(point, dense, widths)), estimate)

    def _estimate(
        self, point: np.ndarray, report: dict[str, np.ndarray], ridges: Sequence[Ridge]
    ) -> Estimate:
        count, hypers = len(self.constant_to_data), len(self.hypers)
        constant, _, paths = np.split(report[PARAMETERS], [count, count + hypers + self.correlations])
        scores, angles = np.split(point[: hypers + self.correlations], [hypers])
        scores = scores + sum(ridge.on_host(self.scores.log_values(scores)) for ridge in ridges)
        return Estimate(
            scores=np.r_[scores, angles],
            paths=paths.reshape(self.paths, -1) / self.path_to_data[:, None],
            constant=np.linalg.solve(self.constant_to_data, constant),
            random=tuple(report[term.name].astype(float) for term in self.terms),
        )

    def _adapted(self, estimate: Estimate, trusted: bool) -> tuple[Posterior, np.ndarray, np.ndarray]:
        """Coordinates from the curvature at `estimate`, the point there, and which to whiten jointly."""
        log_hypers = self.scores.log_values(estimate.scores[: len(self.hypers)])
        information, score, path_information, path_score = self._derivatives(estimate, log_hypers, trusted)

        step_scale = np.sqrt(self.definition.ticks) / self.path_to_data[:, None]
        walks, levels = Walks.adapted(
            step_scale, estimate.paths, path_information, path_score, self.correlation is not None
        )
        levels = np.r_[levels, estimate.constant]
        walk_variance = np.exp(2 * log_hypers[: self.paths, None].clip(max=100)) if walks.size else 1

        precision, crosses = self._level_curvature(information)
        lower = np.linalg.cholesky(precision + self.first.precision + 1e-9 * np.diag(np.diag(precision)))
        level_root = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
        rows = RowExpansion(information, score, level_root, crosses)
        terms, strengths, ridges, shares = self.random.adapted(estimate.random, log_hypers, rows)
        levels = levels + shares

        stretch = Stretch.at(log_hypers, self.likelihood.frailty, information, self.cohort.weight)
        coordinates = Coordinates(
            self.scores, levels, level_root, walks, terms, stretch, ridges, self.correlation
        )
        posterior = Posterior(
            coordinates, self.likelihood, self.first, self.constant_to_data, self.path_to_data
        )
        point = np.r_[estimate.scores, np.zeros(sum(coordinates.sizes[1:]))]
        return (
            posterior,
            point,
            _dense(coordinates.sizes, (walks.information * walk_variance).ravel(), strengths),
        )

    def _derivatives(
        self, estimate: Estimate, log_hypers: np.ndarray, trusted: bool
    ) -> tuple[np.ndarray, ...]:
        """The log likelihood's curvature and slope in each row's log hazard, and then in each path.

        A Newton step from an estimate that is not `trusted` can overshoot, so its slopes are left at zero.
        """
        leftovers = self.random.leftovers(log_hypers)
        values = Values(log_hypers, estimate.paths, estimate.constant, estimate.random, leftovers)
        found = self.plan.fetch(self.plan.jit(_curvature)(self._placed, values))
        information = self.layout.by_row(found.information).astype(float)
        events = self.cohort.weight * self.cohort.events
        if not trusted:  # at the mode, a place's curvature follows its events more than the crude rate
            information = (information + events * information.sum() / events.sum()) / 2
        score = (events - self.layout.by_row(found.expected)) * trusted
        path_score = (self.likelihood.path_events - found.path_expected) * trusted
        return information, score, found.path_information, path_score

    def _level_curvature(self, information: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The curvature among the levels, and between them and each random term."""
        size = 1 + len(self.cohort.x)
        precision, crosses = (
            np.zeros((size, size)),
            [np.zeros((size, m.shape[1])) for m in self.random.matrices],
        )
        for start in range(0, len(self.cohort), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            x = np.vstack([np.ones_like(information[rows]), self.cohort.x[:, rows]])
            weighted = x * information[rows]
            precision += weighted @ x.T
            for cross, matrix in zip(crosses, self.random.matrices, strict=True):
                cross += weighted @ matrix[rows]
        return precision, crosses


def _curvature(likelihood: Likelihood, values: Values) -> RowCurvature:
    return row_curvature(likelihood.effects(values), likelihood.rows)


def _dense(sizes: list[int], walk_strength: np.ndarray, strengths: list[np.ndarray]) -> np.ndarray:
    """The hyperparameters, the levels, and the best informed of the other coordinates."""
    starts = np.cumsum(sizes)
    steps = starts[1] + np.argsort(-walk_strength, kind="stable")[:DENSE_STEPS]
    random = starts[2] + np.argsort(-np.concatenate([np.zeros(0), *strengths]), kind="stable")[:DENSE_RANDOM]
    return np.r_[np.arange(starts[1]), np.sort(steps), np.sort(random)]
