"""Fits with made-up draws, for the figures, the report and the commands. None needs a compilation."""

from functools import cache

import numpy as np
import pandas as pd
from by_hand import fit_of

import jaxsurv as js
from jaxsurv.data.graph import Graph

MARKUP, DOLLARS = "<script>", "$\\frac$"  # a column's name; and a level, which is no valid mathtext
REGIONS = ["01", "=1+1", "_c", DOLLARS]
REGION_EFFECTS = [-0.6, -0.2, 0.2, 0.6]
AGE_EFFECT = [0.06, 0.04, 0.02, 0.0]


def square(west, side=1.0, south=50.0):
    return [[west + side * a, south + side * b] for a, b in [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]]


def graph():
    """Four squares in a row across the date line. The first has a hole, which runs the same way round."""
    shapes = [[square(178), square(178.25, 0.5, 50.25)], [square(179)], [square(-180)], [square(-179)]]
    polygons = [{"type": "Polygon", "coordinates": rings} for rings in shapes]
    return Graph.of(REGIONS, [(0, 1), (1, 2), (2, 3)], polygons)


def patients(n=160):
    random, site = np.random.default_rng(1), np.arange(n) % 40
    east, time = 178.05 + site / 10, 0.2 + random.exponential(size=n)
    return pd.DataFrame(
        {
            "patient": [f"person-{k}" for k in range(n)],
            "family": [f"family-{k // 2}" for k in range(n)],
            "entry": np.full(n, 0.1),
            "time": time,
            "status": random.random(n) < 0.8,
            "age": random.normal(60, 10, n).round(),
            "dose": random.random(n).round(2),
            MARKUP: random.choice([DOLLARS, "_b"], n),
            "sex": random.choice(["F", "M"], n),
            "region": np.array(REGIONS)[site // 10],
            "lon": (east + 180) % 360 - 180,
            "lat": 50 + (site * 0.37) % 1,
            "expected": np.full(n, 0.01),
            "count": 1 + np.arange(n) % 2,
        }
    )


def drawn(model, means=None, problems=(), count=100):
    """Draws scattered about `means`, or else about small values."""
    definition, random, means = model.definition, np.random.default_rng(2), means or {}
    named = {}
    for name, shape in definition.shapes.items():
        noise = random.normal(size=(count, *shape))
        if name in getattr(definition.priors, "hypers", ()):
            named[name] = np.exp(0.1 * noise + definition.priors.hypers[name].log_quantile(np.zeros(1)))
        else:
            named[name] = np.array(means.get(name, 0)) + 0.003 * noise
    sizes = {field.name: len(definition.sites) for field in definition.formula.fields}
    sizes |= {name: len(labels.levels) for name, labels in definition.study.groups.items()}
    latents = {
        name: means.get(name, 0) + 0.01 * random.normal(size=(count, size)) for name, size in sizes.items()
    }
    return fit_of(model, named, latents, problems)


@cache
def rich(problems=()):
    """Late entry, ids, strata, a spline, a frailty, fields on the sphere, polygons, and pairs."""
    formula = (
        f"Surv(entry, time, status) ~ tv(age) + bs(dose) + `{MARKUP}` + strata(sex) + frailty()"
        " + icar(region) + frailty(family) + gp(lon, lat, lonlat=True) + gp(lon, lat, lonlat=True, by=age)"
    )
    model = js.Model(formula, patients(), graph=graph(), id="patient", intervals=4)
    regions = dict(zip(REGIONS, REGION_EFFECTS, strict=True))
    means = {
        "age": AGE_EFFECT,
        "bs(dose)[4]": 1.0,
        "region": np.array([regions[level] for level in model.definition.study.graph.labels]),
        "gp": np.sign(model.definition.sites.coordinates[:, 1]) / 2,  # high on the Asian side
    }
    return drawn(model, means, problems)


@cache
def windowed():
    """Interval censoring, weights, an offset, a background hazard, and a field on a line."""
    data = patients().assign(
        left=lambda d: (d["time"] - 0.3).clip(0), right=lambda d: d["time"].where(d["status"], np.inf)
    )
    formula = "Interval(left, right) ~ age + offset(dose) + gp(lat)"
    return drawn(js.Model(formula, data, weights="count", background="expected", intervals=3))


@cache
def plain(terms="age", problems=()):
    return drawn(js.Model(f"Surv(time, status) ~ {terms}", patients(), intervals=3), problems=problems)


@cache
def beta(link="logistic"):
    return drawn(js.BetaProcessModel("Surv(time, status) ~ dose", patients(60), link=link), {"dose": 0.5})
