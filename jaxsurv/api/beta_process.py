"""Proportional hazards under a beta-process prior, and the partial likelihood of the same relative risks."""

from collections.abc import Mapping, Sequence

from jaxsurv.api.base import BaseModel
from jaxsurv.beta_process.covariates import Covariates, read_proportional
from jaxsurv.beta_process.definition import BetaDefinition, checked_kappa
from jaxsurv.errors import InputError
from jaxsurv.progress import Stages
from jaxsurv.results.beta_process import BetaProcessFit
from jaxsurv.results.partial import PartialFit
from jaxsurv.spec.options import FitOptions

MOST_GIBBS_PAIRS = 20_000_000


class BetaProcessModel(BaseModel[BetaDefinition, BetaProcessFit]):
    """De Blasi & Hjort's model: a relative risk acts on a cumulative hazard A ~ BP(c, A0).

    Args:
        formula: such as "Surv(time, status) ~ age + sex", or with "Surv(start, stop, status)".
        data: a DataFrame, or the path of a CSV, TSV or Parquet file.
        link: "logistic" thins the hazard, dA_j = r dA. "exp" and "kappa" set 1 - dA_j = (1 - dA)^w.
        kappa: fixes kappa in the "kappa" link, where by default it is learnt.
        concentration: c(t), in subjects at risk: a number, "dirichlet(mass)", "decay(first, rate)" or
            "piecewise(value, until, value, ...)".
        prior_hazard: A0: a rate, "weibull(shape, scale)" or {"times": [...], "values": [...]}.
            By default it gives a subject at the centre the data's crude rate.
        priors: priors by parameter name, in the data's units, or "jeffreys".
        centre: where the linear predictor is 0: at the means, at 0 (False), or at values given by name.
        intercept: whether the linear predictor has one.
        missing: "error" refuses rows with missing values; "drop" leaves them out.
        encoding: a text file's encoding.
    """

    samplers = ("hmc", "gibbs")

    def __init__(
        self,
        formula: str,
        data: object,
        *,
        link: str = "logistic",
        kappa: float | None = None,
        concentration: float | str = 1.0,
        prior_hazard: float | str | Mapping[str, Sequence[float]] | None = None,
        priors: Mapping[str, str] | str | None = None,
        centre: bool | Mapping[str, float] = True,
        intercept: bool = False,
        missing: str = "error",
        encoding: str | None = None,
    ) -> None:
        risk = {"link": link, "kappa": kappa, "centre": centre, "intercept": intercept}
        prior = {"concentration": concentration, "prior_hazard": prior_hazard, "priors": priors}
        parsed, study = read_proportional(formula, data, missing=missing, encoding=encoding)
        super().__init__(BetaDefinition.of(parsed, study, risk | prior))

    def _sample(self, options: FitOptions, stages: Stages) -> BetaProcessFit:
        if options.sampler == "gibbs" and not self.definition.conjugate:
            _check_gibbs(self.definition)
        from jaxsurv.beta_process.engine import sample

        return BetaProcessFit(self.definition, sample(self.definition, options, stages))


def _check_gibbs(definition: BetaDefinition) -> None:
    remedy = 'Use `sampler="hmc"`.'
    if not definition.thinning:
        raise InputError(f'The Gibbs sampler is for `link="logistic"`, not "{definition.link}". {remedy}')
    timeline = definition.timeline
    jumps = len(timeline.event_rows) + 20 * definition.stretches.mass.sum()
    if jumps * len(timeline) > MOST_GIBBS_PAIRS:
        raise InputError(
            f"The Gibbs sampler visits every pair of a subject and a jump: about {jumps * len(timeline):.2g} "
            f"here, and the limit is {MOST_GIBBS_PAIRS:.2g}. {remedy}"
        )


def partial_likelihood(
    formula: str,
    data: object,
    kappa: float | str = 1.0,
    *,
    centre: bool | Mapping[str, float] = True,
    missing: str = "error",
    encoding: str | None = None,
) -> PartialFit:
    """Maximise the partial likelihood of the relative risk exp(eta) / (1 + exp(eta))^kappa.

    `kappa` is 0 for Cox's model, 1 for the logistic, or "estimate". The rest are as in `BetaProcessModel`.
    """
    fixed = None if isinstance(kappa, str) and kappa == "estimate" else checked_kappa(kappa, '"estimate"')
    study = read_proportional(formula, data, missing=missing, encoding=encoding)[1]
    return PartialFit.of(study, Covariates.of(study, centre), fixed)
