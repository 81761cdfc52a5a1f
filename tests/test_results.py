"""A fit's tables and its file."""

import errno
import os
import warnings
from pathlib import Path

import examples
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import jaxsurv as js
from jaxsurv.cli.job import write_results
from jaxsurv.inference.hmc import HMC

# Written by the first release from `js.simulate` data. Never write it again: later releases must open it.
FORMAT_1 = Path(__file__).with_name("format_1.nc")
quietly = pytest.mark.filterwarnings("ignore::jaxsurv.ConvergenceWarning")


def test_summary():
    fit = examples.fit()
    with warnings.catch_warnings(action="error"):
        table = fit.summary()
    assert list(table) == ["mean", "sd", "lower", "upper", "ess_bulk", "ess_tail", "r_hat"]
    scalars = [
        "dose",
        "stage[II]",
        "stage[III]",
        "baseline.walk_sd",
        "age.walk_sd",
        "frailty.sd",
        "gp.sd",
        "gp.range",
    ]
    paths = [f"{name}[interval {k}]" for name in ("baseline", "age") for k in (1, 2, 3, 4)]
    assert list(table.index) == scalars + paths
    posterior = fit.to_datatree()["posterior"]
    for name, draws in {
        "gp.sd": posterior["gp.sd"],
        "age[interval 3]": posterior["age"].sel(interval=3),
    }.items():
        x = draws.to_numpy()
        ess = array_stats.ess(x, method="bulk"), array_stats.ess(x, method="tail", prob=(0.05, 0.95))
        expected = [x.mean(), x.std(ddof=1), *np.quantile(x, [0.025, 0.975]), *ess, array_stats.rhat(x)]
        assert_allclose(table.loc[name], expected, rtol=1e-4)
    assert fit.converged is True and repr(fit).startswith("Converged") and "NOT" not in str(table)
    assert table["r_hat"].max() <= 1.01 and table[["ess_bulk", "ess_tail"]].min(axis=None) >= 2000


def test_effects_follow_the_intervals():
    fit = examples.fit()
    cuts, means = fit.definition.cuts, fit.draws.pooled("age").mean(0)
    table = fit.effect("age", times=[cuts[2], 0, cuts[1], cuts[1] * 1.0001, cuts[4]])
    assert list(table) == ["time", "mean", "sd", "lower", "upper"]
    assert_allclose(table["mean"], means[[1, 0, 0, 1, 3]])
    assert_allclose(fit.effect("age")[["time", "mean"]], np.c_[cuts[1:], means])
    assert_allclose(fit.effect("dose", [0, 1e6])["mean"], fit.summary().loc["dose", "mean"])


def test_past_the_last_cut_a_walk_goes_on():
    fit = examples.fit()
    cuts, steps = fit.definition.cuts, np.array([1, 3, 30])
    table = fit.effect("age", times=cuts[-1] + steps * (cuts[-1] - cuts[-2]))
    step_variance = np.mean(fit.draws.pooled("age.walk_sd") ** 2) / 3
    assert_allclose(table["sd"] ** 2, fit.draws.pooled("age")[:, -1].var() + steps * step_variance, rtol=0.15)


@pytest.mark.parametrize(
    ("name", "times", "message"),
    [
        ("agee", None, "Did you mean `age`"),
        ("gp.sd", None, "no effect `gp.sd`"),
        ("age", [-1], "`times`"),
        ("age", [np.nan], "`times`"),
        ("age", "1", "`times`"),
    ],
)
def test_bad_effects_are_refused(name, times, message):
    with pytest.raises(js.InputError, match=message):
        examples.fit().effect(name, times)


def test_datatree():
    fit = examples.fit()
    tree = fit.to_datatree()
    assert tree["posterior/age"].dims == ("chain", "draw", "interval")
    assert_array_equal(tree["posterior"]["end"], fit.definition.cuts[1:])
    assert tree["sample_stats/diverging"].shape == tree["posterior/dose"].shape
    assert_array_equal(tree["observed_data/time"], examples.patients()["time"])
    assert tree["latent/gp/value"].shape == (*tree["posterior/dose"].shape, 25)


def test_an_unconverged_fit_says_so_everywhere(tmp_path):
    with pytest.warns(js.ConvergenceWarning, match="NOT CONVERGED.*ESS is") as caught:
        fit = examples.model().fit(seed=1, draws=20, progress=False)
    assert caught[0].filename == __file__
    with pytest.warns(js.ConvergenceWarning):
        write_results(fit, tmp_path)
    assert not pd.read_csv(tmp_path / "summary.csv")["converged"].any()
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        assert tree.attrs["converged"] == 0 and tree.attrs["verdict"].startswith("NOT CONVERGED")

    for each in (fit, js.load(tmp_path / "fit.nc")):
        assert each.converged is False and repr(each).startswith("NOT CONVERGED")
        with pytest.warns(js.ConvergenceWarning) as caught:
            tables, tree = [each.summary(), each.effect("age")], each.to_datatree()
        assert [warning.filename for warning in caught] == 3 * [__file__]
        assert all("NOT CONVERGED" in str(table) and table.attrs["converged"] is False for table in tables)
        assert tree.attrs["converged"] == tree["posterior"].attrs["converged"] == 0


@quietly
@pytest.mark.parametrize("count", [1, 37])
def test_an_interrupted_fit_keeps_its_draws(count, monkeypatch, tmp_path):
    whole, draw, left = examples.fit(), HMC.draw, iter(range(count, -1, -1))

    def interrupted(self):
        if not next(left):
            raise KeyboardInterrupt
        return draw(self)

    monkeypatch.setattr(HMC, "draw", interrupted)
    fit = examples.model().fit(seed=1, progress=False)
    assert fit.draws.shape == (whole.draws.shape[0], count)
    assert repr(fit).startswith("NOT CONVERGED: it was interrupted")
    fit.save(tmp_path / "fit.nc")
    assert_same_fit(js.load(tmp_path / "fit.nc"), fit)


def assert_same_fit(found, expected):
    assert type(found) is type(expected) and repr(found) == repr(expected)
    assert (found.sampling, found.priors) == (expected.sampling, expected.priors)
    assert_frame_equal(found.data, expected.data, check_exact=True)
    assert_array_equal(found.definition.study.x, expected.definition.study.x)
    assert_frame_equal(found.summary(), expected.summary(), check_exact=True)
    assert_frame_equal(found.effect("baseline", [1, 50]), expected.effect("baseline", [1, 50]))
    xr.testing.assert_identical(found.to_datatree(), expected.to_datatree())


def test_round_trip(tmp_path):
    examples.fit().save(tmp_path / "first.nc")
    js.load(tmp_path / "first.nc").save(str(tmp_path / "second.nc"))
    assert_same_fit(js.load(str(tmp_path / "second.nc")), examples.fit())
    assert sorted(os.listdir(tmp_path)) == ["first.nc", "second.nc"]


@quietly
@pytest.mark.parametrize(
    ("age", "dose", "stage"),
    [("a/b", "chain", "<script>"), ("âge 年齢", "=1+1", "draw"), ("interval", ".", "posterior")],
)
def test_round_trip_with_odd_names(age, dose, stage, tmp_path):
    data = examples.patients()
    data["stage"] = data["stage"].map({"I": "01", "II": "=a/b", "III": "ünï"})
    data["status"] = data["status"].astype(bool)
    data["dose"] = data["dose"] > 0 if dose == "chain" else data["dose"]
    data.loc[200] = data.loc[0].to_dict() | {"x": np.nan}
    data = data.rename(columns={"age": age, "dose": dose, "stage": stage})
    formula = f"Surv(time, status) ~ tv(`{age}`) + `{dose}` + `{stage}` + frailty() + gp(x, y)"
    fit = examples.short_fit(examples.model(data, formula, missing="drop"))
    write_results(fit, tmp_path)
    assert_same_fit(js.load(tmp_path / "fit.nc"), fit)
    assert "1 dropped" in repr(fit)
    names = pd.read_csv(tmp_path / "summary.csv")["parameter"]
    assert list(names) == [f"'{name}" if name.startswith("=") else name for name in fit.summary().index]


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(fault, tmp_path, monkeypatch):
    path, fit = tmp_path / "fit.nc", examples.unconverged()
    path.write_bytes(b"the old fit")

    def fail(descriptor):
        assert path.read_bytes() == b"the old fit"
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        fit.save(path)
    assert os.listdir(tmp_path) == ["fit.nc"] and path.read_bytes() == b"the old fit"


def test_saving_keeps_a_private_file_private_and_names_a_missing_folder(tmp_path):
    path = tmp_path / "fit.nc"
    path.touch(0o600)
    examples.unconverged().save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(OSError, match=r"Cannot write .*absent"):
        examples.unconverged().save(tmp_path / "absent" / "fit.nc")


@pytest.mark.parametrize("kept", [0, 5, 2000, -2000])
def test_a_truncated_file_is_refused(kept, tmp_path):
    (tmp_path / "fit.nc").write_bytes(FORMAT_1.read_bytes()[:kept])
    with pytest.raises(js.InputError, match="damaged"):
        js.load(tmp_path / "fit.nc")


@quietly
def test_damaged_draws_are_refused(tmp_path):
    path, fit = tmp_path / "fit.nc", examples.unconverged()
    fit.save(path)
    content, draws = path.read_bytes(), fit.draws.parameters["dose"].tobytes()[:64]
    assert content.count(draws) == 1
    path.write_bytes(content.replace(draws, bytes(64)))
    with pytest.raises(js.InputError, match="damaged"):
        js.load(path)


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "fit.nc"
    with pytest.raises(js.InputError, match="no file"):
        js.load(path)
    xr.Dataset({"a": ("b", [1, 2])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(js.InputError, match="not a saved fit"):
        js.load(path)

    path.write_bytes(FORMAT_1.read_bytes())
    with h5py.File(path, "r+") as file:
        del file["posterior/dose"]
    with pytest.raises(js.InputError, match="damaged"):
        js.load(path)
    with h5py.File(path, "r+") as file:
        file.attrs["jaxsurv_format"] = 99
    with pytest.raises(js.InputError, match=r"format 99.*Upgrade"):
        js.load(path)


@quietly
def test_format_1_still_opens():
    fit = js.load(FORMAT_1)
    assert not fit.converged and examples.FORMULA in repr(fit)
    assert fit.data.shape == (40, 7) and list(fit.data["stage"][:4]) == ["I", "II", "III", "I"]
    assert fit.priors["gp.decay"] == "gamma(12, 3)"
    assert fit.to_datatree()["latent/gp/value"].shape == (2, 10, 5)
    assert_allclose(fit.summary().loc[["stage[III]", "gp.range"], "mean"], [0.2078524, 0.3089703], rtol=1e-5)
    assert_allclose(fit.effect("age")["mean"], [0.06078632, 0.05205413, 0.04616207, 0.05809634], rtol=1e-5)
