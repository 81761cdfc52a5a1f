import sys

import pytest

from jaxsurv import datasets
from jaxsurv.errors import InputError


def test_leukemia():
    data = datasets.leukemia()
    assert list(data) == ["time", "cens", "xcoord", "ycoord", "age", "sex", "wbc", "tpi", "district"]
    assert "".join(dtype.kind for dtype in data.dtypes) == "iiffiiffi"
    assert (len(data), data["cens"].sum(), data["district"].nunique()) == (1043, 879, 24)


def test_melanoma():
    data = datasets.load("melanoma")
    assert list(data) == ["time", "status", "sex", "age", "year", "thickness", "ulcer"]
    assert data["status"].value_counts().to_dict() == {0: 148, 1: 57}
    assert (data["sex"].sum(), data["ulcer"].sum()) == (79, 90)


def test_unknown_name():
    assert datasets.NAMES == ("leukemia", "melanoma")
    with pytest.raises(InputError, match="Did you mean `leukemia`"):
        datasets.load("leukaemia")


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "SurvSet.data", None)
    with pytest.raises(InputError, match=r"jaxsurv\[data\]"):
        datasets.leukemia()
