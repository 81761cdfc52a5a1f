import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsurv.data.design import Design
from jaxsurv.data.table import read_table
from jaxsurv.errors import InputError
from jaxsurv.spec.formula import parse_formula

ROWS = np.arange(24)
DATA = pd.DataFrame(
    {
        "t": ROWS + 1,
        "d": 1,
        "x": np.random.default_rng(0).uniform(1, 9, 24),
        "k": np.tile([10, 2, 2, 1, 1, 10], 4),
        "stage": np.tile(["II", "III", "I"], 8),
        "sex": np.tile(["m", "f"], 12),
        "arm": np.repeat(["a", "b"], 12),
    }
)
X = DATA["x"].to_numpy()


def formula(right):
    return parse_formula(f"Surv(t, d) ~ {right}")


def learn(right, data=DATA):
    return Design.learn(formula(right), read_table(data, formula(right).roles))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        *[
            (f"{f}(x)", getattr(np, f)(X))
            for f in ("log", "log1p", "log2", "log10", "sqrt", "exp", "sin", "cos")
        ],
        ("abs(x - 5)", abs(X - 5)),
        ("I(-x^2)", -(X**2)),
        ("I(2**-x * 3)", 2**-X * 3),
        ("I(x^2^0.5)", X**2**0.5),
        ("I(1 - x - 2 / x / 4)", 1 - X - 2 / X / 4),
        ("I(x > 3 & x <= 6 | x > 8)", ((X > 3) & (X <= 6)) | (X > 8)),
        ("I((x > 3) + (x > 5))", 1.0 * (X > 3) + (X > 5)),
        ("I(stage != 'I')", DATA["stage"] != "I"),
        ("I(k %in% c(1, 10))", DATA["k"] != 2),
        ("x:k", X * DATA["k"]),
    ],
)
def test_numeric_terms(term, expected):
    design = learn(term)
    assert design.names == (term,)
    np.testing.assert_allclose(design.matrix(DATA)[:, 0], expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("stage", "stage[II] stage[III]"),
        ("C(stage, ref='III')", "stage[I] stage[II]"),
        ("C(k)", "k[2] k[10]"),
        ("C(k, ref=2)", "k[1] k[10]"),
        ("x*sex", "x sex[m] x:sex[m]"),
        ("x:sex", "x:sex[f] x:sex[m]"),
        ("sex*arm", "sex[m] arm[b] sex[m]:arm[b]"),
        ("sex + sex:arm", "sex[m] sex[f]:arm[b] sex[m]:arm[b]"),
        ("bs(x, df=3)", "bs(x)[1] bs(x)[2] bs(x)[3]"),
    ],
)
def test_names(right, names):
    assert learn(right).names == tuple(names.split())


@pytest.mark.parametrize("right", ["sex*arm*stage", "sex:arm:stage", "sex:arm + stage + sex:arm:stage"])
def test_interactions_span_each_cell_once(right):
    matrix = np.c_[np.ones(24), learn(right).matrix(DATA)]
    assert matrix.shape[1] == np.linalg.matrix_rank(matrix) == 12


def test_factor_values_and_varying():
    design = learn("x + tv(stage)")
    assert design.varying == (False, True, True)
    assert design.matrix({"x": [7, 8], "stage": ["III", "I"]}).tolist() == [[7, 0, 1], [8, 0, 0]]


def test_categorical_keeps_its_order_without_unused_levels():
    data = DATA.assign(stage=pd.Categorical(DATA["stage"], ["IV", "III", "I", "II"]))
    assert learn("stage", data).names == ("stage[I]", "stage[II]")


def test_numeric_levels_match_across_types():
    for k in ([10, 1], [10.0, 1.0], ["10", "1"], pd.Categorical([10.0, 1.0])):
        assert learn("C(k)").matrix({"k": k}).tolist() == [[0, 1], [0, 0]]


def test_spline_without_inner_knots_is_bernstein():
    u = (X - X.min()) / np.ptp(X)
    expected = np.c_[3 * u * (1 - u) ** 2, 3 * u**2 * (1 - u), u**3]
    np.testing.assert_allclose(learn("bs(x, df=3)").matrix(DATA), expected, atol=1e-14)
    assert learn("bs(x, df=4)").to_dict()["codings"][0]["knots"] == pytest.approx(np.quantile(X, [0, 0.5, 1]))


@settings(derandomize=True, max_examples=10, database=None, deadline=None)
@given(st.permutations(ROWS.tolist()), st.integers(1, 24))
def test_any_rows_in_any_order_after_saving(order, count):
    right = "tv(bs(x, df=5)) + stage*sex + C(k):log(x)"
    design = learn(right)
    assert learn(right, DATA.iloc[order]) == design
    restored = Design.from_dict(formula(right), json.loads(json.dumps(design.to_dict())))
    assert restored == design
    np.testing.assert_array_equal(
        restored.matrix(DATA.iloc[order[:count]]), design.matrix(DATA)[order[:count]]
    )


def test_no_covariates():
    assert learn("1").matrix(DATA).shape == (24, 0)


def test_refused_new_data():
    with pytest.raises(InputError, match="unseen level `IV` in row 1"):
        learn("stage").matrix({"stage": ["I", "IV"]})
    with pytest.raises(InputError, match="`x` has 1"):
        learn("x").matrix({"x": [1, None]})
    with pytest.raises(InputError, match="does not belong"):
        Design.from_dict(formula("x"), learn("stage").to_dict())


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("baseline", "`baseline` is the name of a model parameter"),
        ("gp.sd", "`gp.sd` is the name"),
        ("tv(x) + x.walk_sd", "`x.walk_sd` is the name"),
        ("stage + C(stage)", "twice"),
        ("C(stage, ref='IIII')", "Did you mean `III`?"),
        ("bs(k)", "too few different values"),
        ("C(x):C(baseline):C(gp.sd)", "2,000 columns"),
    ],
)
def test_refused_designs(right, message):
    with pytest.raises(InputError, match=re.escape(message)):
        learn(right, DATA.assign(**dict.fromkeys(["baseline", "gp.sd", "x.walk_sd"], X)))


def test_level_limit():
    with pytest.raises(InputError, match="1,001 levels"):
        learn("C(x)", {"t": 1, "d": 1, "x": range(1001)})
