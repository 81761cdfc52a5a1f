"""Fits whose draws are made up, so that predictions can be checked with no sampler."""

import numpy as np
import pandas as pd

import jaxsurv as js
from jaxsurv.draws import Draws, LatentDraws, Sampling
from jaxsurv.results.dynamic import DynamicFit

CUTS = [0, 0.5, 1.5, 3.0, 4.0]
REGIONS = ["01", "02", "=3", "04", "empty"]
EDGES = pd.DataFrame({"a": REGIONS[:-1], "b": REGIONS[1:]})


def subjects(n=60, seed=0):
    random = np.random.default_rng(seed)
    numbers = {name: random.random(n) for name in ("x", "y", "o")}
    labels = {"sex": ["f", "m"], "hospital": ["a", "b", "c"], "region": REGIONS[:-1], "stage": ["I", "II"]}
    return pd.DataFrame(
        {"time": random.uniform(0.6, 4, n), "status": random.random(n) < 0.8}
        | {"age": random.normal(60, 10, n), "dose": random.normal(2, 1, n)}
        | numbers
        | {name: random.permutation(np.resize(levels, n)) for name, levels in labels.items()}
    )


def fit(terms, data=None, draws=24, fixed=None, latents=None, outcome="Surv(time, status)", **options):
    """`fixed` gives some parameters their draws, or one value for all."""
    data, random = subjects() if data is None else data, np.random.default_rng(1)
    definition = js.Model(f"{outcome} ~ {terms}", data, **{"intervals": CUTS} | options).definition
    spreads = dict(zip(definition.study.design.names, definition.scaling.sd, strict=True))
    parameters = {}
    for name, shape in definition.shapes.items():
        if name in definition.priors.hypers:
            values = random.uniform(0.1, 0.9, (1, draws)) / spreads.get(name.removesuffix(".walk_sd"), 1)
        else:
            values = random.normal(-1.0 * (name not in spreads), 0.4, (1, draws, *shape)) / spreads.get(
                name, 1
            )
        parameters[name] = np.array(np.broadcast_to((fixed or {}).get(name, values), values.shape), float)
    places = {term.name: definition.sites.coordinates for term in definition.formula.fields}
    places |= {name: np.arange(len(group.levels))[:, None] for name, group in definition.study.groups.items()}
    made_up = {
        name: LatentDraws(random.normal(0, 0.4, (1, draws, len(at))).astype("f"), 1, at, {"description": ""})
        for name, at in places.items()
    }
    diagnostics = np.ones((3, sum(values[0, 0].size for values in parameters.values())))
    sampling = Sampling("hmc", 1, 400, (), 0, 0, "cpu", {}, {})
    statistics = {"diverging": np.zeros((1, draws), bool)}
    return DynamicFit(
        definition, Draws(parameters, diagnostics, made_up | (latents or {}), statistics, sampling)
    )


def summary(draws):
    """Of (draw, ...), as rows of mean, sd, lower and upper."""
    draws = np.reshape(draws, (len(draws), -1))
    return np.c_[draws.mean(0), draws.std(0, ddof=1), np.quantile(draws, [0.025, 0.975], axis=0).T]


def columns(table):
    return table[["mean", "sd", "lower", "upper"]].to_numpy()
