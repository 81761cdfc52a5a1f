"""The piecewise exponential likelihood: in the paper's own form, and as the engine computes it."""

from jaxsurv.likelihood.paper import log_likelihood

__all__ = ["log_likelihood"]
