"""A dynamic model and its data, checked and complete, before anything is compiled."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from jaxsurv.data.description import describe_study
from jaxsurv.data.geometry import Sites
from jaxsurv.data.placing import place_cuts
from jaxsurv.data.scaling import Scaling
from jaxsurv.data.study import Study, read_study
from jaxsurv.dynamic import priors as defaults
from jaxsurv.dynamic.priors import BASELINE, CORRELATION, Priors
from jaxsurv.errors import InputError, check_choice, quoted
from jaxsurv.spec.formula import Formula, parse_formula
from jaxsurv.spec.kernels import any_kernel_name
from jaxsurv.spec.priors import Hyperprior, Prior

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
                f"{len(self.path_names)} walks in {self.intervals} intervals exceed the limit "
                f"of {MOST_PATH_VALUES:,} values. Use fewer `tv()` terms, strata or `intervals`."
            )
        if self.evolution == "full" and len(self.path_names) > MOST_CORRELATED_WALKS:
            raise InputError(
                f'`evolution="full"` takes at most {MOST_CORRELATED_WALKS} walks, and the formula has '
                f'{len(self.path_names)}. Use fewer `tv()` terms or strata, or `evolution="independent"`.'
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
        cuts = place_cuts(study, intervals)
        return cls(parsed, study, cuts, clock, dict(priors or {}), evolution)

    def to_dict(self) -> dict[str, Any]:
        """All but the data, as JSON. Every prior is spelt out, so that no later default can change it."""
        return {
            "formula": self.formula.text,
            **self.study.to_dict(),
            "cuts": self.cuts.tolist(),
            "clock": self.clock,
            "evolution": self.evolution,
            "priors": self.prior_texts(),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], frame: pd.DataFrame) -> "Definition":
        with any_kernel_name():
            formula = parse_formula(saved["formula"])
        return cls(
            formula,
            Study.from_dict(formula, saved, frame),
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
        return Scaling.of(self.study.x, self.study.share)

    @cached_property
    def _by_scaling(self) -> dict[str, Scaling]:
        return {name: Scaling.of(z[:, None], self.study.share) for name, z in self.study.by.items()}

    @property
    def by_means(self) -> dict[str, float]:
        """By a field's name, such as "age.gp", the training mean that is taken from its multiplier."""
        return {name: float(scaling.mean[0]) for name, scaling in self._by_scaling.items()}

    @cached_property
    def sites(self) -> Sites:
        assert self.study.coordinates is not None and self.formula.field is not None
        return Sites.among(self.study.coordinates, self.study.single, self.formula.field.lonlat)

    @property
    def varying(self) -> np.ndarray:
        return np.array(self.study.design.varying, bool)

    @property
    def constant_names(self) -> list[str]:
        return [
            name for name, varies in zip(self.study.design.names, self.varying, strict=True) if not varies
        ]

    @property
    def varying_names(self) -> list[str]:
        return [name for name, varies in zip(self.study.design.names, self.varying, strict=True) if varies]

    @property
    def baseline_names(self) -> list[str]:
        """A baseline is the log hazard at the covariates' training means and an offset of 0."""
        stratum = self.study.stratum
        return [f"{BASELINE}[{level}]" for level in stratum.levels] if stratum else [BASELINE]

    @property
    def path_names(self) -> list[str]:
        return [*self.baseline_names, *self.varying_names]

    @property
    def walk_names(self) -> list[str]:
        """The sd hyperparameter of each path. The strata share one."""
        return [f"{name}.walk_sd" for name in [BASELINE] * len(self.baseline_names) + self.varying_names]

    @property
    def log_rate(self) -> float:
        """The log of the crude event rate at an offset of 0."""
        study = self.study
        if study.offset is None:
            return float(np.log(study.total(study.event) / study.total(study.exposure)))
        at_risk = study.exposure if study.weight is None else study.weight * study.exposure
        return float(np.log(study.total(study.event)) - logsumexp(study.offset, b=at_risk))

    @property
    def correlation_names(self) -> list[str]:
        """The entries of a full U's correlation matrix that lie below its diagonal, row by row."""
        names = self.path_names if self.priors.evolution else []
        return [f"{CORRELATION}[{other}, {name}]" for k, name in enumerate(names) for other in names[:k]]

    @cached_property
    def priors(self) -> Priors:
        study, spreads = self.study, [None, *self.scaling.spread[self.varying]]
        first = defaults.default_coefficients(study.design.names, self.scaling, self.log_rate)
        walks = zip([BASELINE, *self.varying_names], spreads, strict=True) if self.intervals > 1 else ()
        hypers = [defaults.default_walk(name, spread, self.ticks) for name, spread in walks]
        count = len(hypers)
        evolution = defaults.DEFAULT_CORRELATION if count and self.evolution == "full" else None
        hypers += self._random_term_priors()
        self._refuse_shared_names(hypers)
        priors = Priors(first, {hyper.name: hyper for hyper in hypers}, evolution, count)
        if study.stratum and evolution and defaults.COVARIANCE in self.explicit_priors:
            raise InputError(
                f"`{defaults.COVARIANCE}` gives each walk a variance of its own, and the strata's baselines "
                f"share one. Put a prior on `{CORRELATION}` in its place."
            )
        return defaults.with_explicit(priors, self.explicit_priors)

    def _random_term_priors(self) -> list[Hyperprior]:
        hypers = [defaults.default_sd("frailty.sd")] if self.formula.frailty else []
        for field in self.formula.fields:
            # An effect may vary over space by as much as it may drift over time.
            mean = [defaults.EFFECT_DRIFT / float(self._by_scaling[field.name].spread[0])] if field.by else []
            hypers.append(defaults.default_sd(f"{field.name}.sd", *mean))
            hypers.append(defaults.default_range(f"{field.name}.range", self.sites))
        for term in self.formula.groups:
            hypers.append(defaults.default_sd(f"{term.name}.sd"))
            if term.kind == "bym2":
                hypers.append(defaults.default_mixing(f"{term.name}.mixing"))
        return hypers

    def _refuse_shared_names(self, hypers: list[Hyperprior]) -> None:
        names = [*self.study.design.names, *self.baseline_names]
        names += [name for hyper in hypers for name in defaults.prior_powers(hyper.name)]
        if shared := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"Two parameters would be named {quoted(shared[:1])}. Rename the column.")

    @property
    def first_priors(self) -> list[Prior]:
        """For each baseline, and then each design column."""
        baseline, *effects = self.priors.first.values()
        return [baseline] * len(self.baseline_names) + effects

    def stated_first_values(self, to_data: np.ndarray) -> np.ndarray:
        """The matrix that gives the values which `first_priors` are stated on.

        It multiplies the baselines at the covariates' means, followed by the effects of centred columns.
        `to_data` takes those effects to the design's own.
        """
        strata = len(self.baseline_names)
        matrix = np.eye(strata + len(to_data))
        matrix[strata:, strata:] = to_data
        if BASELINE in self.priors.first:
            matrix[:strata, strata:] = -self.scaling.mean @ to_data
        return matrix

    def prior_texts(self, digits: int = 17) -> dict[str, str]:
        return self.priors.texts(digits)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The reported parameters, in order: constant effects, hyperparameters, correlations, then paths."""
        scalars = dict.fromkeys([*self.constant_names, *self.priors.hypers, *self.correlation_names], ())
        return {**scalars, **dict.fromkeys(self.path_names, (self.intervals,))}

    def describe(self) -> list[str]:
        cuts = ", ".join(f"{cut:.4g}" for cut in self.cuts)
        cuts = cuts if self.intervals <= 25 else f"0 ... {self.cuts[-1]:.4g}"
        return [
            self.formula.text,
            *describe_study(self.study, self.sites if self.formula.field else None),
            f"{self.intervals} intervals on the {self.clock} clock, cut at {cuts}",
        ]
