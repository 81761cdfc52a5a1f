import os
import signal
import subprocess
import sys
from dataclasses import replace

import examples
import numpy as np
import pytest

import jaxsurv as js
from jaxsurv.cli import job
from jaxsurv.inference import checkpoint
from jaxsurv.progress import INTERRUPTED

# Dies, as a job that is cancelled would, in the middle of writing its Nth checkpoint.
KILLED = """
import os, signal, sys
from jaxsurv.cli import job, main
job.configure_jax()
from jaxsurv.inference import checkpoint
checkpoint.SECONDS_BETWEEN, fsync, left = 0, os.fsync, [int(sys.argv.pop())]
def dying(descriptor):
    left[0] -= 1
    if not left[0]:
        os.ftruncate(descriptor, 100)
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = dying
main()
"""


def assert_same_draws(fit, other):
    for name, values in fit.draws.parameters.items():
        np.testing.assert_array_equal(values, other.draws.parameters[name])
    np.testing.assert_array_equal(fit.draws.latents["gp"].values, other.draws.latents["gp"].values)


def test_the_same_command_resumes_after_kills_and_ends_with_the_same_draws(tmp_path):
    examples.patients().to_parquet(tmp_path / "data.parquet")
    command = [
        "fit",
        "data.parquet",
        "--formula",
        examples.FORMULA,
        "--intervals=4",
        "--out=out",
        "--no-report",
    ]

    def run(dies_at):
        arguments = [sys.executable, "-c", KILLED, *command, "--draws=400", "--ess=100", str(dies_at)]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

    assert run(30).returncode == -signal.SIGKILL  # in warm-up
    assert "resuming with 0 draws" in run(126).stderr
    last = run(0)
    assert "resuming with" in last.stderr
    assert "resuming with 0 draws" not in last.stderr
    assert sorted(os.listdir(tmp_path / "out")) == ["fit.nc", "summary.csv"]

    resumed = js.load(tmp_path / "out/fit.nc")
    assert_same_draws(resumed, examples.short_fit(examples.model(), seed=resumed.sampling.seed, draws=400))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    examples.short_fit(examples.model(), checkpoint=folder)
    return folder


def test_a_finished_checkpoint_gives_the_same_fit_again(folder):
    assert_same_draws(examples.short_fit(examples.model(), checkpoint=folder), examples.unconverged())


def other_data():
    data = examples.patients()
    data.loc[7, "x"] += 1e-9
    return examples.model(data)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (other_data, {}),
        (lambda: examples.model(clock="time"), {}),
        (lambda: examples.model(priors={"gp.sd": "exponential(3)"}), {}),
        (examples.model, {"seed": 2}),
    ],
    ids=["data", "model", "prior", "seed"],
)
def test_a_checkpoint_of_another_fit_is_refused_and_kept(folder, model, options):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(js.InputError, match="other data, another model"):
        examples.short_fit(model(), checkpoint=folder, **options)
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


def test_a_damaged_checkpoint_is_refused(folder, tmp_path):
    (tmp_path / "start.npz").write_bytes((folder / "start.npz").read_bytes()[:5000])
    with pytest.raises(js.InputError, match="damaged"):
        examples.short_fit(examples.model(), checkpoint=tmp_path)


@pytest.mark.parametrize("record", [["os", "system"], ["jaxsurv.files", "atomic"], ["jaxsurv.files", "Path"]])
def test_a_checkpoint_can_name_only_plain_records(record):
    with pytest.raises(TypeError, match="not a record"):
        checkpoint._decode({"record": [*record, ["true"]]}, {})


def test_a_full_disk_loses_neither_the_last_checkpoint_nor_the_fit(tmp_path, monkeypatch):
    written = []

    def filling(_):
        written.append(None)
        if len(written) > 20:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(os, "fsync", filling)
    with pytest.warns(UserWarning, match="No space left"):
        fit = examples.short_fit(examples.model(), checkpoint=tmp_path)
    monkeypatch.undo()
    assert sorted(os.listdir(tmp_path)) == ["start.npz", "state.npz"]
    assert_same_draws(fit, examples.unconverged())
    assert_same_draws(fit, examples.short_fit(examples.model(), checkpoint=tmp_path))


def test_an_interrupted_rerun_keeps_the_earlier_result_and_its_own_checkpoint(tmp_path):
    fit = examples.fit()
    job.write_results(fit, tmp_path)
    (tmp_path / "checkpoint").mkdir()
    cut_short = replace(fit.draws, sampling=replace(fit.sampling, problems=(INTERRUPTED,)))
    with pytest.warns(js.ConvergenceWarning):
        written = job.write_results(replace(fit, draws=cut_short), tmp_path)
    assert not js.load(written[0]).converged
    assert js.load(tmp_path / "fit.nc").converged
    assert (tmp_path / "checkpoint").exists()
