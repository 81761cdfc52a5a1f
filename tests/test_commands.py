"""The `fit`, `summary` and `simulate` commands, and their configs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import examples
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxsurv as js
from jaxsurv.cli import job, main

CONFIGS = Path(__file__).parents[1] / "configs"
CONFIG = f'data = "patients.csv"\nformula = "{examples.FORMULA}"\nintervals = 4\n'


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds patients.csv. Gives the exit status and both streams."""
    examples.patients().to_csv(tmp_path / "patients.csv", index=False)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jaxsurv", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def assert_refused(result, message):
    status, out, err = result
    assert (status, out) == (2, "")
    assert err.startswith("Error: ") and err.count("\n") == 1 and message in err


def test_fit_from_a_config_and_summarise(run):
    Path("study").mkdir()
    Path("patients.csv").rename("study/patients.csv")
    Path("study/model.toml").write_text(
        CONFIG + '[priors]\ngp.sd = "exponential(3)"\n[fit]\nseed = 5\ness = 450'
    )
    status, out, err = run(
        "fit", "study/model.toml", "--out", "a/b", "--seed", 7, "--prior", "dose=normal(0, 1)"
    )
    assert status == 0 and out.startswith("Converged") and "sampling" in err
    assert sorted(os.listdir("a/b")) == ["fit.nc", "report.html", "summary.csv"]

    fit, table = js.load("a/b/fit.nc"), pd.read_csv("a/b/summary.csv", index_col="parameter")
    assert (fit.sampling.seed, fit.sampling.target_ess) == (7, 450)
    assert (fit.priors["gp.sd"], fit.priors["dose"]) == ("exponential(3)", "normal(0, 1)")
    assert table.pop("converged").all()
    pd.testing.assert_frame_equal(table, fit.summary())
    assert run("summary", "a/b") == (0, f"{fit}\n", "")
    status, out, _ = run("summary", "a/b/fit.nc", "--full")
    assert status == 0 and all(name in out for name in table.index)


def test_an_unconverged_fit_is_written_and_exits_with_3(run):
    options = [
        "--formula",
        examples.FORMULA,
        "--intervals",
        4,
        "--seed",
        1,
        "--draws",
        20,
        "--no-progress",
        "--no-report",
    ]
    status, out, err = run("fit", "patients.csv", "--out", "out", *options)
    assert (status, err) == (3, "") and out.startswith("NOT CONVERGED")
    assert not pd.read_csv("out/summary.csv")["converged"].any()
    for extra in ([], ["--full"]):
        status, out, _ = run("summary", "out", *extra)
        assert status == 3 and out.startswith("NOT CONVERGED")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (CONFIG + "clok = 'time'", "Did you mean `clock`"),
        (CONFIG + "seed = 1", "Did you mean `fit.seed`"),
        (CONFIG + "[fit]\nchain = 2", "Did you mean `fit.chains`"),
        (CONFIG + "[fit]\nchains = '2'", "`fit.chains`"),
        (CONFIG + "[fit]\nsampler = 'hcm'", "`sampler`"),
        (CONFIG + "[priors]\ndoze = 'normal(0, 1)'", "Did you mean `dose`"),
        (CONFIG + "[priors]\ndose = 1", "`priors`"),
        (CONFIG + "[priors]\ndose = \"__import__('os').mkdir('ran')\"", "`dose`"),
        (CONFIG.replace("dose", "__import__('os').mkdir('ran')"), "__import__"),
        (CONFIG.replace("dose", "doze"), "Did you mean `dose`"),
        (CONFIG.replace("patients", "absent"), "absent.csv"),
        (CONFIG + "dataset = 'leukemia'", "either `data`"),
        ("data = 'patients.csv'", "`formula` is missing"),
        ("formula = ", "not valid TOML"),
    ],
    ids=range(14),
)
def test_bad_configs(run, config, message):
    Path("model.toml").write_text(config)
    assert_refused(run("fit", "model.toml", "--out", "out"), message)
    assert not Path("ran").exists() and not Path("out/fit.nc").exists()


FIT = ["fit", "patients.csv", "--formula", examples.FORMULA, "--out"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "patients.csv", "--out", "out"], "--formula"),
        (["fit", "absent.toml", "--out", "out"], "absent.toml"),
        ([*FIT, "out", "--intervals", "many"], "--intervals"),
        ([*FIT, "out", "--prior", "normal(0, 1)"], "--prior"),
        ([*FIT, "out", "--chains", 0], "chains"),
        ([*FIT, "patients.csv"], "Cannot write to the folder"),
        (["summary", "patients.csv"], "not a saved fit"),
        (["summary", "."], "no file"),
        (["simulate", "--out", "a.csv", "--n", 0], "`n`"),
        (["simulate", CONFIGS / "leukemia.toml", "--out", "a.csv"], "no option"),
    ],
)
def test_bad_arguments(run, arguments, message):
    assert_refused(run(*arguments), message)


def test_bad_input_as_a_process(tmp_path):
    command = [sys.executable, "-m", "jaxsurv", "summary", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert_refused((done.returncode, done.stdout, done.stderr), "no file")


@pytest.mark.parametrize("name", ["new/data.csv", "data.parquet"])
def test_simulate(run, name):
    status, formula, err = run(
        "simulate", CONFIGS / "simulate.toml", "--n", 80, "--out", name, "--truth", "truth.json"
    )
    assert (status, err) == (0, "")
    truth = json.loads(Path("truth.json").read_text())
    model = js.Model(formula.strip(), name, intervals=truth["cuts"])
    assert model.definition.path_names == ["baseline", "dose"]
    assert len(model.definition.study.time) == len(truth["gp"]) == 80
    assert_allclose(truth["dose"], [-0.8, -0.6, -0.3, -0.1, 0])


@pytest.mark.parametrize(
    "name", sorted(p.name for p in CONFIGS.glob("*.toml") if not p.name.startswith("simulate"))
)
def test_example_configs_give_models(name):
    config = job.read_config(CONFIGS / name, {}, {})
    model = job.build_model(config, job.data_of(config))
    assert config.formula in repr(model) and config.priors.keys() <= model.priors.keys()
