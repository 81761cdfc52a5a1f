import os
import subprocess
import sys
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pandas as pd
import pytest

import jaxsurv as js
from jaxsurv.cli import batch
from jaxsurv.spec.config import FitConfig

LEVELS = {"lung": 0.8, "../=Breast": -0.8, "rare": 0.0}


def run(folder, *arguments):
    command = [sys.executable, "-m", "jaxsurv", "batch", *arguments, "--out=out", "--no-report"]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in finished.stderr
    return finished.returncode, pd.read_csv(folder / "out/status.csv").set_index("fit")


def test_a_fit_for_each_level_survives_a_failure_and_skips_finished_ones(tmp_path):
    parts = [
        js.simulate(400 + 5 * k, effects={"dose": effect}, seed=k).data.assign(site=site)
        for k, (site, effect) in enumerate(LEVELS.items())
    ]
    data = pd.concat(parts, ignore_index=True)
    data.loc[data["site"] == "rare", "status"] = 0
    data.to_csv(tmp_path / "data.csv", index=False)
    config = 'data = "data.csv"\nformula = "Surv(time, status) ~ dose"\nintervals = 3\nfit.seed = 1'
    (tmp_path / "sites.toml").write_text(config)

    code, status = run(tmp_path, "sites.toml", "--by=site")
    status = status.loc[[f"sites: site = {site}" for site in LEVELS]]
    assert code == 2
    assert status["status"].tolist() == ["converged", "converged", "bad input"]
    assert "event" in status["message"].iloc[2]
    files = [tmp_path / folder / "fit.nc" for folder in status["folder"].iloc[:2]]
    assert all(file.resolve().is_relative_to(tmp_path / "out") for file in files)
    np.testing.assert_allclose(
        [js.load(f).summary().loc["dose", "mean"] for f in files], [0.8, -0.8], atol=0.2
    )

    written = [file.stat().st_mtime_ns for file in files]
    data.loc[data["site"] == "rare", "status"] = 1
    data.loc[0, "dose"] += 1
    data.to_csv(tmp_path / "data.csv", index=False)
    code, again = run(tmp_path, "sites.toml", "--by=site", "--workers=2")
    assert code == 0
    assert again.loc[status.index, "skipped"].tolist() == [False, True, False]
    assert [file.stat().st_mtime_ns == time for file, time in zip(files, written, strict=True)] == [
        False,
        True,
    ]


def test_a_worker_sees_its_own_gpu_and_is_replaced_when_it_dies():
    worker = batch.Worker("3")
    with pytest.raises(BrokenProcessPool):
        worker.call(os._exit, 9)
    assert worker.call(os.getenv, "CUDA_VISIBLE_DEVICES") == "3"
    worker.stop()


def test_folder_names_stay_distinct_where_case_is_ignored():
    names = [batch._folder_name(name).lower() for name in ("a", "A", "a/", "a_", "..", "", "é", "a" * 300)]
    assert len(set(names)) == len(names)
    assert all(name and not name.startswith(".") and "/" not in name and len(name) < 100 for name in names)


def test_a_config_that_cannot_be_split_does_not_stop_the_others(tmp_path):
    (tmp_path / "data.csv").write_text("time,status,site\n1,1,a\n2,1,a\n3,1,b\n4,1,b\n")
    formulas = {"good": "1", "by_in_formula": "site", "mistyped": "dose"}
    configs = {
        tmp_path / f"{name}.toml": FitConfig(
            formula=f"Surv(time, status) ~ {terms}", data=tmp_path / "data.csv"
        )
        for name, terms in formulas.items()
    }
    tasks = list(batch._tasks(configs, "site", tmp_path))
    assert [task.name for task in tasks] == ["good: site = a", "good: site = b", "by_in_formula", "mistyped"]
    assert "is in the model" in batch._fit(tasks[2])["message"]
    assert "no column `dose`" in batch._fit(tasks[3])["message"]
