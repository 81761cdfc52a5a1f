"""Subjects' curves under the beta process, along paths that are drawn on demand."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxsurv.beta_process import curves
from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.beta_process.links import Risks
from jaxsurv.beta_process.paths import Path, repeatable_paths
from jaxsurv.data.table import Table
from jaxsurv.draws import Draws
from jaxsurv.errors import InputError
from jaxsurv.numerics.pieces import pieces
from jaxsurv.prediction.request import Request

_VALUES_AT_ONCE = 1 << 23
_SUBJECTS_AT_ONCE = 4096
_PATH_STREAM = 2**40  # keeps these random numbers apart from the samplers'


@dataclass(frozen=True, eq=False)
class BetaPredictor:
    definition: BetaDefinition
    draws: Draws

    def x(self, table: Table) -> np.ndarray:
        return self.definition.covariates.centred(self.definition.study.design.encode(table))

    def points(self, count: int) -> np.ndarray:
        if self.definition.conjugate:
            return np.zeros((count, 0))
        points = self.definition.points(self.draws)
        return points[np.arange(count) * len(points) // count]

    def paths(self, points: np.ndarray, horizon: float) -> Iterator[Path]:
        return repeatable_paths(self.definition, points, (self.draws.sampling.seed, _PATH_STREAM), horizon)

    def baseline(self, request: Request) -> np.ndarray:
        """A(t) - A(given), by (draw, time)."""
        paths = self.paths(self.points(request.draws), request.horizon)
        return np.array([path.after(request.given).baseline(request.at) for path in paths])

    def log_risks(self, x: np.ndarray, draws: int) -> np.ndarray:
        """(row, draw)."""
        kappa, coefficients = self.definition.split(self.points(draws))
        return Risks.of(x @ coefficients.T, kappa).log

    def curves(self, table: Table, request: Request) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Subjects go in groups, for each of which the same paths are drawn again, so memory is bounded."""
        if request.quantity == "hazard":
            raise InputError(
                "A beta process is all jumps, so it has no hazard rate. Use `cumulative_hazard` or "
                "`hazard_ratio`, or fit the dynamic model."
            )
        x, points = self.x(table), self.points(request.draws)
        for rows in _blocks(len(x), len(points) * len(request.at)):
            values, some = np.empty((len(points), len(rows), len(request.at))), x[rows]
            for out, point, path in zip(values, points, self.paths(points, request.horizon), strict=True):
                kappa, coefficients = self.definition.split(point)
                out[:] = _curve(path.after(request.given), Risks.of(some @ coefficients, kappa), request)
            yield rows, values.transpose(1, 2, 0)

    def ratios(
        self, new: Table, reference: Table, request: Request
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """With no frailty and proportional hazards, every time and both kinds have the same."""
        x, against = self.x(new), self.x(reference)
        for rows in _blocks(len(x), request.draws * len(request.at)):
            ratio = np.exp(
                self.log_risks(x[rows], request.draws) - self.log_risks(against[rows], request.draws)
            )
            yield rows, np.repeat(ratio[:, None], len(request.at), axis=1)

    def check_start(self, start: float, option: str, stacklevel: int) -> None:
        timeline = self.definition.timeline
        entry = timeline.cuts[timeline.first.min() // 2]
        if start < entry and (gap := np.diff(self.definition.process.hazard(np.r_[start, entry]))[0]) > 0.01:
            warnings.warn(
                f"No one is at risk before time {entry:g}, so a cumulative hazard of {gap:.2g} comes from "
                f"the prior alone. Start there or later, with `{option}=`.",
                stacklevel=stacklevel,
            )


def _blocks(count: int, values_each: int) -> list[np.ndarray]:
    return pieces(np.arange(count), min(_VALUES_AT_ONCE // values_each, _SUBJECTS_AT_ONCE))


def _curve(path: Path, risks: Risks, request: Request) -> np.ndarray:
    if request.quantity == "quantile":
        return np.stack([curves.quantile(path, risks, p, request.horizon) for p in request.at], axis=1)
    if request.quantity == "median_residual_life":
        return np.stack(
            [curves.median_residual_life(path, risks, t, request.horizon) for t in request.at], axis=1
        )
    if request.quantity == "rmst":
        return curves.rmst(path, risks, request.given, request.at)
    return (curves.survival if request.quantity == "survival" else curves.cumulative_hazard)(
        path, risks, request.at
    )
