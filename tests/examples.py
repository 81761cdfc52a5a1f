"""One small model with every block. Tests share its fits, and its shape so that it is compiled once."""

import warnings
from functools import cache

import numpy as np

import jaxsurv as js

FORMULA = "Surv(time, status) ~ tv(age) + dose + stage + frailty() + gp(x, y)"


def patients(n=200, sites=25):
    stage = np.arange(n) % 3
    random = np.random.default_rng(5)
    data = js.simulate(
        n,
        covariates={"age": random.normal(60, 10, n), "late": stage},
        effects={"age": [0.06, 0.04, 0.02, 0.0], "dose": -0.5, "late": 0.3},
        baseline=[-4.5, -3.3, -2.1, -0.9],
        intervals=4,
        end=4.0,
        dropout=0.1,
        frailty_sd=0.4,
        gp_sd=0.6,
        gp_range=0.3,
        sites=sites,
        seed=1,
    ).data
    return data.drop(columns="late").assign(stage=np.array(["I", "II", "III"])[stage])


def model(data=None, formula=FORMULA, **options):
    return js.Model(formula, patients() if data is None else data, **{"intervals": 4} | options)


@cache
def fit():
    return model().fit(seed=1, ess=2000, progress=False)


def short_fit(of, **options):
    with warnings.catch_warnings(action="ignore", category=js.ConvergenceWarning):
        return of.fit(**{"seed": 1, "draws": 20, "progress": False} | options)


@cache
def unconverged():
    return short_fit(model())
