"""The examples of docs/research.md, and kernels that a user registers."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxsurv as js
from jaxsurv.research import register_kernel
from jaxsurv.spec import kernels
from jaxsurv.spec.kernels import Kernel

PAGE = Path(__file__).parents[1] / "docs" / "research.md"


@pytest.fixture(scope="module")
def page():
    """The page's variables, once its code has run."""
    names, before = {}, jax.config.jax_enable_x64
    try:
        for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
            exec(code, names)
    finally:
        jax.config.update("jax_enable_x64", before)
    yield names
    kernels._registered.clear()


def test_the_three_examples_find_the_same_effect(page):
    assert page["fit"].converged
    age = page["fit"].summary().loc["age"]
    assert age["lower"] < 0.7 < age["upper"]
    own, extended = jax.device_get((page["own_draws"], page["extended_draws"]))
    for draws in (own, extended):
        assert np.mean(draws["age"]) == pytest.approx(age["mean"], abs=0.25 * age["sd"])
        assert np.std(draws["age"]) == pytest.approx(age["sd"], rel=0.2)
    assert np.median(extended["clinic.sd"]) < np.log(2) / 2  # the data hold no such effect


def test_the_engine_uses_a_registered_kernel(page, x64):
    """It is the Matern 3/2 kernel at a range longer by the root of 3."""
    low, high = 3**0.5 * np.array(page["smooth"].definition.priors.hypers["gp.range"].prior.arguments)
    formula, priors = (
        "Surv(time, status) ~ age + gp(x, y, kernel='matern32')",
        {"gp.range": f"loguniform({low}, {high})"},
    )
    built_in = js.Model(formula, page["data"], intervals=3, priors=priors).fit(seed=1, progress=False)
    own, other = (fit.summary().loc["gp.range"] for fit in (page["fit"], built_in))
    error = np.hypot(own["sd"] / own["ess_bulk"] ** 0.5, other["sd"] / (3 * other["ess_bulk"]) ** 0.5)
    assert own["mean"] == pytest.approx(other["mean"] / 3**0.5, abs=4 * error)


def test_a_fit_opens_where_its_kernel_is_not_registered(page, tmp_path):
    page["fit"].save(tmp_path / "fit.nc")
    script = """
import sys, jaxsurv as js
fit = js.load(sys.argv[1])
assert "jax" not in sys.modules
print(fit.dic()["dic"])
formula = fit.definition.formula
for use in (lambda: formula.field.kernel(0.0), lambda: js.Model(formula.text, fit.data)):
    try:
        use()
    except js.InputError as error:
        print(error)
"""
    dic, needed, unknown = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "fit.nc"], text=True
    ).splitlines()
    assert float(dic) == pytest.approx(page["fit"].dic()["dic"])
    assert "register_kernel" in needed
    assert "no kernel `second_order`" in unknown


def test_a_model_without_frailty_has_no_frailties(page):
    with pytest.raises(js.InputError, match=r"Add `frailty\(\)`"):
        page["fit"].frailty()


def test_registering_a_name_again_gives_another_kernel(monkeypatch):
    monkeypatch.setattr(kernels, "_registered", {})
    register_kernel("mine", lambda xp, r: xp.exp(-r))
    first = Kernel.checked("mine", None)
    register_kernel("mine", lambda xp, r: 1 / (1 + r * r))
    assert first != Kernel.checked("mine", None)
    assert first(np.ones(1)) == np.exp(-1)


@pytest.mark.parametrize(
    ("name", "correlation", "message"),
    [
        ("exponential", lambda xp, r: xp.exp(-r), "other than"),
        ("two words", lambda xp, r: xp.exp(-r), "one word"),
        ("sinc", lambda xp, r: xp.sin(r) / r, "zero included"),
        ("scaled", lambda xp, r: 2 * xp.exp(-r), "1 at distance zero"),
        ("too_smooth", lambda xp, r: xp.exp(-(r**3)), "positive definite"),
    ],
)
def test_functions_that_are_no_kernel_are_refused(name, correlation, message):
    with pytest.raises(js.InputError, match=message):
        register_kernel(name, correlation)
