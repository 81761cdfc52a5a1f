"""`fit.plot`, put together for each model family."""

from jaxsurv.results.figures.chains import ChainPlots
from jaxsurv.results.figures.checks import CheckPlots
from jaxsurv.results.figures.curves import CurvePlots
from jaxsurv.results.figures.effects import EffectPlots
from jaxsurv.results.figures.forest import ForestPlots
from jaxsurv.results.figures.maps import MapPlots


class Plots(ForestPlots, CurvePlots, ChainPlots, CheckPlots):
    """The figures of any fit. Each method draws on `ax`, or on a new figure, and returns the axes."""


class DynamicPlots(EffectPlots, MapPlots, Plots):
    """The figures of a dynamic fit. Each method draws on `ax`, or on a new figure, and returns the axes."""
