"""Finds the posterior's mode, and fits the coordinates to the curvature there.

Everything here is an exact change of variable: a poor fit costs speed, never accuracy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from jaxsurv.blocks.correlation import CorrelationPrior
from jaxsurv.blocks.hyperparameters import Scores
from jaxsurv.blocks.random import Term
from jaxsurv.blocks.ridge import Ridge
from jaxsurv.blocks.stretch import Stretch
from jaxsurv.blocks.walk import FirstValues, Walks
from jaxsurv.dynamic.cohort import Cohort
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.follow_up import crude_log_rates
from jaxsurv.dynamic.groups import Grouping
from jaxsurv.dynamic.layout import Layout
from jaxsurv.dynamic.random_terms import RandomTerms, RowExpansion
from jaxsurv.dynamic.target import Coordinates, Likelihood, Posterior, Values
from jaxsurv.inference.device import Plan
from jaxsurv.inference.frame import Frame
from jaxsurv.inference.kernel import Kernel
from jaxsurv.inference.mode import Surface
from jaxsurv.inference.trace import PARAMETERS
from jaxsurv.likelihood.curvature import RowCurvature, row_curvature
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

    def __init__(
        self, definition: Definition, cohort: Cohort, terms: Sequence[Term | Grouping], plan: Plan
    ) -> None:
        self.definition, self.cohort, self.terms, self.plan = definition, cohort, terms, plan
        self.hypers = list(definition.priors.hypers)
        self.scores = Scores.of(list(definition.priors.hypers.values()))
        self.paths, self.strata = len(definition.path_names), len(definition.baseline_names)
        self.varying = self.paths - self.strata
        self.walk_sds = (
            tuple(map(self.hypers.index, definition.walk_names)) if definition.intervals > 1 else ()
        )
        evolution, self.correlations = definition.priors.evolution, len(definition.correlation_names)
        self.correlation = (
            CorrelationPrior.of(evolution, self.paths) if evolution and self.paths > 1 else None
        )
        self.path_to_data = np.r_[np.ones(self.strata), 1 / definition.scaling.sd[definition.varying]]
        self.constant_to_data = cohort.to_data[~definition.varying, self.varying :]
        self.first = FirstValues.of(definition.first_priors, definition.stated_first_values(cohort.to_data))
        self.random = RandomTerms(terms, self.hypers, self.scores, cohort.x.dtype)
        projections = [term.projection for term in terms]
        self.layout = Layout.of(cohort, self.varying, definition.intervals, projections, plan)
        self.likelihood = self._likelihood()
        self._placed = plan.shared(self.likelihood)

    def _likelihood(self) -> Likelihood:
        cohort, intervals = self.cohort, self.definition.intervals
        events, interval = cohort.weight * cohort.follow_up.events, cohort.follow_up.survived.last
        by_stratum = np.bincount(
            cohort.strata.astype(int) * intervals + interval, events, self.strata * intervals
        )
        by_column = (np.bincount(interval, events * column, intervals) for column in cohort.x[: self.varying])
        log_units = np.zeros((self.paths, intervals))
        log_units[: self.strata] = np.log(np.diff(self.definition.cuts)) + cohort.mean_offset
        return Likelihood(
            rows=self.layout.rows,
            log_units=log_units,
            path_events=np.vstack([by_stratum.reshape(-1, intervals), *by_column]),
            constant_events=np.array([column @ events for column in cohort.x[self.varying :]]),
            random_events=tuple(events @ matrix for matrix in self.random.matrices),
            frailty=self.hypers.index("frailty.sd") if self.definition.formula.frailty else None,
        )

    def _null_estimate(self) -> Estimate:
        """No effects, the crude rate in each interval, and hyperparameters that are plausible."""
        cohort, paths = self.cohort, np.zeros((self.paths, self.definition.intervals))
        risk = 1 if cohort.offset is None else np.exp(cohort.offset - cohort.mean_offset)
        rates = crude_log_rates(
            cohort.follow_up, cohort.weight, risk, cohort.strata, self.strata, self.definition.cuts
        )
        paths[: self.strata] = rates - cohort.mean_offset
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
        walk_variance = np.exp(2 * log_hypers[list(self.walk_sds), None].clip(max=100)) if walks.size else 1

        precision, crosses = self._level_curvature(information)
        lower = np.linalg.cholesky(precision + self.first.precision + 1e-9 * np.diag(np.diag(precision)))
        level_root = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
        rows = RowExpansion(information, score, level_root, crosses)
        terms, strengths, ridges, shares = self.random.adapted(estimate.random, log_hypers, rows)
        levels = levels + shares

        by_subject = self.cohort.by_subject(information)
        stretch = Stretch.at(log_hypers, self.likelihood.frailty, by_subject, self.cohort.weight)
        coordinates = Coordinates(
            self.scores, levels, level_root, walks, terms, stretch, ridges, self.correlation, self.walk_sds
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
        follow_up, weight = self.cohort.follow_up, self.cohort.weight
        signed = self.layout.by_row(found.information).astype(float)
        # An event that a background hazard may have caused has negative information, which must still count.
        information = signed.clip(1e-300) * np.clip(signed.sum() / signed.clip(1e-300).sum(), 0.1, 1)
        if not trusted:  # at the mode, a place's curvature follows its events more than the crude rate
            events = weight * follow_up.all_events
            information = (information + events * information.sum() / events.sum()) / 2
        score = (weight * follow_up.events + self.layout.by_row(found.slope)) * trusted
        path_score = (self.likelihood.path_events + found.path_slope) * trusted
        return information, score, found.path_information, path_score

    def _level_curvature(self, information: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The curvature among the levels, and between them and each random term."""
        cohort, strata, matrices = self.cohort, self.strata, self.random.matrices
        size, each = strata + len(cohort.x), np.arange(len(cohort) + 1)
        by_stratum = sparse.csc_array((information, cohort.strata, each), (strata, len(cohort)))
        precision = np.diag(np.r_[by_stratum.sum(1), np.zeros(len(cohort.x))])
        crosses = [np.zeros((size, matrix.shape[1])) for matrix in matrices]
        for start in range(0, len(cohort), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            x = cohort.x[:, rows].astype(float)
            weighted = x * information[rows]
            precision[:, strata:] += np.vstack([by_stratum[:, rows] @ x.T, weighted @ x.T])
            for cross, matrix in zip(crosses, matrices, strict=True):
                cross += np.vstack([(by_stratum[:, rows] @ matrix[rows]).toarray(), weighted @ matrix[rows]])
        precision[strata:, :strata] = precision[:strata, strata:].T
        return precision, crosses


def _curvature(likelihood: Likelihood, values: Values) -> RowCurvature:
    return row_curvature(likelihood.effects(values), likelihood.rows)


def _dense(sizes: list[int], walk_strength: np.ndarray, strengths: list[np.ndarray]) -> np.ndarray:
    """The hyperparameters, the levels, and the best informed of the other coordinates."""
    starts = np.cumsum(sizes)
    steps = starts[1] + np.argsort(-walk_strength, kind="stable")[:DENSE_STEPS]
    random = starts[2] + np.argsort(-np.concatenate([np.zeros(0), *strengths]), kind="stable")[:DENSE_RANDOM]
    return np.r_[np.arange(starts[1]), np.sort(steps), np.sort(random)]
