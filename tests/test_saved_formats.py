from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jaxsurv as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsurv.ConvergenceWarning")

# Simulated data, with every option that format 2 added. Never write it again: later releases must open it.
FORMAT_2 = Path(__file__).with_name("format_2.nc")


def test_format_2_opens_whole(tmp_path):
    fit = js.load(FORMAT_2)
    study = fit.definition.study
    assert "35 rows, 48 subjects, 34 events, 189 time at risk" in fit.definition.describe()[1]
    assert (study.unit, study.stratum.levels, study.subject_labels[1]) == (1, ("f", "m"), "001")
    assert (study.graph.labels, study.graph.edges.tolist()) == (("01", "02", "03", "09"), [[0, 1], [1, 2]])
    assert study.graph.polygons[3]["coordinates"][0][0] == [5, 0]
    assert (study.background == 0.01).all() and fit.data.shape == (35, 10)
    assert_allclose(fit.summary().loc[["age", "ward.mixing"], "mean"], [-0.06303601, 0.5179408], rtol=1e-5)
    assert fit.to_datatree()["latent/ward/value"].shape == (2, 10, 4)

    fit.save(tmp_path / "again.nc")
    again = js.load(tmp_path / "again.nc")
    assert again.definition.to_dict() == fit.definition.to_dict()
    assert_frame_equal(again.data, fit.data)


def test_format_1_keeps_its_tied_times_exact():
    old = js.load(FORMAT_2.with_name("format_1.nc")).definition
    coarse = old.study.frame.assign(time=old.study.frame["time"].round().clip(1))
    assert js.Model(old.formula.text, coarse).definition.study.unit == 1
    assert type(old).from_dict(old.to_dict(), coarse).study.left is None
