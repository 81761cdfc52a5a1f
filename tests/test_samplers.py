"""The three samplers on the same problems, and the paper's priors on the engine."""

import subprocess
import sys

import numpy as np
import pandas as pd
import paper
import pytest
from scipy import stats

import jaxsurv as js
from jaxsurv.inference import checkpoint


@pytest.mark.parametrize(("sampler", "problem"), [("gibbs", "paper"), ("nuts", "paper"), ("gibbs", "lkj")])
def test_samplers_agree_with_the_engine(sampler, problem):
    engine, other = paper.fit("hmc", problem), paper.fit(sampler, problem)
    assert engine.converged
    assert other.converged or problem == "lkj"
    paper.assert_same_posterior(engine, other)


def test_blocks_are_tuned_into_the_papers_band_and_reported():
    shared = {"baseline", "a", "b", "frailty()", "gp()", "gp.range"}
    assert set(paper.fit("gibbs").acceptance().index) == shared
    others = {"baseline.walk_sd", "a.walk_sd", "b.walk_sd", "walk.correlation", "frailty.sd", "gp.sd"}
    assert set(paper.fit("gibbs", "lkj").acceptance().index) == shared | others
    for problem in ("paper", "lkj"):
        assert paper.fit("gibbs", problem).acceptance().between(0.3, 0.8).all()
    assert "Acceptance: a 4" in repr(paper.fit("gibbs"))
    with pytest.raises(js.InputError, match="gibbs"):
        paper.fit().acceptance()


@pytest.mark.parametrize("sampler", ["hmc", "nuts", "gibbs"])
def test_a_loaded_fit_gives_the_same_results(sampler, tmp_path):
    fit = paper.fit(sampler)
    fit.save(tmp_path / "fit.nc")
    loaded = js.load(tmp_path / "fit.nc")
    assert loaded.definition.evolution == "full"
    assert loaded.priors == fit.priors == paper.PROBLEMS["paper"][2]
    assert repr(loaded) == repr(fit)
    pd.testing.assert_series_equal(loaded.dic(), fit.dic())
    pd.testing.assert_frame_equal(loaded.frailty([3, 1]), fit.frailty([3, 1]))


@pytest.mark.parametrize("sampler", ["hmc", "nuts", "gibbs"])
def test_a_resumed_fit_has_the_same_draws(sampler, tmp_path, monkeypatch):
    options = {"sampler": sampler, "draws": 30, "checkpoint": tmp_path}
    whole = paper.fit_quietly(paper.model("paper"), **options | {"checkpoint": None})
    write = checkpoint.Checkpoint.write

    def crash_after_writing(self, name, content):
        write(self, name, content)
        if name == "state":
            raise MemoryError

    with monkeypatch.context() as patch:
        calls = iter(range(10_000))
        patch.setattr(checkpoint.Checkpoint, "due", lambda _: next(calls) > 40)
        patch.setattr(checkpoint.Checkpoint, "write", crash_after_writing)
        with pytest.raises(MemoryError):
            paper.fit_quietly(paper.model("paper"), **options)
    resumed = paper.fit_quietly(paper.model("paper"), **options)
    np.testing.assert_array_equal(resumed.draws.pooled("a"), whole.draws.pooled("a"))


def test_sizes_that_need_the_engine_are_refused_before_jax_loads():
    script = """
import sys, jaxsurv as js
data = js.simulate(20_000, sites=4000, seed=0).data
for formula, intervals, sampler in [("gp(x, y)", 4, "gibbs"), ("1", 600, "nuts")]:
    try:
        js.Model(f"Surv(time, status) ~ {formula}", data, intervals=intervals).fit(sampler=sampler)
    except js.InputError as error:
        print(error)
assert "jax" not in sys.modules
"""
    sites, exposures = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "sites exceed" in sites
    assert "20,000 subjects in 600 intervals" in exposures
    assert 'sampler="hmc"' in sites


def test_a_vague_prior_keeps_its_whole_tail_on_the_engine():
    """With one step, the posterior of log sd has an exponential tail, and quadrature gives it exactly."""
    data = js.simulate(60, baseline=[0.0, 1.0], intervals=2, seed=2).data
    priors = {"baseline": "normal(0, 2)", "baseline.walk_variance": "inverse_gamma(0.001, 0.001)"}
    fit = paper.fit_quietly(
        js.Model("Surv(time, status) ~ 1", data, intervals=[0, 0.5, 1], priors=priors), ess=4000
    )
    assert fit.converged

    beta, log_variance = np.linspace(-2, 3, 801), np.linspace(-12, 60, 1441)
    events = np.histogram(data["time"][data["status"] == 1], [0, 0.5, 1])[0]
    exposures = [np.clip(data["time"] - start, 0, 0.5).sum() for start in (0, 0.5)]
    first, second = (np.exp(d * beta - t * np.exp(beta)) for d, t in zip(events, exposures, strict=True))
    steps, weight = (
        (beta[1] - beta[0]) * np.arange(-800, 801),
        np.correlate(second, first * stats.norm(0, 2).pdf(beta), "full"),
    )
    mass = stats.norm.pdf(steps, scale=np.exp(log_variance[:, None] / 2)) @ weight
    mass *= np.exp(-0.001 * log_variance - 0.001 * np.exp(-log_variance))
    drawn = 2 * np.log(fit.draws.pooled("baseline.walk_sd"))
    for probability in (0.02, 0.25, 0.5, 0.75, 0.95, 0.995):
        quantile = np.interp(probability, (np.cumsum(mass) - mass / 2) / mass.sum(), log_variance)
        assert (
            abs(np.mean(drawn < quantile) - probability) < 4 * (probability * (1 - probability) / 4000) ** 0.5
        )


def test_block_sampler_moves_chains_in_turn_on_a_larger_field():
    data = js.simulate(40, gp_sd=0.5, seed=0).data
    model = js.Model("Surv(time, status) ~ gp(x, y)", data, intervals=1)
    fit = paper.fit_quietly(model, sampler="gibbs", chains=2, draws=10)
    assert fit.draws.latents["gp"].values.shape == (2, 10, 40)
    assert (fit.acceptance() > 0).all()
