import numpy as np
import pandas as pd
import pytest
from beta_reference import log_partial_likelihood, simulate
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsurv as js

MELANOMA = "Surv(time, status) ~ thickness"


@pytest.mark.parametrize(
    ("kappa", "expected", "largest_residual"),
    [
        (0, (0, 0.160245, 0.031263, -273.606067, 0.247166), 1.862501),
        (1, (1, 0.980945, 0.190324, -266.937530, 0.718280), 1.198019),
        ("estimate", (1.007857, 0.992685, 0.192297, -266.927455, 0.732768), 1.166927),
    ],
)
def test_melanoma(kappa, expected, largest_residual):
    fit = js.partial_likelihood(MELANOMA, js.datasets.melanoma(), kappa)
    found = (
        fit.kappa,
        fit.coef["thickness"],
        fit.se["thickness"],
        fit.log_likelihood,
        fit.cumulative_hazard(1826)[1826],
    )
    assert found == pytest.approx(expected, abs=1e-5)
    assert (fit.residuals.sum(), fit.residuals.max()) == pytest.approx((57, largest_residual), abs=1e-5)
    assert "thickness" in repr(fit)


def test_profile_and_its_interval():
    data = js.datasets.melanoma()
    fit = js.partial_likelihood(MELANOMA, data, "estimate")
    profile = fit.profile.set_index("kappa")["log_likelihood"][[0.2, 0.4, 0.6, 0.8, 1.2]]
    assert profile.tolist() == pytest.approx(
        [-273.360859, -272.936154, -272.103380, -270.136002, -271.910362], abs=1e-5
    )
    for end in fit.kappa_interval:
        drop = fit.log_likelihood - js.partial_likelihood(MELANOMA, data, end).log_likelihood
        assert 2 * drop == pytest.approx(3.841459, abs=1e-4)
    assert js.partial_likelihood(MELANOMA, data, "estimate", centre=False).kappa == pytest.approx(
        0.853, abs=5e-4
    )


def test_a_tiny_table_by_hand():
    # With r = exp(coefficient), the likelihood is r / (r + 2) times 1 / (r + 1), which peaks at r^2 = 2.
    data = {"t": [3, 1, 2, 3, 9], "s": [0, 0, 0, 1, 9], "d": [0, 1, 1, 0, 0], "x": [0, 1, 0, 1, 0]}
    data["t"][0] = 1.5
    fit, r = js.partial_likelihood("Surv(s, t, d) ~ x", data, 0, centre=False), np.sqrt(2)
    assert fit.coef["x"] == pytest.approx(np.log(r))
    first, second = 1 / (r + 2), 1 / (r + 1)
    assert fit.cumulative_hazard([0, 1, 2.5]).tolist() == pytest.approx([0, first, first + second])
    assert fit.residuals.tolist() == pytest.approx([first, r * first, first + second, r * second, 0])
    assert fit.residual_hazard().tolist() == pytest.approx([1 / 3, 1 / 3 + 1])


@settings(max_examples=20)
@given(seed=st.integers(0, 99), kappa=st.floats(0, 1), levels=st.sampled_from([0, 8]), entry=st.booleans())
def test_the_estimate_is_the_maximum(seed, kappa, levels, entry):
    formula, data = simulate(150, 2, levels, entry, seed)
    fit, x = js.partial_likelihood(formula, data, kappa), data[["x0", "x1"]].to_numpy()
    steps = np.r_[[[0, 0]], np.eye(2), -np.eye(2)] * 1e-4
    values = [log_partial_likelihood(data, (x - x.mean(0)) @ (fit.coef.to_numpy() + h), kappa) for h in steps]
    assert values[0] == pytest.approx(fit.log_likelihood) and np.argmax(values) == 0
    assert fit.residuals.sum() == pytest.approx(data["event"].sum())
    moved = js.partial_likelihood(formula, data.assign(x0=1e9 + 1e3 * data["x0"]), kappa)
    pd.testing.assert_frame_equal(moved.summary().mul([1e3, 1], axis=0), fit.summary(), rtol=1e-6)


def test_no_covariates_gives_nelson_aalen():
    fit = js.partial_likelihood("Surv(time, status) ~ 1", js.datasets.melanoma(), 0)
    assert fit.cumulative_hazard(1826).item() == pytest.approx(0.2622296280389744)


@pytest.mark.parametrize("kappa", [0, 1, "estimate"])
def test_separation_is_refused(kappa):
    data = js.datasets.melanoma().assign(marker=lambda table: table["status"] * 1.0)
    with pytest.raises(js.InputError, match="no finite maximum in `marker`"):
        js.partial_likelihood("Surv(time, status) ~ thickness + marker", data, kappa, centre={"marker": 1})


@pytest.mark.parametrize(
    ("terms", "kappa", "message"),
    [
        ("ulcer", "estimate", "no peak in kappa"),
        ("1", "estimate", "no peak in kappa"),
        ("tv(age)", 1, r"`tv\(\)` is not supported"),
        ("age", "fit", "`kappa` must be"),
        ("age", -1, "`kappa` must be"),
    ],
)
def test_refusals(terms, kappa, message):
    with pytest.raises(js.InputError, match=message):
        js.partial_likelihood(f"Surv(time, status) ~ {terms}", js.datasets.melanoma(), kappa)
