"""Fits to real data, against other implementations."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_less

import jaxsurv as js
from benchmarks.problems import leukemia

REFERENCES = json.loads(Path(__file__).with_name("references.json").read_text())
PATHS = ["baseline", "age", "sex", "wbc", "tpi"]


# At these sample sizes a mean's Monte Carlo error is under 0.02 sd, and the most skewed sd's is about 2%.
# The smaller problem's reference has an error of up to 0.03 sd of its own, so that one runs longer.
@pytest.mark.parametrize(("rows", "every", "ess"), [("fifth", 5, 8000), ("all", 1, 3000)])
def test_leukemia_posterior(rows, every, ess):
    problem = leukemia(every)
    fit = js.Model(**problem).fit(seed=1, ess=ess, progress=False)
    assert fit.converged

    field, places = fit.draws.latents["gp"], problem["data"][["xcoord", "ycoord"]].to_numpy()[::20]
    sites = np.linalg.norm(places[:, None] - field.places, axis=2).argmin(1)
    draws = {name: fit.draws.pooled(name)[:, None] for name in ("frailty.sd", "gp.sd", "gp.range")}
    draws["paths"] = np.column_stack([fit.draws.pooled(name) for name in PATHS])
    draws["walk_sd"] = np.column_stack([fit.draws.pooled(f"{name}.walk_sd") for name in PATHS])
    draws["gp"] = field.values[:, :, sites].reshape(-1, len(sites)).astype(float)
    for name, reference in REFERENCES[rows].items():
        assert_array_less(np.abs(draws[name].mean(0) - reference["mean"]) / reference["sd"], 0.1, name)
        assert_array_less(np.abs(draws[name].std(0) / reference["sd"] - 1), 0.1, name)


# The grid and the posterior's skew put leukaemia's `wbc` 0.22 standard errors from Cox's estimate, hence its
# long run. Melanoma's 57 deaths leave the default baseline nearly constant, which with four covariates moves
# `thickness` by 0.31, so that model gets a baseline as free as Cox's.
@pytest.mark.parametrize(
    ("name", "status", "priors", "ess"),
    [
        ("leukemia", "cens", {}, 25_000),
        ("melanoma", "status", {}, 8000),
        ("melanoma_full", "status", {"baseline.walk_sd": "uniform(4, 5)"}, 5000),
    ],
    ids=["leukemia", "melanoma", "melanoma with four covariates"],
)
def test_constant_effects_agree_with_cox(name, status, priors, ess):
    reference, data = REFERENCES["cox"][name], js.datasets.load(name.removesuffix("_full"))
    model = js.Model(f"Surv(time, {status}) ~ {' + '.join(reference)}", data, priors=priors)
    fit = model.fit(seed=1, ess=ess, progress=False)
    assert fit.converged
    found, (coefficient, error) = fit.summary().loc[list(reference)], np.transpose([*reference.values()])
    assert_array_less(np.abs(found["mean"] - coefficient) / error, 0.25)
    assert_array_less(np.abs(found["sd"] / error - 1), 0.1)
