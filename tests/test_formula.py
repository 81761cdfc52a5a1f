import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsurv.errors import InputError, nearest
from jaxsurv.spec.formula import FieldTerm, parse_formula
from jaxsurv.spec.kernels import Kernel


def terms(right):
    effects = parse_formula(f"Surv(t, d) ~ {right}").effects
    return ["~" * e.varying + ":".join(v.expression.text for v in e.variables) for e in effects]


def test_full_formula():
    text = "Surv(time, cens) ~ tv(age) + sex + frailty() + gp(xcoord, ycoord)"
    formula = parse_formula(text)
    assert formula.text == text
    assert formula.columns == ("time", "cens", "age", "sex", "xcoord", "ycoord")
    assert formula.frailty
    assert formula.field == FieldTerm(("xcoord", "ycoord"), Kernel("exponential"))
    assert hash(formula) == hash(parse_formula(text))


def test_field_options():
    formula = parse_formula(
        "Surv(t, d) ~ gp(x, kernel='powered_exponential', power=2, lonlat=False, by=None)"
    )
    assert (formula.field, formula.frailty) == (FieldTerm(("x",), Kernel("powered_exponential", 2.0)), False)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("1", []),
        ("1 + a + a", ["a"]),
        ("a*b", ["a", "b", "a:b"]),
        ("a:b + b:a + a:a", ["a:b", "a"]),
        ("(a + b):c", ["a:c", "b:c"]),
        ("a*b - b:a", ["a", "b"]),
        ("(a + b + c)^2", ["a", "b", "c", "a:b", "a:c", "b:c"]),
        ("x + tv(x)", ["~x"]),
        ("tv(x) + x", ["~x"]),
        ("a*b + tv(b:a)", ["a", "b", "~a:b"]),
        ("tv(a + log(b))", ["~a", "~log(b)"]),
        ("I(x^2) + I(x ** 2)", ["I(x^2)"]),
        ("lambda + in + C + log", ["lambda", "in", "C", "log"]),
        ("log(ph.ecog) + `odd (name)` + âge + उम्र", ["log(ph.ecog)", "odd (name)", "âge", "उम्र"]),
    ],
)
def test_expansion(right, expected):
    assert terms(right) == expected


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x - 1", "intercept"),
        ("0 + x", "intercept"),
        ("a - b", "I(a - b)"),
        ("x^2", "I(x^2)"),
        ("a b", "backticks"),
        ("a +", "its end"),
        ("`a", "never closed"),
        (".", "Name each covariate"),
        ("lgo(x)", "Did you mean `log`?"),
        ("np.log(x)", "Did you mean `log`?"),
        ("factor(x)", "Did you mean `C`?"),
        ("__import__('os').getcwd()", "cannot call `__import__`"),
        ("I(eval('1'))", "cannot call `eval`"),
        ("I(1 < x < 3)", "a < x & x < b"),
        ("I(x + 'a')", "quoted text"),
        ("C('x')", "names no column"),
        ("tv(a):b", "tv(a:b)"),
        ("tv(frailty())", "term of its own"),
        ("x:log(t)", "`t` is in the outcome"),
        ("bs(x, df=2)", "from 3 to 100"),
        ("gp(x) + gp(y)", "two `gp()`"),
        ("gp(a, b, c, e)", "one to three"),
        ("gp(x, x)", "one to three"),
        ("gp(x, kernal='gaussian')", "Did you mean `kernel`?"),
        ("gp(x, kernel='matern23')", "Did you mean `matern"),
        ("gp(x, power=1)", "go together"),
        ("gp(x, kernel='powered_exponential')", "go together"),
        ("gp(x, kernel='powered_exponential', power=0)", "above 0"),
        ("gp(x, kernel='powered_exponential', power=2.1)", "at most 2"),
        ("(1 | g)", "`frailty(g)`"),
        pytest.param("x + " * 20_000 + "x", "50,000", id="length"),
        pytest.param("(" * 5000 + "x" + ")" * 5000, "50 deep", id="nesting"),
        pytest.param("I(" + "-" * 5000 + "x)", "50 deep", id="signs"),
        pytest.param("I(" + "x+" * 5000 + "x)", "100 operations", id="operations"),
        pytest.param("*".join(f"x{i}" for i in range(40)), "more than 8", id="order"),
        pytest.param("(" + "+".join(f"x{i}" for i in range(900)) + ")^8", "1,000 terms", id="terms"),
    ],
)
def test_refused_terms(right, message):
    with pytest.raises(InputError, match=re.escape(message)):
        terms(right)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Surv(a, b, c, d) ~ x", "`)`"),
        ("Surv(t, d = 2) ~ x", "Compare with `==`"),
        ("Surv(t) ~ x", "Surv(time, status)"),
        ("t ~ x", "Surv(time, status)"),
        ("", "Surv(time, status)"),
        (None, "must be text"),
    ],
)
def test_refused_outcomes(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_formula(text)


PIECES = [
    "tv(",
    "gp(",
    "C(",
    "bs(",
    "I(",
    "frailty(",
    "x",
    "y",
    "1",
    "'a'",
    " in ",
    "df=",
    "==",
    *"()+-*:^,`|",
]


@settings(derandomize=True, max_examples=400, database=None, deadline=None)
@given(st.sampled_from(["Surv(", "Surv(t, d) ~ "]), st.lists(st.sampled_from(PIECES), max_size=9))
def test_any_text_parses_or_is_refused(start, pieces):
    with contextlib.suppress(InputError):
        parse_formula(start + "".join(pieces))


def test_nearest():
    assert nearest("AGE", ["age", "sex"]) == " Did you mean `age`?"
    assert nearest("weight", ["age", "sex"]) == ""
