"""The `predict`, `compare` and `report` commands, and what guards the files that commands write."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import shown
from numpy.testing import assert_allclose
from test_commands import CONFIGS, assert_refused, run  # noqa: F401

import jaxsurv as js
from jaxsurv.cli import batch, job
from jaxsurv.results.report import is_report

# ruff: noqa: F811  (`run` is a fixture)
FIT = ["fit", "patients.csv", "--formula", "Surv(time, status) ~ age", "--out", "out"]


@pytest.fixture
def saved(run):
    Path("plain").mkdir()
    shown.plain().save("plain/fit.nc")
    Path("new.csv").write_text("id,age\n007,50\n=1+1,70\n")


@pytest.fixture
def quick(monkeypatch):
    """`jaxsurv fit` without the sampling and the figures. Gives the models that it was asked to fit."""
    models = []
    monkeypatch.setattr(job, "run_fit", lambda model, *_, **__: models.append(model) or shown.plain())
    monkeypatch.setattr("jaxsurv.results.report.page.sections", lambda *_: {})
    return models


@pytest.mark.parametrize(
    ("arguments", "call"),
    [
        ("new.csv --times 0.5,1 --given 0.2", lambda fit: fit.survival("new.csv", [0.5, 1], given=0.2)),
        ("new.csv --what cumulative-hazard", lambda fit: fit.cumulative_hazard("new.csv")),
        ("new.csv --what quantile --probabilities 0.2", lambda fit: fit.quantile("new.csv", 0.2)),
        (
            "new.csv --what hazard-ratio --reference age=60",
            lambda fit: fit.hazard_ratio("new.csv", {"age": 60}),
        ),
        ("--what effect --name baseline", lambda fit: fit.effect("baseline")),
        (
            "new.csv --what standardize --quantity rmst --times 1 --contrast age=40,80",
            lambda fit: fit.standardize(1, quantity="rmst", population="new.csv", contrast={"age": [40, 80]}),
        ),
    ],
    ids=range(6),
)
def test_predict_prints_the_fits_table(run, saved, arguments, call):
    status, out, err = run("predict", "plain", *arguments.split())
    assert (status, err) == (0, "")
    found, expected = pd.read_csv(io.StringIO(out)), call(shown.plain())
    assert list(found) == list(expected)
    assert_allclose(found["mean"], expected["mean"], rtol=1e-6)


def test_predict_copies_a_column_as_text(run, saved):
    assert run("predict", "plain", "new.csv", "--times", "1,2", "--keep", "id", "--out", "a/b.csv")[0] == 0
    assert pd.read_csv("a/b.csv", dtype=str)["id"].tolist() == ["007", "007", "'=1+1", "'=1+1"]


def test_maps_of_an_unconverged_fit_are_written_and_marked(run):
    shown.rich(("R-hat is 2",)).save("rich.nc")
    status, _, err = run("predict", "rich.nc", "--what", "regions", "--out", "regions.geojson")
    assert status == 3 and "NOT CONVERGED" in err
    features = {
        f["properties"]["region"]: f for f in json.loads(Path("regions.geojson").read_text())["features"]
    }
    assert_allclose(
        [features[r]["properties"]["mean"] for r in shown.REGIONS], shown.REGION_EFFECTS, atol=0.01
    )
    assert features["01"]["geometry"]["type"] == "Polygon" and not features["01"]["properties"]["converged"]
    assert run("predict", "rich.nc", "--what", "field", "--grid", 5, "--out", "field.csv")[0] == 3
    assert {"lon", "lat", "exceedance"} <= set(pd.read_csv("field.csv"))


def test_compare(run, saved):
    shown.plain("1").save("null.nc")
    status, out, _ = run("compare", "plain", "null.nc", "--out", "models.csv")
    expected = js.compare({"plain": shown.plain(), "null": shown.plain("1")})
    found = pd.read_csv("models.csv", index_col="model", keep_default_na=False)
    assert (
        status == 0 and f"{expected['elpd'].iloc[0]:.2f}" in out and list(found.index) == list(expected.index)
    )
    assert_allclose(found["elpd"], expected["elpd"])
    shown.beta().save("beta.nc")
    assert_refused(run("compare", "plain", "beta.nc"), "famil")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict plain new.csv --what survivl", "Did you mean `survival`"),
        ("predict plain new.csv --times soon", "--times"),
        ("predict plain new.csv --times -1", "`times`"),
        ("predict plain new.csv --grid 5", "--grid does not apply"),
        ("predict plain new.csv --what hazard-ratio", "needs --reference"),
        ("predict plain new.csv --what hazard-ratio --reference age=old", "holds numbers"),
        ("predict plain new.csv --what effect --name age", "takes no table"),
        ("predict plain new.csv --keep di", "no column `di`"),
        ("predict plain new.csv --out table.xlsx", ".csv or .geojson"),
        ("predict plain new.csv --out plain/../new.csv", "overwrite the input"),
        ("predict plain new.csv --out curves.geojson", "GeoJSON"),
        ("predict plain --what regions", "no regions"),
        ("predict plain --what relative-risk", "has no relative-risk"),
        ("predict plain absent.csv", "no file"),
        ("predict new.csv new.csv", "not a saved fit"),
        ("compare plain plain/fit.nc", "two fits"),
        ("compare plain new.csv --out new.csv", "overwrite the input"),
        ("report plain --out plain/fit.nc", "overwrite the input"),
        ("report plain --out report.pdf", ".html"),
        ("report plain --unit days", "--unit"),
        ("simulate --out a.csv --truth a.csv", "its own file"),
        ("simulate new.csv --out new.csv", "overwrite the input"),
    ],
)
def test_bad_arguments(run, saved, arguments, message):
    assert_refused(run(*arguments.split()), message)
    assert sorted(os.listdir()) == ["new.csv", "patients.csv", "plain"]


def test_help_and_input_errors_load_no_jax(saved):
    code = """
import sys
from jaxsurv.cli import main
for line in ["predict --help", "predict plain plain/fit.nc", "compare plain new.csv", "report no"]:
    sys.argv[1:] = line.split()
    try:
        main()
    except SystemExit as stop:
        assert stop.code == (0 if "help" in line else 2)
assert not {"jax", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_report_keeps_a_page_that_it_did_not_write(run, saved, quick):
    Path("plain/report.html").write_text("my notes")
    for _ in range(2):
        assert run("report", "plain", "--title", "Ours")[0] == 0
    assert sorted(os.listdir("plain")) == ["fit.nc", "report.html", "report.html.bak"]
    assert Path("plain/report.html.bak").read_text() == "my notes"
    assert "<h1>Ours</h1>" in Path("plain/report.html").read_text()


def test_a_failed_report_loses_nothing_and_leaves_no_stale_page(run, quick, monkeypatch):
    assert run(*FIT)[0] == 0 and is_report(Path("out/report.html"))
    monkeypatch.setattr("jaxsurv.results.report.page.sections", lambda *_: 1 / 0)
    status, out, err = run(*FIT)
    assert status == 0 and "ZeroDivisionError" in err and "report.html" not in out
    assert sorted(os.listdir("out")) == ["fit.nc", "summary.csv"] and js.load("out/fit.nc").converged


def test_a_batch_adds_a_missing_report_without_fitting_again(run, quick):
    config = job.read_config(Path("patients.csv"), {"formula": "Surv(time, status) ~ age"}, {})
    task = batch.Task("one", Path("out"), config)
    assert batch._fit(task, False)["status"] == "converged" and not Path("out/report.html").exists()
    assert batch._fit(task, True)["skipped"] and is_report(Path("out/report.html")) and len(quick) == 1


def test_fit_takes_the_designs_flags_and_spares_its_graph(run, quick):
    data = pd.read_csv(CONFIGS / "registry.csv")
    data.assign(who=range(len(data)), count=2).to_csv("registry.csv", index=False)
    Path("out").mkdir()
    Path("out/summary.csv").write_bytes((CONFIGS / "registry_neighbours.csv").read_bytes())
    command = ["fit", "registry.csv", "--formula", "Surv(entry, exit, died) ~ icar(region)"]
    command += [
        "--graph=out/summary.csv",
        "--id=who",
        "--weights=count",
        "--background=expected",
        "--ties=exact",
    ]
    assert_refused(run(*command, "--out=out"), "overwrite the input")
    assert run(*command, "--out=other")[0] == 0
    study = quick[0].definition.study
    assert (study.columns.id, study.columns.weights, study.columns.background) == ("who", "count", "expected")
    assert len(study.graph.labels) == 16


def test_simulate_replaces_its_own_files_and_keeps_others(run):
    original = Path("patients.csv").read_bytes()
    assert "kept as patients.csv.bak" in run("simulate", "--n", 20, "--out", "patients.csv")[2]
    assert run("simulate", "--n", 30, "--out", "patients.csv")[::2] == (0, "")
    assert Path("patients.csv.bak").read_bytes() == original and len(pd.read_csv("patients.csv")) == 30
    Path("patients.csv").write_text("edited since")
    run("simulate", "--n", 20, "--out", "patients.csv")
    assert Path("patients.csv.1.bak").read_text() == "edited since"
