import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsurv.data.study import read_study
from jaxsurv.errors import InputError
from jaxsurv.spec.formula import parse_formula

X, Z = np.random.default_rng(1).normal(size=(2, 12))
DATA = pd.DataFrame(
    {
        "t": np.arange(2, 14),
        "d": np.tile([1, 0, 1], 4),
        "code": np.tile([1, 2, 3], 4),
        "fate": np.tile(["dead", "alive", "moved"], 4),
        "arm": np.tile(["b", "a"], 6),
        "x": X,
        "z": Z,
    },
    index=list("abcdefghijkl"),
)


def read(text, data=DATA, **options):
    return read_study(parse_formula(text if "~" in text else f"Surv(t, d) ~ {text}"), data, **options)


def changed(column, **cells):
    return DATA.assign(**{column: [cells.get(row, value) for row, value in DATA[column].items()]})


def test_arrays():
    study = read("Surv(t / 2, d) ~ x + arm + gp(x, z)")
    np.testing.assert_array_equal(study.time, np.arange(1, 7, 0.5), strict=True)
    np.testing.assert_array_equal(study.event, np.tile([True, False, True], 4), strict=True)
    np.testing.assert_array_equal(study.x, np.c_[X, np.tile([1, 0], 6)], strict=True)
    np.testing.assert_array_equal(study.coordinates, np.c_[X, Z], strict=True)
    assert (list(study.frame), study.dropped) == (["t", "d", "x", "arm", "z"], 0)
    assert not study.x.flags.writeable


def test_no_covariates_and_all_events():
    study = read("1", DATA.assign(d=True))
    assert (study.x.shape, study.coordinates, study.event.all()) == ((12, 0), None, True)


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ("code == 2", [0, 1, 0]),
        ("code != 2", [1, 0, 1]),
        ("code in (1, 3)", [1, 0, 1]),
        ("code > 1", [0, 1, 1]),
        ("1 - d", [0, 1, 0]),
        ('fate == "dead"', [1, 0, 0]),
        ("fate in ['dead', 'moved']", [1, 0, 1]),
    ],
)
@pytest.mark.parametrize("dtype", [None, "category", "str"])
def test_named_events(status, expected, dtype):
    data = DATA.astype(dtype) if dtype else DATA
    assert read(f"Surv(t, {status}) ~ 1", data).event.tolist() == 4 * expected


def test_event_at_time_zero_gets_exposure():
    study = read("x", changed("t", a=0, b=0))
    assert study.time[:3].tolist() == [2, 0, 4]
    assert study.frame["t"].tolist()[:3] == [0, 0, 4]


def test_dropping_comes_before_levels_are_learnt():
    data = changed("arm", a="c", b=None).assign(x=changed("x", a=np.nan)["x"], unused=np.nan)
    study = read("x + arm", data, missing="drop")
    assert (study.dropped, study.design.names) == (2, ("x", "arm[b]"))
    pd.testing.assert_series_equal(study.frame["t"], pd.Series(range(4, 14), name="t"))


@pytest.mark.parametrize("as_text", [False, True])
def test_frame_and_design_give_the_same_study(as_text):
    data = changed("x", a=None).assign(
        arm=pd.Categorical(DATA["arm"], ["b", "a"]), flag=Z > 0, code=pd.Categorical(np.repeat([10, 2], 6))
    )
    text = "Surv(t, fate == 'dead') ~ tv(x) + arm + flag + code + gp(z)"
    first = read(text, data, missing="drop")
    frame = first.frame.astype({"arm": str, "fate": str, "code": str}) if as_text else first.frame
    second = read(text, frame, design=first.design)
    pd.testing.assert_frame_equal(first.frame, second.frame, check_categorical=not as_text)
    for name in ("time", "event", "x", "coordinates"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), strict=True)


WITH_TOTAL = pd.concat([DATA, DATA[["t", "code"]].sum().to_frame("all").T])
REFUSALS = [
    ("Surv(t, code) ~ 1", DATA, "codes 1, 2 and 3"),
    ("Surv(t, code) ~ 1", DATA, "`code == 1` or `code == 2`"),
    ("Surv(t, fate) ~ 1", DATA, '`fate == "dead"`'),
    ("Surv(t, code == 4) ~ 1", DATA, "no events"),
    ("Surv(t, fate != 'alvie') ~ 1", DATA, "Did you mean `alive`?"),
    ("Surv(t, fate == 'dead') ~ 1", changed("fate", d="Dead"), "as `Dead` in row d"),
    ("Surv(t, fate == 'dead') ~ 1", changed("fate", d="dead."), "as `dead.` in row d"),
    ("x", changed("x", b=None, c=np.nan), "`x` has 2 (rows b and c)"),
    ("Surv(t, code == 1) ~ 1", changed("code", b=None), "`code` has 1 (row b)"),
    ("Surv(t, fate != 'alive') ~ 1", changed("fate", b=" "), "`fate` has 1 (row b)"),
    ("x", changed("t", c=-1), "`t` is negative in row c"),
    ("x", changed("t", c=np.inf), "`t` is infinite in row c"),
    ("gp(x)", changed("x", c=-np.inf), "`x` is infinite in row c"),
    ("log(code)", changed("code", e=0), "`log(code)` is infinite or undefined in row e"),
    ("I(sqrt(code) > 1)", changed("code", e=-1), "`sqrt(code)` is infinite or undefined in row e"),
    ("x", DATA.assign(t=0), "0 in every row"),
    ("x", DATA.assign(d=0), "no events"),
    ("x", DATA[:1], "one row"),
    ("x + arm", DATA[:0], "no rows"),
    ("x + z", DATA[:2], "2 columns for only 2 rows"),
    ("x", DATA.assign(x=1e9), "`x` is constant"),
    ("arm", DATA.assign(arm="a"), "`arm` is constant"),
    ("x + z", DATA.assign(z=X), "`z` duplicates `x`"),
    ("code + x + fate", DATA, "`fate[moved]` is a linear combination of `code` and `fate[dead]`"),
    ("gp(x, z)", DATA.assign(x=1, z=2), "two sites"),
    ("Surv(t, code == 1) ~ 1", WITH_TOTAL, "total of `t` and `code` is in row all"),
    ("x", changed("x", f="unknown"), "`unknown` in row f"),
    ("x", DATA.assign(x=DATA.index), "12 different values"),
    ("x", DATA.assign(t=pd.Timestamp("2020-01-01")), "`t` holds dates"),
    ("x", DATA.assign(t=pd.to_timedelta(DATA["t"], "D")), "`t` holds dates or durations"),
    ("x", DATA.rename(columns={"z": "x"}), "more than one column named `x`"),
    ("armm", DATA, "Did you mean `arm`?"),
]


@pytest.mark.parametrize(("text", "data", "message"), REFUSALS, ids=[case[2] for case in REFUSALS])
def test_refusals(text, data, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text, data)


def test_missing_option():
    with pytest.raises(InputError, match="Did you mean `drop`"):
        read("x", missing="dorp")
    with pytest.raises(InputError, match="dropping 12 with missing values, mostly in `x`"):
        read("x", DATA.assign(x=None), missing="drop")


@settings(derandomize=True, max_examples=30, database=None, deadline=None)
@given(st.integers(-100, 100), st.sampled_from([0, 2000, -5e6, 1e9]), st.permutations(["x", "z", "both"]))
def test_dependence_ignores_unit_and_origin(exponent, origin, order):
    data = DATA.assign(x=(X + origin) * 10.0**exponent, both=2 * X - Z)
    assert read(" + ".join(order[:2]), data).x.shape == (12, 2)
    with pytest.raises(InputError, match=f"`{order[2]}` is a linear combination"):
        read(" + ".join(order), data)


def test_nearly_dependent_columns_are_kept():
    rng = np.random.default_rng(2)
    data = {"t": 1, "d": 1, "year": rng.integers(1990, 2010, 9000), "x": rng.normal(1e9, 1, 9000)}
    data["sex"] = rng.integers(0, 2, 9000)
    assert read("year + I(year^2) + I(year^3) + x*sex", data).x.shape == (9000, 6)
