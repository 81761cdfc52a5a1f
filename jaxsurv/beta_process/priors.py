"""The priors of the coefficients and of kappa."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxsurv.beta_process.covariates import INTERCEPT, Covariates
from jaxsurv.beta_process.links import LARGEST_KAPPA
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.spec.priors import Hyperprior, Prior, parse_prior

KAPPA = "kappa"
ALL_COEFFICIENTS, JEFFREYS = "coefficients", "jeffreys"
EFFECT_SD = 5.0  # of the linear predictor, for one sd of a covariate
INTERCEPT_SD = 2.5


@dataclass(frozen=True)
class Priors:
    coefficients: dict[str, Prior]  # under Jeffreys' prior these are the defaults, which only guide set-up
    kappa: Hyperprior | None
    jeffreys: bool

    @classmethod
    def read(cls, given: object, covariates: Covariates, free_kappa: bool) -> "Priors":
        given = {ALL_COEFFICIENTS: given} if isinstance(given, str) and given == JEFFREYS else given
        if not isinstance(given, Mapping | None):
            raise InputError(
                '`priors` must be "jeffreys", or map names to text, as in {"age": "normal(0, 1)"}.'
            )
        explicit = dict(given or {})
        if jeffreys := explicit.get(ALL_COEFFICIENTS) == JEFFREYS:
            del explicit[ALL_COEFFICIENTS]
        if jeffreys and explicit:
            raise InputError(f"Jeffreys' prior is a joint one, so {quoted(explicit)} cannot have another.")
        sds = dict(zip(covariates.names, EFFECT_SD / covariates.sd, strict=True))
        sds |= {INTERCEPT: INTERCEPT_SD} if covariates.intercept else {}
        priors = {name: Prior("normal", (0.0, float(sd))) for name, sd in sds.items()}
        priors |= {KAPPA: Prior("uniform", (0.0, 1.5))} if free_kappa else {}
        for name, text in explicit.items():
            if name not in priors:
                known = f"It has {quoted(priors, 20)}." if priors else "It has no coefficients."
                raise InputError(
                    f"The model has no `{name}` to take a prior.{nearest(str(name), priors)} {known}"
                )
            priors[name] = parse_prior(name, text, positive=priors[name].positive)
        kappa = Hyperprior(KAPPA, KAPPA, 1, priors.pop(KAPPA), 1.0) if free_kappa else None
        if kappa and kappa.vague:
            raise InputError("A gamma or inverse gamma prior for `kappa` needs a shape of at least 0.5.")
        if kappa and kappa.log_quantile(special.ndtri(np.array(0.999))) > np.log(LARGEST_KAPPA):
            raise InputError(
                f"The prior of `kappa` must put 99.9% below {LARGEST_KAPPA}: far above 1, the risk is a "
                'narrow spike that the data cannot rule out. Use one such as "uniform(0, 1.5)".'
            )
        return cls(priors, kappa, jeffreys)

    def texts(self, digits: int = 17) -> dict[str, str]:
        if self.jeffreys:
            return {ALL_COEFFICIENTS: JEFFREYS}
        stated = ({KAPPA: self.kappa.prior} if self.kappa else {}) | self.coefficients
        return {name: prior.text(digits) for name, prior in stated.items()}


def check_jeffreys(link: str, covariates: Covariates, event_x: np.ndarray) -> None:
    """Refuse Jeffreys' prior where it is undefined or its posterior is improper. `event_x` is centred."""
    from scipy.optimize import nnls

    remedy = "Use the default normal priors."
    if link != "logistic" or not covariates.names:
        raise InputError(f'Jeffreys\' prior needs `link="logistic"` and at least one covariate. {remedy}')
    if covariates.intercept:
        raise InputError(
            "With an intercept, the posterior under Jeffreys' prior is improper: every event's risk can "
            f"tend to 1 at no cost. {remedy}"
        )
    # 0 is strictly inside the hull if the points span the space and some weights of at least 1 balance them.
    points = event_x / covariates.sd
    spanning = np.linalg.matrix_rank(points) == points.shape[1]
    if not spanning or nnls(points.T, -points.sum(0))[1] > 1e-9 * len(points):
        raise InputError(
            "The posterior under Jeffreys' prior is improper: the events all lie to one side of the "
            f"covariates' centre, which must be inside their convex hull. {remedy}"
        )
