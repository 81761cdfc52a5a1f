"""Memory plans, several devices and several processes."""

import os
import socket
import subprocess
import sys

import examples
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxsurv as js
from jaxsurv.dynamic import engine
from jaxsurv.inference import device
from jaxsurv.inference.device import Plan
from jaxsurv.inference.memory import LIMIT_VARIABLE, Needs


class Card:
    platform, device_kind = "gpu", "card"


def plan_on(cards, gigabytes, needs, chains=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "_devices", lambda: tuple(Card() for _ in range(cards)))
        patch.setattr(device, "capacity", lambda _: gigabytes * 1e9)
        patch.setattr(jax, "local_devices", lambda backend: [Card()])
        return Plan.choose(needs, chains)


def registry(rows):
    return Needs(rows, row_data=140, row_work=320, shared=5e7, chain_state=2e6, chain_work=1e7, draw=2e3)


def test_chains_are_spread_where_the_data_fit_and_rows_where_they_do_not():
    assert plan_on(4, 20, registry(10**7)).shards == 1
    assert plan_on(4, 1, registry(10**7)).shards == 2
    assert plan_on(4, 0.5, registry(10**7)).shards == 4
    assert plan_on(4, 20, registry(10**7), chains=6).shards == 2


def test_a_gpu_takes_more_chains_and_autotunes_only_large_models():
    small, large = plan_on(2, 20, registry(1000)), plan_on(1, 20, registry(10**6))
    assert (small.chains, len(small.devices), large.chains) == (64, 1, 16)
    assert dict(small.compiler_options)["xla_gpu_autotune_level"] == 0
    assert not large.compiler_options


@given(
    st.sampled_from([1, 2, 3, 4, 8]),
    st.floats(0.3, 80),
    st.integers(10, 10**8),
    st.none() | st.integers(1, 300),
)
def test_a_plan_stays_within_the_memory_or_is_refused(cards, gigabytes, rows, chains):
    needs = registry(rows)
    try:
        plan = plan_on(cards, gigabytes, needs, chains)
    except js.InputError:
        assert rows * needs.row_data / cards + (chains or 4) * 1.3e7 + 5e7 > gigabytes * 1e9
        return
    groups = len(plan.devices) // plan.shards
    assert plan.chains % groups == 0
    assert plan.chains == (chains or plan.chains)
    held = needs.shared + rows * needs.row_data / plan.shards + plan.chains / groups * needs.chain_state
    work = plan.chains_at_once / groups * (needs.chain_work + plan.block_rows * needs.row_work)
    assert held + work <= gigabytes * 1e9


def test_a_model_that_cannot_fit_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(engine, "resolve", None)
    with pytest.raises(js.InputError, match="The draws would take"):
        examples.model().fit(chains=16_000, draws=1_000_000, progress=False)
    monkeypatch.setenv(LIMIT_VARIABLE, "0.001")
    with pytest.raises(js.InputError, match=r"needs at least .* GB .* fewer chains"):
        examples.model().fit(progress=False)


def spreads(fit):
    """A hyperparameter's is that of its log, since a long tail makes its own sd too noisy to compare."""
    hypers = fit.definition.priors.hypers
    draws = [np.log(a) if name in hypers else a for name, a in fit.draws.parameters.items()]
    return np.hstack([a.std((0, 1)) for a in draws])


def assert_agrees_with_one_device(fit):
    found, expected = fit.summary(), examples.fit().summary()
    assert fit.converged
    error = expected["sd"] * np.sqrt(1 / found["ess_bulk"] + 1 / expected["ess_bulk"])
    assert (abs(found["mean"] - expected["mean"]) / error).max() < 4.5
    np.testing.assert_allclose(spreads(fit), spreads(examples.fit()), rtol=0.2)


def test_chains_that_move_a_few_at_a_time_give_the_same_posterior(monkeypatch):
    needs = engine.needs(examples.model().definition)
    held = needs.shared + needs.rows * needs.row_data + 4 * needs.chain_state
    monkeypatch.setenv(LIMIT_VARIABLE, str((held + 2.5 * (needs.chain_work + 256 * needs.row_work)) / 1e9))
    assert Plan.choose(needs).chains_at_once == 2
    fit = examples.model().fit(seed=3, progress=False)
    monkeypatch.undo()
    assert_agrees_with_one_device(fit)


def command(folder, *options):
    examples.patients().to_parquet(folder / "data.parquet")
    model = ["--formula", examples.FORMULA, "--intervals=4", "--seed=5", "--out=out", "--no-report"]
    return [sys.executable, "-m", "jaxsurv", "fit", "data.parquet", *model, *options]


def test_four_devices_give_the_same_posterior(tmp_path):
    # Six chains do not divide among four devices, so both chains and rows are split in two.
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run(command(tmp_path, "--chains=6"), cwd=tmp_path, env=environment, check=True)
    fit = js.load(tmp_path / "out/fit.nc")
    assert fit.sampling.device == "4 x cpu"
    assert_agrees_with_one_device(fit)


@pytest.mark.parametrize("chains", [4, 3], ids=["chains are split", "rows are split"])
def test_two_processes_give_the_same_posterior(tmp_path, chains):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "JAX_PLATFORMS": "cpu"}
    commands = [command(tmp_path, f"--chains={chains}", f"--distributed={address},2,{k}") for k in range(2)]
    processes = [subprocess.Popen(each, cwd=tmp_path, env=environment) for each in commands]
    try:
        assert [process.wait(timeout=400) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    fit = js.load(tmp_path / "out/fit.nc")
    assert fit.sampling.device == "2 x cpu"
    assert_agrees_with_one_device(fit)
