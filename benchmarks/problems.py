"""The benchmark problems, as the arguments of `js.Model`."""

from typing import Any

import numpy as np
import pandas as pd

import jaxsurv as js


def _priors(covariates: list[str], ranges: tuple[float, float]) -> dict[str, str]:
    priors = {"frailty.sd": "exponential(2)", "gp.sd": "exponential(2)", "gp.range": f"loguniform{ranges}"}
    for name in ["baseline", *covariates]:
        priors |= {name: "normal(0, 5)", f"{name}.walk_sd": "exponential(1)"}
    return priors


def leukemia(every: int = 1) -> dict[str, Any]:
    """Every effect varying, both frailties, standardised covariates, time over its maximum."""
    covariates = ["age", "sex", "wbc", "tpi"]
    data = js.datasets.leukemia().iloc[::every].sort_values("time", kind="stable")
    data[covariates] = (data[covariates] - data[covariates].mean()) / data[covariates].std(ddof=0)
    data["time"] /= data["time"].max()
    return {
        "formula": "Surv(time, cens) ~ tv(age + sex + wbc + tpi) + frailty() + gp(xcoord, ycoord)",
        "data": data,
        "clock": "time",
        "priors": _priors(covariates, (0.02, 1.0)),
    }


def london(path: str) -> dict[str, Any]:
    """Fire response times: a short range in a wide region. `path` is spatsurv's `fstimes` as a CSV file."""
    raw = pd.read_csv(path)
    hour = 2 * np.pi * raw["timenumeric"] / 24
    columns = {"sine": np.sin(hour), "cosine": np.cos(hour), "x": raw["x"] / 1000, "y": raw["y"] / 1000}
    return {
        "formula": "Surv(time, status) ~ tv(sine + cosine) + frailty() + gp(x, y)",
        "data": pd.DataFrame({"time": raw["S_time"] / raw["S_time"].max(), "status": 1, **columns}),
        "priors": _priors(["sine", "cosine"], (0.3, 15.0)),
    }


def registry(n: int, seed: int = 0) -> tuple[dict[str, Any], dict[str, Any]]:
    """Towns of unequal size, eight varying effects in 32 intervals, and both frailties. With the truth."""
    random = np.random.default_rng([seed, 1])
    towns, size = random.uniform(0.1, 0.9, (60, 2)), random.pareto(1.2, 60) + 1
    urban = towns[random.choice(60, n, p=size / size.sum())] + random.normal(0, 0.025, (n, 2))
    places = np.where(random.random((n, 1)) < 0.3, random.random((n, 2)), urban).clip(0, 1)
    covariates = [f"z{k}" for k in range(1, 8)]
    simulation = js.simulate(
        n,
        coordinates=places,
        effects={name: random.normal(0, 0.3) for name in covariates},
        baseline=0.5,
        walk_sd={"baseline": 0.8, "z1": 0.5, "z2": 0.3, "z3": 0.1},
        intervals=32,
        dropout=0.45,
        frailty_sd=0.5,
        gp_sd=0.4,
        gp_range=0.15,
        seed=seed,
    )
    problem = {
        "formula": f"Surv(time, status) ~ tv({' + '.join(covariates)}) + frailty() + gp(x, y)",
        "data": simulation.data,
        "intervals": simulation.cuts,
        "clock": "time",
        "priors": _priors(covariates, (0.02, 1.0)),
    }
    return problem, simulation.truth
