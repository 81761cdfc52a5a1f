"""Bayesian survival analysis on JAX. Importing the package does not load JAX or change its settings."""

from importlib.metadata import version

from jaxsurv import datasets
from jaxsurv.api.beta_process import BetaProcessModel, partial_likelihood
from jaxsurv.api.dynamic import Model
from jaxsurv.api.loading import load
from jaxsurv.api.validation import cross_validate
from jaxsurv.data.graph import Graph
from jaxsurv.data.graph_sources import read_graph
from jaxsurv.data.life_tables import population_hazards
from jaxsurv.dynamic.simulation import Simulation, simulate
from jaxsurv.errors import ConvergenceWarning, InputError
from jaxsurv.results.comparison import compare
from jaxsurv.results.fit import Fit

__version__ = version("jaxsurv")
__all__ = [
    "BetaProcessModel",
    "ConvergenceWarning",
    "Fit",
    "Graph",
    "InputError",
    "Model",
    "Simulation",
    "compare",
    "cross_validate",
    "datasets",
    "load",
    "partial_likelihood",
    "population_hazards",
    "read_graph",
    "simulate",
]
