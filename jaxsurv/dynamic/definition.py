"""A dynamic model and its data, checked and complete, before anything is compiled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jaxsurv.data.design import Design
from jaxsurv.data.geometry import Sites
from jaxsurv.data.grid import make_cuts
from jaxsurv.data.scaling import Scaling
from jaxsurv.data.study import Study, read_study
from jaxsurv.dynamic import priors as defaults
from jaxsurv.dynamic.priors import BASELINE, CORRELATION, Priors
from jaxsurv.errors import InputError, check_choice
from jaxsurv.spec.formula import Formula, parse_formula
from jaxsurv.spec.kernels import any_kernel_name

CLOCKS = ("events", "time")
EVOLUTIONS = ("independent", "full")
MOST_PATH_VALUES = 20_000
MOST_CORRELATED_WALKS = 20


@dataclass(frozen=True, eq=False)
class Definition:
    family: ClassVar[str] = "dynamic"

    formula: Formula
    study: Study
    cuts: np.ndarray
    clock: str
    explicit_priors: dict[str, str]
    evolution: str = "independent"

    def __post_init__(self) -> None:
        self.cuts.setflags(write=False)
        if len(self.path_names) * self.intervals > MOST_PATH_VALUES:
            raise InputError(
                f"{len(self.path_names)} time-varying effects in {self.intervals} intervals exceed the limit "
                f"of {MOST_PATH_VALUES:,} values. Use fewer `tv()` terms or fewer `intervals`."
            )
        if self.evolution == "full" and len(self.path_names) > MOST_CORRELATED_WALKS:
            raise InputError(
                f'`evolution="full"` takes at most {MOST_CORRELATED_WALKS} walks, and the formula has '
                f'{len(self.path_names)}. Use fewer `tv()` terms, or `evolution="independent"`.'
            )
        self.priors  # noqa: B018  (a bad prior is refused now, not at the fit)

    @classmethod
    def read(
        cls,
        formula: str,
        data: object,
        intervals: int | Sequence[float],
        clock: str,
        priors: Mapping[str, str] | None,
        evolution: str = "independent",
        **reading: Any,
    ) -> "Definition":
        check_choice("clock", clock, CLOCKS)
        check_choice("evolution", evolution, EVOLUTIONS)
        if not isinstance(priors or {}, Mapping):
            raise InputError('`priors` must map names to text, as in {"frailty.sd": "exponential(2)"}.')
        parsed = parse_formula(formula)
        study = read_study(parsed, data, **reading)
        cuts = make_cuts(study.time, study.event, intervals)
        return cls(parsed, study, cuts, clock, dict(priors or {}), evolution)

    def to_dict(self) -> dict[str, Any]:
        """All but the data, as JSON. Every prior is spelt out, so that no later default can change it."""
        return {
            "formula": self.formula.text,
            "design": self.study.design.to_dict(),
            "dropped": self.study.dropped,
            "cuts": self.cuts.tolist(),
            "clock": self.clock,
            "evolution": self.evolution,
            "priors": self.prior_texts(),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], frame: pd.DataFrame) -> "Definition":
        with any_kernel_name():
            formula = parse_formula(saved["formula"])
        study = read_study(formula, frame, design=Design.from_dict(formula, saved["design"]))
        study = replace(study, dropped=saved["dropped"])
        return cls(
            formula,
            study,
            np.array(saved["cuts"]),
            saved["clock"],
            saved["priors"],
            saved.get("evolution", "independent"),
        )

    @property
    def intervals(self) -> int:
        return len(self.cuts) - 1

    @property
    def ticks(self) -> np.ndarray:
        """d_2 ... d_J: how far the clock moves into each interval after the first."""
        widths = np.diff(self.cuts)[1:]
        return widths if self.clock == "time" else np.ones_like(widths) / max(len(widths), 1)

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.of(self.study.x)

    @cached_property
    def sites(self) -> Sites:
        assert self.study.coordinates is not None
        return Sites.among(self.study.coordinates)

    @property
    def varying(self) -> np.ndarray:
        return np.array(self.study.design.varying, bool)

    @property
    def constant_names(self) -> list[str]:
        return [
            name for name, varies in zip(self.study.design.names, self.varying, strict=True) if not varies
        ]

    @property
    def path_names(self) -> list[str]:
        pairs = zip(self.study.design.names, self.varying, strict=True)
        return [BASELINE, *(name for name, varies in pairs if varies)]

    @property
    def correlation_names(self) -> list[str]:
        """The entries of a full U's correlation matrix that lie below its diagonal, row by row."""
        names = self.path_names if self.priors.evolution else []
        return [f"{CORRELATION}[{other}, {name}]" for k, name in enumerate(names) for other in names[:k]]

    @cached_property
    def priors(self) -> Priors:
        study, spreads = self.study, [None, *self.scaling.spread[self.varying]]
        first = defaults.default_coefficients(
            study.design.names, self.scaling, study.event.sum() / study.time.sum()
        )
        walks = zip(self.path_names, spreads, strict=True) if self.intervals > 1 else ()
        hypers = [defaults.default_walk(name, spread, self.ticks) for name, spread in walks]
        count = len(hypers)
        evolution = defaults.DEFAULT_CORRELATION if count and self.evolution == "full" else None
        if self.formula.frailty:
            hypers.append(defaults.default_sd("frailty.sd"))
        if self.formula.field:
            hypers += [defaults.default_sd("gp.sd"), defaults.default_range("gp.range", self.sites)]
        priors = Priors(first, {hyper.name: hyper for hyper in hypers}, evolution, count)
        return defaults.with_explicit(priors, self.explicit_priors)

    def stated_first_values(self, to_data: np.ndarray) -> np.ndarray:
        """The matrix that gives the values which `priors.first` are stated on.

        It multiplies the baseline at the covariates' means, followed by the effects of centred columns.
        `to_data` takes those effects to the design's own.
        """
        matrix = np.eye(1 + len(to_data))
        matrix[1:, 1:] = to_data
        if BASELINE in self.priors.first:
            matrix[0, 1:] = -self.scaling.mean @ to_data
        return matrix

    def prior_texts(self, digits: int = 17) -> dict[str, str]:
        return self.priors.texts(digits)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The reported parameters, in order: constant effects, hyperparameters, correlations, then paths."""
        scalars = dict.fromkeys([*self.constant_names, *self.priors.hypers, *self.correlation_names], ())
        return {**scalars, **dict.fromkeys(self.path_names, (self.intervals,))}

    def describe(self) -> list[str]:
        study = self.study
        remote = self.formula.field and self.sites.remote.sum()
        dropped = f"; {study.dropped:,} dropped for missing values" if study.dropped else ""
        cuts = ", ".join(f"{cut:.4g}" for cut in self.cuts)
        cuts = cuts if self.intervals <= 25 else f"0 ... {self.cuts[-1]:.4g}"
        return [
            self.formula.text,
            f"{len(study.time):,} subjects, {study.event.sum():,} events, "
            f"{study.time.sum():,.6g} time at risk"
            + (f", {len(self.sites):,} sites" if self.formula.field else "")
            + (f" ({remote:,} far from the rest)" if remote else "")
            + dropped,
            f"{self.intervals} intervals on the {self.clock} clock, cut at {cuts}",
        ]
