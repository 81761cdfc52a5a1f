"""Fits whose draws are given, so that what is made of them can be checked without sampling."""

import numpy as np

from jaxsurv.draws import Draws, LatentDraws, Sampling, flat_names
from jaxsurv.results.beta_process import BetaProcessFit
from jaxsurv.results.dynamic import DynamicFit


def fit_of(model, parameters, latents=None, problems=()):
    """`parameters` are (draw, ...) by name, and 1 where left out. `latents` are (draw, unit) by name."""
    definition, count = model.definition, len(next(iter(parameters.values())))
    named = {
        name: np.array(parameters.get(name, np.ones((count, *shape))), float).reshape(2, count // 2, *shape)
        for name, shape in definition.shapes.items()
    }
    terms = {}
    for name, values in (latents or {}).items():
        places = definition.sites.coordinates if name.endswith("gp") else np.arange(values.shape[1])[:, None]
        terms[name] = LatentDraws(values.reshape(2, count // 2, -1), 1, places, {"description": "by hand"})
    sampling = Sampling("hmc", 1, 400, problems, 0, 0, "cpu", {}, {})
    diagnostics = np.ones((3, len(flat_names(definition.shapes))))
    draws = Draws(named, diagnostics, terms, {"diverging": np.zeros((2, count // 2), bool)}, sampling)
    return (DynamicFit if definition.family == "dynamic" else BetaProcessFit)(definition, draws)


def fit_at(model, truth, count=2):
    """Every draw is `truth`."""
    return fit_of(model, {name: np.array([value] * count) for name, value in truth.items()})
