"""The ranges that a field's tables cover, and the checks of that choice against the posterior."""

from dataclasses import replace

import numpy as np

from jaxsurv.dynamic.definition import Definition
from jaxsurv.numerics.span import Span
from jaxsurv.spec.priors import Hyperprior, Prior
from jaxsurv.spec.terms import FieldTerm

OUTSIDE_SHARE = 0.002  # of the draws, at most
_NEGLIGIBLE = 1e-5  # a change in a correlation
_MARGIN = np.log(2)


def _prior(definition: Definition, field: FieldTerm) -> Hyperprior:
    return definition.priors.hypers[f"{field.name}.range"]


def _limits(definition: Definition, field: FieldTerm) -> tuple[float, float]:
    """The log ranges past which the prior has no mass, or the correlations no longer change."""
    kernel, sites = field.kernel, definition.sites
    lags = np.geomspace(1e-30, 1e30, 1201)
    changing = lags[np.abs(kernel(lags) - 0.5) < 0.5 - _NEGLIGIBLE]
    support = _prior(definition, field).log_quantile(np.array([-8.0, 8.0]))
    low, high = np.clip(support, np.log(sites.closest / changing[-1]), np.log(sites.extent / changing[0]))
    return float(low), float(high)


def _span(low: float, high: float) -> Span:
    return Span(float(low), float(max(high, low + 1e-3)))


def first_span(definition: Definition, field: FieldTerm) -> Span:
    """All but a negligible tail of the prior."""
    bulk = _prior(definition, field).log_quantile(np.array([-4.5, 4.5]))
    return _span(*np.clip(bulk, *_limits(definition, field)))


def span_round(ranges: np.ndarray, within: Span) -> Span:
    """Draws of the range with a margin, which is wider below, where finer knots can lead."""
    logs = np.log(ranges.clip(1e-300, 1e300))
    margin = _MARGIN + np.ptp(logs) / 2
    return _span(*np.clip([logs.min() - 1.5 * margin, logs.max() + margin], within.low, within.high))


def widened(definition: Definition, field: FieldTerm, span: Span, ranges: np.ndarray) -> Span | None:
    """A wider span, if more than a negligible share of the draws fell where `span` gives wrong values."""
    low, high = _limits(definition, field)
    logs = np.log(ranges.clip(1e-300, 1e300)).clip(low, high)
    if np.mean((logs < span.low - 1e-3) | (logs > span.high + 1e-3)) <= OUTSIDE_SHARE:
        return None
    wider = span_round(ranges, Span(low, high))
    return Span(min(wider.low, span.low), max(wider.high, span.high))


def shorter_prior(
    definition: Definition, field: FieldTerm, sds: np.ndarray, ranges: np.ndarray
) -> Prior | None:
    """In place of the default prior, one that reaches lower, if the range piles up at its lower bound.

    The field must clearly be there, since otherwise a short one only mimics the individual frailty.
    """
    (low, high), spacing = _prior(definition, field).prior.arguments, definition.sites.spacing
    piled_up = np.median(np.log(ranges / low)) < 0.05 * np.log(high / low)
    if piled_up and np.quantile(sds, 0.01) > np.median(sds) / 2 and low > spacing / 4:
        return Prior("loguniform", (max(low, spacing) / 8, high))
    return None


def with_priors(definition: Definition, priors: dict[str, str]) -> Definition:
    return replace(definition, explicit_priors=definition.explicit_priors | priors) if priors else definition
