"""A beta-process model and its data, checked and complete, before anything is compiled."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jaxsurv.beta_process.covariates import INTERCEPT, Covariates
from jaxsurv.beta_process.links import LARGEST_KAPPA, LINKS
from jaxsurv.beta_process.priors import KAPPA, Priors, check_jeffreys
from jaxsurv.beta_process.process import BetaProcess, Concentration, PriorHazard, Stretches
from jaxsurv.beta_process.timeline import Timeline, exposure
from jaxsurv.data.grid import make_cuts
from jaxsurv.data.study import Study
from jaxsurv.draws import Draws
from jaxsurv.errors import InputError, check_choice
from jaxsurv.spec.formula import Formula, parse_formula

CUMULATIVE_HAZARD = "cumulative_hazard"
_REPORTED_INTERVALS = 10
_FARTHEST_CENTRE = 5  # sds from the mean


def _default_hazard(study: Study, factor: float) -> Any:
    """A multiple of the crude rate, from the first entry on. Before it, the prior alone would set A."""
    at_risk = exposure(study)
    rate, last = factor * study.event.sum() / at_risk.sum(), study.time.max()
    entry = 0 if study.start is None else study.start[at_risk > 0].min()
    total = rate * (last - entry)
    return {"times": [entry, last], "values": [1e-12 * total, total]} if entry > 0 else rate


def checked_kappa(kappa: object, alternative: str) -> float:
    if isinstance(kappa, bool) or not isinstance(kappa, Real) or not 0 <= float(kappa) <= LARGEST_KAPPA:
        raise InputError(
            f"`kappa` must be a number from 0 to {LARGEST_KAPPA} or {alternative}, not {kappa!r:.80}."
        )
    return float(kappa)


@dataclass(frozen=True, eq=False)
class BetaDefinition:
    family: ClassVar[str] = "beta_process"

    formula: Formula
    study: Study
    link: str
    kappa: float | None  # where the user has fixed it
    covariates: Covariates
    process: BetaProcess
    priors: Priors

    @classmethod
    def of(cls, formula: Formula, study: Study, options: Mapping[str, Any]) -> "BetaDefinition":
        """`options` are `BetaProcessModel`'s."""
        link, kappa = options["link"], options["kappa"]
        check_choice("link", link, LINKS)
        if kappa is not None and link != "kappa":
            raise InputError(f'`kappa` belongs to `link="kappa"`, and the link is "{link}".')
        kappa = None if kappa is None else checked_kappa(kappa, "left out, to be learnt")
        covariates = Covariates.of(study, options["centre"], options["intercept"])
        free_kappa, names = link == "kappa" and kappa is None, study.design.names
        for name, used in {KAPPA: free_kappa, INTERCEPT: covariates.intercept}.items():
            if used and not names:
                raise InputError(f"With no covariates there is no relative risk, so no `{name}` to learn.")
            if used and name in names:
                raise InputError(f"`{name}` is a parameter of this model. Rename the column.")
        if link == "exp" and options["prior_hazard"] is None:
            offsets = np.abs(covariates.centred(study.x).mean(0)) / covariates.sd
            if not covariates.intercept and offsets.max(initial=0) > _FARTHEST_CENTRE:
                raise InputError(
                    f"The centre of `{names[offsets.argmax()]}` is far outside the data, and the default "
                    "`prior_hazard` gives a subject there the crude rate, which forces the coefficient to 0. "
                    "Leave `centre` out, or give `prior_hazard`."
                )
        if covariates.intercept and link == "exp":
            raise InputError('With `link="exp"` an intercept only rescales the baseline. Leave it out.')
        priors = Priors.read(options["priors"], covariates, free_kappa)
        if priors.jeffreys:
            check_jeffreys(link, covariates, covariates.centred(study.x[study.event]))
        hazard = options["prior_hazard"]
        if hazard is None:  # a subject at the centre has a logistic risk of 1/2
            hazard = _default_hazard(study, 2 if names and link == "logistic" else 1)
        process = BetaProcess(Concentration.read(options["concentration"]), PriorHazard.read(hazard))
        with np.errstate(over="ignore"):
            if not 0 < (total := process.hazard(study.time.max())) < 1e6:
                raise InputError(
                    f"`prior_hazard` gives a cumulative hazard of {total:.3g} at the last time. "
                    "Check that it is in the data's time unit."
                )
        return cls(formula, study, link, kappa, covariates, process, priors)

    def to_dict(self) -> dict[str, Any]:
        """All but the data, as JSON. Every default is spelt out, so that no later one can change it."""
        return {
            "formula": self.formula.text,
            **self.study.to_dict(),
            "link": self.link,
            "kappa": self.kappa,
            "concentration": self.process.concentration.text(),
            "prior_hazard": self.process.hazard.to_json(),
            "centre": dict(zip(self.study.design.names, self.covariates.centre.tolist(), strict=True)),
            "intercept": self.covariates.intercept,
            "priors": self.prior_texts(),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], frame: pd.DataFrame) -> "BetaDefinition":
        formula = parse_formula(saved["formula"])
        return cls.of(formula, Study.from_dict(formula, saved, frame), saved)

    @property
    def conjugate(self) -> bool:
        return not self.covariates.names

    @property
    def thinning(self) -> bool:
        return self.link == "logistic" and not self.conjugate

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self.study, self.process.concentration.knots)

    @cached_property
    def stretches(self) -> Stretches:
        return self.process.stretches(self.timeline.cuts)

    @cached_property
    def x(self) -> np.ndarray:
        """The centred columns, in the timeline's order."""
        return self.covariates.centred(self.study.x[self.timeline.source])

    @cached_property
    def cuts(self) -> np.ndarray:
        return make_cuts(self.study.time, self.study.event, _REPORTED_INTERVALS if self.conjugate else 1)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """kappa if it is learnt, then the coefficients. With neither, A at the end of each interval."""
        if self.conjugate:
            return {CUMULATIVE_HAZARD: (len(self.cuts) - 1,)}
        return dict.fromkeys([*[KAPPA] * bool(self.priors.kappa), *self.covariates.names], ())

    @property
    def fixed_kappa(self) -> float | None:
        """The power model's kappa unless it is learnt; None in the thinning model."""
        return None if self.thinning else self.kappa or 0.0

    def points(self, draws: Draws) -> np.ndarray:
        """(draw, parameter)."""
        return np.column_stack([draws.pooled(name) for name in self.shapes])

    def split(self, points: np.ndarray) -> tuple[Any, np.ndarray]:
        """kappa, as `Risks.of` takes it, and the coefficients, from parameters along the last axis."""
        return (points[..., 0], points[..., 1:]) if self.priors.kappa else (self.fixed_kappa, points)

    def prior_texts(self, digits: int = 17) -> dict[str, str]:
        return self.priors.texts(digits)

    def describe(self) -> list[str]:
        study, hazard = self.study, self.process.hazard.to_json(4)
        counts = f"{len(study.time):,} rows, {study.event.sum():,} events"
        lines = [
            self.formula.text,
            f"{counts}, {exposure(study).sum():,.6g} time at risk"
            + f"; {study.dropped:,} dropped for missing values" * bool(study.dropped),
            f"Beta process with concentration {self.process.concentration.text(4)} and prior hazard "
            + (hazard if isinstance(hazard, str) else "from a table"),
        ]
        if self.conjugate:
            return [
                *lines,
                f"Conjugate posterior, reported at {', '.join(f'{cut:.4g}' for cut in self.cuts[1:])}",
            ]
        link = self.link if self.kappa is None else f"kappa = {self.kappa:g}"
        caution = (
            "" if self.link == "exp" or self.kappa == 0 else "; its coefficients are not log hazard ratios"
        )
        return [*lines, f"The {link} link, in the {'thinning' if self.thinning else 'power'} model{caution}"]
